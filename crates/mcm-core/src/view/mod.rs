//! Kubernetes objects, cut down to the fields that decisions read.
//!
//! The rest is skipped while parsing, so these are cheap to hold and must never replace a stored object.

mod budget;
mod node;
mod pod;

use k8s_openapi::{
    api,
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use kube_core::ObjectMeta;
use mcm_api::Labels;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};

pub use budget::Budget;
pub(crate) use node::bad_conditions;
pub use node::{AttachedVolume, Node, NodeSpec, NodeStatus};
pub use pod::{Name, Pod, Toleration};

/// Gives a view the group, version and kind of the full type.
macro_rules! view_of {
    ($view:ty, $full:ty) => {
        impl k8s_openapi::Resource for $view {
            const API_VERSION: &'static str = <$full>::API_VERSION;
            const GROUP: &'static str = <$full>::GROUP;
            const KIND: &'static str = <$full>::KIND;
            const VERSION: &'static str = <$full>::VERSION;
            const URL_PATH_SEGMENT: &'static str = <$full>::URL_PATH_SEGMENT;
            type Scope = <$full as k8s_openapi::Resource>::Scope;
        }

        impl k8s_openapi::Metadata for $view {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
view_of!(Node, api::core::v1::Node);
view_of!(Pod, api::core::v1::Pod);
view_of!(Secret, api::core::v1::Secret);
view_of!(Budget, api::policy::v1::PodDisruptionBudget);
view_of!(Attachment, api::storage::v1::VolumeAttachment);

/// Metadata without `managedFields`, and with whatever `A` keeps of the annotations.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimMeta<A> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<Labels>,
    annotations: A,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl<A> SlimMeta<A> {
    fn widen(self, annotations: impl FnOnce(A) -> Option<Labels>) -> ObjectMeta {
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

fn with_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Ok(SlimMeta::<Option<Labels>>::deserialize(from)?.widen(|annotations| annotations))
}

fn without_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Ok(SlimMeta::<IgnoredAny>::deserialize(from)?.widen(|_| None))
}

/// A Secret without its values.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Secret {
    #[serde(deserialize_with = "without_annotations")]
    metadata: ObjectMeta,
    #[serde(skip_serializing)]
    data: SecretKeys,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecretKeys {
    user_data: Option<IgnoredAny>,
}

impl Secret {
    /// Whether it holds a boot script.
    pub fn has_user_data(&self) -> bool {
        self.data.user_data.is_some()
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Attachment {
    #[serde(deserialize_with = "without_annotations")]
    metadata: ObjectMeta,
    spec: AttachmentSpec,
    status: AttachmentStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentStatus {
    attached: bool,
    detach_error: Option<VolumeError>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct VolumeError {
    message: String,
}

impl Attachment {
    /// The node that the volume is, or is to be, attached to.
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// The name of the PersistentVolume. An inline volume has none.
    pub fn volume(&self) -> Option<&str> {
        self.spec.source.persistent_volume_name.as_deref()
    }

    /// Whether the attach has succeeded.
    pub fn is_attached(&self) -> bool {
        self.status.attached
    }

    /// Why the last detach failed.
    pub fn detach_error(&self) -> Option<&str> {
        self.status.detach_error.as_ref().map(|error| error.message.as_str())
    }
}
