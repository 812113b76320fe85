//! A deployment's `status.history`. It stands beside [`MachineDeploymentStatus`](crate::MachineDeploymentStatus), which
//! cannot gain a field.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{is_zero, open_enum};

/// The removal of one Machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Removal {
    /// The Machine's name.
    pub name: String,
    /// The name of its Node.
    #[serde(skip_serializing_if = "is_zero")]
    pub node: String,
    /// The ID of its VM.
    #[serde(rename = "providerID", skip_serializing_if = "is_zero")]
    pub provider_id: String,
    /// Rollout, Repair, ScaleDown, Autoscaler, User, NeverJoined, NodeDeleted, Age, CanaryFailed or Interruption.
    pub cause: RemovalCause,
    /// More about the cause.
    #[serde(skip_serializing_if = "is_zero")]
    pub message: String,
    /// When its deletion began.
    #[serde(deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub began_at: Option<Time>,
    /// When it was seen gone. Absent while it is being deleted.
    #[serde(deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub ended_at: Option<Time>,
    /// The pods that were deleted in spite of a PodDisruptionBudget, as namespace/name. At most 20.
    #[serde(skip_serializing_if = "is_zero")]
    pub overridden_pods: Vec<String>,
}

open_enum! {
    /// Why a Machine was removed.
    RemovalCause {
        /// It had an earlier template.
        Rollout,
        /// It was unhealthy.
        Repair,
        /// The replicas were lowered.
        ScaleDown,
        /// The cluster autoscaler chose it.
        Autoscaler,
        /// Somebody deleted it or its pool, or asked for its replacement.
        User,
        /// It got no VM, or its Node did not become ready in time.
        NeverJoined,
        /// Somebody deleted its Node.
        NodeDeleted,
        /// It had reached the `maxAge` of a MachinePolicy.
        Age,
        /// It had a template whose canary failed.
        CanaryFailed,
        /// Its cloud had given notice that it would take the VM.
        Interruption,
    }
}
