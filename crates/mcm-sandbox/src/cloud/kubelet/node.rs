//! A kubelet's Node and Lease.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::has_code;
use crate::Result;
use crate::cloud::Vm;

const ZONE: &str = "zone-a";

/// Creates the Node or, if it exists, reports it healthy.
pub(super) async fn register(client: &Client, vm: &Vm, taints: &[Taint]) -> Result<()> {
    let instance = vm.provider_id().rsplit('/').next().unwrap_or_default();
    let size = json!({ "cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110" });
    let node: Node = serde_json::from_value(json!({
        "metadata": {
            "name": vm.node_name(),
            "labels": { "kubernetes.io/hostname": vm.node_name(), "kubernetes.io/os": "linux" },
        },
        "spec": { "providerID": format!("sandbox:///{ZONE}/{instance}"), "taints": taints },
        "status": { "conditions": healthy_conditions(), "capacity": size, "allocatable": size },
    }))?;
    match Api::all(client.clone()).create(&PostParams::default(), &node).await {
        Err(error) if has_code(&error, &[409]) => patch_conditions(client, vm, &healthy_conditions()).await,
        created => Ok(created.map(drop)?),
    }
}

/// Renews the Lease for ever, if there is an interval.
pub(super) async fn send_heartbeats(client: &Client, vm: &Vm, interval: Option<Duration>) -> Result<()> {
    let Some(interval) = interval else { return Ok(()) };
    loop {
        // Without a Node there is no heartbeat: only a kubelet that starts registers one.
        if let Some(node) = Api::<Node>::all(client.clone()).get_opt(vm.node_name()).await? {
            renew_lease(client, vm, &node).await?;
            // After one late heartbeat the Node would otherwise stay Unknown.
            if is_given_up_on(&node) {
                patch_conditions(client, vm, &healthy_conditions()).await?;
            }
        }
        tokio::time::sleep(interval).await;
    }
}

pub(in crate::cloud) async fn set_condition(
    client: &Client,
    vm: &Vm,
    kind: &str,
    status: &str,
    since: Timestamp,
) -> Result<()> {
    patch_conditions(client, vm, &[condition(kind, status, since)]).await
}

async fn renew_lease(client: &Client, vm: &Vm, node: &Node) -> Result<()> {
    let name = vm.node_name();
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid });
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": name, "ownerReferences": [owner] },
        "spec": { "holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now()) },
    });
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    leases.patch(name, &PatchParams::apply("kubelet").force(), &Patch::Apply(lease)).await?;
    Ok(())
}

fn is_given_up_on(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown")
}

/// Conditions merge by type, so those of other writers stay.
async fn patch_conditions(client: &Client, vm: &Vm, conditions: &[Value]) -> Result<()> {
    let patch = Patch::Strategic(json!({ "status": { "conditions": conditions } }));
    Api::<Node>::all(client.clone()).patch_status(vm.node_name(), &PatchParams::default(), &patch).await?;
    Ok(())
}

fn healthy_conditions() -> [Value; 4] {
    [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")]
        .map(|(kind, status)| condition(kind, status, Timestamp::now()))
}

fn condition(kind: &str, status: &str, since: Timestamp) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": "Simulated",
        "message": format!("{kind} is {status}"),
        "lastHeartbeatTime": Time(Timestamp::now()),
        "lastTransitionTime": Time(since),
    })
}
