//! Turns a decision into a status, and finds out whether that is worth a write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    Address, BlockerStatus, MachineStatus, Metadata, NodeCondition, OperationState, OperationType, Phase,
    keys::{annotation::PRESERVE, condition::IN_PLACE_UPDATE},
};

use super::{
    Action, Reason, RetryKey, Snapshot, node_sync, preservation,
    wording::{ASIDE, describe, headline},
};
use crate::{
    Notice, managed_keys,
    text::{clipped, some_of},
    time::whole,
    validate,
};

const MOST_BLOCKERS: usize = 10;

/// A change to `currentStatus`.
pub(super) enum Change {
    Phase(Phase),
    Expiry(Option<jiff::Timestamp>),
}

/// The write that brings the status up to date, if one is needed. With no reason, the last one stands.
pub(super) fn report(seen: &Snapshot, change: Option<Change>, reason: Option<Reason>) -> Option<Action> {
    let stored = &seen.machine.status;
    let now = Some(Time(whole(seen.now)));
    let mut status = stored.clone();
    let current = &mut status.current_status;
    match change {
        Some(Change::Phase(phase)) => {
            (current.timeout_active, current.last_update_time) = (phase == Phase::Pending, now.clone());
            current.preserve_expiry_time.take_if(|_| phase == Phase::Terminating);
            current.phase = phase;
        }
        Some(Change::Expiry(expiry)) => current.preserve_expiry_time = expiry.map(Time),
        None => {}
    }
    mirror_node(seen, &mut status);

    let aside = aside(seen, reason.as_ref());
    match &reason {
        Some(reason) => explain(seen, &mut status, reason, &aside),
        None if status.current_status.phase == Phase::Running => {
            let description = &mut status.last_operation.description;
            description.truncate(description.find(ASIDE).unwrap_or(description.len()));
            description.push_str(&aside);
            status.waiting_for.clear();
        }
        None => {}
    }
    if status.last_operation != stored.last_operation {
        status.last_operation.last_update_time = now;
    }

    let without_extras =
        |status: &MachineStatus| MachineStatus { waiting_for: String::new(), blockers: Vec::new(), ..status.clone() };
    let was_pruned = || {
        let (waiting_for, blockers) = &seen.memory.extras;
        (waiting_for, blockers) == (&status.waiting_for, &status.blockers) && without_extras(&status) == *stored
    };
    let note =
        seen.memory.last_known_state.as_ref().filter(|note| reason.is_some() && **note != stored.last_known_state);
    if note.is_none() && (status == *stored || was_pruned()) {
        return None;
    }
    status.last_known_state = note.unwrap_or(&stored.last_known_state).clone();

    let event = reason.as_ref().and_then(Reason::event).or((!aside.is_empty()).then_some("RequestFailed"));
    let is_news = status.last_operation != stored.last_operation;
    let notice =
        event.filter(|_| is_news).map(|event| Notice::warning(event, status.last_operation.description.clone()));
    Some(Action::Report(Box::new(status), notice))
}

/// Only the metadata of an unreadable Machine is known, so memory must tell whether it was reported.
pub(super) fn report_unreadable(seen: &Snapshot, problem: &str) -> Option<Action> {
    let mut status = MachineStatus { waiting_for: "a readable spec".into(), ..MachineStatus::default() };
    let description = format!("The Machine cannot be read, and is left alone: {problem}.");
    status.last_operation.description.clone_from(&description);
    status.last_operation.state = OperationState::Failed;
    let is_due = seen.memory.extras.0 != status.waiting_for && seen.setback(RetryKey::Status).is_none();
    is_due.then(|| Action::Report(Box::new(status), Some(Notice::warning("InvalidMachine", description))))
}

fn explain(seen: &Snapshot, status: &mut MachineStatus, reason: &Reason, aside: &str) {
    let operation = &mut status.last_operation;
    operation.description = describe(seen, reason, aside);
    let kind = match (&status.current_status.phase, reason) {
        (Phase::Terminating, _) => Some(OperationType::Delete),
        (_, Reason::Duplicate(_)) => Some(OperationType::Create),
        (_, Reason::GivenUp { .. }) => Some(OperationType::HealthCheck),
        (_, Reason::Joined | Reason::NotJoined(_) | Reason::NotCreated(_) | Reason::StaleNode | Reason::VmLost) => {
            Some(OperationType::Create)
        }
        // Why the Machine failed stays on record, whatever happens to it afterwards.
        (Phase::Failed | Phase::Other(_), _) => None,
        (_, Reason::Draining { .. } | Reason::Unwatchable(..)) => Some(OperationType::DrainNode),
        (Phase::Running | Phase::Unknown, _) => Some(OperationType::HealthCheck),
        (Phase::InPlaceUpdating | Phase::InPlaceUpdateSuccessful | Phase::InPlaceUpdateFailed, _) => {
            Some(OperationType::InPlaceUpdate)
        }
        _ => Some(OperationType::Create),
    };
    if let Some(kind) = kind {
        let code = reason.error_code().filter(|_| kind == OperationType::Create);
        operation.error_code = code.map(String::from).unwrap_or_default();
        operation.state = if kind == OperationType::DrainNode { OperationState::Processing } else { reason.state() };
        operation.kind = kind;
    }

    status.waiting_for = headline(reason);
    let known = || seen.machine.status.blockers.iter().chain(&seen.memory.extras.1);
    let dated = |blocker: BlockerStatus| {
        let same = known().find(|old| (&old.reason, old.objects.first()) == (&blocker.reason, blocker.objects.first()));
        BlockerStatus { since: same.and_then(|old| old.since.clone()).or(Some(Time(whole(seen.now)))), ..blocker }
    };
    status.blockers = reason.blockers().iter().take(MOST_BLOCKERS).map(|blocker| dated(blocker.status())).collect();
}

/// Copies the Node's conditions when one of them changes its status. A heartbeat alone is no change.
fn mirror_node(seen: &Snapshot, status: &mut MachineStatus) {
    let phase = &status.current_status.phase;
    if *phase == Phase::Available {
        let hostname = |name: &String| Address { kind: "Hostname".into(), address: name.clone() };
        let vm = seen.memory.vm().into_iter();
        status.addresses.extend(vm.flat_map(|vm| vm.addresses.iter().cloned().chain([hostname(&vm.node_name)])));
        status.addresses.retain(|address| !address.address.is_empty());
        status.addresses.sort();
        status.addresses.dedup();
    }
    // A deleted Machine keeps its last conditions, which tell its pool whether this is a repair.
    let has_no_node = matches!(phase, Phase::Unset | Phase::CrashLoopBackOff | Phase::Available | Phase::Other(_));
    let cannot_see = seen.sight.lost_at().is_some() || seen.await_readable_node().is_some();
    if has_no_node || cannot_see || seen.machine.is_deleting() {
        return;
    }
    let conditions = seen.node().map_or(&[][..], |node| &node.status.conditions);
    let is_kept = |new: &NodeCondition| {
        status.conditions.iter().any(|old| {
            old.kind == new.kind
                && old.status == new.status
                && (new.kind != IN_PLACE_UPDATE || old.reason == new.reason)
        })
    };
    if conditions.len() != status.conditions.len() || !conditions.iter().all(is_kept) {
        status.conditions = conditions.to_vec();
    }
}

/// Trouble that does not hold the Machine up, and must not go unnoticed.
fn aside(seen: &Snapshot, reason: Option<&Reason>) -> String {
    let invalid =
        validate::machine_spec(&seen.machine.spec).err().filter(|_| !matches!(reason, Some(Reason::Invalid(_))));
    let failed_sync = || {
        let is_tended = !seen.machine.is_deleting() && seen.other_owner().is_none() && !seen.memory.setbacks.is_empty();
        let chore = node_sync::next(seen, seen.node().filter(|_| is_tended)?)?.retry_key()?;
        Some(format!("cannot {}: {}", chore.task(), seen.memory.setbacks.get(&chore)?.trouble.message))
    };
    let managed = managed_keys::ignored(&seen.machine.spec.node_template, seen.settings);
    let failed_extension = seen.memory.setbacks.get(&RetryKey::TokenExpiry);
    let troubles = [
        invalid.map(|invalid| format!("a field is ignored: {invalid}")),
        preservation::invalid_value(seen).map(|value| {
            format!("the Node's {PRESERVE} is {:?}, and must be now, when-failed or false", clipped(value, 60))
        }),
        (!managed.is_empty()).then(|| {
            format!("spec.nodeTemplate cannot set {}, which the cluster manages by itself", some_of(managed, 3))
        }),
        failed_sync(),
        failed_extension
            .filter(|_| matches!(reason, Some(Reason::Joining(_))))
            .map(|failure| format!("cannot {}: {}", RetryKey::TokenExpiry.task(), failure.trouble.message)),
        seen.taint_trouble.map(|trouble| format!("taint eviction fails: {trouble}")),
    ];
    let troubles: Vec<_> = troubles.into_iter().flatten().collect();
    if troubles.is_empty() { String::new() } else { format!("{ASIDE}{}.", troubles.join("; ")) }
}
