//! A cluster's objects as JSON, by kind and name.

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    pub namespace: String,
}

fn resource(kind: &str) -> (ApiResource, bool) {
    let (group, version) = match kind {
        _ if kind.starts_with("Machine") => (mcm_api::GROUP, mcm_api::VERSION),
        "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Deployment" => ("apps", "v1"),
        "HorizontalPodAutoscaler" => ("autoscaling", "v2"),
        "PodDisruptionBudget" => ("policy", "v1"),
        "VolumeAttachment" => ("storage.k8s.io", "v1"),
        "Lease" => ("coordination.k8s.io", "v1"),
        _ if kind.contains("Role") => ("rbac.authorization.k8s.io", "v1"),
        _ if kind.ends_with("WebhookConfiguration") || kind.starts_with("Validating") => {
            ("admissionregistration.k8s.io", "v1")
        }
        _ => ("", "v1"),
    };
    let is_global = ["Node", "Namespace", "PersistentVolume", "VolumeAttachment"].contains(&kind)
        || kind.starts_with("Cluster")
        || kind.ends_with("WebhookConfiguration")
        || kind.starts_with("Validating");
    (ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)), is_global)
}

impl Kube {
    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: namespace.into() }
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        match resource(kind) {
            (resource, true) => Api::all_with(self.client.clone(), &resource),
            (resource, false) => Api::namespaced_with(self.client.clone(), &self.namespace, &resource),
        }
    }

    pub async fn try_create(&self, kind: &str, name: &str, mut body: Value) -> kube::Result<Value> {
        (body["apiVersion"], body["kind"]) = (json!(resource(kind).0.api_version), json!(kind));
        body["metadata"]["name"] = json!(name);
        self.api(kind).create(&PostParams::default(), &serde_json::from_value(body).unwrap()).await.map(|it| json!(it))
    }

    pub async fn create(&self, kind: &str, name: &str, body: Value) -> Value {
        self.try_create(kind, name, body).await.unwrap()
    }

    pub async fn try_replace(&self, kind: &str, object: Value) -> kube::Result<()> {
        let whole = serde_json::from_value(object.clone()).unwrap();
        self.api(kind).replace(name_of(&object), &PostParams::default(), &whole).await.map(drop)
    }

    /// `null` if there is no such object.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(kind).get_opt(name).await.unwrap())
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.api(kind).list(&ListParams::default()).await.unwrap().items.iter().map(|it| json!(it)).collect()
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) {
        self.api(kind)
            .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
            .await
            .unwrap();
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.delete_with(kind, name, DeleteParams::default()).await;
    }

    pub async fn delete_with(&self, kind: &str, name: &str, params: DeleteParams) {
        self.api(kind).delete(name, &params).await.unwrap();
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
