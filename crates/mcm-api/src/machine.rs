//! The Machine kind.

use kube_core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    GoDuration, MachineStatus, Metadata, NodeTemplate, Phase, TemplateMeta, keys,
    wire::{is_zero, kind},
};

/// A Machine is one VM and the Node that it becomes. Deleting it drains the Node and deletes the VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(!remote)]
pub struct Machine {
    /// Name, labels and the other standard metadata, except for `managedFields`.
    #[serde(deserialize_with = "crate::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The VM to create, and how to look after it.
    pub spec: MachineSpec,
    /// Where the Machine stands, and what it waits for.
    #[serde(skip_serializing_if = "is_zero")]
    pub status: MachineStatus,
}

kind!(Machine, "machines");

impl Machine {
    /// The Machine's phase.
    pub fn phase(&self) -> &Phase {
        &self.status.current_status.phase
    }

    /// When its phase began.
    pub fn phase_since(&self) -> jiff::Timestamp {
        self.status.current_status.last_update_time.as_ref().map_or(self.created_at(), |time| time.0)
    }

    /// The ID of its VM, once there is one.
    pub fn provider_id(&self) -> Option<&str> {
        Some(self.spec.provider_id.as_str()).filter(|id| !id.is_empty())
    }

    /// The name of its Node, once that is known.
    pub fn node_name(&self) -> Option<&str> {
        let labelled = self.label(keys::label::NODE).filter(|name| !name.is_empty());
        labelled.or_else(|| self.annotation(keys::annotation::NODE_NAME).filter(|name| !name.is_empty()))
    }
}

/// The VM to create, and how to look after it. A timeout that is absent takes the controller's flag.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// The MachineClass, in the same namespace, that describes the VM.
    #[serde(skip_serializing_if = "is_zero")]
    pub class: ClassReference,
    /// The provider's ID of the VM. The controller sets it, and creates no VM for a Machine that has one.
    #[serde(rename = "providerID", skip_serializing_if = "is_zero")]
    pub provider_id: String,
    /// Labels, annotations and taints to keep on the Node. What is removed here is removed there.
    #[serde(skip_serializing_if = "is_zero")]
    pub node_template: NodeTemplate,
    /// How long after its creation the Machine must be Running, or else is Failed. For example 20m.
    #[serde(skip_serializing_if = "is_zero")]
    pub creation_timeout: Option<GoDuration>,
    /// How long the Machine may be Unknown before it is Failed. For example 10m.
    #[serde(skip_serializing_if = "is_zero")]
    pub health_timeout: Option<GoDuration>,
    /// If true, an unhealthy Machine stays Unknown and is never replaced.
    #[serde(skip_serializing_if = "is_zero")]
    pub disable_health_timeout: Option<bool>,
    /// How long a drain honours PodDisruptionBudgets before it deletes the remaining pods. For example 2h.
    #[serde(skip_serializing_if = "is_zero")]
    pub drain_timeout: Option<GoDuration>,
    /// Shortens the drain timeout to 20 seconds times this number.
    #[serde(skip_serializing_if = "is_zero")]
    pub max_evict_retries: Option<i32>,
    /// Comma-separated Node conditions that must be False in a healthy Machine. Replaces the controller's list.
    #[serde(skip_serializing_if = "is_zero")]
    pub node_conditions: Option<String>,
    /// How long an in-place update may take. For example 20m.
    #[serde(skip_serializing_if = "is_zero")]
    pub in_place_update_timeout: Option<GoDuration>,
    /// How long a preserved Machine is kept. For example 96h.
    #[serde(skip_serializing_if = "is_zero")]
    pub machine_preserve_timeout: Option<GoDuration>,
}

/// Names a MachineClass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassReference {
    /// Not needed. Changing it in a deployment starts a rollout.
    #[serde(skip_serializing_if = "is_zero")]
    pub api_group: String,
    /// MachineClass.
    #[serde(skip_serializing_if = "is_zero")]
    pub kind: String,
    /// The name of the class. Changing it in a deployment starts a rollout.
    #[serde(skip_serializing_if = "is_zero")]
    pub name: String,
}

/// What a set makes its Machines from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineTemplate {
    /// The Machines' labels, annotations and finalizers.
    #[serde(skip_serializing_if = "is_zero")]
    pub metadata: TemplateMeta,
    /// The Machines' spec.
    #[serde(skip_serializing_if = "is_zero")]
    pub spec: MachineSpec,
}

/// Whether two provider IDs name one VM. Only the last segment counts, because a Node's prefix may differ from its
/// Machine's: on AWS one holds the zone and the other the region. Letter case does not count, because Azure changes it.
pub fn same_vm(one: &str, other: &str) -> bool {
    one.rsplit('/').next().zip(other.rsplit('/').next()).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
}
