//! Spreads a change of a deployment's replicas over its sets.

use std::cmp::Reverse;

use mcm_api::{
    MachineSet, Metadata, StrategyType,
    keys::annotation::{DESIRED_REPLICAS, MAX_REPLICAS},
};

use super::{
    Action, Edit, Step, Work, autoscaler,
    bounds::Bounds,
    census::{Census, Count, stored},
};
use crate::Notice;

/// New sizes, for some of the sets.
pub(super) type Sizes<'c, 'a> = Vec<(&'c Count<'a>, usize)>;

fn noted(set: &MachineSet, key: &str) -> Option<usize> {
    set.annotation(key)?.parse().ok()
}

fn is_stale(count: &Count, bounds: Bounds) -> bool {
    count.wanted > 0 && noted(count.set, DESIRED_REPLICAS) != Some(bounds.replicas)
}

/// Whether a set in use was sized for another number of replicas.
pub(super) fn is_pending(census: &Census) -> bool {
    census.steered().is_some_and(|(_, bounds)| census.sets.iter().any(|count| is_stale(count, bounds)))
}

/// By how much the replicas were lowered since the sets were last sized.
pub(super) fn pending_decrease(census: &Census) -> usize {
    let before =
        census.sets.iter().filter(|count| count.wanted > 0).filter_map(|count| noted(count.set, DESIRED_REPLICAS));
    census.steered().zip(before.max()).map_or(0, |((_, bounds), before)| before.saturating_sub(bounds.replicas))
}

/// Gives a set its size, and notes which replicas that was for.
pub(super) fn resize(set: &mut MachineSet, size: usize, bounds: Bounds) {
    set.spec.replicas = stored(size);
    set.set_annotation(DESIRED_REPLICAS, Some(&bounds.replicas.to_string()));
    set.set_annotation(MAX_REPLICAS, Some(&bounds.most.to_string()));
}

pub(super) fn scaled_notice(set: &MachineSet, from: usize, to: usize) -> Option<Notice> {
    let direction = if to > from { "up" } else { "down" };
    (from != to)
        .then(|| Notice::normal("ScalingMachineSet", format!("Scaled {direction} machine set {} to {to}", set.name())))
}

/// The step that brings about these sizes. Sets shrink before others grow.
pub(super) fn apply(mut sizes: Sizes, bounds: Bounds) -> Option<Step> {
    sizes.retain(|(count, size)| !count.set.is_deleting() && (count.wanted != *size || is_stale(count, bounds)));
    sizes.sort_by_key(|(count, size)| *size > count.wanted);
    let edits = sizes.iter().filter_map(|(count, size)| Edit::of(count.set, |set| resize(set, *size, bounds)));
    let notices = sizes.iter().filter_map(|(count, size)| scaled_notice(count.set, count.wanted, *size));
    Some(Step::batch(Work::Steer, Action::UpdateSets, edits)?.telling(notices))
}

/// The sizes after a change of replicas, if there was one.
pub(super) fn next<'c, 'a>(census: &'c Census<'a>, bounds: Bounds, is_paused: bool) -> Option<Sizes<'c, 'a>> {
    let mut sizes: Sizes =
        census.sets.iter().filter(|count| count.wanted > 0).map(|count| (count, count.wanted)).collect();
    let newest = || census.sets.iter().rev().find(|count| !count.set.is_deleting());
    if sizes.is_empty() && is_paused {
        return Some(vec![(census.current().or_else(newest)?, bounds.replicas)]);
    }
    let before = sizes.iter().filter(|(count, _)| is_stale(count, bounds));
    let before = before.map(|(count, _)| noted(count.set, DESIRED_REPLICAS).unwrap_or(bounds.replicas)).max()?;
    if let [(only, size)] = &mut sizes[..] {
        // An old set only shrinks: what it would add, the rollout would have to replace.
        *size = if is_paused || census.is_current(only) { bounds.replicas } else { bounds.replicas.min(*size) };
        return Some(sizes);
    }

    let has_named = take_off_named(census, &mut sizes, before.saturating_sub(bounds.replicas), bounds);
    let sum: usize = sizes.iter().map(|(_, size)| size).sum();
    if sum > bounds.most {
        shrink(census, &mut sizes, sum - bounds.most, bounds);
    } else if !has_named && (is_paused || census.current().is_some()) {
        let grower = census.current().or(sizes.last().map(|(count, _)| *count))?;
        let others = sum - grower.wanted;
        sizes.retain(|(count, _)| count.set.id() != grower.set.id());
        sizes.push((grower, (bounds.most - others).min(bounds.replicas)));
    }
    Some(sizes)
}

/// Machines that the autoscaler named come off their own sets. Tells whether there are any.
fn take_off_named(census: &Census, sizes: &mut Sizes, mut quota: usize, bounds: Bounds) -> bool {
    let mut has_named = false;
    for (count, size) in sizes {
        let named = count.live.iter().filter(|machine| autoscaler::asked_at(census, machine).is_some()).count();
        has_named |= named > 0;
        let cut = if is_stale(count, bounds) { named.min(quota).min(*size) } else { 0 };
        (*size, quota) = (*size - cut, quota - cut);
    }
    has_named
}

/// Each set keeps its share, and the largest take what rounding leaves over. But no share is taken from Machines that
/// must go on serving: they would stay all the same, and the pool would be larger than its surge allows.
fn shrink(census: &Census, sizes: &mut Sizes, mut excess: usize, bounds: Bounds) {
    sizes.sort_by_key(|(_, size)| Reverse(*size));
    let sum: usize = sizes.iter().map(|(_, size)| size).sum();
    let serving: usize = sizes.iter().map(|(count, size)| count.serving.min(*size)).sum();
    let mut spare = if census.uses(StrategyType::Recreate) { serving } else { serving.saturating_sub(bounds.fewest) };
    let mut cut_to = |count: &Count, size: &mut usize, goal: usize| {
        let idle = size.saturating_sub(count.serving);
        let cut = size.saturating_sub(goal).min(excess).min(idle + spare);
        (*size, excess, spare) = (*size - cut, excess - cut, spare - cut.saturating_sub(idle));
    };
    for (count, size) in sizes.iter_mut() {
        let most_before = noted(count.set, MAX_REPLICAS).filter(|most| *most > 0).unwrap_or(sum);
        let share = (*size as f64 * bounds.most as f64 / most_before as f64).round() as usize;
        cut_to(count, size, share);
    }
    sizes.iter_mut().for_each(|(count, size)| cut_to(count, size, count.serving));
    sizes.iter_mut().for_each(|(count, size)| cut_to(count, size, 0));
}
