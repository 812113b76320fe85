//! The same work with no controller: a script blindly sends the writes that it cannot do without.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use mcm_sandbox::cloud::Launch;
use mcm_sandbox::wait_for;
use serde_json::{Value, json};

use super::{PATIENCE, Size, add_pods, for_all, report};
use crate::trial::rest::{MACHINES, NODES, SECRETS};
use crate::trial::{Rig, machine_spec};

/// How long it takes up, and down.
pub(super) async fn times(rig: &Rig, size: Size) -> Result<[Duration; 2]> {
    let names = || (0..size.machines).map(|number| format!("machine-{number}"));
    let began = Instant::now();
    for_all(names(), async |name| create(rig, &name).await).await?;
    let up = began.elapsed();
    report("up: seconds of the floor", up.as_secs_f64());
    add_pods(rig, size.pods_per_node).await?;

    let (began, pods) = (Instant::now(), Api::<Pod>::all(rig.rest.0.clone()));
    for_all(names(), async |name| delete(rig, &name, size.pods_per_node).await).await?;
    let are_gone = async || pods.list(&ListParams::default().limit(1)).await.is_ok_and(|pods| pods.items.is_empty());
    wait_for("all pods are gone", PATIENCE, are_gone).await?;
    let down = began.elapsed();
    report("down: seconds of the floor", down.as_secs_f64());
    Ok([up, down])
}

fn held(is_held: bool) -> Value {
    json!({ "finalizers": is_held.then_some(["example.com/held"]) })
}

async fn enter(rig: &Rig, name: &str, phase: &str) -> Result<()> {
    rig.rest
        .patch(MACHINES, &format!("{name}/status"), json!({ "status": { "currentStatus": { "phase": phase } } }))
        .await
}

async fn create(rig: &Rig, name: &str) -> Result<()> {
    // The VM comes first, so that its Node joins meanwhile and no wait pads the floor.
    let (rest, vm) = (&rig.rest, rig.cloud.launch(Launch::new(name, "a")));
    rest.create(MACHINES, name, json!({ "metadata": held(true), "spec": machine_spec("a") })).await?;
    rest.create(SECRETS, name, json!({ "stringData": { "token": name } })).await?;
    let identity = json!({ "metadata": { "labels": { "node": name } }, "spec": { "providerID": vm.provider_id() } });
    rest.patch(MACHINES, name, identity).await?;
    enter(rig, name, "Pending").await?;
    wait_for("the Node joins", PATIENCE, async || rest.patch(NODES, name, json!({ "metadata": held(true) })).await)
        .await?;
    enter(rig, name, "Running").await?;
    rest.delete(SECRETS, name).await
}

async fn delete(rig: &Rig, name: &str, pods: usize) -> Result<()> {
    let rest = &rig.rest;
    rest.delete(MACHINES, name).await?;
    enter(rig, name, "Terminating").await?;
    let conditions = json!([{ "type": "Terminating", "status": "True" }]);
    rest.patch(NODES, &format!("{name}/status"), json!({ "status": { "conditions": conditions } })).await?;
    rest.patch(NODES, name, json!({ "spec": { "unschedulable": true } })).await?;
    for index in 0..pods {
        rest.evict(&format!("{name}-{index}")).await?;
    }
    rest.patch(NODES, name, json!({ "metadata": held(false) })).await?;
    rest.delete(NODES, name).await?;
    rest.patch(MACHINES, name, json!({ "metadata": held(false) })).await
}
