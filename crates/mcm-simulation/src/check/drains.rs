//! What may be done to pods, volumes and Nodes, and when.

use mcm_api::keys::{
    annotation::{PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX},
    condition::IN_PLACE_UPDATE,
    label::FORCE_DELETION,
};

use super::{MOMENT, Rule, Verdict, require};
use crate::{
    cluster::{Change, Kind, Object, Request, Verb},
    terms::{DEAD_AFTER, DRAIN_TIMEOUT},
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
        let is_bare = [Kind::Pod, Kind::Attachment].into_iter().all(|kind| settled_on(world, kind, node).is_none());
        let is_orderly = kind != Kind::Node || is_bare || world.is_murky();
        return require(is_orderly, Rule::Fence, format_args!("Node {name} goes, and leaves pods or volumes behind"));
    }
    let names_uid = request.delete_options()["preconditions"]["uid"] == object.uid();
    require(names_uid, Rule::Budgets, format_args!("pod {name} is removed by its name alone"))?;
    let is_tainted = world.was(Kind::Node, node, |node| node.taints().iter().any(|it| it["effect"] == "NoExecute"));
    if request.verb == Verb::Evict {
        return require(
            is_drained(world, node) || world.is_murky(),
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

/// A pod or VolumeAttachment that has been on the node for more than a moment.
fn settled_on<'a>(world: &'a World, kind: Kind, node: &str) -> Option<&'a Object> {
    let is_settled = |it: &Object| time::parse(&it["metadata"]["creationTimestamp"]) < world.now().checked_sub(MOMENT);
    world.cluster.all(kind).find(|it| it.node() == node && is_settled(it))
}

/// Whether the drain of a deleted Machine may end, and its VM go.
pub(super) fn ended(world: &World, machine: &Object, vm: &Vm) -> Verdict {
    let name = machine.name();
    let is_free = world.was(Kind::Machine, name, |it| {
        !has_hook(it, PRE_DRAIN_HOOK_PREFIX) && !has_hook(it, PRE_TERMINATE_HOOK_PREFIX)
    });
    require(is_free, Rule::Budgets, format_args!("the VM of {name} goes in spite of a hook"))?;

    if world.cluster.get(Kind::Node, name).is_some_and(|node| node["spec"]["providerID"] != *vm.id) {
        return Ok(());
    }
    let left = settled_on(world, Kind::Pod, name);
    left.filter(|_| !is_overridden(world, name)).map_or(Ok(()), |pod| {
        require(false, Rule::Budgets, format_args!("the VM of {name} goes with pod {} still on it", pod.name()))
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
    let by_node = |node: &Object| {
        let unready_since = since(node, "Ready").or(time::parse(&node["metadata"]["creationTimestamp"]));
        !node.is_ready() && has_passed(unready_since, DEAD_AFTER)
            || is_updating(node) && has_passed(since(node, IN_PLACE_UPDATE), DRAIN_TIMEOUT)
    };
    world.was(Kind::Machine, name, by_machine) || world.was(Kind::Node, name, by_node)
}
