//! The decisions about one pool, in the types of release 0.1.0. New code uses [`crate::pool`].

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineDeploymentStatus, MachineSet, MachineSetStatus, Metadata};

use super::{Notice, time::Wake, unreadable::observed};
use crate::{
    kit::OperationError,
    model::membership::{PoolObjects, PoolState},
    pool::{self, LocalState, Operation, Snapshot},
    settings::Settings,
    text::clipped,
    view::Node,
};
pub use crate::{
    model::{membership::Member, rollout::same_template, selector::text as selector_text},
    pool::{BATCH, Edit, machine_name, new_machine, revision},
};

#[deprecated = "use pool::Enabled"]
pub type Duties = pool::Enabled;

/// As [`Snapshot`].
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub deployment: Option<&'a Arc<MachineDeployment>>,
    pub members: &'a [Member],
    pub other_sets: &'a [Arc<MachineSet>],
    pub strays: &'a [Arc<Machine>],
    pub sees_nodes: bool,
    pub node_of: &'a dyn Fn(&Machine) -> Option<Arc<Node>>,
    pub memory: &'a Memory,
    pub is_fresh: bool,
    pub done: &'a BTreeSet<Work>,
    pub duties: Duties,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

/// As [`pool::Action`].
#[derive(Clone, Debug)]
pub enum Action {
    Reread,
    UpdateDeployment(Box<Edit<MachineDeployment>>),
    ReportDeployment(Arc<MachineDeployment>, MachineDeploymentStatus),
    CreateSet(Box<MachineSet>),
    UpdateSets(Vec<Edit<MachineSet>>),
    ReportSet(Arc<MachineSet>, MachineSetStatus),
    DeleteSets(Vec<Arc<MachineSet>>),
    CreateMachines(Arc<MachineSet>, usize),
    UpdateMachines(Vec<Edit<Machine>>),
    DeleteMachines(Arc<MachineSet>, Vec<Arc<Machine>>),
    UpdateNodes(Vec<Edit<Node>>),
}

/// As [`pool::Step`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    pub action: Action,
    pub work: Work,
    pub notices: Vec<Notice>,
}

/// As [`Operation`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Read,
    Steer,
    Nodes,
    Freeze(String),
    Tend(String),
    Create(String),
    Delete(String),
    Status(Option<String>),
}

impl Work {
    pub fn set(&self) -> Option<&str> {
        match self {
            Self::Freeze(set) | Self::Tend(set) | Self::Create(set) | Self::Delete(set) => Some(set),
            Self::Status(set) => set.as_deref(),
            Self::Read | Self::Steer | Self::Nodes => None,
        }
    }

    fn operation(&self) -> Operation {
        match self.clone() {
            Self::Read => Operation::Read,
            Self::Steer => Operation::Deployment,
            Self::Nodes => Operation::Nodes,
            Self::Freeze(set) => Operation::Freeze(set),
            Self::Tend(set) => Operation::Set(set),
            Self::Create(set) => Operation::Create(set),
            Self::Delete(set) => Operation::Delete(set),
            Self::Status(set) => Operation::Status(set),
        }
    }

    fn of(operation: Operation) -> Self {
        match operation {
            Operation::Read | Operation::Budget | Operation::Pods => Self::Read,
            Operation::Deployment => Self::Steer,
            Operation::Nodes => Self::Nodes,
            Operation::Freeze(set) => Self::Freeze(set),
            Operation::Set(set) => Self::Tend(set),
            Operation::Create(set) => Self::Create(set),
            Operation::Delete(set) => Self::Delete(set),
            Operation::Status(set) => Self::Status(set),
        }
    }
}

/// As [`LocalState`].
#[derive(Clone, Debug, Default)]
pub struct Memory(LocalState);

impl Memory {
    pub fn succeed(&mut self, work: &Work, now: Timestamp) {
        self.0.succeed(&work.operation().into());
        if work.operation() == Operation::Read {
            self.0.listed(now);
        }
    }

    pub fn fail(&mut self, work: Work, message: &str, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        self.0.failures.fail(work.operation().into(), OperationError::passing(clipped(message, 400)), now, backoff);
    }

    pub fn deleted(&mut self, set: &str, machine: &Machine, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        self.0.deleted(set, machine, now, backoff);
    }

    pub fn reported(&mut self, uid: &str, selector: &str) {
        self.0.reported(uid, selector);
    }

    pub fn retry_now(&mut self, now: Timestamp) {
        self.0.retry_now(now);
    }

    pub fn rest(&mut self, members: &[Member], done: &BTreeSet<Work>, settings: &Settings, now: Timestamp) {
        self.0.rest(members, &done.iter().map(Work::operation).collect(), settings, now);
    }
}

/// As [`pool::decide`].
pub fn decide(seen: &Seen) -> Result<Step, Wake> {
    use pool::Action as New;
    let mut objects = PoolObjects::default();
    objects.deployment = seen.deployment.map(|deployment| objects.errors.note(&observed(deployment)));
    for Member { set, machines } in seen.members {
        objects.add(&observed(set), &machines.iter().map(observed).collect::<Vec<_>>());
    }
    seen.other_sets.iter().for_each(|set| drop(objects.errors.note(&observed(set))));
    seen.strays.iter().for_each(|machine| drop(objects.errors.note(&observed(machine))));
    let machines = seen.members.iter().flat_map(|member| &member.machines).filter(|_| seen.sees_nodes);
    let nodes = machines.filter_map(|machine| Some((machine.name(), (seen.node_of)(machine)?))).collect();
    // A failure of some work holds all of its stages, since these types cannot name one.
    let waiting = seen.memory.0.failures.iter().filter(|(_, backoff)| backoff.retry_at > seen.now);
    let done = seen.done.iter().map(Work::operation).chain(waiting.map(|(key, _)| key.operation.clone())).collect();
    let pool = PoolState::new(&objects, seen.settings, seen.now);
    let snapshot = Snapshot {
        other_sets: seen.other_sets,
        unowned: seen.strays,
        nodes: seen.sees_nodes.then_some(&nodes),
        live_read: seen.is_fresh.then_some(pool::LiveRead::Pool),
        ..Snapshot::new(&pool, &seen.memory.0, &done, seen.duties)
    };
    let (step, notices) = pool::decide(&snapshot).into_action()?;
    let action = match step.action {
        // Only a policy asks for pods, and these types cannot name one.
        New::LiveRead(_) | New::ReadPods(_) | New::ReviewCanaries(_) => Action::Reread,
        New::UpdateDeployment(edit) => Action::UpdateDeployment(edit),
        New::ReportDeployment(deployment, status) => Action::ReportDeployment(deployment, status),
        New::CreateSet(set) => Action::CreateSet(set),
        New::UpdateSets(edits) => Action::UpdateSets(edits),
        New::ReportSet(set, status) => Action::ReportSet(set, status),
        New::DeleteSets(sets) => Action::DeleteSets(sets),
        New::CreateMachines(set, count) => Action::CreateMachines(set, count),
        New::UpdateMachines(edits) => Action::UpdateMachines(edits),
        New::DeleteMachines(set, machines) => {
            Action::DeleteMachines(set, machines.into_iter().map(|(it, _)| it).collect())
        }
        New::UpdateNodes(edits) => Action::UpdateNodes(edits),
    };
    Ok(Step { action, work: Work::of(step.operation), notices })
}
