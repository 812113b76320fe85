//! Small objects for tests, and a way to vary them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    policy::Policy,
    view::{Attachment, Node, Pdb, Pod},
};

/// So many seconds into the test.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + seconds).unwrap()
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn merged<T: DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    parse(base)
}

/// A copy of the object with a JSON merge patch applied.
pub fn with<T: Serialize + DeserializeOwned>(object: &T, patch: Value) -> T {
    merged(serde_json::to_value(object).unwrap(), patch)
}

/// A Machine as its user wrote it, created at 0.
pub fn machine() -> mcm_api::Machine {
    parse(json!({
        "metadata": { "name": "m", "namespace": "ns", "uid": "m-uid", "creationTimestamp": at(0) },
        "spec": { "class": { "kind": "MachineClass", "name": "small" } },
    }))
}

pub fn condition(kind: &str, status: &str, since: i64) -> Value {
    json!({ "type": kind, "status": status, "lastTransitionTime": at(since) })
}

/// A Ready Node as its kubelet registered it.
pub fn node() -> Node {
    parse(json!({
        "metadata": { "name": "n", "uid": "n-uid", "creationTimestamp": at(0) },
        "spec": { "providerID": "cloud:///zone/vm" },
        "status": { "conditions": [condition("Ready", "True", 0)] },
    }))
}

/// A ready pod of the ReplicaSet `web`, on the Node.
pub fn pod(name: &str, patch: Value) -> Arc<Pod> {
    let owner =
        json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "rs", "controller": true });
    let base = json!({
        "metadata": { "name": name, "namespace": "app", "uid": name, "labels": { "app": "web" }, "ownerReferences": [owner] },
        "spec": { "nodeName": "n" },
        "status": { "phase": "Running", "conditions": [condition("Ready", "True", 0)] },
    });
    Arc::new(merged(base, patch))
}

/// The patch for a pod that was asked to stop at `since`, with 30 s of grace.
pub fn stopping(since: i64) -> Value {
    json!({ "metadata": { "deletionTimestamp": at(since + 30), "deletionGracePeriodSeconds": 30 } })
}

/// A budget over the pods of `web`, with the counts expected, desired, healthy and allowed.
pub fn budget(name: &str, spec: Value, [expected, desired, healthy, allowed]: [i32; 4], patch: Value) -> Arc<Pdb> {
    let mut base = json!({
        "metadata": { "name": name, "namespace": "app", "generation": 1 },
        "spec": spec,
        "status": {
            "observedGeneration": 1,
            "expectedPods": expected,
            "desiredHealthy": desired,
            "currentHealthy": healthy,
            "disruptionsAllowed": allowed,
        },
    });
    base["spec"]["selector"] = json!({ "matchLabels": { "app": "web" } });
    Arc::new(merged(base, patch))
}

pub fn attachment(volume: &str, node: &str) -> Arc<Attachment> {
    Arc::new(parse(json!({
        "metadata": { "name": format!("{volume}-{node}"), "uid": format!("{volume}-{node}") },
        "spec": { "nodeName": node, "source": { "persistentVolumeName": volume } },
        "status": { "attached": true },
    })))
}

/// A policy that selects every pool, unless its spec says otherwise.
pub fn policy(name: &str, spec: Value) -> Policy {
    let base = json!({ "metadata": { "name": name }, "spec": { "selector": {} } });
    Policy::new(&merged::<mcm_api::MachinePolicy>(base, json!({ "spec": spec })).into())
}

/// What a policy with this `spec.drain` comes to.
pub fn drain_rules(drain: Value) -> crate::drain::Rules {
    let policies = [policy("p", json!({ "drain": drain }))];
    crate::policy::Terms::of(&mcm_api::MachineDeployment::default(), &policies).unwrap().drain_rules()
}
