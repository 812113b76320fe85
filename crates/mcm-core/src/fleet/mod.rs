//! A pool: one deployment with its sets and their Machines, or one set that stands alone.
//!
//! A pool is planned as a whole, from its Machines and not from its sets' statuses. So a rollout's bounds hold at the
//! moment that a Machine is created or deleted, whatever the sets were told earlier.

mod autoscaler;
mod bounds;
mod census;
mod conditions;
mod deployment;
mod in_place;
mod memory;
mod nodes;
mod overshoot;
mod ownership;
mod progress;
mod replicas;
mod revision;
mod rollout;
mod scaling;
mod set;
mod status;
mod template;
#[cfg(test)]
mod tests;
mod validate;

use std::{collections::BTreeSet, sync::Arc};

use census::Census;
use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineDeploymentStatus, MachineSet, MachineSetStatus, Metadata};
use memory::Stage;
pub use memory::{Memory, RetryKey, Work};
pub use ownership::{selector_text, selects_all};
pub use revision::revision;
pub use template::{machine_name, new_machine, same_template};

use crate::{Notice, settings::Settings, time::Wake, view::Node};

/// The most objects that one step writes.
pub const BATCH: usize = 100;

/// A set and the Machines that it controls.
#[derive(Clone, Debug)]
pub struct Member {
    /// The set.
    pub set: Arc<MachineSet>,
    /// Its Machines, terminating ones included.
    pub machines: Vec<Arc<Machine>>,
}

/// Which controllers run.
#[derive(Clone, Copy, Debug)]
pub struct Duties {
    /// Deployments are rolled and scaled.
    pub deployments: bool,
    /// Sets create and delete Machines.
    pub sets: bool,
    /// Sets that overshoot are frozen.
    pub overshoot: bool,
}

/// What was observed.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    /// The deployment, unless a set stands alone.
    pub deployment: Option<&'a Arc<MachineDeployment>>,
    /// Its sets.
    pub members: &'a [Member],
    /// The namespace's other sets.
    pub other_sets: &'a [Arc<MachineSet>],
    /// The namespace's Machines that have no controller.
    pub strays: &'a [Arc<Machine>],
    /// Whether there is a target cluster, and it is in sight.
    pub sees_nodes: bool,
    /// Gives a Machine's Node, if it has one.
    pub node_of: &'a dyn Fn(&Machine) -> Option<Arc<Node>>,
    /// What was learnt so far.
    pub memory: &'a Memory,
    /// Whether the pool was read afresh in this pass.
    pub is_fresh: bool,
    /// The work that has had its turn in this pass.
    pub done: &'a BTreeSet<Work>,
    /// Which controllers run.
    pub duties: Duties,
    /// The flags.
    pub settings: &'a Settings,
    /// The time.
    pub now: Timestamp,
}

/// An object as it was seen, and as it should be.
#[derive(Clone, Debug)]
pub struct Edit<K> {
    /// As it was seen. The write is conditional on its version.
    pub old: Arc<K>,
    /// As it should be.
    pub new: K,
}

impl<K: Clone + PartialEq> Edit<K> {
    /// The edit, if it changes anything.
    fn of(old: &Arc<K>, change: impl FnOnce(&mut K)) -> Option<Self> {
        let mut new = K::clone(old);
        change(&mut new);
        (new != **old).then(|| Self { old: Arc::clone(old), new })
    }
}

/// One thing to do.
#[derive(Clone, Debug)]
pub enum Action {
    /// Read the deployment, its sets and their Machines past the cache.
    Reread,
    /// Write the deployment's metadata and spec.
    UpdateDeployment(Box<Edit<MachineDeployment>>),
    /// Write its status.
    ReportDeployment(Arc<MachineDeployment>, MachineDeploymentStatus),
    /// Create a set.
    CreateSet(Box<MachineSet>),
    /// Write these sets' metadata and spec, in order.
    UpdateSets(Vec<Edit<MachineSet>>),
    /// Write a set's status.
    ReportSet(Arc<MachineSet>, MachineSetStatus),
    /// Delete these sets.
    DeleteSets(Vec<Arc<MachineSet>>),
    /// Create so many Machines of the set, starting slowly.
    CreateMachines(Arc<MachineSet>, usize),
    /// Write these Machines' metadata and spec.
    UpdateMachines(Vec<Edit<Machine>>),
    /// Delete these Machines of the set, unless they have changed.
    DeleteMachines(Arc<MachineSet>, Vec<Arc<Machine>>),
    /// Write these Nodes' metadata and spec.
    UpdateNodes(Vec<Edit<Node>>),
}

/// An action, and what goes with it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What to do.
    pub action: Action,
    /// The kind of work, by which failures are counted.
    pub work: Work,
    /// What to tell once it is done: on the set that the work is for, or else on the deployment.
    pub notices: Vec<Notice>,
    /// Whether it must not rest on a cache alone.
    needs_fresh: bool,
    stage: Option<Stage>,
}

impl Step {
    /// What it is retried by.
    pub fn retry_key(&self) -> RetryKey {
        RetryKey { work: self.work.clone(), stage: self.stage }
    }

    fn new(work: Work, action: Action) -> Self {
        Self { action, work, notices: Vec::new(), needs_fresh: false, stage: None }
    }

    fn on_fresh_read(self) -> Self {
        Self { needs_fresh: true, ..self }
    }

    fn telling(mut self, notices: impl IntoIterator<Item = Notice>) -> Self {
        self.notices.extend(notices);
        self
    }

    fn update_deployment(old: &Arc<MachineDeployment>, change: impl FnOnce(&mut MachineDeployment)) -> Option<Self> {
        Some(Self::new(Work::Steer, Action::UpdateDeployment(Box::new(Edit::of(old, change)?))))
    }

    /// One step for the first [`BATCH`] of these, if there are any.
    fn batch<T>(work: Work, action: impl FnOnce(Vec<T>) -> Action, items: impl IntoIterator<Item = T>) -> Option<Self> {
        let items: Vec<_> = items.into_iter().take(BATCH).collect();
        (!items.is_empty()).then(|| Self::new(work, action(items)))
    }
}

/// Decides the next step, or when to decide again although nothing changes.
pub fn decide(seen: &Seen) -> Result<Step, Wake> {
    let census = &Census::take(seen);
    let mut wake = census.wake().or(seen.memory.wake(seen));
    // What cannot be done now steps aside, so that one failing write does not stop the rest of the pool.
    let mut admit = |step: Option<Step>| {
        let step = step.filter(|step| seen.may_try(step))?;
        if !step.needs_fresh || seen.is_fresh {
            return Some(step);
        }
        let due = seen.memory.next_read(census.total());
        wake = wake.or(Wake::earliest([due], seen.now));
        Some(Step::new(Work::Read, Action::Reread)).filter(|read| due <= seen.now && seen.may_try(read))
    };

    let steering = seen.deployment.filter(|_| seen.duties.deployments).and_then(|it| deployment::steer(census, it));
    // An old set must know of a move before it misses the Machine, and the new one before it counts it.
    let sets_may_act = seen.duties.sets && !(steering.is_some() && in_place::is_moving(census));
    let mut step = admit(nodes::mark(census)).or_else(|| admit(steering));
    step = step.or_else(|| admit(overshoot::next(census)));
    for set in census.sets.iter().filter(|_| sets_may_act) {
        step = step.or_else(|| admit(set::tend(census, set)));
        step = step.or_else(|| admit(replicas::delete(census, set)));
        step = step.or_else(|| admit(replicas::create(census, set)));
    }
    for set in census.sets.iter().filter(|_| seen.duties.sets) {
        step = step.or_else(|| admit(status::of_set(census, set)));
    }
    step.or_else(|| admit(status::of_deployment(census))).ok_or(wake.or(progress::wake(census)))
}

impl Seen<'_> {
    fn may_try(&self, step: &Step) -> bool {
        !self.done.contains(&step.work) && !self.memory.is_backing_off(&step.retry_key(), self.now)
    }

    /// The step of this stage, unless it waits for a retry. The later stages then go on without it.
    fn due(&self, stage: Stage, step: Option<Step>) -> Option<Step> {
        let step = Step { stage: Some(stage), ..step? };
        (!self.memory.is_backing_off(&step.retry_key(), self.now)).then_some(step)
    }
}

/// Whether `minReadySeconds` paces the deployment's rollouts, where no flag says. Gardener sets that field on each of
/// its pools, for a manager that ignores it, and can pass no flag.
pub fn honors_min_ready_by_default(deployment: &MachineDeployment) -> bool {
    deployment.label(mcm_api::keys::label::GARDENER_POOL).is_none()
}

/// Whether the object is being deleted with `--cascade=orphan`.
fn is_orphaning(object: &impl Metadata) -> bool {
    object.is_deleting() && object.has_finalizer("orphan")
}
