//! Keeping a Machine and its VM for inspection: starting and ending that, and emptying the Node of one that failed.

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Metadata, OperationType, Phase,
    keys::{
        annotation::{LAST_NODE_PRESERVE, PRESERVE},
        condition, taint,
    },
};

use super::{Next, Reason, Snapshot, evacuate, health, in_place, token};
use crate::{
    preserve::{self, Wish},
    text::clock,
    time::{Wake, after, whole},
    view::Node,
};

/// Upstream matches this text to skip a second drain.
const DRAINED: &str = "Preserved node drained successfully.";
const NOT_DRAINED: &str = "Preserved node could not be drained.";

/// The Node's value, if it is none that can be acted on.
pub(super) fn invalid_value<'a>(seen: &Snapshot<'a>) -> Option<&'a str> {
    seen.node()?.annotation(PRESERVE).filter(|value| Wish::parse(value).is_none())
}

fn node<'a>(seen: &Snapshot<'a>) -> Option<&'a Node> {
    seen.node().filter(|_| seen.machine.node_name().is_some())
}

/// The next write that preservation needs, in any phase.
pub(super) fn next(seen: &Snapshot) -> Option<Next> {
    let machine = seen.machine;
    if invalid_value(seen).is_some() {
        return None;
    }
    if let Some(value) = node(seen).map(|node| node.annotation(PRESERVE))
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
        (None, true) => Some(Next::Preserve(Some(after(whole(seen.now), preserve::timeout(machine, seen.settings))))),
        (Some(expiry), true) if seen.now < expiry => keep(seen, expiry),
        (Some(expiry), _) => Some(stop(seen, seen.now >= expiry)),
    }
}

fn keep(seen: &Snapshot, expiry: Timestamp) -> Option<Next> {
    let node = node(seen)?;
    let has_failed = *seen.machine.phase() == Phase::Failed;
    // A taint in place of a cordon, so that a cordon that somebody else placed is never lifted.
    let marked = Next::update_node(node, |node| {
        node.set_scale_down_disabled(true);
        node.set_taint(taint::PRESERVED, "NoSchedule", has_failed.then_some(""));
    });
    let is_announced =
        has_failed && node.condition(condition::PRESERVED).is_some_and(|it| it.message.contains(&clock(expiry)));
    let rest = || match has_failed {
        true => announce(seen, node, expiry, "").filter(|_| !is_announced),
        false => {
            announce(seen, node, expiry, "").or_else(|| evacuate::forget(seen).filter(|_| !in_place::is_draining(seen)))
        }
    };
    marked.or_else(rest)
}

fn announce(seen: &Snapshot, node: &Node, expiry: Timestamp, drain: &str) -> Option<Next> {
    let status = if drain == NOT_DRAINED { ConditionStatus::False } else { ConditionStatus::True };
    let reason = if Wish::of(seen.machine) == Some(Wish::Auto) { "Preserved by MCM." } else { "Preserved by user." };
    let message = format!("{drain} Machine preserved until {}.", clock(expiry));
    let message = message.trim_start();
    let is_there = node
        .condition(condition::PRESERVED)
        .is_some_and(|it| (&it.status, &*it.reason, &*it.message) == (&status, reason, message));
    (!is_there).then(|| Next::Do(seen.set_condition(condition::PRESERVED, status, reason, message)))
}

/// The expiry time goes last, because it is what says that there is something to undo.
fn stop(seen: &Snapshot, has_expired: bool) -> Next {
    const STOPPED: &str = "Preservation stopped.";
    let machine = seen.machine;
    let wish_is_spent = has_expired || Wish::of(machine) == Some(Wish::Auto);
    let unmarked = node(seen).and_then(|node| {
        let is_announced = node.condition(condition::PRESERVED).is_some_and(|it| it.reason != STOPPED);
        let announcement = || {
            Next::Do(seen.set_condition(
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
    unmarked.or_else(forgotten).or_else(|| evacuate::forget(seen)).unwrap_or(Next::Preserve(None))
}

pub(super) fn is_draining(seen: &Snapshot) -> bool {
    let is_drained = |node: &Node| node.condition(condition::PRESERVED).is_some_and(|it| it.message.contains(DRAINED));
    *seen.machine.phase() == Phase::Failed
        && preserve::expiry(seen.machine).is_some_and(|expiry| seen.now < expiry)
        && node(seen).is_some_and(|node| !is_drained(node))
}

/// The next step in phase Failed. Only a preserved Machine has one: it is drained, and may recover.
pub(super) fn failed(seen: &Snapshot) -> Next {
    let Some(expiry) = preserve::expiry(seen.machine).filter(|expiry| seen.now < *expiry) else {
        return Next::Wait(Reason::Kept(None), Wake::NEVER);
    };
    if let Some(next) = node(seen).and_then(|node| in_place::late_success(seen, node)) {
        return next;
    }
    let has_never_run = seen.machine.status.last_operation.kind == OperationType::Create;
    let is_well = if has_never_run { health::join_obstacle(seen).is_none() } else { health::symptom(seen).is_none() };
    if is_well && node(seen).is_some_and(|node| !in_place::is_unfinished(&node.status.conditions)) {
        let reason = if has_never_run { Reason::Joined } else { Reason::Recovered };
        return token::remove(seen).filter(|_| has_never_run).unwrap_or(Next::Become(Phase::Running, reason));
    }
    let kept = |holder: Option<Reason>, wake| Next::Wait(Reason::Kept(Some((expiry, holder.map(Box::new)))), wake);
    let Some(node) = node(seen).filter(|_| is_draining(seen) && invalid_value(seen).is_none()) else {
        return kept(None, Wake::NEVER);
    };
    match evacuate::keeping_vm(seen, node, seen.machine.phase_since()) {
        Ok(is_empty) => announce(seen, node, expiry, if is_empty { DRAINED } else { NOT_DRAINED })
            .unwrap_or(kept(None, Wake::NEVER)),
        Err(Next::Wait(holder, wake)) => {
            let is_stuck = holder.blockers().iter().any(|blocker| !blocker.cause.waiting_helps());
            announce(seen, node, expiry, if is_stuck { NOT_DRAINED } else { "" }).unwrap_or(kept(Some(holder), wake))
        }
        Err(next) => next,
    }
}
