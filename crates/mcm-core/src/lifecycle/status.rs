//! Turns a decision into a status, and finds out whether that is worth a write.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    Address, BlockerStatus, MachineStatus, Metadata, NodeCondition, OperationState, OperationType, Phase,
    keys::{annotation::PRESERVE, condition::IN_PLACE_UPDATE},
};

use super::{
    action::Action,
    local_state::{Call, LocalState, RetryKey},
    overrides::vm_of,
    reason::{BUDGETS_OVERRIDDEN, Reason},
    snapshot::{Snapshot, Watch},
    steps::node_sync,
    wording::{describe, headline, sentences},
};
use crate::{
    drain::{Blocker, surge},
    kit::{Decision, Event, Phrase},
    model::{managed_keys, preserve, problem::Problem, validate},
    text::{clipped, some_of},
    time::to_seconds,
};

const MOST_BLOCKERS: usize = 10;

/// A change to `currentStatus`.
pub(super) enum Change {
    Phase(Phase),
    Expiry(Option<jiff::Timestamp>),
}

/// The write that brings the status up to date, if one is needed. With no reason, the last one stands.
pub(super) fn report(snapshot: &Snapshot, change: Option<Change>, reason: Option<Reason>) -> Option<Decision<Action>> {
    let stored = &snapshot.machine.status;
    let now = Some(Time(to_seconds(snapshot.now)));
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
    mirror_node(snapshot, &mut status);

    let aside = aside(snapshot, reason.as_ref());
    match &reason {
        Some(reason) => explain(snapshot, &mut status, reason, &aside),
        None if status.current_status.phase == Phase::Running => {
            let description = &mut status.last_operation.description;
            description.truncate(Phrase::ASIDE.cut(description).len());
            description.push_str(&aside);
            status.waiting_for.clear();
            status.blockers.clear();
        }
        None => {}
    }
    if status.last_operation != stored.last_operation {
        status.last_operation.last_update_time = now;
    }

    let without_extras =
        |status: &MachineStatus| MachineStatus { waiting_for: String::new(), blockers: Vec::new(), ..status.clone() };
    let was_pruned = || {
        let (waiting_for, blockers) = &snapshot.state.extras;
        (waiting_for, blockers) == (&status.waiting_for, &status.blockers) && without_extras(&status) == *stored
    };
    let note =
        snapshot.state.last_known_state.as_ref().filter(|note| reason.is_some() && **note != stored.last_known_state);
    if note.is_none() && (status == *stored || was_pruned()) {
        return None;
    }
    status.last_known_state = note.unwrap_or(&stored.last_known_state).clone();

    let is_news = status.last_operation != stored.last_operation;
    let event_reason = reason.as_ref().and_then(Reason::event).or((!aside.is_empty()).then_some("RequestFailed"));
    let description = &status.last_operation.description;
    let warning = event_reason.filter(|_| is_news).map(|reason| match reason {
        BUDGETS_OVERRIDDEN => Event::warning(reason, format!("{}: {description}", vm_of(snapshot.machine))),
        _ => Event::warning(reason, description.clone()),
    });
    Some(Decision::Act { action: Action::Report(Box::new(status)), events: Vec::from_iter(warning) })
}

/// The decision about a Machine that does not parse. Its status is not known, so `state` must tell what was reported.
pub fn report_unreadable(error: &str, state: &LocalState, now: Timestamp) -> Decision<Action> {
    let mut status = MachineStatus { waiting_for: "a readable spec".into(), ..MachineStatus::default() };
    if state.extras.0 == status.waiting_for || state.retries.pending(&RetryKey::Status, now).is_some() {
        return Decision::Idle(state.retries.next_retry(now));
    }
    let description = format!("The Machine cannot be read, and is left alone: {error}.");
    status.last_operation.description.clone_from(&description);
    status.last_operation.state = OperationState::Failed;
    status.blockers = vec![Problem::InvalidSpec.blocker(&description)];
    Decision::Act {
        action: Action::Report(Box::new(status)),
        events: vec![Event::warning("InvalidMachine", description)],
    }
}

fn explain(snapshot: &Snapshot, status: &mut MachineStatus, reason: &Reason, aside: &str) {
    let operation = &mut status.last_operation;
    operation.description = describe(snapshot, reason, aside);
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

    status.waiting_for = headline(snapshot.machine, reason);
    let known = || snapshot.machine.status.blockers.iter().chain(&snapshot.state.extras.1);
    let dated = |blocker: BlockerStatus| {
        let same = known().find(|old| (&old.reason, old.objects.first()) == (&blocker.reason, blocker.objects.first()));
        BlockerStatus {
            since: same.and_then(|old| old.since.clone()).or(Some(Time(to_seconds(snapshot.now)))),
            ..blocker
        }
    };
    let problem = match reason {
        // What a Machine failed of stays on record.
        Reason::Kept(_) => known().find(|blocker| Problem::of_blocker(blocker).is_some()).cloned(),
        _ => reason.problem().map(|problem| problem.blocker(&sentences(snapshot, reason))),
    };
    let with_offer = |blocker: &Blocker| {
        let mut status = blocker.status();
        if let (Watch::On(workload), true) = (snapshot.watch, snapshot.may_have_policy && !snapshot.rules.surges) {
            status.remedy.extend(surge::offer(blocker, workload));
        }
        status
    };
    let blockers = reason.blockers().iter().map(with_offer).chain(problem);
    status.blockers = blockers.take(MOST_BLOCKERS).map(dated).collect();
}

/// Copies the Node's conditions when one of them changes its status. A heartbeat alone is no change.
fn mirror_node(snapshot: &Snapshot, status: &mut MachineStatus) {
    let phase = &status.current_status.phase;
    if *phase == Phase::Available {
        let hostname = |name: &String| Address { kind: "Hostname".into(), address: name.clone() };
        let vm = snapshot.state.vm().into_iter();
        status.addresses.extend(vm.flat_map(|vm| vm.addresses.iter().cloned().chain([hostname(&vm.node_name)])));
        status.addresses.retain(|address| !address.address.is_empty());
        status.addresses.sort();
        status.addresses.dedup();
    }
    // A deleted Machine keeps its last conditions, which tell its pool whether this is a repair.
    let has_no_node = matches!(phase, Phase::Unset | Phase::CrashLoopBackOff | Phase::Available | Phase::Other(_));
    let cannot_see = snapshot.connectivity.lost_at().is_some() || snapshot.await_readable_node().is_some();
    if has_no_node || cannot_see || snapshot.machine.is_deleting() {
        return;
    }
    let conditions = snapshot.node().map_or(&[][..], |node| &node.status.conditions);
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

/// An error that does not hold the Machine up, and must not go unnoticed.
fn aside(snapshot: &Snapshot, reason: Option<&Reason>) -> String {
    let invalid =
        validate::machine_spec(&snapshot.machine.spec).err().filter(|_| !matches!(reason, Some(Reason::Invalid(_))));
    let failed_sync = || {
        let is_synced = !snapshot.machine.is_deleting()
            && snapshot.links.vm_owner.is_none()
            && snapshot.state.retries.iter().next().is_some();
        let key = node_sync::next(snapshot, snapshot.node().filter(|_| is_synced)?)?.retry_key()?;
        Some(format!("cannot {}: {}", key.task(), snapshot.state.retries.get(&key)?.error.message))
    };
    let managed = managed_keys::ignored(&snapshot.machine.spec.node_template, snapshot.settings);
    let failed_extension = snapshot.state.retries.get(&RetryKey::TokenExpiry);
    let errors = [
        invalid.map(|invalid| format!("a field is ignored: {invalid}")),
        snapshot.node().and_then(preserve::invalid_wish).map(|value| {
            format!("the Node's {PRESERVE} is {:?}, and must be now, when-failed or false", clipped(value, 60))
        }),
        (!managed.is_empty()).then(|| {
            format!("spec.nodeTemplate cannot set {}, which the cluster manages by itself", some_of(managed, 3))
        }),
        failed_sync(),
        snapshot.fallback_problem.filter(|_| snapshot.state.has_failed(Call::Create)).map(Into::into),
        failed_extension
            .filter(|_| matches!(reason, Some(Reason::Joining(_))))
            .map(|failure| format!("cannot {}: {}", RetryKey::TokenExpiry.task(), failure.error.message)),
        snapshot.taint_error.map(|error| format!("taint eviction fails: {error}")),
    ];
    let errors: Vec<_> = errors.into_iter().flatten().collect();
    if errors.is_empty() { String::new() } else { format!("{}{}.", Phrase::ASIDE, errors.join("; ")) }
}
