//! Whose a Node is, and whose a VM is.

use std::{cmp::Reverse, sync::Arc};

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{annotation::VM_CREATED_FOR, finalizer, label::MACHINE_NAME},
};

use crate::{unreadable, view::Node};

/// Whether a Machine's provider ID and another name one VM. A provider may have its own way to tell.
pub type SameVm<'a> = &'a dyn Fn(&str, &str) -> bool;

/// Whether a Node that has the name of a Machine's Node is that Machine's.
///
/// Only a provider ID of the same scheme can show that it is not: k3s and others give each Node an ID of their own.
pub fn is_node_of(node: &Node, provider_id: Option<&str>, same_vm: SameVm) -> bool {
    let node_id = &node.spec.provider_id;
    provider_id.is_none_or(|own| node_id.is_empty() || !have_same_scheme(own, node_id) || same_vm(own, node_id))
}

/// Whether the Node's provider ID shows that it runs on this VM, whatever it is called.
pub fn runs_on(node: &Node, provider_id: &str, same_vm: SameVm) -> bool {
    let node_id = &node.spec.provider_id;
    !node_id.is_empty() && have_same_scheme(provider_id, node_id) && same_vm(provider_id, node_id)
}

/// What the IDs of one VM have in common by default. It is the key under which to index them.
pub fn vm_key(provider_id: &str) -> String {
    provider_id.rsplit('/').next().unwrap_or_default().to_ascii_lowercase()
}

fn have_same_scheme(one: &str, other: &str) -> bool {
    let scheme = |id: &str| id.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    scheme(one) == scheme(other)
}

/// Whether the controller is done with the Machine, so that only others' finalizers hold it.
pub(crate) fn is_released(machine: &Machine) -> bool {
    machine.is_deleting() && !machine.has_finalizer(finalizer::MANAGER)
}

/// The one of `others` that names the same VM as `machine`, and has the better claim to it.
pub(crate) fn other_owner<'a>(
    machine: &Machine,
    others: &'a [Arc<Machine>],
    node: Option<&Node>,
    same_vm: SameVm,
) -> Option<&'a Machine> {
    let others = others.iter().map(Arc::as_ref).filter(|other| other.id() != machine.id() && !is_released(other));
    let best = others.filter(|other| share_vm(machine, other, same_vm)).min_by_key(|other| claim(other, node))?;
    (claim(best, node) < claim(machine, node)).then_some(best)
}

/// Whether one of `others` has the Node's name for another VM, and the better claim to it. A new VM may get the name of
/// one that has gone, and then only a provider ID of our scheme would tell whose the Node is.
pub(crate) fn has_lost_node(machine: &Machine, others: &[Arc<Machine>], node: &Node, same_vm: SameVm) -> bool {
    // The newest that can have registered the Node has it. One that came later, and not by us, only names it.
    let claim = |machine: &Machine| {
        let was_made_by_us = machine.annotation(VM_CREATED_FOR) == Some(machine.id());
        let can_have_registered = was_made_by_us || machine.created_at() <= node.created_at();
        (can_have_registered.then(|| machine.created_at()), Reverse(machine.created_at()), machine.name().to_owned())
    };
    let is_rival = |other: &Machine| {
        other.node_name() == Some(node.name())
            && !is_released(other)
            && other.provider_id().is_some_and(|id| is_node_of(node, Some(id), same_vm))
            && !share_vm(machine, other, same_vm)
    };
    let is_unproven = machine.provider_id().is_some_and(|id| !runs_on(node, id, same_vm));
    is_unproven && others.iter().any(|other| is_rival(other) && claim(other) > claim(machine))
}

fn share_vm(machine: &Machine, other: &Machine, same_vm: SameVm) -> bool {
    let node_names = machine.node_name().zip(other.node_name());
    match (machine.provider_id(), other.provider_id()) {
        (Some(own), Some(theirs)) if own.eq_ignore_ascii_case(theirs) => true,
        // Two zones may each have a VM of one name. Their Nodes tell them apart.
        (Some(own), Some(theirs)) => {
            have_same_scheme(own, theirs) && same_vm(own, theirs) && node_names.is_none_or(|(one, other)| one == other)
        }
        (Some(_), None) => unreadable::problem(other).is_some() && node_names.is_some_and(|(one, other)| one == other),
        (None, _) => false,
    }
}

/// The lowest is the best: the Machine that the Node is labelled with, or else the oldest.
fn claim<'a>(machine: &'a Machine, node: Option<&Node>) -> impl Ord + use<'a> {
    let is_on_node = node.is_some_and(|node| node.label(MACHINE_NAME) == Some(machine.name()));
    // Ages are whole seconds. Of two as old, the copy is the one that never started, or that is being deleted.
    let is_new = *machine.phase() == Phase::Unset;
    (!is_on_node, machine.created_at(), is_new, machine.is_deleting(), machine.name())
}

#[cfg(test)]
mod tests {
    use mcm_api::same_vm;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, machine, node, with};

    #[test]
    fn only_another_vm_of_the_same_scheme_makes_a_node_foreign() {
        for (node_id, is_own) in [
            ("", true),
            ("cloud:///zone/vm", true),
            ("CLOUD:///zone/VM", true),
            ("k3s://n", true),
            ("bare", true),
            ("cloud:///zone/other", false),
            ("Cloud:///zone/other", false),
        ] {
            let node = with(&node(), json!({ "spec": { "providerID": node_id } }));
            assert_eq!(is_node_of(&node, Some("cloud:///region/vm"), &same_vm), is_own, "{node_id}");
        }
    }

    fn claimant(name: &str, created: i64, patch: Value) -> Arc<Machine> {
        let metadata =
            json!({ "name": name, "uid": name, "creationTimestamp": at(created), "labels": { "node": "n" } });
        let named = with(&machine(), json!({ "metadata": metadata, "spec": { "providerID": "cloud:///a/vm" } }));
        Arc::new(with(&named, patch))
    }

    #[test]
    fn a_vm_belongs_to_the_machine_on_its_node_or_else_to_the_oldest() {
        let id =
            |id: &str, node: &str| json!({ "metadata": { "labels": { "node": node } }, "spec": { "providerID": id } });
        let running = json!({ "status": { "currentStatus": { "phase": "Running" } } });
        let released = json!({ "metadata": { "deletionTimestamp": at(1) } });
        let unreadable = unreadable::stand_in(claimant("z", 0, json!({})).metadata.clone(), "bad");
        for (other, on_node, is_copy) in [
            (claimant("z", 0, json!({})), "", true),
            (claimant("z", 0, json!({})), "m", false),
            (claimant("z", 9, json!({})), "", false),
            (claimant("z", 9, json!({})), "z", true),
            (claimant("z", 5, running), "", true),
            (claimant("z", 0, released), "", false),
            (claimant("z", 0, id("cloud:///b/VM", "n")), "", true),
            (claimant("z", 0, id("cloud:///b/vm", "other")), "", false),
            (claimant("z", 0, id("cloud:///a/next", "n")), "", false),
            (Arc::new(unreadable), "", true),
        ] {
            let node = with(&node(), json!({ "metadata": { "labels": { MACHINE_NAME: on_node } } }));
            let others = [other];
            let owner = other_owner(&claimant("m", 5, json!({})), &others, Some(&node), &same_vm);
            assert_eq!(owner.is_some(), is_copy, "{on_node:?} {others:?}");
        }
    }

    #[test]
    fn a_node_whose_id_tells_nothing_belongs_to_the_newest_vm_of_its_name() {
        let node =
            with(&node(), json!({ "metadata": { "creationTimestamp": at(10) }, "spec": { "providerID": "k3s://n" } }));
        let other_vm = |made_for| json!({ "metadata": { "annotations": { VM_CREATED_FOR: made_for } }, "spec": { "providerID": "cloud:///a/next" } });
        for (other, is_lost) in [
            (claimant("z", 8, other_vm("")), true),
            (claimant("z", 2, other_vm("")), false),
            (claimant("z", 99, other_vm("z")), true),
            (claimant("z", 99, other_vm("")), false),
        ] {
            let both = [claimant("m", 5, json!({})), other];
            let lost = both.each_ref().map(|machine| has_lost_node(machine, &both, &node, &same_vm));
            assert_eq!(lost, [is_lost, !is_lost], "{both:?}");
        }
    }

    proptest! {
        #[test]
        fn exactly_one_of_the_machines_that_name_a_vm_owns_it(
            machines in prop::collection::vec((0..3i64, "|Running"), 1..5),
            on_node in "[0-5]",
        ) {
            let claimant = |(number, (created, phase)): (usize, &(i64, String))| {
                claimant(&number.to_string(), *created, json!({ "status": { "currentStatus": { "phase": phase } } }))
            };
            let all: Vec<_> = machines.iter().enumerate().map(claimant).collect();
            let node = with(&node(), json!({ "metadata": { "labels": { MACHINE_NAME: on_node } } }));
            let owners = all.iter().filter(|machine| other_owner(machine, &all, Some(&node), &same_vm).is_none());
            prop_assert_eq!(owners.count(), 1);
        }
    }
}
