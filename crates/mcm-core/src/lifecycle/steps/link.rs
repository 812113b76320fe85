//! Writes down a Machine's link to its VM and its Node.

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, NODE_NAME, PRIORITY, VM_CREATED_FOR},
        finalizer, label,
    },
};

use crate::{
    kit::Requeue,
    lifecycle::{
        action::{LiveRead, Next},
        local_state::Call,
        reason::Reason,
        snapshot::Snapshot,
    },
    model::{
        ownership::Vm,
        validate::{is_label_value, is_object_name},
    },
};

/// A name that is too long for the label goes into an annotation.
fn set_node_name(machine: &mut Machine, name: Option<&str>) {
    machine.set_label(label::NODE, name.filter(|name| is_label_value(name)));
    machine.set_annotation(NODE_NAME, name.filter(|name| !is_label_value(name)));
}

/// Writes down what is missing of the VM's ID and node name.
pub(crate) fn record(snapshot: &Snapshot, vm: &Vm) -> Option<Next> {
    let machine = snapshot.machine;
    let is_new = machine.provider_id().is_none();
    let name = Some(vm.node_name.as_str()).filter(|name| is_object_name(name));
    // The label of a Machine that we have just made a VM for came with its manifest.
    let is_made_by_us = is_new && snapshot.state.needs_initializing;
    let needs_name = snapshot.settings.has_target && (is_made_by_us || name.is_some() && machine.node_name().is_none());
    (is_new || needs_name).then(|| {
        Next::update(machine, |machine| {
            if is_new {
                machine.spec.provider_id = vm.provider_id.clone();
            }
            if is_made_by_us {
                machine.set_annotation(VM_CREATED_FOR, Some(snapshot.machine.id()));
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
pub(crate) fn relink(snapshot: &Snapshot) -> Option<Next> {
    let name = snapshot.node().map(Metadata::name).filter(|name| snapshot.machine.node_name() != Some(name))?;
    Some(Next::update(snapshot.machine, |machine| set_node_name(machine, Some(name))))
}

/// Whether the Machine has all that is needed to find its VM and its Node.
pub(crate) fn is_complete(snapshot: &Snapshot) -> bool {
    snapshot.machine.provider_id().is_some()
        && (snapshot.machine.node_name().is_some() || !snapshot.settings.has_target)
}

/// A second Machine for one VM touches neither the VM nor its Node. It fails in the end, so that a set replaces it.
pub(crate) fn leave_vm_to(snapshot: &Snapshot, owner: &str) -> Next {
    let (reason, deadline) = (Reason::Duplicate(owner.into()), snapshot.creation_deadline());
    if *snapshot.machine.phase() == Phase::Failed || snapshot.now < deadline {
        return Next::Wait(reason, Requeue::earliest([deadline], snapshot.now));
    }
    snapshot.live_read(&[LiveRead::Machine]).unwrap_or(Next::Become(Phase::Failed, reason))
}

/// Mends a Machine that has lost its provider ID or its node label. Its health cannot be judged without them.
pub(crate) fn mend(snapshot: &Snapshot) -> Option<Next> {
    match (snapshot.state.vm(), snapshot.machine.phase()) {
        _ if is_complete(snapshot) => None,
        (Some(vm), _) => record(snapshot, vm),
        (None, Phase::Pending | Phase::Available | Phase::Running | Phase::Unknown) if snapshot.state.vm.is_none() => {
            Some(snapshot.call(Call::LookUp, &[]))
        }
        (None, _) => None,
    }
}
