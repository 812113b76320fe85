//! Metadata, cut down while it is parsed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube_core::ObjectMeta;
use mcm_api::Labels;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

/// Metadata without `managedFields`, and with whatever `A` keeps of the annotations.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SlimMeta<A> {
    pub(super) name: Option<String>,
    pub(super) namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    pub(super) creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<Labels>,
    pub(super) annotations: A,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl<A> SlimMeta<A> {
    pub(super) fn widen(self, annotations: impl FnOnce(A) -> Option<Labels>) -> ObjectMeta {
        ObjectMeta {
            name: self.name,
            namespace: self.namespace,
            uid: self.uid,
            resource_version: self.resource_version,
            generation: self.generation,
            creation_timestamp: self.creation_timestamp,
            deletion_timestamp: self.deletion_timestamp,
            deletion_grace_period_seconds: self.deletion_grace_period_seconds,
            labels: self.labels,
            annotations: annotations(self.annotations),
            finalizers: self.finalizers,
            owner_references: self.owner_references,
            ..ObjectMeta::default()
        }
    }
}

pub(super) fn with_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Ok(SlimMeta::<Option<Labels>>::deserialize(from)?.widen(|annotations| annotations))
}

pub(super) fn without_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Ok(SlimMeta::<IgnoredAny>::deserialize(from)?.widen(|_| None))
}
