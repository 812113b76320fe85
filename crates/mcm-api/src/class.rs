//! The MachineClass kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_core::ObjectMeta;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::wire::{is_zero, kind};

/// A MachineClass describes a kind of VM to a provider. It stays until its last Machine is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(!remote)]
#[schemars(extend("required" = ["providerSpec"]))]
pub struct MachineClass {
    /// Name, labels and the other standard metadata, except for `managedFields`.
    #[serde(deserialize_with = "crate::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The provider that the class is meant for, such as AWS.
    #[serde(skip_serializing_if = "is_zero")]
    pub provider: String,
    /// Image, size, network and so on, in the provider's own format.
    #[schemars(with = "Option<Opaque>")]
    pub provider_spec: serde_json::Map<String, serde_json::Value>,
    /// The Secret that is handed to the provider. Its key userData is the VM's boot script, in which
    /// `<<BOOTSTRAP_TOKEN>>` and `<<MACHINE_NAME>>` are filled in.
    #[serde(skip_serializing_if = "is_zero")]
    pub secret_ref: Option<SecretReference>,
    /// A second Secret, usually with the cloud's credentials. Its keys win over those of secretRef.
    #[serde(skip_serializing_if = "is_zero")]
    pub credentials_secret_ref: Option<SecretReference>,
    /// The Nodes that this class gives, so that an autoscaler can grow a pool from zero.
    #[serde(skip_serializing_if = "is_zero")]
    pub node_template: Option<NodeShape>,
}

kind!(MachineClass, "machineclasses");

impl MachineClass {
    /// The Secrets that the class names. Keys of a later one win.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretReference> {
        self.secret_ref.iter().chain(&self.credentials_secret_ref).filter(|secret| !secret.name.is_empty())
    }
}

/// Names a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SecretReference {
    /// The Secret's name.
    #[serde(skip_serializing_if = "is_zero")]
    pub name: String,
    /// Its namespace, which must be that of the class.
    #[serde(skip_serializing_if = "is_zero")]
    pub namespace: String,
}

/// The Nodes that a class gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct NodeShape {
    /// A Node's resources. Needs cpu, gpu and memory.
    #[schemars(schema_with = "resources")]
    pub capacity: BTreeMap<String, Quantity>,
    /// Extended resources that the controller adds to each Node's capacity.
    #[schemars(schema_with = "resources")]
    #[serde(default, skip_serializing_if = "is_zero")]
    pub virtual_capacity: BTreeMap<String, Quantity>,
    /// The provider's name for the size of the VM.
    pub instance_type: String,
    /// The VM's region.
    pub region: String,
    /// The VM's zone.
    pub zone: String,
    /// The processor architecture, such as amd64.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub architecture: String,
    /// Any other field: kept, and without effect.
    #[serde(flatten)]
    #[schemars(skip)]
    pub other: BTreeMap<String, serde_json::Value>,
}

#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct Opaque {}

fn resources(_: &mut SchemaGenerator) -> Schema {
    let number = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)";
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "pattern": format!("^{number}([KMGTPE]i|[numkMGTPE]|[eE]{number})?$"),
        },
    })
}
