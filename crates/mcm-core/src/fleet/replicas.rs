//! Which Machines a set creates and deletes.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase, StrategyType,
    keys::{
        annotation::PRIORITY,
        finalizer,
        label::{FREEZE, SCALE_UP_DISABLED, UPDATE_RESULT},
    },
};

use super::{
    Action, BATCH, Step, Work, autoscaler,
    census::{Census, Count},
    is_orphaning, ownership, scaling, set,
};
use crate::{
    preserve::{self, Wish},
    text::{clock, some_of},
    unreadable,
};

pub(super) fn delete(census: &Census, count: &Count) -> Option<Step> {
    let action = |machines| Action::DeleteMachines(Arc::clone(count.set), machines);
    let victims = match count.set.is_deleting() {
        true if is_orphaning(&**count.set) => return None,
        true => count.live.clone(),
        false if count.problem.is_some() => return None,
        false => victims(census, count).into_iter().filter(|machine| held_until(census, machine).is_none()).collect(),
    };
    Step::batch(Work::Delete(count.name()), action, victims.into_iter().cloned()).map(Step::on_fresh_read)
}

/// Until when an outage keeps the Machine from the autoscaler, which takes an unready Node for an unneeded one. It
/// still counts as the surplus, so that no other goes in its place.
fn held_until(census: &Census, machine: &Machine) -> Option<Timestamp> {
    (*machine.phase() != Phase::Failed && autoscaler::is_chosen(census, machine)).then(|| census.outage_ends())?
}

/// Why the set does not delete the Machines that it has too many.
pub(super) fn deletion_hold(census: &Census, count: &Count) -> Option<String> {
    let until = census.outage_ends().filter(|_| !count.set.is_deleting() && count.problem.is_none())?;
    let held: Vec<_> = victims(census, count).into_iter().filter(|it| held_until(census, it).is_some()).collect();
    let names = some_of(held.iter().map(|machine| machine.name()), 3);
    (!held.is_empty()).then(|| {
        format!("The pool has an outage, so the autoscaler's removal of {names} waits until {}. Deleting a Machine yourself does not wait.", clock(until))
    })
}

fn victims<'a>(census: &Census, count: &Count<'a>) -> Vec<&'a Arc<Machine>> {
    // A Machine that is about to be released or preserved is not ours to delete.
    let selector = ownership::selector(&count.set.spec.selector).unwrap_or_default();
    let to_preserve = set::auto_preserve(census, count);
    let is_deletable = |machine: &Machine| {
        unreadable::problem(machine).is_none()
            && machine.label(UPDATE_RESULT).is_none()
            && ownership::selects(&selector, machine)
            && to_preserve.iter().all(|edit| edit.old.id() != machine.id())
    };
    // The autoscaler's choice goes only once the sets have shrunk for it, or it would be replaced.
    let is_resized = !scaling::is_pending(census);
    let must_go = |machine: &Machine| {
        *machine.phase() == Phase::Failed && !preserve::is_preserved(machine, census.now)
            || is_resized && autoscaler::is_due(machine, count.set)
    };
    let (mut victims, mut rest): (Vec<_>, Vec<_>) =
        count.live.iter().copied().filter(|machine| is_deletable(machine)).partition(|machine| must_go(machine));

    let members = count.live.iter().filter(|machine| ownership::selects(&selector, &****machine)).count();
    let surplus = (members - victims.len()).saturating_sub(count.wanted);
    if surplus > 0 {
        let mut spare =
            spare(census).saturating_sub(victims.iter().filter(|machine| census.is_serving(machine)).count());
        let can_be_spared = |machine: &&Arc<Machine>| {
            let costs = usize::from(census.is_serving(machine));
            spare.checked_sub(costs).map(|left| spare = left).is_some()
        };
        rest.sort_by_cached_key(|machine| deletion_rank(census, machine));
        victims.extend(rest.into_iter().filter(can_be_spared).take(surplus));
    }
    victims
}

/// How many serving Machines the pool may lose.
fn spare(census: &Census) -> usize {
    match census.steered() {
        Some((_, bounds)) if census.is_rolling() && !census.uses(StrategyType::Recreate) => {
            census.serving().saturating_sub(bounds.fewest)
        }
        _ => usize::MAX,
    }
}

/// Of a surplus, the lowest goes first.
fn deletion_rank(census: &Census, machine: &Machine) -> impl Ord + use<> {
    let preservation = preserve::is_preserved(machine, census.now)
        .then(|| (Wish::of(machine) != Some(Wish::Auto), preserve::expiry(machine).unwrap_or(Timestamp::MAX)));
    let asked_at = autoscaler::asked_at(census, machine);
    let own_priority = machine.annotation(PRIORITY).and_then(|text| text.parse::<i64>().ok()).unwrap_or(3);
    let priority = if asked_at.is_some() { 1 } else { own_priority };
    let phases =
        [Phase::Failed, Phase::CrashLoopBackOff, Phase::Unknown, Phase::Pending, Phase::Available, Phase::Running];
    let phase = phases.iter().position(|phase| phase == machine.phase());
    let marked_at = asked_at.unwrap_or(Timestamp::MAX);
    (preservation, priority, marked_at, phase, machine.created_at(), machine.name().to_owned())
}

pub(super) fn create(census: &Census, count: &Count) -> Option<Step> {
    let number = missing(census, count).min(room(census, count)).min(BATCH);
    if number == 0 || hold(census, count).is_some() || !count.set.has_finalizer(finalizer::MANAGER) {
        return None;
    }
    let step = Step::new(Work::Create(count.name()), Action::CreateMachines(Arc::clone(count.set), number));
    // A set that starts from nothing may be about to see Machines that were restored with it. One in a rollout must
    // not count on room that is gone.
    Some(if count.total() == 0 || census.is_rolling() { step.on_fresh_read() } else { step })
}

/// Machines that it has yet to adopt count as there.
fn missing(census: &Census, count: &Count) -> usize {
    let is_leaving =
        census.deployment.is_some_and(|deployment| deployment.is_deleting() && !is_orphaning(&**deployment));
    let present = count.live.len() + ownership::adoptable(&count.set.spec.selector, census.strays).count();
    if count.problem.is_some() || is_leaving { 0 } else { count.wanted.saturating_sub(present) }
}

/// How many more Machines may exist.
fn room(census: &Census, count: &Count) -> usize {
    match census.steered() {
        Some((deployment, _))
            if census.uses(StrategyType::Recreate) && census.is_rolling() && !deployment.spec.paused =>
        {
            0
        }
        // A paused edit is no rollout yet: the one set in use repairs itself as ever.
        Some((_, bounds))
            if census.sets.iter().any(|other| !Arc::ptr_eq(other.set, count.set) && !other.is_empty()) =>
        {
            bounds.most.saturating_sub(census.total())
        }
        _ => usize::MAX,
    }
}

/// Why the set does not create the Machines that it lacks.
pub(super) fn hold(census: &Census, count: &Count) -> Option<String> {
    if missing(census, count) == 0 {
        return None;
    }
    if count.set.label(FREEZE).is_some() {
        Some("No Machine is created while the set is frozen.".into())
    } else if count.set.label(SCALE_UP_DISABLED).is_some() {
        Some(format!("No Machine is created while the set has the label {SCALE_UP_DISABLED}."))
    } else if let Some(last) = census.memory.stillbirth(count.set.name(), census.now) {
        Some(format!("The next Machine is created at {}. {}", clock(last.retry_at), last.message))
    } else {
        (room(census, count) == 0).then(|| "No Machine is created until others of the rollout are gone.".into())
    }
}
