//! Real releases, on one cluster and on two, with the controller under the chart's roles.

use std::{fs, process::Command, time::Duration};

use mcm_sandbox::{Cloud, ControlPlane, Controller, Signal, control_plane::Identity, wait_for};
use serde_json::{Value, json};

use super::{
    CHART,
    helm::{Manifest, NAME},
    in_repository,
    probes::{until_metric, until_ready},
    read, roles,
    scenario::Scenario,
};
use crate::{
    objects::{Kube, name_of, text},
    world::{BINARY, PATIENCE, World},
};

const NAMESPACE: &str = "machines";

/// Runs a Helm command on the release.
async fn helm(plane: &ControlPlane, command: &[&str], more: &[&str]) -> String {
    plane.run("helm", [command, &["mcm", "--namespace", NAMESPACE], more].concat()).await.unwrap()
}

async fn of_crds(plane: &ControlPlane, field: &str) -> String {
    plane.run("kubectl", ["get", "crds", &format!("--output=jsonpath={{.items[*]{field}}}")]).await.unwrap()
}

#[tokio::test]
async fn a_release_on_one_cluster_needs_only_an_endpoint() {
    let world = World::new().await;
    let (plane, namespace) = (world.plane, &world.kube.namespace);
    let (chart, endpoint) = (in_repository(CHART), format!("--set=provider.endpoint={}", world.cloud.endpoint()));
    // This cluster has the CRDs already.
    let install = ["install", "mcm", chart.to_str().unwrap(), "-n", namespace, &endpoint, "--set=crds.install=false"];
    plane.run("helm", install).await.unwrap();
    let manifest = Manifest::parse(&plane.run("helm", ["get", "manifest", "mcm", "-n", namespace]).await.unwrap());
    let account = plane.service_account(namespace, NAME).await.unwrap();
    let controller = Controller::builder(BINARY, account.kubeconfig().unwrap()).flags(manifest.arguments());
    let controller = controller.start().unwrap();

    world.pool("MachineDeployment", 1, json!({})).await;
    world.settles(1, "small").await;
    world.kube.delete("MachineDeployment", "pool").await;
    world.gone("MachineDeployment", "pool").await;
    assert_eq!(roles::refused(&account.requests().unwrap()), [""; 0]);
    assert!(!controller.log().contains("permissions are missing"));
}

#[tokio::test]
async fn a_release_needs_every_verb_of_its_roles_and_no_other() {
    let (plane, target) = tokio::join!(ControlPlane::builder().crds([]).without_controllers().start(), World::new());
    let plane = &plane.unwrap();
    let control = World {
        plane,
        kube: Kube { client: plane.client().unwrap(), namespace: NAMESPACE.into() },
        cloud: Cloud::start(target.kube.client.clone()).await.unwrap(),
        identity: plane.cluster_admin("early").unwrap(),
    };
    let scenario = Scenario { control: &control, target: &target };
    without_crds_the_controller_exits_and_names_them(&control).await;

    let endpoint = format!("--set=provider.endpoint={}", control.cloud.endpoint());
    let chart = in_repository(CHART);
    let chart = chart.to_str().unwrap();
    let values = [&*endpoint, "--set=controllers.taintEviction=true,target.kubeconfigSecret.name=target,replicas=2"];
    install_with_an_older_crd_and_upgrade(plane, chart, &values).await;
    helm(
        target.plane,
        &["install"],
        &[&[chart, "--create-namespace", "--set=target.rbacOnly=true"], &values[..]].concat(),
    )
    .await;

    let (in_control, in_target) = tokio::join!(release_on(plane), release_on(target.plane));
    let kubeconfig = in_control.1.kubeconfig().unwrap();
    // Only the credentials and the port differ from the pod's.
    let replica = Controller::builder(BINARY, &kubeconfig)
        .flags(in_control.0.arguments())
        .control_kubeconfig(&kubeconfig)
        .target_kubeconfig(in_target.1.kubeconfig().unwrap());
    let leader = replica.start().unwrap();
    until_metric(&leader, "mcm_leader 1.0").await;
    let standby = replica.start().unwrap();
    until_ready(&standby).await;
    until_metric(&standby, "mcm_leader 0.0").await;

    create_the_pool_of_the_manual(&control.kube).await;
    let rules = json!([{ "namespaces": { "matchLabels": { "team": "storage" } }, "order": 1 }]);
    control.policy(json!({ "maxDisrupted": 2, "drain": { "rules": rules } })).await;
    let drain = async {
        scenario.block_a_drain().await;
        scenario.finish_the_drain().await;
    };
    tokio::join!(drain, scenario.roll_out(), scenario.repair_in_a_standalone_set(), scenario.evict_for_a_taint());
    scenario.raise_a_timeout().await;
    assert!(!leader.log().contains("permissions"));
    leader.signal(Signal::Term).unwrap();
    assert!(leader.wait(PATIENCE).await.unwrap().success());
    until_metric(&standby, "mcm_leader 1.0").await;
    control.kube.delete("MachineDeployment", "pool").await;
    control.gone("MachineDeployment", "pool").await;

    for (manifest, account) in [&in_control, &in_target] {
        assert_exactly_the_grants_were_used(manifest, account).await;
    }
    drop(standby);

    helm(plane, &["uninstall"], &[]).await;
    assert_eq!(control.kube.get("Deployment", NAME).await, Value::Null);
    assert_eq!(of_crds(plane, ".status.conditions[*].type").await, ["NamesAccepted Established"; 5].join(" "));
    assert_eq!(control.kube.get("Machine", "tainted").await["status"]["currentStatus"]["phase"], "Running");
}

async fn without_crds_the_controller_exits_and_names_them(world: &World<'_>) {
    let controller = world.start(&[]);
    assert_eq!(controller.wait(PATIENCE).await.unwrap().code(), Some(1));
    assert!(controller.log().contains("lacks the CRDs for machines, machineclasses, machinesets, machinedeployments"));
}

async fn install_with_an_older_crd_and_upgrade(plane: &ControlPlane, chart: &str, values: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let older = folder.path().join("chart");
    assert!(Command::new("cp").arg("-R").arg(chart).arg(&older).status().unwrap().success());
    let crd = older.join("files/crds/machine.sapcloud.io_machineclasses.yaml");
    fs::write(&crd, fs::read_to_string(&crd).unwrap().replace("- mcc", "- older")).unwrap();
    let has_short_name = async |name| of_crds(plane, ".spec.names.shortNames").await.contains(name);

    let notes = helm(plane, &["install"], &[older.to_str().unwrap(), "--create-namespace", values[0]]).await;
    assert!(notes.contains("kubectl --namespace machines get machines"), "{notes}");
    assert!(has_short_name("older").await);
    helm(plane, &["upgrade"], &[&[chart], values].concat()).await;
    assert!(!has_short_name("older").await && has_short_name("mcc").await);
}

async fn release_on(plane: &ControlPlane) -> (Manifest, Identity) {
    let manifest = Manifest::parse(&helm(plane, &["get", "manifest"], &[]).await);
    (manifest, plane.service_account(NAMESPACE, NAME).await.unwrap())
}

async fn create_the_pool_of_the_manual(kube: &Kube) {
    let manual = read("docs/install.md");
    let (yaml, _) = manual.split_once("```yaml\n").unwrap().1.split_once("```").unwrap();
    for object in Manifest::parse(yaml).0 {
        kube.create(text(&object["kind"]), name_of(&object), object.clone()).await;
    }
}

async fn assert_exactly_the_grants_were_used(manifest: &Manifest, account: &Identity) {
    let mut grants = roles::grants(manifest);
    // A policy is read by name only while its cache lags behind a list.
    grants.retain(|grant| (&*grant.verb, &*grant.resource) != ("get", "machinepolicies"));
    assert!(!grants.is_empty());
    // A request is logged only after it is answered.
    let all_are_used = async || {
        let requests = account.requests().unwrap();
        assert_eq!(roles::refused(&requests), [""; 0]);
        let unused: Vec<_> = grants.iter().filter(|grant| !requests.iter().any(|it| grant.covers(it))).collect();
        if unused.is_empty() { Ok(()) } else { Err(format!("unused: {unused:#?}")) }
    };
    wait_for("every granted verb was used", Duration::from_secs(5), all_are_used).await.unwrap();
}
