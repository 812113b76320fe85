//! Writes to the cluster, as plain JSON.

use anyhow::{Context, Result};
use axum::http::Request;
use kube::Client;
use serde_json::{Value, json};

/// The objects of one kind in one namespace.
#[derive(Clone, Copy)]
pub struct Collection {
    kind: &'static str,
    api_version: &'static str,
    path: &'static str,
}

const fn of(kind: &'static str, api_version: &'static str, path: &'static str) -> Collection {
    Collection { kind, api_version, path }
}

const OURS: &str = "machine.sapcloud.io/v1alpha1";
pub const MACHINES: Collection = of("Machine", OURS, "namespaces/default/machines");
pub const DEPLOYMENTS: Collection = of("MachineDeployment", OURS, "namespaces/default/machinedeployments");
pub const POLICIES: Collection = of("MachinePolicy", OURS, "namespaces/default/machinepolicies");
pub const CLASSES: Collection = of("MachineClass", OURS, "namespaces/default/machineclasses");
pub const NODES: Collection = of("Node", "v1", "nodes");
pub const PODS: Collection = of("Pod", "v1", "namespaces/default/pods");
pub const SECRETS: Collection = of("Secret", "v1", "namespaces/default/secrets");
pub const BUDGETS: Collection = of("PodDisruptionBudget", "policy/v1", "namespaces/default/poddisruptionbudgets");
pub const REPLICA_SETS: Collection = of("ReplicaSet", "apps/v1", "namespaces/default/replicasets");
pub const DAEMON_SETS: Collection = of("DaemonSet", "apps/v1", "namespaces/default/daemonsets");

pub struct Rest(pub Client);

impl Rest {
    pub async fn create(&self, collection: Collection, name: &str, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (json!(collection.api_version), json!(collection.kind));
        object["metadata"]["name"] = json!(name);
        self.send("POST", collection, "", object).await
    }

    /// `name` may end in `/status`.
    pub async fn patch(&self, collection: Collection, name: &str, patch: Value) -> Result<()> {
        self.send("PATCH", collection, name, patch).await
    }

    pub async fn delete(&self, collection: Collection, name: &str) -> Result<()> {
        self.send("DELETE", collection, name, json!({})).await
    }

    pub async fn evict(&self, pod: &str) -> Result<()> {
        let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod } });
        self.send("POST", PODS, &format!("{pod}/eviction"), eviction).await
    }

    async fn send(&self, method: &str, collection: Collection, name: &str, body: Value) -> Result<()> {
        let Collection { api_version, path, .. } = collection;
        let uri = format!("/{}/{api_version}/{path}/{name}", if api_version == "v1" { "api" } else { "apis" });
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request =
            Request::builder().method(method).uri(uri.trim_end_matches('/')).header("content-type", media_type);
        let answer = self.0.request_text(request.body(body.to_string().into_bytes())?).await;
        answer.map(drop).with_context(|| format!("{method} {uri}"))
    }
}
