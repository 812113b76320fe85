//! The labels, annotations and taints that the controller or the cluster sets and removes by itself.
//!
//! A template does not pass them on. Its writer and theirs would undo each other for ever, or a new Machine would begin
//! with the state of another.

use mcm_api::{
    NodeTemplate, TemplateMeta,
    keys::{annotation, finalizer, label, taint},
};

use crate::settings::Settings;

/// On a Machine or a set.
pub(crate) const LABELS: [&str; 4] = [label::NODE, label::UPDATE_RESULT, label::FREEZE, label::SCALE_UP_DISABLED];

const MACHINE_ANNOTATIONS: [&str; 16] = [
    annotation::BOOTSTRAP_TOKEN_ID,
    annotation::CLASS_HASH,
    annotation::CREATE_ATTEMPT,
    annotation::DRAIN_RECORD,
    annotation::FALLBACK_FOR,
    annotation::INTERRUPTED,
    annotation::LAST_NODE_PRESERVE,
    annotation::MARKED_FOR_DELETION,
    annotation::NODE_NAME,
    annotation::OUTAGE_ENDED,
    annotation::OUTAGE_SINCE,
    annotation::PROTECTED_SINCE,
    annotation::REPLACE,
    annotation::CREATION_TIMEOUT_START,
    annotation::VM_CONFIRMED_GONE,
    annotation::VM_CREATED_FOR,
];

const NODE_LABELS: [&str; 4] =
    [label::MACHINE_NAME, label::UPDATE_CANDIDATE, label::UPDATE_RESULT, label::UPDATE_SELECTED];

const NODE_ANNOTATIONS: [&str; 7] = [
    annotation::CORDONED_FOR_UPDATE,
    annotation::LAST_APPLIED_CAPACITY,
    annotation::LAST_APPLIED_TEMPLATE,
    annotation::MACHINE_NAMESPACE,
    annotation::NOT_MANAGED,
    annotation::SCALE_DOWN_DISABLED_BY_US,
    annotation::UPDATE_FAILED_REASON,
];

const TAINTS: [&str; 12] = [
    taint::CRITICAL_COMPONENTS,
    taint::PRESERVED,
    taint::UNINITIALIZED,
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
];

/// What a Machine takes from the metadata of its template.
pub(crate) fn inherited(template: &TemplateMeta) -> TemplateMeta {
    let mut meta = template.clone();
    meta.labels.retain(|key, _| !LABELS.contains(&key.as_str()));
    meta.annotations.retain(|key, _| !MACHINE_ANNOTATIONS.contains(&key.as_str()));
    meta.finalizers.retain(|name| name != finalizer::MANAGER);
    meta
}

/// What a Node takes from its Machine's node template.
pub(crate) fn applicable(template: &NodeTemplate, settings: &Settings) -> NodeTemplate {
    let mut template = template.clone();
    template.metadata.labels.retain(|key, _| !NODE_LABELS.contains(&key.as_str()));
    template.metadata.annotations.retain(|key, _| !NODE_ANNOTATIONS.contains(&key.as_str()));
    template.spec.taints.retain(|taint| !is_managed_taint(&taint.key, settings));
    template
}

/// The keys that [`applicable`] leaves out.
pub(crate) fn ignored<'a>(template: &'a NodeTemplate, settings: &Settings) -> Vec<&'a String> {
    let labels = template.metadata.labels.keys().filter(|key| NODE_LABELS.contains(&key.as_str()));
    let annotations = template.metadata.annotations.keys().filter(|key| NODE_ANNOTATIONS.contains(&key.as_str()));
    let taints = template.spec.taints.iter().map(|taint| &taint.key).filter(|key| is_managed_taint(key, settings));
    labels.chain(annotations).chain(taints).collect()
}

fn is_managed_taint(key: &String, settings: &Settings) -> bool {
    TAINTS.contains(&key.as_str()) || settings.startup_taints.contains(key)
}
