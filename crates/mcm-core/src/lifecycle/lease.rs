//! Reads of a Node's Lease, and what they show of its kubelet.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{ConditionStatus, keys::condition::READY};

use crate::{time::after, view::Node};

/// How long a read of the Lease is good for.
pub(crate) const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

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
pub(crate) struct Heartbeat {
    pub lease: NodeLease,
    pub read_at: Timestamp,
    /// Since when every read has given the same.
    same_since: Timestamp,
    /// Whether the read before that gave an earlier renewal.
    has_changed: bool,
}

impl Heartbeat {
    pub(crate) fn following(last: Option<Self>, lease: NodeLease, now: Timestamp) -> Self {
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
    pub(crate) fn has_stopped(&self, renewed_at: Timestamp, duration: Duration, node: Option<&Node>) -> bool {
        let has_stood_still_for = |length| self.read_at >= after(self.same_since, length);
        let looks_expired = !self.has_changed && self.read_at >= after(renewed_at, duration);
        let is_unreachable =
            node.is_none_or(|node| node.condition(READY).is_some_and(|ready| ready.status == ConditionStatus::Unknown));
        // A kubelet renews four times in a duration.
        has_stood_still_for(duration) || looks_expired && (is_unreachable || has_stood_still_for(duration / 3))
    }
}
