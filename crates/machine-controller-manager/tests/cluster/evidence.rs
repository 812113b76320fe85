//! Signs that are easily misread: Nodes that look foreign or dead, and VMs that look gone or unowned.

use std::time::Duration;

use mcm_api::keys::{annotation, finalizer};
use mcm_sandbox::cloud::{Call, Code, Fault, Launch};
use serde_json::{Value, json};

use crate::world::{World, phase_of, stays, until};

#[tokio::test]
async fn a_node_with_a_long_name_another_scheme_and_a_date_in_9999_runs_and_is_drained() {
    let world = World::new().await;
    let name = format!("{}.{}", world.kube.namespace, "n".repeat(63));
    world.cloud.configure(|cloud| cloud.join_after = None);
    let vm = world.cloud.launch(Launch::new("m", "small").node_name(&name));
    world.kube.create("Node", &name, json!({ "spec": { "providerID": "k3s://node" } })).await;
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z" });
    world.kube.patch_status("Node", &name, json!({ "conditions": [ready] })).await;
    let _controller = world.start(&[]);
    world.running("m", json!({})).await;

    world.pod("db-0", &name, world.owner("StatefulSet", "db", 1).await).await;
    world.budget("db", "db", json!({ "maxUnavailable": 0 }), 1).await;
    world.kube.delete("Machine", "m").await;
    world.says("m", "db is misconfigured").await;
    assert!(vm.is_alive());
    world.kube.delete_with("Pod", "db-0", kube::api::DeleteParams::default().grace_period(0)).await;
    world.gone("Machine", "m").await;
    assert_eq!(world.kube.get("Node", &name).await, Value::Null);
    let lists = world.requests("list", "pods");
    assert!(lists.iter().any(|list| !list.uri.contains("resourceVersion")), "no list of pods was consistent");
}

#[tokio::test]
async fn not_found_is_doubted_by_the_lease_or_else_by_the_node() {
    for (may_read_leases, sign) in [(true, "still renews its Lease"), (false, "is still Ready")] {
        let mut world = World::new().await;
        if !may_read_leases {
            world.forbid("none", "none").await;
        }
        let _controller = world.start(&[]);
        let vm = world.running("m", json!({})).await;
        let spec = json!({ "renewTime": format!("{:.6}", jiff::Timestamp::now()), "leaseDurationSeconds": 600 });
        world.kube.within("kube-node-lease").create("Lease", vm.node_name(), json!({ "spec": spec })).await;
        let denials = [Call::DeleteMachine, Call::GetMachineStatus]
            .map(|call| world.cloud.inject(call, Fault::error(Code::NotFound, "not in this account")));
        world.kube.delete("Machine", "m").await;
        assert_eq!(world.says("m", sign).await["lastOperation"]["state"], "Processing");
        assert!(world.kube.get("Node", vm.node_name()).await.is_object());
        denials.iter().for_each(|denial| denial.clear());
        world.gone("Machine", "m").await;
        assert!(!vm.is_alive());
    }
}

#[tokio::test]
async fn a_copy_of_a_machine_is_reported_and_goes_alone() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("original", json!({})).await;
    world.machine("copy", json!({ "spec": { "providerID": vm.provider_id() } })).await;
    world.says("copy", "belongs to Machine original").await;
    world.kube.delete("Machine", "copy").await;
    world.gone("Machine", "copy").await;
    assert!(vm.is_alive() && world.cloud.calls_to(Call::DeleteMachine).is_empty());
}

#[tokio::test]
async fn an_outage_keeps_its_vms_from_the_cloud_controller_and_the_autoscaler_but_not_those_that_are_gone() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    world.pool("MachineDeployment", 5, json!({})).await;
    world.settles(5, "small").await;
    let vms = world.cloud.vms();
    for vm in &vms {
        vm.set_condition("Ready", "Unknown", Duration::from_mins(10)).await.unwrap();
    }
    for vm in &vms {
        let is_guarded = |node: &Value| node["metadata"]["annotations"][annotation::SCALE_DOWN_DISABLED] == "true";
        world.becomes("Node", vm.node_name(), "is kept from the autoscaler", is_guarded).await;
    }
    vms[0].terminate();
    world.kube.delete("Node", vms[1].node_name()).await;
    let annotations = json!({ annotation::TRIGGER_DELETION: vms[2].machine() });
    let scale_down = json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": 4 } });
    world.kube.patch("MachineDeployment", "pool", scale_down).await;

    world.gone("Machine", vms[0].machine()).await;
    until("the set says what waits", async || {
        world.kube.list("MachineSet").await[0]["status"].to_string().contains("the autoscaler's removal of")
    })
    .await;
    for vm in &vms[1..] {
        assert!(vm.is_alive() && phase_of(&world.kube.get("Machine", vm.machine()).await) == "Unknown");
    }
}

#[tokio::test]
async fn a_class_stays_for_its_orphan_across_a_restart() {
    let world = World::new().await;
    world.cloud.configure(|cloud| cloud.join_after = None);
    let stray = world.cloud.launch(Launch::new("nobody", "small"));
    let controller = world.start(&[]);
    let is_kept = |class: &Value| class["metadata"]["finalizers"] == json!([finalizer::MANAGER]);
    world.becomes("MachineClass", "small", "is kept", is_kept).await;
    drop(controller);
    world.kube.delete("MachineClass", "small").await;
    let controller = world.start(&[]);
    stays("the class is kept", async || is_kept(&world.kube.get("MachineClass", "small").await)).await;
    drop(controller);
    let _controller = world.start(&["--machine-safety-orphan-vms-period=1s"]);
    world.gone("MachineClass", "small").await;
    assert!(!stray.is_alive());
}

#[tokio::test]
async fn our_finalizer_holds_no_node_that_has_no_machine() {
    let world = World::new().await;
    let (_controller, name) = (world.start(&[]), &world.kube.namespace);
    world.kube.create("Node", name, json!({ "metadata": { "finalizers": [finalizer::NODE] } })).await;
    world.kube.delete("Node", name).await;
    world.gone("Node", name).await;
}
