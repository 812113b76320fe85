//! What a repair must know of its pool. It is kept up to date a Machine at a time, so it costs the same in any pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, Phase, keys::label::SCALE_UP_DISABLED};

use super::{
    creation::{is_joining, is_restored},
    health,
    outage::{self, Outage},
    preserve, update,
};
use crate::settings::Settings;

/// The Machines of one set in numbers, or those of a pool that has no set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    machines: isize,
    /// Those that are not being deleted.
    live: isize,
    outage: outage::Counts,
    /// By name: those that are part of a repair, unless they are preserved.
    in_repair: BTreeMap<String, Arc<Machine>>,
    /// The names of those of them that are Failed, and of those that are being deleted. The others are replacements.
    failed: BTreeSet<String>,
    ending: BTreeSet<String>,
}

impl Tally {
    /// Counts a Machine. Of one that is unreadable, only the metadata need be given.
    pub fn add(&mut self, machine: &Arc<Machine>, is_unreadable: bool, settings: &Settings) {
        self.count(machine, is_unreadable, 1);
        if is_in_repair(machine, is_unreadable, settings) {
            self.in_repair.insert(machine.name().into(), Arc::clone(machine));
            if machine.is_deleting() {
                self.ending.insert(machine.name().into());
            } else if *machine.phase() == Phase::Failed {
                self.failed.insert(machine.name().into());
            }
        }
    }

    /// Takes back what [`add`](Self::add) did for this version of the Machine.
    pub fn remove(&mut self, machine: &Machine, is_unreadable: bool) {
        self.count(machine, is_unreadable, -1);
        self.in_repair.remove(machine.name());
        self.failed.remove(machine.name());
        self.ending.remove(machine.name());
    }

    /// Whether it counts no Machine.
    pub fn is_empty(&self) -> bool {
        self.machines == 0
    }

    fn count(&mut self, machine: &Machine, is_unreadable: bool, step: isize) {
        self.machines += step;
        self.live += if machine.is_deleting() { 0 } else { step };
        self.outage.count(machine, is_unreadable, step);
    }
}

/// A repair lasts from a Machine's failure until it is gone and its replacement is Running.
fn is_in_repair(machine: &Machine, is_unreadable: bool, settings: &Settings) -> bool {
    match machine.phase() {
        _ if machine.is_deleting() => {
            let conditions = &machine.status.conditions;
            health::judge(conditions, machine, settings).is_some() || update::is_unfinished(conditions)
        }
        _ if is_unreadable => false,
        Phase::Failed => true,
        // A restored Machine replaces none. It waits for its own turn.
        _ => is_joining(machine) && !is_restored(machine),
    }
}

/// A pool as one of its Machines finds it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolHealth {
    pub(crate) outage: Option<Outage>,
    /// The name of a Machine that is part of a repair.
    pub(crate) in_repair: Option<String>,
    /// How many Machines the Machine's set has yet to replace.
    pub(crate) lacking: usize,
    /// How many Machines of a repair are Failed, are being deleted, and are joining.
    stages: [usize; 3],
    /// How many repairs may run at a time, and the policy that says so. Without one, one may.
    pub max_repairs: Option<(usize, String)>,
    /// Whether other Machines have waited longer for their repair. Only the first names what it waits for, so that a
    /// repair does not rewrite the status of all.
    pub is_behind_others: bool,
    live: isize,
}

impl PoolHealth {
    /// A pool that consists of these parts.
    pub fn new(parts: &[&Tally], settings: &Settings, now: Timestamp) -> Self {
        let is_kept = |machine: &Machine| *machine.phase() == Phase::Failed && preserve::is_preserved(machine, now);
        let first_in_repair = parts.iter().filter_map(|part| part.in_repair.values().find(|it| !is_kept(it)));
        let failed = parts.iter().flat_map(|part| part.failed.iter().filter_map(|name| part.in_repair.get(name)));
        let sum = |number: fn(&Tally) -> usize| parts.iter().map(|part| number(part)).sum();
        let joining = sum(|part| part.in_repair.len() - part.failed.len() - part.ending.len());
        Self {
            stages: [failed.filter(|it| !is_kept(it)).count(), sum(|part| part.ending.len()), joining],
            max_repairs: None,
            outage: outage::of(parts.iter().map(|part| &part.outage), settings.outage),
            in_repair: first_in_repair.map(|machine| machine.name()).min().map(String::from),
            lacking: 0,
            is_behind_others: false,
            live: parts.iter().map(|part| part.live).sum(),
        }
    }

    /// The same pool, for a Machine of this set.
    pub fn in_set(self, set: &MachineSet, tally: &Tally, deployment: Option<&MachineDeployment>) -> Self {
        let lacking = match set.label(SCALE_UP_DISABLED) {
            None if set.is_deleting() => 0,
            None => set.spec.replicas as isize - tally.live,
            // In an in-place update, the new set makes up for the losses of the old.
            Some(_) => deployment.filter(|it| !it.spec.paused).map_or(0, |it| it.spec.replicas as isize - self.live),
        };
        Self { lacking: lacking.try_into().unwrap_or(0), ..self }
    }

    /// How many repairs are under way. A Machine that is being deleted and its replacement are one.
    pub(crate) fn repairs(&self) -> usize {
        let [failed, ending, joining] = self.stages;
        failed + ending.max(joining + self.lacking)
    }

    /// Whether both agree on an outage, and on its mark. All Machines that wait on the pool depend on that.
    pub fn has_same_outage(&self, other: &Self) -> bool {
        self.outage.map(|outage| outage.marked_at) == other.outage.map(|outage| outage.marked_at)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, machine, parse, with};

    fn version() -> impl Strategy<Value = (Arc<Machine>, bool)> {
        let parts = ("[a-f]", "Running|Unknown|Unknown|Failed|Pending", 0..3_i64, prop::option::of(0..3_i64));
        (parts, prop::bool::weighted(0.2), prop::bool::weighted(0.1)).prop_map(
            |((name, phase, since, mark), is_deleting, is_unreadable)| {
                let annotations = json!({ mcm_api::keys::annotation::OUTAGE_SINCE: mark.map(at) });
                let deleted_at = is_deleting.then(|| at(5));
                let metadata = json!({ "name": name, "annotations": annotations, "deletionTimestamp": deleted_at });
                let status = json!({ "currentStatus": { "phase": phase, "lastUpdateTime": at(since) } });
                (Arc::new(with(&machine(), json!({ "metadata": metadata, "status": status }))), is_unreadable)
            },
        )
    }

    proptest! {
        #[test]
        fn following_each_change_gives_what_a_recount_in_any_parts_gives(
            versions in prop::collection::vec(version(), 0..30),
        ) {
            let (settings, mut followed, mut present) = (Settings::default(), Tally::default(), BTreeMap::new());
            for (machine, is_unreadable) in &versions {
                if let Some((old, was_unreadable)) = present.insert(machine.name(), (machine, *is_unreadable)) {
                    followed.remove(old, was_unreadable);
                }
                followed.add(machine, *is_unreadable, &settings);
            }
            let mut halves = [Tally::default(), Tally::default()];
            for (index, (machine, is_unreadable)) in present.values().enumerate() {
                halves[index % 2].add(machine, *is_unreadable, &settings);
            }
            let health = |parts: &[&Tally]| PoolHealth::new(parts, &settings, at(9));
            prop_assert_eq!(health(&[&followed]), health(&halves.each_ref()));
            present.values().for_each(|(machine, is_unreadable)| followed.remove(machine, *is_unreadable));
            prop_assert_eq!(followed, Tally::default());
        }
    }

    #[test]
    fn a_set_lacks_a_replacement_until_it_or_its_successor_has_made_it() {
        let (settings, mut tally) = (Settings::default(), Tally::default());
        tally.add(&Arc::new(machine()), false, &settings);
        for (wanted, is_updated_in_place, pool_wants, want) in
            [(1, false, 9, false), (2, false, 1, true), (2, true, 2, false), (1, true, 3, true)]
        {
            let labels = if is_updated_in_place { json!({ SCALE_UP_DISABLED: "true" }) } else { json!({}) };
            let set = parse(json!({ "metadata": { "labels": labels }, "spec": { "replicas": wanted } }));
            let deployment = parse(json!({ "spec": { "replicas": pool_wants } }));
            let health = PoolHealth::new(&[&tally, &tally], &settings, at(0)).in_set(&set, &tally, Some(&deployment));
            assert_eq!(health.lacking > 0, want, "{wanted} {is_updated_in_place} {pool_wants}");
        }
    }
}
