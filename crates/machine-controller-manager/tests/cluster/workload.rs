//! Pods, their owners, budgets and volumes.

use mcm_sandbox::cloud::Vm;
use serde_json::{Value, json};

use crate::{
    objects::items,
    world::{World, merged},
};

impl World<'_> {
    /// Creates a workload that has no controller to act for it. Gives the patch that makes a pod one of its own.
    pub async fn owner(&self, kind: &str, name: &str, replicas: i32) -> Value {
        let labels = json!({ "app": name });
        let template =
            json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "c", "image": "app" }] } });
        let mut spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        if kind != "DaemonSet" {
            spec["replicas"] = json!(replicas);
        }
        let uid = self.kube.create(kind, name, json!({ "spec": spec })).await["metadata"]["uid"].take();
        let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true });
        json!({ "metadata": { "labels": labels, "ownerReferences": [owner] } })
    }

    /// Creates a ready pod.
    pub async fn pod(&self, name: &str, node: &str, patch: Value) {
        let base = json!({ "spec": { "nodeName": node, "containers": [{ "name": "c", "image": "app" }] } });
        self.kube.create("Pod", name, merged(base, patch)).await;
        self.set_ready(name, true).await;
    }

    pub async fn set_ready(&self, pod: &str, is_ready: bool) {
        let ready = json!({ "type": "Ready", "status": if is_ready { "True" } else { "False" } });
        self.kube.patch_status("Pod", pod, json!({ "phase": "Running", "conditions": [ready] })).await;
    }

    pub async fn is_untouched(&self, pod: &str) -> bool {
        let pod = self.kube.get("Pod", pod).await;
        !pod.is_null() && pod["metadata"]["deletionTimestamp"].is_null()
    }

    /// Creates a budget over the pods of `app`, and waits until the disruption controller counts so many healthy.
    pub async fn budget(&self, name: &str, app: &str, spec: Value, healthy: i32) {
        let spec = merged(json!({ "selector": { "matchLabels": { "app": app } } }), spec);
        self.kube.create("PodDisruptionBudget", name, json!({ "spec": spec })).await;
        let is_counted =
            |it: &Value| !items(&it["status"]["conditions"]).is_empty() && it["status"]["currentHealthy"] == healthy;
        self.becomes("PodDisruptionBudget", name, "has a status", is_counted).await;
    }

    /// The name of the PersistentVolume, and of its first VolumeAttachment.
    pub fn volume(&self, claim: &str) -> String {
        format!("{}-{claim}", self.kube.namespace)
    }

    /// Creates a claim whose volume is attached to the VM. Gives the patch that makes a pod use it.
    pub async fn attach(&self, claim: &str, vm: &Vm) -> Value {
        let (volume, size, modes) = (self.volume(claim), json!({ "storage": "1Gi" }), ["ReadWriteOnce"]);
        let csi = json!({ "driver": "disk.example.com", "volumeHandle": volume });
        self.kube
            .create(
                "PersistentVolume",
                &volume,
                json!({ "spec": { "capacity": size, "accessModes": modes, "csi": csi } }),
            )
            .await;
        let spec = json!({ "accessModes": modes, "resources": { "requests": size }, "volumeName": volume });
        self.kube.create("PersistentVolumeClaim", claim, json!({ "spec": spec })).await;
        self.attachment(&volume, claim, vm.node_name()).await;
        json!({ "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] } })
    }

    pub async fn attachment(&self, name: &str, claim: &str, node: &str) {
        let spec = json!({ "attacher": "disk.example.com", "nodeName": node, "source": { "persistentVolumeName": self.volume(claim) } });
        self.kube.create("VolumeAttachment", name, json!({ "spec": spec })).await;
        self.kube.patch_status("VolumeAttachment", name, json!({ "attached": true })).await;
    }
}
