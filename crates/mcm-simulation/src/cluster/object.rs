//! A stored object. It is plain JSON, so that the checker shares no code with what it checks.

use std::{ops::Deref, sync::Arc};

use serde_json::Value;

use crate::time::{self, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Machine,
    Set,
    Deployment,
    Policy,
    Class,
    Secret,
    Event,
    Node,
    Pod,
    Budget,
    Attachment,
    Claim,
    Volume,
    Lease,
    /// Kubernetes' own Deployment.
    App,
    ReplicaSet,
    AccessReview,
    Other,
}

impl Kind {
    pub fn of(resource: &str) -> Self {
        match resource {
            "machines" => Self::Machine,
            "machinesets" => Self::Set,
            "machinedeployments" => Self::Deployment,
            "machinepolicies" => Self::Policy,
            "machineclasses" => Self::Class,
            "secrets" => Self::Secret,
            "events" => Self::Event,
            "nodes" => Self::Node,
            "pods" => Self::Pod,
            "poddisruptionbudgets" => Self::Budget,
            "volumeattachments" => Self::Attachment,
            "persistentvolumeclaims" => Self::Claim,
            "persistentvolumes" => Self::Volume,
            "leases" => Self::Lease,
            "deployments" => Self::App,
            "replicasets" => Self::ReplicaSet,
            "selfsubjectaccessreviews" => Self::AccessReview,
            _ => Self::Other,
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Node | Self::Attachment | Self::Volume)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Object(Arc<Value>);

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self(Arc::new(value))
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

impl Object {
    pub fn json(&self) -> Value {
        Value::clone(self)
    }

    pub fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    pub fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn finalizers(&self) -> &[Value] {
        items(&self["metadata"]["finalizers"])
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    /// Of a Machine or a Node: whether it was damaged, so that the controller cannot parse it.
    pub fn is_unreadable(&self) -> bool {
        self["spec"]["class"].is_number() || self["status"]["capacity"].is_number()
    }

    /// Of a Machine: whether it was made from the manifest of another, and so is in no pool.
    pub fn is_copy(&self) -> bool {
        self.name().starts_with("copy-")
    }

    /// Of a Machine.
    pub fn is_interrupted(&self) -> bool {
        self.annotation(mcm_api::keys::annotation::INTERRUPTED).is_some()
    }

    /// The name of the deployment that it is, or stems from. Its own name starts with that.
    pub fn pool(&self) -> &str {
        self.name().split('-').next().unwrap_or_default()
    }

    /// The name of its first owner.
    pub fn owner(&self) -> &str {
        text(&self["metadata"]["ownerReferences"][0]["name"])
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn created_at(&self) -> Option<Time> {
        time::parse(&self["metadata"]["creationTimestamp"])
    }

    pub fn deleted_at(&self) -> Option<Time> {
        time::parse(&self["metadata"]["deletionTimestamp"])
    }

    pub fn has_labels(&self, labels: &Value) -> bool {
        labels.as_object().into_iter().flatten().all(|(key, value)| self.label(key) == value.as_str())
    }

    pub fn condition(&self, kind: &str) -> &Value {
        items(&self["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Of a Node or a pod.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    /// Of a Node.
    pub fn taints(&self) -> &[Value] {
        items(&self["spec"]["taints"])
    }

    /// Of a pod or a VolumeAttachment.
    pub fn node(&self) -> &str {
        text(&self["spec"]["nodeName"])
    }

    /// Of a set or a deployment.
    pub fn replicas(&self) -> usize {
        count(&self["spec"]["replicas"])
    }

    /// Of a Machine.
    pub fn phase(&self) -> &str {
        text(&self["status"]["currentStatus"]["phase"])
    }

    /// Of a Machine.
    pub fn phase_since(&self) -> Time {
        time::parse(&self["status"]["currentStatus"]["lastUpdateTime"]).unwrap_or_default()
    }

    /// Of a Machine.
    pub fn description(&self) -> &str {
        text(&self["status"]["lastOperation"]["description"])
    }
}
