//! When an unhealthy Machine is given up: after its timeout, one per pool at a time, and not during an outage.

use std::time::Duration;

use mcm_api::Phase;

use super::{kubelet, outage_marks};
use crate::{
    disruption::{self, Failure, Limits},
    kit::{Requeue, Wait, WaitCode},
    lifecycle::{
        action::{Action, LiveRead, Next},
        reason::{Reason, Remediation},
        snapshot::Snapshot,
    },
    model::{
        creation::{has_tried, is_restored},
        health::{self, UnhealthyReason},
        outage,
    },
    time::after,
    view::Node,
};

/// A Node that flaps is not worth a provider call.
const LOOK_UP_AFTER: Duration = Duration::from_secs(5);
/// The Machines of an outage all turn Unknown within this time. Phases begin at whole seconds, rounded down.
const OUTAGE_SHOWS_AFTER: Duration = Duration::from_secs(3);

fn admit(snapshot: &Snapshot, failure: Failure) -> Result<(), Wait> {
    // Nothing is admitted without a look at the pool.
    let pool = snapshot.pool.ok_or(Wait::new(WaitCode::Replacement))?;
    disruption::admit_failure(pool, &Limits::new(snapshot.settings), failure, snapshot.now)
}

pub(crate) fn next(snapshot: &Snapshot, unhealthy_reason: UnhealthyReason) -> Next {
    if let Some(note) = outage_marks::note(snapshot) {
        return note;
    }
    let since = snapshot.machine.phase_since();
    let give_up = |reads, vm_is_gone| {
        let reason = Reason::GivenUp { unhealthy_reason: unhealthy_reason.clone(), vm_is_gone };
        snapshot.live_read(reads).unwrap_or(Next::Become(Phase::Failed, reason))
    };
    let own = snapshot.remediation(since);
    let (requeue, remediation) = match (admit(snapshot, Failure::Unhealthy), &own) {
        (Err(hold), _) if hold.code == WaitCode::Outage => (Requeue(hold.deadline), Remediation::Held(hold)),
        (_, Remediation::Never) => (Requeue::NEVER, Remediation::Never),
        (_, Remediation::FailsAt(deadline)) if snapshot.now < *deadline => (Requeue::at(*deadline), own.clone()),
        (Err(turn), _) => (Requeue::NEVER, Remediation::Held(turn)),
        (Ok(()), _) => return give_up(&[LiveRead::Pool, LiveRead::Node], false),
    };
    let wait = Next::Wait(Reason::Unhealthy(unhealthy_reason.clone(), remediation), requeue);
    if own == Remediation::Never {
        return wait;
    }
    // Timeouts, turns and holds protect a VM. One that is gone needs none of them.
    kubelet::unless_gone(snapshot, after(since, LOOK_UP_AFTER), wait, || {
        give_up(&[LiveRead::Machine, LiveRead::Node], true)
    })
}

/// `fail`, the next step for a Machine whose creation timeout has passed, unless its pool holds it.
pub(crate) fn fail_creation(snapshot: &Snapshot, fail: Next) -> Next {
    // A create that failed or has not ended may have made a VM whose ID is not recorded yet.
    if snapshot.machine.provider_id().is_none() && !has_tried(snapshot.machine) {
        return fail;
    }
    if let Some(note) = outage_marks::note(snapshot) {
        return note;
    }
    let failure = if is_restored(snapshot.machine) { Failure::Unhealthy } else { Failure::NeverJoined };
    match admit(snapshot, failure) {
        Ok(()) if failure == Failure::Unhealthy => {
            snapshot.live_read(&[LiveRead::Pool, LiveRead::Node]).unwrap_or(fail)
        }
        Ok(()) => fail,
        Err(hold) => {
            let wait = Next::Wait(Reason::NotJoinedYet(snapshot.join_obstacle(), hold.clone()), Requeue(hold.deadline));
            kubelet::unless_gone(snapshot, snapshot.creation_deadline(), wait, || fail)
        }
    }
}

/// Deletes the Machine of a Node that is being deleted. In an outage it is left to be repaired like any other, because a
/// cloud controller that has lost sight of its cloud deletes every Node that is not Ready.
pub(crate) fn follow_deleted_node(snapshot: &Snapshot, node: &Node) -> Option<Next> {
    let machine = snapshot.machine;
    let is_repaired_by_phase = *machine.phase() != Phase::Failed && *machine.phase() != Phase::Available;
    if is_repaired_by_phase && outage::is_marked(machine) || snapshot.pool?.outage.is_some() {
        return None;
    }
    let delete = |reads| snapshot.live_read(reads).unwrap_or(Next::Do(Action::DeleteMachine));
    if health::judge(&node.status.conditions, machine, snapshot.settings).is_none() {
        return Some(delete(&[LiveRead::Node]));
    }
    let outage_shows_at = after(machine.phase_since(), OUTAGE_SHOWS_AFTER);
    match machine.phase() {
        // It turns Unknown first, and so counts toward an outage.
        Phase::Running => None,
        Phase::Unknown if snapshot.now < outage_shows_at => Some(Next::Stay(Requeue::at(outage_shows_at))),
        _ => Some(delete(&[LiveRead::Pool, LiveRead::Node])),
    }
}
