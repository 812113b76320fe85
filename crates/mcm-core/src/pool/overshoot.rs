//! Freezes a set that has far more Machines than it should, so that it creates no more.

use mcm_api::{
    Machine, Metadata,
    keys::{annotation::UNFREEZE, label::FREEZE},
};

use super::{
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Step},
};
use crate::{kit::Event, model::interruption::notice, model::membership::SetState};

/// The number of Machines at which the set is frozen.
pub(super) fn limit(pool: &Snapshot, member: &SetState) -> usize {
    let bound = pool.bounds.as_ref().and_then(|bounds| bounds.as_ref().ok()).map(|bounds| bounds.most);
    bound.unwrap_or(2 * member.wanted) + pool.settings.safety_up as usize
}

pub(super) fn is_over(pool: &Snapshot, member: &SetState) -> bool {
    let is_watched = pool.enabled.overshoot && !member.set.is_deleting() && member.problem.is_none();
    // A set that was just resized has yet to delete its surplus.
    let is_observed = member.set.metadata.generation.is_none_or(|it| it <= member.set.status.observed_generation);
    let limit = limit(pool, member);
    is_watched && is_observed && member.total() >= limit.max(1) && member.live.len() + replaced(pool, member) >= limit
}

/// How many of its terminating Machines the set has made another for. Those of a scale-down are no sign that it
/// creates without end, however slowly they drain, and must not stop its repairs. Nor are interrupted ones, unless they
/// are themselves the successors of such.
fn replaced(pool: &Snapshot, member: &SetState) -> usize {
    let machines = || member.machines.iter();
    let first_notice = machines().filter(|it| notice(it).is_some()).filter_map(|it| it.deleted_at()).min();
    let is_excused = |machine: &Machine| notice(machine).is_some() && Some(machine.created_at()) <= first_notice;
    let is_replaced = |machine: &Machine| !pool.state.is_scaled_down(machine) && !is_excused(machine);
    let terminating = machines().filter(|machine| machine.is_deleting() && is_replaced(machine));
    let Some(first_deleted_at) = terminating.clone().filter_map(|machine| machine.deleted_at()).min() else { return 0 };
    machines().filter(|machine| machine.created_at() >= first_deleted_at).count().min(terminating.count())
}

pub(super) fn is_frozen(member: &SetState) -> bool {
    member.set.label(FREEZE).is_some()
}

pub(super) fn next(pool: &Snapshot) -> Option<Step> {
    if !pool.enabled.overshoot {
        return None;
    }
    let deployment = pool.deployment.filter(|deployment| !deployment.is_deleting());
    let thaws_all = deployment.is_some_and(|deployment| deployment.annotation(UNFREEZE).is_some());
    pool.sets.iter().find_map(|member| of_set(pool, member, thaws_all)).or_else(|| {
        Step::update_deployment(deployment?, |deployment| {
            deployment.set_annotation(UNFREEZE, None);
            deployment.set_label(FREEZE, pool.sets.iter().any(is_frozen).then_some("True"));
        })
    })
}

fn of_set(pool: &Snapshot, member: &SetState, thaws_all: bool) -> Option<Step> {
    let (size, limit) = (member.total(), limit(pool, member));
    let is_thawed = thaws_all || member.set.annotation(UNFREEZE).is_some();
    let frozen = match is_frozen(member) {
        _ if is_thawed => false,
        true => size > 0 && (size >= limit || size + pool.settings.safety_down as usize > limit),
        // A set that shrinks is checked only now and then.
        false => is_over(pool, member) && pool.state.next_check(member, pool) <= pool.now,
    };
    let edit = Edit::of(member.set, |set| {
        set.set_annotation(UNFREEZE, None);
        if frozen != is_frozen(member) {
            set.set_label(FREEZE, frozen.then_some("True"));
        }
    });
    let event = (frozen != is_frozen(member)).then(|| match frozen {
        true => Event::warning("FrozeMachineSet", format!("The set has {size} Machines, and its limit is {limit}")),
        false => Event::normal("UnfrozeMachineSet", "The set may create Machines again".into()),
    });
    Some(Step::batch(Operation::Freeze(member.name()), Action::UpdateSets, edit)?.with_events(event))
}
