//! The sizes of the sets of a pool under a policy.
//!
//! Together they are the replicas, plus the successors that the pool has or needs. An old set keeps what it has, and the
//! current one makes up the rest.

use std::sync::Arc;

use mcm_api::{Machine, Metadata, StrategyType, keys::annotation::SCALED_DOWN_TO};

use super::{
    autoscaler, protection,
    queue::Queue,
    replace,
    replicas::deletion_rank,
    scaling::{self, Sizes},
    snapshot::Snapshot,
    step::Step,
};
use crate::model::{bounds::Bounds, creation::is_joining, membership::SetState};

pub(super) fn next(pool: &Snapshot, queue: &Queue, bounds: Bounds) -> Option<Step> {
    let mut sizes: Sizes = pool.sets.iter().map(|member| (member, kept(pool, member))).collect();
    let kept: usize = sizes.iter().map(|(_, size)| size).sum();
    let mut goal = goal(pool, queue, kept);
    if goal < kept {
        let victims = shrink(pool, &mut sizes, kept - goal);
        // Within one set, the choice is made when its Machines are deleted.
        let has_choice = goal > 0 && pool.sets.iter().filter(|member| !member.live.is_empty()).count() > 1;
        let read = protection::read_to_prefer(pool, victims.into_iter().filter(|_| has_choice));
        return read.or_else(|| scaling::apply(pool, sizes, bounds));
    }
    // No successor is made for a Machine that a pod protects. Scaling and repairs go on while pods cannot be read.
    let surge = if goal > kept { goal.saturating_sub(bounds.replicas) } else { 0 };
    let replaced = queue.waiting().take(surge).filter(|entry| entry.cause.is_voluntary());
    match protection::read_unless_recent(pool, replaced.map(|entry| entry.machine)) {
        Some(read) if pool.may_try(&read) => return Some(read),
        Some(_) => goal = kept.max(bounds.replicas),
        None => {}
    }
    let grower = queue.grower(pool).map(|member| member.set.id());
    sizes.iter_mut().filter(|(member, _)| Some(member.set.id()) == grower).for_each(|(_, size)| *size += goal - kept);
    scaling::apply(pool, sizes, bounds)
}

/// How many of its Machines the set keeps. A surplus that is left from a rollout without a policy is taken back.
fn kept(pool: &Snapshot, member: &SetState) -> usize {
    let is_scaled_down = member.set.annotation(SCALED_DOWN_TO) == Some(&member.wanted.to_string());
    let may_have_surplus = is_scaled_down || pool.is_current(member) || member.set.is_deleting();
    member.live.len().min(if may_have_surplus { member.wanted } else { usize::MAX })
}

/// How many Machines the pool should have, without the terminating ones.
fn goal(pool: &Snapshot, queue: &Queue, kept: usize) -> usize {
    let Bounds { replicas, most, .. } = queue.bounds;
    // A scale-down also ends the successors that have not joined. Those that have may have pods, and stay.
    let gone = match autoscaler::pending_decrease(pool) {
        0 => 0,
        decrease => decrease + pool.live().filter(|machine| is_joining(machine)).count(),
    };
    let surged = kept.saturating_sub(replicas + gone);
    let needed = (surged + queue.slack(pool).min(0).unsigned_abs()).min(queue.waiting().count().max(surged));
    let surge = if queue.knows_what_is_due(pool) { needed.min(queue.due) } else { needed };

    // Terminating Machines use up surge.
    let room = most.saturating_sub(pool.total() - pool.live().count()).max(kept);
    let is_bounded = pool.is_rolling() && !pool.uses(StrategyType::Recreate);
    (replicas + surge).min(most).min(if is_bounded { room } else { room.max(replicas) })
}

/// Takes so many off the sets that have the Machines which go first, and gives those.
fn shrink<'a>(pool: &Snapshot<'a>, sizes: &mut Sizes<'_, 'a>, excess: usize) -> Vec<&'a Arc<Machine>> {
    let all = sizes.iter().enumerate().flat_map(|(index, (member, _))| member.live.iter().map(move |it| (index, *it)));
    let mut all: Vec<_> = all.collect();
    let requested_go_first = sizes.iter().all(|(member, _)| replace::go_first(pool, member));
    all.sort_by_cached_key(|(_, machine)| deletion_rank(pool, machine, requested_go_first));
    // The first of a set that has a surplus already are spoken for.
    let mut surplus: Vec<_> = sizes.iter().map(|(member, size)| member.live.len() - size).collect();
    all.retain(|(index, _)| surplus[*index].checked_sub(1).map(|left| surplus[*index] = left).is_none());
    all.truncate(excess);
    all.iter().for_each(|(index, _)| sizes[*index].1 -= 1);
    all.into_iter().map(|(_, machine)| machine).collect()
}
