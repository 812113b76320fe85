//! Spreads a change of a deployment's replicas over its sets.

use std::cmp::Reverse;

use mcm_api::{
    MachineSet, Metadata, StrategyType,
    keys::annotation::{DESIRED_REPLICAS, MAX_REPLICAS, SCALED_DOWN_TO},
};

use super::{
    autoscaler,
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Step},
};
use crate::{
    kit::Event,
    model::{
        bounds::Bounds,
        creation::is_new,
        membership::{SetState, stored},
    },
};

/// New sizes, for some of the sets.
pub(super) type Sizes<'c, 'a> = Vec<(&'c SetState<'a>, usize)>;

fn noted(set: &MachineSet, key: &str) -> Option<usize> {
    set.annotation(key)?.parse().ok()
}

fn is_stale(member: &SetState, bounds: Bounds) -> bool {
    member.wanted > 0 && member.sized_for() != Some(bounds.replicas)
}

/// Whether a set in use was sized for another number of replicas.
pub(super) fn is_pending(pool: &Snapshot) -> bool {
    pool.synced_deployment().is_some_and(|(_, bounds)| pool.sets.iter().any(|member| is_stale(member, bounds)))
}

/// Gives a set its size, and notes which replicas that was for.
pub(super) fn resize(set: &mut MachineSet, size: usize, bounds: Bounds) {
    set.spec.replicas = stored(size);
    set.set_annotation(DESIRED_REPLICAS, Some(&bounds.replicas.to_string()));
    set.set_annotation(MAX_REPLICAS, Some(&bounds.most.to_string()));
}

pub(super) fn scaled_event(set: &MachineSet, from: usize, to: usize) -> Option<Event> {
    let direction = if to > from { "up" } else { "down" };
    (from != to)
        .then(|| Event::normal("ScalingMachineSet", format!("Scaled {direction} machine set {} to {to}", set.name())))
}

/// The step that brings about these sizes. Sets shrink before others grow.
pub(super) fn apply(pool: &Snapshot, mut sizes: Sizes, bounds: Bounds) -> Option<Step> {
    sizes.retain(|(member, size)| !member.set.is_deleting() && (member.wanted != *size || is_stale(member, bounds)));
    sizes.sort_by_key(|(member, size)| *size > member.wanted);
    let edits = sizes.iter().filter_map(|(member, size)| {
        Edit::of(member.set, |set| {
            resize(set, *size, bounds);
            let is_scaled_down = pool.terms.is_some() && *size < member.live.len();
            set.set_annotation(SCALED_DOWN_TO, is_scaled_down.then(|| size.to_string()).as_deref());
        })
    });
    let events = sizes.iter().filter_map(|(member, size)| scaled_event(member.set, member.wanted, *size));
    Some(Step::batch(Operation::Deployment, Action::UpdateSets, edits)?.with_events(events))
}

/// The sizes after a change of replicas, if there was one.
pub(super) fn next<'c, 'a>(pool: &'c Snapshot<'a>, bounds: Bounds, is_paused: bool) -> Option<Sizes<'c, 'a>> {
    let mut sizes: Sizes =
        pool.sets.iter().filter(|member| member.wanted > 0).map(|member| (member, member.wanted)).collect();
    let newest = || pool.sets.iter().rev().find(|member| !member.set.is_deleting());
    if sizes.is_empty() && is_paused {
        return Some(vec![(pool.current().or_else(newest)?, bounds.replicas)]);
    }
    let before = sizes.iter().filter(|(member, _)| is_stale(member, bounds));
    let before = before.map(|(member, _)| noted(member.set, DESIRED_REPLICAS).unwrap_or(bounds.replicas)).max()?;
    if let [(only, size)] = &mut sizes[..] {
        // An old set only shrinks: what it would add, the rollout would have to replace.
        *size = if is_paused || pool.is_current(only) { bounds.replicas } else { bounds.replicas.min(*size) };
        return Some(sizes);
    }

    let has_named = take_off_named(pool, &mut sizes, before.saturating_sub(bounds.replicas), bounds);
    let sum: usize = sizes.iter().map(|(_, size)| size).sum();
    if sum > bounds.most {
        let excess = sum - bounds.most;
        let excess = if has_named { take_off_unjoined(pool, &mut sizes, excess) } else { excess };
        shrink(pool, &mut sizes, excess, bounds);
    } else if !has_named && (is_paused || pool.current().is_some()) {
        let grower = pool.current().or(sizes.last().map(|(member, _)| *member))?;
        let others = sum - grower.wanted;
        sizes.retain(|(member, _)| member.set.id() != grower.set.id());
        sizes.push((grower, (bounds.most - others).min(bounds.replicas)));
    }
    Some(sizes)
}

/// Machines that the autoscaler named come off their own sets. Tells whether there are any.
fn take_off_named(pool: &Snapshot, sizes: &mut Sizes, mut quota: usize, bounds: Bounds) -> bool {
    let mut has_named = false;
    for (member, size) in sizes {
        let named = member.live.iter().filter(|machine| autoscaler::asked_at(pool, machine).is_some()).count();
        has_named |= named > 0;
        let cut = if is_stale(member, bounds) { named.min(quota).min(*size) } else { 0 };
        (*size, quota) = (*size - cut, quota - cut);
    }
    has_named
}

/// A surge in percent shrinks with the replicas, which must cost the autoscaler no further Node. Gives what is left over.
fn take_off_unjoined(pool: &Snapshot, sizes: &mut Sizes, mut excess: usize) -> usize {
    for (member, size) in sizes {
        let joined = member.live.iter().filter(|it| !is_new(it) && autoscaler::asked_at(pool, it).is_none());
        let cut = size.saturating_sub(joined.count()).min(excess);
        (*size, excess) = (*size - cut, excess - cut);
    }
    excess
}

/// Each set keeps its share, and the largest take what rounding leaves over. But no share is taken from Machines that
/// must go on serving: they would stay all the same, and the pool would be larger than its surge allows.
fn shrink(pool: &Snapshot, sizes: &mut Sizes, mut excess: usize, bounds: Bounds) {
    sizes.sort_by_key(|(_, size)| Reverse(*size));
    let sum: usize = sizes.iter().map(|(_, size)| size).sum();
    let serving: usize = sizes.iter().map(|(member, size)| member.serving.min(*size)).sum();
    let mut spare = if pool.uses(StrategyType::Recreate) { serving } else { serving.saturating_sub(bounds.fewest) };
    let mut cut_to = |member: &SetState, size: &mut usize, goal: usize| {
        let idle = size.saturating_sub(member.serving);
        let cut = size.saturating_sub(goal).min(excess).min(idle + spare);
        (*size, excess, spare) = (*size - cut, excess - cut, spare - cut.saturating_sub(idle));
    };
    for (member, size) in sizes.iter_mut() {
        let most_before = noted(member.set, MAX_REPLICAS).filter(|most| *most > 0).unwrap_or(sum);
        let share = (*size as f64 * bounds.most as f64 / most_before as f64).round() as usize;
        cut_to(member, size, share);
    }
    sizes.iter_mut().for_each(|(member, size)| cut_to(member, size, member.serving));
    sizes.iter_mut().for_each(|(member, size)| cut_to(member, size, 0));
}
