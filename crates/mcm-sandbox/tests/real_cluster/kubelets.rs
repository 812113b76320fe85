//! What the cluster sees of the cloud's VMs.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, Taint};
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use mcm_sandbox::cloud::{Behavior, Launch, Vm};
use mcm_sandbox::{Cloud, holds_for, wait_for};
use serde_json::{from_value, json};

use crate::{PATIENCE, plane};

async fn joined_vm(behavior: impl FnOnce(&mut Behavior)) -> (Cloud, Vm) {
    let cloud = Cloud::start(plane().await.client().unwrap()).await.unwrap();
    cloud.configure(behavior);
    let vm = cloud.launch(Launch::new("a", "small"));
    wait_for("the Node registers", PATIENCE, async || node(&vm).await).await.unwrap();
    (cloud, vm)
}

async fn node(vm: &Vm) -> kube::Result<Node> {
    Api::all(plane().await.client().unwrap()).get(vm.node_name()).await
}

async fn readiness(vm: &Vm) -> NodeCondition {
    let conditions = node(vm).await.unwrap().status.unwrap().conditions.unwrap();
    conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap()
}

#[tokio::test]
async fn a_vm_registers_a_ready_node_with_its_taints() {
    let taints = vec![Taint { key: "booting".into(), effect: "NoSchedule".into(), ..Taint::default() }];
    let (_cloud, vm) = joined_vm(|behavior| behavior.join_taints = taints.clone()).await;

    let spec = node(&vm).await.unwrap().spec.unwrap();
    assert_eq!(spec.taints, Some(taints));
    assert!(mcm_api::same_vm(&spec.provider_id.unwrap(), vm.provider_id()));
    assert_eq!(readiness(&vm).await.status, "True");
}

#[tokio::test]
async fn a_kubelet_that_comes_back_reports_its_node_healthy() {
    let (_cloud, vm) = joined_vm(|_| {}).await;
    vm.stop_kubelet();
    vm.set_condition("Ready", "Unknown", Duration::from_secs(600)).await.unwrap();
    let silent = readiness(&vm).await;
    assert_eq!(silent.status, "Unknown");
    assert!(silent.last_transition_time.unwrap().0 < vm.created_at());

    vm.start_kubelet();
    wait_for("the Node is Ready", PATIENCE, async || readiness(&vm).await.status == "True").await.unwrap();
}

#[tokio::test]
async fn heartbeats_renew_the_lease() {
    let (_cloud, vm) = joined_vm(|behavior| behavior.heartbeat = Some(Duration::from_millis(100))).await;
    let leases = Api::<Lease>::namespaced(plane().await.client().unwrap(), "kube-node-lease");
    let renewed = async || leases.get_opt(vm.node_name()).await.unwrap()?.spec?.renew_time;

    let first = wait_for("there is a Lease", PATIENCE, renewed).await.unwrap();
    wait_for("it is renewed", PATIENCE, async || renewed().await > Some(first.clone())).await.unwrap();
}

#[tokio::test]
async fn a_scheduled_pod_runs_and_stops_only_when_its_kubelet_says_so() {
    let (cloud, vm) = joined_vm(|behavior| (behavior.run_pods, behavior.stop_pods_after) = (true, None)).await;
    let plane = plane().await;
    let pods = Api::<Pod>::namespaced(plane.client().unwrap(), &plane.create_namespace("pods").await.unwrap());
    let spec = json!({
        "nodeSelector": { "kubernetes.io/hostname": vm.node_name() },
        "containers": [{ "name": "app", "image": "app" }],
    });
    let pod = from_value(json!({ "metadata": { "name": "a" }, "spec": spec })).unwrap();
    pods.create(&PostParams::default(), &pod).await.unwrap();
    let phase = async || pods.get_opt("a").await.unwrap()?.status?.phase;
    wait_for("the pod runs", PATIENCE, async || phase().await.as_deref() == Some("Running")).await.unwrap();
    let containers = pods.get("a").await.unwrap().status.unwrap().container_statuses.unwrap();
    assert!(matches!(&containers[..], [app] if app.ready), "{containers:?}");

    pods.delete("a", &DeleteParams::default()).await.unwrap();
    holds_for("the pod is stuck", Duration::from_millis(500), phase).await.unwrap();

    cloud.configure(|behavior| behavior.stop_pods_after = Some(Duration::ZERO));
    wait_for("the pod is gone", PATIENCE, async || phase().await.is_none()).await.unwrap();
}
