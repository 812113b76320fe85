//! When an unhealthy Machine is given up: after its timeout, one per pool at a time, and not during an outage.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase,
    keys::annotation::{OUTAGE_ENDED, OUTAGE_SINCE},
};

use super::{
    Finding, Next, Pool, Reason, Seen, Source, health, in_place,
    reason::{Outlook, Symptom},
};
use crate::{
    preserve,
    text::clock,
    time::{Wake, after, whole},
    unreadable, validate,
};

/// A Node that flaps is not worth a provider call.
const LOOK_UP_AFTER: Duration = Duration::from_secs(5);

/// When the health timeout of a Machine that is Unknown since `since` ends.
pub(super) fn outlook(seen: &Seen, since: Timestamp) -> Outlook {
    let spec = &seen.machine.spec;
    let own = validate::duration("spec.healthTimeout", spec.health_timeout.as_ref());
    let Some(own) = own.ok().filter(|_| spec.disable_health_timeout != Some(true)) else { return Outlook::Never };
    let start = whole(since).max(noted(seen.machine, OUTAGE_ENDED).unwrap_or(Timestamp::MIN));
    Outlook::FailsAt(seen.sight.deadline(start, own.unwrap_or(seen.settings.health_timeout)))
}

pub(super) fn next(seen: &Seen, symptom: Symptom) -> Next {
    let since = seen.machine.phase_since();
    let pool = (seen.pool)();
    let wait = |outlook, wake| Next::Wait(Reason::Unhealthy(symptom.clone(), outlook), wake);
    match outage(seen, &pool) {
        Outage::Note(next) => return next,
        Outage::Holding(outlook, until) => return wait(outlook, Wake::at(until)),
        Outage::None => {}
    }
    let Outlook::FailsAt(deadline) = outlook(seen, since) else { return wait(Outlook::Never, Wake::NEVER) };

    let vm_is_gone = matches!(seen.memory.vm, Some((Finding::Absent, at)) if at >= since);
    if seen.now < deadline && !vm_is_gone {
        return match seen.side_look_up(after(since, LOOK_UP_AFTER)) {
            Ok(look_up) => Next::Do(look_up),
            Err(wake) => wait(Outlook::FailsAt(deadline), wake.or(Wake::at(deadline))),
        };
    }
    if let Some(outlook) = repair_under_way(seen, &pool) {
        return wait(outlook, Wake::NEVER);
    }
    let give_up = Next::Become(Phase::Failed, Reason::GivenUp { symptom, vm_is_gone });
    seen.reread(&[Source::Pool, Source::Node]).unwrap_or(give_up)
}

/// A repair runs from a Machine's failure until it is gone and its replacement is Running.
fn repair_under_way(seen: &Seen, pool: &Pool) -> Option<Outlook> {
    let is_busy = |sibling: &Machine| match sibling.phase() {
        _ if sibling.is_deleting() => {
            let conditions = &sibling.status.conditions;
            health::judge(conditions, sibling, seen.settings).is_some() || in_place::is_unfinished(conditions)
        }
        _ if unreadable::problem(sibling).is_some() => false,
        Phase::Failed => !preserve::is_preserved(sibling, seen.now),
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => true,
        _ => false,
    };
    let busy = pool.machines.iter().filter(|sibling| is_busy(sibling)).min_by_key(|sibling| sibling.name());
    busy.map(|sibling| Outlook::Behind(sibling.name().to_owned()))
        .or(pool.is_short.then_some(Outlook::BehindReplacement))
}

enum Outage {
    None,
    /// Its start or end must be stored first.
    Note(Next),
    Holding(Outlook, Timestamp),
}

/// The start of an outage is kept on each unhealthy Machine. A mark whose hold has run out stays until its Machine is
/// healthy or gone, so that the hold cannot begin again before the pool has recovered.
fn outage(seen: &Seen, pool: &Pool) -> Outage {
    let members = || pool.machines.iter().filter(|member| !member.is_deleting());
    // A Machine that becomes unreadable must not end the hold for the others.
    let may_be_ill = |member: &Machine| *member.phase() == Phase::Unknown || unreadable::problem(member).is_some();
    let unhealthy = || members().filter(|member| may_be_ill(member));
    let (affected, all) = (unhealthy().count(), members().count());
    let own = noted(seen.machine, OUTAGE_SINCE);
    let ends = |since| after(since, seen.settings.outage_hold);
    let note = |since: Option<Timestamp>, ended: Option<Timestamp>| {
        Outage::Note(Next::update(seen.machine, |machine| {
            machine.set_annotation(OUTAGE_SINCE, since.map(clock).as_deref());
            machine.set_annotation(OUTAGE_ENDED, ended.map(clock).as_deref());
        }))
    };
    if !seen.settings.outage.is_met(affected, all) {
        return if own.is_some_and(|since| seen.now < ends(since)) { note(None, Some(seen.now)) } else { Outage::None };
    }
    // The mark on an unreadable Machine is never taken off, and may be that of an earlier outage.
    let marked = unhealthy().filter(|member| unreadable::problem(&***member).is_none());
    let since = marked.filter_map(|member| noted(member, OUTAGE_SINCE)).min().unwrap_or(whole(seen.now));
    match own {
        None => note(Some(since), None),
        Some(_) if seen.now >= ends(since) => Outage::None,
        Some(_) => Outage::Holding(Outlook::Outage { since, until: ends(since) }, ends(since)),
    }
}

/// Takes the marks of an outage off a Machine that is healthy again.
pub(super) fn forget_outage(seen: &Seen) -> Option<Next> {
    let keys = [OUTAGE_SINCE, OUTAGE_ENDED];
    let is_marked = keys.iter().any(|key| seen.machine.annotation(key).is_some());
    is_marked
        .then(|| Next::update(seen.machine, |machine| keys.iter().for_each(|key| machine.set_annotation(key, None))))
}

fn noted(machine: &Machine, key: &str) -> Option<Timestamp> {
    machine.annotation(key)?.parse().ok()
}
