//! The pods under each budget, how many there are meant to be, and the changes that make room among them.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcm_api::Metadata;

use super::{
    finding::{Change, Limit},
    scalable::Scalable,
    snapshot::Snapshot,
};
use crate::{
    drain::{Cause, diagnose},
    kit::amount::{Round, resolve},
    view::{Name, Pdb, Pod},
};

/// `minAvailable: 99%` is the last to allow an eviction, at this many replicas.
const MOST_ADDED_REPLICAS: i32 = 100;

/// The outermost known controller of some pods.
#[derive(Clone, Copy)]
struct Owner<'a> {
    kind: &'a str,
    uid: &'a str,
    object: &'a Scalable,
}

impl Scalable {
    fn controller(&self) -> Option<(&str, &str)> {
        let owner = self.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        Some((&owner.kind, &owner.uid))
    }
}

/// Who controls which pods.
struct Owners<'a> {
    by_uid: BTreeMap<&'a str, &'a Scalable>,
    live_pods: BTreeMap<&'a str, i32>,
}

impl<'a> Owners<'a> {
    fn new(snapshot: &Snapshot<'a>) -> Self {
        let by_uid = snapshot.scalables.iter().filter_map(|it| Some((it.metadata.uid.as_deref()?, it))).collect();
        let mut owners = Self { by_uid, live_pods: BTreeMap::new() };
        for pod in snapshot.pods.iter().filter(|pod| is_live(pod)) {
            if let Some(owner) = owners.of(pod) {
                *owners.live_pods.entry(owner.uid).or_default() += 1;
            }
        }
        owners
    }

    fn of(&self, pod: &'a Pod) -> Option<Owner<'a>> {
        let find = |(kind, uid)| Some(Owner { kind, uid, object: self.by_uid.get(uid)? });
        let direct = pod.controller().and_then(|owner| find((&owner.kind, &owner.uid)))?;
        Some(direct.object.controller().and_then(find).unwrap_or(direct))
    }
}

/// Every budget with its pods.
pub(super) struct Coverages<'a> {
    by_name: BTreeMap<Name, Coverage<'a>>,
    by_pod: BTreeMap<(&'a str, &'a str), Vec<Name>>,
}

impl<'a> Coverages<'a> {
    pub fn of(snapshot: &Snapshot<'a>) -> Self {
        let owners = Owners::new(snapshot);
        let mut by_namespace = BTreeMap::<_, Vec<&Pod>>::new();
        snapshot.pods.iter().for_each(|pod| by_namespace.entry(pod.namespace_name()).or_default().push(pod));

        let (mut by_name, mut by_pod) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for budget in snapshot.budgets {
            let neighbours = by_namespace.get(budget.namespace_name()).into_iter().flatten().copied();
            let coverage = Coverage::new(budget, neighbours.filter(|pod| is_live(pod) && budget.selects(pod)), &owners);
            for pod in &coverage.pods {
                by_pod.entry((pod.namespace_name(), pod.name())).or_default().push(coverage.name());
            }
            by_name.insert(coverage.name(), coverage);
        }
        Self { by_name, by_pod }
    }

    pub fn get(&self, budget: &Name) -> Option<&Coverage<'a>> {
        self.by_name.get(budget)
    }

    pub fn selecting(&self, pod: &'a Pod) -> Vec<&Coverage<'a>> {
        let names = self.by_pod.get(&(pod.namespace_name(), pod.name()));
        names.into_iter().flatten().filter_map(|name| self.get(name)).collect()
    }
}

/// One budget with its pods.
pub(super) struct Coverage<'a> {
    pub budget: Arc<Pdb>,
    /// How many pods it will select once their workloads have settled.
    pub population: i32,
    pods: Vec<&'a Pod>,
    /// Whether it selects just a part of some workload.
    is_partial: bool,
    /// Whether its pods are all the replicas of their controllers, which is what `maxUnavailable` counts from.
    is_scalable: bool,
    /// The workload, if there is just one and the budget selects all of it.
    sole_owner: Option<Owner<'a>>,
}

impl<'a> Coverage<'a> {
    fn new(budget: &Pdb, pods: impl Iterator<Item = &'a Pod>, owners: &Owners<'a>) -> Self {
        let pods: Vec<_> = pods.collect();
        let mut shares = BTreeMap::<&str, (Owner, i32)>::new();
        for owner in pods.iter().filter_map(|pod| owners.of(pod)) {
            shares.entry(owner.uid).or_insert((owner, 0)).1 += 1;
        }
        // A budget over just a part of a workload, such as its leader, gains nothing from the other replicas.
        let is_whole = |(owner, selected): &(Owner, i32)| owners.live_pods.get(owner.uid) == Some(selected);
        let settled = shares.values().map(|share| if is_whole(share) { share.0.object.spec.replicas } else { share.1 });
        let unowned = count(pods.iter().filter(|pod| owners.of(pod).is_none()));
        let population = settled.fold(unowned, i32::saturating_add);

        let mut budget = budget.clone();
        if matches!(budget.min_available, Some(IntOrString::Int(_))) {
            // Its status also expects finished pods, which will never be healthy.
            budget.expected = population;
        }
        let sole_owner = shares.values().find(|share| shares.len() == 1 && is_whole(share)).map(|share| share.0);
        let is_partial = !shares.values().all(is_whole);
        let is_scalable = unowned == 0 && !is_partial;
        Self { budget: Arc::new(budget), population, pods, is_partial, is_scalable, sole_owner }
    }

    pub fn name(&self) -> Name {
        Name::of(&*self.budget)
    }

    pub fn diagnose(&self, pod: &Pod) -> Option<Cause> {
        let replicas = (!self.budget.has_percent_minimum()).then_some(self.population);
        // Kubernetes counts from a workload's whole scale, so it may ask more of a part than that has pods.
        let is_out_of_reach = self.is_partial && self.population <= self.budget.desired;
        diagnose(pod, std::slice::from_ref(&self.budget), replicas).map(|cause| match cause {
            Cause::BudgetUsedUp { budget, .. } | Cause::UnreadyPod(budget) if is_out_of_reach => {
                Cause::NoEvictionsAllowed(budget)
            }
            cause => cause,
        })
    }

    pub fn unready(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.pods.iter().filter(|pod| !pod.is_ready).map(|pod| Name::of(*pod)).collect();
        names.sort();
        names
    }

    /// How many pods the budget can spare, if that is too few for these to leave in every order.
    pub fn runs_dry(&self, leaving: &[Arc<Pod>]) -> Option<i32> {
        let spare = self.population.saturating_sub(self.budget.desired).max(0);
        let loses_some = leaving.iter().any(|pod| pod.is_ready && is_bare(pod));
        (self.budget.is_observed && loses_some && room_needed(leaving) > spare).then_some(spare)
    }

    /// The smallest edit that lets these pods leave.
    pub fn loosen(&self, leaving: &[Arc<Pod>]) -> Change {
        let limit = match self.is_scalable {
            true => Limit::MaxUnavailable(1),
            false => Limit::MinAvailable(self.population.saturating_sub(room_needed(leaving)).max(0)),
        };
        let releases_unready = !self.budget.always_lets_unready_go && leaving.iter().any(|pod| !pod.is_ready);
        Change::EditBudget { budget: self.name(), limit: Some(limit), releases_unready }
    }

    pub fn release_unready(&self) -> Change {
        Change::EditBudget { budget: self.name(), limit: None, releases_unready: true }
    }

    /// The scale-up that lets these pods leave, if there is one. An operator would undo that of its workload.
    pub fn scale_up(&self, leaving: &[Arc<Pod>]) -> Option<Change> {
        let is_sound = self.is_scalable && leaving.iter().all(|pod| pod.is_ready);
        let owner = self.sole_owner.filter(|owner| is_sound && owner.object.controller().is_none())?;
        let least = self.budget.min_available.as_ref()?;
        let from = resolve(least, self.population, Round::Up).ok()?.max(self.population);
        let has_room = |replicas: &i32| resolve(least, *replicas, Round::Up).is_ok_and(|least| least < *replicas);
        let replicas = (from..=from.saturating_add(MOST_ADDED_REPLICAS)).find(has_room)?;
        let workload = Name { namespace: self.name().namespace, name: owner.object.metadata.name.clone()? };
        Some(Change::Scale { kind: owner.kind.to_owned(), workload, replicas })
    }
}

/// A pod that nothing recreates keeps its share of a budget. All others can pass through one share in turn.
fn room_needed(leaving: &[Arc<Pod>]) -> i32 {
    let lost = count(leaving.iter().filter(|pod| is_bare(pod)));
    lost.saturating_add(leaving.iter().any(|pod| !is_bare(pod)).into())
}

fn is_live(pod: &Pod) -> bool {
    !pod.is_finished && !pod.is_deleting()
}

pub(super) fn is_bare(pod: &Pod) -> bool {
    pod.controller().is_none()
}

/// Budgets count in `i32`.
pub(super) fn count(items: impl Iterator) -> i32 {
    items.count().try_into().unwrap_or(i32::MAX)
}
