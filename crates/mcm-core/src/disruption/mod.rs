//! The one gate that decides whether a Machine may be taken out of service now.
//!
//! It counts the disruptions under way from the objects themselves, so it holds across a restart. A caller that acts on
//! its answer reads the pool live first.

mod hold;

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::Machine;

pub(crate) use self::hold::Hold;
use crate::{
    kit::{Wait, WaitCode},
    model::{membership::PoolState, outage::Outage, pool_health::PoolHealth},
    policy::{Grant, Protection, Terms, is_disrupted},
    settings::Settings,
    time::{after, to_seconds},
};

/// Why a Machine is to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It has failed, or was admitted earlier. It is asked about only so that it counts.
    UnderWay,
    /// The autoscaler named it, and has lowered the replicas for it.
    Autoscaler,
    /// Its set has too many, and the autoscaler prefers it.
    AutoscalerSurplus,
    /// Its set has too many: after a scale-down or, without a policy, in a rollout.
    Surplus,
    /// It has an earlier template.
    Rollout,
    InPlaceUpdate,
    /// It has reached its `maxAge`.
    Age,
    /// It has a template whose canary failed.
    FailedCanary,
    /// A user asked for its replacement.
    Requested,
}

impl Cause {
    /// Whether it waits for the budget and for do-not-disrupt.
    pub fn is_voluntary(self) -> bool {
        self.is_planned() || self == Self::FailedCanary
    }

    /// Whether it waits for a window and a canary too.
    pub fn is_planned(self) -> bool {
        matches!(self, Self::Rollout | Self::InPlaceUpdate | Self::Age)
    }

    /// An outage holds whatever no user asked for. A failed canary may be the outage itself.
    fn waits_out_an_outage(self) -> bool {
        matches!(self, Self::Autoscaler | Self::AutoscalerSurplus | Self::Age)
    }
}

/// Why a Machine is to be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It has been unhealthy for its timeout, and needs a repair.
    Unhealthy,
    /// It is new, and did not join in time.
    NeverJoined,
}

/// A Machine that is to be taken.
#[derive(Clone, Debug)]
pub(crate) struct Request<'a> {
    pub machine: &'a Machine,
    pub cause: Cause,
    pub protection: Option<Protection>,
}

impl<'a> Request<'a> {
    pub fn new(machine: &'a Machine, cause: Cause) -> Self {
        Self { machine, cause, protection: None }
    }
}

/// The limits on a pool's disruptions.
#[derive(Clone, Debug)]
pub(crate) struct Limits<'a> {
    pub outage_hold: Duration,
    /// How many Machines must go on serving in a rollout.
    pub min_available: usize,
    /// How many must where a successor comes first.
    pub min_in_place: usize,
    /// Whether the caller's own controller marks outages, so that one without a mark begins now.
    pub marks_outages: bool,
    /// The pool's policies.
    pub terms: Option<&'a Terms>,
    /// Its share of their budgets.
    pub grant: Grant,
    /// How many more Machines may make way for a template that has yet to pass its canary.
    pub canary_room: usize,
    /// What keeps the pool from every voluntary disruption, apart from its policies.
    pub standstill: Option<Hold>,
}

impl Limits<'_> {
    /// The limits outside a rollout, with no policy.
    pub fn new(settings: &Settings) -> Self {
        Self {
            outage_hold: settings.outage_hold,
            min_available: 0,
            min_in_place: 0,
            marks_outages: true,
            terms: None,
            grant: Grant::UNLIMITED,
            canary_room: usize::MAX,
            standstill: None,
        }
    }

    /// How many Machines must go on serving when one is taken for this cause.
    pub fn least(&self, cause: Cause) -> usize {
        match cause {
            Cause::UnderWay | Cause::Autoscaler => 0,
            Cause::AutoscalerSurplus | Cause::Surplus | Cause::Rollout | Cause::InPlaceUpdate => self.min_available,
            Cause::Age | Cause::FailedCanary | Cause::Requested => self.min_in_place,
        }
    }

    /// The flaw, window or freeze of a policy that holds rollouts and replacements for age.
    pub fn closed(&self, now: Timestamp) -> Option<Hold> {
        let terms = self.terms?;
        let invalid =
            terms.invalid().map(|(name, it)| Hold::InvalidPolicy { policy: name.into(), problem: it.clone() });
        invalid.or_else(|| terms.closure(now).map(Hold::Closed))
    }

    /// The hold of the pool's outage, while it lasts.
    pub fn outage_hold(&self, outage: Option<Outage>, now: Timestamp) -> Option<Wait> {
        let outage = outage?;
        let since = if self.marks_outages { outage.marked_at.unwrap_or(to_seconds(now)) } else { outage.since };
        let until = after(since, self.outage_hold);
        (now < until).then(|| Wait::new(WaitCode::Outage).since(since).until(until))
    }
}

/// Answers each request in turn. Those before it count against it, even if an outage holds them for now.
///
/// [`Hold::Availability`] is the last to be tried. So that answer means that a successor is worth making.
pub(crate) fn admit(pool: &PoolState, limits: &Limits, asked: &[Request], now: Timestamp) -> Vec<Result<(), Hold>> {
    let outage = limits.outage_hold(pool.outage(), now).and_then(|wait| Some(Hold::Outage { until: wait.deadline? }));
    let closed = asked.iter().any(|it| it.cause.is_planned()).then(|| limits.closed(now)).flatten();
    let (mut budget, mut canary_room) = (limits.grant.machines, limits.canary_room);
    let mut permit = |Request { machine, cause, protection }: &Request| {
        let is_unverified = cause.is_planned() || *cause == Cause::UnderWay;
        let cost = usize::from(*cause != Cause::UnderWay && !is_disrupted(machine, None, false));
        if cause.is_voluntary() {
            let hold = (limits.standstill.as_ref())
                .or(closed.as_ref().filter(|_| cause.is_planned()))
                .or(outage.as_ref().filter(|_| cause.waits_out_an_outage()));
            hold.cloned().or(protection.clone().map(Hold::Protected)).map_or(Ok(()), Err)?;
            if is_unverified && canary_room == 0 {
                return Err(Hold::Canary);
            } else if cost > budget {
                let limit = limits.grant.limit.clone();
                return Err(limit.map_or(Hold::Successor, |(policy, size)| Hold::Budget { policy, size }));
            }
            budget -= cost;
        }
        canary_room = canary_room.saturating_sub(is_unverified.into());
        Ok(())
    };
    let permits: Vec<_> = asked.iter().map(&mut permit).collect();

    // One that is to be replaced and does not serve holds its place: its siblings' successors need not wait for it.
    let is_replaced = |it: &Request| it.cause.is_voluntary() || it.cause == Cause::Requested;
    let is_idle = |it: &Request| !pool.is_serving(it.machine) && it.cause != Cause::InPlaceUpdate;
    let mut idle = asked.iter().zip(&permits).filter(|(it, ok)| ok.is_ok() && is_replaced(it) && is_idle(it)).count();
    let mut serving = pool.serving();
    let answer = |(request, permit): (&Request, Result<(), Hold>)| {
        permit?;
        let least = limits.least(request.cause);
        match (is_idle(request), is_replaced(request)) {
            (true, false) => {}
            (true, true) if serving + idle > least => idle -= 1,
            (false, _) if serving > least || least == 0 => serving = serving.saturating_sub(1),
            _ => return Err(Hold::Availability),
        }
        outage.clone().filter(|_| request.cause.waits_out_an_outage()).map_or(Ok(()), Err)
    };
    asked.iter().zip(permits).map(answer).collect()
}

/// Whether a Machine may be given up: not in an outage, and for only so many repairs at a time.
pub(crate) fn admit_failure(pool: &PoolHealth, limits: &Limits, failure: Failure, now: Timestamp) -> Result<(), Wait> {
    limits.outage_hold(pool.outage, now).map_or(Ok(()), Err)?;
    let turn = match (&pool.max_repairs, &pool.in_repair) {
        (Some((most, policy)), _) if *most != 1 => {
            (pool.repairs() >= *most).then(|| Wait::new(WaitCode::MaxRepairs).about(policy))
        }
        // The order only spares writes. Whoever finds the way free may go, so a Machine that is stuck holds up no other.
        _ if pool.repairs() > 0 && pool.is_behind_others => Some(Wait::new(WaitCode::EarlierRepairs)),
        (_, Some(other)) => Some(Wait::new(WaitCode::Repair).about(other)),
        (_, None) => (pool.lacking > 0).then(|| Wait::new(WaitCode::Replacement)),
    };
    turn.filter(|_| failure == Failure::Unhealthy).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Cause::*, WaitCode::*, *};
    use crate::{
        fixtures::{at, machine, parse, with},
        kit::Observed,
        model::{membership::PoolObjects, pool_health::Tally},
    };

    #[test]
    fn each_cause_waits_for_its_own_limits() {
        let (calm, outage) =
            (["Running", "Running", "Unknown", "Unknown"], ["Running", "Unknown", "Unknown", "Unknown"]);
        for (phases, asked, want) in [
            (calm, vec![(0, Surplus), (1, Cause::InPlaceUpdate), (2, Surplus)], vec![None, Some("Successor"), None]),
            (calm, vec![(0, UnderWay), (1, Surplus), (1, Autoscaler)], vec![None, Some("Successor"), None]),
            (outage, vec![(3, Surplus)], vec![None]),
            (outage, vec![(1, AutoscalerSurplus), (0, Autoscaler)], vec![Some("Outage"); 2]),
        ] {
            let machines =
                phases.map(|phase| with(&machine(), json!({ "status": { "currentStatus": { "phase": phase } } })));
            let (mut objects, settings) = (PoolObjects::default(), Settings::default());
            objects.add(
                &Observed::Parsed(parse::<mcm_api::MachineSet>(json!({})).into()),
                &machines.clone().map(Observed::from),
            );
            let requests: Vec<_> = asked.iter().map(|&(index, cause)| Request::new(&machines[index], cause)).collect();
            let limits = Limits { min_available: 1, ..Limits::new(&settings) };
            let answers = admit(&PoolState::new(&objects, &settings, at(0)), &limits, &requests, at(0));
            assert_eq!(Vec::from_iter(answers.into_iter().map(|it| Some(it.err()?.reason()))), want, "{asked:?}");
        }
    }

    #[test]
    fn a_failure_waits_for_an_outage_and_a_repair_for_its_turn_too() {
        for (phases, is_behind_others, want) in [
            (["Running", "Running", "Unknown", "Unknown"], false, [None, None]),
            (["Running", "Running", "Unknown", "Unknown"], true, [None, None]),
            (["Running", "Failed", "Unknown", "Unknown"], false, [Some(Repair), None]),
            (["Running", "Failed", "Unknown", "Unknown"], true, [Some(EarlierRepairs), None]),
            (["Running", "Unknown", "Unknown", "Unknown"], true, [Some(WaitCode::Outage); 2]),
        ] {
            let (mut tally, settings) = (Tally::default(), Settings::default());
            for phase in phases {
                let machine = with(&machine(), json!({ "status": { "currentStatus": { "phase": phase } } }));
                tally.add(&machine.into(), false, &settings);
            }
            let mut pool = PoolHealth::new(&[&tally], &settings, at(0));
            pool.is_behind_others = is_behind_others;
            let answer = |failure| Some(admit_failure(&pool, &Limits::new(&settings), failure, at(0)).err()?.code);
            assert_eq!([Failure::Unhealthy, Failure::NeverJoined].map(answer), want, "{phases:?}");
        }
    }
}
