//! Each thing that can hold a drain, against the real eviction API and disruption controller.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::DeleteParams;
use mcm_sandbox::{Controller, cloud::Vm};
use serde_json::{Value, json};

use crate::{
    objects::{items, text},
    world::{World, merged, stays, until},
};

/// A Machine `m` with the pod `web-0`, of a workload of this kind whose other pods are elsewhere.
async fn with_web(world: &World<'_>, kind: &str, replicas: i32) -> (Controller, Vm) {
    let controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    let of_web = world.owner(kind, "web", replicas).await;
    for number in 0..replicas {
        world
            .pod(&format!("web-{number}"), if number == 0 { vm.node_name() } else { "elsewhere" }, of_web.clone())
            .await;
    }
    (controller, vm)
}

/// Waits for the blocker, and checks all that goes with it. Gives the description.
async fn blocked(world: &World<'_>, reason: &str, waiting_helps: bool) -> String {
    let machine =
        world.becomes("Machine", "m", reason, |machine| machine["status"]["blockers"][0]["reason"] == reason).await;
    let (blocker, operation) = (&machine["status"]["blockers"][0], &machine["status"]["lastOperation"]);
    assert_eq!(
        (&blocker["waitingHelps"], text(&operation["state"])),
        (&json!(waiting_helps), if waiting_helps { "Processing" } else { "Failed" })
    );
    assert!(
        !text(&blocker["remedy"]).is_empty() && blocker["since"].is_string() && operation["type"] == "Delete",
        "{machine}"
    );
    let description = text(&operation["description"]);
    assert_eq!(description.contains("misconfigured"), reason == "BudgetAllowsNoEvictions", "{description}");
    world.event("m", "DrainBlocked").await;
    assert!(world.vm("m").is_alive());
    description.to_owned()
}

async fn ends_when_budget_is(world: &World<'_>, spec: Value) {
    assert!(world.is_untouched("web-0").await);
    world.kube.patch("PodDisruptionBudget", "b", json!({ "spec": spec })).await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_budget_that_allows_no_evictions() {
    for spec in [json!({ "maxUnavailable": 0 }), json!({ "minAvailable": 3 }), json!({ "minAvailable": "67%" })] {
        let world = World::new().await;
        let _running = with_web(&world, "StatefulSet", 3).await;
        world.budget("b", "web", spec, 3).await;
        world.kube.delete("Machine", "m").await;
        let error = format!(
            "pod disruption budget {}/b is misconfigured and requires zero voluntary evictions",
            world.kube.namespace
        );
        let want = format!(
            "Drain failed due to - error while evicting pod \"web-0\": {error}. Will retry in next sync. Initiate node drain"
        );
        assert_eq!(blocked(&world, "BudgetAllowsNoEvictions", false).await, want);
        ends_when_budget_is(&world, json!({ "minAvailable": null, "maxUnavailable": 1 })).await;
    }
}

#[tokio::test]
async fn a_sound_budget_whose_workload_is_a_pod_short() {
    let world = World::new().await;
    let _running = with_web(&world, "StatefulSet", 3).await;
    world.kube.delete_with("Pod", "web-2", DeleteParams::default().grace_period(0)).await;
    world.budget("b", "web", json!({ "minAvailable": 2 }), 2).await;
    world.kube.delete("Machine", "m").await;
    blocked(&world, "BudgetUsedUp", true).await;
    world.pod("web-2", "elsewhere", json!({ "metadata": { "labels": { "app": "web" } } })).await;
    world.gone("Machine", "m").await;
    assert!(
        world
            .requests("create", "pods/eviction")
            .iter()
            .all(|it| it.body["deleteOptions"]["preconditions"]["uid"].is_string())
    );
}

#[tokio::test]
async fn several_budgets_on_one_pod() {
    let world = World::new().await;
    let _running = with_web(&world, "ReplicaSet", 1).await;
    for name in ["a", "b"] {
        world.budget(name, "web", json!({ "maxUnavailable": 1 }), 1).await;
    }
    world.kube.delete("Machine", "m").await;
    assert!(blocked(&world, "SeveralBudgets", false).await.contains("/a, "));
    ends_when_budget_is(&world, json!({ "selector": { "matchLabels": { "app": "other" } } })).await;
}

#[tokio::test]
async fn a_budget_in_sync_failed() {
    let world = World::new().await;
    let _running = with_web(&world, "ReplicaSet", 1).await;
    let of_agent = world.owner("DaemonSet", "agent", 0).await;
    world.pod("agent", "elsewhere", merged(of_agent, json!({ "metadata": { "labels": { "app": "web" } } }))).await;
    world.budget("b", "web", json!({ "maxUnavailable": 1 }), 0).await;
    world.kube.delete("Machine", "m").await;
    blocked(&world, "BudgetSyncFailed", false).await;
    ends_when_budget_is(&world, json!({ "maxUnavailable": null, "minAvailable": 1 })).await;
}

#[tokio::test]
async fn a_budget_over_unmanaged_pods() {
    let world = World::new().await;
    let (_controller, vm) = with_web(&world, "ReplicaSet", 0).await;
    world.pod("web-0", vm.node_name(), json!({ "metadata": { "labels": { "app": "web" } } })).await;
    world.budget("b", "web", json!({ "maxUnavailable": 1 }), 1).await;
    world.kube.delete("Machine", "m").await;
    blocked(&world, "BudgetOverUnmanagedPods", false).await;
    ends_when_budget_is(&world, json!({ "maxUnavailable": null, "minAvailable": 0 })).await;
}

#[tokio::test]
async fn an_unready_pod_that_the_policy_holds() {
    let world = World::new().await;
    let _running = with_web(&world, "ReplicaSet", 2).await;
    world.set_ready("web-0", false).await;
    world.set_ready("web-1", false).await;
    world.budget("b", "web", json!({ "maxUnavailable": 1 }), 0).await;
    world.kube.delete("Machine", "m").await;
    blocked(&world, "UnreadyPodHeld", true).await;
    ends_when_budget_is(&world, json!({ "unhealthyPodEvictionPolicy": "AlwaysAllow" })).await;
}

#[tokio::test]
async fn an_admission_denial() {
    let world = World::new().await;
    let _running = with_web(&world, "ReplicaSet", 1).await;
    let name = &world.kube.namespace;
    let rule =
        json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] });
    let scope = json!({ "resourceRules": [rule], "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } } });
    let policy =
        json!({ "matchConstraints": scope, "validations": [{ "expression": "false", "message": "a backup runs" }] });
    world.kube.create("ValidatingAdmissionPolicy", name, json!({ "spec": policy })).await;
    world
        .kube
        .create(
            "ValidatingAdmissionPolicyBinding",
            name,
            json!({ "spec": { "policyName": name, "validationActions": ["Deny"] } }),
        )
        .await;
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(world.kube.client.clone(), name);
    let dry_run =
        kube::api::EvictParams { delete_options: Some(DeleteParams::default().dry_run()), ..Default::default() };
    until("the policy is in force", async || pods.evict("web-0", &dry_run).await.is_err()).await;

    world.kube.delete("Machine", "m").await;
    assert!(blocked(&world, "DeniedByWebhook", false).await.contains("a backup runs"));
    world.kube.delete("ValidatingAdmissionPolicyBinding", name).await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_missing_permission() {
    let mut world = World::new().await;
    let role = world.forbid("create", "pods/eviction").await;
    let (controller, _vm) = with_web(&world, "ReplicaSet", 1).await;
    world.kube.delete("Machine", "m").await;
    assert!(blocked(&world, "MissingPermission", false).await.contains("pods/eviction"));
    assert!(controller.log().contains("permissions are missing: create pods/eviction in the target cluster."));
    world.allow_all(&role).await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_pod_on_a_finalizer_and_one_that_is_stuck() {
    let world = World::new().await;
    let (_controller, vm) = with_web(&world, "ReplicaSet", 1).await;
    world.kube.patch("Pod", "web-0", json!({ "metadata": { "finalizers": ["example.com/backup"] } })).await;
    world.kube.delete("Machine", "m").await;
    assert!(blocked(&world, "PodFinalizer", true).await.contains("example.com/backup"));

    // A pod that lands after the cordon is evicted too.
    vm.stop_kubelet();
    world.pod("late", vm.node_name(), json!({ "spec": { "terminationGracePeriodSeconds": 1 } })).await;
    world.kube.patch("Pod", "web-0", json!({ "metadata": { "finalizers": null } })).await;
    blocked(&world, "PodStuckTerminating", true).await;
    vm.start_kubelet();
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_volume_that_does_not_detach() {
    let world = World::new().await;
    let controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.pod("db", vm.node_name(), world.attach("data", &vm).await).await;
    let volume = world.volume("data");
    world
        .kube
        .patch_status("VolumeAttachment", &volume, json!({ "detachError": { "message": "the disk is busy" } }))
        .await;
    world.kube.delete("Machine", "m").await;
    assert!(blocked(&world, "VolumeNotDetached", true).await.contains("the disk is busy"));

    drop(controller);
    let controller = world.start(&[]);
    until("it has started", async || controller.log().contains("caches are filled")).await;
    stays("the wait survives the restart", async || vm.is_alive()).await;
    world.kube.delete("VolumeAttachment", &volume).await;
    blocked(&world, "VolumeNotReattached", true).await;
    world.attachment(&format!("{volume}-new"), "data", "elsewhere").await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn a_hook_that_is_set_mid_drain() {
    let world = World::new().await;
    let _running = with_web(&world, "ReplicaSet", 1).await;
    world.budget("b", "web", json!({ "maxUnavailable": 0 }), 1).await;
    world.kube.delete("Machine", "m").await;
    blocked(&world, "BudgetAllowsNoEvictions", false).await;
    let hook = |value| json!({ "metadata": { "annotations": { "pre-drain.hook.machine.sapcloud.io/etcd": value } } });
    world.kube.patch("Machine", "m", hook(json!(""))).await;
    blocked(&world, "Hook", true).await;
    world.kube.delete("PodDisruptionBudget", "b").await;
    stays("nothing is evicted", async || world.is_untouched("web-0").await).await;
    world.kube.patch("Machine", "m", hook(Value::Null)).await;
    world.gone("Machine", "m").await;
}

#[tokio::test]
async fn two_hundred_blocked_drains_hold_no_worker_and_send_nothing() {
    const DRAINS: usize = 200;
    let world = World::new().await;
    // Nodes that never register spare the test 200 kubelets. Their pods are drained all the same.
    world.cloud.configure(|cloud| cloud.join_after = None);
    let _controller = world.start(&["--concurrent-syncs=4", "--machine-safety-apiserver-statuscheck-period=4m"]);
    let of_web = world.owner("ReplicaSet", "web", DRAINS as i32).await;
    let names = || stream::iter(0..DRAINS).map(|number| format!("m{number}"));
    let prepare = async |name: String| {
        world.machine(&name, json!({})).await;
        world.reaches(&name, "Pending").await;
        world.pod(&name, world.vm(&name).node_name(), of_web.clone()).await;
    };
    names().for_each_concurrent(8, &prepare).await;
    world.budget("b", "web", json!({ "maxUnavailable": 0 }), DRAINS as i32).await;
    names().for_each_concurrent(8, async |name| world.kube.delete("Machine", &name).await).await;
    let is_blocked = |machine: &Value| !items(&machine["status"]["blockers"]).is_empty();
    until("all are blocked", async || world.kube.list("Machine").await.iter().all(is_blocked)).await;

    let since = jiff::Timestamp::now();
    let sent = || {
        world
            .identity
            .requests()
            .unwrap()
            .iter()
            .filter(|it| it.at > since && it.resource() != "events" && it.verb != "watch")
            .count()
    };
    mcm_sandbox::holds_for("nothing is sent", Duration::from_secs(3), async || sent() == 0).await.unwrap();
    world.cloud.configure(|cloud| cloud.join_after = Some(Duration::ZERO));
    world.running("other", json!({})).await;
    world.kube.delete("Machine", "other").await;
    world.gone("Machine", "other").await;
    assert_eq!(world.requests("create", "pods/eviction").len(), DRAINS);
}
