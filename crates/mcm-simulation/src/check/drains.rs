//! What may be done to pods, volumes and Nodes, and when.

use mcm_api::keys::{
    annotation::{PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX},
    condition::IN_PLACE_UPDATE,
    label::FORCE_DELETION,
};

use super::{MOMENT, Rule, Verdict, require};
use crate::{
    act::UNREACHABLE,
    cluster::{Change, Kind, Object, Request, Verb},
    flags::{DEAD_AFTER, DETACH_TIMEOUT, DRAIN_TIMEOUT},
    time::{self, Time},
    world::{Vm, World},
};

pub(super) fn change(world: &World, request: &Request, change: &Change) -> Verdict {
    let (object, kind) = (&change.new, change.kind);
    let name = object.name();
    let node = match (request.verb, kind) {
        (Verb::Delete | Verb::Evict, Kind::Pod | Kind::Attachment) => object.node(),
        (Verb::Delete, Kind::Node) => name,
        _ => return Ok(()),
    };
    if kind != Kind::Pod || object["metadata"]["deletionGracePeriodSeconds"] == 0 {
        let is_fenced = world.running_vm(node).is_none();
        require(is_fenced, Rule::Fence, format_args!("{kind:?} {name} is freed while VM {node} runs"))?;
        let is_bare =
            [Kind::Pod, Kind::Attachment].into_iter().all(|kind| settled_on(world, kind, node).next().is_none());
        let is_orderly = kind != Kind::Node || is_bare || world.is_excused();
        return require(is_orderly, Rule::Fence, format_args!("Node {name} goes, and leaves pods or volumes behind"));
    }
    let names_uid = request.delete_options()["preconditions"]["uid"] == object.uid();
    require(names_uid, Rule::Budgets, format_args!("pod {name} is removed by its name alone"))?;
    let is_tainted = world.was(Kind::Node, node, |node| {
        node.taints().iter().any(|it| it["effect"] == "NoExecute" && (it["key"] != UNREACHABLE || !node.is_ready()))
    });
    if request.verb == Verb::Evict {
        require(
            object.label("app") != Some("job"),
            Rule::Budgets,
            format_args!("pod {name} may finish, and is evicted"),
        )?;
        return require(
            is_drained(world, node) || world.is_excused(),
            Rule::Budgets,
            format_args!("pod {name} is evicted with no drain"),
        );
    }
    let is_allowed = is_tainted && object["spec"]["tolerations"].is_null() || is_overridden(world, node);
    require(is_allowed, Rule::Budgets, format_args!("pod {name} is deleted, and nothing overrides its budget"))
}

fn has_hook(machine: &Object, prefix: &str) -> bool {
    let mut keys = machine["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    keys.any(|key| key.starts_with(prefix)) && machine.label(FORCE_DELETION).is_none()
}

fn is_updating(node: &Object) -> bool {
    node.condition(IN_PLACE_UPDATE)["reason"] == "SelectedForUpdate"
}

/// Whether something asks for the node's drain.
fn is_drained(world: &World, name: &str) -> bool {
    let asks = |machine: &Object| {
        machine.is_deleting() && !has_hook(machine, PRE_DRAIN_HOOK_PREFIX) || machine.phase() == "Failed"
    };
    world.was(Kind::Machine, name, asks) || world.was(Kind::Node, name, is_updating)
}

/// The pods or VolumeAttachments that have been on the node for more than a moment.
fn settled_on<'a>(world: &'a World, kind: Kind, node: &'a str) -> impl Iterator<Item = &'a Object> {
    world.cluster.all(kind).filter(move |it| it.node() == node && it.created_at() < world.now().checked_sub(MOMENT))
}

/// Whether the drain of a deleted Machine may end, and its VM go.
pub(super) fn ended(world: &World, machine: &Object, vm: &Vm) -> Verdict {
    let name = machine.name();
    let is_free = world.was(Kind::Machine, name, |it| {
        !has_hook(it, PRE_DRAIN_HOOK_PREFIX) && !has_hook(it, PRE_TERMINATE_HOOK_PREFIX)
    });
    require(is_free, Rule::Budgets, format_args!("the VM of {name} goes in spite of a hook"))?;

    if world.cluster.get(Kind::Node, name).is_some_and(|node| !vm.runs(node)) {
        return Ok(());
    }
    let is_overridden = is_overridden(world, name);
    let is_ill = world.cluster.get(Kind::Node, name).is_none() || world.was(Kind::Node, name, |node| !node.is_ready());
    let cannot_stop = |pod: &Object| is_ill && pod.deleted_at().is_some_and(|grace_ends| grace_ends <= world.now());
    let pods = || settled_on(world, Kind::Pod, name);
    let left = pods().find(|pod| !is_overridden && !cannot_stop(pod)).map(Object::name);
    require(left.is_none(), Rule::Budgets, format_args!("the VM of {name} goes with pod {left:?} still on it"))?;

    // A request may be refused or lost, or the cluster be out of sight.
    let has_failed_to_ask = world.conditions.has_had_faults || !world.conditions.absences.is_empty();
    let unasked =
        pods().find(|pod| !pod.is_deleting() && !is_dead(world, name) && !has_failed_to_ask).map(Object::name);
    require(
        unasked.is_none(),
        Rule::Budgets,
        format_args!("the VM of {name} goes, and pod {unasked:?} was not asked to stop"),
    )?;

    let may_yet_detach =
        world.detaching_since.is_some_and(|since| world.now() + time::secs(5) < since + DETACH_TIMEOUT);
    let is_detaching = may_yet_detach && settled_on(world, Kind::Attachment, name).next().is_some();
    let is_excused = is_overridden || is_ill || world.is_excused();
    require(!is_detaching || is_excused, Rule::Budgets, format_args!("the VM of {name} goes while its disk detaches"))
}

fn is_dead(world: &World, name: &str) -> bool {
    world.was(Kind::Node, name, |node| {
        let unready_since = time::parse(&node.condition("Ready")["lastTransitionTime"]).or(node.created_at());
        !node.is_ready() && unready_since.is_some_and(|since| world.now() >= since + DEAD_AFTER)
    })
}

/// The deadline, the force label or a dead node.
pub(super) fn is_overridden(world: &World, name: &str) -> bool {
    let has_passed = |start: Option<Time>, length| start.is_some_and(|start| world.now() >= start + length);
    let since = |node: &Object, condition| time::parse(&node.condition(condition)["lastTransitionTime"]);
    let by_machine = |machine: &Object| {
        let failed_at = (machine.phase() == "Failed").then(|| machine.phase_since());
        machine.is_deleting() && machine.label(FORCE_DELETION).is_some()
            || has_passed(machine.deleted_at().or(failed_at), DRAIN_TIMEOUT)
    };
    let by_node = |node: &Object| is_updating(node) && has_passed(since(node, IN_PLACE_UPDATE), DRAIN_TIMEOUT);
    world.was(Kind::Machine, name, by_machine) || world.was(Kind::Node, name, by_node) || is_dead(world, name)
}
