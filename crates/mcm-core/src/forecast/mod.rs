//! What would happen if some nodes were drained, before anything is evicted.
//!
//! It asks [`diagnose`] about each pod, and then follows each budget across all of the nodes. It assumes that a pod with
//! a controller comes back elsewhere and gets ready: spare capacity is not modelled.

mod coverage;
mod finding;
mod scalable;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coverage::{Coverage, Coverages, count, is_bare};
use jiff::Timestamp;
use mcm_api::Metadata;

use crate::{
    drain::{Behavior, Cause, diagnose, with_lost_evictions},
    time::after,
    view::{Name, Pod},
};

pub use finding::{Change, Finding, Limit, Obstacle, Risk, Verdict};
pub use scalable::Scalable;
pub use snapshot::{Exemption, Policies, Snapshot, Subject};

/// A pod that is still there this long after its grace period is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// Every pod of a Job has this finalizer, and loses it promptly.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// How the drains would go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    /// How each node would fare, by its name.
    pub nodes: BTreeMap<String, Outlook>,
    /// What would hold them, the gravest first.
    pub findings: Vec<Finding>,
    /// The pods that would lose something, or might linger.
    pub risks: BTreeMap<Risk, Vec<Arc<Pod>>>,
}

/// How one node's drain would go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// The gravest verdict among its findings.
    pub verdict: Verdict,
    /// How many pods would have to leave.
    pub pods: usize,
}

impl Forecast {
    /// The gravest verdict among the nodes.
    pub fn verdict(&self) -> Verdict {
        self.nodes.values().map(|outlook| outlook.verdict).max().unwrap_or_default()
    }
}

/// Forecasts the drains.
pub fn forecast(snapshot: &Snapshot) -> Forecast {
    forecast_under(snapshot, &Policies::default())
}

/// The same for nodes that may be under a policy.
pub fn forecast_under(snapshot: &Snapshot, policies: &Policies) -> Forecast {
    let subjects: BTreeMap<&str, &Subject> = snapshot.subjects.iter().map(|it| (it.node.as_str(), it)).collect();
    let mut leaving: Vec<_> = snapshot
        .pods
        .iter()
        .filter(|pod| policies.behavior(pod) != Behavior::Skip && subjects.contains_key(&*pod.node))
        .collect();
    leaving.sort_by_key(|pod| (pod.namespace_name(), pod.name()));
    let is_awaited = |pod: &&Arc<Pod>| subjects.get(&*pod.node).is_some_and(|it| it.exemption.is_none());

    let mut findings = hold_ups(snapshot, policies, leaving.iter().copied().filter(is_awaited));
    findings.extend(hooks(subjects.values().copied()));
    findings.sort_by(|one, other| (other.verdict(), &one.obstacle).cmp(&(one.verdict(), &other.obstacle)));

    let mut nodes: BTreeMap<_, _> = subjects.keys().map(|node| (node.to_string(), Outlook::default())).collect();
    let mut risks = BTreeMap::<_, Vec<_>>::new();
    for pod in leaving {
        nodes.entry(pod.node.clone()).or_default().pods += 1;
        risks_of(pod).for_each(|risk| risks.entry(risk).or_default().push(Arc::clone(pod)));
    }
    for finding in &findings {
        for node in &finding.nodes {
            let outlook = nodes.entry(node.clone()).or_default();
            outlook.verdict = outlook.verdict.max(finding.verdict());
        }
    }
    Forecast { nodes, findings, risks }
}

fn hold_ups<'a>(
    snapshot: &Snapshot<'a>,
    policies: &Policies,
    leaving: impl Iterator<Item = &'a Arc<Pod>>,
) -> Vec<Finding> {
    let coverages = Coverages::of(snapshot);
    let mut held = BTreeMap::<Cause, Vec<Arc<Pod>>>::new();
    let mut under_one_budget = BTreeMap::<Name, Vec<Arc<Pod>>>::new();
    for pod in leaving {
        let cause = match coverages.selecting(pod)[..] {
            _ if pod.is_finished => None,
            _ if pod.is_deleting() => stuck(pod, snapshot.now),
            _ if policies.behavior(pod) == Behavior::WaitCompleted => Some(Cause::NotCompleted),
            _ if pod.is_inactive => None,
            [] => None,
            [only] => {
                under_one_budget.entry(only.name()).or_default().push(Arc::clone(pod));
                None
            }
            ref several => diagnose(pod, &several.iter().map(|it| Arc::clone(&it.budget)).collect::<Vec<_>>(), None),
        };
        if let Some(cause) = cause {
            held.entry(cause).or_default().push(Arc::clone(pod));
        }
    }

    let by_pod = held.into_iter().map(|(cause, pods)| {
        let overlapping: Vec<_> = cause.budgets().iter().filter_map(|name| coverages.get(name)).collect();
        Finding {
            fix: keep_one(&overlapping, &pods, policies, snapshot.now),
            ..Finding::new(Obstacle::Held(cause), pods)
        }
    });
    let by_budget = under_one_budget
        .iter()
        .filter_map(|(name, pods)| Some(follow(coverages.get(name)?, pods, policies, snapshot.now)));
    by_pod.chain(by_budget.flatten()).collect()
}

/// What one budget does to the leaving pods that it alone selects.
fn follow(coverage: &Coverage, leaving: &[Arc<Pod>], policies: &Policies, now: Timestamp) -> Vec<Finding> {
    let mut held = BTreeMap::<Cause, Vec<Arc<Pod>>>::new();
    for (cause, pod) in leaving.iter().filter_map(|pod| Some((coverage.diagnose(pod)?, pod))) {
        let (cause, _) = with_lost_evictions(cause, std::slice::from_ref(&coverage.budget), now);
        for cause in policies.with_surge(cause, pod, &coverage.budget) {
            held.entry(cause).or_default().push(Arc::clone(pod));
        }
    }
    let ready: Vec<_> = leaving.iter().filter(|pod| pod.is_ready).cloned().collect();
    let (budget, at_a_time) = (coverage.name(), coverage.budget.allowed);

    let mut obstacles: Vec<_> = held.into_iter().map(|(cause, pods)| (Obstacle::Held(cause), pods)).collect();
    let stalls_already = obstacles.iter().any(|(obstacle, _)| obstacle.verdict() == Verdict::Stalls);
    if let Some(spare) = coverage.runs_dry(leaving).filter(|_| !stalls_already) {
        obstacles = vec![(Obstacle::RunsDry { budget, spare }, leaving.to_vec())];
    } else if coverage.budget.is_observed && at_a_time > 0 && count(ready.iter()) > at_a_time {
        obstacles.push((Obstacle::Queue { budget, at_a_time }, ready));
    }

    let finding = |(obstacle, pods)| {
        let mut finding = Finding::new(obstacle, pods);
        match &finding.obstacle {
            Obstacle::Held(Cause::NoEvictionsAllowed(_)) => {
                finding.fix = vec![coverage.loosen(leaving)];
                finding.alternative = coverage.scale_up(leaving);
            }
            Obstacle::Held(Cause::NoSurge(_)) => {}
            Obstacle::Held(Cause::UnreadyPod(_)) => finding.fix = vec![coverage.release_unready()],
            Obstacle::Held(Cause::BudgetUsedUp { .. }) => finding.awaited = coverage.unready(),
            obstacle if obstacle.verdict() == Verdict::Stalls => finding.fix = vec![coverage.loosen(leaving)],
            _ => {}
        }
        finding
    };
    obstacles.into_iter().map(finding).collect()
}

/// Of overlapping budgets the widest stays, so that the fewest pods lose their protection.
fn keep_one(overlapping: &[&Coverage], pods: &[Arc<Pod>], policies: &Policies, now: Timestamp) -> Vec<Change> {
    let Some(kept) = overlapping.iter().rev().max_by_key(|coverage| coverage.population) else { return Vec::new() };
    let others = overlapping.iter().map(|coverage| coverage.name()).filter(|name| *name != kept.name());
    let own = follow(kept, pods, policies, now).into_iter().find(|finding| finding.verdict() == Verdict::Stalls);
    others.map(Change::DeleteBudget).chain(own.into_iter().flat_map(|finding| finding.fix)).collect()
}

fn stuck(pod: &Pod, now: Timestamp) -> Option<Cause> {
    let finalizers = pod.metadata.finalizers.clone().filter(|names| !names.is_empty() && pod.is_released());
    (now >= after(pod.deleted_at()?, STUCK_AFTER))
        .then(|| finalizers.map_or(Cause::StuckTerminating, Cause::Finalizers))
}

fn hooks<'a>(subjects: impl Iterator<Item = &'a Subject>) -> impl Iterator<Item = Finding> {
    let mut held = BTreeMap::<&String, Vec<String>>::new();
    for subject in subjects {
        subject.hooks.iter().for_each(|hook| held.entry(hook).or_default().push(subject.node.clone()));
    }
    held.into_iter()
        .map(|(hook, nodes)| Finding { nodes, ..Finding::new(Obstacle::Held(Cause::Hook(hook.clone())), Vec::new()) })
}

fn risks_of(pod: &Pod) -> impl Iterator<Item = Risk> {
    let has_finalizer = pod.metadata.finalizers.iter().flatten().any(|name| name != JOB_TRACKING);
    let is_live = !pod.is_finished && !pod.is_deleting();
    [(Risk::NotRecreated, is_bare(pod)), (Risk::LocalData, pod.has_local_data), (Risk::Finalizer, has_finalizer)]
        .into_iter()
        .filter_map(move |(risk, applies)| (is_live && applies).then_some(risk))
}
