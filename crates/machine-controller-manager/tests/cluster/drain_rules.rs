//! A policy's drain rules.

use serde_json::{Value, json};

use crate::{
    objects::{items, text},
    world::{World, stays},
};

/// Deletes the one Machine of a pool whose policy has rules for this namespace, by its label, and gives its name.
async fn drain(world: &World<'_>) -> String {
    let (kube, here) = (&world.kube, json!({ "matchLabels": { "team": "a" } }));
    kube.patch("Namespace", &kube.namespace, json!({ "metadata": { "labels": here["matchLabels"] } })).await;
    let app = |name| json!({ "matchLabels": { "app": name } });
    let rules = json!([
        { "namespaces": { "matchLabels": { "team": "b" } }, "behavior": "Skip" },
        { "pods": app("job"), "namespaces": here, "behavior": "WaitCompleted" },
        { "pods": app("logger"), "behavior": "Skip" },
        { "pods": app("storage"), "order": 100 },
    ]);
    world.policy(json!({ "drain": { "rules": rules } })).await;
    world.pool("MachineDeployment", 1, json!({})).await;
    let name = world.settles(1, "small").await.remove(0);
    for pod in ["job", "logger", "storage", "web"] {
        world.pod(pod, world.vm(&name).node_name(), json!({ "metadata": { "labels": { "app": pod } } })).await;
    }
    kube.delete("Machine", &name).await;
    name
}

fn evicted(world: &World) -> Vec<String> {
    world.requests("create", "pods/eviction").into_iter().map(|request| request.object.name).collect()
}

#[tokio::test]
async fn a_job_finishes_before_storage_goes_and_each_wait_has_a_remedy() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let name = drain(&world).await;
    let reasons = |machine: &Value| {
        let blockers = items(&machine["status"]["blockers"]).iter().filter(|it| !text(&it["remedy"]).is_empty());
        blockers.map(|it| text(&it["reason"])).eq(["PodNotCompleted", "DrainOrder"])
    };
    world.becomes("Machine", &name, "waits for the job", reasons).await;
    world.kube.patch_status("Pod", "job", json!({ "phase": "Succeeded" })).await;
    world.gone("Machine", &name).await;
    assert_eq!(evicted(&world), ["web", "storage"]);
}

#[tokio::test]
async fn no_pod_goes_while_the_namespaces_that_a_rule_selects_by_cannot_be_read() {
    let mut world = World::new().await;
    let role = world.forbid("get", "namespaces").await;
    let _controller = world.start(&["--leader-elect=false"]);
    let name = drain(&world).await;
    world.says(&name, "Cannot read the namespaces").await;
    stays("nothing is evicted", async || evicted(&world).is_empty()).await;
    world.allow_all(&role).await;
    world.gone("Pod", "web").await;
}
