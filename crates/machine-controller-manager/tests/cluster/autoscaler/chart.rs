//! The chart's values for the autoscaler.

use serde_json::json;

use super::{NAME, arguments_of, pod_of};
use crate::{
    install::{
        chart::{assert_refused, with},
        helm::{Manifest, template},
        roles::grants,
    },
    objects::{items, name_of, text},
    world::World,
};

const ON: &str = "autoscaler.enabled=true";
const ALONE: &str = "autoscaler.enabled=true,autoscaler.clusterAutoscaler.enabled=false,autoscaler.tlsSecret=tls";
const SEPARATE: &str = "autoscaler.enabled=true,target.kubeconfigSecret.name=one,\
    autoscaler.target.kubeconfigSecret.name=other,autoscaler.clusterAutoscaler.image=standard:1";

fn own(values: &str) -> Manifest {
    Manifest(with(values).unwrap().0.into_iter().filter(|it| name_of(it).starts_with(NAME)).collect())
}

#[test]
fn each_way_to_run_it_renders_its_own_objects() {
    for (values, kinds) in [
        ("replicas=1", ""),
        (ON, "ClusterRole ClusterRoleBinding ConfigMap Deployment Role Role RoleBinding RoleBinding ServiceAccount"),
        (ALONE, "ClusterRole ClusterRoleBinding Deployment Role RoleBinding Service ServiceAccount"),
        (SEPARATE, "ConfigMap Deployment Role RoleBinding ServiceAccount"),
        (
            "autoscaler.enabled=true,target.rbacOnly=true",
            "ClusterRole ClusterRoleBinding Role RoleBinding ServiceAccount",
        ),
    ] {
        assert_eq!(own(values).kinds().join(" "), kinds, "{values}");
    }
}

#[test]
fn one_switch_runs_both_on_a_loopback_of_their_own() {
    let values =
        format!("--set={ON},provider.builtIn=true,hostNetwork=true,image.repository=r.example/mcm,image.tag=v7");
    let outages = "--set=extraArgs={--machine_safety_outage_hold=2h,--startup-taints=a\\,b}";
    let manifest = template(&[&values, outages, "--kube-version=1.33.4"]).unwrap();
    let pod = &pod_of(&manifest)["spec"];
    let images: Vec<_> = items(&pod["containers"]).iter().map(|it| text(&it["image"])).collect();
    assert_eq!(images, ["r.example/mcm-autoscaler:v7", "r.example/cluster-autoscaler:v1.33.0"]);
    assert_eq!(arguments_of(&manifest, 0)[2..], ["--listen=127.0.0.1:8086", "--machine-safety-outage-hold=2h"]);
    assert!(arguments_of(&manifest, 1).ends_with(&["--startup-taint=a".into(), "--startup-taint=b".into()]));
    assert!(pod["hostNetwork"].is_null());
    let controller = &manifest.first("Service")["spec"]["selector"]["app.kubernetes.io/name"];
    assert_ne!(&pod_of(&manifest)["metadata"]["labels"]["app.kubernetes.io/name"], controller);
}

#[test]
fn the_server_alone_writes_only_deployments_and_events_and_nobody_reads_a_secret() {
    let writes = grants(&own(ALONE)).into_iter().filter(|it| !["get", "list", "watch"].contains(&&*it.verb));
    let writes: Vec<_> = writes.map(|it| format!("{} {} in {}", it.verb, it.resource, it.namespace)).collect();
    assert_eq!(writes, ["patch machinedeployments in machines", "create events in machines"]);
    assert!(grants(&own(ON)).iter().all(|it| it.resource != "secrets" && it.resource != "*"));
}

#[test]
fn values_that_do_not_work_together_are_named() {
    for (values, words) in [
        ("autoscaler.clusterAutoscaler.enabled=false", "needs autoscaler.tlsSecret"),
        ("autoscaler.tlsSecret=tls", "talk on loopback"),
        ("target.enabled=false", "rules out autoscaler.enabled"),
        ("target.kubeconfigSecret.name=one", "its own identity"),
        ("target.kubeconfigSecret.name=one,autoscaler.target.kubeconfigSecret.name=other", "minor version"),
        ("autoscaler.extraArgs={--listen=0.0.0.0:1}", "--listen is set through"),
        ("autoscaler.clusterAutoscaler.extraArgs={scan-interval}", "two hyphens"),
        ("autoscaler.clusterAutoscaler.tag=1", "tag"),
    ] {
        assert_refused(&format!("{ON},{values}"), words);
    }
}

#[tokio::test]
async fn each_of_its_pods_is_admitted_as_restricted_and_has_the_files_that_it_names() {
    let World { kube, .. } = World::new().await;
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    kube.patch("Namespace", &kube.namespace, json!({ "metadata": { "labels": labels } })).await;
    // After an upgrade with --reuse-values, only the switch is there.
    let bare = format!("{ON},autoscaler.clusterAutoscaler=null,autoscaler.target=null,autoscaler.resources=null");
    for (number, (values, files)) in [(ON, 1), (ALONE, 3), (SEPARATE, 3), (&bare, 1)].into_iter().enumerate() {
        let pod = kube.create("Pod", &format!("pod-{number}"), pod_of(&own(values)).clone()).await;
        let mut found = 0;
        for container in items(&pod["spec"]["containers"]) {
            let paths = items(&container["args"]).iter().filter_map(|it| text(it).split_once("=/"));
            for (folder, _) in paths.filter_map(|(_, path)| path.rsplit_once('/')) {
                found += items(&container["volumeMounts"])
                    .iter()
                    .filter(|it| it["mountPath"] == format!("/{folder}"))
                    .count();
            }
        }
        assert_eq!(found, files, "{values}");
    }
}

#[tokio::test]
async fn with_every_option_the_api_server_accepts_its_objects() {
    let World { plane, kube, .. } = World::new().await;
    for values in [ON, ALONE] {
        let arguments = ["--values=tests/everything.yaml", "--set", values, "--namespace", &kube.namespace];
        let objects: Vec<_> =
            template(&arguments).unwrap().0.into_iter().filter(|it| name_of(it).starts_with(NAME)).collect();
        assert!(objects.iter().any(|it| it["kind"] == "NetworkPolicy"));
        assert!(objects.iter().all(|it| it["metadata"]["labels"]["example.com/owner"] == "platform"));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string()).unwrap();
        let create = ["create", "--dry-run=server", "--validate=strict", "--filename", file.path().to_str().unwrap()];
        plane.run("kubectl", create).await.unwrap();
    }
}
