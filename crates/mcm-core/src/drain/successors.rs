//! Pods that land on the node again and again, because they tolerate its cordon or name it.

use std::{collections::BTreeMap, sync::Arc};

use mcm_api::Metadata;

use crate::view::Pod;

/// A pod's successor may come back by chance. When that one's successor does too, the next will as well.
const KEEPS_LANDING: u8 = 2;

/// Counts, for each pod, how many before it were made to leave and were replaced on this node.
#[derive(Clone, Debug, Default)]
pub(super) struct Successors {
    /// By pod UID.
    generations: BTreeMap<String, u8>,
    /// By workload: the generation of the next pod to appear.
    next: BTreeMap<String, u8>,
}

/// A pod without a controller is known again by its name.
fn workload(pod: &Pod) -> &str {
    pod.controller().map_or(pod.name(), |owner| &owner.uid)
}

impl Successors {
    /// Takes note of the pods that are on the node now.
    pub fn observe(&mut self, pods: &[Arc<Pod>]) {
        for pod in pods {
            if !self.generations.contains_key(pod.id()) {
                self.generations.insert(pod.id().into(), self.next.get(workload(pod)).copied().unwrap_or(0));
            }
        }
        if self.generations.len() > 2 * pods.len() {
            self.generations.retain(|uid, _| pods.iter().any(|pod| pod.id() == uid));
        }
    }

    /// Records that the pod was made to leave.
    pub fn evicted(&mut self, pod: &Pod) {
        let generation = self.generations.get(pod.id()).copied().unwrap_or(0);
        let next = self.next.entry(workload(pod).into()).or_default();
        *next = generation.saturating_add(1).max(*next);
    }

    pub fn keeps_landing(&self, pod: &Pod) -> bool {
        self.generations.get(pod.id()).is_some_and(|generation| *generation >= KEEPS_LANDING)
    }
}
