//! Pods, and the names of namespaced objects.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::ObjectMeta;
use mcm_api::{
    ConditionStatus, Metadata,
    keys::{
        condition::READY,
        label::{CLUSTER_API_DRAIN, DRAIN},
    },
};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::metadata::SlimMeta;

/// The priority of `system-cluster-critical`, the lower of the two system classes.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;
/// The annotation under which a view lists its ephemeral claims. No stored object has this key, because of its space.
const EPHEMERAL_CLAIMS: &str = "ephemeral claims";
/// The values of the drain labels.
const SKIP: &str = "skip";
const WAIT_COMPLETED: &str = "wait-completed";

/// A pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    /// Its metadata, without the annotations that it is stored with.
    pub metadata: ObjectMeta,
    /// The node that it is bound to.
    pub node: String,
    /// Its priority.
    pub priority: i32,
    /// Its tolerations, in their order.
    pub tolerations: Vec<Toleration>,
    /// The PersistentVolumeClaims that it uses.
    pub claims: Vec<String>,
    /// When it was bound to its node.
    pub scheduled_at: Timestamp,
    /// Whether it stands for a static pod, which the API server cannot stop.
    pub is_mirror: bool,
    /// Whether it has a volume that dies with it or with its node.
    pub has_local_data: bool,
    /// Whether its Ready condition is True.
    pub is_ready: bool,
    /// Whether it is Pending, Succeeded or Failed, so that no budget applies.
    pub is_inactive: bool,
    /// Whether it is Succeeded or Failed.
    pub is_finished: bool,
    /// The reason of its DisruptionTarget condition, if that is True.
    pub disruption: Option<String>,
}

/// Lets a pod stay on a tainted node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Empty matches any.
    pub key: String,
    /// How the values are compared. Empty means Equal.
    pub operator: String,
    /// The value to compare with.
    pub value: String,
    /// The taint's effect. Empty matches any.
    pub effect: String,
    /// For how long. Absent means for ever.
    pub toleration_seconds: Option<i64>,
}

/// The namespace and name of a pod, or of another namespaced object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Name {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl Name {
    /// The name of this object.
    pub fn of(object: &impl Metadata) -> Self {
        Self { namespace: object.namespace_name().to_owned(), name: object.name().to_owned() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Pod {
    /// Whether every drain leaves it where it is: it belongs to the node, or its label says so.
    pub fn stays(&self) -> bool {
        self.is_mirror
            || self.controller().is_some_and(|owner| owner.kind == "DaemonSet")
            || self.drain_label() == Some(SKIP)
    }

    /// Whether its label asks a drain to let it finish.
    pub(crate) fn asks_to_complete(&self) -> bool {
        self.drain_label() == Some(WAIT_COMPLETED)
    }

    fn drain_label(&self) -> Option<&str> {
        let values = [DRAIN, CLUSTER_API_DRAIN].map(|key| self.label(key));
        values.into_iter().flatten().find(|value| [SKIP, WAIT_COMPLETED].contains(value))
    }

    /// Whether the claim is that of a generic ephemeral volume, which is deleted with the pod.
    pub(crate) fn is_ephemeral(&self, claim: &str) -> bool {
        self.annotation(EPHEMERAL_CLAIMS).is_some_and(|claims| claims.split(',').any(|ephemeral| ephemeral == claim))
    }

    /// Whether other pods may need it in order to stop.
    pub fn is_system_critical(&self) -> bool {
        self.priority >= SYSTEM_CRITICAL
    }

    /// When it was asked to stop. Its `deletionTimestamp` is a grace period later.
    pub fn asked_to_stop_at(&self) -> Option<Timestamp> {
        let grace = self.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs();
        self.deleted_at()?.checked_sub(Duration::from_secs(grace)).ok()
    }

    /// Whether it was deleted with no grace left, so that only a finalizer still holds it.
    pub fn is_released(&self) -> bool {
        self.is_deleting() && self.metadata.deletion_grace_period_seconds == Some(0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: SlimMeta<Annotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    priority: i32,
    tolerations: Vec<Toleration>,
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<Claim>,
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: ConditionStatus,
    reason: String,
    #[serde(deserialize_with = "mcm_api::any_time")]
    last_transition_time: Option<Time>,
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let holds = |kind| status.conditions.iter().find(|c| c.r#type == kind && c.status == ConditionStatus::True);
        let scheduled = holds("PodScheduled").and_then(|condition| condition.last_transition_time.as_ref());
        let claim = |volume: &Volume| match (&volume.persistent_volume_claim, volume.ephemeral) {
            (Some(claim), _) => Some(claim.claim_name.clone()),
            (None, Some(_)) => Some(format!("{}-{}", metadata.name.as_deref()?, volume.name)),
            (None, None) => None,
        };
        let ephemeral = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some()).filter_map(claim);
        let ephemeral = ephemeral.collect::<Vec<_>>().join(",");
        Self {
            node: spec.node_name,
            priority: spec.priority,
            tolerations: spec.tolerations,
            claims: spec.volumes.iter().filter_map(claim).collect(),
            scheduled_at: scheduled.or(metadata.creation_timestamp.as_ref()).map(|time| time.0).unwrap_or_default(),
            is_mirror: metadata.annotations.mirror.is_some(),
            has_local_data: spec.volumes.iter().any(|volume| volume.empty_dir.or(volume.host_path).is_some()),
            is_ready: holds(READY).is_some(),
            is_inactive: matches!(&*status.phase, "Pending" | "Succeeded" | "Failed"),
            is_finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            disruption: holds("DisruptionTarget").map(|condition| condition.reason.clone()),
            metadata: metadata
                .widen(|_| (!ephemeral.is_empty()).then(|| [(EPHEMERAL_CLAIMS.into(), ephemeral)].into())),
        }
    }
}
