//! A forecast of a cluster that takes several pages to list.

use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    core::TypeMeta,
};
use serde_json::{Value, json};

use crate::{
    manifests::{budget, deployment, machine, merged, node, pod, running},
    site::{Site, pruning, until},
};

const REPLICAS: usize = 10;
const NAMESPACES: usize = 10;

/// Creates the object, gives it this status, and returns its UID.
async fn create(client: &Client, namespace: Option<&str>, object: Value, status: Option<Value>) -> String {
    let object: DynamicObject = serde_json::from_value(object).unwrap();
    let types: &TypeMeta = object.types.as_ref().unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types).unwrap());
    let api = match namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let created = api.create(&PostParams::default(), &object).await.unwrap().metadata;
    if let Some(status) = status {
        api.patch_status(&created.name.unwrap(), &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    }
    created.uid.unwrap()
}

/// Makes as many Machines, Nodes, workloads and budgets, with ten pods for each. Only the last budget allows nothing.
async fn populate(site: &Site, nodes: usize) {
    let client = &site.plane.client().unwrap();
    let mut namespaces = Vec::new();
    for _ in 0..NAMESPACES {
        namespaces.push(site.plane.create_namespace("team").await.unwrap());
    }
    let node_name = |index: usize| format!("{}-{}", site.namespace, index % nodes);
    let add = async |index: usize| {
        let (name, namespace) = (&node_name(index), Some(&*namespaces[index % NAMESPACES]));
        create(client, None, node(name), None).await;
        let labelled = machine(name, json!({ "metadata": { "labels": { "node": name } } }));
        create(client, Some(&site.namespace), labelled, None).await;

        let workload = merged(deployment(name, REPLICAS, name), json!({ "kind": "ReplicaSet" }));
        let uid = create(client, namespace, workload, None).await;
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true });
        for replica in 0..REPLICAS {
            let owned = json!({ "metadata": { "labels": { "part": name }, "ownerReferences": [owner] } });
            let pod = pod(&format!("{name}-{replica}"), &node_name(index + replica), owned);
            create(client, namespace, pod, Some(running(true))).await;
        }
        let spare = usize::from(index + 1 < nodes);
        let spec = json!({ "maxUnavailable": spare, "selector": { "matchLabels": { "part": name } } });
        let status = json!({
            "observedGeneration": 1, "expectedPods": REPLICAS, "currentHealthy": REPLICAS,
            "desiredHealthy": REPLICAS - spare, "disruptionsAllowed": spare,
        });
        create(client, namespace, budget(name, spec), Some(json!({ "status": status }))).await;
    };
    stream::iter(0..nodes).for_each_concurrent(8, add).await;
}

async fn forecast_pages_through(nodes: usize) {
    let site = Site::on(pruning().await).await;
    populate(&site, nodes).await;
    let user = site.plane.cluster_admin("operator").unwrap();
    let kubeconfig = user.kubeconfig().unwrap();
    let ran =
        site.sh(&format!("time kubectl-machine forecast -n $NS -o json --kubeconfig {}", kubeconfig.display())).await;
    println!("{nodes} nodes and {} pods:{}", nodes * REPLICAS, ran.err);

    let forecast = ran.json();
    let drains = forecast["drains"].as_array().unwrap();
    let stalled = drains.iter().filter(|drain| drain["verdict"] == "Stalls").count();
    assert_eq!((ran.code, drains.len(), stalled), (Some(3), nodes, REPLICAS));
    assert!(drains.iter().all(|drain| drain["pods"] == REPLICAS));

    let last = async || Some(user.requests().unwrap()).filter(|all| all.iter().any(|it| it.is("list", "statefulsets")));
    let requests = until("the audit log is written", last).await;
    let pod_pages = requests.iter().filter(|request| request.is("list", "pods")).count();
    println!("{} requests, {pod_pages} of them for pods", requests.len());
    assert!(pod_pages >= (nodes * REPLICAS).div_ceil(500) && requests.len() < pod_pages + 20);
    assert!(requests.iter().all(|request| request.uri.contains("limit=500")));
}

#[tokio::test]
async fn a_forecast_pages_through_its_lists() {
    forecast_pages_through(60).await;
}

#[tokio::test]
#[ignore = "a measurement, whose cluster takes minutes to fill"]
async fn a_thousand_nodes_and_ten_thousand_pods() {
    forecast_pages_through(1000).await;
}
