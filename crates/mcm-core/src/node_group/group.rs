//! A node group in numbers, and what keeps it from shrinking.

use std::{collections::BTreeSet, fmt, sync::Arc};

use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, StrategyType, keys::annotation::REPLACE};

use super::{
    member::{Member, State},
    size::Size,
};
use crate::{
    disruption::Limits,
    kit::Observed,
    model::{
        bounds::Bounds,
        creation::is_out_of_capacity,
        membership::{PoolState, stored},
        ownership::Index,
        removal, selector,
    },
    policy::Terms,
};

/// What was observed of a pool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// The pool.
    pub pool: &'a PoolState<'a>,
    /// The policies that select its deployment.
    pub terms: Option<&'a Terms>,
    /// The namespace's sets that have no controller.
    pub unowned_sets: &'a [Arc<MachineSet>],
    /// Its Machines that have none.
    pub unowned: &'a [Arc<Machine>],
}

impl<'a> Snapshot<'a> {
    /// A pool that is alone in its namespace. The other fields are for the caller to set.
    pub fn new(pool: &'a PoolState<'a>) -> Self {
        Self { pool, terms: None, unowned_sets: &[], unowned: &[] }
    }

    /// Whether the pool may have Machines that it does not count, as after a restore.
    fn is_incomplete(&self, deployment: &MachineDeployment) -> bool {
        let selector = selector::parse(&deployment.spec.selector).unwrap_or_default();
        self.pool.sets.iter().any(|set| set.problem.is_some())
            || self.unowned_sets.iter().any(|set| !set.is_deleting() && selector::selects(&selector, &**set))
            || self.unowned.iter().any(|machine| !machine.is_deleting() && selector::selects(&selector, &**machine))
    }
}

/// Why a group gives up no Node for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    Incomplete,
    Outage,
    Surge,
    Replacement,
}

impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Incomplete => "the pool has an invalid set, or has yet to adopt a set or a Machine",
            Self::Outage => "the pool has an outage",
            Self::Surge => "the pool has more Machines than replicas, so another would go as well",
            Self::Replacement => "the pool's Machines are being replaced, and a successor has yet to join",
        })
    }
}

/// A deployment that the autoscaler may resize.
#[derive(Debug)]
pub struct NodeGroup<'a> {
    pub(super) pool: &'a PoolState<'a>,
    pub(super) deployment: &'a Arc<MachineDeployment>,
    pub(super) size: Size,
    pub(super) members: Vec<Member<'a>>,
    pub(super) hold: Option<Hold>,
    /// How many of its replicas no Machine that has joined fills.
    pub(super) open: usize,
    /// By how many of those the replicas can fall without letting a Machine that has joined go.
    pub(super) spare: usize,
}

impl<'a> NodeGroup<'a> {
    /// The pool as a node group, if it [is one](Size::of).
    pub fn new(snapshot: &Snapshot<'a>, index: &impl Index) -> Option<Self> {
        let pool = snapshot.pool;
        let (deployment, bounds) = (pool.deployment?, *pool.bounds.as_ref()?.as_ref().ok()?);
        let size = Size::of(&Observed::Parsed(Arc::clone(deployment)), pool.settings).ok()??;
        let named: BTreeSet<_> = removal::requests(deployment, pool.now).map(|(name, _)| name).collect();
        let members = pool.sets.iter().flat_map(|set| Member::all_of(set, pool, |name| named.contains(name), index));
        let members: Vec<_> = members.collect();

        let open = bounds.replicas.saturating_sub(members.iter().filter(|it| it.holds_place()).count());
        let leeway = leeway(snapshot, bounds, &members);
        let limits = Limits { marks_outages: false, ..Limits::new(pool.settings) };
        let hold = if snapshot.is_incomplete(deployment) {
            Some(Hold::Incomplete)
        } else if limits.outage_hold(pool.outage(), pool.now).is_some() {
            Some(Hold::Outage)
        } else if is_surging(pool, bounds, &members) {
            Some(Hold::Surge)
        } else {
            (leeway > 0 && open > 0).then_some(Hold::Replacement)
        };
        // In an outage even a new Machine's deletion waits, and it may have pods by the end.
        let spare = if matches!(hold, Some(Hold::Incomplete | Hold::Outage)) { 0 } else { open.saturating_sub(leeway) };
        Some(Self { pool, deployment, size, members, hold, open, spare })
    }

    /// Its size, and the limits in its annotations.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The size below which no Node may go now. During a hold that is the present one, so that none is drained in vain.
    pub fn floor(&self) -> i32 {
        if self.hold.is_some() { self.size.min.max(self.size.target) } else { self.size.min }
    }

    /// A line for the autoscaler's log.
    pub fn describe(&self) -> String {
        let Size { min, max, target } = self.size;
        let hold = self.hold.map(|hold| format!("; no Node goes while {hold}")).unwrap_or_default();
        format!("MachineDeployment {} has {target} replicas, of {min} to {max}{hold}", self.deployment.name())
    }

    /// How many of the open replicas have no Machine at all.
    pub(super) fn missing(&self) -> usize {
        self.open.saturating_sub(self.waiting().count())
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.state == State::Waiting)
    }

    /// Whether a Machine that waits may be given up after so many others. A mistake in the class must not empty the pool:
    /// its Machines are what shows the remedy.
    pub(super) fn can_give_up(&self, machine: &Machine, others: usize) -> bool {
        others < self.spare && (is_out_of_capacity(machine) || self.without(others) > self.size.min)
    }

    /// The replicas that are left without so many.
    pub(super) fn without(&self, count: usize) -> i32 {
        self.size.target.saturating_sub(stored(count))
    }
}

/// Whether the pool has Machines beyond its replicas, or its sets have been told to make some.
fn is_surging(pool: &PoolState, bounds: Bounds, members: &[Member]) -> bool {
    // Sets that have yet to follow a scale-down are not surging.
    let sized_for = pool.sets.iter().filter(|set| set.wanted > 0).map(|set| set.sized_for().unwrap_or(set.wanted));
    members.iter().filter(|member| member.state != State::Leaving).count() > bounds.replicas
        || pool.sets.iter().map(|set| set.wanted).sum::<usize>() > sized_for.fold(bounds.replicas, usize::max)
}

/// How far below its replicas the pool may go to replace the Machines that are due. Were the replicas lowered for a
/// successor that fails, the next Machine would go, and so on until none is left.
fn leeway(Snapshot { pool, terms, .. }: &Snapshot, bounds: Bounds, members: &[Member]) -> usize {
    let is_old = |member: &Member| {
        let set = member.machine.controller().map(|set| &*set.uid);
        !pool.uses(StrategyType::Recreate) && pool.current().map(|current| current.set.id()) != set
    };
    let is_due = |Member { machine, link, .. }: &Member| {
        let expiry = terms.and_then(|terms| terms.expiry(machine, link.node()));
        machine.annotation(REPLACE).is_some() || expiry.is_some_and(|at| at <= pool.now)
    };
    // Outside a rollout, a pool that may surge makes each successor first.
    let goes_first = |member: &Member| is_old(member) || bounds.most == bounds.replicas && is_due(member);
    if members.iter().any(|it| it.holds_place() && goes_first(it)) { bounds.replicas - bounds.fewest } else { 0 }
}
