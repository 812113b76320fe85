//! A pool in numbers.

use std::{ops::Deref, sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, Phase, StrategyType};

use super::{Member, Seen, bounds::Bounds, is_orphaning, overshoot, same_template, validate};
use crate::{
    lifecycle, preserve,
    time::{Wake, after},
    validate::Invalid,
};

/// One set in numbers.
#[derive(Clone, Debug)]
pub(super) struct Count<'a> {
    pub member: &'a Member,
    pub set: &'a Arc<MachineSet>,
    /// Its `spec.replicas`, or none if it is being deleted.
    pub wanted: usize,
    /// Its Machines that are not being deleted.
    pub live: Vec<&'a Arc<Machine>>,
    /// How many of those have been Running for `minReadySeconds`.
    pub serving: usize,
    pub problem: Option<Invalid>,
}

impl Count<'_> {
    pub fn name(&self) -> String {
        self.set.name().to_owned()
    }

    pub fn total(&self) -> usize {
        self.member.machines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.wanted == 0 && self.total() == 0
    }

    /// How many Machines it has or is about to have, terminating ones included.
    pub fn footprint(&self) -> usize {
        self.total() + self.wanted.saturating_sub(self.live.len())
    }
}

/// What was seen, with the figures that most decisions need.
pub(super) struct Census<'a> {
    seen: &'a Seen<'a>,
    /// The oldest first.
    pub sets: Vec<Count<'a>>,
    current: Option<usize>,
    /// `None` without a deployment.
    pub bounds: Option<Result<Bounds, Invalid>>,
}

impl<'a> Deref for Census<'a> {
    type Target = Seen<'a>;

    fn deref(&self) -> &Seen<'a> {
        self.seen
    }
}

impl<'a> Census<'a> {
    pub fn take(seen: &'a Seen<'a>) -> Self {
        let bounds = seen.deployment.map(|deployment| validate::deployment(deployment, seen.settings));
        let mut census = Self { seen, sets: Vec::new(), current: None, bounds };
        let count = |member: &'a Member| {
            let set = &member.set;
            let live: Vec<_> = member.machines.iter().filter(|machine| !machine.is_deleting()).collect();
            let wanted = if set.is_deleting() { 0 } else { set.spec.replicas.try_into().unwrap_or(0) };
            let serving = live.iter().filter(|machine| census.is_serving(machine)).count();
            let keeps_machines =
                || if seen.deployment.is_none() { validate::keeps_machines(set, &live) } else { Ok(()) };
            let problem = validate::set(set).and_then(|()| keeps_machines()).err();
            Count { member, set, wanted, live, serving, problem }
        };
        let mut sets: Vec<_> = seen.members.iter().map(count).collect();
        sets.sort_by_key(|count| (count.set.created_at(), count.set.name()));
        // A set that is being deleted gets a successor, unless that would fail to adopt its Machines.
        let is_current = |count: &Count, deployment: &MachineDeployment| {
            let is_dying = count.set.is_deleting() && !is_orphaning(&**count.set) && count.total() > 0;
            !is_dying && same_template(&count.set.spec.template, &deployment.spec.template)
        };
        let candidates =
            || sets.iter().enumerate().filter(|(_, count)| seen.deployment.is_some_and(|it| is_current(count, it)));
        // Sets that are restored together lose their ages. Of equal ones, a set in use comes first.
        census.current =
            candidates().min_by_key(|(_, count)| (count.set.is_deleting(), count.is_empty())).map(|(index, _)| index);
        census.sets = sets;
        census
    }

    /// The set with the deployment's template.
    pub fn current(&self) -> Option<&Count<'a>> {
        self.sets.get(self.current?)
    }

    pub fn is_current(&self, count: &Count) -> bool {
        self.current().is_some_and(|current| Arc::ptr_eq(current.set, count.set))
    }

    pub fn old(&self) -> impl Iterator<Item = &Count<'a>> {
        self.sets.iter().filter(|count| !self.is_current(count))
    }

    /// Whether Machines of an earlier template remain.
    pub fn is_rolling(&self) -> bool {
        self.deployment.is_some() && self.old().any(|old| !old.is_empty())
    }

    pub fn uses(&self, strategy: StrategyType) -> bool {
        self.deployment.is_some_and(|deployment| deployment.spec.strategy.kind == strategy)
    }

    /// The deployment and its bounds, if it is valid and there to stay.
    pub fn steered(&self) -> Option<(&'a Arc<MachineDeployment>, Bounds)> {
        let bounds = *self.bounds.as_ref()?.as_ref().ok()?;
        Some((self.seen.deployment.filter(|it| self.duties.deployments && !it.is_deleting())?, bounds))
    }

    pub fn total(&self) -> usize {
        self.sets.iter().map(Count::total).sum()
    }

    pub fn live(&self) -> impl Iterator<Item = &'a Arc<Machine>> {
        self.sets.iter().flat_map(|count| count.live.iter().copied())
    }

    pub fn serving(&self) -> usize {
        self.sets.iter().map(|count| count.serving).sum()
    }

    /// From when the Machine counts as serving, if it stays as it is.
    pub fn serves_from(&self, machine: &Machine) -> Option<Timestamp> {
        let asked = self.deployment.filter(|_| self.settings.honors_min_ready).map(|it| it.spec.min_ready_seconds);
        is_available(machine).then(|| match asked.and_then(|seconds| u64::try_from(seconds).ok()) {
            None | Some(0) => Timestamp::MIN,
            // The phase's start is stored in whole seconds, rounded down.
            Some(seconds) => after(machine.phase_since(), Duration::from_secs(seconds + 1)),
        })
    }

    pub fn is_serving(&self, machine: &Machine) -> bool {
        self.serves_from(machine).is_some_and(|from| from <= self.now)
    }

    /// When the hold of the pool's outage ends, while there is one.
    pub fn outage_ends(&self) -> Option<Timestamp> {
        lifecycle::held_until(self.live().map(Arc::as_ref), self.settings, self.now)
    }

    /// When time alone changes a figure.
    pub fn wake(&self) -> Wake {
        let maturing = self.live().filter(|_| self.is_rolling()).filter_map(|machine| self.serves_from(machine));
        let expiries = self.live().filter_map(|machine| preserve::expiry(machine));
        let overshooting = self.sets.iter().filter(|count| overshoot::is_over(self, count));
        let checks = overshooting.map(|count| self.memory.next_check(count.member, self));
        Wake::earliest(maturing.chain(expiries).chain(checks).chain(self.outage_ends()), self.now)
    }
}

pub(super) fn is_available(machine: &Machine) -> bool {
    !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
}

/// A count as the API stores it.
pub(super) fn stored(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
