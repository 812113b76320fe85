//! The status of a MachinePolicy. It is for readers only.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PoolCondition, RemovalCause, wire::is_zero};

/// What is disrupted now in a policy's pools, and what is next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachinePolicyStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// How many MachineDeployments it selects.
    pub pools: i32,
    /// How many of their Machines are being deleted, updated in place, Unknown or Failed.
    pub disrupted: i32,
    /// The names of the first 10 of those.
    #[serde(skip_serializing_if = "is_zero")]
    pub disrupted_machines: Vec<String>,
    /// How many more the budget allows now. Absent without maxDisrupted.
    #[serde(skip_serializing_if = "is_zero")]
    pub allowed: Option<i32>,
    /// The present or else the next time in which its windows and freezes allow disruptions. Absent if they always do.
    #[serde(skip_serializing_if = "is_zero")]
    pub next_window: Option<Period>,
    /// The next 10 Machines to be replaced.
    #[serde(skip_serializing_if = "is_zero")]
    pub queue: Vec<QueuedMachine>,
    /// Ready says whether the spec can be used. DisruptionAllowed says whether it allows a disruption now, or why not.
    #[serde(skip_serializing_if = "is_zero")]
    pub conditions: Vec<PoolCondition>,
}

/// A stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Period {
    /// When it begins. Absent if it has begun.
    #[serde(deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub from: Option<Time>,
    /// When it ends. Absent if it has no end.
    #[serde(deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub until: Option<Time>,
}

/// A Machine that is to be replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueuedMachine {
    /// The Machine's name.
    pub machine: String,
    /// The name of its MachineDeployment.
    pub pool: String,
    /// Rollout, Age, CanaryFailed or User.
    pub cause: RemovalCause,
    /// The earliest time at which it may go, if that is known and still ahead.
    #[serde(deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub not_before: Option<Time>,
    /// What holds it, as one word.
    #[serde(skip_serializing_if = "is_zero")]
    pub reason: String,
    /// The same as a sentence.
    #[serde(skip_serializing_if = "is_zero")]
    pub message: String,
}
