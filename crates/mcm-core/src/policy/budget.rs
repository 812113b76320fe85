//! One budget over many pools, and whose turn it is.
//!
//! What is disrupted is counted from the objects, so the limit holds across a restart. Only the order of the pools is
//! in memory.

use std::{collections::BTreeMap, sync::Arc};

use mcm_api::{
    Machine, MachineDeployment, Metadata, Phase,
    keys::label::{UPDATE_CANDIDATE, UPDATE_SELECTED},
};

use super::{
    terms::Terms,
    validate::{Amount, Policy},
};
use crate::{kit::Observed, view::Node};

/// Whether the Node's in-place update has been allowed to begin.
pub(crate) fn is_selected_for_update(node: &Node) -> bool {
    node.label(UPDATE_SELECTED).is_some() && node.label(UPDATE_CANDIDATE).is_some()
}

/// Whether the Machine counts against a budget. One that cannot be read may be in any phase.
pub(crate) fn is_disrupted(machine: &Machine, node: Option<&Node>, is_unreadable: bool) -> bool {
    use Phase::*;
    machine.is_deleting()
        || is_unreadable
        || matches!(machine.phase(), Unknown | Failed | InPlaceUpdating | InPlaceUpdateSuccessful | InPlaceUpdateFailed)
        || node.is_some_and(is_selected_for_update)
}

/// How many of these Machines count against a budget.
pub fn count_disrupted(machines: &[Observed<Machine>], node_of: impl Fn(&Machine) -> Option<Arc<Node>>) -> usize {
    let counts = |observed: &&Observed<Machine>| {
        let machine = observed.or_empty();
        is_disrupted(&machine, node_of(&machine).as_deref(), observed.error().is_some())
    };
    machines.iter().filter(counts).count()
}

/// What one pool has of its budgets, and what it could use.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Demand {
    /// The names of its policies.
    pub policies: Vec<String>,
    /// Its replicas, which a percentage refers to.
    pub replicas: usize,
    /// How many of its Machines are disrupted.
    pub disrupted: usize,
    /// How many more it would disrupt, now or as soon as their successors serve.
    pub wanted: usize,
    /// How many of those have a successor already.
    pub surged: usize,
}

impl Demand {
    /// That of a pool which would disrupt no more.
    pub fn new(terms: &Terms, deployment: &MachineDeployment, disrupted: usize) -> Self {
        let (policies, replicas) = (terms.names().map(Into::into).collect(), deployment.spec.replicas);
        Self { policies, replicas: replicas.try_into().unwrap_or(0), disrupted, wanted: 0, surged: 0 }
    }
}

/// How many more Machines a pool may disrupt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Grant {
    /// That number.
    pub machines: usize,
    /// The policy whose budget keeps the pool from having more, and the size of that budget.
    pub limit: Option<(String, usize)>,
}

impl Grant {
    /// That of a pool under no budget.
    pub const UNLIMITED: Self = Self { machines: usize::MAX, limit: None };
}

#[derive(Clone, Debug)]
struct Entry {
    demand: Demand,
    /// The lowest is served first.
    place: u64,
    grant: Grant,
}

/// The budgets of one namespace, shared out among its pools.
#[derive(Clone, Debug, Default)]
pub struct Budgets {
    limits: BTreeMap<String, Amount>,
    pools: BTreeMap<String, Entry>,
    last_place: u64,
}

/// A budget's size, and how much of it is left.
type Room = (usize, usize);

impl Budgets {
    /// Takes in the policies, and the demands of some pools. `None` is a pool that is gone, or under no policy.
    /// Gives the pools whose grant has changed.
    pub fn update(
        &mut self,
        policies: &[Policy],
        demands: impl IntoIterator<Item = (String, Option<Demand>)>,
    ) -> Vec<String> {
        let limits = policies.iter().filter_map(|it| Some((it.name().to_owned(), it.max_disrupted()?.clone())));
        let mut has_changed = std::mem::replace(&mut self.limits, limits.collect()) != self.limits;
        for (pool, demand) in demands {
            has_changed |= self.demand(&pool) != demand.as_ref();
            match demand {
                Some(demand) => self.note(pool, demand),
                None => drop(self.pools.remove(&pool)),
            }
        }
        if has_changed { self.share_out() } else { Vec::new() }
    }

    fn note(&mut self, pool: String, demand: Demand) {
        let old = self.pools.remove(&pool);
        // A pool joins the end of the queue when it begins to wait, and again with each Machine that it gives up.
        let keeps_place = |old: &&Entry| old.demand.wanted > 0 && demand.disrupted <= old.demand.disrupted;
        self.last_place += 1;
        let place = old.as_ref().filter(keeps_place).map_or(self.last_place, |old| old.place);
        self.pools.insert(pool, Entry { demand, place, grant: old.map_or(Grant::UNLIMITED, |old| old.grant) });
    }

    /// The pool's last demand.
    pub fn demand(&self, pool: &str) -> Option<&Demand> {
        self.pools.get(pool).map(|entry| &entry.demand)
    }

    /// The pool's share.
    pub fn grant(&self, pool: &str) -> Grant {
        self.pools.get(pool).map_or(Grant::UNLIMITED, |entry| entry.grant.clone())
    }

    /// Those that have paid for a successor come first. Then each gets one in turn.
    fn share_out(&mut self) -> Vec<String> {
        let room = |(name, amount): (&String, &Amount)| {
            let demands = || self.pools.values().map(|it| &it.demand).filter(|it| it.policies.contains(name));
            let size = amount.of(demands().map(|it| it.replicas).sum());
            (name.clone(), (size, size.saturating_sub(demands().map(|it| it.disrupted).sum())))
        };
        let mut rooms: BTreeMap<String, Room> = self.limits.iter().map(room).collect();
        let full: Vec<_> = rooms.iter().filter(|(_, (_, left))| *left == 0).map(|(name, _)| name.clone()).collect();
        let mut queue: Vec<_> = self.pools.iter_mut().map(|(name, entry)| (name, entry, 0)).collect();
        queue.sort_by_key(|(_, entry, _)| entry.place);
        for goal in [|it: &Demand| it.surged.min(it.wanted), |it: &Demand| it.wanted] {
            let mut unserved: Vec<_> = queue.iter_mut().collect();
            while !unserved.is_empty() {
                unserved.retain_mut(|(_, entry, given)| {
                    let is_served = *given < goal(&entry.demand) && take_one(&mut rooms, &entry.demand.policies);
                    *given += usize::from(is_served);
                    is_served
                });
            }
        }
        let mut changed = Vec::new();
        for (name, entry, machines) in queue {
            let own = entry.demand.policies.iter().filter_map(|policy| Some((policy, *rooms.get(policy)?)));
            let tightest = own.min_by_key(|(policy, (_, left))| (*left, !full.contains(policy)));
            let grant = tightest.map_or(Grant::UNLIMITED, |(policy, (size, _))| {
                let is_limited = machines < entry.demand.wanted || full.contains(policy);
                Grant { machines, limit: is_limited.then(|| (policy.clone(), size)) }
            });
            let old = std::mem::replace(&mut entry.grant, grant);
            changed.extend((old != entry.grant && entry.demand.wanted > 0).then(|| name.clone()));
        }
        changed
    }
}

/// Takes one from each of these budgets, if each has one.
fn take_one(rooms: &mut BTreeMap<String, Room>, policies: &[String]) -> bool {
    let has_room = policies.iter().all(|policy| rooms.get(policy).is_none_or(|(_, left)| *left > 0));
    for policy in policies.iter().filter(|_| has_room) {
        rooms.entry(policy.clone()).and_modify(|(_, left)| *left -= 1);
    }
    has_room
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::policy;

    fn demand(policies: &str, [disrupted, wanted, surged]: [usize; 3]) -> Option<Demand> {
        Some(Demand { policies: policies.chars().map(Into::into).collect(), replicas: 7, disrupted, wanted, surged })
    }

    #[test]
    fn what_is_left_goes_to_those_with_a_successor_and_then_round() {
        for (limit, demands, want) in [
            (json!(3), [[0, 5, 0], [0, 5, 0], [0, 0, 0]], [2, 1, 0]),
            (json!(3), [[0, 5, 0], [0, 5, 0], [2, 0, 0]], [1, 0, 0]),
            (json!(2), [[0, 5, 0], [0, 5, 0], [0, 5, 2]], [0, 0, 2]),
            (json!(1), [[0, 5, 0], [0, 5, 1], [4, 0, 0]], [0, 0, 0]),
            (json!("10%"), [[0, 5, 0], [0, 5, 0], [0, 5, 0]], [1, 1, 1]),
            (json!(0), [[0, 5, 1], [0, 0, 0], [0, 0, 0]], [0, 0, 0]),
        ] {
            let (mut budgets, pools) = (Budgets::default(), ["x", "y", "z"]);
            let all = pools.iter().zip(demands).map(|(pool, figures)| (pool.to_string(), demand("a", figures)));
            budgets.update(&[policy("a", json!({ "maxDisrupted": limit }))], all);
            assert_eq!(pools.map(|pool| budgets.grant(pool).machines), want, "{limit} {demands:?}");
        }
    }

    #[test]
    fn pools_take_turns_and_each_hears_of_its_own() {
        let (mut budgets, policies) = (Budgets::default(), [policy("a", json!({ "maxDisrupted": 1 }))]);
        let mut tell = |pool: &str, figures| budgets.update(&policies, [(pool.into(), demand("a", figures))]);
        ["x", "y", "z"].into_iter().for_each(|pool| drop(tell(pool, [0, 9, 0])));
        for (pool, next) in [("x", "y"), ("y", "z"), ("z", "x"), ("x", "y")] {
            tell(pool, [1, 9, 0]);
            assert_eq!(tell(pool, [0, 9, 0]), [next]);
        }
    }

    proptest! {
        #[test]
        fn no_budget_is_overdrawn_and_none_lies_idle(
            limits in [0..6_usize, 0..6_usize],
            demands in prop::collection::vec(("a|b|ab", [0..2_usize, 0..4_usize, 0..3_usize]), 1..6),
        ) {
            let policies = [("a", limits[0]), ("b", limits[1])].map(|(name, it)| policy(name, json!({ "maxDisrupted": it })));
            let mut budgets = Budgets::default();
            for (pool, (own, figures)) in demands.iter().enumerate() {
                budgets.update(&policies, [(pool.to_string(), demand(own, *figures))]);
            }
            let given = |pool: usize| budgets.grant(&pool.to_string()).machines;
            let mut full = String::new();
            for (name, limit) in ['a', 'b'].into_iter().zip(limits) {
                let own = || demands.iter().enumerate().filter(|(_, (own, _))| own.contains(name));
                let disrupted: usize = own().map(|(_, (_, figures))| figures[0]).sum();
                let granted: usize = own().map(|(pool, _)| given(pool)).sum();
                prop_assert!(granted <= limit.saturating_sub(disrupted));
                full.extend((disrupted + granted >= limit).then_some(name));
            }
            for (pool, (own, [_, wanted, _])) in demands.iter().enumerate() {
                prop_assert!(given(pool) == *wanted || own.contains(|name| full.contains(name)));
            }
        }
    }
}
