//! The cluster autoscaler's way of naming the Machines to remove.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use mcm_api::{
    Machine, MachineDeployment, MachineSet, Metadata, Phase,
    keys::annotation::{MARKED_FOR_DELETION, PRIORITY, SCALER_TIME, TRIGGER_DELETION},
};

use super::{Action, Edit, Step, Work, census::Census};
use crate::text::clock;

/// Marks the named Machines, and prunes the entries that are malformed or done.
pub(super) fn next(census: &Census, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let text = deployment.annotation(TRIGGER_DELETION)?;
    let scaler_time = time(&**deployment, SCALER_TIME);
    let machines: BTreeMap<_, _> = census.live().map(|machine| (machine.name(), machine)).collect();
    let mut entries: Vec<(&Arc<Machine>, Timestamp)> = Vec::new();
    let mut has_bare_name = false;
    for entry in text.split(',').map(str::trim) {
        let (name, asked_at) = match entry.split_once('~') {
            Some((name, time)) => (name, time.parse().ok()),
            None => (entry, Some(scaler_time.unwrap_or(census.now))),
        };
        let machine =
            machines.get(name).filter(|machine| *machine.phase() != Phase::Failed || is_kept(census, machine));
        if let (Some(machine), Some(asked_at)) = (machine, asked_at)
            && entries.iter().all(|(listed, _)| listed.name() != name)
        {
            entries.push((machine, asked_at));
            has_bare_name |= name == entry;
        }
    }

    let kept: Vec<_> = entries.iter().map(|(machine, at)| format!("{}~{}", machine.name(), clock(*at))).collect();
    let rewrite = Step::update_deployment(deployment, |deployment| {
        deployment.set_annotation(TRIGGER_DELETION, Some(kept.join(",")).filter(|text| !text.is_empty()).as_deref());
        if has_bare_name && scaler_time.is_none() {
            deployment.set_annotation(SCALER_TIME, Some(&clock(census.now)));
        }
    });
    let marks = entries.iter().filter_map(|(machine, asked_at)| {
        Edit::of(machine, |machine| {
            machine.set_annotation(PRIORITY, Some("1"));
            machine.set_annotation(MARKED_FOR_DELETION, Some(&clock(*asked_at)));
        })
    });
    // A name that the cache does not know yet must not be dropped as missing.
    rewrite.map(Step::on_fresh_read).or_else(|| Step::batch(Work::Steer, Action::UpdateMachines, marks))
}

/// A preserved Machine would not go by itself, and another would go in its place.
fn is_kept(census: &Census, machine: &Machine) -> bool {
    crate::preserve::is_preserved(machine, census.now)
}

/// When the autoscaler asked for the Machine's removal.
pub(super) fn marked_at(machine: &Machine) -> Option<Timestamp> {
    time(machine, MARKED_FOR_DELETION).filter(|_| machine.annotation(PRIORITY) == Some("1"))
}

/// Whether it goes even if its set has no surplus: it is marked, and not for a scale-down that is yet to come.
pub(super) fn is_due(machine: &Machine, set: &MachineSet) -> bool {
    marked_at(machine).is_some_and(|marked| time(set, SCALER_TIME).is_none_or(|scaled| marked <= scaled))
}

fn time(object: &impl Metadata, key: &str) -> Option<Timestamp> {
    object.annotation(key)?.parse().ok()
}
