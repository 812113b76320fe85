//! Eviction by NoExecute taints.

use serde_json::{Value, json};

use crate::world::{World, stays, until};

const ON: &str = "--controllers=*,taint-eviction";

fn tolerating(seconds: i64) -> Value {
    json!({ "spec": { "tolerations": [{ "key": "broken", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds }] } })
}

async fn taint(world: &World<'_>, node: &str) {
    world.kube.patch("Node", node, json!({ "spec": { "taints": [{ "key": "broken", "effect": "NoExecute" }] } })).await;
}

#[tokio::test]
async fn a_taint_is_stamped_and_an_edited_toleration_moves_the_deadline_both_ways() {
    let world = World::new().await;
    let _controller = world.start(&[ON]);
    let vm = world.running("m", json!({})).await;
    for (pod, seconds) in [("shortened", 3600), ("extended", 3), ("witness", 4)] {
        world.pod(pod, vm.node_name(), tolerating(seconds)).await;
    }
    world.kube.patch("Pod", "extended", tolerating(3600)).await;
    taint(&world, vm.node_name()).await;
    world
        .becomes("Node", vm.node_name(), "has a timeAdded", |node| node["spec"]["taints"][0]["timeAdded"].is_string())
        .await;
    world.gone("Pod", "witness").await;
    assert!(world.is_untouched("shortened").await);
    world.kube.patch("Pod", "shortened", tolerating(1)).await;
    world.gone("Pod", "shortened").await;
    assert!(world.is_untouched("extended").await);
    assert!(
        world
            .requests("delete", "pods")
            .iter()
            .all(|it| !it.is_force_deletion() && it.body["preconditions"]["uid"].is_string())
    );
}

#[tokio::test]
async fn a_refusal_is_logged_counted_shown_and_retried_until_it_works() {
    let mut world = World::new().await;
    let role = world.forbid("delete", "pods").await;
    let controller = world.start(&[ON]);
    let vm = world.running("m", json!({})).await;
    world.pod("web", vm.node_name(), json!({})).await;
    taint(&world, vm.node_name()).await;
    let status = world.says("m", "taint eviction fails: cannot delete pod").await;
    assert_eq!(status["currentStatus"]["phase"], "Running");
    assert!(
        world.event("m", "TaintEvictionFailed").await.contains("forbidden")
            && controller.log().contains("taint eviction failed")
    );
    let (_, metrics) = controller.get("/metrics").await.unwrap();
    assert!(
        metrics
            .lines()
            .any(|line| line.starts_with("mcm_taint_evictions_total{outcome=\"failed\"}") && !line.ends_with(" 0"))
    );

    world.allow_all(&role).await;
    world.gone("Pod", "web").await;
    world
        .becomes("Machine", "m", "no longer complains", |machine| !machine.to_string().contains("taint eviction"))
        .await;
}

#[tokio::test]
async fn a_node_without_a_machine_is_warned_of_unless_all_nodes_are_covered() {
    // A controller that covers all nodes would evict other tests' pods.
    let plane = mcm_sandbox::ControlPlane::builder().without_controllers().start().await.unwrap();
    let world = World::on(&plane).await;
    world.kube.create("Node", "foreign", json!({})).await;
    world.pod("web", "foreign", json!({})).await;
    taint(&world, "foreign").await;
    let controller = world.start(&[ON]);
    until("it warns", async || controller.log().contains("a node without a Machine has a NoExecute taint")).await;
    stays("the pod stays", async || world.is_untouched("web").await).await;
    let _controller = world.start(&["--controllers=taint-eviction", "--taint-eviction-nodes=all"]);
    until("the pod is deleted", async || !world.is_untouched("web").await).await;
}
