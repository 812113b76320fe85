//! Which pods a drain must wait for.

use std::{ops::Deref, sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::Metadata;

use super::{Behavior, Rules, attempts::Verb, input::Drain};
use crate::{
    kit::ParseErrors,
    model::health::bad_conditions,
    time::after,
    view::{Pdb, Pod},
};

/// Most pods stop within this time, and are not worth a status write.
pub(super) const QUIET: Duration = Duration::from_secs(5);
/// How long after a pod's grace period its kubelet has to confirm that it stopped.
const KUBELET_SLACK: Duration = Duration::from_secs(10);

/// A drain that knows its rules, and which of its objects do not parse.
pub(super) struct Drainer<'a> {
    pub drain: &'a Drain<'a>,
    pub errors: &'a ParseErrors,
    pub rules: &'a Rules,
}

impl<'a> Deref for Drainer<'a> {
    type Target = Drain<'a>;

    fn deref(&self) -> &Drain<'a> {
        self.drain
    }
}

impl Drainer<'_> {
    /// The pods that must leave before the drain can end.
    pub fn leaving(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.workload.pods.iter().filter(|pod| self.behavior(pod) != Behavior::Skip && !self.is_given_up(pod))
    }

    pub fn behavior(&self, pod: &Pod) -> Behavior {
        self.rules.of(pod, &self.attempts.namespaces).0
    }

    pub fn order(&self, pod: &Pod) -> i32 {
        self.rules.of(pod, &self.attempts.namespaces).1
    }

    /// Whether it cannot help to wait for the pod.
    pub fn is_given_up(&self, pod: &Pod) -> bool {
        if pod.is_finished {
            return match pod.is_deleting() {
                // One that has only just stopped is still with its kubelet, which has yet to unmount its volumes.
                true => pod.is_released() || self.now >= Self::stuck_at(pod),
                false => self.attempts.is_answered(pod, Verb::Evict) || self.behavior(pod) == Behavior::WaitCompleted,
            };
        }
        if pod.is_deleting() {
            return self.now >= Self::stuck_at(pod) && self.is_node_unhealthy();
        }
        self.attempts.successors.keeps_landing(pod) && (self.overridden.is_some() || !self.may_have_budget(pod))
    }

    pub fn is_node_unhealthy(&self) -> bool {
        let listed = &self.settings.node_conditions;
        self.node.is_none_or(|node| bad_conditions(&node.status.conditions, listed).next().is_some())
    }

    pub fn may_have_budget(&self, pod: &Pod) -> bool {
        let is_unreadable_here =
            |budget: &Pdb| budget.namespace_name() == pod.namespace_name() && self.errors.of(budget).is_some();
        self.workload.budgets.iter().any(|budget| budget.selects(pod) || is_unreadable_here(budget))
    }

    pub fn stuck_at(pod: &Pod) -> Timestamp {
        pod.deleted_at().map_or(Timestamp::MAX, |grace_ends| {
            after(grace_ends, if pod.is_released() { QUIET } else { KUBELET_SLACK })
        })
    }
}
