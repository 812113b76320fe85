//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, Time},
    util::intstr::IntOrString,
};
use kube_core::{ObjectMeta, Selector, SelectorExt};
use mcm_api::{Labels, Metadata};
use serde::Deserialize;

use super::pod::Pod;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Pdb {
    /// Its metadata, without annotations.
    pub metadata: ObjectMeta,
    selector: Option<Selector>,
    /// `spec.minAvailable`.
    pub min_available: Option<IntOrString>,
    /// `spec.maxUnavailable`.
    pub max_unavailable: Option<IntOrString>,
    /// Whether `unhealthyPodEvictionPolicy` is AlwaysAllow.
    pub always_lets_unready_go: bool,
    /// Whether the status describes the present spec.
    pub is_observed: bool,
    /// Why the disruption controller cannot work the status out.
    pub sync_failure: Option<String>,
    /// `status.disruptionsAllowed`.
    pub allowed: i32,
    /// `status.currentHealthy`.
    pub healthy: i32,
    /// `status.desiredHealthy`.
    pub desired: i32,
    /// `status.expectedPods`.
    pub expected: i32,
    /// Whether it has granted evictions that it has not yet seen take effect.
    pub has_evictions_pending: bool,
    /// When it granted each of those.
    pub(crate) evictions_granted_at: Vec<Timestamp>,
}

impl Pdb {
    /// Whether the budget covers the pod.
    pub fn selects(&self, pod: &Pod) -> bool {
        const NONE: &Labels = &Labels::new();
        let labels = pod.metadata.labels.as_ref().unwrap_or(NONE);
        self.namespace_name() == pod.namespace_name() && self.selector.as_ref().is_some_and(|s| s.matches(labels))
    }

    /// Whether `minAvailable` is a percentage.
    pub fn has_percent_minimum(&self) -> bool {
        matches!(self.min_available, Some(IntOrString::String(_)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    #[serde(deserialize_with = "super::metadata::without_annotations")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    disrupted_pods: BTreeMap<String, Granted>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Granted(#[serde(deserialize_with = "mcm_api::any_time")] Option<Time>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    reason: String,
    message: String,
}

impl From<Wire> for Pdb {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            selector: spec.selector.and_then(|selector| selector.try_into().ok()),
            min_available: spec.min_available,
            max_unavailable: spec.max_unavailable,
            always_lets_unready_go: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            is_observed: status.observed_generation >= metadata.generation.unwrap_or(0),
            sync_failure: status.conditions.into_iter().find(|c| c.reason == "SyncFailed").map(|c| c.message),
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            desired: status.desired_healthy,
            expected: status.expected_pods,
            has_evictions_pending: !status.disrupted_pods.is_empty(),
            evictions_granted_at: status.disrupted_pods.into_values().filter_map(|at| Some(at.0?.0)).collect(),
            metadata,
        }
    }
}
