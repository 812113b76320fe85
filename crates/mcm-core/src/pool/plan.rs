//! Looks ahead: which Machines will be replaced, and when.
//!
//! It takes the queues, windows and budgets that the controller decides by, and lets time pass. It cannot know how long
//! a replacement takes, nor what will be edited, fail or finish meanwhile.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, RemovalCause};

use super::{
    canary::{self, Trial},
    protection,
    queue::{self, Queue},
    report::{disrupted, removal_cause},
    snapshot::Snapshot,
};
use crate::{
    disruption::{Cause, Hold},
    model::preserve,
    policy::{Budgets, Demand, Grant, Policy, Protection, Terms},
    time::after,
};

/// The replacement of one Machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Planned {
    /// The Machine.
    pub machine: Arc<Machine>,
    /// The name of its deployment.
    pub pool: String,
    /// Why it is replaced.
    pub cause: RemovalCause,
    /// From when it is due, if that is still ahead.
    pub due_at: Option<Timestamp>,
    /// When its turn comes, if it does within the time that was asked about.
    pub begins_at: Option<Timestamp>,
    /// When it reaches its `maxAge`, if it has one.
    pub too_old_at: Option<Timestamp>,
    gate: Cause,
    protection: Option<Protection>,
    hold: Option<Hold>,
}

impl Planned {
    /// What it waits for last, or for good: as one word, and as words that complete "It waits for ...".
    pub fn waits_for(&self) -> Option<(&'static str, String)> {
        self.hold.as_ref().map(|hold| (hold.reason(), hold.to_string()))
    }

    /// Whether time alone will not bring its turn.
    pub fn is_stalled(&self) -> bool {
        let lasts = |hold: &Hold| match hold {
            Hold::Budget { size, .. } => *size == 0,
            Hold::Availability | Hold::Canary => false,
            hold => hold.until().is_none(),
        };
        self.begins_at.is_none() && self.hold.as_ref().is_some_and(lasts)
    }
}

/// What is ahead of one pool.
#[derive(Clone, Debug)]
pub struct Outlook {
    name: String,
    terms: Terms,
    demand: Demand,
    /// How many Machines its strategy replaces at a time.
    at_once: usize,
    /// What holds all of its voluntary disruptions, apart from windows and freezes.
    standstill: Option<Hold>,
    /// How many Machines come before its canary's soak, and how long that is.
    canary: Option<(usize, Duration)>,
    soaks_until: Timestamp,
    waiting: Vec<Planned>,
    /// When each disruption that is under way ends.
    under_way: Vec<Timestamp>,
}

impl Outlook {
    /// That of a valid deployment, with the Machines that fall due by `horizon`. Its pods must have been
    /// [read](super::LocalState::read_pods). What is disrupted now is taken to end after `each`.
    pub fn of(pool: &Snapshot, horizon: Timestamp, each: Duration) -> Option<Self> {
        let terms = pool.terms.cloned().unwrap_or_default();
        let with_terms = Snapshot { terms: Some(&terms), ..*pool };
        let (deployment, queue) = (pool.deployment?, Queue::of(&with_terms, &Grant::UNLIMITED)?);
        let planned = |machine: &Arc<Machine>, gate: Cause, due_at| Planned {
            machine: Arc::clone(machine),
            pool: deployment.name().into(),
            cause: removal_cause(gate),
            due_at,
            begins_at: None,
            too_old_at: terms
                .max_age()
                .map(|age| after(Terms::born_at(machine, pool.node_of(machine).as_deref()), age)),
            gate,
            protection: protection::of(pool, &terms, machine).filter(|_| gate.is_voluntary()),
            hold: None,
        };
        let due = queue.entries.iter().filter(|entry| entry.cause != Cause::UnderWay);
        let mut waiting: Vec<_> = due.map(|entry| planned(entry.machine, entry.cause, None)).collect();
        let others = pool.live().filter(|it| queue.entries.iter().all(|entry| entry.machine.id() != it.id()));
        let expiries = others.filter_map(|machine| Some((queue::expiry(pool, &terms, machine)?, machine)));
        let mut later: Vec<_> = expiries.filter(|(expiry, _)| (pool.now..=horizon).contains(expiry)).collect();
        later.sort_by_key(|(expiry, machine)| (*expiry, machine.name()));
        waiting.extend(later.into_iter().map(|(expiry, machine)| planned(machine, Cause::Age, Some(expiry))));

        let limits = &queue.limits;
        let flaw = limits.closed(pool.now).filter(|hold| matches!(hold, Hold::InvalidPolicy { .. }));
        let outage = limits.outage_hold(pool.outage(), pool.now).and_then(|wait| wait.deadline);
        let soaks_until = Trial::of(&with_terms).and_then(|trial| trial.soaks_until());
        let soak = canary::terms(pool, &terms).filter(|_| limits.canary_room < usize::MAX && soaks_until.is_none());
        let least = if pool.is_rolling() { limits.min_available } else { limits.min_in_place };
        let ends_at = |machine| preserve::expiry(machine).filter(|_| preserve::is_failed_and_kept(machine));
        Some(Self {
            name: deployment.name().into(),
            demand: Demand::new(&terms, deployment, 0),
            at_once: queue.bounds.most.saturating_sub(least).max(1),
            standstill: flaw
                .or(deployment.spec.paused.then_some(Hold::Paused))
                .or(outage.map(|until| Hold::Outage { until })),
            // Until a canary is on record, the gate admits none.
            canary: soak.map(|it| (if pool.canary().is_some() { limits.canary_room } else { it.machines }, it.soak)),
            soaks_until: soaks_until.unwrap_or(Timestamp::MIN),
            waiting,
            under_way: disrupted(pool).map(|it| after(ends_at(it).unwrap_or(pool.now), each)).collect(),
            terms,
        })
    }

    /// The Machines that it will replace.
    pub fn machines(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.waiting.iter().map(|planned| &planned.machine)
    }

    /// Gives the places of those that nothing but a budget holds at this time, and notes what holds the others.
    fn ready(&mut self, at: Timestamp) -> Vec<usize> {
        self.under_way.retain(|end| *end > at);
        if let Some((0, soak)) = self.canary.filter(|_| self.under_way.is_empty()) {
            (self.canary, self.soaks_until) = (None, after(at, soak));
        }
        let standstill = self.standstill.clone().filter(|hold| hold.until().is_none_or(|until| at < until));
        let closed = self.terms.closure(at).map(Hold::Closed);
        let room = if at < self.soaks_until { 0 } else { self.canary.map_or(usize::MAX, |(machines, _)| machines) };
        let mut ready = Vec::new();
        for (place, it) in self.waiting.iter_mut().enumerate().filter(|(_, it)| it.due_at.is_none_or(|due| due <= at)) {
            let hold = standstill
                .as_ref()
                .filter(|_| it.gate.is_voluntary())
                .or(closed.as_ref().filter(|_| it.gate.is_planned()));
            if let Some(protection) = it.protection.as_mut().filter(|it| hold.is_none() && it.until.is_none()) {
                protection.until = self.terms.protection_timeout().map(|timeout| after(at, timeout));
            }
            it.protection.take_if(|protection| protection.until.is_some_and(|until| until <= at));
            // One that is protected for good says so, also between two windows.
            let for_good =
                it.protection.as_ref().filter(|_| hold.is_none() || self.terms.protection_timeout().is_none());
            match for_good.cloned().map(Hold::Protected).or(hold.cloned()) {
                Some(hold) => it.hold = Some(hold),
                None if it.gate.is_planned() && ready.len() >= room => it.hold = Some(Hold::Canary),
                None if ready.len() + self.under_way.len() >= self.at_once => it.hold = Some(Hold::Availability),
                None => ready.push(place),
            }
        }
        ready
    }

    /// Begins as many of the ready ones as the grant allows, and gives them.
    fn begin(
        &mut self,
        ready: &[usize],
        grant: &Grant,
        at: Timestamp,
        takes: &dyn Fn(&Machine) -> Duration,
    ) -> Vec<Planned> {
        let mut left = grant.machines;
        for place in ready {
            let it = &mut self.waiting[*place];
            match (left.checked_sub(it.gate.is_voluntary().into()), grant.limit.clone()) {
                (None, Some((policy, size))) => it.hold = Some(Hold::Budget { policy, size }),
                (rest, _) => (left, it.begins_at) = (rest.unwrap_or(0), Some(at)),
            }
        }
        let begun: Vec<_> = self.waiting.extract_if(.., |it| it.begins_at.is_some()).collect();
        self.under_way.extend(begun.iter().map(|it| after(at, takes(&it.machine).max(Duration::from_secs(1)))));
        self.canary.iter_mut().for_each(|(machines, _)| *machines = machines.saturating_sub(begun.len()));
        begun
    }

    fn next_change(&self, at: Timestamp) -> Option<Timestamp> {
        let own = |it: &Planned| [it.due_at, it.hold.as_ref().and_then(Hold::until)];
        let times = self.waiting.iter().flat_map(own).flatten().chain(self.under_way.iter().copied());
        times.chain([self.soaks_until]).filter(|time| *time > at).min()
    }
}

/// Plans the pools of one namespace up to `horizon`. `takes` says how long a Machine's replacement is taken to last.
pub fn plan(
    mut pools: Vec<Outlook>,
    policies: &[Policy],
    takes: &dyn Fn(&Machine) -> Duration,
    now: Timestamp,
    horizon: Timestamp,
) -> Vec<Planned> {
    let (mut budgets, mut planned, mut time) = (Budgets::default(), Vec::new(), Some(now));
    while let Some(at) = time.filter(|at| *at <= horizon) {
        let ready: Vec<_> = pools.iter_mut().map(|pool| pool.ready(at)).collect();
        let demand = |pool: &Outlook, ready: &[usize]| {
            let demand = Demand { disrupted: pool.under_way.len(), wanted: ready.len(), ..pool.demand.clone() };
            (pool.name.clone(), Some(demand))
        };
        budgets.update(policies, pools.iter().zip(&ready).map(|(pool, ready)| demand(pool, ready)));
        for (pool, ready) in pools.iter_mut().zip(&ready) {
            planned.extend(pool.begin(ready, &budgets.grant(&pool.name), at, takes));
        }
        // Those that were served go to the end of the queue.
        budgets.update(policies, pools.iter().zip(&ready).map(|(pool, ready)| demand(pool, ready)));
        time = pools.iter().filter_map(|pool| pool.next_change(at)).min();
    }
    planned.into_iter().chain(pools.into_iter().flat_map(|pool| pool.waiting)).collect()
}
