//! Pending, Running and Unknown: what the Node says about the Machine.

use std::time::Duration;

use mcm_api::{Machine, NodeCondition, OperationState, Phase};

use super::{
    Next, Reason, Snapshot, Source, in_place, kubelet, live,
    outage::{self, Outage},
    reason::{Obstacle, Symptom},
    repair, token,
};
use crate::{
    settings::Settings,
    time::{Wake, after},
    view::bad_conditions,
};

/// Look-ups may miss a VM that was just made, so a new one is not asked about sooner.
const VM_SHOWS_AFTER: Duration = Duration::from_secs(30);

/// What is wrong with a Machine whose Node has these conditions.
pub(super) fn judge(conditions: &[NodeCondition], machine: &Machine, settings: &Settings) -> Option<Symptom> {
    let listed = machine.spec.node_conditions.as_deref().unwrap_or(&settings.node_conditions);
    let bad: Vec<_> = bad_conditions(conditions, listed).map(|c| format!("{}={}", c.kind, c.status)).collect();
    match (conditions.is_empty(), bad.is_empty()) {
        (true, _) => Some(Symptom::Silent),
        (false, true) => None,
        (false, false) => Some(Symptom::Conditions(bad)),
    }
}

pub(super) fn symptom(seen: &Snapshot) -> Option<Symptom> {
    match (seen.node(), seen.foreign_node()) {
        (Some(node), _) => judge(&node.status.conditions, seen.machine, seen.settings)
            .or(live::is_being_deleted(node).then_some(Symptom::Deleted)),
        (None, Some(_)) => Some(Symptom::Foreign),
        (None, None) => Some(Symptom::Missing),
    }
}

/// What keeps the Machine from its first entry to Running.
pub(super) fn join_obstacle(seen: &Snapshot) -> Option<Obstacle> {
    if seen.sight.lost_at().is_some() {
        return Some(Obstacle::Node(Symptom::Missing));
    }
    let mut taints = seen.node().into_iter().flat_map(|node| &node.spec.taints);
    let taint = taints.find(|taint| seen.settings.startup_taints.contains(&taint.key));
    symptom(seen).map(Obstacle::Node).or(taint.map(|taint| Obstacle::Taint(taint.key.clone())))
}

/// The next step in phases Pending and Available.
pub(super) fn join(seen: &Snapshot) -> Next {
    let Some(obstacle) = join_obstacle(seen) else {
        // The token goes first: once the Machine is Running, a restart would not look for it again.
        return token::remove(seen).unwrap_or(Next::Become(Phase::Running, Reason::Joined));
    };
    if *seen.machine.phase() == Phase::Available {
        // It was made with no target cluster, so nothing has asked its VM to join one.
        return Next::Wait(Reason::Joining(obstacle), Wake::NEVER);
    }
    let deadline = seen.creation_deadline();
    if seen.now >= deadline {
        let fail = Next::Become(Phase::Failed, Reason::NotJoined(obstacle));
        return repair::fail_creation(seen, seen.reread(&[Source::Machine, Source::Node]).unwrap_or(fail));
    }
    if let Some(extension) = token::extend(seen) {
        return extension;
    }
    let wait = match outage::is_restored(seen.machine).then(|| outage::judge(seen, &(seen.pool)())) {
        Some(Outage::Note(next)) => return next,
        Some(Outage::Holding(outlook, until)) => {
            Next::Wait(Reason::NotJoinedYet(Some(obstacle), outlook), Wake::at(until))
        }
        Some(Outage::None) | None => Next::Wait(Reason::Joining(obstacle), Wake::at(deadline)),
    };
    unless_vm_is_lost(seen, wait)
}

/// `wait`, unless the VM of a Machine that has yet to join is gone. No kubelet may be there to vouch for it, so that
/// takes two look-ups.
pub(super) fn unless_vm_is_lost(seen: &Snapshot, wait: Next) -> Next {
    let first_look_up = after(seen.machine.phase_since(), VM_SHOWS_AFTER);
    let Some((first_missed_at, _)) = seen.memory.not_found else { return seen.looking_up(first_look_up, wait) };
    let fail = || seen.reread(&[Source::Machine, Source::Node]).unwrap_or(Next::Become(Phase::Failed, Reason::VmLost));
    kubelet::unless_gone(seen, first_look_up.max(after(first_missed_at, VM_SHOWS_AFTER)), wait, fail)
}

/// The next step in phase Running.
pub(super) fn watch(seen: &Snapshot) -> Next {
    if let Some(symptom) = symptom(seen) {
        return Next::Become(Phase::Unknown, Reason::Unhealthy(symptom, repair::outlook(seen, seen.now)));
    }
    in_place::prepare(seen).unwrap_or(match seen.machine.status.last_operation.state {
        OperationState::Successful => Next::Stay(Wake::NEVER),
        _ => Next::Wait(Reason::Recovered, Wake::NEVER),
    })
}

/// The next step in phase Unknown. Startup taints do not count here.
pub(super) fn recover(seen: &Snapshot) -> Next {
    match symptom(seen) {
        Some(symptom) => repair::next(seen, symptom),
        None => Next::Become(Phase::Running, Reason::Recovered),
    }
}
