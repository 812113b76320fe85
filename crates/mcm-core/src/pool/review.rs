//! What a read of pods has shown: which protect their Machine, and which do badly on a canary.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata};

use crate::{
    policy::Protector,
    view::{Name, Node, PodHealth},
};

/// Each workload costs a list, and a canary with more than these in trouble shows it in the first.
const MOST_WORKLOADS: usize = 20;

/// What protected a Machine when its Node and pods were last read.
#[derive(Clone, Debug)]
pub(super) struct Sighting {
    pub at: Timestamp,
    /// With when that ends by itself.
    protector: Option<(Protector, Timestamp)>,
}

impl Sighting {
    pub fn new(machine: &Machine, unreadable_node: Option<&Node>, pods: &[Arc<PodHealth>], now: Timestamp) -> Self {
        let by_node = Protector::of(machine, unreadable_node).filter(|it| *it != Protector::Machine);
        let by_pods =
            pods.iter().rev().filter_map(|pod| Some((Protector::Pod(Name::of(&**pod)), pod.protects_until()?)));
        let protector = by_node.map(|node| (node, Timestamp::MAX)).or_else(|| by_pods.max_by_key(|(_, until)| *until));
        Self { at: now, protector }
    }

    pub fn protector(&self, now: Timestamp) -> Option<&Protector> {
        self.protector.as_ref().filter(|(_, until)| now < *until).map(|(protector, _)| protector)
    }
}

/// A look at the pods on the canaries. For each of [`Review::suspects`], the caller lists the pods of its namespace that
/// have [`Review::selector`], and gives them to [`Review::compare`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// The Nodes of the canaries.
    pub nodes: Vec<String>,
    /// The UID and revision of their set.
    pub(super) subject: (String, i64),
    pub(super) old_nodes: BTreeSet<String>,
    pub(super) troubles: Vec<Trouble>,
    /// When it began. What it finds is no older.
    pub(super) at: Timestamp,
    pub(super) ended_at: Timestamp,
}

/// A pod on a canary that is not ready, although its workload is on old Machines.
#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub pod: Name,
    pub node: String,
    pub unready_since: Timestamp,
    pub is_crash_looping: bool,
    /// How many pods of its workload are ready on old Machines, and how many are there.
    pub elsewhere: (usize, usize),
}

fn is_running(pod: &PodHealth) -> bool {
    !pod.is_finished() && !pod.is_deleting()
}

impl Review {
    /// Of the pods on the canaries, the one of each workload that does worst, if that is not ready.
    pub fn suspects(pods: &[Arc<PodHealth>]) -> Vec<Arc<PodHealth>> {
        // A Job's pods need not get ready.
        let has_workload = |pod: &PodHealth| pod.controller().is_some_and(|owner| owner.kind != "Job");
        let unready = pods.iter().filter(|pod| is_running(pod) && has_workload(pod) && pod.unready_since().is_some());
        let (mut unready, mut workloads): (Vec<_>, BTreeSet<_>) = (unready.collect(), BTreeSet::new());
        unready.sort_by_key(|pod| (!pod.is_crash_looping(), pod.unready_since()));
        unready.retain(|pod| workloads.insert(pod.controller().map(|owner| &owner.uid)));
        unready.into_iter().take(MOST_WORKLOADS).cloned().collect()
    }

    /// A label selector that finds the pods which have the same template as this one, and perhaps others.
    pub fn selector(pod: &PodHealth) -> String {
        let term = |key| Some(format!("{key}={}", pod.label(key)?));
        ["pod-template-hash", "controller-revision-hash"].into_iter().find_map(term).unwrap_or_default()
    }

    /// Whether this pod tells how a workload does on old Machines.
    pub fn is_on_old_machine(&self, pod: &PodHealth) -> bool {
        is_running(pod) && self.old_nodes.contains(pod.node())
    }

    /// Counts a suspect against the canary, if most pods of its workload on old Machines are ready.
    pub fn compare(&mut self, suspect: &PodHealth, others: &[Arc<PodHealth>]) {
        let workload = |pod: &PodHealth| pod.controller().map(|owner| owner.uid.clone());
        let siblings = || others.iter().filter(|pod| self.is_on_old_machine(pod) && workload(pod) == workload(suspect));
        let (ready, all) = (siblings().filter(|pod| pod.unready_since().is_none()).count(), siblings().count());
        let trouble = suspect.unready_since().filter(|_| ready * 2 > all).map(|unready_since| Trouble {
            pod: Name::of(suspect),
            node: suspect.node().into(),
            unready_since,
            is_crash_looping: suspect.is_crash_looping(),
            elsewhere: (ready, all),
        });
        self.troubles.extend(trouble);
    }
}
