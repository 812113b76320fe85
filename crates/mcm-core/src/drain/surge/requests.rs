//! What a drain asks for, and what it was answered.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use mcm_api::Metadata;

use crate::view::{Pdb, Pod};

/// The UID of the pod's ReplicaSet.
pub(super) fn replica_set(pod: &Pod) -> Option<&str> {
    pod.controller().filter(|owner| owner.kind == "ReplicaSet").map(|owner| owner.uid.as_str())
}

#[derive(Clone, Debug, Default)]
pub(super) struct Attempt {
    /// Why there is no further replica. It stays while the next request is in flight.
    pub refusal: Option<String>,
    /// `None` while a request is in flight.
    pub answered_at: Option<Timestamp>,
}

/// What one drain has asked for, by ReplicaSet. A restart may lose it.
#[derive(Clone, Debug, Default)]
pub struct Surges(pub(super) BTreeMap<String, Attempt>);

/// A drain's wish for one more replica.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// One of the pods that it is for.
    pub pod: Arc<Pod>,
    /// Their budget.
    pub budget: Arc<Pdb>,
    /// Until when the drain honours that.
    pub(super) deadline: Timestamp,
}

impl Surges {
    /// Records that a replica is being asked for.
    pub fn begin(&mut self, pod: &Pod) {
        self.0.entry(replica_set(pod).unwrap_or_default().into()).or_default().answered_at = None;
    }

    /// Records that there is one, or why not.
    pub fn finish(&mut self, pod: &Pod, answer: Result<(), String>, now: Timestamp) {
        let attempt = Attempt { refusal: answer.err(), answered_at: Some(now) };
        self.0.insert(replica_set(pod).unwrap_or_default().into(), attempt);
    }
}
