//! Keeping a Machine and its VM for inspection: starting and ending that, and emptying the Node of one that failed.

use std::ops::ControlFlow::{Break, Continue};

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Metadata, OperationType, Phase,
    keys::{
        annotation::{LAST_NODE_PRESERVE, PRESERVE},
        condition, taint,
    },
};

use super::{
    action::Next,
    reason::Reason,
    snapshot::Snapshot,
    steps::{evacuate, token},
};
use crate::{
    kit::{Phrase, Requeue, names_time},
    model::{
        deadlines::Timeout,
        preserve::{self, Wish},
        update,
    },
    text::rfc3339,
    time::{after, to_seconds},
    view::Node,
};

const NOT_DRAINED: &str = "Preserved node could not be drained.";

fn node<'a>(snapshot: &Snapshot<'a>) -> Option<&'a Node> {
    snapshot.node().filter(|_| snapshot.machine.node_name().is_some())
}

/// The next write that preservation needs, in any phase.
pub(super) fn next(snapshot: &Snapshot) -> Option<Next> {
    let machine = snapshot.machine;
    if snapshot.node().and_then(preserve::invalid_wish).is_some() {
        return None;
    }
    if let Some(value) = node(snapshot).map(|node| node.annotation(PRESERVE))
        && (value != machine.annotation(LAST_NODE_PRESERVE)
            || value.is_some() && machine.annotation(PRESERVE).is_some())
    {
        return Some(Next::update(machine, |machine| {
            machine.set_annotation(LAST_NODE_PRESERVE, value);
            machine.set_annotation(PRESERVE, None);
        }));
    }
    let applies = Wish::of(machine).is_some_and(|wish| wish.applies_in(machine.phase()));
    match (preserve::expiry(machine), applies) {
        (None, false) => None,
        (None, true) => Some(Next::Preserve(Some(after(
            to_seconds(snapshot.now),
            Timeout::Preservation.of(machine, snapshot.settings),
        )))),
        (Some(expiry), true) if snapshot.now < expiry => keep(snapshot, expiry),
        (Some(expiry), _) => Some(stop(snapshot, snapshot.now >= expiry)),
    }
}

fn keep(snapshot: &Snapshot, expiry: Timestamp) -> Option<Next> {
    let node = node(snapshot)?;
    let has_failed = *snapshot.machine.phase() == Phase::Failed;
    // A taint in place of a cordon, so that a cordon that somebody else placed is never lifted.
    let marked = Next::update_node(node, |node| {
        node.set_scale_down_disabled(true);
        node.set_taint(taint::PRESERVED, "NoSchedule", has_failed.then_some(""));
    });
    let is_announced =
        has_failed && node.condition(condition::PRESERVED).is_some_and(|it| names_time(&it.message, expiry));
    let rest = || match has_failed {
        true => announce(snapshot, node, expiry, "").filter(|_| !is_announced),
        false => announce(snapshot, node, expiry, "")
            .or_else(|| evacuate::forget(snapshot).filter(|_| !snapshot.is_draining_for_update())),
    };
    marked.or_else(rest)
}

fn announce(snapshot: &Snapshot, node: &Node, expiry: Timestamp, drain: &str) -> Option<Next> {
    let status = if drain == NOT_DRAINED { ConditionStatus::False } else { ConditionStatus::True };
    let reason =
        if Wish::of(snapshot.machine) == Some(Wish::Auto) { "Preserved by MCM." } else { "Preserved by user." };
    let message = format!("{drain} Machine preserved until {}.", rfc3339(expiry));
    let message = message.trim_start();
    let is_there = node
        .condition(condition::PRESERVED)
        .is_some_and(|it| (&it.status, &*it.reason, &*it.message) == (&status, reason, message));
    (!is_there).then(|| Next::Do(snapshot.set_condition(condition::PRESERVED, status, reason, message)))
}

/// The expiry time goes last, because it is what says that there is something to undo.
fn stop(snapshot: &Snapshot, has_expired: bool) -> Next {
    const STOPPED: &str = "Preservation stopped.";
    let machine = snapshot.machine;
    let wish_is_spent = has_expired || Wish::of(machine) == Some(Wish::Auto);
    let unmarked = node(snapshot).and_then(|node| {
        let is_announced = node.condition(condition::PRESERVED).is_some_and(|it| it.reason != STOPPED);
        let announcement = || {
            Next::Do(snapshot.set_condition(
                condition::PRESERVED,
                ConditionStatus::False,
                STOPPED,
                "The Machine is no longer preserved.",
            ))
        };
        is_announced.then(announcement).or_else(|| {
            Next::update_node(node, |node| {
                node.set_scale_down_disabled(false);
                node.set_taint(taint::PRESERVED, "NoSchedule", None);
                if wish_is_spent && node.annotation(PRESERVE) != Some("false") {
                    node.set_annotation(PRESERVE, None);
                }
            })
        })
    });
    let forgotten = || {
        let is_there = wish_is_spent && Wish::of(machine).is_some_and(|wish| wish != Wish::Never);
        is_there.then(|| {
            Next::update(machine, |machine| {
                [PRESERVE, LAST_NODE_PRESERVE].into_iter().for_each(|key| machine.set_annotation(key, None))
            })
        })
    };
    unmarked.or_else(forgotten).or_else(|| evacuate::forget(snapshot)).unwrap_or(Next::Preserve(None))
}

pub(super) fn is_draining(snapshot: &Snapshot) -> bool {
    let is_drained =
        |node: &Node| node.condition(condition::PRESERVED).is_some_and(|it| Phrase::DRAINED.is_in(&it.message));
    *snapshot.machine.phase() == Phase::Failed
        && preserve::runs_until(snapshot.machine, snapshot.now).is_some()
        && node(snapshot).is_some_and(|node| !is_drained(node))
}

/// The next step in phase Failed. Only a preserved Machine has one: it is drained, and may recover.
pub(super) fn failed(snapshot: &Snapshot) -> Next {
    let Some(expiry) = preserve::runs_until(snapshot.machine, snapshot.now) else {
        return Next::Wait(Reason::Kept(None), Requeue::NEVER);
    };
    let has_never_run = snapshot.machine.status.last_operation.kind == OperationType::Create;
    let is_well =
        if has_never_run { snapshot.join_obstacle().is_none() } else { snapshot.unhealthy_reason().is_none() };
    if is_well && node(snapshot).is_some_and(|node| !update::is_unfinished(&node.status.conditions)) {
        let reason = if has_never_run { Reason::Joined } else { Reason::Recovered };
        return token::remove(snapshot).filter(|_| has_never_run).unwrap_or(Next::Become(Phase::Running, reason));
    }
    let kept =
        |holder: Option<Reason>, requeue| Next::Wait(Reason::Kept(Some((expiry, holder.map(Box::new)))), requeue);
    let Some(node) =
        node(snapshot).filter(|_| is_draining(snapshot) && snapshot.node().and_then(preserve::invalid_wish).is_none())
    else {
        return kept(None, Requeue::NEVER);
    };
    match evacuate::keeping_vm(snapshot, node, snapshot.machine.phase_since()) {
        Continue(true) => {
            announce(snapshot, node, expiry, &Phrase::DRAINED.to_string()).unwrap_or(kept(None, Requeue::NEVER))
        }
        Continue(false) => announce(snapshot, node, expiry, NOT_DRAINED).unwrap_or(kept(None, Requeue::NEVER)),
        Break(Next::Wait(holder, requeue)) => {
            let is_stuck = holder.blockers().iter().any(|blocker| !blocker.cause.waiting_helps());
            announce(snapshot, node, expiry, if is_stuck { NOT_DRAINED } else { "" })
                .unwrap_or(kept(Some(holder), requeue))
        }
        Break(next) => next,
    }
}
