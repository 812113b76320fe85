//! One Machine's life, a step at a time.
//!
//! [`decide`] is called again after each step, with what that step changed, until it answers [`Decision::Idle`]. So each
//! step starts from observed state, and a crash between two of them loses nothing.

mod action;
mod create;
mod delete;
mod in_place;
mod lease;
mod local_state;
mod overrides;
mod preservation;
mod reason;
mod running;
mod snapshot;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod turn;
mod wording;

use action::Next;
use mcm_api::{Metadata, Phase, keys::finalizer};
use reason::Reason;
use status::Change;
use steps::{fallback, interruption, join, link, node, outage_marks};

use crate::{
    drain::Record,
    kit::{Decision, Event, Requeue},
    model::{
        creation::{self, is_joining, is_restored},
        deadlines::Timeout,
        interruption::notice,
        preserve,
    },
    time::after,
    view::Node,
};

pub use action::{Action, CapacityChange, LiveRead, Turn};
pub use create::opened;
pub use lease::NodeLease;
pub use local_state::{Call, Capabilities, LocalState, RetryKey, VmStatus};
pub use snapshot::{Snapshot, Watch};
pub use status::report_unreadable;

/// Decides the next step.
pub fn decide(snapshot: &Snapshot) -> Decision<Action> {
    let machine = snapshot.machine;
    let is_held = machine.has_finalizer(finalizer::MANAGER);
    let next = match (machine.is_deleting(), is_held) {
        (true, false) => return Decision::Idle(Requeue::NEVER),
        (true, true) => delete::next(snapshot),
        (false, _) => next_in_phase(snapshot),
    };
    let (change, reason, requeue) = match next {
        Next::Do(action) => match action.retry_key().and_then(|key| Some((key, snapshot.backoff(key)?))) {
            None => return Decision::Act { events: events_of(snapshot, &action), action },
            Some((key, backoff)) => (None, Some(Reason::Backoff(key, backoff.clone())), Requeue::at(backoff.retry_at)),
        },
        Next::Become(phase, reason) => (Some(Change::Phase(phase)), Some(reason), Requeue::NEVER),
        Next::Preserve(expiry) => (Some(Change::Expiry(expiry)), None, Requeue::NEVER),
        Next::Wait(reason, requeue) => (None, Some(reason), requeue),
        Next::Stay(requeue) => (None, None, requeue),
    };
    let expiry = Requeue::earliest(preserve::expiry(machine), snapshot.now);
    let requeue = requeue.or(snapshot.state.retries.next_retry(snapshot.now)).or(expiry);

    // A new Machine gets the finalizer with the write that precedes its create. Any other gets it here.
    let is_new = *machine.phase() == Phase::Unset && reason.is_none() && change.is_none();
    if !is_held && !is_new && snapshot.backoff(RetryKey::Machine).is_none() {
        return Decision::act(Action::Update(Box::new(creation::held(machine))));
    }
    let report = status::report(snapshot, change, reason).filter(|_| snapshot.backoff(RetryKey::Status).is_none());
    report.unwrap_or(Decision::Idle(requeue))
}

/// What every Machine that is not being deleted has in common, and which step its phase calls for.
fn next_in_phase(snapshot: &Snapshot) -> Next {
    let machine = snapshot.machine;
    let phase = machine.phase();
    if let Some(owner) = &snapshot.links.vm_owner {
        return link::leave_vm_to(snapshot, owner);
    }
    if let Some(next) = interruption::next(snapshot).filter(|next| snapshot.is_due(next)) {
        return next;
    }
    let sees_node = snapshot.connectivity.lost_at().is_none() && snapshot.await_readable_node().is_none();
    // A write that fails here is mentioned in the log, and does not hold up the rest.
    if let Some(next) = sees_node.then(|| preservation::next(snapshot)).flatten().filter(|next| snapshot.is_due(next)) {
        return next;
    }
    if matches!(phase, Phase::Unset | Phase::CrashLoopBackOff) {
        return create::next(snapshot);
    }
    if let Some(next) = link::relink(snapshot).or_else(|| link::mend(snapshot)) {
        return next;
    }
    if !snapshot.settings.has_target {
        return Next::Stay(Requeue::NEVER);
    }
    if let Some(since) = snapshot.connectivity.lost_at() {
        let has_timeout = matches!(phase, Phase::Pending | Phase::Unknown);
        return if has_timeout {
            Next::Wait(Reason::Unreachable(since), Requeue::NEVER)
        } else {
            Next::Stay(Requeue::NEVER)
        };
    }
    if let Some(next) = snapshot.await_readable_node().or_else(|| node::sync(snapshot)) {
        return next;
    }
    match phase {
        Phase::Pending | Phase::Available => join::next(snapshot),
        Phase::Running => {
            let steps = [outage_marks::forget, running::check_health, in_place::prepare];
            steps.into_iter().find_map(|step| step(snapshot)).unwrap_or_else(|| running::rest(snapshot))
        }
        Phase::Unknown => running::recover(snapshot),
        Phase::Failed => in_place::late_success(snapshot).unwrap_or_else(|| preservation::failed(snapshot)),
        Phase::InPlaceUpdating | Phase::InPlaceUpdateFailed => in_place::await_result(snapshot),
        Phase::InPlaceUpdateSuccessful => in_place::conclude(snapshot),
        _ => Next::Wait(Reason::ForeignPhase, Requeue::NEVER),
    }
}

/// What is worth telling about a write to the Machine.
fn events_of(snapshot: &Snapshot, action: &Action) -> Vec<Event> {
    let Action::Update(new) = action else { return Vec::new() };
    let mut events = Record::of(snapshot.machine).timeouts(&Record::of(new), snapshot.settings, snapshot.now);
    events.extend(overrides::warnings(snapshot, new));
    events.extend(fallback::event(snapshot, new).into_iter().chain(interruption::event(snapshot, new)));
    events
}

/// When a bootstrap token that is created now must expire.
pub fn token_expiry(snapshot: &Snapshot) -> jiff::Timestamp {
    after(snapshot.now, Timeout::Creation.of(snapshot.machine, snapshot.settings))
}

/// Whether the decision looks at the pool. A change to another Machine of it, or to a set, may then end a wait.
pub fn needs_pool(snapshot: &Snapshot) -> bool {
    let machine = snapshot.machine;
    let is_ill = matches!(machine.phase(), Phase::Unknown | Phase::InPlaceUpdateFailed) || is_restored(machine);
    let is_late = is_joining(machine) && snapshot.now >= snapshot.creation_deadline();
    !machine.is_deleting() && (is_ill || is_late || snapshot.node().is_some_and(Node::is_deleting))
}

/// Whether the Machine is due to be given up, and waits for another repair in its pool.
pub fn awaits_repair(snapshot: &Snapshot) -> bool {
    needs_pool(snapshot) && matches!(next_in_phase(snapshot), Next::Wait(reason, _) if reason.awaits_repair())
}

/// Whether what runs on the Node is still of interest.
pub fn needs_watch(snapshot: &Snapshot) -> bool {
    match snapshot.machine.is_deleting() {
        true => snapshot.machine.has_finalizer(finalizer::MANAGER),
        false => snapshot.is_draining_for_update() || preservation::is_draining(snapshot),
    }
}

/// Whether the drain is an orderly one that is taking its course. Only such drains wait for one another to start.
pub fn is_paced(snapshot: &Snapshot) -> bool {
    let has_time = snapshot.machine.is_deleting() && notice(snapshot.machine).is_none();
    has_time && delete::is_orderly(snapshot) && snapshot.state.blockers().is_empty()
}
