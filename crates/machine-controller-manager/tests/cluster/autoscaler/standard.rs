//! The real `cluster-autoscaler` and the real scheduler. `CLUSTER_AUTOSCALER` is the path of the former.

use std::{fs, path::Path, time::Duration};

use mcm_api::keys::taint::CRITICAL_COMPONENTS;
use mcm_sandbox::{ControlPlane, Program, cloud::Code, holds_for};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Release, arguments_of};
use crate::{
    install::roles,
    objects::{name_of, text},
    world::{World, until},
};

const IMPATIENT: [&str; 6] = [
    "--scan-interval=1s",
    "--scale-down-unneeded-time=3s",
    "--scale-down-delay-after-add=1s",
    "--scale-down-delay-after-failure=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=1s",
];

/// An autoscaler sees all of its cluster, so each test has its own.
async fn plane() -> ControlPlane {
    let controllers = ["deployment-controller", "node-lifecycle-controller", "replicaset-controller"];
    ControlPlane::builder().controllers(controllers).with_scheduler().start().await.unwrap()
}

/// Writes a CA, and one certificate for both ends. Gives the server's flags, and the autoscaler's lines of configuration.
fn certificates(folder: &Path) -> (Vec<String>, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let files = [
        ("tls-cert-file", "cert", certificate.pem()),
        ("tls-private-key-file", "key", key.serialize_pem()),
        ("client-ca-file", "cacert", authority.pem()),
    ];
    let written = files.into_iter().map(|(flag, name, pem)| {
        let path = folder.join(name);
        fs::write(&path, pem).unwrap();
        (format!("--{flag}={}", path.display()), format!("\n{name}: {}", path.display()))
    });
    written.unzip()
}

struct Autoscaler {
    release: Release,
    _server: Program,
    program: Program,
    _files: TempDir,
}

impl Autoscaler {
    /// Both programs of the chart's pod, with its arguments and under its roles.
    async fn start(world: &World<'_>, values: &str, is_encrypted: bool) -> Self {
        let binary =
            std::env::var_os("CLUSTER_AUTOSCALER").expect("CLUSTER_AUTOSCALER must be the path of that program");
        world.cloud.configure(|cloud| (cloud.run_pods, cloud.heartbeat) = (true, Some(Duration::from_secs(5))));
        let release = Release::install(world, values).await;
        // No kubelet runs the chart's own pods, and they must not count as work.
        for deployment in world.kube.list("Deployment").await {
            world.kube.patch("Deployment", name_of(&deployment), json!({ "spec": { "replicas": 0 } })).await;
        }
        until("they are gone", async || world.kube.list("Pod").await.is_empty()).await;

        let (files, kubeconfig) = (TempDir::new().unwrap(), release.account.kubeconfig().unwrap());
        let (flags, keys) = if is_encrypted { certificates(files.path()) } else { Default::default() };
        let (server, address) = release.start(&kubeconfig, flags).await;
        let given = text(&release.manifest.first("ConfigMap")["data"]["cloud-config.yaml"]);
        let config = files.path().join("cloud-config.yaml");
        fs::write(&config, given.replace("127.0.0.1:8086", &address) + &keys).unwrap();
        let mut arguments = arguments_of(&release.manifest, 1);
        arguments.extend(IMPATIENT.into_iter().chain(["--address=127.0.0.1:0", "--v=2"]).map(String::from));
        arguments.push(format!("--cloud-config={}", config.display()));
        arguments.push(format!("--kubeconfig={}", kubeconfig.display()));
        Self { program: Program::start(binary, arguments).unwrap(), release, _server: server, _files: files }
    }

    fn assert_had_its_rights(&self) {
        assert_eq!(roles::refused(&self.release.account.requests().unwrap()), [""; 0]);
    }
}

/// So many pods of `cpu` each. A Node has 8.
async fn workload(world: &World<'_>, replicas: i32, cpu: i32, mut pod: Value) {
    let labels = json!({ "app": "web" });
    pod["containers"] = json!([{ "name": "c", "image": "app", "resources": { "requests": { "cpu": cpu } } }]);
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
    world.kube.create("Deployment", "web", json!({ "spec": spec })).await;
}

/// Waits until exactly so many pods run, and gives their Nodes.
async fn run(world: &World<'_>, count: usize) -> Vec<String> {
    let what = format!("{count} pods run");
    let nodes = until(&what, async || {
        let pods = world.kube.list("Pod").await;
        let all_run = pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running");
        all_run.then(|| pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).collect())
    });
    nodes.await
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler; run by `make test-autoscaler`"]
async fn pending_pods_grow_the_right_pool_from_zero_and_idle_nodes_go() {
    let plane = plane().await;
    let world = World::on(&plane).await;
    world.describe("small").await;
    world.class("undescribed").await;
    let taints = json!([{ "key": "reserved", "effect": "NoSchedule" }]);
    let reserved = json!({ "template": { "spec": { "nodeTemplate": { "spec": { "taints": taints } } } } });
    world.group("reserved", "small", [0, 0, 5], reserved).await;
    world.group("undescribed", "undescribed", [0, 0, 5], json!({})).await;
    world.group("invalid", "small", [3, 0, 1], json!({})).await;
    for name in ["other", "pool"] {
        world.group(name, "small", [0, 0, 5], json!({})).await;
    }
    let (autoscaler, _controller) = (Autoscaler::start(&world, "replicas=1", false).await, world.start(&[]));

    let wanted = json!({ "key": "pool", "operator": "NotIn", "values": ["other"] });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [wanted] }] });
    let affinity = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
    // While a new Node has its startup taint, the autoscaler must go on waiting for it.
    let startup = json!([{ "key": CRITICAL_COMPONENTS, "effect": "NoSchedule" }]);
    world.cloud.configure(|cloud| cloud.join_taints = serde_json::from_value(startup).unwrap());
    workload(&world, 3, 5, json!({ "affinity": affinity })).await;
    until("three Nodes register", async || world.kube.list("Node").await.len() == 3).await;
    holds_for("no more are added", Duration::from_secs(8), async || world.replicas("pool").await == 3).await.unwrap();
    world.cloud.configure(|cloud| cloud.join_taints.clear());
    for node in world.kube.list("Node").await {
        world.kube.patch("Node", name_of(&node), json!({ "spec": { "taints": null } })).await;
    }
    run(&world, 3).await;
    world.settles(3, "small").await;
    assert_eq!(world.replicas("pool").await, 3);

    world.kube.patch("Deployment", "web", json!({ "spec": { "replicas": 1 } })).await;
    let busy = run(&world, 1).await;
    let left = world.settles(1, "small").await;
    assert_eq!((world.vm(&left[0]).node_name(), world.replicas("pool").await), (&*busy[0], 1));

    world.kube.patch("Deployment", "web", json!({ "spec": { "replicas": 0 } })).await;
    world.settles(0, "small").await;
    assert_eq!((world.replicas("pool").await, world.cloud.vms().len()), (0, 3));

    let least = json!({ "metadata": { "annotations": { mcm_api::keys::annotation::MIN_SIZE: "1" } } });
    world.kube.patch("MachineDeployment", "undescribed", least).await;
    world.settles(1, "undescribed").await;
    autoscaler.assert_had_its_rights();
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler; run by `make test-autoscaler`"]
async fn an_exhausted_pool_gives_way_to_another_and_its_rollout_costs_no_node() {
    let plane = plane().await;
    let world = World::on(&plane).await;
    world.class("spot").await;
    for (name, class) in [("cheap", "spot"), ("pool", "small")] {
        world.describe(class).await;
        world.group(name, class, [0, 0, 5], json!({})).await;
    }
    let priorities = json!({ "data": { "priorities": "10: [pool]\n20: [cheap]\n" } });
    world.kube.create("ConfigMap", "cluster-autoscaler-priority-expander", priorities).await;
    let exhausted = world.refuse_creates("spot", Code::ResourceExhausted);
    let autoscaler =
        Autoscaler::start(&world, "autoscaler.clusterAutoscaler.extraArgs={--expander=priority}", true).await;
    let _controller = world.start(&["--autoscaler-scaledown-annotation-during-rollout=false"]);

    workload(&world, 2, 5, json!({})).await;
    let busy = run(&world, 2).await;
    world.settles(2, "small").await;
    assert_eq!([world.replicas("cheap").await, world.replicas("pool").await], [0, 2]);
    assert!(exhausted.hits() > 0 && autoscaler.program.log().contains("OutOfResource"));

    // The successor's Node is empty, and the old ones may go only once it has served for an hour.
    world.kube.patch("MachineDeployment", "pool", json!({ "spec": { "minReadySeconds": 3600 } })).await;
    world.roll("large").await;
    until("the successor runs", async || world.cloud.live_vms().len() == 3).await;
    let is_whole = async || world.replicas("pool").await == 2 && world.cloud.live_vms().len() == 3;
    holds_for("no Node goes", Duration::from_secs(20), is_whole).await.unwrap();
    assert_eq!(run(&world, 2).await, busy);
    assert!(!autoscaler.program.log().contains("removing empty node"), "it does not even try");
    autoscaler.assert_had_its_rights();
}
