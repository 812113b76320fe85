//! The hold on a pool most of which is unhealthy. The cause is then seldom in the VMs, and deleting them loses their data.
//!
//! The start of an outage is kept on each Machine that it affects. A mark whose hold has run out stays until its Machine
//! is healthy or gone, so that the hold cannot begin again before the pool has recovered.

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase,
    keys::annotation::{OUTAGE_ENDED, OUTAGE_SINCE, VM_CREATED_FOR},
};

use super::{Next, Pool, Snapshot, reason::Outlook};
use crate::{
    preserve,
    settings::Settings,
    text::clock,
    time::{after, whole},
    unreadable,
};

/// Whether the Machine has yet to run for the first time.
pub(super) fn is_joining(machine: &Machine) -> bool {
    matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending)
}

/// Whether the Machine has yet to run, and came with its VM, as from a backup. That VM may have long served.
pub(super) fn is_restored(machine: &Machine) -> bool {
    is_joining(machine) && machine.provider_id().is_some() && machine.annotation(VM_CREATED_FOR) != Some(machine.id())
}

/// A Machine that becomes unreadable counts, so that it does not end the hold for the others.
fn is_affected(machine: &Machine) -> bool {
    let is_ill = *machine.phase() == Phase::Unknown || is_restored(machine) || unreadable::problem(machine).is_some();
    is_ill && !machine.is_deleting()
}

fn noted(machine: &Machine, key: &str) -> Option<Timestamp> {
    let time = machine.annotation(key)?.parse().ok()?;
    // A restored Machine may bring the marks of its last life, and those on an unreadable one are never taken off.
    let is_stale = is_restored(machine) && time < machine.created_at() || unreadable::problem(machine).is_some();
    (!is_stale).then_some(time)
}

/// Whether the Machine has been in an outage since it was last healthy.
pub(super) fn is_marked(machine: &Machine) -> bool {
    [OUTAGE_SINCE, OUTAGE_ENDED].into_iter().any(|key| machine.annotation(key).is_some())
}

/// When a timeout starts that would start at `start`, had no outage ended since.
pub(super) fn timeout_start(machine: &Machine, start: Timestamp) -> Timestamp {
    noted(machine, OUTAGE_ENDED).map_or(start, |ended| start.max(ended))
}

/// The Machines that the pool's outage affects, if it has one.
fn affected<'a>(pool: impl Iterator<Item = &'a Machine>, settings: &Settings) -> Option<Vec<&'a Machine>> {
    // An outage does not end because the autoscaler adds Machines that cannot join either.
    let is_new = |member: &Machine| is_joining(member) && !is_affected(member);
    let mut members: Vec<_> = pool.filter(|member| !member.is_deleting() && !is_new(member)).collect();
    let all = members.len();
    members.retain(|member| is_affected(member));
    settings.outage.is_met(members.len(), all).then_some(members)
}

fn earliest_mark(affected: &[&Machine]) -> Option<Timestamp> {
    affected.iter().filter_map(|member| noted(member, OUTAGE_SINCE)).min()
}

/// Until when an outage holds the pool, for a controller that does not write the marks. They may yet have to be written,
/// or never be, where upstream controls the Machines.
pub(crate) fn held_until<'a>(
    pool: impl Iterator<Item = &'a Machine>,
    settings: &Settings,
    now: Timestamp,
) -> Option<Timestamp> {
    let affected = affected(pool, settings)?;
    let since = earliest_mark(&affected).or(affected.iter().map(|member| member.phase_since()).max())?;
    Some(after(since, settings.outage_hold)).filter(|until| now < *until)
}

/// When the pool's outage began, if it has one.
pub(super) fn began(seen: &Snapshot, pool: &Pool) -> Option<Timestamp> {
    let affected = affected(pool.machines.iter().map(AsRef::as_ref), seen.settings)?;
    Some(earliest_mark(&affected).unwrap_or(whole(seen.now)))
}

/// How an outage bears on one Machine.
pub(super) enum Outage {
    None,
    /// Its start or end must be written down first.
    Note(Next),
    /// It holds the Machine until then.
    Holding(Outlook, Timestamp),
}

pub(super) fn judge(seen: &Snapshot, pool: &Pool) -> Outage {
    let machine = seen.machine;
    let own = noted(machine, OUTAGE_SINCE);
    let ends = |since| after(since, seen.settings.outage_hold);
    let note = |since: Option<Timestamp>, ended: Option<Timestamp>| {
        Outage::Note(Next::update(machine, |machine| {
            machine.set_annotation(OUTAGE_SINCE, since.map(clock).as_deref());
            machine.set_annotation(OUTAGE_ENDED, ended.map(clock).as_deref());
        }))
    };
    let began = began(seen, pool);
    let is_holding = began.is_some_and(|since| seen.now < ends(since));
    if let Some(write) = own.and_then(|_| guard_node(seen, is_holding)).filter(|write| seen.is_due(write)) {
        return Outage::Note(write);
    }
    match (began, own) {
        (None, Some(since)) if seen.now < ends(since) => note(None, Some(seen.now)),
        (Some(since), None) if is_restored(machine) => note(Some(since.max(machine.created_at())), None),
        (Some(since), None) if is_affected(machine) => note(Some(since), None),
        (Some(since), _) if is_holding => Outage::Holding(Outlook::Outage { since, until: ends(since) }, ends(since)),
        _ => Outage::None,
    }
}

/// The autoscaler removes an unready Node long before the hold ends, unless it is told not to.
fn guard_node(seen: &Snapshot, is_held: bool) -> Option<Next> {
    let is_preserved = preserve::expiry(seen.machine).is_some();
    Next::update_node(seen.node()?, |node| node.set_scale_down_disabled(is_held || is_preserved))
}

/// Takes the marks of an outage off a Machine that is healthy again, and first off its Node.
pub(super) fn forget(seen: &Snapshot) -> Option<Next> {
    let machine = seen.machine;
    let unmark = || {
        Next::update(machine, |machine| {
            [OUTAGE_SINCE, OUTAGE_ENDED].into_iter().for_each(|key| machine.set_annotation(key, None))
        })
    };
    let unguard = || machine.annotation(OUTAGE_SINCE).and_then(|_| guard_node(seen, false));
    is_marked(machine).then(|| unguard().unwrap_or_else(unmark)).filter(|write| seen.is_due(write))
}
