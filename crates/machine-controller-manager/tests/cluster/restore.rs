//! A real restore of the target cluster's etcd, which the controller outlives.

use std::time::Duration;

use mcm_sandbox::{Cloud, ControlPlane, Signal};
use serde_json::json;

use crate::{objects::Kube, world::World};

#[tokio::test]
async fn nodes_are_followed_after_their_versions_have_gone_backwards() {
    let mut target = ControlPlane::builder().crds([]).without_controllers().start().await.unwrap();
    let nodes = Kube { client: target.client().unwrap(), namespace: "default".into() };
    let world = World { cloud: Cloud::start(nodes.client.clone()).await.unwrap(), ..World::new().await };
    let kubeconfig = target.cluster_admin("controller").unwrap().kubeconfig().unwrap();
    let controller = world.controller(&[]).target_kubeconfig(kubeconfig).start().unwrap();
    let vm = world.running("m", json!({})).await;
    target.back_up_etcd().await.unwrap();

    // In the first round the controller sees its watches fail. In the second it misses the whole restore.
    for is_paused in [false, true] {
        for number in 0..200 {
            nodes
                .patch("Node", vm.node_name(), json!({ "metadata": { "labels": { "count": number.to_string() } } }))
                .await;
        }
        vm.set_condition("Ready", "Unknown", Duration::ZERO).await.unwrap();
        world.reaches("m", "Unknown").await;
        if is_paused {
            controller.signal(Signal::Stop).unwrap();
        }
        target.restore_etcd().await.unwrap();
        controller.signal(Signal::Cont).unwrap();
        world.reaches("m", "Running").await;
    }
    world.kube.delete("Machine", "m").await;
    world.gone("Machine", "m").await;
    assert!(!vm.is_alive() && nodes.get("Node", vm.node_name()).await.is_null());
}
