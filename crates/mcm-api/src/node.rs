//! The parts of a Node that Machines describe or mirror.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    TemplateMeta,
    wire::{is_zero, open_enum},
};

/// Labels, annotations and taints that the Node must carry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTemplate {
    /// The Node's labels and annotations.
    #[serde(skip_serializing_if = "is_zero")]
    pub metadata: TemplateMeta,
    /// The Node's spec. Only the taints are applied.
    #[serde(skip_serializing_if = "is_zero")]
    pub spec: NodeTemplateSpec,
}

/// A Node's spec. Only the taints are applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTemplateSpec {
    /// The Node's taints, each identified by key and effect.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[serde(skip_serializing_if = "is_zero")]
    pub taints: Vec<Taint>,
    /// Stored, and without effect.
    #[serde(skip_serializing_if = "is_zero")]
    pub config_source: Option<ConfigSource>,
    /// Stored, and without effect.
    #[serde(rename = "externalID", skip_serializing_if = "is_zero")]
    pub external_id: String,
    /// Stored, and without effect.
    #[serde(rename = "podCIDR", skip_serializing_if = "is_zero")]
    pub pod_cidr: String,
    /// Stored, and without effect.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    #[serde(rename = "podCIDRs", skip_serializing_if = "is_zero")]
    pub pod_cidrs: Vec<String>,
    /// Stored, and without effect.
    #[serde(rename = "providerID", skip_serializing_if = "is_zero")]
    pub provider_id: String,
    /// Stored, and without effect.
    #[serde(skip_serializing_if = "is_zero")]
    pub unschedulable: bool,
}

/// Where a kubelet's configuration comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigSource {
    /// The ConfigMap that holds it.
    #[serde(skip_serializing_if = "is_zero")]
    pub config_map: Option<ConfigMapSource>,
}

/// A ConfigMap that holds a kubelet's configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapSource {
    /// The key of the configuration.
    pub kubelet_config_key: String,
    /// The ConfigMap's name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// Its resource version.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub resource_version: String,
    /// Its UID.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uid: String,
}

/// Keeps pods that do not tolerate it off a Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The taint's key, in the syntax of a label key.
    pub key: String,
    /// Its value, in the syntax of a label value.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    pub effect: String,
    /// When it was added. Tolerations of a NoExecute taint count from here.
    #[serde(default, deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub time_added: Option<Time>,
}

impl Taint {
    /// Whether both are the same taint, which key and effect alone decide.
    pub fn is(&self, other: &Taint) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

open_enum! {
    /// Whether a condition holds.
    ConditionStatus {
        /// It holds.
        True,
        /// It does not.
        False,
        /// Nobody can tell.
        Unknown,
    }
}

/// One aspect of a Node's health.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCondition {
    /// The aspect, such as Ready or DiskPressure.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: ConditionStatus,
    /// The cause, as one word.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reason: String,
    /// The cause, as a sentence.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub message: String,
    /// When the Node had last reported it, at the time of the copy.
    #[serde(default, deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub last_heartbeat_time: Option<Time>,
    /// When the status last changed.
    #[serde(default, deserialize_with = "crate::any_time", skip_serializing_if = "is_zero")]
    pub last_transition_time: Option<Time>,
}

/// An address of a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// Hostname, InternalIP, ExternalIP, InternalDNS or ExternalDNS.
    #[serde(rename = "type")]
    pub kind: String,
    /// The address.
    pub address: String,
}
