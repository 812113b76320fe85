//! Kubernetes objects, cut down to the fields that decisions read.
//!
//! The rest is skipped while parsing, so these are cheap to hold and must never replace a stored object.

mod metadata;
mod node;
mod pdb;
mod pod;
mod pod_health;

use std::collections::BTreeMap;

use k8s_openapi::api;
use kube_core::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use node::{AttachedVolume, Node, NodeSpec, NodeStatus};
pub use pdb::Pdb;
pub use pod::{Name, Pod, Toleration};
pub use pod_health::PodHealth;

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
view_of!(PodHealth, api::core::v1::Pod);
view_of!(Secret, api::core::v1::Secret);
view_of!(Pdb, api::policy::v1::PodDisruptionBudget);
view_of!(Attachment, api::storage::v1::VolumeAttachment);

/// A Secret without its values.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Secret {
    #[serde(deserialize_with = "metadata::without_annotations")]
    metadata: ObjectMeta,
    #[serde(skip_serializing)]
    data: SecretData,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Option<String>>")]
struct SecretData {
    has_user_data: bool,
    size: usize,
}

impl From<BTreeMap<String, Option<String>>> for SecretData {
    fn from(base64: BTreeMap<String, Option<String>>) -> Self {
        let size = base64.values().flatten().map(|value| value.len() / 4 * 3).sum();
        Self { has_user_data: base64.get("userData").is_some_and(Option::is_some), size }
    }
}

impl Secret {
    /// Whether it holds a boot script.
    pub fn has_user_data(&self) -> bool {
        self.data.has_user_data
    }

    /// About how many bytes its values have.
    pub fn size(&self) -> usize {
        self.data.size
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Attachment {
    #[serde(deserialize_with = "metadata::without_annotations")]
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
