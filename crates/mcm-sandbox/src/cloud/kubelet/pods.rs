//! A kubelet's pods.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{has_code, persist};
use crate::Result;
use crate::cloud::{Behavior, Vm};

/// Starts and stops the pods that are bound to the VM's Node, until a request fails.
pub(super) async fn tend(client: &Client, vm: &Vm, behavior: &Behavior) -> Result<()> {
    let on_this_node = watcher::Config::default().fields(&format!("spec.nodeName={}", vm.node_name()));
    let mut pods = pin!(watcher(Api::<Pod>::all(client.clone()), on_this_node).applied_objects());
    let mut told_to_stop = HashSet::new();
    let mut stopping = FuturesUnordered::new();
    loop {
        let pod = tokio::select! {
            Some(()) = stopping.next() => continue,
            Some(pod) = pods.next() => pod?,
        };
        if pod.metadata.deletion_timestamp.is_none() {
            if behavior.run_pods {
                report_running(client, &pod).await?;
            }
        } else if let Some(delay) = behavior.stop_pods_after
            && told_to_stop.insert(pod.uid())
        {
            stopping.push(stop(client, vm, pod, delay));
        }
    }
}

async fn report_running(client: &Client, pod: &Pod) -> Result<()> {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let ready = gates.all(|gate| is_true(pod, &gate.condition_type));
    let has_finished = matches!(phase, Some("Succeeded" | "Failed"));
    let is_reported = phase == Some("Running") && is_true(pod, "Ready") == ready;
    if has_finished || is_reported {
        return Ok(());
    }

    let now = Time(Timestamp::now());
    let readiness = if ready { "True" } else { "False" };
    let containers: Vec<_> = (pod.spec.iter().flat_map(|spec| &spec.containers))
        .map(|container| json!({ "name": container.name, "ready": true, "state": { "running": { "startedAt": now } } }))
        .collect();
    let patch = Patch::Strategic(json!({
        "metadata": { "resourceVersion": pod.resource_version() },
        "status": {
            "phase": "Running",
            "conditions": [{ "type": "Ready", "status": readiness, "lastTransitionTime": now }],
            "containerStatuses": containers,
        },
    }));
    unless_superseded(api_of(client, pod).patch_status(&pod.name_any(), &PatchParams::default(), &patch).await)
}

async fn stop(client: &Client, vm: &Vm, pod: Pod, delay: Duration) {
    tokio::time::sleep(delay).await;
    let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(this_pod);
    persist(vm, || async { unless_superseded(api_of(client, &pod).delete(&pod.name_any(), &params).await) }).await;
}

/// A pod that has changed or gone meanwhile is no failure: the watch brings whatever comes next.
fn unless_superseded<T>(written: kube::Result<T>) -> Result<()> {
    match written {
        Err(error) if !has_code(&error, &[404, 409]) => Err(error.into()),
        _ => Ok(()),
    }
}

fn is_true(pod: &Pod, kind: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}

fn api_of(client: &Client, pod: &Pod) -> Api<Pod> {
    Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default())
}
