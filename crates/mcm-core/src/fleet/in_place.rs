//! A deployment's side of an in-place update: picking Nodes, and moving each updated Machine to the new set.
//!
//! A move is one write, so a Machine is always in exactly one set. The sets' sizes then follow from the Machines that
//! they have, so that no crash can count a move twice or not at all.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, Phase, StrategyType,
    keys::{
        annotation::{CORDONED_FOR_UPDATE, UPDATE_FAILED_REASON},
        condition::IN_PLACE_UPDATE,
        label::{SCALE_UP_DISABLED, UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
        taint,
    },
};

use super::{
    Action, Edit, Stage, Step, Work,
    bounds::{self, Bounds},
    census::{Census, Count},
    ownership::set_controller,
    rollout,
    scaling::{self, Sizes},
};
use crate::{managed_keys, view::Node};

const SUCCESSFUL: &str = "successful";

/// Whether a Machine is between its move and the end of its update.
pub(super) fn is_moving(census: &Census) -> bool {
    census.live().any(|machine| has_moved(machine))
}

fn has_moved(machine: &Machine) -> bool {
    machine.label(UPDATE_RESULT) == Some(SUCCESSFUL)
}

/// Completes the moves under way, whatever has become of the strategy or the template since.
pub(super) fn account_for_moves(census: &Census, bounds: Bounds) -> Option<Step> {
    if !is_moving(census) {
        return None;
    }
    let size = |count: &Count| match count.live.iter().any(|machine| has_moved(machine)) {
        true => count.wanted.max(count.live.len()),
        false if count.set.label(SCALE_UP_DISABLED).is_some() => count.wanted.min(count.live.len()),
        false => count.wanted,
    };
    // The note of which replicas a size was for stays as it is: a change of replicas is dealt with afterwards.
    let resized = census.sets.iter().filter(|count| !count.set.is_deleting()).filter_map(|count| {
        Edit::of(count.set, |set| match count.wanted {
            0 if size(count) > 0 => scaling::resize(set, size(count), bounds),
            _ => set.spec.replicas = super::census::stored(size(count)),
        })
    });
    let moved = || census.live().filter(|machine| has_moved(machine));
    let reopened = moved().filter_map(|machine| Edit::of(&(census.node_of)(machine)?, reopen));
    let arrived = moved().filter_map(|machine| Edit::of(machine, |machine| machine.set_label(UPDATE_RESULT, None)));
    Step::batch(Work::Steer, Action::UpdateSets, resized)
        .or_else(|| Step::batch(Work::Steer, Action::UpdateNodes, reopened))
        .or_else(|| Step::batch(Work::Steer, Action::UpdateMachines, arrived).filter(|_| census.sees_nodes))
}

/// Puts an updated Node back into service. Like a new one, it first waits for its critical components.
fn reopen(node: &mut Node) {
    if node.label(UPDATE_RESULT).is_none() {
        return;
    }
    // Upstream leaves no note of its cordon. Ours says "false" where the cordon was there before.
    node.spec.unschedulable &= node.annotation(CORDONED_FOR_UPDATE) == Some("false");
    [UPDATE_CANDIDATE, UPDATE_SELECTED, UPDATE_RESULT].into_iter().for_each(|key| node.set_label(key, None));
    [UPDATE_FAILED_REASON, CORDONED_FOR_UPDATE].into_iter().for_each(|key| node.set_annotation(key, None));
    node.set_taint(taint::ROLLOUT, "PreferNoSchedule", None);
    node.set_taint(taint::CRITICAL_COMPONENTS, "NoSchedule", Some(""));
}

pub(super) fn roll(census: &Census, current: &Count, bounds: Bounds) -> Option<Step> {
    let closed = census.sets.iter().filter(|count| !count.set.is_deleting()).filter_map(|count| {
        let label = (!census.is_current(count)).then_some("true");
        Edit::of(count.set, |set| set.set_label(SCALE_UP_DISABLED, label))
    });
    let moving = || Step::batch(Work::Steer, Action::UpdateMachines, moves(census, current));
    let selecting = || Step::batch(Work::Steer, Action::UpdateNodes, selections(census, current, bounds));
    // An old set that is not closed would replace each Machine that moves.
    Step::batch(Work::Steer, Action::UpdateSets, closed)
        .or_else(|| census.due(Stage::Move, moving()))
        .or_else(|| census.due(Stage::Resize, scaling::apply(sizes(census, bounds), bounds)))
        .or_else(|| census.due(Stage::Select, selecting().map(Step::on_fresh_read)))
}

/// The old sets' Machines with their Nodes, from the oldest set on.
fn old_machines<'a>(census: &Census<'a>) -> impl Iterator<Item = (&'a Arc<Machine>, Arc<Node>)> {
    let machines = census.old().filter(|old| !old.set.is_deleting()).flat_map(|old| old.live.iter().copied());
    machines.filter_map(|machine| Some((machine, (census.node_of)(machine)?)))
}

fn moves(census: &Census, current: &Count) -> Vec<Edit<Machine>> {
    // The Machine's own controller must have seen the result before the move takes it off the Node.
    let is_done = |machine: &Machine, node: &Node| {
        node.label(UPDATE_RESULT) == Some(SUCCESSFUL)
            && matches!(machine.phase(), Phase::InPlaceUpdateSuccessful | Phase::Running)
    };
    let moved = |machine: &mut Machine| {
        let labels = managed_keys::inherited(&current.set.spec.template.metadata).labels;
        labels.iter().for_each(|(key, value)| machine.set_label(key, Some(value)));
        machine.set_label(UPDATE_RESULT, Some(SUCCESSFUL));
        set_controller(machine, Some(&**current.set));
    };
    let done = old_machines(census).filter(|(machine, node)| is_done(machine, node));
    done.filter_map(|(machine, _)| Edit::of(machine, moved)).collect()
}

/// An old set replaces nothing, so the new set makes up for its losses. It ends when the new set is full.
fn sizes<'c, 'a>(census: &'c Census<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let is_full = census.current().is_some_and(|current| current.serving >= bounds.replicas);
    let old = census.old().map(|old| (old, if is_full { 0 } else { old.wanted.min(old.live.len()) }));
    old.chain(census.current().map(|current| (current, rollout::grown(census, bounds)))).collect()
}

fn selections(census: &Census, current: &Count, bounds: Bounds) -> Vec<Edit<Node>> {
    if !census.deployment.is_some_and(|deployment| bounds::is_auto(&deployment.spec)) {
        return Vec::new();
    }
    let (selected, waiting): (Vec<_>, Vec<_>) =
        old_machines(census).partition(|(_, node)| node.label(UPDATE_SELECTED).is_some());
    let about_to_stop = selected.iter().filter(|(machine, _)| census.is_serving(machine)).count();
    let spare = census.serving().saturating_sub(about_to_stop + bounds.fewest);
    // The old Machines that surge ones have replaced are deleted in the end, so they are not updated.
    let places = bounds.replicas.saturating_sub(current.wanted + selected.len());
    let is_ready =
        |machine: &Machine, node: &Node| *machine.phase() == Phase::Running && node.label(UPDATE_CANDIDATE).is_some();
    let picked = waiting.iter().filter(|(machine, node)| is_ready(machine, node)).take(spare.min(places));
    picked.filter_map(|(_, node)| Edit::of(node, |node| node.set_label(UPDATE_SELECTED, Some("true")))).collect()
}

/// Whether the Machine's own controller has seen that the update succeeded.
fn is_acknowledged(node: &Node) -> bool {
    node.condition(IN_PLACE_UPDATE).is_some_and(|condition| condition.reason == "UpdateSuccessful")
}

/// Marks an old set's Node as due for an update, and takes that back from one that turns out to be current.
pub(super) fn mark_candidate(census: &Census, node: &mut Node, is_old: bool) {
    let is_due = is_old && census.uses(StrategyType::InPlaceUpdate);
    if is_due || node.label(UPDATE_SELECTED).is_none() {
        node.set_label(UPDATE_CANDIDATE, is_due.then_some("true"));
    } else if node.label(UPDATE_RESULT) == Some(SUCCESSFUL) && is_acknowledged(node) && !is_moving(census) {
        // The template was rolled back while this Node was being updated, so it has no set to move to.
        reopen(node);
    }
}
