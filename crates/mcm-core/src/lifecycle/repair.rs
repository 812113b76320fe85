//! When an unhealthy Machine is given up: after its timeout, one per pool at a time, and not during an outage.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, Phase};

use super::{
    Action, Next, Pool, Reason, Snapshot, Source, health, in_place, kubelet,
    outage::{self, Outage},
    reason::{Outlook, Symptom},
};
use crate::{
    preserve,
    time::{Wake, after, whole},
    unreadable,
    view::Node,
};

/// A Node that flaps is not worth a provider call.
const LOOK_UP_AFTER: Duration = Duration::from_secs(5);
/// The Machines of an outage all turn Unknown within this time. Phases begin at whole seconds, rounded down.
const OUTAGE_SHOWS_AFTER: Duration = Duration::from_secs(3);

/// When the health timeout of a Machine that is Unknown since `since` ends.
pub(super) fn outlook(seen: &Snapshot, since: Timestamp) -> Outlook {
    let spec = &seen.machine.spec;
    if spec.disable_health_timeout == Some(true) {
        return Outlook::Never;
    }
    let timeout = spec.health_timeout.as_ref().and_then(|own| own.get().ok()).unwrap_or(seen.settings.health_timeout);
    Outlook::FailsAt(seen.sight.deadline(outage::timeout_start(seen.machine, whole(since)), timeout))
}

pub(super) fn next(seen: &Snapshot, symptom: Symptom) -> Next {
    let since = seen.machine.phase_since();
    let pool = (seen.pool)();
    let own_outlook = outlook(seen, since);
    let give_up = |sources, vm_is_gone| {
        let reason = Reason::GivenUp { symptom: symptom.clone(), vm_is_gone };
        seen.reread(sources).unwrap_or(Next::Become(Phase::Failed, reason))
    };
    let (outlook, wake) = match (outage::judge(seen, &pool), &own_outlook) {
        (Outage::Note(next), _) => return next,
        (Outage::Holding(outlook, until), _) => (outlook, Wake::at(until)),
        (Outage::None, Outlook::FailsAt(deadline)) if seen.now < *deadline => {
            (own_outlook.clone(), Wake::at(*deadline))
        }
        (Outage::None, Outlook::FailsAt(_)) => match repair_under_way(seen, &pool) {
            Some(outlook) => (outlook, Wake::NEVER),
            None => return give_up(&[Source::Pool, Source::Node], false),
        },
        (Outage::None, _) => (Outlook::Never, Wake::NEVER),
    };
    let wait = Next::Wait(Reason::Unhealthy(symptom.clone(), outlook), wake);
    if own_outlook == Outlook::Never {
        return wait;
    }
    // Timeouts, turns and holds protect a VM. One that is gone needs none of them.
    kubelet::unless_gone(seen, after(since, LOOK_UP_AFTER), wait, || give_up(&[Source::Machine, Source::Node], true))
}

/// `fail`, the next step for a Machine whose creation timeout has passed, unless its pool holds it.
pub(super) fn fail_creation(seen: &Snapshot, fail: Next) -> Next {
    let machine = seen.machine;
    if machine.provider_id().is_none() {
        return fail;
    }
    let (pool, is_restored) = ((seen.pool)(), outage::is_restored(machine));
    let (outlook, wake) = match outage::judge(seen, &pool) {
        Outage::Note(next) => return next,
        Outage::Holding(outlook, until) => (outlook, Wake::at(until)),
        Outage::None if !is_restored => return fail,
        Outage::None => match repair_under_way(seen, &pool) {
            Some(outlook) => (outlook, Wake::NEVER),
            None => return seen.reread(&[Source::Pool, Source::Node]).unwrap_or(fail),
        },
    };
    let wait = Next::Wait(Reason::NotJoinedYet(health::join_obstacle(seen), outlook), wake);
    kubelet::unless_gone(seen, seen.creation_deadline(), wait, || fail)
}

/// Deletes the Machine of a Node that is being deleted. In an outage it is left to be repaired like any other, because a
/// cloud controller that has lost sight of its cloud deletes every Node that is not Ready.
pub(super) fn follow_deleted_node(seen: &Snapshot, node: &Node) -> Option<Next> {
    let machine = seen.machine;
    let is_repaired_by_phase = *machine.phase() != Phase::Failed && *machine.phase() != Phase::Available;
    if is_repaired_by_phase && outage::is_marked(machine) || outage::began(seen, &(seen.pool)()).is_some() {
        return None;
    }
    let delete = |sources| seen.reread(sources).unwrap_or(Next::Do(Action::DeleteMachine));
    if health::judge(&node.status.conditions, machine, seen.settings).is_none() {
        return Some(delete(&[Source::Node]));
    }
    let outage_shows_at = after(machine.phase_since(), OUTAGE_SHOWS_AFTER);
    match machine.phase() {
        // It turns Unknown first, and so counts toward an outage.
        Phase::Running => None,
        Phase::Unknown if seen.now < outage_shows_at => Some(Next::Stay(Wake::at(outage_shows_at))),
        _ => Some(delete(&[Source::Pool, Source::Node])),
    }
}

/// A repair runs from a Machine's failure until it is gone and its replacement is Running.
fn repair_under_way(seen: &Snapshot, pool: &Pool) -> Option<Outlook> {
    let is_busy = |sibling: &Machine| match sibling.phase() {
        _ if sibling.is_deleting() => {
            let conditions = &sibling.status.conditions;
            health::judge(conditions, sibling, seen.settings).is_some() || in_place::is_unfinished(conditions)
        }
        _ if unreadable::problem(sibling).is_some() => false,
        Phase::Failed => !preserve::is_preserved(sibling, seen.now),
        // A restored Machine replaces none. It waits for its own turn.
        _ => outage::is_joining(sibling) && !outage::is_restored(sibling),
    };
    let busy = pool.machines.iter().filter(|sibling| is_busy(sibling)).min_by_key(|sibling| sibling.name());
    busy.map(|sibling| Outlook::Behind(sibling.name().to_owned()))
        .or(pool.is_short.then_some(Outlook::BehindReplacement))
}
