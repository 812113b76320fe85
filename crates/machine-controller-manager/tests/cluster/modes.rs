//! In-place updates, preservation, and no target cluster.

use std::time::Duration;

use mcm_api::keys::{
    annotation::{PRESERVE, UPDATE_FAILED_REASON},
    label::{UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
};
use mcm_sandbox::{Cloud, cloud::Vm};
use serde_json::{Value, json};

use crate::{
    objects::{items, text},
    world::{World, stays, until},
};

/// A pool of two whose template has changed, and whose Nodes wait to be selected.
async fn manual(world: &World<'_>, template: Value) -> Vec<Vm> {
    let update = json!({ "maxSurge": 0, "maxUnavailable": 1, "orchestrationType": "Manual" });
    let strategy = json!({ "type": "InPlaceUpdate", "rollingUpdate": null, "inPlaceUpdate": update });
    world.pool("MachineDeployment", 2, json!({ "strategy": strategy, "template": { "spec": template } })).await;
    world.settles(2, "small").await;
    world.roll("large").await;
    for vm in world.cloud.vms() {
        announced(world, &vm, "CandidateForUpdate").await;
    }
    world.cloud.vms()
}

async fn announced(world: &World<'_>, vm: &Vm, reason: &str) -> Value {
    world
        .becomes("Node", vm.node_name(), reason, |node| {
            items(&node["status"]["conditions"]).iter().any(|it| it["reason"] == reason)
        })
        .await
}

async fn label(world: &World<'_>, vm: &Vm, key: &str, value: &str) {
    world.kube.patch("Node", vm.node_name(), json!({ "metadata": { "labels": { key: value } } })).await;
}

async fn sizes_become(world: &World<'_>, small: i32, large: i32) {
    until("the sets have their sizes", async || {
        let sets = world.kube.list("MachineSet").await;
        let size = |class: &str| {
            sets.iter()
                .find(|set| set["spec"]["template"]["spec"]["class"]["name"] == class)
                .map(|set| set["spec"]["replicas"].clone())
        };
        [size("small"), size("large")] == [Some(json!(small)), Some(json!(large))]
    })
    .await;
}

#[tokio::test]
async fn a_manual_update_moves_the_selected_machine_and_leaves_a_users_cordon() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vms = manual(&world, json!({})).await;
    world.pod("web", vms[0].node_name(), json!({})).await;
    world.kube.patch("Node", vms[1].node_name(), json!({ "spec": { "unschedulable": true } })).await;
    for (index, vm) in vms.iter().enumerate() {
        label(&world, vm, UPDATE_SELECTED, "true").await;
        assert_eq!(announced(&world, vm, "ReadyForUpdate").await["spec"]["unschedulable"], true);
        label(&world, vm, UPDATE_RESULT, "successful").await;
        let node = world
            .becomes("Node", vm.node_name(), "is done", |node| node["metadata"]["labels"][UPDATE_CANDIDATE].is_null())
            .await;
        assert_eq!(node["spec"]["unschedulable"] == true, index == 1);
        sizes_become(&world, 1 - index as i32, 1 + index as i32).await;
    }
    world.settles(2, "small").await;
    assert_eq!((world.cloud.vms().len(), world.kube.get("Pod", "web").await), (2, Value::Null));
}

#[tokio::test]
async fn updates_that_fail_or_time_out_say_so_and_are_replaced_in_turn() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vms = manual(&world, json!({})).await;
    for vm in &vms {
        label(&world, vm, UPDATE_SELECTED, "true").await;
        announced(&world, vm, "ReadyForUpdate").await;
    }
    let failure =
        json!({ "labels": { UPDATE_RESULT: "failed" }, "annotations": { UPDATE_FAILED_REASON: "disk full" } });
    world.kube.patch("Node", vms[0].node_name(), json!({ "metadata": failure })).await;
    world.says(vms[0].machine(), "failed to update dependencies: disk full").await;

    let old_set =
        text(&world.kube.get("Machine", vms[1].machine()).await["metadata"]["ownerReferences"][0]["name"]).to_owned();
    let set = async |spec| {
        world.kube.patch("MachineSet", &old_set, json!({ "spec": { "template": { "spec": spec } } })).await
    };
    set(json!({ "inPlaceUpdateTimeout": "1s" })).await;
    assert_eq!(
        world.says(vms[1].machine(), "failed to in-place update in 1s").await["currentStatus"]["phase"],
        "InPlaceUpdateFailed"
    );
    set(json!({ "healthTimeout": "1s" })).await;
    world.settles(2, "large").await;
    assert_eq!(world.cloud.vms().len(), 4);
    let last_to_go = vms.iter().filter_map(|vm| vm.terminated_at()).max().unwrap();
    assert!(world.cloud.vms()[2].created_at() < last_to_go, "both went before either was replaced");
}

#[tokio::test]
async fn a_failed_machine_is_preserved_automatically_drained_and_replaced_on_expiry() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let template = json!({ "spec": { "healthTimeout": "1s", "machinePreserveTimeout": "6s" } });
    world.pool("MachineDeployment", 1, json!({ "autoPreserveFailedMachineMax": 1, "template": template })).await;
    let name = &world.settles(1, "small").await[0];
    let vm = world.vm(name);
    world.pod("web", vm.node_name(), json!({})).await;
    vm.set_condition("KernelDeadlock", "True", Duration::ZERO).await.unwrap();
    let node = announced(&world, &vm, "Preserved by MCM.").await;
    assert!(
        node["spec"]["unschedulable"].is_null()
            && node["spec"]["taints"][0]["key"] == "node.machine.sapcloud.io/preserved"
    );
    let machine = world.kube.get("Machine", name).await;
    assert_eq!(machine["metadata"]["annotations"][PRESERVE], "auto-preserved");
    world.gone("Pod", "web").await;

    world.gone("Machine", name).await;
    let expiry: jiff::Timestamp = text(&machine["status"]["currentStatus"]["preserveExpiryTime"]).parse().unwrap();
    assert!(vm.terminated_at().unwrap() >= expiry && world.requests("delete", "pods").is_empty());
    world.settles(1, "small").await;
}

#[tokio::test]
async fn a_machine_that_its_node_asks_to_preserve_is_kept_and_recovers() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    world.pool("MachineSet", 1, json!({ "template": { "spec": { "healthTimeout": "1s" } } })).await;
    let name = &world.settles(1, "small").await[0];
    let vm = world.vm(name);
    let wish = json!({ "metadata": { "annotations": { PRESERVE: "when-failed" } }, "spec": { "unschedulable": true } });
    world.kube.patch("Node", vm.node_name(), wish).await;
    vm.set_condition("Ready", "False", Duration::ZERO).await.unwrap();
    world.says(name, "Preserved until").await;
    stays("it is kept", async || world.cloud.live_vms().len() == 1 && vm.is_alive()).await;
    vm.set_condition("Ready", "True", Duration::ZERO).await.unwrap();
    announced(&world, &vm, "Preservation stopped.").await;
    let node =
        world.becomes("Node", vm.node_name(), "is untainted", |node| items(&node["spec"]["taints"]).is_empty()).await;
    assert_eq!(node["spec"]["unschedulable"], true);
}

#[tokio::test]
async fn with_no_target_cluster_a_pool_rolls_to_available_machines() {
    let world = World { cloud: Cloud::without_cluster().await.unwrap(), ..World::new().await };
    let _controller = world.start(&["--target-kubeconfig=none"]);
    world.pool("MachineDeployment", 1, json!({})).await;
    let first = until("a VM is made", async || world.cloud.vms().pop()).await;
    let machine = world.reaches(first.machine(), "Available").await;
    assert!(
        items(&machine["status"]["addresses"]).contains(&json!({ "type": "Hostname", "address": first.node_name() }))
    );
    assert!(first.user_data().starts_with("<<BOOTSTRAP_TOKEN>>") && machine["metadata"]["labels"]["node"].is_null());
    world.roll("large").await;
    world.gone("Machine", first.machine()).await;
    assert!(world.identity.requests().unwrap().iter().all(|it| !["nodes", "pods"].contains(&&*it.object.resource)));
}
