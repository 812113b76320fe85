//! What a phase or a step of a Machine may ask for.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::{Machine, MachineStatus, NodeCondition, Phase};

use super::{
    local_state::{Call, RetryKey},
    reason::Reason,
};
use crate::{
    drain::{Request, surge},
    kit::Requeue,
    view::{Attachment, Node, Pod},
};

/// Something that can be read again from its API server, past the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveRead {
    /// The Machine.
    Machine,
    /// Its Node.
    Node,
    /// The pods of its Node.
    Pods,
    /// The Machines of its pool. No other of them is given up between this read and the end of the reconcile.
    Pool,
}

/// New values for entries of a Node's capacity. `None` removes one.
pub type CapacityChange = BTreeMap<String, Option<Quantity>>;

/// What the scheduler of provider calls has answered in this reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Turn {
    /// There is no scheduler, and any call may be made.
    Any,
    /// It has not been asked.
    Unasked,
    /// This call must wait.
    Waiting(Call),
    /// This call may be made. The turn of a create also covers the look-up before it.
    Granted(Call),
}

/// One thing to do. Each write is conditional on the version of the object that was seen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Read this past the cache.
    LiveRead(LiveRead),
    /// Read the Node's Lease.
    ReadLease,
    /// Start to watch what runs on the Node.
    Watch,
    /// Write the Machine's metadata and spec.
    Update(Box<Machine>),
    /// Write what [`opened`](super::opened) gives, with a new random token ID.
    Open,
    /// Write its status.
    Report(Box<MachineStatus>),
    /// Delete the Machine.
    DeleteMachine,
    /// Ask for a turn to make this provider call.
    Schedule(Call),
    /// Start a provider call.
    Call(Call),
    /// Delete the bootstrap token with this ID.
    RemoveToken {
        /// The token's ID.
        id: String,
        /// Whether other Machines may have the same ID, so that its description must be checked first.
        may_be_shared: bool,
    },
    /// Make sure that the Machine's bootstrap token does not expire too early.
    ExtendToken {
        /// The token's ID. Other Machines may have the same, so its description must be checked first.
        id: String,
        /// Until when it must work.
        until: jiff::Timestamp,
    },
    /// Write the Node's metadata and spec.
    UpdateNode(Box<Node>),
    /// Set (or with `None` remove) these entries of the Node's capacity.
    SetCapacity(CapacityChange),
    /// Set this condition on the Node.
    SetNodeCondition(Box<NodeCondition>),
    /// Start these requests of a drain.
    Drain(Vec<Request>),
    /// Read the labels of these namespaces.
    ReadNamespaces(Vec<String>),
    /// Start to ask for these further replicas.
    Surge(Vec<surge::Request>),
    /// Force-delete these pods and VolumeAttachments. Their VM is gone.
    Free(Vec<Arc<Pod>>, Vec<Arc<Attachment>>),
    /// Delete the Node. Its VM is gone.
    DeleteNode,
}

impl Action {
    /// The kind of work, by which failures are counted. What only starts background work has none.
    pub fn retry_key(&self) -> Option<RetryKey> {
        Some(match self {
            Self::Watch | Self::Drain(_) | Self::Surge(..) | Self::Schedule(_) | Self::Call(_) => return None,
            Self::LiveRead(_) => RetryKey::Read,
            Self::ReadLease => RetryKey::Lease,
            Self::ReadNamespaces(_) => RetryKey::Namespaces,
            Self::ExtendToken { .. } => RetryKey::TokenExpiry,
            Self::Update(_) | Self::Open | Self::DeleteMachine => RetryKey::Machine,
            Self::Report(..) => RetryKey::Status,
            Self::RemoveToken { .. } => RetryKey::Token,
            Self::UpdateNode(_) | Self::DeleteNode => RetryKey::Node,
            Self::SetCapacity(_) | Self::SetNodeCondition(_) => RetryKey::NodeStatus,
            Self::Free(..) => RetryKey::CleanUp,
        })
    }
}

/// What one stage of the life wants, before backoff and status are taken into account.
#[derive(Clone, Debug)]
pub(crate) enum Next {
    Do(Action),
    /// Enter a phase.
    Become(Phase, Reason),
    /// Start a preservation that ends at this time, or with `None` end it.
    Preserve(Option<jiff::Timestamp>),
    /// Say what holds the Machine.
    Wait(Reason, Requeue),
    /// Leave the last report standing.
    Stay(Requeue),
}

impl Next {
    pub fn update(machine: &Machine, edit: impl FnOnce(&mut Machine)) -> Self {
        let mut machine = Box::new(machine.clone());
        edit(&mut machine);
        Self::Do(Action::Update(machine))
    }

    /// The write of the Node with this edit, if that changes anything.
    pub fn update_node(node: &Node, edit: impl FnOnce(&mut Node)) -> Option<Self> {
        let mut edited = Box::new(node.clone());
        edit(&mut edited);
        (*edited != *node).then_some(Self::Do(Action::UpdateNode(edited)))
    }

    /// The same, but decided again by then at the latest.
    pub fn requeue_by(self, also: Requeue) -> Self {
        match self {
            Self::Wait(reason, requeue) => Self::Wait(reason, requeue.or(also)),
            Self::Stay(requeue) => Self::Stay(requeue.or(also)),
            other => other,
        }
    }
}
