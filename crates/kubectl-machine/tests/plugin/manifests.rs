//! The objects that tests create.

use serde_json::{Value, json};

const MACHINE_API: &str = "machine.sapcloud.io/v1alpha1";

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    merged(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }), body)
}

pub fn node(name: &str) -> Value {
    object("v1", "Node", name, json!({}))
}

/// With no grace period, an evicted pod needs no kubelet to go.
fn pod_template(node: &str) -> Value {
    let containers = json!([{ "name": "main", "image": "none" }]);
    let spec = json!({ "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": containers });
    json!({ "metadata": { "labels": { "app": "shop" } }, "spec": spec })
}

pub fn pod(name: &str, node: &str, patch: Value) -> Value {
    object("v1", "Pod", name, merged(pod_template(node), patch))
}

pub fn running(is_ready: bool) -> Value {
    let ready = json!({ "type": "Ready", "status": if is_ready { "True" } else { "False" } });
    json!({ "status": { "phase": "Running", "conditions": [ready] } })
}

pub fn deployment(name: &str, replicas: usize, node: &str) -> Value {
    let template = merged(pod_template(node), json!({ "metadata": { "labels": { "part": name } } }));
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": { "part": name } }, "template": template });
    object("apps/v1", "Deployment", name, json!({ "spec": spec }))
}

/// By default it selects every pod that is made here.
pub fn budget(name: &str, spec: Value) -> Value {
    let spec = merged(json!({ "selector": { "matchLabels": { "app": "shop" } } }), spec);
    object("policy/v1", "PodDisruptionBudget", name, json!({ "spec": spec }))
}

pub fn classes(namespace: &str) -> [Value; 3] {
    let body = json!({ "providerSpec": {}, "secretRef": { "name": "boot", "namespace": namespace } });
    let class = |name| object(MACHINE_API, "MachineClass", name, body.clone());
    [object("v1", "Secret", "boot", json!({ "stringData": { "userData": "boot" } })), class("small"), class("large")]
}

pub fn machine(name: &str, patch: Value) -> Value {
    let base = json!({ "spec": { "class": { "kind": "MachineClass", "name": "small" } } });
    object(MACHINE_API, "Machine", name, merged(base, patch))
}

/// A MachineDeployment or MachineSet named `pool`.
pub fn pool(kind: &str, replicas: usize, patch: Value) -> Value {
    let labels = json!({ "name": "pool" });
    let template = json!({ "metadata": { "labels": labels }, "spec": machine("", json!({}))["spec"] });
    let mut spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
    if kind == "MachineDeployment" {
        spec["strategy"] = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
    }
    object(MACHINE_API, kind, "pool", json!({ "spec": merged(spec, patch) }))
}

/// The arguments with which kubectl rolls `pool`.
pub const ROLL: &str = r#"patch mcd pool --type merge -p '{"spec":{"template":{"spec":{"class":{"name":"large"}}}}}'"#;
