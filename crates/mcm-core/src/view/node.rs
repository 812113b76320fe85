use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_core::ObjectMeta;
use mcm_api::{ConditionStatus, Metadata, NodeCondition, Taint, keys::condition::READY};
use serde::{Deserialize, Deserializer, Serialize};

/// A Node. Its status is never written back.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Node {
    /// Its metadata.
    #[serde(deserialize_with = "super::with_annotations")]
    pub metadata: ObjectMeta,
    /// Its spec.
    pub spec: NodeSpec,
    /// Its status.
    pub status: NodeStatus,
}

/// The spec of a [`Node`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct NodeSpec {
    /// The ID of its VM. Empty until a cloud controller sets it.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
}

/// The status of a [`Node`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    /// Its conditions.
    pub conditions: Vec<NodeCondition>,
    /// The volumes that are attached to it.
    pub volumes_attached: Vec<AttachedVolume>,
    /// Its capacity, without the resources that the kubelet measures.
    #[serde(deserialize_with = "extended_resources")]
    pub capacity: BTreeMap<String, Quantity>,
}

/// An entry of a Node's `volumesAttached`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct AttachedVolume {
    /// The plugin's name, followed by the volume's ID.
    pub name: String,
}

impl Node {
    /// One of its conditions.
    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether its Ready condition is True.
    pub fn is_ready(&self) -> bool {
        self.condition(READY).is_some_and(|ready| ready.status == ConditionStatus::True)
    }

    /// Since when it has not been Ready, if it is not and that is known.
    pub fn unready_since(&self) -> Option<Timestamp> {
        match self.condition(READY) {
            None => Some(self.created_at()),
            Some(ready) if ready.status == ConditionStatus::True => None,
            Some(ready) => ready.last_transition_time.as_ref().map(|time| time.0),
        }
    }

    /// Whether the kubelet reports this resource itself, and would overwrite a value of ours.
    pub fn is_measured(resource: &str) -> bool {
        matches!(resource, "cpu" | "memory" | "pods" | "ephemeral-storage") || resource.starts_with("hugepages-")
    }
}

fn extended_resources<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Quantity>, D::Error> {
    let all = BTreeMap::<String, Quantity>::deserialize(from)?;
    Ok(all.into_iter().filter(|(name, _)| !Node::is_measured(name)).collect())
}
