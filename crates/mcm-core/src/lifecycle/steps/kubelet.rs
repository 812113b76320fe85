//! Whether a Machine's kubelet still lives. It is the second witness when the provider says that the VM is gone, as
//! credentials for the wrong account make it say of every VM.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    kit::Requeue,
    lifecycle::{
        action::{Action, Next},
        lease::{Heartbeat, NodeLease, READ_AGAIN_AFTER},
        reason::{Reason, SignOfLife},
        snapshot::Snapshot,
    },
    time::after,
    view::Node,
};

/// How long the provider's word is good for. It is asked again twice as often.
const LOOK_UP_LIFE: Duration = Duration::from_mins(2);

/// What is known of the kubelet.
pub(crate) enum Kubelet {
    Silent,
    /// Ask again at this time, or when the Node changes.
    Alive(SignOfLife, Requeue),
    /// This must happen before anyone can tell.
    Unknown(Next),
}

pub(crate) fn observe(snapshot: &Snapshot) -> Kubelet {
    if !snapshot.settings.has_target || snapshot.machine.node_name().is_none() || snapshot.foreign_node().is_some() {
        return Kubelet::Silent;
    }
    if let Some(since) = snapshot.connectivity.lost_at() {
        return Kubelet::Unknown(Next::Wait(Reason::Unreachable(since), Requeue::NEVER));
    }
    if snapshot.has_released_actions_only {
        return by_node(snapshot);
    }
    let is_recent = |heartbeat: &&Heartbeat| snapshot.now < after(heartbeat.read_at, READ_AGAIN_AFTER);
    let Some(heartbeat) = snapshot.state.heartbeat.as_ref().filter(is_recent) else {
        return Kubelet::Unknown(Next::Do(Action::ReadLease));
    };
    match heartbeat.lease {
        NodeLease::Forbidden => by_node(snapshot),
        NodeLease::Absent => Kubelet::Silent,
        NodeLease::Renewed { at, duration } if heartbeat.has_stopped(at, duration, snapshot.node()) => Kubelet::Silent,
        NodeLease::Renewed { .. } => {
            Kubelet::Alive(SignOfLife::Lease, Requeue::at(after(heartbeat.read_at, READ_AGAIN_AFTER)))
        }
    }
}

fn by_node(snapshot: &Snapshot) -> Kubelet {
    if let Some(wait) = snapshot.await_readable_node() {
        Kubelet::Unknown(wait)
    } else if snapshot.node().is_some_and(Node::is_ready) {
        Kubelet::Alive(SignOfLife::ReadyNode, Requeue::NEVER)
    } else {
        Kubelet::Silent
    }
}

/// Whether the provider has said that there is no such VM, lately and no earlier than `since`.
pub(crate) fn is_reported_gone(snapshot: &Snapshot, since: Timestamp) -> bool {
    snapshot.state.not_found.is_some_and(|(_, last)| last >= since && snapshot.now < after(last, LOOK_UP_LIFE))
}

/// `if_gone` when the provider has said since `since` that the VM is gone, and the kubelet is silent too. Else `wait`,
/// with the look-ups and reads that may yet show both.
pub(crate) fn unless_gone(snapshot: &Snapshot, since: Timestamp, wait: Next, if_gone: impl FnOnce() -> Next) -> Next {
    if !is_reported_gone(snapshot, since) || snapshot.node().is_some_and(Node::is_ready) {
        return snapshot.looking_up(since, wait);
    }
    match observe(snapshot) {
        Kubelet::Silent => if_gone(),
        Kubelet::Unknown(read @ Next::Do(_)) if snapshot.is_due(&read) => read,
        Kubelet::Unknown(_) => snapshot.looking_up(since, wait),
        Kubelet::Alive(_, requeue) => snapshot.looking_up(since, wait.requeue_by(requeue)),
    }
}
