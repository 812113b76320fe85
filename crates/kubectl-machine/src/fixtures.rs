//! Small objects for tests, and pages to compare.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{Machine, MachinePolicy, Metadata, keys::annotation::CANARY};
use mcm_core::{
    kit::{Observed, ParseErrors},
    view::{Node, Pdb, Pod},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    output::{Look, Page, Report},
    reference::Reference,
};

pub use crate::fleet::Fleet;

/// So many seconds from now.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_767_268_800 + seconds).unwrap()
}

pub fn narrow() -> Look {
    Look { width: Some(80), is_coloured: false, is_wide: false, has_headers: true, now: at(0) }
}

pub fn wide() -> Look {
    Look { width: None, is_wide: true, ..narrow() }
}

/// The page. No line but a command may be wider than the terminal.
pub fn shown(report: &impl Report, look: Look) -> String {
    let page = Page::of(report, look);
    for line in page.lines().filter(|line| !line.contains("kubectl")) {
        assert!(textwrap::core::display_width(line) <= look.width.unwrap_or(usize::MAX), "too wide: {line}");
    }
    page
}

pub fn merged<T: DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    serde_json::from_value(base).unwrap()
}

/// An object's UID is its name.
pub fn metadata(namespace: &str, name: &str, owner: Option<(&str, &str)>) -> Value {
    let owner = owner
        .map(|(kind, name)| json!({ "apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true }));
    let owners = Vec::from_iter(owner);
    json!({ "namespace": namespace, "name": name, "uid": name, "creationTimestamp": at(-600), "ownerReferences": owners })
}

/// A Machine that has been in this phase for a minute.
pub fn machine(name: &str, set: Option<&str>, phase: &str, patch: Value) -> Machine {
    let mut base = json!({
        "metadata": metadata("default", name, set.map(|set| ("MachineSet", set))),
        "spec": { "class": { "name": "small" }, "providerID": format!("cloud:///{name}") },
        "status": { "currentStatus": { "phase": phase, "lastUpdateTime": at(-60) } },
    });
    base["metadata"]["labels"] = json!({ "name": "pool", "node": format!("node-{name}") });
    merged(base, patch)
}

pub fn node(name: &str, patch: Value) -> Node {
    merged(
        json!({ "metadata": { "name": name }, "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }),
        patch,
    )
}

/// A ready pod of the StatefulSet that its name starts with.
pub fn pod(name: &str, node: &str, patch: Value) -> Arc<Pod> {
    let app = name.split('-').next().unwrap();
    let mut base = json!({
        "metadata": metadata("shop", name, Some(("StatefulSet", app))),
        "spec": { "nodeName": node },
        "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] },
    });
    base["metadata"]["labels"] = json!({ "app": app });
    Arc::new(merged(base, patch))
}

/// A budget over all the pods of `app`, which are healthy.
pub fn budget(name: &str, app: &str, least: i32, pods: i32) -> Arc<Pdb> {
    let status = json!({ "expectedPods": pods, "currentHealthy": pods, "desiredHealthy": least, "disruptionsAllowed": pods - least });
    let spec = json!({ "minAvailable": least, "selector": { "matchLabels": { "app": app } } });
    Arc::new(merged(json!({ "metadata": metadata("shop", name, None), "spec": spec, "status": status }), json!({})))
}

/// A Machine whose drain a budget holds, as upstream reports it.
pub fn stuck_machine() -> Machine {
    let description = "Drain failed due to - error while evicting pod \"db-0\": pod disruption budget shop/db is \
                       misconfigured and requires zero voluntary evictions. Will retry in next sync. Initiate node drain";
    let status = json!({ "lastOperation": { "type": "Delete", "state": "Failed", "description": description } });
    let patch = json!({ "metadata": { "deletionTimestamp": at(-300) }, "status": status });
    machine("pool-old-c", Some("pool-old"), "Terminating", patch)
}

/// The deployment `pool` in the middle of its third revision, and some Machines that stand alone.
pub fn troubled_fleet() -> Fleet {
    let template = |class| json!({ "metadata": { "labels": { "name": "pool" } }, "spec": { "class": { "kind": "MachineClass", "name": class } } });
    let selector = json!({ "matchLabels": { "name": "pool" } });
    let set = |name, class, replicas, revision: &str| {
        let base = json!({
            "metadata": metadata("default", name, Some(("MachineDeployment", "pool"))),
            "spec": { "replicas": replicas, "selector": selector, "template": template(class) },
        });
        merged(base, json!({ "metadata": { "annotations": { "deployment.kubernetes.io/revision": revision } } }))
    };
    let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
    let spec = json!({ "replicas": 3, "selector": selector, "strategy": strategy, "template": template("large") });
    let large = json!({ "spec": { "class": { "name": "large" } } });
    let preserved = json!({ "status": { "currentStatus": { "preserveExpiryTime": at(86_400) } } });
    let no_node = json!({ "metadata": { "labels": null } });
    let mut errors = ParseErrors::default();
    let garbled =
        Observed::unreadable(merged(metadata("default", "garbled", None), json!({})), "invalid type: \x1b[2Jmap");
    Fleet {
        namespace: Some("default".into()),
        deployments: vec![merged(json!({ "metadata": metadata("default", "pool", None), "spec": spec }), json!({}))],
        sets: vec![
            set("pool-first", "tiny", 0, "1"),
            set("pool-new", "large", 2, "3"),
            set("pool-old", "small", 1, "2"),
        ],
        machines: vec![
            machine("bastion", None, "Available", no_node),
            Machine::clone(&errors.note(&garbled)),
            machine("patched", None, "InPlaceUpdating", json!({})),
            machine("pool-new-a", Some("pool-new"), "Running", large.clone()),
            machine("pool-new-b", Some("pool-new"), "Pending", large),
            stuck_machine(),
            machine("pool-old-d", Some("pool-old"), "Failed", preserved),
        ],
        errors,
    }
}

/// A policy over every pool.
pub fn policy(name: &str, spec: Value) -> Observed<MachinePolicy> {
    let base = json!({ "metadata": metadata("default", name, None), "spec": { "selector": {} } });
    merged::<MachinePolicy>(base, json!({ "spec": spec })).into()
}

/// The deployment `pool` with three Machines of its second revision, and the canary of its third in this state.
pub fn with_canary(state: Value) -> Fleet {
    let machines = ["a", "b", "c"].map(|name| machine(name, Some("pool-old"), "Running", json!({})));
    let mut fleet = Fleet { machines: machines.into(), ..troubled_fleet() };
    (fleet.sets[1].spec.replicas, fleet.sets[2].spec.replicas) = (0, 3);
    let canary: Value = merged(json!({ "previous": "pool-old", "revision": 3 }), state);
    fleet.sets[1].set_annotation(CANARY, Some(&canary.to_string()));
    fleet
}

pub fn pool() -> Reference {
    Reference::new(None, "pool")
}

/// The same deployment once its rollout is complete.
pub fn rolled_out() -> Fleet {
    let machines = ["a", "b", "c"].map(|name| machine(name, Some("pool-new"), "Running", json!({})));
    Fleet { machines: machines.into(), ..troubled_fleet() }
}

/// The same while the cloud has no room for two of its Machines, under CRDs that keep only the error's code.
pub fn starved_fleet() -> Fleet {
    let operation = json!({
        "type": "Create", "state": "Failed", "errorCode": "ResourceExhausted", "description": "The zone is full.",
    });
    let patch = json!({ "metadata": { "labels": { "node": null } }, "spec": { "providerID": null }, "status": { "lastOperation": operation } });
    let mut fleet = rolled_out();
    fleet
        .machines
        .splice(..2, ["a", "b"].map(|name| machine(name, Some("pool-new"), "CrashLoopBackOff", patch.clone())));
    (fleet.sets[1].spec.replicas, fleet.sets[2].spec.replicas) = (3, 0);
    fleet
}
