//! The controller as Gardener runs it: two containers with its arguments and roles, on upstream's CRDs.

mod autoscaler;
mod pod;
mod roles;
mod worker;

use std::time::Duration;

use mcm_sandbox::{ControlPlane, cloud::Call, holds_for, wait_for};
use pod::{Pod, Users};
use serde_json::{Value, json};

use crate::{
    install::{roles::refused, scenario::Scenario},
    objects::{name_of, text},
    upstream,
    world::{World, until},
};

async fn shoot() -> ControlPlane {
    ControlPlane::builder().crds(upstream::crds()).start().await.unwrap()
}

#[tokio::test]
async fn gardeners_flags_roles_and_crds_are_enough() {
    let plane = shoot().await;
    let world = World::on(&plane).await;
    let (scenario, users) = (Scenario { control: &world, target: &world }, Users::of(&world).await);
    let pod = Pod::start(&world, &users).await;

    world.pool("MachineDeployment", 2, json!({})).await;
    tokio::join!(scenario.block_a_drain(), scenario.roll_out(), scenario.repair_in_a_standalone_set());

    let is_rolled = |it: &Value| it["status"]["replicas"] == 2 && it["status"]["availableReplicas"] == 2;
    let deployment = world.becomes("MachineDeployment", "pool", "is rolled", is_rolled).await;
    let blocked = world.kube.get("Machine", "solo").await;
    assert_eq!([&blocked["status"]["blockers"], &deployment["status"]["selector"]], [&Value::Null; 2]);
    // A write that the server prunes to nothing changes no version, so only the audit log shows it.
    let writes = || {
        let requests = users.seed.requests().unwrap();
        requests.iter().filter(|it| it.is_write() && it.object.api_group == mcm_api::GROUP).count()
    };
    let rests = async || {
        let before = writes();
        holds_for("nothing is written", Duration::from_secs(3), async || writes() == before).await
    };
    wait_for("the controllers come to rest", Duration::from_secs(15), rests).await.unwrap();

    scenario.finish_the_drain().await;
    assert_eq!(refused(&users.seed.requests().unwrap()), ["list machinepolicies"]);
    assert_eq!(refused(&users.shoot.requests().unwrap()), ["get leases", "patch pods/status"]);
    assert!(pod.sidecar.log().contains("permissions are missing: patch pods/status in the target cluster."));
    for log in [pod.manager.log(), pod.sidecar.log()] {
        assert!(!log.contains("has no effect"), "{log}");
        assert!(log.lines().all(|line| line.starts_with(['I', 'W', 'E']) && line.contains("] \"")), "{log}");
    }
}

#[tokio::test]
async fn a_shoot_is_created_rolled_autoscaled_migrated_and_deleted() {
    let plane = shoot().await;
    let world = World::on(&plane).await;
    let users = Users::of(&world).await;
    let pod = Pod::start(&world, &users).await;
    worker::reconcile(&world, "small", 2).await;
    assert_each_container_has_its_lease_and_its_metrics(&world, &pod).await;

    // `minReadySeconds` would make this take a quarter of an hour.
    worker::reconcile(&world, "large", 2).await;
    let before = world.settles(2, "large").await;
    let only_set = async || match &world.kube.list("MachineSet").await[..] {
        [set] => Some(name_of(set).to_owned()),
        _ => None,
    };
    let set = until("the old set is gone", only_set).await;

    autoscaler::scale_up(&world, 4).await;
    let mut added = world.settles(4, "large").await;
    added.retain(|name| !before.contains(name));
    // Left to itself, the set would remove the oldest.
    autoscaler::scale_down(&world, &added).await;
    worker::reconcile(&world, "large", 2).await;
    assert_eq!((world.settles(2, "large").await, only_set().await), (before.clone(), Some(set.clone())));

    pod.stop().await;
    let changes = || [Call::CreateMachine, Call::DeleteMachine].map(|call| world.cloud.calls_to(call).len());
    assert_eq!(changes(), [6, 4]);
    let state = worker::migrate_out(&world).await;
    worker::migrate_in(&world, "large", state).await;
    let _pod = Pod::start(&world, &users).await;
    worker::until_ready(&world, "large").await;
    assert_eq!((world.settles(2, "large").await, only_set().await, changes()), (before.clone(), Some(set), [6, 4]));

    autoscaler::scale_down(&world, &before).await;
    world.settles(0, "large").await;
    autoscaler::scale_up(&world, 1).await;
    world.settles(1, "large").await;
    worker::delete(&world).await;
    assert_eq!((world.cloud.vms().len(), world.cloud.live_vms().len(), world.kube.list("Node").await.len()), (7, 0, 0));
    assert_eq!(refused(&users.seed.requests().unwrap()), ["list machinepolicies"]);
}

/// Gardener drops a metric that comes from the wrong port.
async fn assert_each_container_has_its_lease_and_its_metrics(world: &World<'_>, pod: &Pod) {
    for (container, lease, series) in [
        (&pod.manager, "machine-controller-manager", ["mcm_machine_deployment_items_total", "mcm_machine_set_info"]),
        (&pod.sidecar, "machine-controller", ["mcm_machine_items_total", "mcm_cloud_api_requests_total"]),
    ] {
        let holder = world.kube.get("Lease", lease).await["spec"]["holderIdentity"].take();
        assert!(container.log().contains(&format!("identity={:?}", text(&holder))), "{lease}: {holder}");
        assert_eq!(container.get("/healthz").await.unwrap().0, 200);
        let (_, metrics) = container.get("/metrics").await.unwrap();
        assert!(series.iter().all(|name| metrics.contains(&format!("\n{name}"))), "{metrics}");
    }
}

#[tokio::test]
async fn a_class_namespace_is_refused_by_both_sets_of_crds_unless_validation_is_off() {
    let class = json!({ "kind": "MachineClass", "name": "small", "namespace": "default" });
    let machine = json!({ "apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "Machine", "metadata": { "name": "m" }, "spec": { "class": class } });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, machine.to_string()).unwrap();
    for plane in [&shoot().await, crate::world::plane().await] {
        let apply =
            ["apply", "--dry-run=server", "--output=jsonpath={.spec.class}", "-f", file.path().to_str().unwrap()];
        let refusal = plane.run("kubectl", apply).await.unwrap_err().to_string();
        assert!(refusal.contains(r#"unknown field "spec.class.namespace""#), "{refusal}");
        let stored = plane.run("kubectl", [&apply[..], &["--validate=false"]].concat()).await.unwrap();
        assert_eq!(stored, r#"{"kind":"MachineClass","name":"small"}"#);
    }
}
