//! One Machine's life, a step at a time.
//!
//! [`decide`] is called again after each step, with what that step changed, until it answers [`Step::Rest`]. So each
//! step starts from observed state, and a crash between two of them loses nothing.

mod create;
mod delete;
mod evacuate;
mod fence;
mod health;
mod in_place;
mod kubelet;
mod link;
mod live;
mod memory;
mod node_sync;
mod outage;
mod preservation;
mod reason;
mod repair;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;
mod token;
mod wording;

use std::sync::Arc;

pub use create::opened;
pub use kubelet::NodeLease;
pub use link::{NodeIndex, find_node};
use mcm_api::{Machine, MachineStatus, Metadata, NodeCondition, Phase, keys::finalizer};
pub use memory::{Call, Finding, Memory, RetryKey, Setback, Trouble, TroubleKind, Vm};
pub use node_sync::CapacityChange;
pub(crate) use outage::held_until;
use reason::Reason;
pub use snapshot::{Pool, Snapshot, Source, Watch, node_name};
use status::Change;

use crate::{
    Notice,
    drain::Request,
    time::Wake,
    unreadable,
    view::{Attachment, Node, Pod},
};

/// What to do about a Machine.
#[derive(Clone, Debug)]
pub enum Step {
    /// Do this, and decide again.
    Do(Action),
    /// Nothing, until something changes or this time comes.
    Rest(Wake),
}

/// One thing to do. Each write is conditional on the version of the object that was seen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Read this past the cache.
    Reread(Source),
    /// Read the Node's Lease.
    ReadLease,
    /// Start to watch what runs on the Node.
    Watch,
    /// Write the Machine's metadata and spec.
    Update(Box<Machine>),
    /// Write the Machine without our finalizer, and tell of it in an Event if there is a notice.
    Release(Box<Machine>, Option<Notice>),
    /// Write what [`opened`] gives, with a new random token ID.
    Open,
    /// Write its status, and tell of the change in an Event if there is a notice.
    Report(Box<MachineStatus>, Option<Notice>),
    /// Delete the Machine.
    DeleteMachine,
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
    /// Force-delete these pods and VolumeAttachments. Their VM is gone.
    Free(Vec<Arc<Pod>>, Vec<Arc<Attachment>>),
    /// Delete the Node. Its VM is gone.
    DeleteNode,
}

impl Action {
    /// The kind of work, by which failures are counted. What only starts background work has none.
    pub fn retry_key(&self) -> Option<RetryKey> {
        Some(match self {
            Self::Watch | Self::Drain(_) | Self::Call(_) => return None,
            Self::Reread(_) => RetryKey::Read,
            Self::ReadLease => RetryKey::Lease,
            Self::ExtendToken { .. } => RetryKey::TokenExpiry,
            Self::Update(_) | Self::Release(..) | Self::Open | Self::DeleteMachine => RetryKey::Machine,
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
enum Next {
    Do(Action),
    /// Enter a phase.
    Become(Phase, Reason),
    /// Start a preservation that ends at this time, or with `None` end it.
    Preserve(Option<jiff::Timestamp>),
    /// Say what holds the Machine.
    Wait(Reason, Wake),
    /// Leave the last report standing.
    Stay(Wake),
}

impl Next {
    fn update(machine: &Machine, edit: impl FnOnce(&mut Machine)) -> Self {
        let mut machine = Box::new(machine.clone());
        edit(&mut machine);
        Self::Do(Action::Update(machine))
    }

    /// The write of the Node with this edit, if that changes anything.
    fn update_node(node: &Node, edit: impl FnOnce(&mut Node)) -> Option<Self> {
        let mut edited = Box::new(node.clone());
        edit(&mut edited);
        (*edited != *node).then_some(Self::Do(Action::UpdateNode(edited)))
    }

    /// The same, but woken by then at the latest.
    fn wake_by(self, also: Wake) -> Self {
        match self {
            Self::Wait(reason, wake) => Self::Wait(reason, wake.or(also)),
            Self::Stay(wake) => Self::Stay(wake.or(also)),
            other => other,
        }
    }
}

/// Decides the next step.
pub fn decide(seen: &Snapshot) -> Step {
    let machine = seen.machine;
    if let Some(problem) = unreadable::problem(machine) {
        return status::report_unreadable(seen, problem).map_or(Step::Rest(Wake::NEVER), Step::Do);
    }
    let is_held = machine.has_finalizer(finalizer::MANAGER);
    let next = match (machine.is_deleting(), is_held) {
        (true, false) => return Step::Rest(Wake::NEVER),
        (true, true) => delete::next(seen),
        (false, _) => live::next(seen),
    };
    let (change, reason, wake) = match next {
        Next::Do(action) => match action.retry_key().and_then(|chore| Some((chore, seen.setback(chore)?))) {
            None => return Step::Do(action),
            Some((chore, setback)) => (None, Some(Reason::Setback(chore, setback.clone())), Wake::at(setback.retry_at)),
        },
        Next::Become(phase, reason) => (Some(Change::Phase(phase)), Some(reason), Wake::NEVER),
        Next::Preserve(expiry) => (Some(Change::Expiry(expiry)), None, Wake::NEVER),
        Next::Wait(reason, wake) => (None, Some(reason), wake),
        Next::Stay(wake) => (None, None, wake),
    };
    let retries = seen.memory.setbacks.values().map(|setback| setback.retry_at);
    let wake = wake.or(Wake::earliest(retries.chain(crate::preserve::expiry(machine)), seen.now));

    // A new Machine gets the finalizer with the write that precedes its create. Any other gets it here.
    let is_new = *machine.phase() == Phase::Unset && reason.is_none() && change.is_none();
    if !is_held && !is_new && seen.setback(RetryKey::Machine).is_none() {
        return Step::Do(Action::Update(Box::new(create::held(machine))));
    }
    match status::report(seen, change, reason) {
        Some(report) if seen.setback(RetryKey::Status).is_none() => Step::Do(report),
        _ => Step::Rest(wake),
    }
}

/// When a bootstrap token that is created now must expire.
pub fn token_expiry(seen: &Snapshot) -> jiff::Timestamp {
    crate::time::after(seen.now, seen.creation_timeout())
}

/// Whether the Machine waits for something that a change to another Machine of its pool, or to a set, may end.
pub fn depends_on_pool(seen: &Snapshot) -> bool {
    let machine = seen.machine;
    let is_ill = matches!(machine.phase(), Phase::Unknown | Phase::InPlaceUpdateFailed) || outage::is_restored(machine);
    let is_late = outage::is_joining(machine) && seen.now >= seen.creation_deadline();
    !machine.is_deleting() && (is_ill || is_late || seen.node().is_some_and(Node::is_deleting))
}

/// Whether what runs on the Node is still of interest.
pub fn needs_watch(seen: &Snapshot) -> bool {
    match seen.machine.is_deleting() {
        true => seen.machine.has_finalizer(finalizer::MANAGER),
        false => in_place::is_draining(seen) || preservation::is_draining(seen),
    }
}

/// Whether the drain is an orderly one that is taking its course. Only such drains wait for one another to start.
pub fn is_paced(seen: &Snapshot) -> bool {
    seen.machine.is_deleting() && delete::is_orderly(seen) && seen.memory.blockers().is_empty()
}
