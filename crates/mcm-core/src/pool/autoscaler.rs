//! The cluster autoscaler's way of naming the Machines to remove.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use mcm_api::{
    Machine, MachineDeployment, MachineSet, Metadata, Phase,
    keys::annotation::{MARKED_FOR_DELETION, PRIORITY, REMOVED_BY_USER, SCALER_TIME, TRIGGER_DELETION},
};

use super::{
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Stage, Step},
};
use crate::{
    model::{
        preserve,
        removal::{self, marked_at, scaled_at},
    },
    text::rfc3339,
};

fn requests<'a>(pool: &Snapshot<'a>) -> impl Iterator<Item = (&'a str, Timestamp)> + use<'a> {
    let now = pool.now;
    pool.deployment.into_iter().flat_map(move |deployment| removal::requests(deployment, now))
}

/// By how much the replicas were lowered since the sets were last sized.
pub(super) fn pending_decrease(pool: &Snapshot) -> usize {
    let before = pool.sets.iter().filter(|member| member.wanted > 0).filter_map(|member| member.sized_for()).max();
    pool.synced_deployment().zip(before).map_or(0, |((_, bounds), before)| before.saturating_sub(bounds.replicas))
}

/// The Machines that are to go, each with the time at which it was asked for.
fn chosen<'a>(pool: &Snapshot<'a>) -> Vec<(&'a Arc<Machine>, Timestamp)> {
    let all = pool.sets.iter().flat_map(|member| member.machines);
    let machines: BTreeMap<_, _> = all.map(|machine| (machine.name(), machine)).collect();
    let can_go =
        |machine: &Machine| !machine.is_deleting() && (*machine.phase() != Phase::Failed || is_kept(pool, machine));
    let (mut chosen, mut too_late) = (Vec::<(&Arc<Machine>, _)>::new(), BTreeMap::new());
    for (name, asked_at) in requests(pool) {
        match machines.get(name).copied() {
            Some(_) if chosen.iter().any(|(listed, _)| listed.name() == name) => {}
            Some(machine) if can_go(machine) => chosen.push((machine, asked_at)),
            // One that was deleted for an earlier request has no replacement.
            Some(machine) if marked_at(machine).is_some() => {}
            Some(machine) => drop(too_late.insert(name, (machine.deleted_at(), asked_at))),
            None if pool.is_rolling() => {}
            None => drop(too_late.insert(name, (Some(Timestamp::MIN), asked_at))),
        }
    }
    // A named Machine that was going anyway may have been replaced. The replacement then goes, and no Machine that works.
    let staying = pool.live().filter(|machine| can_go(machine)).count();
    let surplus = pool.synced_deployment().map_or(0, |(_, bounds)| staying.saturating_sub(bounds.replicas));
    let quota = pending_decrease(pool).min(surplus);
    for (deleted_at, asked_at) in too_late.into_values() {
        let is_free =
            |machine: &Machine| can_go(machine) && chosen.iter().all(|(listed, _)| listed.id() != machine.id());
        let is_later = |machine: &Machine| deleted_at.is_some_and(|deleted_at| machine.created_at() >= deleted_at);
        let candidates = pool.live().filter(|machine| is_free(machine) && is_later(machine));
        let newest = candidates.min_by_key(|machine| Reverse(recency(machine)));
        chosen.extend(newest.filter(|_| chosen.len() < quota).map(|machine| (machine, asked_at)));
    }
    chosen
}

/// Times are whole seconds. Of two as old, the newer is the one that entered its phase, or else was written, later.
fn recency(machine: &Machine) -> impl Ord + use<> {
    let version = machine.metadata.resource_version.as_deref().and_then(|version| version.parse::<u128>().ok());
    (machine.created_at(), machine.phase_since(), version)
}

/// Marks the named Machines, and prunes the entries that are malformed or done.
pub(super) fn next(pool: &Snapshot, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let text = deployment.annotation(TRIGGER_DELETION)?;
    let scaler_time = scaled_at(&**deployment);
    let entries = chosen(pool);
    let has_bare_name = !entries.is_empty() && text.split(',').any(|entry| !entry.contains('~'));

    let rewrite = Step::update_deployment(deployment, |deployment| {
        removal::set_requests(deployment, entries.iter().map(|(machine, at)| (machine.name(), *at)));
        if entries.is_empty() {
            deployment.set_annotation(REMOVED_BY_USER, None);
        }
        if has_bare_name && scaler_time.is_none() {
            deployment.set_annotation(SCALER_TIME, Some(&rfc3339(pool.now)));
        }
    });
    let marks = entries.iter().filter_map(|(machine, asked_at)| {
        Edit::of(machine, |machine| {
            machine.set_annotation(PRIORITY, Some("1"));
            machine.set_annotation(MARKED_FOR_DELETION, Some(&rfc3339(*asked_at)));
        })
    });
    // A name that the cache does not know yet must not be dropped as missing.
    pool.due(Stage::PruneTrigger, rewrite.map(Step::on_live_read))
        .or_else(|| pool.due(Stage::MarkForDeletion, Step::batch(Operation::Deployment, Action::UpdateMachines, marks)))
}

/// A preserved Machine would not go by itself, and another would go in its place.
fn is_kept(pool: &Snapshot, machine: &Machine) -> bool {
    preserve::is_preserved(machine, pool.now)
}

/// When the autoscaler asked for the Machine's removal, even if the mark could not be written.
pub(super) fn asked_at(pool: &Snapshot, machine: &Machine) -> Option<Timestamp> {
    marked_at(machine).or_else(|| Some(requests(pool).find(|(name, _)| *name == machine.name())?.1))
}

/// Whether an autoscaler wants it removed. Older ones only lower its priority.
pub(super) fn is_chosen(pool: &Snapshot, machine: &Machine) -> bool {
    machine.annotation(PRIORITY) == Some("1") || asked_at(pool, machine).is_some()
}

/// Whether it was named in the autoscaler's way, but by a user.
pub(super) fn is_removed_by_user(pool: &Snapshot, machine: &Machine) -> bool {
    let names = pool.deployment.and_then(|deployment| deployment.annotation(REMOVED_BY_USER));
    let names = names.or_else(|| machine.annotation(REMOVED_BY_USER));
    names.is_some_and(|names| names.split(',').any(|name| name == machine.name()))
}

/// Whether it goes even if its set has no surplus: it is marked, and not for a scale-down that is yet to come.
pub(super) fn is_due(machine: &Machine, set: &MachineSet) -> bool {
    marked_at(machine).is_some_and(|marked| scaled_at(set).is_none_or(|scaled| marked <= scaled))
}
