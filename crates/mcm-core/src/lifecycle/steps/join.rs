//! Waiting for a VM's Node to join, until the Machine runs or fails.

use std::time::Duration;

use mcm_api::Phase;

use super::{kubelet, outage_marks, repair, token};
use crate::{
    disruption::Limits,
    kit::Requeue,
    lifecycle::{
        action::{LiveRead, Next},
        reason::Reason,
        snapshot::Snapshot,
    },
    model::creation::is_restored,
    time::after,
};

/// Look-ups may miss a VM that was just made, so a new one is not asked about sooner.
const VM_SHOWS_AFTER: Duration = Duration::from_secs(30);

/// The next step in phases Pending and Available.
pub(crate) fn next(snapshot: &Snapshot) -> Next {
    let Some(obstacle) = snapshot.join_obstacle() else {
        // The token goes first: once the Machine is Running, a restart would not look for it again.
        return token::remove(snapshot).unwrap_or(Next::Become(Phase::Running, Reason::Joined));
    };
    if *snapshot.machine.phase() == Phase::Available {
        // It was made with no target cluster, so nothing has asked its VM to join one.
        return Next::Wait(Reason::Joining(obstacle), Requeue::NEVER);
    }
    let deadline = snapshot.creation_deadline();
    if snapshot.now >= deadline {
        let fail = Next::Become(Phase::Failed, Reason::NotJoined(obstacle));
        return repair::fail_creation(
            snapshot,
            snapshot.live_read(&[LiveRead::Machine, LiveRead::Node]).unwrap_or(fail),
        );
    }
    if let Some(extension) = token::extend(snapshot) {
        return extension;
    }
    if let Some(note) = is_restored(snapshot.machine).then(|| outage_marks::note(snapshot)).flatten() {
        return note;
    }
    let hold = snapshot
        .pool
        .filter(|_| is_restored(snapshot.machine))
        .and_then(|pool| Limits::new(snapshot.settings).outage_hold(pool.outage, snapshot.now));
    let wait = match hold {
        Some(hold) => Next::Wait(Reason::NotJoinedYet(Some(obstacle), hold.clone()), Requeue(hold.deadline)),
        None => Next::Wait(Reason::Joining(obstacle), Requeue::at(deadline)),
    };
    unless_vm_is_lost(snapshot, wait)
}

/// `wait`, unless the VM of a Machine that has yet to join is gone. No kubelet may be there to vouch for it, so that
/// takes two look-ups.
pub(crate) fn unless_vm_is_lost(snapshot: &Snapshot, wait: Next) -> Next {
    let first_look_up = after(snapshot.machine.phase_since(), VM_SHOWS_AFTER);
    let Some((first_missed_at, _)) = snapshot.state.not_found else { return snapshot.looking_up(first_look_up, wait) };
    let fail = || {
        snapshot.live_read(&[LiveRead::Machine, LiveRead::Node]).unwrap_or(Next::Become(Phase::Failed, Reason::VmLost))
    };
    kubelet::unless_gone(snapshot, first_look_up.max(after(first_missed_at, VM_SHOWS_AFTER)), wait, fail)
}
