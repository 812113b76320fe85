//! The statuses of sets and deployments.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    ConditionStatus, FailedMachine, LastOperation, Machine, MachineDeploymentStatus, MachineSetStatus, Metadata,
    OperationState, OperationType, Phase, PoolCondition,
    keys::condition::{AVAILABLE, FROZEN, PROGRESSING, REPLICA_FAILURE},
};

use super::{
    Action, BATCH, Step, Work,
    census::{Census, Count, is_available, stored},
    conditions::{Conditions, Finding},
    overshoot, progress, replicas, selector_text,
};
use crate::{
    Notice, managed_keys,
    preserve::{self, Wish},
    text::clipped,
    time::whole,
    unreadable,
    validate::Invalid,
};

pub(super) fn of_set(census: &Census, count: &Count) -> Option<Step> {
    let (set, machines) = (count.set, &count.member.machines);
    let number = |holds: &dyn Fn(&Machine) -> bool| stored(machines.iter().filter(|machine| holds(machine)).count());
    let labels = managed_keys::inherited(&set.spec.template.metadata).labels;
    let mut status = MachineSetStatus {
        replicas: stored(machines.len()),
        fully_labeled_replicas: number(&|it| labels.iter().all(|(key, value)| it.label(key) == Some(value))),
        ready_replicas: number(&is_ready),
        available_replicas: number(&is_available),
        preserved_failed_replicas: number(&is_preserved_failed),
        auto_preserve_failed_machine_count: number(&|it| Wish::of(it) == Some(Wish::Auto)),
        observed_generation: set.metadata.generation.unwrap_or(0),
        selector: selector_text(&set.spec.selector),
        conditions: set.status.conditions.clone(),
        last_operation: set.status.last_operation.clone(),
        failed_machines: failed(count).take(BATCH).collect(),
    };
    let mut conditions = Conditions { list: &mut status.conditions, has_update_time: false, now: census.now };
    conditions.set(REPLICA_FAILURE, replica_failure(census, count));
    conditions.set(FROZEN, frozen(census, count));
    let holds = [
        (OperationType::Create, replicas::hold(census, count)),
        (OperationType::Delete, replicas::deletion_hold(census, count)),
    ];
    let (kind, description) = holds.into_iter().find_map(|(kind, hold)| Some((kind, hold?))).unwrap_or_default();
    if description != status.last_operation.description {
        let (state, last_update_time) = (OperationState::Processing, Some(Time(whole(census.now))));
        let held = LastOperation { kind, state, description, last_update_time, ..LastOperation::default() };
        status.last_operation = if held.description.is_empty() { LastOperation::default() } else { held };
    }

    let was_written = census.memory.has_reported(set.id(), &status.selector);
    let selector = if was_written { &status.selector } else { &set.status.selector };
    let is_stored = status == MachineSetStatus { selector: selector.clone(), ..set.status.clone() };
    if is_stored || was_written && unreadable::problem(&**set).is_some() {
        return None;
    }
    let notices = new_troubles(&set.status.conditions, &status.conditions);
    Some(Step::new(Work::Status(Some(count.name())), Action::ReportSet(Arc::clone(set), status)).telling(notices))
}

pub(super) fn of_deployment(census: &Census) -> Option<Step> {
    let deployment = census.deployment.filter(|_| census.duties.deployments)?;
    let number = |holds: fn(&Machine) -> bool| census.live().filter(|machine| holds(machine)).count();
    let (available, preserved) = (number(is_available), number(is_preserved_failed));
    let wanted: usize = census.sets.iter().map(|count| count.wanted).sum();
    let mut status = MachineDeploymentStatus {
        replicas: stored(census.total()),
        updated_replicas: stored(census.current().map_or(0, Count::total)),
        ready_replicas: stored(number(is_ready)),
        available_replicas: stored(available),
        unavailable_replicas: stored(wanted.saturating_sub(available)),
        preserved_failed_replicas: stored(preserved),
        observed_generation: deployment.metadata.generation.unwrap_or(0),
        selector: selector_text(&deployment.spec.selector),
        failed_machines: census.sets.iter().flat_map(failed).take(BATCH).collect(),
        ..deployment.status.clone()
    };

    let progress = census.steered().map(|(_, bounds)| (bounds, progress::judge(census, deployment, bounds, &status)));
    let mut conditions = Conditions { list: &mut status.conditions, has_update_time: true, now: census.now };
    if let Some((bounds, progress)) = progress {
        let availability = match available + preserved >= bounds.fewest {
            true => Finding::holds("MinimumReplicasAvailable", "Enough Machines are available."),
            false => {
                Finding::new(ConditionStatus::False, "MinimumReplicasUnavailable", "Too few Machines are available.")
            }
        };
        conditions.set(AVAILABLE, Some(availability));
        conditions.set(PROGRESSING, Some(progress));
    }
    let named = |count: &Count, finding: Finding| Finding {
        message: format!("MachineSet {}: {}", count.name(), finding.message),
        ..finding
    };
    let of_sets = |find: fn(&Census, &Count) -> Option<Finding>| {
        census.sets.iter().rev().find_map(|it| Some(named(it, find(census, it)?)))
    };
    let invalid = census.bounds.as_ref().and_then(|bounds| bounds.as_ref().err()).map(invalid_spec);
    let unsteered =
        || census.memory.failure(&Work::Steer).map(|failure| Finding::holds("FailedUpdate", &failure.message));
    conditions.set(REPLICA_FAILURE, invalid.or_else(|| of_sets(replica_failure)).or_else(unsteered));
    conditions.set(FROZEN, of_sets(frozen));

    let was_written = census.memory.has_reported(deployment.id(), &status.selector);
    let selector = if was_written { &status.selector } else { &deployment.status.selector };
    let is_stored = status == MachineDeploymentStatus { selector: selector.clone(), ..deployment.status.clone() };
    if is_stored || was_written && unreadable::problem(&**deployment).is_some() {
        return None;
    }
    let notices = new_troubles(&deployment.status.conditions, &status.conditions);
    Some(Step::new(Work::Status(None), Action::ReportDeployment(Arc::clone(deployment), status)).telling(notices))
}

fn is_ready(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Running
}

fn is_preserved_failed(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Failed && preserve::expiry(machine).is_some()
}

fn failed(count: &Count) -> impl Iterator<Item = FailedMachine> {
    let has_failed =
        |it: &&Arc<Machine>| it.status.last_operation.state == OperationState::Failed && !is_preserved_failed(it);
    count.member.machines.iter().filter(has_failed).map(|machine| {
        let operation = &machine.status.last_operation;
        FailedMachine {
            name: machine.name().into(),
            provider_id: machine.spec.provider_id.clone(),
            owner_ref: count.name(),
            last_operation: LastOperation { description: clipped(&operation.description, 3000), ..operation.clone() },
        }
    })
}

fn invalid_spec(invalid: &Invalid) -> Finding {
    Finding::holds("InvalidSpec", format!("Nothing is done until the spec is corrected: {invalid}."))
}

fn replica_failure(census: &Census, count: &Count) -> Option<Finding> {
    let works = [
        ("FailedCreate", Work::Create(count.name())),
        ("FailedDelete", Work::Delete(count.name())),
        ("FailedUpdate", Work::Tend(count.name())),
    ];
    let failure = |(reason, work)| {
        let failure = census.memory.failure(&work).filter(|failure| failure.retry_at > census.now)?;
        Some(Finding::holds(reason, &failure.message))
    };
    let delayed = || {
        census.memory.stillbirth(count.set.name(), census.now)?;
        Some(Finding::holds("FailedCreate", replicas::hold(census, count)?))
    };
    count.problem.as_ref().map(invalid_spec).or_else(|| works.into_iter().find_map(failure)).or_else(delayed)
}

fn frozen(census: &Census, count: &Count) -> Option<Finding> {
    let limit = overshoot::limit(census, count);
    let message = || {
        format!(
            "No Machine is created: the set reached its limit of {limit}, with the terminating ones that it has replaced."
        )
    };
    overshoot::is_frozen(count).then(|| Finding::holds("OverShootingReplicaCount", message()))
}

/// The Events for conditions that have just turned bad.
fn new_troubles(old: &[PoolCondition], new: &[PoolCondition]) -> Vec<Notice> {
    let is_new = |condition: &&PoolCondition| {
        old.iter().all(|was| (&was.kind, &was.reason) != (&condition.kind, &condition.reason))
    };
    let notice = |condition: &PoolCondition| {
        let reason = match condition.reason.as_str() {
            "InvalidSpec" if condition.message.contains("select everything") => "SelectingAll",
            reason => [
                "InvalidSpec",
                "FailedCreate",
                "FailedDelete",
                "FailedUpdate",
                "MachineSetCreateError",
                progress::STALLED,
            ]
            .into_iter()
            .find(|it| *it == reason)?,
        };
        Some(Notice::warning(reason, condition.message.clone()))
    };
    new.iter().filter(is_new).filter_map(notice).collect()
}
