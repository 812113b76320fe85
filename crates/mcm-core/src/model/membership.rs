//! What a pool is, and how it stands.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{
    Machine, MachineDeployment, MachineSet, Metadata, StrategyType,
    keys::{annotation::DESIRED_REPLICAS, label::POOL},
};

use super::{
    bounds::Bounds,
    canary::Canary,
    outage::{self, Outage},
    rollout::{current_set, is_available, revision},
    selector::{self, selects_all},
    validate::Invalid,
    validate_pool::{self, keeps_machines, readable},
};
use crate::{
    kit::{Observed, ParseErrors},
    settings::Settings,
    time::after,
};

/// Names a pool: the Machines of a deployment, or else of a set, or else those with a `name` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKey<'a> {
    /// The UID of the sets' controller.
    Deployment(&'a str),
    /// The UID of the Machines' controller.
    Set(&'a str),
    /// The value of the label, on Machines that have no controller.
    Label(&'a str),
}

impl<'a> PoolKey<'a> {
    /// The pool of a Machine that this set controls, if any does. A Machine in none stands alone.
    pub fn of(machine: &'a impl Metadata, set: Option<&'a impl Metadata>) -> Option<Self> {
        match (machine.controller(), set.and_then(Metadata::controller)) {
            (Some(_), Some(deployment)) => Some(Self::Deployment(&deployment.uid)),
            (Some(set), None) => Some(Self::Set(&set.uid)),
            (None, _) => machine.label(POOL).map(Self::Label),
        }
    }
}

/// A set and the Machines that it controls.
#[derive(Clone, Debug)]
pub struct Member {
    /// The set.
    pub set: Arc<MachineSet>,
    /// Its Machines, terminating ones included.
    pub machines: Vec<Arc<Machine>>,
}

/// The objects of a pool.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PoolObjects {
    /// Its deployment, if it has one and that is known.
    pub deployment: Option<Arc<MachineDeployment>>,
    /// Its sets.
    pub members: Vec<Member>,
    /// Which of all these do not parse.
    pub errors: ParseErrors,
}

impl PoolObjects {
    /// Adds a set and its Machines.
    pub fn add(&mut self, set: &Observed<MachineSet>, machines: &[Observed<Machine>]) {
        let machines = machines.iter().map(|machine| self.errors.note(machine)).collect();
        self.members.push(Member { set: self.errors.note(set), machines });
    }

    /// The label selector of a list that finds all of its sets and Machines. An empty one finds everything.
    pub fn selector(&self) -> String {
        let mut sets = self.members.iter().map(|member| &*member.set);
        match (&self.deployment, &self.members[..]) {
            // After an edit of the selector, the earlier sets do not match it.
            (Some(deployment), _) if selects_all(&deployment.spec.selector, &mut sets) => {
                selector::text(&deployment.spec.selector)
            }
            (None, [alone]) => selector::text(&alone.set.spec.selector),
            _ => String::new(),
        }
    }
}

/// One set in numbers.
#[derive(Clone, Debug)]
pub(crate) struct SetState<'a> {
    pub set: &'a Arc<MachineSet>,
    /// Its Machines, terminating ones included.
    pub machines: &'a [Arc<Machine>],
    /// Its `spec.replicas`, or none if it is being deleted.
    pub wanted: usize,
    /// Its Machines that are not being deleted.
    pub live: Vec<&'a Arc<Machine>>,
    /// How many of those have been Running for `minReadySeconds`.
    pub serving: usize,
    pub problem: Option<Invalid>,
}

impl SetState<'_> {
    pub fn name(&self) -> String {
        self.set.name().to_owned()
    }

    pub fn total(&self) -> usize {
        self.machines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.wanted == 0 && self.total() == 0
    }

    /// The deployment's replicas when it was last given its size.
    pub fn sized_for(&self) -> Option<usize> {
        self.set.annotation(DESIRED_REPLICAS)?.parse().ok()
    }

    /// How many Machines it has or is about to have, terminating ones included.
    pub fn footprint(&self) -> usize {
        self.total() + self.wanted.saturating_sub(self.live.len())
    }
}

/// A pool in numbers.
#[derive(Debug)]
pub struct PoolState<'a> {
    pub(crate) deployment: Option<&'a Arc<MachineDeployment>>,
    /// The oldest first.
    pub(crate) sets: Vec<SetState<'a>>,
    current: Option<usize>,
    /// The set with the deployment's template, and the evidence against it, if its canary has failed.
    rejected: Option<(usize, String)>,
    /// `None` without a deployment.
    pub(crate) bounds: Option<Result<Bounds, Invalid>>,
    pub(crate) errors: &'a ParseErrors,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Timestamp,
}

impl<'a> PoolState<'a> {
    /// Counts the pool.
    pub fn new(objects: &'a PoolObjects, settings: &'a Settings, now: Timestamp) -> Self {
        let PoolObjects { deployment, members, errors } = objects;
        let deployment = deployment.as_ref();
        let bounds =
            deployment.map(|it| readable(&**it, errors).and_then(|()| validate_pool::deployment(it, settings)));
        let mut pool =
            Self { deployment, sets: Vec::new(), current: None, rejected: None, bounds, errors, settings, now };
        pool.sets = members.iter().map(|member| pool.count(member)).collect();
        pool.sets.sort_by_key(|member| (member.set.created_at(), member.set.name()));
        let sizes = pool.sets.iter().map(|member| (&**member.set, member.total()));
        let current = deployment.and_then(|deployment| current_set(deployment, sizes));
        pool.current = current.and_then(|set| pool.sets.iter().position(|member| member.set.name() == set.name()));
        pool.go_back_if_rejected();
        pool
    }

    /// After a failed canary, the last good set is the current one, and the pool rolls back to it. Its spec stays.
    fn go_back_if_rejected(&mut self) {
        let Some((index, canary)) = self.current.zip(self.canary()) else { return };
        let Some(evidence) = canary.evidence() else { return };
        let is_usable = |(at, member): &(usize, &SetState)| *at != index && !member.set.is_deleting();
        let usable = self.sets.iter().enumerate().filter(is_usable);
        let good = usable.max_by_key(|(_, it)| (it.set.name() == canary.previous, revision(&**it.set)));
        self.current = good.map(|(at, _)| at).or(self.current);
        self.rejected = Some((index, evidence.into()));
        if let Some(Ok(bounds)) = &mut self.bounds {
            let is_recreated = self.deployment.is_some_and(|it| it.spec.strategy.kind == StrategyType::Recreate);
            bounds.most += usize::from(is_recreated && bounds.replicas > 0);
            bounds.fewest = if bounds.most > bounds.replicas { bounds.replicas } else { bounds.fewest };
        }
    }

    /// The canary of the current set. One that is left from an earlier rollout of that set does not count.
    pub(crate) fn canary(&self) -> Option<Canary> {
        let set = &**self.current().filter(|_| self.rejected.is_none())?.set;
        Canary::of_latest(set, self.sets.iter().map(|member| &**member.set))
    }

    /// The set with the deployment's template and the evidence against it, if its canary has failed.
    pub(crate) fn rejected(&self) -> Option<(&SetState<'a>, &str)> {
        self.rejected.as_ref().map(|(index, evidence)| (&self.sets[*index], evidence.as_str()))
    }

    /// The set with the deployment's template.
    pub(crate) fn latest(&self) -> Option<&SetState<'a>> {
        self.rejected().map(|(member, _)| member).or(self.current())
    }

    fn count(&self, Member { set, machines }: &'a Member) -> SetState<'a> {
        let live: Vec<_> = machines.iter().filter(|machine| !machine.is_deleting()).collect();
        let wanted = if set.is_deleting() { 0 } else { set.spec.replicas.try_into().unwrap_or(0) };
        let serving = live.iter().filter(|machine| self.is_serving(machine)).count();
        let mut checked = readable(&**set, self.errors).and_then(|()| validate_pool::set(set));
        if self.deployment.is_none() {
            checked = checked.and_then(|()| keeps_machines(set, &live));
        }
        SetState { set, machines, wanted, live, serving, problem: checked.err() }
    }

    /// All of its Machines, terminating ones included.
    pub(crate) fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.sets.iter().flat_map(|member| member.machines).map(Arc::as_ref)
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        let mut counts = outage::Counts::default();
        self.machines().for_each(|machine| counts.count(machine, self.errors.of(machine).is_some(), 1));
        outage::of([&counts].into_iter(), self.settings.outage)
    }

    /// The set that new Machines come from: that with the deployment's template, unless its canary has failed.
    pub(crate) fn current(&self) -> Option<&SetState<'a>> {
        self.sets.get(self.current?)
    }

    pub(crate) fn is_current(&self, member: &SetState) -> bool {
        self.current().is_some_and(|current| Arc::ptr_eq(current.set, member.set))
    }

    pub(crate) fn old(&self) -> impl Iterator<Item = &SetState<'a>> {
        self.sets.iter().filter(|member| !self.is_current(member))
    }

    /// Whether Machines of an earlier template remain.
    pub(crate) fn is_rolling(&self) -> bool {
        self.deployment.is_some() && self.old().any(|old| !old.is_empty())
    }

    /// A failed canary is replaced, whatever the strategy: nothing can be asked of the template that it has.
    pub(crate) fn uses(&self, strategy: StrategyType) -> bool {
        match self.rejected {
            Some(_) => strategy == StrategyType::RollingUpdate,
            None => self.deployment.is_some_and(|deployment| deployment.spec.strategy.kind == strategy),
        }
    }

    pub(crate) fn total(&self) -> usize {
        self.sets.iter().map(SetState::total).sum()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &'a Arc<Machine>> {
        self.sets.iter().flat_map(|member| member.live.iter().copied())
    }

    pub(crate) fn serving(&self) -> usize {
        self.sets.iter().map(|member| member.serving).sum()
    }

    /// From when the Machine counts as serving, if it stays as it is.
    pub(crate) fn serves_from(&self, machine: &Machine) -> Option<Timestamp> {
        let asked = self.deployment.filter(|_| self.settings.honors_min_ready).map(|it| it.spec.min_ready_seconds);
        is_available(machine).then(|| match asked.and_then(|seconds| u64::try_from(seconds).ok()) {
            None | Some(0) => Timestamp::MIN,
            // The phase's start is stored in whole seconds, rounded down.
            Some(seconds) => after(machine.phase_since(), Duration::from_secs(seconds + 1)),
        })
    }

    pub(crate) fn is_serving(&self, machine: &Machine) -> bool {
        self.serves_from(machine).is_some_and(|from| from <= self.now)
    }
}

/// A count as the API stores it.
pub(crate) fn stored(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
