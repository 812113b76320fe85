//! What a rollout puts on Nodes: a taint that steers pods to new ones, and a guard against the autoscaler.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, StrategyType, Taint,
    keys::{
        annotation::{NODES_TAINTED, OUTAGE_SINCE, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_US},
        condition::PROGRESSING,
        label::{SCALE_UP_DISABLED, UPDATE_CANDIDATE},
        taint::ROLLOUT,
    },
};

use super::{
    in_place,
    queue::Queue,
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Step},
};
use crate::{
    disruption::Hold,
    model::{
        membership::{PoolState, SetState},
        preserve,
        rollout::{is_available, waits_for_policy},
    },
    time::after,
    view::Node,
};

/// Whether a decision may look at Nodes that have no [marks](has_rollout_marks).
pub fn needs_all_nodes(pool: &PoolState) -> bool {
    pool.is_rolling() || in_place::is_moving(pool)
}

/// Whether the Node has something that the end of a rollout takes off.
pub fn has_rollout_marks(node: &Node) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == ROLLOUT)
        || node.annotation(SCALE_DOWN_DISABLED_BY_US).is_some()
        || node.label(UPDATE_CANDIDATE).is_some()
}

pub(super) fn mark(pool: &Snapshot, queue: Option<&Queue>) -> Option<Step> {
    let (deployment, _) = pool.synced_deployment().filter(|_| pool.nodes.is_some())?;
    let is_recreating = pool.uses(StrategyType::Recreate);
    if pool.is_rolling() && (deployment.spec.paused || pool.current().is_none() && (queue.is_some() || !is_recreating))
    {
        return None;
    }
    let wait = queue.and_then(|queue| queue.wait(pool));
    // The taint is set once, so that an operator can take it off a Node.
    let taint = |member: &SetState| match (pool.is_current(member), member.set.annotation(NODES_TAINTED).is_some()) {
        (false, false) if !member.live.is_empty() && !is_recreating && wait.is_none() => Some(true),
        // Without the note too: a crash may have come between the taints and the note.
        (true, _) => Some(false),
        _ => None,
    };
    let old_ones_serve = pool.old().any(|old| old.wanted > 0 && old.live.iter().any(|machine| is_available(machine)));
    let guard = match wait {
        Some(Hold::Budget { .. }) if unguarded_at(pool).is_none_or(|at| pool.now < at) => None,
        None if pool.is_rolling() => (old_ones_serve && pool.settings.guards_rollouts).then_some(true),
        _ => Some(false),
    };

    let edit = |member: &SetState, machine: &Arc<Machine>| {
        let node = pool.node_of(machine)?;
        let has = |taints: &[Taint]| taints.iter().any(|taint| taint.key == ROLLOUT);
        let is_removable = || has(&node.spec.taints) && !has(&machine.spec.node_template.spec.taints);
        let (taint, is_old) = (taint(member).filter(|on| *on || is_removable()), !pool.is_current(member));
        // During an outage, the Machine's own controller sets and lifts the guard.
        let guard = guard.filter(|_| machine.annotation(OUTAGE_SINCE).is_none());
        let guard = guard.filter(|guard| *guard || !preserve::is_preserved(machine, pool.now));
        // Most Nodes need nothing, and are not worth a copy.
        let is_untouched =
            taint.is_none() && !needs_guard_change(&node, guard) && !is_old && node.label(UPDATE_CANDIDATE).is_none();
        if is_untouched {
            return None;
        }
        Edit::of(&node, |node| {
            taint.into_iter().for_each(|on| node.set_taint(ROLLOUT, "PreferNoSchedule", on.then_some("True")));
            guard.into_iter().for_each(|on| node.set_scale_down_disabled(on));
            in_place::mark_candidate(pool, node, is_old);
        })
    };
    let nodes = pool.sets.iter().flat_map(|member| member.live.iter().filter_map(move |machine| edit(member, machine)));
    let notes = pool.sets.iter().filter(|member| !member.set.is_deleting()).filter_map(|member| {
        Edit::of(member.set, |set| {
            taint(member).into_iter().for_each(|on| set.set_annotation(NODES_TAINTED, on.then_some("True")));
            if pool.is_current(member) {
                set.set_label(SCALE_UP_DISABLED, None);
            }
        })
    });
    Step::batch(Operation::Nodes, Action::UpdateNodes, nodes)
        .or_else(|| Step::batch(Operation::Nodes, Action::UpdateSets, notes))
}

/// When a rollout that waits for its turn in a budget lets the autoscaler scale down. Doing so between any two turns
/// would write every Node twice for each Machine.
pub(super) fn unguarded_at(pool: &Snapshot) -> Option<Timestamp> {
    let waiting =
        pool.deployment?.status.conditions.iter().find(|it| it.kind == PROGRESSING && waits_for_policy(it))?;
    Some(after(waiting.last_update_time.as_ref()?.0, Duration::from_mins(5)))
}

fn needs_guard_change(node: &Node, guard: Option<bool>) -> bool {
    match guard {
        Some(true) => node.annotation(SCALE_DOWN_DISABLED).is_none(),
        Some(false) => node.annotation(SCALE_DOWN_DISABLED_BY_US).is_some(),
        None => false,
    }
}
