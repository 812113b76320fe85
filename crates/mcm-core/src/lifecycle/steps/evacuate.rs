//! Runs the drain for a Machine. Deletion, in-place updates and preservation all go through here.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use jiff::Timestamp;
use mcm_api::{
    Metadata,
    keys::{annotation::DRAIN_RECORD, label::FORCE_DRAIN},
};

use crate::{
    drain::{self, Behavior, Blocker, Cause, Drain, Override, Progress, Record},
    kit::{DeletionStep, OperationError, Requeue},
    lifecycle::{
        action::{Action, LiveRead, Next},
        reason::Reason,
        snapshot::{Snapshot, Watch},
    },
    settings::Settings,
    text::is_true,
    time::after,
    view::{Node, Pod},
};

pub(crate) enum Evacuation {
    Next(Next),
    Unwatchable(OperationError),
    Held(Vec<Blocker>, Requeue),
    /// There is nothing more to do or wait for. After an override, pods may be left.
    Done {
        is_empty: bool,
    },
}

pub(crate) fn step(
    snapshot: &Snapshot,
    node_name: &str,
    deadline: Timestamp,
    overridden: Option<Override>,
) -> Evacuation {
    let workload = match snapshot.watch {
        Watch::On(workload) => workload,
        Watch::Off => return Evacuation::Next(Next::Do(Action::Watch)),
        Watch::Starting => return Evacuation::Next(Next::Stay(Requeue::NEVER)),
        Watch::Failed(error) => return Evacuation::Unwatchable(error.clone()),
    };
    let (rules, namespaces) = (snapshot.rules, &snapshot.state.attempts.namespaces);
    let unread = rules.unread(workload.pods.iter().map(AsRef::as_ref), namespaces);
    let read = Next::Do(Action::ReadNamespaces(unread.iter().cloned().collect()));
    // No pod goes against a rule that may be meant for it. Only an override does not wait for a read that fails.
    if !unread.is_empty() && (overridden.is_none() || snapshot.is_due(&read)) {
        return Evacuation::Next(read);
    }
    let record = &Record::of(snapshot.machine);
    let own_conditions = snapshot.machine.spec.node_conditions.clone();
    let own_settings = own_conditions.map(|node_conditions| Settings { node_conditions, ..snapshot.settings.clone() });
    let (attempts, settings, now) =
        (&snapshot.state.attempts, own_settings.as_ref().unwrap_or(snapshot.settings), snapshot.now);
    let drain = Drain { node_name, node: snapshot.node(), workload, record, attempts, overridden, settings, now };
    Evacuation::Next(match drain.next_under(rules, snapshot.errors) {
        Progress::Done => {
            let stays = |pod: &Pod| rules.of(pod, namespaces).0 == Behavior::Skip;
            return Evacuation::Done { is_empty: workload.pods.iter().all(|pod| stays(pod) || pod.is_finished) };
        }
        Progress::Wait(blockers, requeue) if rules.surges && overridden.is_none() => {
            let plan = attempts.surges.plan(blockers, workload, deadline, now);
            if plan.due.is_empty() {
                return held(snapshot, plan.blockers, requeue.or(plan.requeue));
            }
            Next::Do(Action::Surge(plan.due))
        }
        Progress::Wait(blockers, requeue) => return held(snapshot, blockers, requeue),
        Progress::Record(record) => Next::Do(Action::Update(Box::new(record.stored_in(snapshot.machine)))),
        // The force label or a short timeout may have been taken back since the cache saw it.
        Progress::Send(requests) => overridden
            .and_then(|_| snapshot.live_read(&[LiveRead::Machine, LiveRead::Node]))
            .unwrap_or(Next::Do(Action::Drain(requests))),
    })
}

fn held(snapshot: &Snapshot, blockers: Vec<Blocker>, requeue: Requeue) -> Evacuation {
    match settles_at(snapshot, &blockers) {
        Some(time) => Evacuation::Next(Next::Stay(requeue.or(Requeue::at(time)))),
        None => Evacuation::Held(blockers, requeue),
    }
}

/// While pods stop one after another, the status is not rewritten for each. It catches up when they pause.
fn settles_at(snapshot: &Snapshot, blockers: &[Blocker]) -> Option<Timestamp> {
    let is_told = |cause: &Cause| snapshot.state.blockers().iter().any(|told| told.reason == cause.reason());
    let are_stopping = blockers.iter().all(|blocker| match &blocker.cause {
        cause @ (Cause::BudgetUsedUp { .. } | Cause::LaterOrder(_)) => is_told(cause),
        cause => matches!(cause, Cause::Stopping | Cause::StuckTerminating),
    });
    let time = after(snapshot.state.attempts.pod_left_at?, Duration::from_secs(2));
    (are_stopping && snapshot.now < time).then_some(time)
}

/// Drains a Node whose VM stays. Nothing fences its pods, so none is ever force-deleted.
///
/// `Continue` tells whether the Node is empty now. `Break` is what to do or say until the drain has ended.
pub(crate) fn keeping_vm(snapshot: &Snapshot, node: &Node, start: Timestamp) -> ControlFlow<Next, bool> {
    let deadline = drain::deadline(snapshot.machine, start, &Record::of(snapshot.machine), snapshot.settings);
    let dead_at = drain::dead_at(node);
    let is_forced =
        is_true(snapshot.machine.label(FORCE_DRAIN)) || dead_at.is_some_and(|dead_at| snapshot.now >= dead_at);
    let overridden = Override::of(is_forced, deadline, snapshot.now);
    let next = match step(snapshot, node.name(), deadline, overridden) {
        Evacuation::Done { is_empty: false } => return Continue(false),
        Evacuation::Done { is_empty: true } => {
            return snapshot.live_read(&[LiveRead::Pods]).map_or(Continue(true), Break);
        }
        Evacuation::Next(next) => next,
        Evacuation::Unwatchable(error) => Next::Wait(Reason::Unwatchable(DeletionStep::Drain, error), Requeue::NEVER),
        Evacuation::Held(blockers, requeue) => {
            Next::Wait(Reason::Draining { blockers, start, deadline, overridden }, requeue)
        }
    };
    Break(next.requeue_by(Requeue::earliest(dead_at.into_iter().chain([deadline]), snapshot.now)))
}

/// Removes the record of a drain that has ended, so that the next starts afresh.
pub(crate) fn forget(snapshot: &Snapshot) -> Option<Next> {
    snapshot.machine.annotation(DRAIN_RECORD)?;
    Some(Next::update(snapshot.machine, |machine| machine.set_annotation(DRAIN_RECORD, None)))
}
