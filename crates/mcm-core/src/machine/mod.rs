//! One Machine's life, a step at a time.
//!
//! [`decide`] is called again after each step, with what that step changed, until it answers [`Step::Rest`]. So each
//! step starts from observed state, and a crash between two of them loses nothing.

mod create;
mod delete;
mod evacuate;
mod health;
mod in_place;
mod live;
mod memory;
mod node_sync;
mod preservation;
mod reason;
mod repair;
mod seen;
mod status;
#[cfg(test)]
mod tests;
mod wording;

use std::sync::Arc;

pub use create::opened;
use mcm_api::{Machine, MachineStatus, Metadata, NodeCondition, Phase, keys::finalizer};
pub use memory::{Call, Chore, Finding, Memory, Setback, Trouble, TroubleKind, Vm};
pub use node_sync::CapacityChange;
use reason::Reason;
pub use seen::{Pool, Seen, Source, Watch, node_name};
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
pub enum Action {
    /// Read this past the cache.
    Reread(Source),
    /// Start to watch what runs on the Node.
    Watch,
    /// Write the Machine's metadata and spec.
    Update(Box<Machine>),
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
    pub fn chore(&self) -> Option<Chore> {
        Some(match self {
            Self::Watch | Self::Drain(_) | Self::Call(_) => return None,
            Self::Reread(_) => Chore::Read,
            Self::Update(_) | Self::Open | Self::DeleteMachine => Chore::Machine,
            Self::Report(..) => Chore::Status,
            Self::RemoveToken { .. } => Chore::Token,
            Self::UpdateNode(_) | Self::DeleteNode => Chore::Node,
            Self::SetCapacity(_) | Self::SetNodeCondition(_) => Chore::NodeStatus,
            Self::Free(..) => Chore::CleanUp,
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
pub fn decide(seen: &Seen) -> Step {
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
        Next::Do(action) => match action.chore().and_then(|chore| Some((chore, seen.setback(chore)?))) {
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
    if !is_held && !is_new && seen.setback(Chore::Machine).is_none() {
        return Step::Do(Action::Update(Box::new(create::held(machine))));
    }
    match status::report(seen, change, reason) {
        Some(report) if seen.setback(Chore::Status).is_none() => Step::Do(report),
        _ => Step::Rest(wake),
    }
}

/// When a bootstrap token that is created now must expire.
pub fn token_expiry(seen: &Seen) -> jiff::Timestamp {
    crate::time::after(seen.now, seen.creation_timeout())
}

/// Whether what runs on the Node is still of interest.
pub fn needs_watch(seen: &Seen) -> bool {
    match seen.machine.is_deleting() {
        true => seen.machine.has_finalizer(finalizer::MANAGER),
        false => in_place::is_draining(seen) || preservation::is_draining(seen),
    }
}

/// Whether the drain is an orderly one that is taking its course. Only such drains wait for one another to start.
pub fn is_paced(seen: &Seen) -> bool {
    seen.machine.is_deleting() && delete::is_orderly(seen) && seen.memory.blockers().is_empty()
}
