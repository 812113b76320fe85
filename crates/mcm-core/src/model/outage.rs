//! When a pool has an outage: most of it is unhealthy. The cause is then seldom in the VMs.
//!
//! The start of an outage is marked on each Machine that it affects. A mark whose hold has run out stays until its
//! Machine is healthy or gone, so that the hold cannot begin again before the pool has recovered.

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase,
    keys::annotation::{OUTAGE_ENDED, OUTAGE_SINCE},
};

use super::creation::{is_joining, is_restored};
use crate::{
    kit::ParseErrors,
    settings::{Settings, Threshold},
    time::after,
};

pub(crate) fn is_affected(machine: &Machine) -> bool {
    !machine.is_deleting() && (*machine.phase() == Phase::Unknown || is_restored(machine))
}

fn mark(machine: &Machine, key: &str) -> Option<Timestamp> {
    let time = machine.annotation(key)?.parse().ok()?;
    // A restored Machine may bring the marks of its last life.
    (!is_restored(machine) || time >= machine.created_at()).then_some(time)
}

/// When the outage that affects the Machine began, by its own mark.
pub(crate) fn marked_since(machine: &Machine) -> Option<Timestamp> {
    mark(machine, OUTAGE_SINCE).filter(|_| is_affected(machine) || *machine.phase() == Phase::InPlaceUpdateFailed)
}

/// Whether an outage holds back the repair of this Unknown Machine, by its own mark.
pub fn holds(machine: &Machine, settings: &Settings, now: Timestamp) -> bool {
    *machine.phase() == Phase::Unknown
        && marked_since(machine).is_some_and(|since| now < after(since, settings.outage_hold))
}

/// Whether the Machine has been in an outage since it was last healthy.
pub(crate) fn is_marked(machine: &Machine) -> bool {
    [OUTAGE_SINCE, OUTAGE_ENDED].into_iter().any(|key| machine.annotation(key).is_some())
}

/// When a timeout starts that would start at `start`, had no outage ended since.
pub(crate) fn timeout_start(machine: &Machine, start: Timestamp) -> Timestamp {
    mark(machine, OUTAGE_ENDED).map_or(start, |ended| start.max(ended))
}

/// An outage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage {
    /// The earliest mark.
    pub marked_at: Option<Timestamp>,
    /// That, or else when the last Machine fell ill. Where upstream controls the Machines, no mark is ever written.
    pub since: Timestamp,
}

/// The outage of a pool that has these Machines, if it has one.
pub(crate) fn of<'a>(
    pool: impl Iterator<Item = &'a Machine>,
    errors: &ParseErrors,
    threshold: Threshold,
) -> Option<Outage> {
    // A Machine that becomes unreadable counts, so that it does not end the hold for the others.
    let may_be_affected = |machine: &Machine| is_affected(machine) || errors.of(machine).is_some();
    // Nor does the hold end because the autoscaler adds Machines that cannot join either.
    let counts = |machine: &&Machine| !machine.is_deleting() && (may_be_affected(machine) || !is_joining(machine));
    let (affected, healthy): (Vec<_>, Vec<_>) = pool.filter(counts).partition(|machine| may_be_affected(machine));
    let marked_at = affected.iter().filter_map(|machine| marked_since(machine)).min();
    let since = marked_at.or(affected.iter().map(|machine| machine.phase_since()).max())?;
    threshold.is_met(affected.len(), affected.len() + healthy.len()).then_some(Outage { marked_at, since })
}
