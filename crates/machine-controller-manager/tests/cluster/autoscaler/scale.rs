//! One loop of the autoscaler over a large pool.

use std::time::Instant;

use futures::{StreamExt, stream};
use mcm_sandbox::ControlPlane;
use serde_json::{Value, json};

use super::{POOL, Release, client::NodeRef};
use crate::{objects::name_of, world::World};

fn owned_by(owner: &Value) -> Value {
    let (version, kind, uid) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]["uid"]);
    json!([{ "apiVersion": version, "kind": kind, "name": name_of(owner), "uid": uid, "controller": true }])
}

/// Machines that run, and their Nodes, with no controller behind them.
async fn fill(world: &World<'_>, count: usize) -> Vec<NodeRef> {
    world.group("pool", "small", [0, count as i32, 10_000], json!({})).await;
    let pool = world.kube.get(POOL, "pool").await;
    let (spec, labels) = (&pool["spec"], json!({ "pool": "pool" }));
    let spec = json!({ "replicas": count, "selector": spec["selector"], "template": spec["template"] });
    let set = json!({ "metadata": { "ownerReferences": owned_by(&pool), "labels": labels }, "spec": spec });
    let owner = &owned_by(&world.kube.create("MachineSet", "pool-1", set).await);
    let add = async |number| {
        let (name, id) = (format!("{}-{number}", world.kube.namespace), format!("cloud:///zone/vm-{number}"));
        world.kube.create("Node", &name, json!({ "spec": { "providerID": id } })).await;
        let metadata = json!({ "ownerReferences": owner, "labels": { "pool": "pool", "node": name } });
        world.machine(&name, json!({ "metadata": metadata, "spec": { "providerID": id } })).await;
        world.kube.patch_status("Machine", &name, json!({ "currentStatus": { "phase": "Running" } })).await;
        NodeRef::new(&name, &id)
    };
    stream::iter(0..count).map(add).buffered(16).collect().await
}

async fn timed<T>(what: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let outcome = work.await;
    println!("{what}: {:?}", began.elapsed());
    outcome
}

/// The client gives each call the autoscaler's 5 s.
async fn one_loop(count: usize) {
    let plane = ControlPlane::builder().without_controllers().start().await.unwrap();
    let world = World::on(&plane).await;
    let nodes = fill(&world, count).await;
    let release = Release::install(&world, "replicas=0").await;
    let server = timed("start", release.serve()).await;
    let client = &server.client;
    let lists = || release.account.requests().unwrap().iter().filter(|it| it.verb != "watch" && !it.is_write()).count();
    let before = lists();

    assert_eq!(timed("NodeGroups", client.groups()).await.len(), 1);
    assert_eq!(timed("NodeGroupNodes", client.instances("pool")).await.len(), count);
    let each = stream::iter(&nodes).for_each(async |node| assert_eq!(client.group_of(node).await.id, "pool"));
    timed("NodeGroupForNode, for every Node", each).await;
    assert_eq!(lists(), before, "the answers come from the caches");

    let deletions = futures::future::try_join_all(nodes[..10].chunks(1).map(|node| client.delete("pool", node)));
    timed("NodeGroupDeleteNodes, ten side by side", deletions).await.unwrap();
    timed("NodeGroupIncreaseSize", client.increase("pool", 5)).await.unwrap();
    timed("NodeGroupDecreaseTargetSize", client.decrease("pool", -5)).await.unwrap();
    assert_eq!(client.target("pool").await.unwrap(), count as i32 - 10);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.program.id())).unwrap();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|peak| println!("{peak}"));
}

#[tokio::test]
async fn a_loop_over_200_machines_reads_nothing_from_the_api_server() {
    one_loop(200).await;
}

#[tokio::test]
#[ignore = "takes minutes; run by `make bench-autoscaler`"]
async fn each_call_is_answered_in_time_with_5000_machines() {
    one_loop(5000).await;
}
