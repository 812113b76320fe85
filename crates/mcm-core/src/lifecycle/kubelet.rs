//! Whether a Machine's kubelet still lives. It is the second witness when the provider says that the VM is gone, as
//! credentials for the wrong account make it say of every VM.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{ConditionStatus, keys::condition::READY};

use super::{Action, Next, Reason, Snapshot, reason::SignOfLife};
use crate::{
    time::{Wake, after},
    view::Node,
};

/// How long a read of the Lease is good for.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// How long the provider's word is good for. It is asked again twice as often.
const LOOK_UP_LIFE: Duration = Duration::from_mins(2);

/// What a read of a Node's Lease gave.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeLease {
    /// Our role may not read it.
    Forbidden,
    /// There is none, or it was never renewed.
    Absent,
    /// Its kubelet renewed it.
    Renewed {
        /// Its `renewTime`, by the kubelet's clock.
        at: Timestamp,
        /// Its `leaseDurationSeconds`.
        duration: Duration,
    },
}

/// The last read of the Lease.
#[derive(Clone, Debug)]
pub(super) struct Heartbeat {
    lease: NodeLease,
    read_at: Timestamp,
    /// Since when every read has given the same.
    same_since: Timestamp,
    /// Whether the read before that gave an earlier renewal.
    has_changed: bool,
}

impl Heartbeat {
    pub(super) fn following(last: Option<Self>, lease: NodeLease, now: Timestamp) -> Self {
        match last {
            Some(last) if last.lease == lease => Self { read_at: now, ..last },
            _ => {
                // A renewal between two reads that were far apart says nothing of the present.
                let has_changed = last.is_some_and(|last| now <= after(last.read_at, 4 * READ_AGAIN_AFTER));
                Self { lease, read_at: now, same_since: now, has_changed }
            }
        }
    }

    /// The kubelet's clock may be wrong, so its word that the Lease has expired is not enough.
    fn has_stopped(&self, renewed_at: Timestamp, duration: Duration, node: Option<&Node>) -> bool {
        let has_stood_still_for = |length| self.read_at >= after(self.same_since, length);
        let looks_expired = !self.has_changed && self.read_at >= after(renewed_at, duration);
        let is_unreachable =
            node.is_none_or(|node| node.condition(READY).is_some_and(|ready| ready.status == ConditionStatus::Unknown));
        // A kubelet renews four times in a duration.
        has_stood_still_for(duration) || looks_expired && (is_unreachable || has_stood_still_for(duration / 3))
    }
}

/// What is known of the kubelet.
pub(super) enum Kubelet {
    Silent,
    /// Ask again at this time, or when the Node changes.
    Alive(SignOfLife, Wake),
    /// This must happen before anyone can tell.
    Unknown(Next),
}

pub(super) fn observe(seen: &Snapshot) -> Kubelet {
    if !seen.settings.has_target || seen.machine.node_name().is_none() || seen.foreign_node().is_some() {
        return Kubelet::Silent;
    }
    if let Some(since) = seen.sight.lost_at() {
        return Kubelet::Unknown(Next::Wait(Reason::Blind(since), Wake::NEVER));
    }
    if seen.has_released_actions_only {
        return by_node(seen);
    }
    let is_recent = |heartbeat: &&Heartbeat| seen.now < after(heartbeat.read_at, READ_AGAIN_AFTER);
    let Some(heartbeat) = seen.memory.heartbeat.as_ref().filter(is_recent) else {
        return Kubelet::Unknown(Next::Do(Action::ReadLease));
    };
    match heartbeat.lease {
        NodeLease::Forbidden => by_node(seen),
        NodeLease::Absent => Kubelet::Silent,
        NodeLease::Renewed { at, duration } if heartbeat.has_stopped(at, duration, seen.node()) => Kubelet::Silent,
        NodeLease::Renewed { .. } => {
            Kubelet::Alive(SignOfLife::Lease, Wake::at(after(heartbeat.read_at, READ_AGAIN_AFTER)))
        }
    }
}

fn by_node(seen: &Snapshot) -> Kubelet {
    if let Some(wait) = seen.await_readable_node() {
        Kubelet::Unknown(wait)
    } else if seen.node().is_some_and(Node::is_ready) {
        Kubelet::Alive(SignOfLife::ReadyNode, Wake::NEVER)
    } else {
        Kubelet::Silent
    }
}

/// Whether the provider has said that there is no such VM, lately and no earlier than `since`.
pub(super) fn is_reported_gone(seen: &Snapshot, since: Timestamp) -> bool {
    seen.memory.not_found.is_some_and(|(_, last)| last >= since && seen.now < after(last, LOOK_UP_LIFE))
}

/// `if_gone` when the provider has said since `since` that the VM is gone, and the kubelet is silent too. Else `wait`,
/// with the look-ups and reads that may yet show both.
pub(super) fn unless_gone(seen: &Snapshot, since: Timestamp, wait: Next, if_gone: impl FnOnce() -> Next) -> Next {
    if !is_reported_gone(seen, since) || seen.node().is_some_and(Node::is_ready) {
        return seen.looking_up(since, wait);
    }
    match observe(seen) {
        Kubelet::Silent => if_gone(),
        Kubelet::Unknown(read @ Next::Do(_)) if seen.is_due(&read) => read,
        Kubelet::Unknown(_) => seen.looking_up(since, wait),
        Kubelet::Alive(_, wake) => seen.looking_up(since, wait.wake_by(wake)),
    }
}
