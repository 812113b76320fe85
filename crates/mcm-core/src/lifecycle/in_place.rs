//! A Machine's side of an in-place update: the drain, and the exchange with the node's agent.
//!
//! The step is kept in the reason of the Node's InPlaceUpdate condition, which is also how the agent is told.

use mcm_api::{
    ConditionStatus, Metadata, NodeCondition, Phase,
    keys::{
        annotation::{CORDONED_FOR_UPDATE, UPDATE_FAILED_REASON},
        condition::IN_PLACE_UPDATE,
        label::{UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
    },
};

use super::{
    Action, Next, Reason, Snapshot, Source, evacuate, health,
    reason::{Symptom, UpdateFailure},
    repair,
};
use crate::{
    text::clipped,
    time::{Wake, after},
    view::Node,
};

const CANDIDATE: &str = "CandidateForUpdate";
const SELECTED: &str = "SelectedForUpdate";
const DRAINED: &str = "DrainSuccessful";
const READY: &str = "ReadyForUpdate";
const SUCCEEDED: &str = "UpdateSuccessful";
const FAILED: &str = "UpdateFailed";

fn step(node: &Node) -> &str {
    node.condition(IN_PLACE_UPDATE).map_or("", |condition| &condition.reason)
}

fn announce(seen: &Snapshot, step: &str) -> Next {
    let message = match step {
        CANDIDATE => "The node is due for an in-place update",
        SELECTED => "The node is being drained for its update",
        DRAINED => "The node is drained",
        READY => "The node's agent may update it now",
        SUCCEEDED => "The node was updated",
        _ => "The node's update failed",
    };
    Next::Do(seen.set_condition(IN_PLACE_UPDATE, ConditionStatus::True, step, message))
}

pub(super) fn is_draining(seen: &Snapshot) -> bool {
    *seen.machine.phase() == Phase::Running && seen.node().is_some_and(|node| step(node) == SELECTED)
}

/// Whether a Node with these conditions was handed to its agent, and has not come back updated.
pub(super) fn is_unfinished(conditions: &[NodeCondition]) -> bool {
    conditions.iter().any(|it| it.kind == IN_PLACE_UPDATE && [READY, FAILED].contains(&&*it.reason))
}

/// Acknowledges a success that came after the Machine was given up.
pub(super) fn late_success(seen: &Snapshot, node: &Node) -> Option<Next> {
    let is_news = is_unfinished(&node.status.conditions) && node.label(UPDATE_RESULT) == Some("successful");
    is_news.then(|| announce(seen, SUCCEEDED))
}

/// The next step for a healthy Running Machine, up to the start of its update.
pub(super) fn prepare(seen: &Snapshot) -> Option<Next> {
    let node = seen.node()?;
    let has = |label| node.label(label).is_some();
    let is_selected = has(UPDATE_CANDIDATE) && has(UPDATE_SELECTED);
    Some(match step(node) {
        "" | SUCCEEDED if has(UPDATE_CANDIDATE) && !has(UPDATE_RESULT) => announce(seen, CANDIDATE),
        // The note of whose cordon it is comes first. So a drain without one was begun by upstream, which cordons.
        CANDIDATE if is_selected => cordon(node, !node.spec.unschedulable).unwrap_or_else(|| announce(seen, SELECTED)),
        CANDIDATE => return uncordon(node),
        SELECTED if is_selected => drain(seen, node),
        // The selection was taken back. The Node is as it was, less the pods that have left.
        SELECTED => uncordon(node).or_else(|| evacuate::forget(seen)).unwrap_or_else(|| announce(seen, CANDIDATE)),
        DRAINED => evacuate::forget(seen).unwrap_or(Next::Become(Phase::InPlaceUpdating, Reason::Updating(None))),
        // A Machine that was restored without its status is in the middle of its update.
        READY | FAILED if is_selected => Next::Become(Phase::InPlaceUpdating, Reason::Updating(None)),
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

fn drain(seen: &Snapshot, node: &Node) -> Next {
    if let Some(next) = cordon(node, true) {
        return next;
    }
    let selected_at = node.condition(IN_PLACE_UPDATE).and_then(|condition| condition.last_transition_time.as_ref());
    let ended = evacuate::keeping_vm(seen, node, selected_at.map_or(seen.now, |time| time.0));
    ended.err().unwrap_or_else(|| announce(seen, DRAINED))
}

fn uncordon(node: &Node) -> Option<Next> {
    let is_ours = node.annotation(CORDONED_FOR_UPDATE)? == "true";
    let mut open = Box::new(node.clone());
    open.spec.unschedulable &= !is_ours;
    open.set_annotation(CORDONED_FOR_UPDATE, None);
    Some(Next::Do(Action::UpdateNode(open)))
}

/// The next step in phases InPlaceUpdating and InPlaceUpdateFailed. Health is not judged: the node may be rebooting.
pub(super) fn await_result(seen: &Snapshot) -> Next {
    let (machine, node) = (seen.machine, seen.node());
    let has_failed = *machine.phase() == Phase::InPlaceUpdateFailed;
    let result = node.and_then(|node| node.label(UPDATE_RESULT));
    // Upstream's manager may take the result off the Node before it is seen here.
    let was_moved = node.is_some_and(|node| node.label(UPDATE_CANDIDATE).is_none() && step(node) == SUCCEEDED);
    let failure = match node.filter(|_| result == Some("failed")) {
        Some(node) => {
            UpdateFailure::Reported(clipped(node.annotation(UPDATE_FAILED_REASON).unwrap_or("no reason given"), 500))
        }
        None => UpdateFailure::TimedOut(timeout(seen)),
    };
    let deadline = seen.sight.deadline(machine.phase_since(), timeout(seen));
    let fail = || {
        Next::Become(Phase::InPlaceUpdateFailed, Reason::UpdateFailed(failure.clone(), repair::outlook(seen, seen.now)))
    };
    match (result, node.map(step)) {
        _ if was_moved => Next::Become(Phase::InPlaceUpdateSuccessful, Reason::Updated),
        (Some("successful"), Some(SUCCEEDED)) => Next::Become(Phase::InPlaceUpdateSuccessful, Reason::Updated),
        (Some("successful"), _) => announce(seen, SUCCEEDED),
        (Some("failed"), Some(step)) if step != FAILED => announce(seen, FAILED),
        _ if has_failed => match repair::next(seen, Symptom::UpdateFailed) {
            Next::Wait(Reason::Unhealthy(_, outlook), wake) => Next::Wait(Reason::UpdateFailed(failure, outlook), wake),
            next => next,
        },
        (Some("failed"), _) => fail(),
        (_, Some(DRAINED)) => announce(seen, READY),
        _ if seen.now >= deadline => seen.reread(&[Source::Node]).unwrap_or_else(fail),
        _ => Next::Wait(Reason::Updating(Some(deadline)), Wake::at(deadline)),
    }
}

fn timeout(seen: &Snapshot) -> std::time::Duration {
    let own = seen.machine.spec.in_place_update_timeout.as_ref().and_then(|own| own.get().ok());
    own.unwrap_or(seen.settings.in_place_timeout)
}

/// The next step in phase InPlaceUpdateSuccessful. A Node that does not come back is repaired like any other.
pub(super) fn conclude(seen: &Snapshot) -> Next {
    let Some(symptom) = health::symptom(seen) else { return Next::Become(Phase::Running, Reason::Recovered) };
    let settled_at = after(seen.machine.phase_since(), std::time::Duration::from_mins(1));
    match seen.now < settled_at {
        true => Next::Stay(Wake::at(settled_at)),
        false => Next::Become(Phase::Unknown, Reason::Unhealthy(symptom, repair::outlook(seen, seen.now))),
    }
}
