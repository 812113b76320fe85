//! The chart's options, and the values that it refuses.

use serde_json::{Value, json};

use super::{
    CHART,
    helm::{Manifest, template},
    read,
};
use crate::{
    objects::{items, text},
    world::World,
};

pub fn with(values: &str) -> Result<Manifest, String> {
    template(&["--set=provider.builtIn=true,crds.install=false", "--set", values])
}

pub fn with_file(values: &Value) -> Result<Manifest, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    template(&["--set=provider.builtIn=true,crds.install=false", "--values", file.path().to_str().unwrap()])
}

pub fn assert_refused(values: &str, words: &str) {
    let error = with(values).err().unwrap_or_else(|| panic!("{values} is accepted"));
    assert!(error.contains(words), "{values}: {error}");
}

#[test]
fn the_chart_has_the_crds_and_the_version_of_the_code() {
    let manifest = template(&["--set=provider.endpoint=https://provider.example"]).unwrap();
    let crds = mcm_api::crds();
    assert_eq!(manifest.all("CustomResourceDefinition").count(), crds.len());
    for crd in crds {
        let name = &crd["metadata"]["name"];
        let rendered = manifest.0.iter().find(|it| it["metadata"]["name"] == *name).unwrap();
        assert!(rendered["spec"] == crd["spec"], "{name} is out of date: run `make crds`");
    }
    let image = &manifest.pod()["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("machine-controller-manager:", env!("CARGO_PKG_VERSION")));
}

#[test]
fn each_way_to_install_renders_its_own_objects() {
    let one_cluster = "ClusterRole ClusterRoleBinding Deployment Role Role Role RoleBinding RoleBinding RoleBinding Service ServiceAccount";
    let control = "Deployment Role RoleBinding Service ServiceAccount";
    for (values, kinds) in [
        ("replicas=1", one_cluster),
        ("target.kubeconfigSecret.name=target", control),
        ("target.enabled=false", control),
        ("rbac.create=false,serviceAccount.create=false", "Deployment Service"),
    ] {
        assert_eq!(with(values).unwrap().kinds().join(" "), kinds, "{values}");
    }

    let user = "--set=target.rbacOnly=true,target.subjects[0].kind=User,target.subjects[0].name=mcm";
    let target = template(&["--values=tests/everything.yaml", user]).unwrap();
    assert_eq!(
        target.kinds().join(" "),
        "ClusterRole ClusterRoleBinding Role Role RoleBinding RoleBinding ServiceAccount"
    );
    for binding in ["ClusterRoleBinding", "RoleBinding"] {
        assert_eq!(target.first(binding)["subjects"], json!([{ "kind": "User", "name": "mcm" }]));
    }
}

#[test]
fn a_mistake_in_the_values_is_named() {
    for (values, named) in [
        ("replica=2", "replica"),
        ("controllers.machineset=false", "machineset"),
        ("metrics.serviceMonitor.enable=true", "enable"),
        ("log.format=yaml", "format"),
        ("admissionPolicy.enabled=yes", "admissionPolicy"),
        ("provider.endpoint=http://provider.example", "endpoint"),
        ("provider.sidecar.name=provider", "image"),
        ("provider.builtIn=false", "set provider.endpoint"),
        ("provider.tokenSecret.name=token", "need provider.endpoint"),
        ("replicas=2,leaderElection=false", "needs leaderElection"),
        ("target.enabled=false,controllers.taintEviction=true", "rules out"),
        ("extraArgs={--leader_elect=false}", "set through leaderElection"),
    ] {
        assert_refused(values, named);
    }
}

#[test]
fn the_schema_and_the_documented_values_have_the_same_keys() {
    fn compare(values: &Value, schema: &Value, path: &str) {
        let (Some(values), Some(known)) = (values.as_object(), schema["properties"].as_object()) else { return };
        // Those are Kubernetes' own types, and `global` is Helm's.
        if path.ends_with(".resources") || path == ".affinity" {
            return;
        }
        let keys = |map: &serde_json::Map<String, Value>| {
            map.keys().filter(|key| *key != "global").cloned().collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!((keys(values), &schema["additionalProperties"]), (keys(known), &json!(false)), "{path}");
        values.iter().for_each(|(key, value)| compare(value, &known[key], &format!("{path}.{key}")));
    }
    let values = serde_saphyr::from_str(&read(&format!("{CHART}/values.yaml"))).unwrap();
    compare(&values, &serde_json::from_str(&read(&format!("{CHART}/values.schema.json"))).unwrap(), "");
}

#[tokio::test]
async fn with_every_option_the_api_server_accepts_the_objects_and_a_restricted_pod() {
    let World { plane, kube, .. } = World::new().await;
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    kube.patch("Namespace", &kube.namespace, json!({ "metadata": { "labels": labels } })).await;
    let (namespace, separate) =
        (format!("--namespace={}", kube.namespace), "--set=target.kubeconfigSecret.name=target");
    let manifest =
        template(&["--values=tests/everything.yaml", "--set=crds.install=false", separate, &namespace]).unwrap();
    let optional =
        ["ConfigMap", "FlowSchema", "NetworkPolicy", "PodDisruptionBudget", "PrometheusRule", "ServiceMonitor"];
    assert!(optional.iter().all(|kind| manifest.kinds().contains(kind)), "{:?}", manifest.kinds());

    let built_in: Vec<_> = manifest.0.iter().filter(|it| it["apiVersion"] != "monitoring.coreos.com/v1").collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "apiVersion": "v1", "kind": "List", "items": built_in }).to_string()).unwrap();
    let create = ["create", "--dry-run=server", "--validate=strict", "--filename", file.path().to_str().unwrap()];
    plane.run("kubectl", create).await.unwrap();

    let pod = kube.create("Pod", "controller", manifest.pod().clone()).await;
    let [controller, sidecar] = [0, 1].map(|index| &pod["spec"]["containers"][index]);
    assert_eq!(controller["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!((text(&sidecar["name"]), text(&sidecar["image"])), ("provider", "provider:1"));
    assert_eq!(pod["spec"]["initContainers"][0]["securityContext"], controller["securityContext"]);
    let files: Vec<_> =
        manifest.arguments().into_iter().filter_map(|it| it.find("=/").map(|at| &it[at + 1..])).collect();
    assert_eq!(files.len(), 3);
    for (folder, _) in files.into_iter().filter_map(|file| file.rsplit_once('/')) {
        assert!(items(&controller["volumeMounts"]).iter().any(|mount| mount["mountPath"] == folder), "{folder}");
    }
}
