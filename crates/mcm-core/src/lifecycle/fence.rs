//! Deleting a VM, and making sure that it cannot run again.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{Metadata, keys::annotation::VM_CONFIRMED_GONE};

use super::{
    Call, Finding, Next, Reason, RetryKey, Snapshot, Source,
    kubelet::{self, Kubelet},
};
use crate::{
    text::is_true,
    time::{Wake, after, between},
};

/// A delete is sent again after this time at the latest, for as long as the VM may exist.
const RESEND_AFTER: Duration = Duration::from_mins(1);

/// Whether an operator has vouched that the VM is gone.
pub(super) fn is_vouched_for(seen: &Snapshot) -> bool {
    is_true(seen.machine.annotation(VM_CONFIRMED_GONE))
}

/// The next step, or none once the VM is gone. `evidence` is what must be read afresh before it is deleted.
pub(super) fn next(seen: &Snapshot, evidence: &[Source]) -> Option<Next> {
    let memory = seen.memory;
    if is_vouched_for(seen) {
        let is_untried = !memory.has_sent_delete() && !memory.setbacks.contains_key(&RetryKey::Provider(Call::Delete));
        let is_under_way = matches!(memory.in_flight, Some((Call::Delete, _)));
        return match seen.call(Call::Delete, &[Source::Machine]) {
            next @ Next::Do(_) if is_untried => Some(next),
            // The answer is not needed, but the request must get out before the class can go.
            next @ Next::Stay(_) if is_under_way => Some(next),
            _ => seen.reread(&[Source::Machine]),
        };
    }
    match (memory.deleted, memory.delete_missed_at) {
        (Some((first, last)), _) => await_termination(seen, first, last),
        (None, Some(missed_at)) => doubt_not_found(seen, missed_at, evidence),
        (None, None) => Some(seen.call(Call::Delete, evidence)),
    }
}

/// The provider accepted the deletion at `first`, and again at `last`.
fn await_termination(seen: &Snapshot, first: Timestamp, last: Timestamp) -> Option<Next> {
    let call = if seen.now >= after(last, RESEND_AFTER) { Call::Delete } else { Call::LookUp };
    let has_failed_look_up = seen.memory.setbacks.contains_key(&RetryKey::Provider(Call::LookUp));
    match &seen.memory.vm {
        // A look-up may fail because a second VM of that name is left.
        None if has_failed_look_up && seen.setback(RetryKey::Provider(Call::Delete)).is_none() => {
            Some(seen.call(call, &[]))
        }
        None => Some(seen.call(Call::LookUp, &[])),
        Some((Finding::Absent | Finding::Unknowable | Finding::Done, looked_at)) => seen.settle(*looked_at),
        Some((Finding::Present(_) | Finding::Uninitialized(_), looked_at)) => {
            let pause = (between(first, *looked_at) / 2).clamp(Duration::from_millis(250), Duration::from_secs(10));
            let due = after(*looked_at, pause);
            Some(if seen.now >= due {
                seen.call(call, &[])
            } else {
                Next::Wait(Reason::VmStopping(first), Wake::at(due))
            })
        }
    }
}

/// The delete answered at `missed_at` that there is no such VM. A look-up and the kubelet must both agree.
fn doubt_not_found(seen: &Snapshot, missed_at: Timestamp, evidence: &[Source]) -> Option<Next> {
    let waited = between(seen.machine.deleted_at().unwrap_or(missed_at), missed_at);
    let resend_at = after(missed_at, (waited / 2).clamp(Duration::from_secs(2), RESEND_AFTER));
    let is_due = seen.now >= resend_at;
    let (reason, wake) = match &seen.memory.vm {
        None if is_due && seen.memory.setbacks.contains_key(&RetryKey::Provider(Call::LookUp)) => {
            return Some(seen.call(Call::Delete, evidence));
        }
        None if matches!(seen.memory.in_flight, Some((Call::Delete, _))) => return Some(seen.call(Call::Delete, &[])),
        None => return Some(seen.call(Call::LookUp, &[])),
        Some((Finding::Present(_) | Finding::Uninitialized(_), _)) => (Reason::DeleteMissed, Wake::NEVER),
        Some((_, looked_at)) => match (seen.settle(*looked_at), kubelet::observe(seen)) {
            (Some(next), _) | (None, Kubelet::Unknown(next)) => return Some(next),
            (None, Kubelet::Alive(sign, wake)) => (Reason::VmDenied(sign), wake),
            (None, Kubelet::Silent) if seen.machine.node_name().is_none() || !seen.settings.has_target => return None,
            (None, Kubelet::Silent) => return seen.reread(&[Source::Node]),
        },
    };
    Some(if is_due { seen.call(Call::Delete, evidence) } else { Next::Wait(reason, wake.or(Wake::at(resend_at))) })
}
