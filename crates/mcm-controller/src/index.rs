//! The indexes of the caches.

use mcm_api::{Machine, MachineClass, MachineSet, Metadata, keys::label};
use mcm_core::{
    ownership::vm_key,
    unreadable,
    view::{Attachment, Budget, Node},
};

use crate::cluster::{Term, Terms};

pub(crate) const CLASS: &str = "class";
pub(crate) const MACHINE: &str = "machine";
pub(crate) const NAMESPACE: &str = "namespace";
pub(crate) const NODE: &str = "node";
/// The UID of the controller, or nothing for an object that has none.
pub(crate) const OWNER: &str = "owner";
pub(crate) const POOL: &str = "pool";
pub(crate) const SECRET: &str = "secret";
/// The [`vm_key`] of the provider ID.
pub(crate) const VM: &str = "vm";
pub(crate) const VOLUME: &str = "volume";
/// Stands for the class or secret of an object that cannot be read, which may be any.
pub(crate) const ANY: &str = "*";

fn borrowed<'a>(terms: impl IntoIterator<Item = Term<'a>>) -> Terms<'a> {
    terms.into_iter().map(|(index, value)| (index, value.into())).collect()
}

pub(crate) fn none<K>(_: &K) -> Terms<'_> {
    Vec::new()
}

pub(crate) fn owner(object: &impl Metadata) -> Term<'_> {
    (OWNER, object.controller().map_or("", |owner| &owner.uid))
}

pub(crate) fn of_machine(machine: &Machine) -> Terms<'_> {
    let class = if unreadable::problem(machine).is_some() { ANY } else { &machine.spec.class.name };
    let labelled = [(NODE, machine.node_name()), (POOL, machine.label(label::POOL))];
    let labelled = labelled.into_iter().filter_map(|(index, value)| Some((index, value?)));
    let mut terms = borrowed([(CLASS, class), owner(machine)].into_iter().chain(labelled));
    terms.extend(machine.provider_id().map(|id| (VM, vm_key(id).into())));
    terms
}

pub(crate) fn of_node(node: &Node) -> Terms<'_> {
    let id = Some(&node.spec.provider_id).filter(|id| !id.is_empty());
    let mut terms = borrowed(node.label(label::MACHINE_NAME).map(|machine| (MACHINE, machine)));
    terms.extend(id.map(|id| (VM, vm_key(id).into())));
    terms
}

pub(crate) fn of_class(class: &MachineClass) -> Terms<'_> {
    let names = class.secrets().map(|secret| secret.name.as_str()).chain(unreadable::problem(class).map(|_| ANY));
    borrowed(names.map(|name| (SECRET, name)))
}

pub(crate) fn of_set(set: &MachineSet) -> Terms<'_> {
    borrowed([owner(set)])
}

pub(crate) fn of_budget(budget: &Budget) -> Terms<'_> {
    borrowed([(NAMESPACE, budget.namespace_name())])
}

pub(crate) fn of_attachment(attachment: &Attachment) -> Terms<'_> {
    borrowed([(NODE, attachment.node())].into_iter().chain(attachment.volume().map(|volume| (VOLUME, volume))))
}

/// The Machines among which one repair runs at a time: those of its pool, or else those of its owner.
pub(crate) fn siblings(machine: &Machine) -> Option<Term<'_>> {
    machine.label(label::POOL).map(|pool| (POOL, pool)).or(machine.controller().map(|_| owner(machine)))
}
