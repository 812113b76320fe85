//! The protocol's calls, one by one.

use mcm_api::keys::annotation::{FALLBACK_CLASSES, MAX_SIZE};
use mcm_sandbox::{Link, cloud::Code};
use serde_json::{Value, json};
use tonic::Code as Status;

use super::{
    POOL, Release, Server,
    client::{NodeRef, Template},
};
use crate::{
    install::roles,
    objects::{items, text},
    world::{World, stays, until},
};

const RUNNING: i32 = 1;
const CREATING: i32 = 2;

async fn release(world: &World<'_>) -> Release {
    Release::install(world, "autoscaler.extraArgs={--gpu-label=example.com/gpu}").await
}

/// Waits until the server lists so many instances that run, and so knows of their Nodes.
async fn runs(server: &Server, count: usize) {
    until("the instances run", async || {
        let instances = server.client.instances("pool").await;
        instances.len() == count && instances.iter().all(|it| it.status.state == RUNNING)
    })
    .await;
}

/// Kubernetes' own decoder is the autoscaler's. It wants the bytes in an envelope, as its second field.
async fn decoded(world: &World<'_>, template: Template) -> Value {
    assert_eq!(template.node_info, template.node_bytes);
    let mut body = b"k8s\0\x0a\x0a\x0a\x02v1\x12\x04Node".to_vec();
    prost::encoding::bytes::encode(2, &template.node_bytes, &mut body);
    let dry_run = kube::api::PostParams { dry_run: true, field_manager: None };
    let mut request = kube::core::Request::new("/api/v1/nodes").create(&dry_run, body).unwrap();
    request.headers_mut().insert("content-type", "application/vnd.kubernetes.protobuf".parse().unwrap());
    request.headers_mut().insert("accept", "application/json".parse().unwrap());
    world.kube.client.request(request).await.unwrap()
}

fn writes(release: &Release) -> usize {
    release
        .account
        .requests()
        .unwrap()
        .iter()
        .filter(|it| it.is("patch", "machinedeployments") && it.code == 200)
        .count()
}

#[tokio::test]
async fn a_group_grows_from_zero_and_gives_up_exactly_the_nodes_that_are_named() {
    let world = World::new().await;
    let (_controller, release) = (world.start(&[]), release(&world).await);
    world.group("pool", "small", [1, 0, 5], json!({})).await;
    let server = release.serve().await;
    let client = &server.client;
    assert_eq!(client.increase("pool", 6).await.unwrap_err().code(), Status::FailedPrecondition);
    client.increase("pool", 5).await.unwrap();
    assert_eq!(client.target("pool").await.unwrap(), 5);
    let machines = world.settles(5, "small").await;
    runs(&server, 5).await;

    let nodes = futures::future::join_all(machines.iter().map(|machine| world.node_ref(machine))).await;
    assert_ne!(nodes[0].provider_id, world.vm(&machines[0]).provider_id());
    assert!(client.instances("pool").await.iter().map(|it| &it.id).eq(nodes.iter().map(|it| &it.provider_id)));
    let group = client.group_of(&nodes[0]).await;
    assert_eq!((&*group.id, group.min, group.max), ("pool", 1, 5));
    assert_eq!(client.group_of(&NodeRef::new("stranger", "other:///1")).await.id, "");

    // The autoscaler deletes Nodes side by side, and repeats a call whose answer it missed.
    let calls = [&nodes[1..3], &nodes[1..3], &nodes[4..], &nodes[2..3]];
    futures::future::try_join_all(calls.map(|nodes| client.delete("pool", nodes))).await.unwrap();
    assert_eq!(client.target("pool").await.unwrap(), 2);
    client.delete("pool", &nodes[1..3]).await.unwrap();
    assert_eq!(world.settles(2, "small").await, [&*machines[0], &machines[3]]);
    release.serve().await.client.delete("pool", &nodes[1..3]).await.unwrap();
    assert_eq!((world.replicas("pool").await, world.cloud.vms().len()), (2, 5));
    assert!((3..=4).contains(&writes(&release)), "one for each call that had something left to do");

    let too_many = client.delete("pool", &[nodes[0].clone(), nodes[3].clone()]).await.unwrap_err();
    assert!(too_many.message().contains("least size") && world.replicas("pool").await == 2, "{too_many}");
    assert!(world.event("pool", "NodeGroupScaledDown").await.contains("It removes"));
    let is_entered =
        |it: &Value| items(&it["status"]["history"]).iter().map(|it| text(&it["cause"])).eq(["Autoscaler"; 3]);
    world.becomes(POOL, "pool", "has the removals in its history", is_entered).await;
    assert_eq!(roles::refused(&release.account.requests().unwrap()), [""; 0]);
}

#[tokio::test]
async fn a_mistake_is_reported_on_its_deployment_and_stops_no_other() {
    let world = World::new().await;
    for name in ["bad", "good"] {
        world.group(name, "small", [0, 0, 3], json!({})).await;
    }
    world.pool(POOL, 0, json!({})).await;
    let set_max =
        async |max| world.kube.patch(POOL, "bad", json!({ "metadata": { "annotations": { MAX_SIZE: max } } })).await;
    set_max("many").await;
    let server = release(&world).await.serve().await;
    let client = &server.client;
    let ids = async || Vec::from_iter(client.groups().await.into_iter().map(|group| group.id));

    assert!(
        world
            .event("bad", "InvalidNodeGroup")
            .await
            .contains(r#"max-size: must be a whole number from 0 to 10000, and is "many""#)
    );
    assert_eq!(ids().await, ["good"]);
    for id in ["bad", "pool", "none", ""] {
        assert_eq!(client.increase(id, 1).await.unwrap_err().code(), Status::NotFound);
    }
    assert!(world.event("good", "NoNodeTemplate").await.contains("MachineClass small has no nodeTemplate"));
    assert_eq!(decoded(&world, client.template("good").await.unwrap()).await["status"]["allocatable"]["pods"], "0");
    set_max("2").await;
    until("both are groups", async || ids().await == ["bad", "good"]).await;

    for optional in ["NodeGroupGetOptions", "PricingNodePrice", "PricingPodPrice"] {
        assert_eq!(client.call::<()>(optional, ()).await.unwrap_err().code(), Status::Unimplemented);
    }
    assert_eq!(client.call::<String>("GPULabel", ()).await.unwrap(), "example.com/gpu");
    for required in ["GetAvailableGPUTypes", "Cleanup"] {
        client.call::<()>(required, ()).await.unwrap();
    }
}

#[tokio::test]
async fn the_api_server_reads_the_template_as_the_node_that_it_describes() {
    let world = World::new().await;
    world.describe("small").await;
    let taints = json!([{ "key": "team", "value": "ml", "effect": "NoSchedule" }]);
    let spec = json!({ "template": { "spec": { "nodeTemplate": { "spec": { "taints": taints } } } } });
    world.group("pool", "small", [0, 0, 3], spec).await;
    let template = release(&world).await.serve().await.client.template("pool").await.unwrap();
    let node = decoded(&world, template).await;

    let (labels, status) = (&node["metadata"]["labels"], &node["status"]);
    assert_eq!([&labels["pool"], &labels["topology.kubernetes.io/zone"]], ["pool", "zone-a"]);
    assert_eq!(node["spec"]["taints"][0], taints[0]);
    assert_eq!(
        [&status["capacity"], &status["allocatable"]],
        [&json!({ "cpu": "8", "memory": "32Gi", "pods": "110" }); 2]
    );
    assert_eq!([&status["conditions"][0]["type"], &status["conditions"][0]["status"]], ["Ready", "True"]);
}

#[tokio::test]
async fn a_class_is_reported_once_its_fallbacks_are_exhausted_too_and_a_passing_error_is_not() {
    let world = World::new().await;
    world.class("spare").await;
    world
        .kube
        .patch("MachineClass", "small", json!({ "metadata": { "annotations": { FALLBACK_CLASSES: "spare" } } }))
        .await;
    let _exhausted = world.refuse_creates("small", Code::ResourceExhausted);
    let passing = world.refuse_creates("spare", Code::Unavailable);
    world.group("pool", "small", [0, 1, 3], json!({})).await;
    let server = release(&world).await.serve().await;
    let (client, _controller) = (&server.client, world.start(&[]));
    let errors =
        async || Vec::from_iter(client.instances("pool").await.into_iter().filter(|it| it.status.error.is_some()));
    until("the fallback has failed twice", async || {
        assert_eq!(errors().await, []);
        passing.hits() >= 2
    })
    .await;

    let _also_exhausted = world.refuse_creates("spare", Code::ResourceExhausted);
    passing.clear();
    let failed = until("the error is listed", async || errors().await.pop()).await;
    let error = failed.status.error.unwrap();
    assert_eq!((failed.status.state, &*error.code, error.class), (CREATING, "ResourceExhausted", 1));
    let stand_in = [NodeRef::new(&failed.id, &failed.id)];
    assert_eq!(client.group_of(&stand_in[0]).await.id, "pool");
    client.delete("pool", &stand_in).await.unwrap();
    assert_eq!(client.target("pool").await.unwrap(), 0);
    world.settles(0, "small").await;
    assert!(world.event("pool", "NodeGroupScaleUpFailed").await.contains("no, sorry"));
}

#[tokio::test]
async fn a_rollout_into_an_exhausted_class_costs_no_node() {
    let world = World::new().await;
    let _controller = world.start(&["--autoscaler-scaledown-annotation-during-rollout=false"]);
    world.group("pool", "small", [0, 2, 5], json!({})).await;
    let machines = world.settles(2, "small").await;
    let server = release(&world).await.serve().await;
    let (client, exhausted) = (&server.client, world.refuse_creates("large", Code::ResourceExhausted));
    world.roll("large").await;
    until("the successor has failed", async || exhausted.hits() > 0).await;
    let node = [world.node_ref(&machines[0]).await];
    until("the least size for a Node is the present one", async || client.group_of(&node[0]).await.min == 2).await;
    assert_eq!(client.groups().await[0].min, 0, "or the autoscaler would undo a user's scale-down");
    runs(&server, 2).await;

    let refusal = client.delete("pool", &node).await.unwrap_err();
    assert_eq!(refusal.code(), Status::FailedPrecondition);
    assert!(world.event("pool", "NodeGroupNotScaled").await.contains("another would go as well"));
    assert_eq!(client.decrease("pool", -1).await.unwrap_err().code(), Status::FailedPrecondition);
    client.increase("pool", 1).await.unwrap();
    let failed = until("the scale-up is listed as failed", async || {
        client.instances("pool").await.into_iter().find(|it| it.status.error.is_some())
    });
    let id = failed.await.id;
    client.delete("pool", &[NodeRef::new(&id, &id)]).await.unwrap();
    world.gone("Machine", id.rsplit('/').next().unwrap()).await;
    stays("the old Machines serve", async || world.cloud.live_vms().len() == 2 && world.replicas("pool").await == 2)
        .await;
}

#[tokio::test]
async fn a_decrease_takes_only_machines_that_have_not_joined() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    world.group("pool", "small", [0, 1, 5], json!({})).await;
    let first = world.settles(1, "small").await;
    world.cloud.configure(|cloud| cloud.join_after = None);
    let server = release(&world).await.serve().await;
    server.client.increase("pool", 2).await.unwrap();
    until("both VMs boot", async || world.cloud.live_vms().len() == 3).await;
    world.vm(&first[0]).set_condition("Ready", "False", std::time::Duration::ZERO).await.unwrap();
    world.reaches(&first[0], "Unknown").await;

    assert_eq!(server.client.decrease("pool", -3).await.unwrap_err().code(), Status::FailedPrecondition);
    server.client.decrease("pool", -2).await.unwrap();
    until("the two VMs are gone", async || world.cloud.live_vms().len() == 1).await;
    assert!(world.vm(&first[0]).is_alive());
}

#[tokio::test]
async fn out_of_sight_of_the_api_server_the_loop_is_skipped_and_nothing_is_written() {
    let world = World::new().await;
    world.group("pool", "small", [0, 0, 3], json!({})).await;
    let (release, link) = (release(&world).await, Link::to(world.plane.port()).await.unwrap());
    let server = release.serve_through(&release.account.kubeconfig_through(&link).unwrap()).await;
    link.cut();
    let error = until("Refresh fails", async || server.client.refresh().await.err()).await;
    assert!(error.code() == Status::Unavailable && error.message().contains("cannot watch"), "{error}");
    assert_eq!(server.client.increase("pool", 1).await.unwrap_err().code(), Status::Unavailable);
    link.heal();
    until("Refresh works", async || server.client.refresh().await).await;
    assert_eq!((server.client.target("pool").await.unwrap(), writes(&release)), (0, 0));
}
