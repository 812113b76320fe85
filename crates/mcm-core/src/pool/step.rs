//! What a pool may ask for, and what that is retried by.

use std::sync::Arc;

use mcm_api::{Machine, MachineDeployment, MachineDeploymentStatus, MachineSet, MachineSetStatus, Removal};

use super::review::Review;
use crate::{kit::Event, view::Node};

/// The most objects that one step writes.
pub const BATCH: usize = 100;

/// A kind of work that can fail, and is retried on its own schedule. Some name the set that they are for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// A fresh read.
    Read,
    /// The same of all pools that share a budget.
    Budget,
    /// Reading what runs on some Nodes.
    Pods,
    /// A write to the deployment, or one by which it syncs its sets.
    Deployment,
    /// Marking the Nodes of a rollout.
    Nodes,
    /// Freezing or thawing a set.
    Freeze(String),
    /// A set's finalizer, and adopting, releasing and updating its Machines.
    Set(String),
    /// Creating its Machines.
    Create(String),
    /// Deleting them.
    Delete(String),
    /// Writing the status of a set, or else of the deployment.
    Status(Option<String>),
}

impl From<Operation> for RetryKey {
    fn from(operation: Operation) -> Self {
        Self { operation, stage: None }
    }
}

impl Operation {
    /// The name of the set that it is for.
    pub fn set(&self) -> Option<&str> {
        match self {
            Self::Freeze(set) | Self::Set(set) | Self::Create(set) | Self::Delete(set) => Some(set),
            Self::Status(set) => set.as_deref(),
            Self::Read | Self::Budget | Self::Pods | Self::Deployment | Self::Nodes => None,
        }
    }
}

/// One of the things that a deployment or a set sees to in turn. A write that is refused holds up only its own stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Finalizer,
    Claim,
    PruneTrigger,
    MarkForDeletion,
    PassOn,
    Resize,
    RollBack,
    Move,
    Select,
    CleanUp,
    Preserve,
    Canary,
    Protect,
}

/// What a [`Step`] is retried by: its work, and which part of that work it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryKey {
    pub(crate) operation: Operation,
    pub(super) stage: Option<Stage>,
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
    pub(super) fn of(old: &Arc<K>, change: impl FnOnce(&mut K)) -> Option<Self> {
        let mut new = K::clone(old);
        change(&mut new);
        (new != **old).then(|| Self { old: Arc::clone(old), new })
    }
}

/// How much of a pool is read past the cache. Each includes the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LiveRead {
    /// The deployment and its sets.
    Owners,
    /// Their Machines too.
    Pool,
    /// Every other pool too. No other may be disrupted from this read until the step that needs it is done.
    Budget,
}

/// One thing to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Read past the cache.
    LiveRead(LiveRead),
    /// Read these Machines' Nodes and pods past the cache, for [`LocalState::read_pods`](super::LocalState::read_pods).
    ReadPods(Vec<Arc<Machine>>),
    /// Find out how the pods on the canaries are doing.
    ReviewCanaries(Box<Review>),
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
    /// Delete these Machines of the set, each for its cause, unless they have changed.
    DeleteMachines(Arc<MachineSet>, Vec<(Arc<Machine>, Removal)>),
    /// Write these Nodes' metadata and spec.
    UpdateNodes(Vec<Edit<Node>>),
}

/// An action, and what goes with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// What to do.
    pub action: Action,
    /// The kind of work, by which failures are counted.
    pub operation: Operation,
    /// What to tell once it is done: on the set that the work is for, or else on the deployment.
    pub(super) events: Vec<Event>,
    /// What it must not take from a cache alone.
    pub(super) live_read: Option<LiveRead>,
    pub(super) stage: Option<Stage>,
}

impl Step {
    /// What it is retried by.
    pub fn retry_key(&self) -> RetryKey {
        RetryKey { operation: self.operation.clone(), stage: self.stage }
    }

    /// Whether it takes from a budget that other pools share.
    pub fn takes_budget(&self) -> bool {
        self.live_read == Some(LiveRead::Budget) && self.operation != Operation::Pods
    }

    pub(super) fn new(operation: Operation, action: Action) -> Self {
        Self { action, operation, events: Vec::new(), live_read: None, stage: None }
    }

    pub(super) fn on_live_read(self) -> Self {
        Self { live_read: Some(LiveRead::Pool), ..self }
    }

    pub(super) fn on_live_owners(self) -> Self {
        Self { live_read: Some(LiveRead::Owners), ..self }
    }

    pub(super) fn with_events(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend(events);
        self
    }

    pub(super) fn update_deployment(
        old: &Arc<MachineDeployment>,
        change: impl FnOnce(&mut MachineDeployment),
    ) -> Option<Self> {
        Some(Self::new(Operation::Deployment, Action::UpdateDeployment(Box::new(Edit::of(old, change)?))))
    }

    /// One step for the first [`BATCH`] of these, if there are any.
    pub(super) fn batch<T>(
        operation: Operation,
        action: impl FnOnce(Vec<T>) -> Action,
        items: impl IntoIterator<Item = T>,
    ) -> Option<Self> {
        let items: Vec<_> = items.into_iter().take(BATCH).collect();
        (!items.is_empty()).then(|| Self::new(operation, action(items)))
    }
}
