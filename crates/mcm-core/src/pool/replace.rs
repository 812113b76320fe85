//! Replacing the Machines that a user has annotated: the successor first, where the pool may surge.
//!
//! Nothing ties a successor to its predecessor. The set is allowed that many Machines more, and gives one up whenever
//! it can spare it. So a restart, or an annotation that is taken back, needs no special care.
//!
//! In a pool under a policy, the [queue](super::queue) does this along with the other replacements.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, StrategyType,
    keys::{annotation::REPLACE, label::UPDATE_RESULT},
};

use super::snapshot::Snapshot;
use crate::{
    disruption::{self, Cause, Limits, Request},
    model::{interruption::notice, membership::SetState},
    text::some_of,
};

pub(super) fn is_requested(machine: &Machine) -> bool {
    machine.annotation(REPLACE).is_some()
}

fn requested<'a>(pool: &Snapshot, member: &SetState<'a>) -> Vec<&'a Arc<Machine>> {
    if pool.has_queue() {
        return Vec::new();
    }
    let can_go = |machine: &Machine| pool.errors.of(machine).is_none() && machine.label(UPDATE_RESULT).is_none();
    member.live.iter().copied().filter(|machine| is_requested(machine) && can_go(machine)).collect()
}

/// How many Machines the set may have beyond its replicas, and how many it must keep. In a rollout there are no such
/// limits, because the surge is in use. The rollout takes annotated Machines first.
fn limits(pool: &Snapshot, member: &SetState) -> Option<(usize, usize)> {
    let is_alone = pool.sets.iter().all(|other| Arc::ptr_eq(other.set, member.set) || other.is_empty());
    let is_steady = pool.deployment.is_none_or(|it| it.spec.paused || pool.is_current(member));
    if !is_alone || !is_steady || member.wanted == 0 || pool.has_queue() {
        return None;
    }
    // Recreate has no bounds of its own, and nor has a set that stands alone.
    let Some(bounds) = pool.bounds.as_ref().filter(|_| !pool.uses(StrategyType::Recreate)) else {
        return Some((1, member.wanted));
    };
    let bounds = bounds.as_ref().ok()?;
    // A pool under a policy may have been paused with successors in its size.
    Some(match bounds.most.saturating_sub(bounds.replicas.max(if pool.terms.is_some() { member.wanted } else { 0 })) {
        0 if bounds.most > bounds.replicas => (0, bounds.replicas),
        0 => (0, bounds.fewest),
        surge => (surge, member.wanted),
    })
}

/// How many Machines beyond its replicas are no surplus, because they are successors.
pub(super) fn allowance(pool: &Snapshot, member: &SetState) -> usize {
    // A mistake in the deployment's spec must not cost the successors that it has.
    let unbounded = if matches!(pool.bounds, Some(Err(_))) { usize::MAX } else { 0 };
    limits(pool, member).map_or(unbounded, |(surge, _)| surge).min(requested(pool, member).len())
}

/// Whether a surplus takes the annotated Machines first. Outside a rollout nothing else keeps it from taking one whose
/// successor does not serve yet.
pub(super) fn go_first(pool: &Snapshot, member: &SetState) -> bool {
    let is_in_place = |machine: &&Arc<Machine>| pool.is_serving(machine) || is_requested(machine);
    if pool.has_queue() {
        return pool.live().all(|machine| is_in_place(&machine));
    }
    pool.is_rolling() && limits(pool, member).is_none() || member.live.iter().all(is_in_place)
}

/// How many of the Machines that the set lacks must wait for their predecessors to be gone, as it may not surge.
pub(super) fn deferred(pool: &Snapshot, member: &SetState) -> usize {
    let leaving = member
        .machines
        .iter()
        .filter(|machine| machine.is_deleting() && is_requested(machine) && notice(machine).is_none());
    if matches!(limits(pool, member), Some((0, _))) { leaving.count() } else { 0 }
}

/// How many successors the set may create now. Terminating Machines use up surge.
pub(super) fn missing(pool: &Snapshot, member: &SetState) -> usize {
    let Some((surge, _)) = limits(pool, member) else { return 0 };
    let lacking = (member.wanted + allowance(pool, member)).saturating_sub(member.live.len());
    lacking.min((member.wanted + surge).saturating_sub(member.total()))
}

/// The annotated Machines that the set can spare now. Those that do not serve go first.
pub(super) fn victims<'a>(pool: &Snapshot, member: &SetState<'a>) -> Vec<&'a Arc<Machine>> {
    let mut machines = requested(pool, member);
    let Some((_, min_in_place)) = limits(pool, member).filter(|_| !machines.is_empty()) else { return Vec::new() };
    machines.sort_by_key(|machine| (pool.is_serving(machine), machine.created_at(), machine.name()));
    let asked: Vec<_> = machines.iter().map(|machine| Request::new(machine, Cause::Requested)).collect();
    let answers = disruption::admit(pool, &Limits { min_in_place, ..pool.limits() }, &asked, pool.now);
    machines.into_iter().zip(answers).filter_map(|(machine, answer)| answer.ok().and(Some(machine))).collect()
}

/// Why the annotated Machines are still there.
pub(super) fn hold(pool: &Snapshot, member: &SetState) -> Option<String> {
    let names = some_of(requested(pool, member).iter().map(|machine| machine.name()), 3);
    let until = match limits(pool, member) {
        None => "the rollout takes it or ends",
        Some((0, _)) => "enough other Machines serve",
        Some(_) => "a successor and the other Machines serve",
    };
    (!names.is_empty()).then(|| format!("The replacement of {names} waits until {until}."))
}
