//! The indexes of the caches.

use mcm_api::{Machine, MachineClass, MachineSet, Metadata, keys::label};
use mcm_core::{
    unreadable,
    view::{Attachment, Budget},
};

use crate::cluster::Term;

pub(crate) const CLASS: &str = "class";
pub(crate) const NAMESPACE: &str = "namespace";
pub(crate) const NODE: &str = "node";
/// The UID of the controller, or nothing for an object that has none.
pub(crate) const OWNER: &str = "owner";
pub(crate) const POOL: &str = "pool";
pub(crate) const SECRET: &str = "secret";
pub(crate) const VOLUME: &str = "volume";
/// Stands for the class or secret of an object that cannot be read, which may be any.
pub(crate) const ANY: &str = "*";

pub(crate) fn none<K>(_: &K) -> Vec<Term<'_>> {
    Vec::new()
}

pub(crate) fn owner(object: &impl Metadata) -> Term<'_> {
    (OWNER, object.controller().map_or("", |owner| &owner.uid))
}

pub(crate) fn of_machine(machine: &Machine) -> Vec<Term<'_>> {
    let class = if unreadable::problem(machine).is_some() { ANY } else { &machine.spec.class.name };
    let labelled = [(NODE, machine.node_name()), (POOL, machine.label(label::POOL))];
    let labelled = labelled.into_iter().filter_map(|(index, value)| Some((index, value?)));
    [(CLASS, class), owner(machine)].into_iter().chain(labelled).collect()
}

pub(crate) fn of_class(class: &MachineClass) -> Vec<Term<'_>> {
    let names = class.secrets().map(|secret| secret.name.as_str()).chain(unreadable::problem(class).map(|_| ANY));
    names.map(|name| (SECRET, name)).collect()
}

pub(crate) fn of_set(set: &MachineSet) -> Vec<Term<'_>> {
    vec![owner(set)]
}

pub(crate) fn of_budget(budget: &Budget) -> Vec<Term<'_>> {
    vec![(NAMESPACE, budget.namespace_name())]
}

pub(crate) fn of_attachment(attachment: &Attachment) -> Vec<Term<'_>> {
    [(NODE, attachment.node())].into_iter().chain(attachment.volume().map(|volume| (VOLUME, volume))).collect()
}

/// The Machines among which one repair runs at a time: those of its pool, or else those of its owner.
pub(crate) fn siblings(machine: &Machine) -> Option<Term<'_>> {
    machine.label(label::POOL).map(|pool| (POOL, pool)).or(machine.controller().map(|_| owner(machine)))
}
