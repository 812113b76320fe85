//! Pods, as a policy sees them: whether they protect their node, and whether they run well there.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::ObjectMeta;
use mcm_api::{
    ConditionStatus, GoDuration, Metadata,
    keys::{
        annotation::{DO_NOT_DISRUPT, KARPENTER_DO_NOT_DISRUPT},
        condition::READY,
    },
};
use serde::Deserialize;

use crate::{text::is_true, time::after};

/// A pod on a new node often crashes once or twice, until the node's own services are up.
const RESTARTS_OF_A_LOOP: i32 = 3;

/// A pod. It is read when it is needed, and not kept.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodHealth {
    #[serde(deserialize_with = "super::metadata::with_annotations")]
    pub(super) metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(deserialize_with = "mcm_api::any_time")]
    start_time: Option<Time>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: ConditionStatus,
    #[serde(deserialize_with = "mcm_api::any_time")]
    last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: i32,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Waiting,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl PodHealth {
    /// The node that it is bound to.
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Until when it asks that its node be left alone, if it does.
    pub(crate) fn protects_until(&self) -> Option<Timestamp> {
        let for_karpenter = self.annotation(KARPENTER_DO_NOT_DISRUPT);
        if self.is_finished() {
            return None;
        } else if is_true(self.annotation(DO_NOT_DISRUPT)) || is_true(for_karpenter) {
            return Some(Timestamp::MAX);
        }
        let length = GoDuration::from(for_karpenter?).get().ok().filter(|length| !length.is_zero())?;
        Some(self.status.start_time.as_ref().map_or(Timestamp::MAX, |start| after(start.0, length)))
    }

    /// Since when it has not been ready, if it is not.
    pub(crate) fn unready_since(&self) -> Option<Timestamp> {
        match self.status.conditions.iter().find(|condition| condition.r#type == READY) {
            Some(ready) if ready.status == ConditionStatus::True => None,
            ready => Some(ready.and_then(|it| it.last_transition_time.as_ref()).map_or(self.created_at(), |it| it.0)),
        }
    }

    pub(crate) fn is_crash_looping(&self) -> bool {
        let mut containers = self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        containers.any(|it| it.state.waiting.reason == "CrashLoopBackOff" && it.restart_count >= RESTARTS_OF_A_LOOP)
    }
}
