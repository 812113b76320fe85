//! Looks after the Machines that do-not-disrupt holds: notes since when, and finds out when their pods have finished.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::annotation::PROTECTED_SINCE};

use super::{
    protection,
    queue::Queue,
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Stage, Step},
};
use crate::{
    disruption::Hold,
    policy::{Protection, Protector},
    text::rfc3339,
    time::after,
};

/// The pods of a held Machine are read again after this time, or later, so that a pool has one read in two seconds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const PAUSE_PER_MACHINE: Duration = Duration::from_secs(2);

fn held<'q, 'a>(queue: &'q Queue<'a>) -> impl Iterator<Item = (&'a Arc<Machine>, &'q Protection)> {
    queue.entries.iter().filter_map(|entry| match &entry.answer {
        Err(Hold::Protected(protection)) if protection.machine == entry.machine.name() => {
            Some((entry.machine, protection))
        }
        _ => None,
    })
}

/// Starts the timeout of each Machine that is held, and forgets that of one which is no longer due.
pub(super) fn note(pool: &Snapshot, queue: Option<&Queue>) -> Option<Step> {
    let is_noted = |machine: &Machine| machine.annotation(PROTECTED_SINCE).is_some();
    let is_readable =
        |machine: &Machine| machine.annotation(PROTECTED_SINCE).is_some_and(|it| it.parse::<Timestamp>().is_ok());
    let new = queue.into_iter().flat_map(held).filter(|(machine, _)| !is_readable(machine));
    let new = new.map(|(machine, _)| (machine, Some(rfc3339(pool.now))));
    let is_due = |machine: &Machine| match queue {
        Some(queue) => !queue.knows_what_is_due(pool) || queue.entries.iter().any(|it| it.machine.id() == machine.id()),
        None => pool.terms.is_some(),
    };
    let past = pool.live().filter(|it| is_noted(it) && pool.errors.of(&***it).is_none() && !is_due(it));
    let edits = new.chain(past.map(|machine| (machine, None))).filter_map(|(machine, since)| {
        Edit::of(machine, |machine| machine.set_annotation(PROTECTED_SINCE, since.as_deref()))
    });
    pool.due(Stage::Protect, Step::batch(Operation::Deployment, Action::UpdateMachines, edits))
}

/// The Machines that are held by what a read has found, each with when to read again.
pub(super) fn next_reads<'a>(pool: &Snapshot, queue: &Queue<'a>) -> Vec<(&'a Arc<Machine>, Timestamp)> {
    let is_cached = |machine| Protector::of(machine, pool.node_of(machine).as_deref()).is_some();
    let machines: Vec<_> = held(queue).map(|(machine, _)| machine).filter(|machine| !is_cached(machine)).collect();
    let pause = SHORTEST_PAUSE.max(PAUSE_PER_MACHINE * machines.len() as u32);
    machines
        .into_iter()
        .filter_map(|machine| Some((machine, after(protection::read_at(pool, machine)?, pause))))
        .collect()
}

pub(super) fn read_again(pool: &Snapshot, queue: &Queue) -> Option<Step> {
    let due = next_reads(pool, queue).into_iter().filter(|(_, at)| *at <= pool.now);
    protection::read(pool, due.map(|(machine, _)| machine))
}
