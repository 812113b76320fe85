//! The statuses of sets and deployments.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    ConditionStatus, FailedMachine, LastOperation, Machine, MachineDeploymentStatus, MachineSetStatus, Metadata,
    OperationState, OperationType, Phase, PoolCondition,
    keys::condition::{AVAILABLE, FROZEN, JOIN_FAILURE, PROGRESSING, REPLICA_FAILURE},
};

use super::{
    overshoot, progress,
    queue::Queue,
    replace, replicas,
    snapshot::Snapshot,
    step::{Action, BATCH, Operation, Step},
};
use crate::{
    kit::{Event, Phrase},
    model::{
        conditions::{Condition, Conditions},
        managed_keys,
        membership::{SetState, stored},
        preserve::{self, Wish},
        readiness::{self, INVALID_SPEC},
        rollout::{STALLED, is_available},
        selector,
        validate::Invalid,
    },
    text::clipped,
    time::to_seconds,
};

pub(super) fn of_set(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> Option<Step> {
    let (set, machines) = (member.set, &member.machines);
    let number = |holds: &dyn Fn(&Machine) -> bool| stored(machines.iter().filter(|machine| holds(machine)).count());
    let labels = managed_keys::inherited(&set.spec.template.metadata).labels;
    let mut status = MachineSetStatus {
        replicas: stored(machines.len()),
        fully_labeled_replicas: number(&|it| labels.iter().all(|(key, value)| it.label(key) == Some(value))),
        ready_replicas: number(&is_ready),
        available_replicas: number(&is_available),
        preserved_failed_replicas: number(&preserve::is_failed_and_kept),
        auto_preserve_failed_machine_count: number(&|it| Wish::of(it) == Some(Wish::Auto)),
        observed_generation: set.metadata.generation.unwrap_or(0),
        selector: selector::text(&set.spec.selector),
        conditions: set.status.conditions.clone(),
        last_operation: set.status.last_operation.clone(),
        failed_machines: failed(member).take(BATCH).collect(),
    };
    let mut conditions = Conditions { list: &mut status.conditions, has_update_time: false, now: pool.now };
    conditions.set(REPLICA_FAILURE, replica_failure(pool, queue, member));
    conditions.set(JOIN_FAILURE, join_failure(pool, member));
    conditions.set(FROZEN, frozen(pool, member));
    conditions.set_readiness(&readiness::of_set(pool, set.name(), conditions.list)?);
    let holds = [
        (OperationType::Create, replicas::hold(pool, queue, member)),
        (OperationType::Delete, replicas::deletion_hold(pool, member).or_else(|| replace::hold(pool, member))),
    ];
    let (kind, description) = holds.into_iter().find_map(|(kind, hold)| Some((kind, hold?))).unwrap_or_default();
    if description != status.last_operation.description {
        let (state, last_update_time) = (OperationState::Processing, Some(Time(to_seconds(pool.now))));
        let held = LastOperation { kind, state, description, last_update_time, ..LastOperation::default() };
        status.last_operation = if held.description.is_empty() { LastOperation::default() } else { held };
    }

    let was_written = pool.state.has_reported(set.id(), &status.selector);
    let selector = if was_written { &status.selector } else { &set.status.selector };
    let is_stored = status == MachineSetStatus { selector: selector.clone(), ..set.status.clone() };
    if is_stored || was_written && pool.errors.of(&**set).is_some() {
        return None;
    }
    let events = new_warnings(&set.status.conditions, &status.conditions);
    Some(
        Step::new(Operation::Status(Some(member.name())), Action::ReportSet(Arc::clone(set), status))
            .with_events(events),
    )
}

pub(super) fn of_deployment(pool: &Snapshot, queue: Option<&Queue>) -> Option<Step> {
    let deployment = pool.deployment.filter(|_| pool.enabled.deployments)?;
    let number = |holds: fn(&Machine) -> bool| pool.live().filter(|machine| holds(machine)).count();
    let (available, preserved) = (number(is_available), number(preserve::is_failed_and_kept));
    let wanted: usize = pool.sets.iter().map(|member| member.wanted).sum();
    let mut status = MachineDeploymentStatus {
        replicas: stored(pool.total()),
        updated_replicas: stored(pool.latest().map_or(0, SetState::total)),
        ready_replicas: stored(number(is_ready)),
        available_replicas: stored(available),
        unavailable_replicas: stored(wanted.saturating_sub(available)),
        preserved_failed_replicas: stored(preserved),
        observed_generation: deployment.metadata.generation.unwrap_or(0),
        selector: selector::text(&deployment.spec.selector),
        failed_machines: pool.sets.iter().flat_map(failed).take(BATCH).collect(),
        ..deployment.status.clone()
    };

    let progress =
        pool.synced_deployment().map(|(_, bounds)| (bounds, progress::judge(pool, queue, deployment, bounds, &status)));
    let mut conditions = Conditions { list: &mut status.conditions, has_update_time: true, now: pool.now };
    if let Some((bounds, progress)) = progress {
        let availability = match available + preserved >= bounds.fewest {
            true => Condition::holds("MinimumReplicasAvailable", "Enough Machines are available."),
            false => {
                Condition::new(ConditionStatus::False, "MinimumReplicasUnavailable", "Too few Machines are available.")
            }
        };
        conditions.set(AVAILABLE, Some(availability));
        conditions.set(PROGRESSING, Some(progress));
    }
    let named = |member: &SetState, wanted: Condition| Condition {
        message: format!("MachineSet {}: {}", member.name(), wanted.message),
        ..wanted
    };
    let of_sets = |find: &dyn Fn(&Snapshot, &SetState) -> Option<Condition>| {
        pool.sets.iter().rev().find_map(|it| Some(named(it, find(pool, it)?)))
    };
    let invalid = pool.bounds.as_ref().and_then(|bounds| bounds.as_ref().err()).map(invalid_spec);
    let failed_sync = || {
        pool.state
            .failure(&Operation::Deployment)
            .map(|failure| Condition::holds("FailedUpdate", &failure.error.message))
    };
    conditions.set(
        REPLICA_FAILURE,
        invalid.or_else(|| of_sets(&|pool, member| replica_failure(pool, queue, member))).or_else(failed_sync),
    );
    conditions.set(JOIN_FAILURE, of_sets(&join_failure));
    conditions.set(FROZEN, of_sets(&frozen));
    conditions.set_readiness(&readiness::of_deployment(pool, conditions.list)?);

    let was_written = pool.state.has_reported(deployment.id(), &status.selector);
    let selector = if was_written { &status.selector } else { &deployment.status.selector };
    let is_stored = status == MachineDeploymentStatus { selector: selector.clone(), ..deployment.status.clone() };
    if is_stored || was_written && pool.errors.of(&**deployment).is_some() {
        return None;
    }
    let events = new_warnings(&deployment.status.conditions, &status.conditions);
    Some(
        Step::new(Operation::Status(None), Action::ReportDeployment(Arc::clone(deployment), status))
            .with_events(events),
    )
}

fn is_ready(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Running
}

fn failed(member: &SetState) -> impl Iterator<Item = FailedMachine> {
    let has_failed = |it: &&Arc<Machine>| {
        it.status.last_operation.state == OperationState::Failed && !preserve::is_failed_and_kept(it)
    };
    member.machines.iter().filter(has_failed).map(|machine| {
        let operation = &machine.status.last_operation;
        FailedMachine {
            name: machine.name().into(),
            provider_id: machine.spec.provider_id.clone(),
            owner_ref: member.name(),
            last_operation: LastOperation { description: clipped(&operation.description, 3000), ..operation.clone() },
        }
    })
}

fn invalid_spec(invalid: &Invalid) -> Condition {
    Condition::holds(INVALID_SPEC, readiness::invalid_message(invalid))
}

fn replica_failure(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> Option<Condition> {
    let delayed = || {
        pool.state.join_backoff(member.set.name(), pool.now)?;
        Some(Condition::holds("FailedCreate", replicas::hold(pool, queue, member)?))
    };
    member.problem.as_ref().map(invalid_spec).or_else(|| failed_write(pool, member)).or_else(delayed)
}

fn failed_write(pool: &Snapshot, member: &SetState) -> Option<Condition> {
    let operations = [
        ("FailedCreate", Operation::Create(member.name())),
        ("FailedDelete", Operation::Delete(member.name())),
        ("FailedUpdate", Operation::Set(member.name())),
    ];
    operations.into_iter().find_map(|(reason, operation)| {
        let failure = pool.state.failure(&operation).filter(|failure| failure.retry_at > pool.now)?;
        Some(Condition::holds(reason, &failure.error.message))
    })
}

/// A Machine that never joins is deleted at once, and its successor looks like any other that boots.
fn join_failure(pool: &Snapshot, member: &SetState) -> Option<Condition> {
    let (problem, message) = pool.state.failed_join(member.set.name())?;
    let is_short = member.machines.iter().filter(|machine| is_available(machine)).count() < member.wanted;
    (is_short && failed_write(pool, member).is_none()).then(|| Condition::holds(problem.reason(), message))
}

fn frozen(pool: &Snapshot, member: &SetState) -> Option<Condition> {
    let limit = overshoot::limit(pool, member);
    let message = || {
        format!(
            "No Machine is created: the set reached its limit of {limit}, with the terminating ones that it has replaced."
        )
    };
    overshoot::is_frozen(member).then(|| Condition::holds("OverShootingReplicaCount", message()))
}

/// The Events for conditions that have just turned bad.
fn new_warnings(old: &[PoolCondition], new: &[PoolCondition]) -> Vec<Event> {
    let is_new = |condition: &&PoolCondition| {
        old.iter().all(|was| (&was.kind, &was.reason) != (&condition.kind, &condition.reason))
    };
    let event = |condition: &PoolCondition| {
        let reason = match condition.reason.as_str() {
            "InvalidSpec" if Phrase::SELECTS_ALL.is_in(&condition.message) => "SelectingAll",
            reason => ["InvalidSpec", "FailedCreate", "FailedDelete", "FailedUpdate", "MachineSetCreateError", STALLED]
                .into_iter()
                .find(|it| *it == reason)?,
        };
        Some(Event::warning(reason, condition.message.clone()))
    };
    // The conditions for kstatus only repeat these.
    let is_original = |condition: &&PoolCondition| [REPLICA_FAILURE, PROGRESSING].contains(&condition.kind.as_str());
    new.iter().filter(is_original).filter(is_new).filter_map(event).collect()
}
