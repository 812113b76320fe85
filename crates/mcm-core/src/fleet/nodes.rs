//! What a rollout puts on Nodes: a taint that steers pods to new ones, and a guard against the autoscaler.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, StrategyType, Taint,
    keys::{
        annotation::{NODES_TAINTED, OUTAGE_SINCE, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_US},
        label::{SCALE_UP_DISABLED, UPDATE_CANDIDATE},
        taint::ROLLOUT,
    },
};

use super::{
    Action, Edit, Step, Work,
    census::{Census, Count, is_available},
    in_place,
};
use crate::{preserve, view::Node};

pub(super) fn mark(census: &Census) -> Option<Step> {
    let (deployment, _) = census.steered().filter(|_| census.sees_nodes)?;
    let is_recreating = census.uses(StrategyType::Recreate);
    if census.is_rolling() && (deployment.spec.paused || census.current().is_none() && !is_recreating) {
        return None;
    }
    // The taint is set once, so that an operator can take it off a Node.
    let taint = |count: &Count| match (census.is_current(count), count.set.annotation(NODES_TAINTED).is_some()) {
        (false, false) if !count.live.is_empty() && !is_recreating => Some(true),
        // Without the note too: a crash may have come between the taints and the note.
        (true, _) => Some(false),
        _ => None,
    };
    let old_ones_serve = census.old().any(|old| old.wanted > 0 && old.live.iter().any(|machine| is_available(machine)));
    let guard = match census.is_rolling() {
        true => (old_ones_serve && census.settings.guards_rollouts).then_some(true),
        false => Some(false),
    };

    let edit = |count: &Count, machine: &Arc<Machine>| {
        let node = (census.node_of)(machine)?;
        let has = |taints: &[Taint]| taints.iter().any(|taint| taint.key == ROLLOUT);
        let is_removable = || has(&node.spec.taints) && !has(&machine.spec.node_template.spec.taints);
        let (taint, is_old) = (taint(count).filter(|on| *on || is_removable()), !census.is_current(count));
        // During an outage, the Machine's own controller sets and lifts the guard.
        let guard = guard.filter(|_| machine.annotation(OUTAGE_SINCE).is_none());
        let guard = guard.filter(|guard| *guard || !preserve::is_preserved(machine, census.now));
        // Most Nodes need nothing, and are not worth a copy.
        let is_untouched =
            taint.is_none() && !needs_guard_change(&node, guard) && !is_old && node.label(UPDATE_CANDIDATE).is_none();
        if is_untouched {
            return None;
        }
        Edit::of(&node, |node| {
            taint.into_iter().for_each(|on| node.set_taint(ROLLOUT, "PreferNoSchedule", on.then_some("True")));
            guard.into_iter().for_each(|on| node.set_scale_down_disabled(on));
            in_place::mark_candidate(census, node, is_old);
        })
    };
    let nodes = census.sets.iter().flat_map(|count| count.live.iter().filter_map(move |machine| edit(count, machine)));
    let notes = census.sets.iter().filter(|count| !count.set.is_deleting()).filter_map(|count| {
        Edit::of(count.set, |set| {
            taint(count).into_iter().for_each(|on| set.set_annotation(NODES_TAINTED, on.then_some("True")));
            if census.is_current(count) {
                set.set_label(SCALE_UP_DISABLED, None);
            }
        })
    });
    Step::batch(Work::Nodes, Action::UpdateNodes, nodes).or_else(|| Step::batch(Work::Nodes, Action::UpdateSets, notes))
}

fn needs_guard_change(node: &Node, guard: Option<bool>) -> bool {
    match guard {
        Some(true) => node.annotation(SCALE_DOWN_DISABLED).is_none(),
        Some(false) => node.annotation(SCALE_DOWN_DISABLED_BY_US).is_some(),
        None => false,
    }
}
