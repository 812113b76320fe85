//! A deployment's Progressing condition, which the autoscaler and Gardener act on.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Machine, MachineDeployment, MachineDeploymentStatus, Metadata, OperationState, PoolCondition,
    keys::condition::PROGRESSING,
};

use super::{
    Work,
    bounds::Bounds,
    census::{Census, is_available},
    conditions::Finding,
    replicas,
};
use crate::{
    text::{clipped, clock},
    time::{Wake, after},
};

const COMPLETE: &str = "NewMachineSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const UPDATED: &str = "MachineSetUpdated";
const CREATED: &str = "NewMachineSetCreated";
pub(super) const STALLED: &str = "ProgressDeadlineExceeded";

pub(super) fn is_complete(census: &Census, bounds: Bounds) -> bool {
    let is_full =
        |live: &[&std::sync::Arc<Machine>]| live.len() == bounds.replicas && live.iter().all(|it| is_available(it));
    !census.is_rolling()
        && census.current().is_some_and(|current| current.total() == bounds.replicas && is_full(&current.live))
}

fn stored(deployment: &MachineDeployment) -> Option<&PoolCondition> {
    deployment.status.conditions.iter().find(|condition| condition.kind == PROGRESSING)
}

/// What the condition should say, given the new `counts`.
pub(super) fn judge(
    census: &Census,
    deployment: &MachineDeployment,
    bounds: Bounds,
    counts: &MachineDeploymentStatus,
) -> Finding {
    if deployment.spec.paused {
        return Finding::new(ConditionStatus::Unknown, PAUSED, "The deployment is paused.");
    }
    let stored = stored(deployment);
    let was = stored.map_or("", |condition| condition.reason.as_str());
    let set = census.current().map_or("the new set".into(), |current| format!("MachineSet {:?}", current.set.name()));
    // The quotes tell a set from its Machines, whose names start with its own.
    let is_same_set = census.current().is_some() && stored.is_some_and(|old| old.message.contains(&set));

    // Scaling and repairs are no rollout. If they looked like one, the autoscaler would stop scaling down.
    let was_done = was == COMPLETE && is_same_set || was == PAUSED && census.serving() >= bounds.fewest;
    if is_complete(census, bounds) || was_done && !census.is_rolling() && census.current().is_some() {
        return Finding::holds(COMPLETE, format!("{set} has successfully progressed."));
    }
    if let (None, Some(failure)) = (census.current(), census.memory.failure(&Work::Steer)) {
        return Finding::new(ConditionStatus::False, "MachineSetCreateError", failure.message.clone());
    }

    let before = &deployment.status;
    let has_advanced = counts.updated_replicas > before.updated_replicas
        || counts.available_replicas > before.available_replicas
        || counts.replicas - counts.updated_replicas < before.replicas - before.updated_replicas;
    let has_new_goal = match census.current() {
        Some(_) => !is_same_set,
        // Recreate makes its set last. Until then, only the generation shows a new template.
        None => counts.observed_generation != before.observed_generation,
    };
    let is_new = matches!(was, "" | COMPLETE | PAUSED) || has_new_goal;
    let holder = holder(census);
    if was == PAUSED {
        Finding::new(ConditionStatus::Unknown, "DeploymentResumed", format!("Rolling out {set} again. {holder}"))
    } else if !is_new && !has_advanced && (was == STALLED || deadline(census).is_some_and(|at| at <= census.now)) {
        Finding::new(ConditionStatus::False, STALLED, format!("The rollout of {set} has stalled. {holder}"))
    } else {
        let reason = if is_new || was == CREATED && !has_advanced { CREATED } else { UPDATED };
        Finding { is_renewed: is_new || has_advanced, ..Finding::holds(reason, format!("Rolling out {set}. {holder}")) }
    }
}

/// When a rollout that makes no more progress counts as stalled. Waiting out `minReadySeconds` is progress.
fn deadline(census: &Census) -> Option<Timestamp> {
    let deployment = census.deployment?;
    let patience = Duration::from_secs(deployment.spec.progress_deadline_seconds?.try_into().ok()?);
    let condition = stored(deployment).filter(|it| ![COMPLETE, PAUSED, STALLED].contains(&it.reason.as_str()))?;
    let matured =
        census.current().into_iter().flat_map(|it| &it.live).filter_map(|machine| census.serves_from(machine));
    Some(after(matured.fold(condition.last_update_time.as_ref()?.0, Timestamp::max), patience))
}

pub(super) fn wake(census: &Census) -> Wake {
    Wake::earliest(deadline(census), census.now)
}

/// Which Machine holds the rollout, and why: one in trouble, or else the one that has waited longest.
fn holder(census: &Census) -> String {
    let awaited = census.sets.iter().flat_map(|count| {
        let is_current = census.is_current(count);
        let is_awaited = move |machine: &Machine| match is_current {
            true => !census.is_serving(machine),
            false => machine.is_deleting() || !is_available(machine) || !machine.status.waiting_for.is_empty(),
        };
        count.member.machines.iter().filter(move |machine| is_awaited(machine))
    });
    let gravest = awaited.min_by_key(|machine| {
        let has_failed = machine.status.last_operation.state == OperationState::Failed;
        (!has_failed, is_available(machine), machine.phase_since(), machine.name())
    });
    let Some(machine) = gravest else {
        let hold = census.current().and_then(|current| replicas::hold(census, current));
        let failure = || census.memory.failure(&Work::Create(census.current()?.name())).map(|it| it.message.clone());
        return hold.or_else(failure).unwrap_or_else(|| "No Machine is on its way in or out.".into());
    };
    let why = match (census.serves_from(machine), machine.status.last_operation.description.as_str()) {
        (Some(from), _) if from > census.now => {
            format!("it counts as ready at {}, after minReadySeconds.", clock(from))
        }
        (_, "") => "it has no status yet.".into(),
        (_, description) => clipped(description, 600),
    };
    format!("Waiting for Machine {}: {why}", machine.name())
}
