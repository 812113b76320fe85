//! Outages, orphans, overshoot, and objects that upstream left half done.

use std::time::Duration;

use mcm_api::keys::finalizer;
use mcm_sandbox::{
    Link,
    cloud::{Call, Launch, ListScope},
};
use serde_json::{Value, json};

use crate::world::{World, phase_of, stays, until};

async fn phases(world: &World<'_>) -> Vec<String> {
    world.kube.list("Machine").await.iter().map(|machine| phase_of(machine).to_owned()).collect()
}

#[tokio::test]
async fn an_outage_holds_repairs_and_then_they_go_one_at_a_time() {
    let world = World::new().await;
    let _controller = world.start(&["--machine-safety-outage-hold=8s"]);
    world.pool("MachineDeployment", 3, json!({ "template": { "spec": { "healthTimeout": "1h" } } })).await;
    let names = world.settles(3, "small").await;
    for vm in world.cloud.vms() {
        vm.set_condition("Ready", "Unknown", Duration::ZERO).await.unwrap();
    }
    world.says(&names[0], "repairs hold until").await;
    world.event(&names[0], "RepairHeld").await;
    world.cloud.configure(|cloud| cloud.join_after = None);
    world
        .kube
        .patch("MachineDeployment", "pool", json!({ "spec": { "template": { "spec": { "healthTimeout": "1s" } } } }))
        .await;

    let replacement = until("one is replaced", async || world.cloud.vms().get(3).cloned()).await;
    stays("the others wait for it", async || {
        phases(&world).await.iter().filter(|phase| *phase == "Unknown").count() == 2
    })
    .await;
    let first_born = world.cloud.vms()[..3].iter().map(|vm| vm.created_at()).max().unwrap();
    assert!(replacement.created_at() >= first_born + Duration::from_secs(7));
    world.cloud.configure(|cloud| cloud.join_after = Some(Duration::ZERO));
    replacement.start_kubelet();
    world.settles(3, "small").await;
    assert_eq!(world.cloud.vms().len(), 6);
}

#[tokio::test]
async fn a_machine_is_not_given_up_on_what_was_seen_before_the_link_was_cut() {
    let world = World::new().await;
    let link = Link::to(world.plane.port()).await.unwrap();
    let _controller =
        world.controller(&[]).target_kubeconfig(world.identity.kubeconfig_through(&link).unwrap()).start().unwrap();
    let vm = world.running("m", json!({})).await;
    vm.set_condition("Ready", "Unknown", Duration::ZERO).await.unwrap();
    world.reaches("m", "Unknown").await;
    link.cut();
    world.says("m", "out of sight").await;
    vm.set_condition("Ready", "True", Duration::ZERO).await.unwrap();
    world.kube.patch("Machine", "m", json!({ "spec": { "healthTimeout": "0s" } })).await;
    stays("it stays Unknown", async || phases(&world).await == ["Unknown"]).await;
    link.heal();
    world.reaches("m", "Running").await;
}

#[tokio::test]
async fn an_orphan_is_deleted_once_although_every_class_lists_it_and_one_that_serves_is_kept() {
    let world = World::new().await;
    world.cloud.configure(|cloud| cloud.list_scope = ListScope::AllClasses);
    world.class("large").await;
    let _controller = world.start(&["--machine-safety-orphan-vms-period=1s"]);
    world.running("owned", json!({})).await;
    let serving = world.cloud.launch(Launch::new("forgotten", "small"));
    serving.start_kubelet();
    assert!(world.event("large", "OrphanKept").await.contains(serving.provider_id()));
    world.cloud.configure(|cloud| cloud.join_after = None);
    let stray = world.cloud.launch(Launch::new("owned", "small"));
    until("the second VM of that name is deleted", async || !stray.is_alive()).await;
    assert_eq!((world.cloud.live_vms().len(), world.cloud.calls_to(Call::DeleteMachine).len()), (2, 1));
}

#[tokio::test]
async fn a_set_whose_machines_pile_up_is_frozen_until_they_go() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let hook = |value| json!({ "metadata": { "annotations": { "pre-drain.hook.machine.sapcloud.io/x": value } } });
    world.pool("MachineDeployment", 1, json!({ "template": hook(json!("")) })).await;
    for made in 0..4 {
        let vm = until("the next VM is made", async || world.cloud.vms().get(made).cloned()).await;
        world.kube.delete("Machine", vm.machine()).await;
    }
    let is_frozen = |pool: &Value| {
        pool["metadata"]["labels"]["freeze"] == "True"
            && pool["status"].to_string().contains("OverShootingReplicaCount")
    };
    world.becomes("MachineDeployment", "pool", "is frozen", is_frozen).await;
    stays("no fifth is made", async || world.kube.list("Machine").await.len() == 4).await;
    world.kube.patch("Machine", world.cloud.vms()[0].machine(), hook(Value::Null)).await;
    until("the fifth is made", async || world.cloud.vms().len() == 5).await;
}

#[tokio::test]
async fn a_deletion_that_upstream_began_is_finished_from_any_step() {
    let world = World::new().await;
    let markers = [
        ("Deleting machine from cloud provider", true),
        ("Set machine status to termination. Now, getting VM Status", true),
        ("Initiate node drain", true),
        ("Force Drain successful. Delete Volume Attachments", true),
        ("Drain successful. Initiate VM deletion", true),
        ("VM deletion was successful. Initiate node object deletion", false),
        ("Initiate machine object finalizer removal", false),
    ];
    for (number, (description, has_vm)) in markers.into_iter().enumerate() {
        let name = &format!("machine-{number}");
        let vm = world.cloud.launch(Launch::new(name, "small"));
        vm.start_kubelet();
        world.becomes("Node", vm.node_name(), "exists", Value::is_object).await;
        world.pod(name, vm.node_name(), json!({})).await;
        let metadata = json!({ "finalizers": [finalizer::MANAGER], "labels": { "node": vm.node_name() } });
        world.machine(name, json!({ "metadata": metadata, "spec": { "providerID": vm.provider_id() } })).await;
        let status = json!({ "currentStatus": { "phase": "Terminating" }, "lastOperation": { "type": "Delete", "description": description } });
        world.kube.patch_status("Machine", name, status).await;
        world.kube.delete("Machine", name).await;
        if !has_vm {
            vm.terminate();
        }
    }
    let _controller = world.start(&[]);
    world.settles(0, "small").await;
    assert_eq!(
        (world.cloud.live_vms().len(), world.cloud.vms().len(), world.kube.list("Pod").await.len()),
        (0, markers.len(), 0)
    );
}

#[tokio::test]
async fn a_creation_that_upstream_began_gets_no_second_vm() {
    let world = World::new().await;
    let vm = world.cloud.launch(Launch::new("pool-x7k2p", "small"));
    vm.start_kubelet();
    world.machine("pool-x7k2p", json!({ "metadata": { "finalizers": [finalizer::MANAGER] } })).await;
    let (system, token) = (world.kube.within("kube-system"), "bootstrap-token-78376b");
    let description = r#"A bootstrap token for machine "pool-x7k2p" generated by MachineControllerManager."#;
    system.create("Secret", token, json!({ "stringData": { "description": description } })).await;
    let _controller = world.start(&[]);
    world.reaches("pool-x7k2p", "Running").await;
    assert_eq!((world.cloud.vms().len(), system.get("Secret", token).await), (1, Value::Null));
}
