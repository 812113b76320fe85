//! What every Machine that is not being deleted has in common, and which stage its phase calls for.

use mcm_api::{Metadata, Phase, keys::annotation::NOT_MANAGED};

use super::{Action, Call, Next, Reason, Seen, Source, create, health, in_place, node_sync, preservation, repair};
use crate::time::Wake;

pub(super) fn next(seen: &Seen) -> Next {
    let machine = seen.machine;
    let phase = machine.phase();
    // A write that fails here is mentioned in the log, and does not hold up the rest.
    let is_due = |next: &Next| !matches!(next, Next::Do(action) if action.chore().is_some_and(|chore| seen.setback(chore).is_some()));
    if let Some(next) = seen.sight.lost_at().is_none().then(|| preservation::next(seen)).flatten().filter(is_due) {
        return next;
    }
    if matches!(phase, Phase::Unset | Phase::CrashLoopBackOff) {
        return create::next(seen);
    }
    if let Some(next) = create::relink(seen).or_else(|| identify(seen)) {
        return next;
    }
    if !seen.settings.has_target {
        return Next::Stay(Wake::NEVER);
    }
    if let Some(since) = seen.sight.lost_at() {
        let has_timeout = matches!(phase, Phase::Pending | Phase::Unknown);
        return if has_timeout { Next::Wait(Reason::Blind(since), Wake::NEVER) } else { Next::Stay(Wake::NEVER) };
    }
    if let Some(next) = tend_node(seen) {
        return next;
    }
    match phase {
        Phase::Pending | Phase::Available => health::join(seen),
        Phase::Running => repair::forget_outage(seen).unwrap_or_else(|| health::watch(seen)),
        Phase::Unknown => health::recover(seen),
        Phase::Failed => preservation::failed(seen),
        Phase::InPlaceUpdating | Phase::InPlaceUpdateFailed => in_place::await_result(seen),
        Phase::InPlaceUpdateSuccessful => in_place::conclude(seen),
        _ => Next::Wait(Reason::ForeignPhase, Wake::NEVER),
    }
}

/// Mends a Machine that has lost its provider ID or its node label. Its health cannot be judged without them.
fn identify(seen: &Seen) -> Option<Next> {
    let machine = seen.machine;
    let is_known = machine.provider_id().is_some() && (machine.node_name().is_some() || !seen.settings.has_target);
    match (seen.memory.vm(), machine.phase()) {
        _ if is_known => None,
        (Some(vm), _) => create::record(seen, vm),
        (None, Phase::Pending | Phase::Available | Phase::Running | Phase::Unknown) if seen.memory.vm.is_none() => {
            Some(seen.call(Call::LookUp, &[]))
        }
        (None, _) => None,
    }
}

/// Follows a Node that is being deleted, and keeps any other in step with the Machine.
pub(super) fn tend_node(seen: &Seen) -> Option<Next> {
    let node = seen.node().filter(|_| seen.machine.node_name().is_some())?;
    if node.is_deleting() {
        let follow = || seen.reread(&[Source::Node]).unwrap_or(Next::Do(Action::DeleteMachine));
        return node.annotation(NOT_MANAGED).is_none().then(follow);
    }
    // A sync that fails is mentioned in the status, and does not hold up the health checks.
    let is_due = |action: &Action| action.chore().is_none_or(|chore| seen.setback(chore).is_none());
    node_sync::next(seen, node).filter(is_due).map(Next::Do)
}
