//! What every Machine that is not being deleted has in common, and which stage its phase calls for.

use mcm_api::{Machine, Metadata, Phase, keys::annotation::NOT_MANAGED};

use super::{
    Call, Next, Reason, Snapshot, Source, create, health, in_place, link, node_sync, outage, preservation, repair,
};
use crate::{time::Wake, view::Node};

pub(super) fn next(seen: &Snapshot) -> Next {
    let machine = seen.machine;
    let phase = machine.phase();
    if let Some(owner) = seen.other_owner() {
        return leave_vm_to(seen, owner);
    }
    let sees_node = seen.sight.lost_at().is_none() && seen.await_readable_node().is_none();
    // A write that fails here is mentioned in the log, and does not hold up the rest.
    if let Some(next) = sees_node.then(|| preservation::next(seen)).flatten().filter(|next| seen.is_due(next)) {
        return next;
    }
    if matches!(phase, Phase::Unset | Phase::CrashLoopBackOff) {
        return create::next(seen);
    }
    if let Some(next) = link::relink(seen).or_else(|| identify(seen)) {
        return next;
    }
    if !seen.settings.has_target {
        return Next::Stay(Wake::NEVER);
    }
    if let Some(since) = seen.sight.lost_at() {
        let has_timeout = matches!(phase, Phase::Pending | Phase::Unknown);
        return if has_timeout { Next::Wait(Reason::Blind(since), Wake::NEVER) } else { Next::Stay(Wake::NEVER) };
    }
    if let Some(next) = seen.await_readable_node().or_else(|| tend_node(seen)) {
        return next;
    }
    match phase {
        Phase::Pending | Phase::Available => health::join(seen),
        Phase::Running => outage::forget(seen).unwrap_or_else(|| health::watch(seen)),
        Phase::Unknown => health::recover(seen),
        Phase::Failed => preservation::failed(seen),
        Phase::InPlaceUpdating | Phase::InPlaceUpdateFailed => in_place::await_result(seen),
        Phase::InPlaceUpdateSuccessful => in_place::conclude(seen),
        _ => Next::Wait(Reason::ForeignPhase, Wake::NEVER),
    }
}

/// A second Machine for one VM touches neither the VM nor its Node. It fails in the end, so that a set replaces it.
fn leave_vm_to(seen: &Snapshot, owner: &Machine) -> Next {
    let (reason, deadline) = (Reason::Duplicate(owner.name().into()), seen.creation_deadline());
    if *seen.machine.phase() == Phase::Failed || seen.now < deadline {
        return Next::Wait(reason, Wake::earliest([deadline], seen.now));
    }
    seen.reread(&[Source::Machine]).unwrap_or(Next::Become(Phase::Failed, reason))
}

/// Mends a Machine that has lost its provider ID or its node label. Its health cannot be judged without them.
fn identify(seen: &Snapshot) -> Option<Next> {
    match (seen.memory.vm(), seen.machine.phase()) {
        _ if link::is_complete(seen) => None,
        (Some(vm), _) => link::record(seen, vm),
        (None, Phase::Pending | Phase::Available | Phase::Running | Phase::Unknown) if seen.memory.vm.is_none() => {
            Some(seen.call(Call::LookUp, &[]))
        }
        (None, _) => None,
    }
}

/// Follows a Node that is being deleted, and keeps any other in step with the Machine.
pub(super) fn tend_node(seen: &Snapshot) -> Option<Next> {
    let node = seen.node().filter(|_| seen.machine.node_name().is_some())?;
    if node.is_deleting() {
        return is_being_deleted(node).then(|| repair::follow_deleted_node(seen, node))?;
    }
    // A sync that fails is mentioned in the status, and does not hold up the health checks.
    node_sync::next(seen, node).map(Next::Do).filter(|next| seen.is_due(next))
}

/// Whether the Node's deletion asks for its Machine's. That of a Node that is marked as not managed does not.
pub(super) fn is_being_deleted(node: &Node) -> bool {
    node.is_deleting() && node.annotation(NOT_MANAGED).is_none()
}
