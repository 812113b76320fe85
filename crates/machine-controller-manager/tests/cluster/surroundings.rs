//! Clusters that are slow, gone or shared with another process, and must not make the controller hang.

use k8s_openapi::ByteString;
use mcm_api::keys::annotation;
use mcm_sandbox::Link;
use serde_json::{Value, json};

use crate::{
    objects::text,
    world::{World, phase_of, stays, until},
};

#[tokio::test]
async fn a_controller_that_starts_without_its_target_cluster_ends_a_forced_deletion() {
    let world = World::new().await;
    let link = Link::to(world.plane.port()).await.unwrap();
    let controller = world.controller(&[]).target_kubeconfig(world.identity.kubeconfig_through(&link).unwrap());
    let first = controller.start().unwrap();
    let (doomed, _) = tokio::join!(world.running("doomed", json!({})), world.running("kept", json!({})));
    drop(first);
    link.cut();
    world.kube.patch("Machine", "doomed", json!({ "metadata": { "labels": { "force-deletion": "True" } } })).await;
    world.kube.delete("Machine", "doomed").await;

    let _second = controller.start().unwrap();
    world.says("doomed", "If that cluster is gone for good").await;
    let annotations = json!({ annotation::VM_CONFIRMED_GONE: "true" });
    world.kube.patch("Machine", "doomed", json!({ "metadata": { "annotations": annotations } })).await;
    world.gone("Machine", "doomed").await;
    assert!(world.event("doomed", "VMConfirmedByOperator").await.contains(doomed.provider_id()));
    assert!(!doomed.is_alive() && phase_of(&world.kube.get("Machine", "kept").await) == "Running");
}

#[tokio::test]
async fn an_eviction_outlasts_a_webhook_that_hangs_and_fails_open() {
    let world = World::new().await;
    let (silent, name) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), &world.kube.namespace);
    let hook = |number| {
        json!({
            "name": format!("slow-{number}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 9,
            "clientConfig": { "url": format!("https://{}/", silent.local_addr().unwrap()) },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] }],
        })
    };
    world.kube.create("MutatingWebhookConfiguration", name, json!({ "webhooks": [hook(0), hook(1)] })).await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.pod("web", vm.node_name(), json!({})).await;
    world.kube.delete("Machine", "m").await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_token_keeps_its_value_and_follows_a_raised_timeout() {
    let mut world = World::new().await;
    // As under Gardener, this role may update no Secret.
    world.forbid("update", "secrets").await;
    world.cloud.configure(|cloud| cloud.join_after = None);
    let _controller = world.start(&[]);
    world.machine("m", json!({})).await;
    let machine = world.reaches("m", "Pending").await;
    let name = format!("bootstrap-token-{}", text(&machine["metadata"]["annotations"][annotation::BOOTSTRAP_TOKEN_ID]));
    let data = async || world.kube.within("kube-system").get("Secret", &name).await["data"].clone();
    let before = data().await;
    world.kube.patch("Machine", "m", json!({ "spec": { "creationTimeout": "10h" } })).await;

    let created_at: jiff::Timestamp = text(&machine["metadata"]["creationTimestamp"]).parse().unwrap();
    let expiration = json!(ByteString((created_at + jiff::SignedDuration::from_hours(10)).to_string().into()));
    until("the token is extended", async || data().await["expiration"] == expiration).await;
    assert_eq!(data().await["token-secret"], before["token-secret"]);
}

#[tokio::test]
async fn machines_are_served_beside_another_manager_and_pools_once_it_has_gone() {
    let world = World::new().await;
    let held = json!({ "spec": { "holderIdentity": "the-manager", "leaseDurationSeconds": 3600 } });
    world.kube.create("Lease", "machine-controller-manager", held).await;
    let _controller = world.start(&["--leader-elect=true"]);
    world.pool("MachineDeployment", 1, json!({})).await;
    world.running("alone", json!({})).await;
    stays("the pool is left to the manager", async || world.kube.list("MachineSet").await.is_empty()).await;
    world.kube.patch("Lease", "machine-controller-manager", json!({ "spec": { "holderIdentity": Value::Null } })).await;
    world.settles(2, "small").await;
}

#[tokio::test]
async fn a_queued_repair_goes_ahead_when_its_set_is_whole_again_by_an_adoption() {
    let world = World::new().await;
    // Nothing creates or adopts for the set but this test.
    let _controller = world.start(&["--controllers=machine"]);
    world.pool("MachineSet", 2, json!({})).await;
    let uid = world.kube.get("MachineSet", "pool").await["metadata"]["uid"].take();
    let owner = json!({ "apiVersion": mcm_api::API_VERSION, "kind": "MachineSet", "name": "pool", "uid": uid, "controller": true });
    let owned = json!({ "metadata": { "ownerReferences": [owner] } });
    let labelled = json!({ "metadata": { "labels": { "name": "pool" } }, "spec": { "healthTimeout": "0s" } });
    let (sick, _) = tokio::join!(world.running("sick", labelled.clone()), world.running("spare", labelled));
    world.kube.patch("Machine", "sick", owned.clone()).await;
    sick.set_condition("Ready", "Unknown", std::time::Duration::ZERO).await.unwrap();
    world.says("sick", "waiting for its set").await;
    until("its look-up is done", async || {
        let calls = world.cloud.calls_to(mcm_sandbox::cloud::Call::GetMachineStatus);
        calls.iter().filter(|call| call.machine() == Some("sick")).count() > 1
    })
    .await;
    world.kube.patch("Machine", "spare", owned).await;
    let has_failed = async || phase_of(&world.kube.get("Machine", "sick").await) == "Failed";
    mcm_sandbox::wait_for("it fails before its next look-up", std::time::Duration::from_secs(30), has_failed)
        .await
        .unwrap();
}
