//! A Machine's side of an in-place update: the drain, and the exchange with the node's agent.
//!
//! The step is kept in the reason of the Node's InPlaceUpdate condition, which is also how the agent is told.

use mcm_api::{
    ConditionStatus, Metadata, Phase,
    keys::{
        annotation::{CORDONED_FOR_UPDATE, UPDATE_FAILED_REASON},
        condition::IN_PLACE_UPDATE,
        label::{UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
    },
};

use super::{
    action::{Action, LiveRead, Next},
    reason::{Reason, UpdateFailure},
    snapshot::Snapshot,
    steps::{evacuate, repair},
};
use crate::{
    kit::Requeue,
    model::{
        deadlines::{self, Timeout},
        health::UnhealthyReason,
        preserve, update,
    },
    text::clipped,
    view::Node,
};

fn announce(snapshot: &Snapshot, step: &str) -> Next {
    let message = match step {
        update::CANDIDATE => "The node is due for an in-place update",
        update::SELECTED => "The node is being drained for its update",
        update::DRAINED => "The node is drained",
        update::READY_FOR_UPDATE => "The node's agent may update it now",
        update::SUCCEEDED => "The node was updated",
        _ => "The node's update failed",
    };
    Next::Do(snapshot.set_condition(IN_PLACE_UPDATE, ConditionStatus::True, step, message))
}

/// Acknowledges a success that came after the Machine was given up and preserved.
pub(super) fn late_success(snapshot: &Snapshot) -> Option<Next> {
    let node = snapshot.node().filter(|_| preserve::runs_until(snapshot.machine, snapshot.now).is_some())?;
    let is_news = update::is_unfinished(&node.status.conditions) && node.label(UPDATE_RESULT) == Some("successful");
    is_news.then(|| announce(snapshot, update::SUCCEEDED))
}

/// The next step for a healthy Running Machine, up to the start of its update.
pub(super) fn prepare(snapshot: &Snapshot) -> Option<Next> {
    let node = snapshot.node()?;
    let has = |label| node.label(label).is_some();
    let is_selected = has(UPDATE_CANDIDATE) && has(UPDATE_SELECTED);
    Some(match update::step(node) {
        "" | update::SUCCEEDED if has(UPDATE_CANDIDATE) && !has(UPDATE_RESULT) => announce(snapshot, update::CANDIDATE),
        // The note of whose cordon it is comes first. So a drain without one was begun by upstream, which cordons.
        update::CANDIDATE if is_selected => {
            cordon(node, !node.spec.unschedulable).unwrap_or_else(|| announce(snapshot, update::SELECTED))
        }
        update::CANDIDATE => return uncordon(node),
        update::SELECTED if is_selected => drain(snapshot, node),
        // The selection was taken back. The Node is as it was, less the pods that have left.
        update::SELECTED => uncordon(node)
            .or_else(|| evacuate::forget(snapshot))
            .unwrap_or_else(|| announce(snapshot, update::CANDIDATE)),
        update::DRAINED => {
            evacuate::forget(snapshot).unwrap_or(Next::Become(Phase::InPlaceUpdating, Reason::Updating(None)))
        }
        // A Machine that was restored without its status is in the middle of its update.
        update::READY_FOR_UPDATE | update::FAILED if is_selected => {
            Next::Become(Phase::InPlaceUpdating, Reason::Updating(None))
        }
        _ => return None,
    })
}

fn cordon(node: &Node, is_ours: bool) -> Option<Next> {
    (!node.spec.unschedulable || node.annotation(CORDONED_FOR_UPDATE).is_none()).then(|| {
        let mut cordoned = Box::new(node.clone());
        cordoned.spec.unschedulable = true;
        cordoned.set_annotation(CORDONED_FOR_UPDATE, Some(&is_ours.to_string()));
        Next::Do(Action::UpdateNode(cordoned))
    })
}

fn drain(snapshot: &Snapshot, node: &Node) -> Next {
    if let Some(next) = cordon(node, true) {
        return next;
    }
    let selected_at = node.condition(IN_PLACE_UPDATE).and_then(|condition| condition.last_transition_time.as_ref());
    let ended = evacuate::keeping_vm(snapshot, node, selected_at.map_or(snapshot.now, |time| time.0));
    ended.break_value().unwrap_or_else(|| announce(snapshot, update::DRAINED))
}

fn uncordon(node: &Node) -> Option<Next> {
    let is_ours = node.annotation(CORDONED_FOR_UPDATE)? == "true";
    let mut open = Box::new(node.clone());
    open.spec.unschedulable &= !is_ours;
    open.set_annotation(CORDONED_FOR_UPDATE, None);
    Some(Next::Do(Action::UpdateNode(open)))
}

/// The next step in phases InPlaceUpdating and InPlaceUpdateFailed. Health is not judged: the node may be rebooting.
pub(super) fn await_result(snapshot: &Snapshot) -> Next {
    let (machine, node) = (snapshot.machine, snapshot.node());
    let has_failed = *machine.phase() == Phase::InPlaceUpdateFailed;
    let result = node.and_then(|node| node.label(UPDATE_RESULT));
    // Upstream's manager may take the result off the Node before it is seen here.
    let was_moved =
        node.is_some_and(|node| node.label(UPDATE_CANDIDATE).is_none() && update::step(node) == update::SUCCEEDED);
    let failure = match node.filter(|_| result == Some("failed")) {
        Some(node) => {
            UpdateFailure::Reported(clipped(node.annotation(UPDATE_FAILED_REASON).unwrap_or("no reason given"), 500))
        }
        None => UpdateFailure::TimedOut(Timeout::InPlaceUpdate.of(machine, snapshot.settings)),
    };
    let deadline = deadlines::in_place_update(machine, snapshot.connectivity, snapshot.settings);
    let fail = || {
        Next::Become(
            Phase::InPlaceUpdateFailed,
            Reason::UpdateFailed(failure.clone(), snapshot.remediation(snapshot.now)),
        )
    };
    match (result, node.map(update::step)) {
        _ if was_moved => Next::Become(Phase::InPlaceUpdateSuccessful, Reason::Updated),
        (Some("successful"), Some(update::SUCCEEDED)) => Next::Become(Phase::InPlaceUpdateSuccessful, Reason::Updated),
        (Some("successful"), _) => announce(snapshot, update::SUCCEEDED),
        (Some("failed"), Some(step)) if step != update::FAILED => announce(snapshot, update::FAILED),
        _ if has_failed => match repair::next(snapshot, UnhealthyReason::UpdateFailed) {
            Next::Wait(Reason::Unhealthy(_, remediation), requeue) => {
                Next::Wait(Reason::UpdateFailed(failure, remediation), requeue)
            }
            next => next,
        },
        (Some("failed"), _) => fail(),
        (_, Some(update::DRAINED)) => announce(snapshot, update::READY_FOR_UPDATE),
        _ if snapshot.now >= deadline => snapshot.live_read(&[LiveRead::Node]).unwrap_or_else(fail),
        _ => Next::Wait(Reason::Updating(Some(deadline)), Requeue::at(deadline)),
    }
}

/// The next step in phase InPlaceUpdateSuccessful. A Node that does not come back is repaired like any other.
pub(super) fn conclude(snapshot: &Snapshot) -> Next {
    let Some(unhealthy_reason) = snapshot.unhealthy_reason() else {
        return Next::Become(Phase::Running, Reason::Recovered);
    };
    let settled_at = deadlines::recovery_from_update(snapshot.machine);
    match snapshot.now < settled_at {
        true => Next::Stay(Requeue::at(settled_at)),
        false => Next::Become(Phase::Unknown, Reason::Unhealthy(unhealthy_reason, snapshot.remediation(snapshot.now))),
    }
}
