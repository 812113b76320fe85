//! Why budgets hold a pod. It follows the checks of the eviction API in their order.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::Metadata;

use super::blocker::Cause;
use crate::{
    kit::amount::{Round, resolve},
    text::clipped,
    time::after,
    view::{Name, Pdb, Pod},
};

/// A budget sees an eviction take effect within this time, if it ever does.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(5);
/// For how long it counts an eviction that it has not seen take effect.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(2);

/// Why budgets would refuse the pod's eviction now, if they would.
///
/// `replicas` is what the pod's controller asks for, where known. A budget's status counts only the pods that exist,
/// so without it a workload that is briefly a pod short can look as if its budget allowed nothing.
pub fn diagnose(pod: &Pod, budgets: &[Arc<Pdb>], replicas: Option<i32>) -> Option<Cause> {
    if pod.is_inactive || pod.is_deleting() {
        return None;
    }
    let mut selecting: Vec<&Pdb> = budgets.iter().map(Arc::as_ref).filter(|budget| budget.selects(pod)).collect();
    selecting.sort_by_key(|budget| budget.name());
    match selecting[..] {
        [] => None,
        [budget] => judge(pod, budget, replicas),
        _ => Some(Cause::SeveralBudgets(selecting.into_iter().map(Name::of).collect())),
    }
}

/// Tells a budget that is short of healthy pods from one that counts a healthy pod as down, because an API server died
/// half way through that pod's eviction. Gives the cause, and when time alone may change it.
pub(crate) fn with_lost_evictions(cause: Cause, budgets: &[Arc<Pdb>], now: Timestamp) -> (Cause, Option<Timestamp>) {
    let Cause::BudgetUsedUp { budget: name, healthy, desired } = &cause else { return (cause, None) };
    let budget = budgets.iter().find(|budget| Name::of(&***budget) == *name);
    let mut granted: Vec<_> = budget.into_iter().flat_map(|budget| &budget.evictions_granted_at).copied().collect();
    granted.sort();
    // The budget opens when one more has been forgotten than it is short of.
    let shortfall = usize::try_from(desired.saturating_sub(*healthy)).unwrap_or(0);
    let Some(decisive) = granted.get(shortfall).copied() else { return (cause, None) };
    match after(decisive, CONFIRMED_WITHIN) {
        overdue_at if now < overdue_at => (cause, Some(overdue_at)),
        _ => (Cause::EvictionUnconfirmed { budget: name.clone(), until: after(decisive, FORGOTTEN_AFTER) }, None),
    }
}

fn judge(pod: &Pod, budget: &Pdb, replicas: Option<i32>) -> Option<Cause> {
    let is_met = budget.healthy >= budget.desired && budget.desired > 0;
    if !pod.is_ready && (budget.always_lets_unready_go || is_met) || budget.is_observed && budget.allowed > 0 {
        return None;
    }
    let name = Name::of(budget);
    let counts_replicas = budget.max_unavailable.is_some() || budget.has_percent_minimum();
    Some(if let Some(why) = &budget.sync_failure {
        Cause::BudgetSyncFailed(name, clipped(why, 200))
    } else if !budget.is_observed {
        Cause::BudgetLagging(name)
    } else if budget.expected == 0 && counts_replicas && pod.controller().is_none() {
        Cause::UnmanagedPods(name)
    } else if never_allows(budget, replicas) {
        Cause::NoEvictionsAllowed(name)
    } else if budget.expected == 0 {
        Cause::BudgetLagging(name)
    } else if !pod.is_ready {
        Cause::UnreadyPod(name)
    } else {
        Cause::BudgetUsedUp { budget: name, healthy: budget.healthy, desired: budget.desired }
    })
}

/// Whether the budget would refuse even with every replica healthy.
fn never_allows(budget: &Pdb, replicas: Option<i32>) -> bool {
    let all = budget.expected.max(replicas.unwrap_or(0));
    match (&budget.max_unavailable, &budget.min_available) {
        (Some(most), _) => resolve(most, all.max(1), Round::Up) == Ok(0),
        (None, Some(least)) => {
            let count_is_sure = budget.expected > 0
                && !budget.has_evictions_pending
                && (replicas.is_some() || budget.has_percent_minimum() || budget.healthy >= budget.expected);
            count_is_sure && resolve(least, all, Round::Up).is_ok_and(|least| least >= all)
        }
        (None, None) => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{budget, pod, stopping};

    fn reason(pod: &Pod, budgets: &[Arc<Pdb>], replicas: Option<i32>) -> Option<&'static str> {
        diagnose(pod, budgets, replicas).map(|cause| cause.reason())
    }

    fn unready() -> Value {
        json!({ "status": { "conditions": [] } })
    }

    #[test]
    fn a_budget_that_can_never_allow_is_told_from_one_that_is_used_up() {
        let (never, used_up) = (Some("BudgetAllowsNoEvictions"), Some("BudgetUsedUp"));
        // The counts are expected, desired, healthy and allowed.
        for (spec, counts, replicas, want) in [
            (json!({ "maxUnavailable": 1 }), [3, 2, 3, 1], None, None),
            (json!({ "maxUnavailable": 0 }), [3, 3, 3, 0], None, never),
            (json!({ "maxUnavailable": "0%" }), [3, 3, 2, 0], None, never),
            (json!({ "maxUnavailable": "1%" }), [3, 2, 2, 0], None, used_up),
            (json!({ "minAvailable": "67%" }), [3, 3, 3, 0], None, never),
            (json!({ "minAvailable": "66%" }), [3, 2, 2, 0], None, used_up),
            (json!({ "minAvailable": "67%" }), [3, 3, 3, 0], Some(4), used_up),
            (json!({ "minAvailable": 3 }), [3, 3, 3, 0], None, never),
            (json!({ "minAvailable": 5 }), [3, 5, 2, 0], Some(3), never),
            (json!({ "minAvailable": 2 }), [2, 2, 2, 0], Some(3), used_up),
            (json!({ "minAvailable": 2 }), [2, 2, 1, 0], None, used_up),
            (json!({}), [0, 0, 3, 0], None, never),
            (json!({ "maxUnavailable": 1 }), [0, 0, 0, 0], None, Some("BudgetStatusLagging")),
        ] {
            let budgets = [budget("b", spec.clone(), counts, json!({}))];
            assert_eq!(reason(&pod("p", json!({})), &budgets, replicas), want, "{spec} {counts:?} {replicas:?}");
        }
    }

    #[test]
    fn each_other_way_to_hold_a_pod_has_its_own_cause() {
        let short = |patch| budget("b", json!({ "maxUnavailable": 1 }), [3, 2, 1, 0], patch);
        let failed = json!({ "status": { "observedGeneration": 0, "conditions": [{ "reason": "SyncFailed" }] } });
        let lenient = json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } });
        let just_met = json!({ "status": { "currentHealthy": 2 } });
        let bare = json!({ "metadata": { "ownerReferences": [] } });
        for (pod_patch, budgets, want) in [
            (json!({}), vec![], None),
            (json!({ "metadata": { "labels": { "app": "db" } } }), vec![short(json!({}))], None),
            (json!({}), vec![short(json!({ "metadata": { "namespace": "other" } }))], None),
            (json!({ "status": { "phase": "Pending" } }), vec![short(json!({}))], None),
            (stopping(0), vec![short(json!({}))], None),
            (json!({}), vec![short(json!({})), short(json!({ "metadata": { "name": "a" } }))], Some("SeveralBudgets")),
            (json!({}), vec![short(failed)], Some("BudgetSyncFailed")),
            (bare, vec![short(json!({ "status": { "expectedPods": 0 } }))], Some("BudgetOverUnmanagedPods")),
            (unready(), vec![short(json!({}))], Some("UnreadyPodHeld")),
            (unready(), vec![short(lenient)], None),
            (unready(), vec![short(just_met)], None),
        ] {
            assert_eq!(reason(&pod("p", pod_patch.clone()), &budgets, None), want, "{pod_patch} {budgets:?}");
        }
    }

    proptest! {
        #[test]
        fn a_status_that_lags_is_never_blamed_on_the_spec(
            counts in any::<[i32; 4]>(),
            field in "minAvailable|maxUnavailable",
            amount in any::<i32>(),
            replicas in any::<Option<i32>>(),
        ) {
            let budgets = [budget("b", json!({ field: amount }), counts, json!({ "metadata": { "generation": 2 } }))];
            prop_assert_eq!(reason(&pod("p", json!({})), &budgets, replicas), Some("BudgetStatusLagging"));
        }
    }
}
