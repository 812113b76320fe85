//! What a pool under a policy tells the others that share its budget, and the readers of the policy's status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{Machine, Metadata, QueuedMachine, RemovalCause};

use super::{
    queue::{self, Queue},
    snapshot::Snapshot,
};
use crate::{
    disruption::{Cause, Hold},
    policy::{Demand, Grant, PoolReport, Terms, is_disrupted},
};

pub(super) fn disrupted<'a>(pool: &Snapshot<'a>) -> impl Iterator<Item = &'a Machine> {
    pool.machines().filter(|it| is_disrupted(it, pool.node_of(it).as_deref(), pool.errors.of(*it).is_some()))
}

/// What the pool has of its budgets and could use, if it is under a policy.
pub fn demand(pool: &Snapshot) -> Option<Demand> {
    let (terms, deployment) = pool.terms.zip(pool.deployment)?;
    let queue = terms.budgets().next().and_then(|_| Queue::of(pool, &Grant::UNLIMITED));
    let (wanted, surged) = queue.map_or((0, 0), |queue| queue.wanted(pool));
    Some(Demand { wanted, surged, ..Demand::new(terms, deployment, disrupted(pool).count()) })
}

/// How the pool stands, if it is under a policy.
pub fn report(pool: &Snapshot) -> Option<PoolReport> {
    let (terms, deployment) = pool.terms.zip(pool.deployment)?;
    let entries = Queue::of(pool, pool.grant).map_or_else(Vec::new, |queue| queue.entries);
    let entries: Vec<_> = entries.iter().filter(|entry| entry.cause != Cause::UnderWay).collect();
    let queued = |machine: &Machine, cause, hold: Option<&Hold>, due_at: Option<Timestamp>| {
        let mut queued = QueuedMachine::default();
        (queued.machine, queued.pool, queued.cause) = (machine.name().into(), deployment.name().into(), cause);
        let is_certain = |hold: &&Hold| matches!(hold, Hold::Closed(_));
        queued.not_before = hold.filter(is_certain).and_then(Hold::until).or(due_at).map(Time);
        (queued.reason, queued.message) =
            hold.map(|it| (it.reason().into(), format!("It waits for {it}."))).unwrap_or_default();
        queued
    };
    let due = entries.iter().map(|it| queued(it.machine, removal_cause(it.cause), it.answer.as_ref().err(), None));

    // One that is not due yet is given with the window that it will wait for, so that its entry stays as it is.
    let expiries = pool.live().filter_map(|machine| Some((queue::expiry(pool, terms, machine)?, machine)));
    let mut later: Vec<_> =
        expiries.filter(|(expiry, _)| *expiry > pool.now && entries.len() < PoolReport::MOST_NAMED).collect();
    later.retain(|(_, machine)| entries.iter().all(|entry| entry.machine.id() != machine.id()));
    later.sort_by_key(|(expiry, machine)| (*expiry, machine.name()));
    let later = later.into_iter().map(|(expiry, machine)| {
        queued(machine, RemovalCause::Age, terms.closure(expiry).map(Hold::Closed).as_ref(), Some(expiry))
    });

    let mut by_reason = BTreeMap::new();
    for entry in &entries {
        *by_reason.entry(entry.answer.as_ref().err().map_or("Admitted", Hold::reason)).or_default() += 1;
    }
    Some(PoolReport {
        demand: Demand::new(terms, deployment, disrupted(pool).count()),
        disrupted: disrupted(pool).take(PoolReport::MOST_NAMED).map(|machine| machine.name().into()).collect(),
        queue: due.chain(later).take(PoolReport::MOST_NAMED).collect(),
        due: by_reason.into_iter().collect(),
        oldest: pool.live().map(|machine| Terms::born_at(machine, pool.node_of(machine).as_deref())).min(),
        max_age: terms.max_age(),
    })
}

pub(super) fn removal_cause(cause: Cause) -> RemovalCause {
    match cause {
        Cause::Age => RemovalCause::Age,
        Cause::FailedCanary => RemovalCause::CanaryFailed,
        Cause::Requested => RemovalCause::User,
        _ => RemovalCause::Rollout,
    }
}
