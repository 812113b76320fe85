//! Freezes a set that has far more Machines than it should, so that it creates no more.

use mcm_api::{
    Metadata,
    keys::{annotation::UNFREEZE, label::FREEZE},
};

use super::{
    Action, Edit, Step, Work,
    census::{Census, Count},
};
use crate::Notice;

/// The number of Machines at which the set is frozen.
pub(super) fn limit(census: &Census, count: &Count) -> usize {
    let bound = census.bounds.as_ref().and_then(|bounds| bounds.as_ref().ok()).map(|bounds| bounds.most);
    bound.unwrap_or(2 * count.wanted) + census.settings.safety_up as usize
}

pub(super) fn is_over(census: &Census, count: &Count) -> bool {
    let is_watched = census.duties.overshoot && !count.set.is_deleting() && count.problem.is_none();
    // A set that was just resized has yet to delete its surplus.
    let is_observed = count.set.metadata.generation.is_none_or(|it| it <= count.set.status.observed_generation);
    let limit = limit(census, count);
    is_watched && is_observed && count.total() >= limit.max(1) && count.live.len() + replaced(census, count) >= limit
}

/// How many of its terminating Machines the set has made another for. Those of a scale-down are no sign that it
/// creates without end, however slowly they drain, and must not stop its repairs.
fn replaced(census: &Census, count: &Count) -> usize {
    let machines = || count.member.machines.iter();
    let terminating = machines().filter(|machine| machine.is_deleting() && !census.memory.is_scaled_down(machine));
    let Some(first_deleted_at) = terminating.clone().filter_map(|machine| machine.deleted_at()).min() else { return 0 };
    machines().filter(|machine| machine.created_at() >= first_deleted_at).count().min(terminating.count())
}

pub(super) fn is_frozen(count: &Count) -> bool {
    count.set.label(FREEZE).is_some()
}

pub(super) fn next(census: &Census) -> Option<Step> {
    if !census.duties.overshoot {
        return None;
    }
    let deployment = census.deployment.filter(|deployment| !deployment.is_deleting());
    let thaws_all = deployment.is_some_and(|deployment| deployment.annotation(UNFREEZE).is_some());
    census.sets.iter().find_map(|count| of_set(census, count, thaws_all)).or_else(|| {
        Step::update_deployment(deployment?, |deployment| {
            deployment.set_annotation(UNFREEZE, None);
            deployment.set_label(FREEZE, census.sets.iter().any(is_frozen).then_some("True"));
        })
    })
}

fn of_set(census: &Census, count: &Count, thaws_all: bool) -> Option<Step> {
    let (size, limit) = (count.total(), limit(census, count));
    let is_thawed = thaws_all || count.set.annotation(UNFREEZE).is_some();
    let frozen = match is_frozen(count) {
        _ if is_thawed => false,
        true => size > 0 && (size >= limit || size + census.settings.safety_down as usize > limit),
        // A set that shrinks is checked only now and then.
        false => is_over(census, count) && census.memory.next_check(count.member, census) <= census.now,
    };
    let edit = Edit::of(count.set, |set| {
        set.set_annotation(UNFREEZE, None);
        if frozen != is_frozen(count) {
            set.set_label(FREEZE, frozen.then_some("True"));
        }
    });
    let notice = (frozen != is_frozen(count)).then(|| match frozen {
        true => Notice::warning("FrozeMachineSet", format!("The set has {size} Machines, and its limit is {limit}")),
        false => Notice::normal("UnfrozeMachineSet", "The set may create Machines again".into()),
    });
    Some(Step::batch(Work::Freeze(count.name()), Action::UpdateSets, edit)?.telling(notice))
}
