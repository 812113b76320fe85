//! The order of a deletion: drain, fence, then free.

use std::time::Duration;

use mcm_api::keys::{annotation::VM_CONFIRMED_GONE, label::EXCLUDE_FROM_LOAD_BALANCERS};
use mcm_sandbox::cloud::{Call, Code, Fault};
use serde_json::{Value, json};

use crate::{
    objects::items,
    world::{World, merged, stays, until},
};

#[tokio::test]
async fn a_dead_nodes_pods_are_freed_only_once_its_vm_is_confirmed_gone() {
    let world = World::new().await;
    world.cloud.configure(|cloud| cloud.terminate_after = None);
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    let held = json!({ "metadata": { "finalizers": ["example.com/witness"] } });
    world.pod("db", vm.node_name(), merged(world.attach("data", &vm).await, held)).await;
    vm.stop_kubelet();
    vm.set_condition("Ready", "Unknown", Duration::from_mins(6)).await.unwrap();
    world.kube.delete("Machine", "m").await;
    world.says("m", "Waiting until it is gone").await;
    let is_all_there = async || {
        world.is_untouched("db").await && !world.kube.get("VolumeAttachment", &world.volume("data")).await.is_null()
    };
    stays("nothing is freed while the VM shuts down", is_all_there).await;

    vm.terminate();
    world.gone("Machine", "m").await;
    let pod = world.kube.get("Pod", "db").await;
    assert!(
        items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "DisruptionTarget" && it["status"] == "True"),
        "{pod}"
    );
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 0);
    assert_eq!(
        [world.kube.get("VolumeAttachment", &world.volume("data")).await, world.kube.get("Node", vm.node_name()).await],
        [Value::Null, Value::Null]
    );
}

#[tokio::test]
async fn a_role_that_cannot_mark_pods_does_not_hold_up_the_clean_up() {
    let mut world = World::new().await;
    world.forbid("patch", "pods/status").await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.pod("agent", vm.node_name(), world.owner("DaemonSet", "agent", 0).await).await;
    world.kube.delete("Machine", "m").await;
    world.gone("Machine", "m").await;
    assert_eq!(world.kube.get("Pod", "agent").await, Value::Null);
}

#[tokio::test]
async fn the_node_is_closed_first_and_critical_pods_and_volumes_wait_their_turn() {
    let world = World::new().await;
    let _controller = world.start(&["--machine-pv-reattach-timeout=0s"]);
    let vm = world.running("m", json!({})).await;
    world.pod("dns", vm.node_name(), json!({ "spec": { "priorityClassName": "system-cluster-critical" } })).await;
    for name in ["a", "b"] {
        world.pod(name, vm.node_name(), world.attach(name, &vm).await).await;
    }
    world.kube.delete("Machine", "m").await;
    world.gone("Pod", "a").await;
    let node = world.kube.get("Node", vm.node_name()).await;
    assert!(
        node["spec"]["unschedulable"] == true && node["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS].is_string()
    );
    assert!(
        items(&node["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == "Terminating" && it["reason"] == "ScaleDown")
    );
    stays("the others wait", async || world.is_untouched("b").await && world.is_untouched("dns").await).await;

    world.kube.delete("VolumeAttachment", &world.volume("a")).await;
    world.gone("Pod", "b").await;
    world.kube.delete("VolumeAttachment", &world.volume("b")).await;
    world.gone("Machine", "m").await;
    let evicted: Vec<_> = world.requests("create", "pods/eviction").into_iter().map(|it| it.object.name).collect();
    assert_eq!(evicted, ["a", "b", "dns"]);
}

#[tokio::test]
async fn a_timeout_that_is_shortened_mid_drain_deletes_pods_gracefully() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.pod("web", vm.node_name(), world.owner("ReplicaSet", "web", 1).await).await;
    world.budget("b", "web", json!({ "maxUnavailable": 0 }), 1).await;
    world.kube.delete("Machine", "m").await;
    world.says("m", "misconfigured").await;
    world.kube.patch("Machine", "m", json!({ "spec": { "drainTimeout": "1s" } })).await;
    world.gone("Machine", "m").await;
    let deletions = world.requests("delete", "pods");
    assert!(
        deletions.len() == 1
            && !deletions[0].is_force_deletion()
            && deletions[0].body["preconditions"]["uid"].is_string()
    );
}

#[tokio::test]
async fn a_pod_in_a_terminating_namespace_is_deleted() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    let doomed = world.kube.within(&world.plane.create_namespace("doomed").await.unwrap());
    let spec = json!({ "nodeName": vm.node_name(), "containers": [{ "name": "c", "image": "app" }] });
    doomed.create("Pod", "web", json!({ "spec": spec })).await;
    world.kube.delete("Namespace", &doomed.namespace).await;
    until("the namespace is closed", async || {
        doomed.try_create("ConfigMap", "", json!({ "metadata": { "generateName": "a" } })).await.is_err()
    })
    .await;
    world.kube.delete("Machine", "m").await;
    world.gone("Machine", "m").await;
    assert_eq!(world.requests("delete", "pods").iter().map(|it| it.is_force_deletion()).collect::<Vec<_>>(), [false]);
}

#[tokio::test]
async fn without_look_ups_the_list_confirms_and_without_a_list_the_delete_does() {
    let world = World::new().await;
    world.cloud.configure(|cloud| cloud.terminate_after = None);
    world.cloud.inject(Call::GetMachineStatus, Fault::unimplemented());
    let _controller = world.start(&[]);
    world.running("m", json!({})).await;
    world.kube.delete("Machine", "m").await;
    world.says("m", "Waiting until it is gone").await;
    world.cloud.inject(Call::ListMachines, Fault::unimplemented());
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_is_never_gone_but_an_operator_may_vouch() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.cloud.inject(Call::DeleteMachine, Fault::error(Code::NotFound, "no such VM"));
    let gateway = world.cloud.inject(Call::GetMachineStatus, Fault::gateway());
    world.kube.delete("Machine", "m").await;
    assert_eq!(world.says("m", "Cannot tell whether the VM is gone").await["lastOperation"]["state"], "Failed");
    until("it was asked again", async || gateway.hits() > 1).await;
    assert!(!world.kube.get("Node", vm.node_name()).await.is_null());
    world.kube.patch("Machine", "m", json!({ "metadata": { "annotations": { VM_CONFIRMED_GONE: "true" } } })).await;
    world.gone("Machine", "m").await;
}
