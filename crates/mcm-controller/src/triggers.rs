//! Who is woken by which change.

use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet, Metadata, keys::finalizer};
use mcm_core::{
    ownership::vm_key,
    taints,
    view::{Node, Secret},
};

use crate::{context::Context, fleet, index, machine::lookup, orphans};

fn both<'a, K>(old: Option<&'a K>, new: Option<&'a K>) -> impl Iterator<Item = &'a K> {
    old.into_iter().chain(new)
}

fn differs<'a, K, T: PartialEq>(old: Option<&'a K>, new: Option<&'a K>, part: impl Fn(&'a K) -> T) -> bool {
    old.map(&part) != new.map(&part)
}

/// Whether more has changed than the status.
fn is_edit<K: Metadata>(old: Option<&K>, new: Option<&K>) -> bool {
    let unversioned = |object: &K| kube::core::ObjectMeta { resource_version: None, ..object.meta().clone() };
    old.map(unversioned) != new.map(unversioned)
}

pub(crate) fn machine(context: &Context, old: Option<&Machine>, new: Option<&Machine>) {
    let on = context.config.controllers;
    // All that a repair reads of the other Machines of its pool.
    let has_turned = is_edit(old, new)
        || differs(old, new, |it| (it.phase(), &it.status.current_status.preserve_expiry_time, &it.status.conditions));
    let has_new_class = differs(old, new, |machine| &machine.spec.class.name);
    let has_new_node = differs(old, new, |machine| {
        (machine.node_name(), machine.provider_id(), machine.is_deleting() && machine.has_finalizer(finalizer::MANAGER))
    });
    for machine in both(old, new) {
        if on.machine {
            context.machine_state.queue.wake(machine.name());
            if has_turned {
                let is_concerned = |other: &Machine| {
                    index::siblings(other) == index::siblings(machine) || index::owner(other) == index::owner(machine)
                };
                context.machine_state.wake_waiting(context, is_concerned);
            }
            if has_new_node {
                lookup::namesakes(context, machine)
                    .iter()
                    .for_each(|other| context.machine_state.queue.wake(other.name()));
                let node = machine.node_name().and_then(|name| context.nodes.get(name));
                node.iter().filter(|node| node.is_deleting()).for_each(|node| context.deleted_nodes.wake(node.name()));
            }
            if has_new_class {
                context.class_state.machine_changed(context, machine);
            }
        }
        if on.taint_eviction && has_new_node {
            machine.node_name().into_iter().for_each(|node| context.taints.queue.wake(node));
        }
        if on.fleet() {
            fleet::wake_for_machine(context, machine);
        }
    }
    context.machine_state.note_change(old, new);
}

pub(crate) fn class(context: &Context, old: Option<&MachineClass>, new: Option<&MachineClass>) {
    context.class_state.class_changed(context, both(old, new));
    let Some(class) = new.or(old) else { return };
    wake_machines_of(context, class.name());
    if differs(old, new, orphans::hold_deletion) && orphans::hold_deletion(class) {
        context.orphans.hurry();
    }
    if old.map(|class| class.metadata.generation) != new.map(|class| class.metadata.generation) {
        context.pools.retry_class(context, class.name());
    }
}

pub(crate) fn secret(context: &Context, old: Option<&Secret>, new: Option<&Secret>) {
    let Some(name) = new.or(old).map(Metadata::name) else { return };
    context.class_state.secret_changed(name);
    for class in context.classes.with((index::SECRET, name)) {
        wake_machines_of(context, class.name());
    }
}

pub(crate) fn wake_machines_of(context: &Context, class: &str) {
    for machine in context.machines.with((index::CLASS, class)) {
        context.machine_state.queue.wake(machine.name());
    }
}

pub(crate) fn set(context: &Context, old: Option<&MachineSet>, new: Option<&MachineSet>) {
    let on = context.config.controllers;
    for set in both(old, new) {
        if on.fleet() {
            fleet::wake_for_set(context, set, is_edit(old, new));
        }
    }
    // A repair may be waiting for a set to be whole.
    if on.machine && is_edit(old, new) {
        context.machine_state.wake_waiting(context, |machine| machine.controller().is_some());
    }
}

pub(crate) fn deployment(context: &Context, old: Option<&MachineDeployment>, new: Option<&MachineDeployment>) {
    both(old, new).for_each(|deployment| fleet::wake_for_deployment(context, deployment, is_edit(old, new)));
    if context.config.controllers.machine && differs(old, new, |it| (it.spec.replicas, it.spec.paused)) {
        context.machine_state.wake_waiting(context, |machine| machine.controller().is_some());
    }
}

pub(crate) fn node(context: &Context, old: Option<&Node>, new: Option<&Node>) {
    let on = context.config.controllers;
    let Some(name) = new.or(old).map(Metadata::name) else { return };
    let has_new_marks = differs(old, new, |node| (&node.metadata.labels, &node.metadata.annotations));
    for machine in context.machines.with((index::NODE, name)) {
        if on.machine {
            context.machine_state.queue.wake(machine.name());
        }
        if on.machine_deployment && has_new_marks {
            fleet::wake_for_machine(context, &machine);
        }
    }
    if on.machine {
        // It may have registered under another name than its Machine expects.
        if let Some(node) = new.filter(|_| differs(old, new, |node| &node.spec.provider_id)) {
            let on_its_vm = context.machines.with((index::VM, &vm_key(&node.spec.provider_id)));
            on_its_vm.iter().for_each(|machine| context.machine_state.queue.wake(machine.name()));
        }
        if new.is_some_and(|node| node.is_deleting() && node.has_finalizer(finalizer::NODE)) {
            context.deleted_nodes.wake(name);
        }
    }
    if on.taint_eviction && both(old, new).any(|node| taints::evicting(node).next().is_some()) {
        context.taints.queue.wake(name);
    }
}
