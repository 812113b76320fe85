//! The metrics about policies, and about the age and the queue of their pools.

use std::fmt;

use mcm_api::{ConditionStatus, MachinePolicyStatus, keys::condition::DISRUPTION_ALLOWED};
use mcm_core::{
    policy::{self, Policy, PoolReport},
    time::between,
};

use super::PolicyController;
use crate::telemetry::{Collect, Output, labels, object_labels};

type Figure = (&'static str, &'static str, fn(&Policy, &MachinePolicyStatus) -> Option<f64>);

const FIGURES: [Figure; 5] = [
    ("mcm_policy_valid", "Whether a policy can be understood.", |policy, _| Some(policy.problem().is_none().into())),
    ("mcm_policy_pools", "Deployments that a policy selects.", |_, status| Some(status.pools.into())),
    ("mcm_policy_disrupted_machines", "Disrupted Machines in a policy's pools.", |_, status| {
        Some(status.disrupted.into())
    }),
    ("mcm_policy_disruptions_allowed", "What is left of a policy's budget.", |_, status| {
        status.allowed.map(Into::into)
    }),
    ("mcm_policy_open", "Whether a policy's windows, freezes and budget allow a disruption now.", |_, status| {
        let allowed = status.conditions.iter().find(|condition| condition.kind == DISRUPTION_ALLOWED)?;
        Some((allowed.status == ConditionStatus::True).into())
    }),
];

impl Collect for PolicyController {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        let (now, mut policies) = (self.runtime.now(), Vec::new());
        for observed in self.caches.policies.all().iter().filter(|_| self.config.controllers.policies()) {
            let policy = Policy::new(observed);
            if let Some(pools) = self.reports_of(&policy) {
                let (status, _) = policy::status(&observed.or_empty(), &policy, &pools, now);
                policies.push((object_labels(observed, []), policy, status));
            }
        }
        for (name, help, read) in FIGURES {
            let rows =
                policies.iter().filter_map(|(labels, policy, status)| Some((labels.clone(), read(policy, status)?)));
            out.gauges(name, help, rows)?;
        }

        let pools = self.reports.all();
        let of_pool = |pool: &str| labels([("namespace", &self.config.namespace), ("pool", pool)]);
        let mut each = |name, help, read: &dyn Fn(&PoolReport) -> Option<f64>| {
            out.gauges(name, help, pools.iter().filter_map(|(pool, report)| Some((of_pool(pool), read(report)?))))
        };
        each(
            "mcm_pool_oldest_machine_age_seconds",
            "Age of the oldest Machine of a pool under a policy.",
            &|report| Some(between(report.oldest?, now).as_secs() as f64),
        )?;
        each("mcm_pool_max_age_seconds", "The maxAge that applies to a pool.", &|it| Some(it.max_age?.as_secs_f64()))?;
        let rows = pools.iter().flat_map(|(pool, report)| {
            report
                .due
                .iter()
                .map(|(reason, count)| ([of_pool(pool), labels([("reason", reason)])].concat(), *count as f64))
        });
        out.gauges("mcm_pool_queued_machines", "Machines that are due for replacement, by what they wait for.", rows)
    }
}
