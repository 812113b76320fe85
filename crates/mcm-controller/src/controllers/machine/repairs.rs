//! The health of each pool, and the Machines that wait on it.
//!
//! A change in a pool wakes only the first Machine in line for a repair. All are woken when an outage begins or ends.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::label::POOL};
use mcm_core::{
    model::pool_health::{PoolHealth, Tally},
    settings::Settings,
};

use crate::cluster::{Caches, Change, index};

/// Everything is kept by [group](group_of).
#[derive(Default)]
pub(super) struct Repairs {
    tallies: BTreeMap<String, Tally>,
    waiting: BTreeMap<String, Waiting>,
    last_place: u64,
}

/// The Machines whose fate depends on their pool.
#[derive(Default)]
struct Waiting {
    /// By name, with its place in `line` if it has one.
    all: BTreeMap<String, Option<u64>>,
    /// Those that wait only for another repair.
    line: BTreeMap<u64, String>,
}

impl Waiting {
    fn first(&self) -> Option<&String> {
        self.line.values().next()
    }
}

/// Names the Machines of one set, or those that have none and share a `name` label, or else this one alone.
fn group_of(machine: &Machine) -> String {
    match (machine.controller(), machine.label(POOL)) {
        (Some(set), _) => set.uid.clone(),
        (None, Some(name)) => format!("{POOL}={name}"),
        (None, None) => machine.id().into(),
    }
}

/// The groups that make up the Machine's pool.
fn pool_of(machine: &Machine, caches: &Caches) -> Vec<String> {
    match caches.set_of(machine).as_ref().and_then(Metadata::controller) {
        Some(deployment) => sets_of(&deployment.uid, caches),
        None => vec![group_of(machine)],
    }
}

/// The groups of the deployment with this UID.
pub(super) fn sets_of(deployment: &str, caches: &Caches) -> Vec<String> {
    caches.sets.with((index::OWNER, deployment)).iter().map(|set| set.id().into()).collect()
}

impl Repairs {
    /// The Machine's pool, as it finds that.
    pub fn health(&self, machine: &Machine, caches: &Caches, settings: &Settings, now: Timestamp) -> PoolHealth {
        let (group, mut health) = (group_of(machine), self.sum(&pool_of(machine, caches), settings, now));
        if let Some((set, tally)) = caches.set_of(machine).zip(self.tallies.get(&group)) {
            let deployment = caches.deployment_of(&set).map(|deployment| deployment.or_empty());
            health = health.in_set(&set.or_empty(), tally, deployment.as_deref());
            let terms = deployment.as_deref().and_then(|deployment| caches.terms_of(deployment));
            let replicas = deployment.map_or(0, |it| it.spec.replicas.try_into().unwrap_or(0));
            health.max_repairs = terms.and_then(|it| it.max_repairs(replicas).map(|(most, by)| (most, by.into())));
        }
        let first = self.waiting.get(&group).and_then(Waiting::first);
        health.is_behind_others = first.is_some_and(|first| first != machine.name());
        health
    }

    fn sum(&self, groups: &[String], settings: &Settings, now: Timestamp) -> PoolHealth {
        PoolHealth::new(&Vec::from_iter(groups.iter().filter_map(|group| self.tallies.get(group))), settings, now)
    }

    /// Counts a change. Gives the Machines that it may concern.
    pub fn apply(
        &mut self,
        change: &Change<Machine>,
        caches: &Caches,
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<String> {
        let mut pools: Vec<_> =
            change.versions().filter(|_| !self.waiting.is_empty()).map(|machine| pool_of(machine, caches)).collect();
        pools.dedup();
        let before: Vec<_> = pools.iter().map(|groups| self.sum(groups, settings, now)).collect();
        let [was_unreadable, is_unreadable] = change.unreadable;
        if let Some(old) = &change.old {
            let group = group_of(old);
            if let Some(tally) = self.tallies.get_mut(&group) {
                tally.remove(old, was_unreadable);
                tally.is_empty().then(|| self.tallies.remove(&group));
            }
            if change.touches(|machine| (machine.id(), group_of(machine))) {
                self.note(old, Interest::None);
            }
        }
        if let Some(new) = &change.new {
            self.tallies.entry(group_of(new)).or_default().add(new, is_unreadable, settings);
        }
        let mut concerned = Vec::new();
        for (groups, before) in pools.iter().zip(before) {
            let after = self.sum(groups, settings, now);
            if !after.has_same_outage(&before) {
                concerned.extend(self.all_waiting(groups));
            } else if after != before || change.is_edit() {
                concerned.extend(self.firsts(groups));
            }
        }
        concerned
    }

    /// Records what the Machine waits for. Gives the one that has thereby become the first in line.
    pub fn note(&mut self, machine: &Machine, interest: Interest) -> Option<String> {
        if interest == Interest::None && self.waiting.is_empty() {
            return None;
        }
        let (group, name) = (group_of(machine), machine.name());
        let waiting = self.waiting.entry(group.clone()).or_default();
        let was_first = waiting.first().is_some_and(|first| first == name);
        let old_place = waiting.all.remove(name).flatten();
        old_place.iter().for_each(|place| drop(waiting.line.remove(place)));
        self.last_place += 1;
        let place = match interest {
            Interest::None | Interest::Outage => None,
            Interest::Undecided => old_place,
            Interest::Repair => old_place.or(Some(self.last_place)),
        };
        waiting.line.extend(place.map(|place| (place, name.to_owned())));
        waiting.all.extend((interest != Interest::None).then(|| (name.to_owned(), place)));
        let next = waiting.first().filter(|first| was_first && *first != name).cloned();
        waiting.all.is_empty().then(|| self.waiting.remove(&group));
        next
    }

    /// The first in the line of each of these groups.
    pub fn firsts(&self, groups: &[String]) -> Vec<String> {
        groups.iter().filter_map(|group| self.waiting.get(group)?.first()).cloned().collect()
    }

    /// The first in every line.
    pub fn all_firsts(&self) -> Vec<String> {
        self.waiting.values().filter_map(Waiting::first).cloned().collect()
    }

    pub fn all_waiting(&self, groups: &[String]) -> Vec<String> {
        groups.iter().filter_map(|group| self.waiting.get(group)).flat_map(|it| it.all.keys()).cloned().collect()
    }
}

/// What a Machine needs to hear of its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interest {
    None,
    /// That an outage has begun or ended.
    Outage,
    /// Also that its repair may begin.
    Repair,
    /// Its reconcile has not ended. It keeps its place, so that the next does not try at the same time.
    Undecided,
}
