//! One more replica for a Deployment whose budget has none to spare, until its pod has moved.

mod deployment;
mod requests;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use deployment::{Autoscaler, Claim, Deployment, Facts, Note, Verdict};
use jiff::Timestamp;
use requests::{Attempt, replica_set};
pub use requests::{Request, Surges};

use super::{
    attempts::charged,
    blocker::{Blocker, Cause},
    input::Workload,
};
use crate::{
    kit::{
        Requeue,
        amount::{Round, resolve},
    },
    time::after,
    view::{Name, Pdb, Pod},
};

/// While a budget still has no replica to spare, its Deployment is looked at again after this time.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// What the pod and its budget alone say against one more replica.
pub(crate) fn obstacle(pod: &Pod, budgets: &[Arc<Pdb>]) -> Option<&'static str> {
    let Some(budget) = charged(pod, budgets) else { return Some("it is not ready") };
    let replicas = budget.expected.saturating_add(1);
    let has_room = |least| resolve(least, replicas, Round::Up).is_ok_and(|least| least < replicas);
    if budget.max_unavailable.is_some() {
        Some("its budget has maxUnavailable: 0")
    } else if !budget.min_available.as_ref().is_some_and(has_room) {
        Some("its budget would allow no eviction with one more replica either")
    } else if replica_set(pod).is_none() {
        Some(deployment::NO_DEPLOYMENT)
    } else {
        None
    }
}

/// How the blockers of a drain stand once surge is taken into account.
pub(crate) struct Plan {
    /// One for each ReplicaSet.
    pub due: Vec<Request>,
    pub blockers: Vec<Blocker>,
    pub requeue: Requeue,
}

impl Surges {
    pub(crate) fn plan(
        &self,
        blockers: Vec<Blocker>,
        workload: &Workload,
        deadline: Timestamp,
        now: Timestamp,
    ) -> Plan {
        let (mut due, mut held, mut times, mut podless) = (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
        for blocker in blockers {
            for name in &blocker.pods {
                let pod = workload.pods.iter().find(|pod| Name::of(&***pod) == *name);
                let attempt = pod.and_then(|pod| self.0.get(replica_set(pod)?));
                let refusal = attempt.and_then(|attempt| attempt.refusal.clone());
                let causes = match (&blocker.cause, pod) {
                    (Cause::NoEvictionsAllowed(budget), Some(pod)) => {
                        let obstacle = obstacle(pod, &workload.budgets);
                        let again = |it: &Attempt| Some(after(it.answered_at?, ASK_AGAIN_AFTER));
                        let due_at = attempt.map_or(Some(now), again).filter(|_| obstacle.is_none());
                        let holder =
                            workload.budgets.iter().find(|it| it.selects(pod) && due_at.is_some_and(|at| at <= now));
                        let request = |it| Request { pod: Arc::clone(pod), budget: Arc::clone(it), deadline };
                        due.extend(holder.map(|holder| (replica_set(pod), request(holder))));
                        times.extend(due_at);
                        causes(budget, obstacle.map(Into::into).or(refusal))
                    }
                    (Cause::BudgetUsedUp { budget, .. }, _) if attempt.is_some() && refusal.is_none() => {
                        causes(budget, None)
                    }
                    (cause, _) => vec![cause.clone()],
                };
                held.extend(causes.into_iter().map(|cause| (cause, name.clone())));
            }
            podless.extend(blocker.pods.is_empty().then_some(blocker));
        }
        let blockers = Blocker::group(held).into_iter().chain(podless).collect();
        Plan { due: due.into_values().collect(), blockers, requeue: Requeue::earliest(times, now) }
    }
}

/// What holds a pod whose budget has no replica to spare, where surge is on.
pub(crate) fn causes(budget: &Name, refusal: Option<String>) -> Vec<Cause> {
    match refusal {
        Some(why) => vec![Cause::NoEvictionsAllowed(budget.clone()), Cause::NoSurge(why)],
        None => vec![Cause::Surging(budget.clone())],
    }
}

/// The further remedy for a blocker that surge would clear, as far as a drain can tell without reading the Deployment.
pub(crate) fn offer(blocker: &Blocker, workload: &Workload) -> Option<&'static str> {
    let mut pods = workload.pods.iter().filter(|pod| blocker.pods.contains(&Name::of(&***pod)));
    let would_work = |pod: &Arc<Pod>| {
        obstacle(pod, &workload.budgets).is_none() && pod.claims.iter().all(|claim| pod.is_ephemeral(claim))
    };
    (matches!(blocker.cause, Cause::NoEvictionsAllowed(_)) && pods.any(would_work)).then_some(
        " With drain.surge in a MachinePolicy, the drain adds that replica, unless the Deployment uses Recreate or is autoscaled.",
    )
}
