//! From a new Machine to Running, Unknown and Failed.

use std::time::Duration;

use mcm_api::keys::{finalizer, taint::CRITICAL_COMPONENTS};
use mcm_sandbox::{
    Signal,
    cloud::{Call, Code, Fault},
};
use serde_json::{Value, json};

use crate::{
    objects::{items, text},
    world::{API_KEY, World, phase_of, stays, until},
};

#[tokio::test]
async fn each_machine_has_a_token_of_its_own_until_it_joins_or_goes() {
    let world = World::new().await;
    world.cloud.configure(|cloud| cloud.join_after = None);
    let controller = world.start(&["--v=9"]);
    let mut tokens = Vec::new();
    // Upstream would give these two one token.
    for name in ["joins-abcde", "leaves-abcde"] {
        world.machine(name, json!({})).await;
        world.reaches(name, "Pending").await;
        let (token, filled_name) =
            world.vm(name).user_data().split_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        assert_eq!(filled_name, name);
        let client = world.plane.token_bearer("node", &token).unwrap().client().await.unwrap();
        until("the token authenticates", async || client.list_core_api_versions().await).await;
        tokens.push(token);
    }
    assert_ne!(tokens[0][..6], tokens[1][..6]);

    world.vm("joins-abcde").start_kubelet();
    world.kube.delete("Machine", "leaves-abcde").await;
    world.reaches("joins-abcde", "Running").await;
    world.gone("Machine", "leaves-abcde").await;
    for token in tokens {
        assert_eq!(
            world.kube.within("kube-system").get("Secret", &format!("bootstrap-token-{}", &token[..6])).await,
            Value::Null
        );
        assert!(!controller.log().contains(&token[7..]));
    }
}

#[tokio::test]
async fn a_providers_error_is_shown_with_its_code_and_without_secrets() {
    let world = World::new().await;
    let fault = world
        .cloud
        .inject(Call::CreateMachine, Fault::error(Code::Unauthenticated, format!("AuthFailure for {API_KEY}")));
    let controller = world.start(&[]);
    world.machine("m", json!({})).await;
    let status = world.says("m", "code = [Unauthenticated] message = [AuthFailure for [redacted]]").await;
    let operation = &status["lastOperation"];
    assert_eq!(
        [&status["currentStatus"]["phase"], &operation["state"], &operation["errorCode"]],
        ["CrashLoopBackOff", "Failed", "Unauthenticated"]
    );
    assert!(!world.event("m", "ProviderError").await.contains(API_KEY) && !controller.log().contains(API_KEY));
    fault.clear();
    world.reaches("m", "Running").await;
    assert_eq!(world.cloud.vms().len(), 1);
}

#[tokio::test]
async fn a_lost_reply_and_a_crash_leave_one_vm_although_look_ups_lag() {
    let world = World::new().await;
    world.cloud.configure(|cloud| (cloud.lookup_lag, cloud.needs_initialization) = (Duration::from_secs(3), true));
    world.cloud.inject(Call::CreateMachine, Fault::lost_reply().for_machine("lost"));
    let hang = world.cloud.inject(Call::CreateMachine, Fault::hang_after_acting().for_machine("crash"));
    let first = world.start(&[]);
    world.machine("lost", json!({})).await;
    world.machine("crash", json!({})).await;
    world.reaches("lost", "CrashLoopBackOff").await;
    until("the create is in flight", async || hang.hits() == 1).await;
    first.signal(Signal::Kill).unwrap();
    let _second = world.start(&[]);
    world.settles(2, "small").await;
    assert_eq!(world.cloud.vms().iter().map(|vm| vm.is_initialized()).collect::<Vec<_>>(), [true, true]);
}

#[tokio::test]
async fn a_hung_call_stops_only_its_own_machine_and_is_reported() {
    let world = World::new().await;
    world.cloud.inject(Call::CreateMachine, Fault::hang().for_machine("hung"));
    let _controller = world.start(&["--concurrent-syncs=1", "--provider-call-timeout=5s"]);
    world.machine("hung", json!({})).await;
    world.running("other", json!({})).await;
    world.says("hung", "code = [Unavailable] message = [the provider did not answer within 5s]").await;
}

#[tokio::test]
async fn startup_taints_hold_a_machine_in_pending() {
    let world = World::new().await;
    let taint = |key: &str| json!({ "key": key, "effect": "NoSchedule" });
    world.cloud.configure(|cloud| {
        cloud.join_taints = serde_json::from_value(json!([taint(CRITICAL_COMPONENTS), taint("cni")])).unwrap()
    });
    let _controller = world.start(&["--startup-taints=cni"]);
    world.machine("m", json!({})).await;
    world.says("m", CRITICAL_COMPONENTS).await;
    let node = world.vm("m").node_name().to_owned();
    world.kube.patch("Node", &node, json!({ "spec": { "taints": [taint("cni")] } })).await;
    assert_eq!(world.says("m", "taint cni").await["currentStatus"]["phase"], "Pending");
    let table = world.plane.run("kubectl", ["get", "machines", "--namespace", &world.kube.namespace]).await.unwrap();
    assert!(["Pending", &node, "taint cni"].iter().all(|column| table.contains(column)), "{table}");
    world.kube.patch("Node", &node, json!({ "spec": { "taints": [] } })).await;
    world.reaches("m", "Running").await;
}

#[tokio::test]
async fn health_follows_the_node_and_a_deleted_node_takes_its_machine() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("sick", json!({ "spec": { "healthTimeout": "2s" } })).await;
    vm.set_condition("KernelDeadlock", "True", Duration::ZERO).await.unwrap();
    world.says("sick", "KernelDeadlock=True").await;
    world.reaches("sick", "Failed").await;

    let vm = world.running("absent", json!({})).await;
    let node = world.kube.get("Node", vm.node_name()).await;
    assert_eq!(node["metadata"]["finalizers"], json!([finalizer::NODE]));
    world.kube.delete("Node", vm.node_name()).await;
    world.gone("Machine", "absent").await;
    assert!(!vm.is_alive() && world.kube.get("Node", vm.node_name()).await.is_null());
}

#[tokio::test]
async fn the_node_follows_its_template_and_its_class_and_then_nothing_is_written() {
    let world = World::new().await;
    let capacity = json!({ "cpu": 1, "gpu": 0, "memory": "1Gi" });
    let shape = json!({ "capacity": capacity, "instanceType": "t", "region": "r", "zone": "z", "virtualCapacity": { "example.com/slots": "1000" } });
    world.kube.patch("MachineClass", "small", json!({ "nodeTemplate": shape })).await;
    let controller = world.start(&[]);
    let template = json!({ "metadata": { "labels": { "tier": "gold" }, "future": "field" } });
    let vm = world.running("m", json!({ "spec": { "nodeTemplate": template } })).await;
    let has = |node: &Value| {
        (node["metadata"]["labels"]["tier"].clone(), node["status"]["capacity"]["example.com/slots"].clone())
    };
    world.becomes("Node", vm.node_name(), "is in step", |node| has(node) == (json!("gold"), json!("1k"))).await;

    world.kube.patch("Machine", "m", json!({ "spec": { "nodeTemplate": { "metadata": { "labels": null } } } })).await;
    world.kube.patch("MachineClass", "small", json!({ "nodeTemplate": { "virtualCapacity": null } })).await;
    let is_clean = |node: &Value| {
        has(node) == (Value::Null, Value::Null) && !node["metadata"]["annotations"].to_string().contains("slots")
    };
    world.becomes("Node", vm.node_name(), "has lost both", is_clean).await;
    assert_eq!(world.kube.get("Machine", "m").await["spec"]["nodeTemplate"]["metadata"]["future"], "field");

    drop(controller);
    let restarted_at = jiff::Timestamp::now();
    let controller = world.start(&[]);
    until("it has started", async || controller.log().contains("caches are filled")).await;
    let is_work = |it: &mcm_sandbox::control_plane::AuditEvent| {
        it.at > restarted_at && it.is_write() && !it.resource().starts_with("selfsubject")
    };
    stays("nothing is written", async || !world.identity.requests().unwrap().iter().any(is_work)).await;
}

#[tokio::test]
async fn a_class_and_its_secret_stay_until_their_last_machine_is_gone() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    world.running("m", json!({})).await;
    world.kube.delete("Secret", "boot").await;
    world.kube.delete("MachineClass", "small").await;
    let both_exist = async || {
        !world.kube.get("Secret", "boot").await.is_null() && !world.kube.get("MachineClass", "small").await.is_null()
    };
    stays("both stay", both_exist).await;
    world.kube.delete("Machine", "m").await;
    world.gone("Secret", "boot").await;
    assert!(world.cloud.live_vms().is_empty() && world.kube.get("MachineClass", "small").await.is_null());
}

#[tokio::test]
async fn a_malformed_duration_is_refused_and_other_bad_specs_name_their_field() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let refusal =
        world.kube.try_create("Machine", "bad", json!({ "spec": { "drainTimeout": "two hours" } })).await.unwrap_err();
    assert!(refusal.to_string().contains("spec.drainTimeout"), "{refusal}");

    world
        .machine(
            "m",
            json!({ "spec": { "nodeTemplate": { "spec": { "taints": [{ "key": "a", "effect": "Never" }] } } } }),
        )
        .await;
    assert_eq!(world.says("m", "spec.nodeTemplate.spec.taints[0].effect").await["lastOperation"]["state"], "Failed");
    world.machine("early", json!({ "spec": { "class": { "name": "late" } } })).await;
    world.says("early", "MachineClass late does not exist").await;
    world.kube.delete("Machine", "early").await;
    world.gone("Machine", "early").await;
    assert!(world.cloud.calls_to(Call::CreateMachine).is_empty());
}

#[tokio::test]
async fn names_of_any_length_work() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    for name in ["m".to_owned(), "m".repeat(253)] {
        world.running(&name, json!({})).await;
        let machine = world.kube.get("Machine", &name).await;
        assert!(
            phase_of(&machine) == "Running"
                && items(&machine["status"]["conditions"]).iter().any(|it| text(&it["type"]) == "Ready")
        );
        world.kube.delete("Machine", &name).await;
        world.gone("Machine", &name).await;
    }
}
