//! Do-not-disrupt. Pods are read only for the Machines that would go next, and again while they protect one.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::Machine;

use super::{
    snapshot::Snapshot,
    step::{Action, Operation, Step},
};
use crate::{
    policy::{Protection, Protector, Terms},
    time::after,
};

/// How many Machines' pods one step reads.
const MOST_READ: usize = 16;
/// For how long a read serves to choose among Machines. A disruption needs one of its own.
const RECENT: Duration = Duration::from_mins(1);

/// What protects the Machine, as far as is known.
pub(super) fn protector(pool: &Snapshot, machine: &Machine) -> Option<Protector> {
    pool.terms?;
    let as_read = || pool.state.sighting(machine)?.protector(pool.now).cloned();
    Protector::of(machine, pool.node_of(machine).as_deref()).or_else(as_read)
}

pub(super) fn of(pool: &Snapshot, terms: &Terms, machine: &Machine) -> Option<Protection> {
    Protection::of(machine, protector(pool, machine)?, terms, pool.now)
}

/// The step that reads the pods of the first of these Machines, if any can have pods.
pub(super) fn read<'a>(pool: &Snapshot, machines: impl Iterator<Item = &'a Arc<Machine>>) -> Option<Step> {
    let with_node = machines.filter(|machine| pool.settings.has_target && machine.node_name().is_some());
    Step::batch(Operation::Pods, Action::ReadPods, with_node.take(MOST_READ).cloned())
}

/// The same for those that were not read lately.
pub(super) fn read_unless_recent<'a>(
    pool: &Snapshot,
    machines: impl Iterator<Item = &'a Arc<Machine>>,
) -> Option<Step> {
    read(pool, machines.filter(|machine| read_at(pool, machine).is_none_or(|at| after(at, RECENT) <= pool.now)))
}

/// The same for the choice of a scale-down, which does not wait for a read that fails.
pub(super) fn read_to_prefer<'a>(pool: &Snapshot, machines: impl Iterator<Item = &'a Arc<Machine>>) -> Option<Step> {
    pool.terms.filter(|_| !pool.is_out_of_sight() && pool.state.failure(&Operation::Pods).is_none())?;
    read_unless_recent(pool, machines.filter(|machine| protector(pool, machine).is_none()))
}

pub(super) fn read_at(pool: &Snapshot, machine: &Machine) -> Option<Timestamp> {
    pool.state.sighting(machine).map(|sighting| sighting.at)
}
