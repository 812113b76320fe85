//! Surge before evicting, with Kubernetes' own Deployment and ReplicaSet controllers and its scheduler.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use mcm_api::Metadata;
use mcm_sandbox::{ControlPlane, Controller, Signal};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, watch};

use crate::{
    objects::{items, name_of, text},
    world::{PATIENCE, World, merged, until},
};

/// A pod with this readiness gate is ready only when the test says so.
const GATE: &str = "example.com/ready";

async fn plane() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let controllers = ["deployment-controller", "disruption-controller", "replicaset-controller"];
    PLANE.get_or_try_init(|| ControlPlane::builder().controllers(controllers).with_scheduler().start()).await.unwrap()
}

/// A pool of two Machines, and one replica of `web` under a budget that can spare none.
struct Scene {
    world: World<'static>,
    controller: Controller,
    /// The Machine that has the pod.
    machine: String,
    /// The fewest pods that have served since.
    fewest: watch::Receiver<usize>,
}

fn start(world: &World) -> Controller {
    world.start(&["--leader-elect=false"])
}

impl Scene {
    async fn new(surge: bool, deployment: Value) -> Self {
        let world = World::on(plane().await).await;
        world.cloud.configure(|cloud| cloud.run_pods = true);
        let (controller, own) = (start(&world), json!({ "test": world.kube.namespace }));
        world.policy(json!({ "drain": { "surge": surge } })).await;
        let template = json!({ "spec": { "nodeTemplate": { "metadata": { "labels": own } } } });
        world.pool("MachineDeployment", 2, json!({ "template": template })).await;
        let machines = world.settles(2, "small").await;

        let (labels, containers) = (json!({ "app": "web" }), json!([{ "name": "c", "image": "app" }]));
        let pod =
            json!({ "containers": containers, "nodeSelector": own, "readinessGates": [{ "conditionType": GATE }] });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
        world.kube.create("Deployment", "web", json!({ "spec": merged(spec, deployment) })).await;
        let first = open_gate(&world, 1).await;
        world.budget("web", "web", json!({ "minAvailable": 1 }), 1).await;
        let machine = machines.into_iter().find(|it| first["spec"]["nodeName"] == world.vm(it).node_name()).unwrap();
        let fewest = count_serving(&world);
        Self { world, controller, machine, fewest }
    }

    async fn restart(&mut self, meanwhile: impl AsyncFnOnce(&World)) {
        self.controller.signal(Signal::Kill).unwrap();
        self.controller.wait(PATIENCE).await.unwrap();
        meanwhile(&self.world).await;
        self.controller = start(&self.world);
    }

    async fn surges(&self) {
        self.world.kube.delete("Machine", &self.machine).await;
        self.world.becomes("Deployment", "web", "has one more replica", |it| it["spec"]["replicas"] == 2).await;
    }

    async fn ends_with(&self, replicas: i32) {
        let is_clean = |it: &Value| {
            let marks = json!([it["metadata"]["labels"], it["metadata"]["annotations"]]);
            it["spec"]["replicas"] == replicas && !marks.to_string().contains("surge")
        };
        self.world.becomes("Deployment", "web", &format!("has {replicas} replicas and no note"), is_clean).await;
    }

    async fn blocker(&self, reason: &str) -> Value {
        let find =
            |machine: &Value| items(&machine["status"]["blockers"]).iter().find(|it| it["reason"] == reason).cloned();
        find(&self.world.becomes("Machine", &self.machine, reason, |machine| find(machine).is_some()).await).unwrap()
    }
}

/// Waits until so many pods run, lets the one that is not ready become so, and gives it.
async fn open_gate(world: &World<'_>, pods: usize) -> Value {
    let pod = until("a new pod runs", async || {
        let running: Vec<_> =
            world.kube.list("Pod").await.into_iter().filter(|it| it["status"]["phase"] == "Running").collect();
        running.iter().find(|it| running.len() == pods && !it["status"].to_string().contains(GATE)).cloned()
    })
    .await;
    world.kube.patch_status("Pod", name_of(&pod), json!({ "conditions": [{ "type": GATE, "status": "True" }] })).await;
    pod
}

fn count_serving(world: &World) -> watch::Receiver<usize> {
    let (fewest, receiver) = watch::channel(usize::MAX);
    let pods = kube::Api::<Pod>::namespaced(world.kube.client.clone(), &world.kube.namespace);
    let mut serving = std::collections::BTreeSet::new();
    tokio::spawn(watcher(pods, watcher::Config::default()).default_backoff().touched_objects().for_each(move |pod| {
        if let Ok(pod) = pod {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            let serves = !pod.is_deleting() && conditions.any(|it| it.type_ == "Ready" && it.status == "True");
            let has_changed = if serves { serving.insert(pod.id().to_owned()) } else { serving.remove(pod.id()) };
            fewest.send_modify(|fewest| *fewest = if has_changed { serving.len().min(*fewest) } else { *fewest });
        }
        async {}
    }));
    receiver
}

#[tokio::test]
async fn the_only_replica_moves_with_no_downtime_across_restarts() {
    let mut scene = Scene::new(true, json!({})).await;
    scene.surges().await;
    assert_eq!(scene.blocker("Surging").await["waitingHelps"], true);
    scene.restart(async |world| drop(open_gate(world, 2).await)).await;
    until("the pod is evicted", async || {
        scene.world.requests("create", "pods/eviction").iter().any(|it| it.code == 201)
    })
    .await;
    scene.restart(async |_| ()).await;
    scene.ends_with(1).await;
    scene.world.gone("Machine", &scene.machine).await;
    assert_eq!(
        (
            *scene.fewest.borrow(),
            scene.world.requests("patch", "deployments").iter().filter(|it| it.code == 200).count()
        ),
        (1, 2)
    );
}

#[tokio::test]
async fn the_replica_goes_when_the_new_pod_never_gets_ready_or_the_machine_is_forced_away() {
    let patches = [
        json!({ "spec": { "drainTimeout": "1s" } }),
        json!({ "metadata": { "labels": { "force-deletion": "True" } } }),
    ];
    for patch in patches {
        let scene = Scene::new(true, json!({})).await;
        scene.surges().await;
        scene.world.kube.patch("Machine", &scene.machine, patch).await;
        scene.ends_with(1).await;
    }
}

#[tokio::test]
async fn the_replica_goes_when_the_machine_and_the_policy_went_while_the_controller_was_down() {
    let mut scene = Scene::new(true, json!({})).await;
    scene.surges().await;
    let machine = scene.machine.clone();
    let remove = async |world: &World<'_>| {
        world.kube.patch("Machine", &machine, json!({ "metadata": { "finalizers": null } })).await;
        world.kube.delete("MachinePolicy", "p").await;
    };
    scene.restart(remove).await;
    scene.ends_with(1).await;
}

#[tokio::test]
async fn the_replica_goes_after_a_rollback_too() {
    let scene = Scene::new(true, json!({})).await;
    let (world, namespace) = (&scene.world, &scene.world.kube.namespace);
    scene.surges().await;
    // As kubectl rollout undo does.
    let patch = r#"--patch=[{"op": "replace", "path": "/metadata/annotations", "value": {"cause": "undo"}}]"#;
    world.plane.run("kubectl", ["patch", "deployment/web", "--type=json", patch, "-n", namespace]).await.unwrap();
    world.kube.patch("Machine", &scene.machine, json!({ "spec": { "drainTimeout": "1s" } })).await;
    scene.ends_with(1).await;
}

#[tokio::test]
async fn somebody_elses_replicas_stand_even_if_they_are_the_same_number() {
    let scene = Scene::new(true, json!({})).await;
    scene.surges().await;
    for replicas in ["--replicas=3", "--replicas=2"] {
        let scale = ["scale", "deployment/web", replicas, "-n", &scene.world.kube.namespace];
        scene.world.plane.run("kubectl", scale).await.unwrap();
    }
    scene.world.kube.patch("Machine", &scene.machine, json!({ "spec": { "drainTimeout": "1s" } })).await;
    scene.ends_with(2).await;
}

#[tokio::test]
async fn the_blocker_offers_surge_and_says_why_a_workload_gets_none() {
    let scene = Scene::new(false, json!({})).await;
    let (kube, target) = (&scene.world.kube, json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "web" }));
    kube.create("HorizontalPodAutoscaler", "web", json!({ "spec": { "scaleTargetRef": target, "maxReplicas": 3 } }))
        .await;
    kube.delete("Machine", &scene.machine).await;
    assert!(text(&scene.blocker("BudgetAllowsNoEvictions").await["remedy"]).contains("drain.surge"));
    kube.patch("MachinePolicy", "p", json!({ "spec": { "drain": { "surge": true } } })).await;
    assert!(text(&scene.blocker("SurgeNotPossible").await["message"]).contains("under an autoscaler"));
    assert!(scene.world.requests("patch", "deployments").is_empty());
}
