//! A pool: one deployment with its sets and their Machines, or one set that stands alone.
//!
//! A pool is planned as a whole, from its Machines and not from its sets' statuses. So a rollout's bounds hold at the
//! moment that a Machine is created or deleted, whatever the sets were told earlier.

mod adoption;
mod autoscaler;
mod canary;
mod deployment;
mod held;
mod history;
mod in_place;
mod local_state;
mod nodes;
mod overshoot;
mod plan;
mod progress;
mod protection;
mod queue;
mod replace;
mod replicas;
mod report;
mod review;
mod revision;
mod rollout;
mod scaling;
mod set;
mod sizes;
mod snapshot;
mod status;
mod step;
mod template;
#[cfg(test)]
mod tests;

use mcm_api::{MachineDeployment, Metadata};

use self::{canary::Trial, queue::Queue};
use crate::{
    disruption::Hold,
    kit::{Decision, Requeue},
    model::{preserve, readiness},
};

pub use crate::model::rollout::revision;
pub use history::History;
pub use local_state::LocalState;
pub use nodes::{has_rollout_marks, needs_all_nodes};
pub use plan::{Outlook, Planned, plan};
pub use report::{demand, report};
pub use review::Review;
pub use snapshot::{Enabled, Snapshot};
pub use step::{Action, BATCH, Edit, LiveRead, Operation, RetryKey, Step};
pub use template::{machine_name, new_machine};

/// Decides the next step. The Events are for the set that the step is for, or else for the deployment.
pub fn decide(pool: &Snapshot) -> Decision<Step> {
    let (queue, trial) = (Queue::of(pool, pool.grant), Trial::of(pool));
    let queue = queue.as_ref();
    let mut requeue = next_change(pool).or(next_change_by_policy(pool, queue, trial.as_ref()));
    // What cannot be done now steps aside, so that one failing write does not stop the rest of the pool.
    let mut if_possible = |step: Option<Step>| {
        let step = step.filter(|step| pool.may_try(step))?;
        let Some(read) = step.live_read.filter(|read| pool.live_read < Some(*read)) else { return Some(step) };
        let due = if read >= LiveRead::Pool { pool.state.next_read(pool.total()) } else { pool.now };
        requeue = requeue.or(Requeue::earliest([due], pool.now));
        let operation = if read == LiveRead::Budget { Operation::Budget } else { Operation::Read };
        Some(Step::new(operation, Action::LiveRead(read))).filter(|read| due <= pool.now && pool.may_try(read))
    };

    let deployment = pool.deployment.filter(|_| pool.enabled.deployments);
    let of_deployment = deployment.and_then(|deployment| deployment::sync_deployment(pool, queue, deployment));
    // An old set must know of a move before it misses the Machine, and the new one before it counts it. A canary that has
    // failed must get its verdict before it is replaced.
    let must_wait = || in_place::is_moving(pool) || trial.as_ref().is_some_and(|trial| trial.evidence().is_some());
    let sets_may_act = pool.enabled.sets && !(of_deployment.is_some() && must_wait());
    let mut step = if_possible(nodes::mark(pool, queue)).or_else(|| if_possible(of_deployment));
    step = step.or_else(|| if_possible(overshoot::next(pool)));
    for member in pool.sets.iter().filter(|_| sets_may_act) {
        step = step
            .or_else(|| if_possible(set::sync_set(pool, member)))
            .or_else(|| if_possible(replicas::delete(pool, member)))
            .or_else(|| if_possible(replicas::create(pool, queue, member)));
    }
    // What waits for no policy has gone by now, and so counts against what does.
    for member in pool.sets.iter().filter(|_| sets_may_act) {
        step = step.or_else(|| if_possible(replicas::delete_admitted(pool, queue?, member)));
    }
    step =
        step.or_else(|| if_possible(trial.as_ref()?.review())).or_else(|| if_possible(held::read_again(pool, queue?)));
    for member in pool.sets.iter().filter(|_| pool.enabled.sets) {
        step = step.or_else(|| if_possible(status::of_set(pool, queue, member)));
    }
    match step.or_else(|| if_possible(status::of_deployment(pool, queue))) {
        Some(mut step) => Decision::Act { events: std::mem::take(&mut step.events), action: step },
        None => Decision::Idle(requeue),
    }
}

/// When time alone changes a decision.
fn next_change(pool: &Snapshot) -> Requeue {
    let awaits_service = pool.is_rolling() || pool.live().any(|machine| replace::is_requested(machine));
    let maturing = pool.live().filter(|_| awaits_service).filter_map(|machine| pool.serves_from(machine));
    let expiries = pool.live().filter_map(|machine| preserve::expiry(machine));
    let overshooting = pool.sets.iter().filter(|member| overshoot::is_over(pool, member));
    let checks = overshooting.map(|member| pool.state.next_check(member, pool));
    let hold_ends = pool.limits().outage_hold(pool.outage(), pool.now).and_then(|hold| hold.deadline);
    let times = maturing
        .chain(expiries)
        .chain(checks)
        .chain(hold_ends)
        .chain(progress::deadline(pool))
        .chain(readiness::changes_at(pool));
    Requeue::earliest(times, pool.now).or(pool.state.next_retry(pool.now))
}

fn next_change_by_policy(pool: &Snapshot, queue: Option<&Queue>, trial: Option<&Trial>) -> Requeue {
    let Some(queue) = queue else { return Requeue::NEVER };
    let reads = held::next_reads(pool, queue).into_iter().map(|(_, at)| at);
    let unguarded_at = nodes::unguarded_at(pool).filter(|_| matches!(queue.wait(pool), Some(Hold::Budget { .. })));
    let times = queue.changes_at(pool).into_iter().chain(reads).chain(unguarded_at);
    Requeue::earliest(times.chain(trial.into_iter().flat_map(Trial::changes_at)), pool.now)
}

/// Whether `minReadySeconds` paces the deployment's rollouts, where no flag says. Gardener sets that field on each of
/// its pools, for a manager that ignores it, and can pass no flag.
pub fn honors_min_ready_by_default(deployment: &MachineDeployment) -> bool {
    deployment.label(mcm_api::keys::label::GARDENER_POOL).is_none()
}
