//! A deployment's side of an in-place update: picking Nodes, and moving each updated Machine to the new set.
//!
//! A move is one write, so a Machine is always in exactly one set. The sets' sizes then follow from the Machines that
//! they have, so that no crash can count a move twice or not at all.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, Phase, StrategyType,
    keys::{
        annotation::{CORDONED_FOR_UPDATE, UPDATE_FAILED_REASON},
        label::{SCALE_UP_DISABLED, UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
        taint,
    },
};

use super::{
    adoption::set_controller,
    queue::Queue,
    rollout,
    scaling::{self, Sizes},
    snapshot::Snapshot,
    step::{Action, BATCH, Edit, Operation, Stage, Step},
};
use crate::{
    disruption::{self, Cause, Request},
    model::{
        bounds::{self, Bounds},
        managed_keys,
        membership::{PoolState, SetState, stored},
        update,
    },
    view::Node,
};

const SUCCESSFUL: &str = "successful";

/// Whether a Machine is between its move and the end of its update.
pub(super) fn is_moving(pool: &PoolState) -> bool {
    pool.live().any(|machine| has_moved(machine))
}

fn has_moved(machine: &Machine) -> bool {
    machine.label(UPDATE_RESULT) == Some(SUCCESSFUL)
}

/// Completes the moves under way, whatever has become of the strategy or the template since.
pub(super) fn account_for_moves(pool: &Snapshot, bounds: Bounds) -> Option<Step> {
    if !is_moving(pool) {
        return None;
    }
    let size = |member: &SetState| match member.live.iter().any(|machine| has_moved(machine)) {
        true => member.wanted.max(member.live.len()),
        false if member.set.label(SCALE_UP_DISABLED).is_some() => member.wanted.min(member.live.len()),
        false => member.wanted,
    };
    // The note of which replicas a size was for stays as it is: a change of replicas is dealt with afterwards.
    let resized = pool.sets.iter().filter(|member| !member.set.is_deleting()).filter_map(|member| {
        Edit::of(member.set, |set| match member.wanted {
            0 if size(member) > 0 => scaling::resize(set, size(member), bounds),
            _ => set.spec.replicas = stored(size(member)),
        })
    });
    let moved = || pool.live().filter(|machine| has_moved(machine));
    let reopened = moved().filter_map(|machine| Edit::of(&pool.node_of(machine)?, reopen));
    let arrived = moved().filter_map(|machine| Edit::of(machine, |machine| machine.set_label(UPDATE_RESULT, None)));
    Step::batch(Operation::Deployment, Action::UpdateSets, resized)
        .or_else(|| Step::batch(Operation::Deployment, Action::UpdateNodes, reopened))
        .or_else(|| {
            Step::batch(Operation::Deployment, Action::UpdateMachines, arrived).filter(|_| pool.nodes.is_some())
        })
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

/// An old set that is not closed would replace each Machine that moves.
pub(super) fn close_old_sets(pool: &Snapshot) -> Option<Step> {
    let open = pool.sets.iter().filter(|member| pool.uses(StrategyType::InPlaceUpdate) && !member.set.is_deleting());
    let closed = open.filter_map(|member| {
        let label = (!pool.is_current(member)).then_some("true");
        Edit::of(member.set, |set| set.set_label(SCALE_UP_DISABLED, label))
    });
    Step::batch(Operation::Deployment, Action::UpdateSets, closed)
}

pub(super) fn roll(pool: &Snapshot, queue: Option<&Queue>, current: &SetState, bounds: Bounds) -> Option<Step> {
    let moving = || Step::batch(Operation::Deployment, Action::UpdateMachines, moves(pool, current));
    let resizing = || queue.is_none().then(|| scaling::apply(pool, sizes(pool, bounds), bounds))?;
    let selecting = || match queue {
        Some(queue) => select_admitted(pool, queue),
        None => Step::batch(Operation::Deployment, Action::UpdateNodes, selections(pool, current, bounds))
            .map(Step::on_live_read),
    };
    close_old_sets(pool)
        .or_else(|| pool.due(Stage::Move, moving()))
        .or_else(|| pool.due(Stage::Resize, resizing()))
        .or_else(|| pool.due(Stage::Select, selecting()))
}

fn select(node: &Arc<Node>) -> Option<Edit<Node>> {
    Edit::of(node, |node| {
        [UPDATE_CANDIDATE, UPDATE_SELECTED].into_iter().for_each(|key| node.set_label(key, Some("true")))
    })
}

fn select_admitted(pool: &Snapshot, queue: &Queue) -> Option<Step> {
    let admitted: Vec<_> = queue.admitted().filter(|entry| entry.cause == Cause::InPlaceUpdate).take(BATCH).collect();
    let edits = admitted.iter().filter_map(|entry| select(&pool.node_of(entry.machine)?));
    Some(queue.guard(pool, &admitted, Step::batch(Operation::Deployment, Action::UpdateNodes, edits)?))
}

/// The old sets' Machines with their Nodes, from the oldest set on.
fn old_machines<'a>(pool: &Snapshot<'a>) -> impl Iterator<Item = (&'a Arc<Machine>, Arc<Node>)> {
    let machines = pool.old().filter(|old| !old.set.is_deleting()).flat_map(|old| old.live.iter().copied());
    machines.filter_map(|machine| Some((machine, pool.node_of(machine)?)))
}

fn moves(pool: &Snapshot, current: &SetState) -> Vec<Edit<Machine>> {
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
    let done = old_machines(pool).filter(|(machine, node)| is_done(machine, node));
    done.filter_map(|(machine, _)| Edit::of(machine, moved)).collect()
}

/// An old set replaces nothing, so the new set makes up for its losses. It ends when the new set is full.
fn sizes<'c, 'a>(pool: &'c Snapshot<'a>, bounds: Bounds) -> Sizes<'c, 'a> {
    let is_full = pool.current().is_some_and(|current| current.serving >= bounds.replicas);
    let old = pool.old().map(|old| (old, if is_full { 0 } else { old.wanted.min(old.live.len()) }));
    old.chain(pool.current().map(|current| (current, rollout::grown(pool, bounds)))).collect()
}

fn selections(pool: &Snapshot, current: &SetState, bounds: Bounds) -> Vec<Edit<Node>> {
    if !pool.deployment.is_some_and(|deployment| bounds::is_auto(&deployment.spec)) {
        return Vec::new();
    }
    let (selected, waiting): (Vec<_>, Vec<_>) =
        old_machines(pool).partition(|(_, node)| node.label(UPDATE_SELECTED).is_some());
    // The old Machines that surge ones have replaced are deleted in the end, so they are not updated.
    // A new Machine for which the surge has no room replaces none.
    let room = bounds.most.saturating_sub(pool.old().map(|old| old.live.len()).sum()).max(current.live.len());
    let places = bounds.replicas.saturating_sub(current.wanted.min(room) + selected.len());
    let is_ready =
        |machine: &Machine, node: &Node| *machine.phase() == Phase::Running && node.label(UPDATE_CANDIDATE).is_some();
    let ready: Vec<_> = waiting.iter().filter(|(machine, node)| is_ready(machine, node)).collect();
    let under_way = selected.iter().map(|(machine, _)| Request::new(machine, Cause::UnderWay));
    let asked = under_way.chain(ready.iter().map(|(machine, _)| Request::new(machine, Cause::InPlaceUpdate)));
    let answers = disruption::admit(pool, &pool.limits(), &Vec::from_iter(asked), pool.now);
    let picked = ready.iter().zip(&answers[selected.len()..]).filter(|(_, answer)| answer.is_ok()).take(places);
    picked.filter_map(|((_, node), _)| select(node)).collect()
}

/// Marks an old set's Node as due for an update, and takes that back from one that turns out to be current.
pub(super) fn mark_candidate(pool: &Snapshot, node: &mut Node, is_old: bool) {
    let is_due = is_old && pool.uses(StrategyType::InPlaceUpdate);
    if is_due || node.label(UPDATE_SELECTED).is_none() {
        node.set_label(UPDATE_CANDIDATE, is_due.then_some("true"));
    } else if node.label(UPDATE_RESULT) == Some(SUCCESSFUL)
        && update::step(node) == update::SUCCEEDED
        && !is_moving(pool)
    {
        // The template was rolled back while this Node was being updated, so it has no set to move to.
        reopen(node);
    }
}
