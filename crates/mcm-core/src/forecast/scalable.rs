//! The workloads whose replicas a budget counts.

use kube_core::ObjectMeta;
use serde::Deserialize;

/// A Deployment, ReplicaSet, StatefulSet or ReplicationController.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Scalable {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: ScalableSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ScalableSpec {
    pub(super) replicas: i32,
}
