//! A policy's status, put together from what its pools report.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    ConditionStatus, MachinePolicy, MachinePolicyStatus, Period, QueuedMachine,
    keys::condition::{DISRUPTION_ALLOWED, READY},
};

use super::{budget::Demand, terms::Terms, validate::Policy};
use crate::{
    kit::Requeue,
    model::{
        conditions::{Condition, Conditions},
        membership::stored,
        readiness::INVALID_SPEC,
    },
};

/// How a pool under a policy stands.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PoolReport {
    /// What it has of its budgets.
    pub demand: Demand,
    /// The names of its first disrupted Machines.
    pub disrupted: Vec<String>,
    /// Its next Machines to be replaced.
    pub queue: Vec<QueuedMachine>,
    /// How many are due now, by the reason that holds them.
    pub due: Vec<(&'static str, usize)>,
    /// From when the age of its oldest Machine counts.
    pub oldest: Option<Timestamp>,
    /// The `maxAge` that applies to it.
    pub max_age: Option<Duration>,
}

impl PoolReport {
    /// How many Machines a status names in each of its lists.
    pub(crate) const MOST_NAMED: usize = 10;
}

/// The status that the policy should have, and when time alone changes that. `pools` are those that it selects.
pub fn status(
    stored_as: &MachinePolicy,
    policy: &Policy,
    pools: &[PoolReport],
    now: Timestamp,
) -> (MachinePolicyStatus, Requeue) {
    let (terms, mut status) = (Terms::only(policy), stored_as.status.clone());
    let sum = |figure: fn(&Demand) -> usize| pools.iter().map(|pool| figure(&pool.demand)).sum::<usize>();
    let (disrupted, budget) =
        (sum(|it| it.disrupted), policy.max_disrupted().map(|most| most.of(sum(|it| it.replicas))));
    status.observed_generation = stored_as.metadata.generation.unwrap_or(0);
    (status.pools, status.disrupted) = (stored(pools.len()), stored(disrupted));
    status.allowed = budget.map(|budget| stored(budget.saturating_sub(disrupted)));
    status.disrupted_machines =
        pools.iter().flat_map(|it| &it.disrupted).take(PoolReport::MOST_NAMED).cloned().collect();

    // Pools take turns, so the first of each comes before any second.
    let mut queue: Vec<_> = pools.iter().flat_map(|pool| pool.queue.iter().enumerate()).collect();
    queue.sort_by_key(|(place, entry)| (entry.not_before.as_ref().map(|time| time.0), *place));
    status.queue = queue.into_iter().take(PoolReport::MOST_NAMED).map(|(_, entry)| entry.clone()).collect();

    let closure = terms.closure(now);
    let mut window = Period::default();
    window.from = closure.as_ref().and_then(|closure| closure.until).map(Time);
    window.until = terms.closes_at(window.from.as_ref().map_or(now, |time| time.0)).map(Time);
    status.next_window = Some(window).filter(|window| *window != Period::default());

    let no = |reason, message: String| Condition::new(ConditionStatus::False, reason, message);
    let invalid = policy.problem().map(|problem| {
        no(
            INVALID_SPEC,
            format!("No rollout and no replacement for age goes on in its pools until it is corrected: {problem}."),
        )
    });
    let closed = closure.map(|closure| no(closure.reason(), format!("Disruptions wait for {closure}.")));
    let used_up = budget
        .filter(|budget| disrupted >= *budget && !pools.is_empty())
        .map(|budget| no("BudgetExhausted", format!("The budget is {budget}, and {disrupted} are disrupted.")));
    let (reason, message) = match pools.is_empty() {
        true => ("NoPools", "Its selector matches the labels of no MachineDeployment."),
        false => ("Allowed", "Its windows, freezes and budget allow a disruption."),
    };
    let mut conditions = Conditions { list: &mut status.conditions, has_update_time: false, now };
    conditions.set(READY, invalid.clone().or(Some(Condition::holds("Valid", "The policy is in force."))));
    conditions.set(DISRUPTION_ALLOWED, invalid.or(closed).or(used_up).or(Some(Condition::holds(reason, message))));
    (status, Requeue(terms.next_edge(now)))
}
