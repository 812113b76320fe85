//! The link from a Machine to its VM and its Node: finding them, and writing their names down.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, NODE_NAME, PRIORITY, VM_CREATED_FOR},
        finalizer, label,
    },
};

use super::{Memory, Next, Snapshot, Vm, create::attempt, node_name};
use crate::{
    ownership::{self, SameVm},
    validate::{is_label_value, is_object_name},
    view::Node,
};

/// The ways to look a Node up.
pub trait NodeIndex {
    /// The Node of this name.
    fn named(&self, name: &str) -> Option<Arc<Node>>;
    /// The Nodes whose provider ID has this [key](ownership::vm_key).
    fn on_vm(&self, key: &str) -> Vec<Arc<Node>>;
    /// The Nodes that are labelled with this Machine's name.
    fn labelled(&self, machine: &str) -> Vec<Arc<Node>>;
    /// Whether a Machine names this Node.
    fn is_claimed(&self, node: &str) -> bool;
}

/// The Node that may be the Machine's. A kubelet need not register under the name that the provider gave, so where that
/// name leads to no Node of this VM, the provider ID and our label are tried.
pub fn find_node(machine: &Machine, memory: &Memory, nodes: &impl NodeIndex, same_vm: SameVm) -> Option<Arc<Node>> {
    let name = node_name(machine, memory);
    let named = name.and_then(|name| nodes.named(name));
    let Some(id) = machine.provider_id() else {
        // With no word from the provider, the Node of the Machine's own name is the only one to suspect.
        let may_have_vm = machine.is_deleting() && machine.annotation(CREATE_ATTEMPT) != Some(attempt::NEVER);
        let namesake = || nodes.named(machine.name()).filter(|node| !nodes.is_claimed(node.name()));
        return named.or_else(|| (may_have_vm && name.is_none()).then(namesake)?);
    };
    if named.as_ref().is_some_and(|node| ownership::is_node_of(node, Some(id), same_vm)) {
        return named;
    }
    let is_free = |node: &Arc<Node>| {
        !nodes.is_claimed(node.name()) && node.label(label::MACHINE_NAME).is_none_or(|name| name == machine.name())
    };
    let on_vm = nodes.on_vm(&ownership::vm_key(id)).into_iter().filter(|node| ownership::runs_on(node, id, same_vm));
    // A Machine that is being created may have the name of an earlier one, whose Node is still there.
    let has_lost_name = name.is_none() && !matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff);
    let labelled = has_lost_name.then(|| nodes.labelled(machine.name())).into_iter().flatten();
    on_vm.chain(labelled).find(is_free).or(named)
}

/// A name that is too long for the label goes into an annotation.
fn set_node_name(machine: &mut Machine, name: Option<&str>) {
    machine.set_label(label::NODE, name.filter(|name| is_label_value(name)));
    machine.set_annotation(NODE_NAME, name.filter(|name| !is_label_value(name)));
}

/// Writes down what is missing of the VM's ID and node name.
pub(super) fn record(seen: &Snapshot, vm: &Vm) -> Option<Next> {
    let machine = seen.machine;
    let is_new = machine.provider_id().is_none();
    let name = Some(vm.node_name.as_str()).filter(|name| is_object_name(name));
    // The label of a Machine that we have just made a VM for came with its manifest.
    let is_made_by_us = is_new && seen.memory.needs_initializing;
    let needs_name = seen.settings.has_target && (is_made_by_us || name.is_some() && machine.node_name().is_none());
    (is_new || needs_name).then(|| {
        Next::update(machine, |machine| {
            if is_new {
                machine.spec.provider_id = vm.provider_id.clone();
            }
            if is_made_by_us {
                machine.set_annotation(VM_CREATED_FOR, Some(seen.machine.id()));
            }
            if needs_name {
                set_node_name(machine, name);
            }
            if machine.annotation(PRIORITY).is_none() {
                machine.set_annotation(PRIORITY, Some("3"));
            }
            machine.set_annotation(CREATE_ATTEMPT, None);
            machine.set_finalizer(finalizer::MANAGER, true);
        })
    })
}

/// Gives the Machine the name of its Node, if it has none or another.
pub(super) fn relink(seen: &Snapshot) -> Option<Next> {
    let name = seen.node().map(Metadata::name).filter(|name| seen.machine.node_name() != Some(name))?;
    Some(Next::update(seen.machine, |machine| set_node_name(machine, Some(name))))
}

/// Whether the Machine has all that is needed to find its VM and its Node.
pub(super) fn is_complete(seen: &Snapshot) -> bool {
    seen.machine.provider_id().is_some() && (seen.machine.node_name().is_some() || !seen.settings.has_target)
}
