//! Metadata, and selecting by it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as k8s, OwnerReference};
use kube_core::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{is_zero, null_as_zero};

/// Labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// Reads metadata and skips its `managedFields`, which are half of an object and most of the cost of reading it.
///
/// The API server keeps them when an object is written back without them.
pub fn without_managed_fields<'de, D: serde::Deserializer<'de>>(from: D) -> Result<k8s::ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(remote = "k8s::ObjectMeta", rename_all = "camelCase")]
    struct Fields {
        annotations: Option<Labels>,
        creation_timestamp: Option<k8s::Time>,
        deletion_grace_period_seconds: Option<i64>,
        deletion_timestamp: Option<k8s::Time>,
        finalizers: Option<Vec<String>>,
        generate_name: Option<String>,
        generation: Option<i64>,
        labels: Option<Labels>,
        #[serde(skip)]
        managed_fields: Option<Vec<k8s::ManagedFieldsEntry>>,
        name: Option<String>,
        namespace: Option<String>,
        owner_references: Option<Vec<OwnerReference>>,
        resource_version: Option<String>,
        self_link: Option<String>,
        uid: Option<String>,
    }
    Fields::deserialize(from)
}

/// The metadata that a template passes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct TemplateMeta {
    /// Labels to pass on.
    #[serde(deserialize_with = "null_as_zero", skip_serializing_if = "is_zero")]
    pub labels: Labels,
    /// Annotations to pass on.
    #[serde(deserialize_with = "null_as_zero", skip_serializing_if = "is_zero")]
    pub annotations: Labels,
    /// Finalizers to pass on. Nodes do not get them.
    #[serde(deserialize_with = "null_as_zero", skip_serializing_if = "is_zero")]
    pub finalizers: Vec<String>,
    /// Any other field: kept, and without effect.
    #[serde(flatten, deserialize_with = "without_nulls")]
    #[schemars(skip)]
    pub other: BTreeMap<String, serde_json::Value>,
}

/// Go writes `creationTimestamp: null`, which must not make two templates differ.
fn without_nulls<'de, D: serde::Deserializer<'de>>(from: D) -> Result<BTreeMap<String, serde_json::Value>, D::Error> {
    let mut fields = BTreeMap::<String, serde_json::Value>::deserialize(from)?;
    fields.retain(|_, value| !value.is_null());
    Ok(fields)
}

/// Selects the objects whose labels meet every requirement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must be there, with these values.
    #[serde(skip_serializing_if = "is_zero")]
    pub match_labels: Labels,
    /// Further requirements.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[serde(skip_serializing_if = "is_zero")]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    /// The values for In and NotIn.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[serde(default, skip_serializing_if = "is_zero")]
    pub values: Vec<String>,
}

impl From<&LabelSelector> for k8s::LabelSelector {
    fn from(selector: &LabelSelector) -> Self {
        let expressions = selector.match_expressions.iter().cloned().map(|required| k8s::LabelSelectorRequirement {
            key: required.key,
            operator: required.operator,
            values: Some(required.values).filter(|values| !values.is_empty()),
        });
        Self { match_labels: Some(selector.match_labels.clone()), match_expressions: Some(expressions.collect()) }
    }
}

/// Reads and edits any object's metadata without the `Option`s. What is absent reads as empty.
pub trait Metadata: Resource {
    /// The object's name.
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// The object's namespace.
    fn namespace_name(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    /// The object's UID.
    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    /// When the object was created.
    fn created_at(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    /// The object's `deletionTimestamp`.
    fn deleted_at(&self) -> Option<Timestamp> {
        self.meta().deletion_timestamp.as_ref().map(|time| time.0)
    }

    /// Whether the object is being deleted.
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// The owner that controls the object.
    fn controller(&self) -> Option<&OwnerReference> {
        self.meta().owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }

    /// One label's value.
    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    /// One annotation's value.
    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether the object carries this finalizer.
    fn has_finalizer(&self, name: &str) -> bool {
        self.meta().finalizers.iter().flatten().any(|finalizer| finalizer == name)
    }

    /// Sets a label, or with `None` removes it.
    fn set_label(&mut self, key: &str, value: Option<&str>) {
        set_entry(&mut self.meta_mut().labels, key, value);
    }

    /// Sets an annotation, or with `None` removes it.
    fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        set_entry(&mut self.meta_mut().annotations, key, value);
    }

    /// Adds or removes a finalizer.
    fn set_finalizer(&mut self, name: &str, present: bool) {
        if present && !self.has_finalizer(name) {
            self.meta_mut().finalizers.get_or_insert_default().push(name.to_owned());
        } else if !present && let Some(finalizers) = &mut self.meta_mut().finalizers {
            finalizers.retain(|finalizer| finalizer != name);
        }
    }
}

impl<K: Resource> Metadata for K {}

fn set_entry(map: &mut Option<Labels>, key: &str, value: Option<&str>) {
    match (value, map) {
        (Some(value), map) => drop(map.get_or_insert_default().insert(key.to_owned(), value.to_owned())),
        (None, Some(map)) => drop(map.remove(key)),
        (None, None) => {}
    }
}
