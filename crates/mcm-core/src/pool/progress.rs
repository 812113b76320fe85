//! A deployment's Progressing condition, which the autoscaler and Gardener act on.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Machine, MachineDeployment, MachineDeploymentStatus, Metadata, OperationState, OperationType,
    PoolCondition, StrategyType, keys::condition::PROGRESSING,
};

use super::{canary::Trial, queue::Queue, replicas, snapshot::Snapshot, step::Operation};
use crate::{
    disruption::{Cause, Hold},
    kit::{Phrase, names_set, quoted_set},
    model::{
        bounds::Bounds,
        canary,
        conditions::Condition,
        creation::is_out_of_capacity,
        membership::SetState,
        readiness::SOAKING,
        rollout::{STALLED, is_available},
    },
    text::{clipped, rfc3339},
    time::after,
};

const COMPLETE: &str = "NewMachineSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const UPDATED: &str = "MachineSetUpdated";
const CREATED: &str = "NewMachineSetCreated";

pub(super) fn is_complete(pool: &Snapshot, bounds: Bounds) -> bool {
    let is_full = |current: &SetState| {
        crate::model::rollout::is_complete(bounds.replicas, pool.total(), current.machines.iter().map(AsRef::as_ref))
    };
    !pool.is_rolling() && pool.current().is_some_and(is_full)
}

fn stored_condition(deployment: &MachineDeployment) -> Option<&PoolCondition> {
    deployment.status.conditions.iter().find(|condition| condition.kind == PROGRESSING)
}

/// What the condition should say, given the new `counts`.
pub(super) fn judge(
    pool: &Snapshot,
    queue: Option<&Queue>,
    deployment: &MachineDeployment,
    bounds: Bounds,
    counts: &MachineDeploymentStatus,
) -> Condition {
    if deployment.spec.paused {
        return Condition::new(ConditionStatus::Unknown, PAUSED, "The deployment is paused.");
    }
    let stored = stored_condition(deployment);
    let was = stored.map_or("", |condition| condition.reason.as_str());
    let set_name = pool.current().map(|current| current.set.name());
    let set = set_name.map_or("the new set".into(), quoted_set);
    let is_same_set = set_name.zip(stored).is_some_and(|(name, old)| names_set(&old.message, name));

    if let Some(condition) = of_policy(pool, queue) {
        return condition;
    }

    // Scaling and repairs are no rollout. If they looked like one, the autoscaler would stop scaling down.
    let was_done = was == COMPLETE && is_same_set || was == PAUSED && pool.serving() >= bounds.fewest;
    if is_complete(pool, bounds) || was_done && !pool.is_rolling() && pool.current().is_some() {
        let message = match usize::try_from(counts.available_replicas) {
            Ok(available) if available >= bounds.replicas => format!("{set} has successfully progressed."),
            _ => format!(
                "{set} needs no rollout, but has {} of {} Machines available.",
                counts.available_replicas, bounds.replicas
            ),
        };
        let waits = queue.and_then(replacement_hold).map(|hold| format!(" {}{hold}.", Phrase::REPLACEMENT_WAITS));
        return Condition::holds(COMPLETE, message + &waits.unwrap_or_default() + &unread_pods(pool));
    }
    if let (None, Some(failure)) = (pool.current(), pool.state.failure(&Operation::Deployment)) {
        return Condition::new(ConditionStatus::False, "MachineSetCreateError", failure.error.message.clone());
    }

    let before = &deployment.status;
    let has_advanced = has_advanced(pool, before, counts, stored);
    let has_new_goal = match pool.current() {
        Some(_) => !is_same_set,
        // Recreate makes its set last. Until then, only the generation shows a new template.
        None => counts.observed_generation != before.observed_generation,
    };
    let is_new = matches!(was, "" | COMPLETE | PAUSED | SOAKING | canary::FAILED) || has_new_goal;
    let holder = holder(pool, queue) + &unread_pods(pool);
    if was == PAUSED {
        Condition::new(ConditionStatus::Unknown, "DeploymentResumed", format!("Rolling out {set} again. {holder}"))
    } else if !is_new && !has_advanced && (was == STALLED || deadline(pool).is_some_and(|at| at <= pool.now)) {
        Condition::new(ConditionStatus::False, STALLED, format!("The rollout of {set} has stalled. {holder}"))
    } else {
        let reason = if is_new || was == CREATED && !has_advanced { CREATED } else { UPDATED };
        Condition {
            is_renewed: is_new || has_advanced,
            ..Condition::holds(reason, format!("Rolling out {set}. {holder}"))
        }
    }
}

/// The condition of a rollout whose canary has failed or is being watched, or that waits for a policy.
fn of_policy(pool: &Snapshot, queue: Option<&Queue>) -> Option<Condition> {
    let set = quoted_set(pool.latest()?.set.name());
    if let Some((_, evidence)) = pool.rejected() {
        let outcome = match (pool.current().map(|good| quoted_set(good.set.name())), queue.and_then(Queue::hold)) {
            (Some(good), Some(hold)) if pool.is_rolling() => format!("Going back to {good} waits for {hold}."),
            (Some(good), _) if good != set => format!("The pool uses {good}, and its spec is unchanged."),
            _ => "No earlier set is left to go back to.".into(),
        };
        let message = format!("The canary of {set} failed. {}. {outcome}", evidence.trim_end_matches('.'));
        return Some(Condition::new(ConditionStatus::False, canary::FAILED, message));
    }
    if let Some((trial, end)) = Trial::of(pool).and_then(|trial| trial.soaks_until().map(|end| (trial, end))) {
        let blind = if trial.is_blind() {
            " It gets no verdict during an outage, or while the cluster is out of sight."
        } else {
            ""
        };
        let message = format!("The canary of {set} is watched until {}.{blind}{}", rfc3339(end), unread_pods(pool));
        return Some(Condition::holds(SOAKING, message));
    }
    // Gardener accepts only the status True, and with that its autoscaler scales down for no other reason.
    let hold = queue?.wait(pool)?;
    Some(Condition::holds(COMPLETE, format!("{set} is the new one. {}{hold}.", Phrase::ROLLOUT_WAITS)))
}

/// What holds the replacements for age.
fn replacement_hold<'q>(queue: &'q Queue) -> Option<&'q Hold> {
    queue.hold().filter(|_| queue.entries.iter().any(|entry| entry.cause == Cause::Age))
}

fn unread_pods(pool: &Snapshot) -> String {
    let failure = pool.state.failure(&Operation::Pods).map(|failure| &failure.error.message);
    failure
        .map(|error| format!(" Its policy needs the pods of its Nodes, which cannot be read: {error}"))
        .unwrap_or_default()
}

/// Whether a new Machine has become available, or an old one is gone. A Machine that is only created, that recovers, or
/// that fails and is replaced, is no progress: all of that can go on for ever.
fn has_advanced(
    pool: &Snapshot,
    before: &MachineDeploymentStatus,
    counts: &MachineDeploymentStatus,
    stored: Option<&PoolCondition>,
) -> bool {
    let last_progress =
        stored.and_then(|condition| condition.last_update_time.as_ref()).map_or(Timestamp::MIN, |it| it.0);
    let is_newcomer = |machine: &&Arc<Machine>| {
        let has_recovered = machine.status.last_operation.kind == OperationType::HealthCheck;
        is_available(machine) && !has_recovered && machine.phase_since() > last_progress
    };
    let has_gained = pool.current().is_some_and(|current| current.live.iter().any(is_newcomer));
    let old = |counts: &MachineDeploymentStatus| counts.replicas - counts.updated_replicas;
    has_gained || old(counts) < old(before) && pool.state.history.has_only_lost_failures != Some(true)
}

/// When a rollout that makes no more progress counts as stalled. Waiting out `minReadySeconds` is progress.
pub(super) fn deadline(pool: &Snapshot) -> Option<Timestamp> {
    let deployment = pool.deployment?;
    let patience = Duration::from_secs(deployment.spec.progress_deadline_seconds?.try_into().ok()?);
    let condition = stored_condition(deployment)
        .filter(|it| ![COMPLETE, PAUSED, STALLED, SOAKING, canary::FAILED].contains(&it.reason.as_str()))?;
    let matured = pool.current().into_iter().flat_map(|it| &it.live).filter_map(|machine| pool.serves_from(machine));
    Some(after(matured.fold(condition.last_update_time.as_ref()?.0, Timestamp::max), patience))
}

/// Which Machine holds the rollout, and why: one in trouble, or else the one that has waited longest.
fn holder(pool: &Snapshot, queue: Option<&Queue>) -> String {
    let awaited = pool.sets.iter().flat_map(|member| {
        let is_current = pool.is_current(member);
        let is_awaited = move |machine: &Machine| match is_current {
            true => !pool.is_serving(machine),
            false => machine.is_deleting() || !is_available(machine) || !machine.status.waiting_for.is_empty(),
        };
        member.machines.iter().filter(move |machine| is_awaited(machine))
    });
    let gravest = awaited.min_by_key(|machine| {
        let has_failed = machine.status.last_operation.state == OperationState::Failed;
        (!has_failed, is_available(machine), machine.phase_since(), machine.name())
    });
    let Some(machine) = gravest else {
        let hold = pool.current().and_then(|current| replicas::hold(pool, queue, current));
        let failure =
            || pool.state.failure(&Operation::Create(pool.current()?.name())).map(|it| it.error.message.clone());
        let waits = || queue?.hold().map(|hold| format!("Waiting for {hold}."));
        return hold.or_else(failure).or_else(waits).unwrap_or_else(|| "No Machine is on its way in or out.".into());
    };
    let why = match (pool.serves_from(machine), machine.status.last_operation.description.as_str()) {
        (Some(from), _) if from > pool.now => {
            format!("it counts as ready at {}, after minReadySeconds.", rfc3339(from))
        }
        (_, "") => "it has no status yet.".into(),
        (_, description) => clipped(description, 600),
    };
    format!("Waiting for Machine {}: {why}{}", machine.name(), no_room(pool, machine).unwrap_or_default())
}

/// What helps, if the cloud has no room for this new Machine and the bounds let no old one make way.
fn no_room(pool: &Snapshot, machine: &Machine) -> Option<&'static str> {
    let (_, bounds) = pool.synced_deployment().filter(|_| pool.is_rolling() && !pool.uses(StrategyType::Recreate))?;
    let is_stuck = pool.serving() <= bounds.fewest && !pool.machines().any(Metadata::is_deleting);
    (is_stuck && is_out_of_capacity(machine)).then_some(
        " The cloud has no room for a new Machine beside the old ones, so only raising maxUnavailable or the quota helps.",
    )
}
