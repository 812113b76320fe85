//! The Deployment `solo`, whose budget can spare none of its replicas, and Kubernetes' controllers for it.

use mcm_api::keys::annotation::SURGE;
use serde_json::json;

use crate::{
    cluster::{Kind, Object},
    world::{World, schedule},
};

pub(crate) const SOLO: &str = "solo";

fn owned_by(kind: &str, owner: &Object) -> serde_json::Value {
    let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": SOLO, "uid": owner.uid(), "controller": true });
    json!({ "metadata": { "labels": { "app": SOLO }, "ownerReferences": [owner] } })
}

impl World {
    /// Makes it, or sets its replicas as its user.
    pub fn scale_solo(&mut self, replicas: usize) {
        if let Some(deployment) = self.cluster.create(Kind::App, SOLO, json!({})) {
            self.cluster.create(Kind::ReplicaSet, SOLO, owned_by("Deployment", &deployment));
            let budget = json!({ "selector": { "matchLabels": { "app": SOLO } }, "minAvailable": 1 });
            self.cluster.create(Kind::Budget, SOLO, json!({ "spec": budget }));
        }
        self.cluster.edit(Kind::App, SOLO, json!({ "spec": { "replicas": replicas } }));
        self.history.solo_replicas = replicas;
    }

    /// What is left of a surge.
    pub fn surge_left(&self) -> Option<String> {
        let is_changed = |it: &&Object| it.replicas() != self.history.solo_replicas || it.annotation(SURGE).is_some();
        self.cluster.get(Kind::App, SOLO).filter(is_changed).map(|it| format!("a surge is left: {}", **it))
    }
}

pub(crate) fn step(world: &mut World) {
    let both = world.cluster.get(Kind::App, SOLO).zip(world.cluster.get(Kind::ReplicaSet, SOLO));
    let Some((replicas, pod)) = both.map(|(app, set)| (app.replicas(), owned_by("ReplicaSet", set))) else { return };
    world.cluster.edit(Kind::ReplicaSet, SOLO, json!({ "spec": { "replicas": replicas } }));
    let is_own = |pod: &Object| pod.label("app") == Some(SOLO);
    let live =
        |world: &World| world.cluster.list(Kind::Pod).into_iter().filter(|pod| is_own(pod) && !pod.is_deleting());
    let mut pods: Vec<_> = live(world).collect();
    pods.sort_by_key(|pod| (!pod.is_ready(), pod.created_at()));
    pods.iter().skip(replicas).for_each(|pod| drop(world.cluster.delete(Kind::Pod, pod.name(), None)));
    for _ in pods.len()..replicas {
        schedule(world, &format!("{SOLO}-{}", world.cluster.log.len()), pod.clone());
    }
    let healthy = live(world).filter(Object::is_ready).count();
    let status = json!({
        "observedGeneration": 1,
        "expectedPods": world.cluster.all(Kind::Pod).filter(|pod| is_own(pod)).count(),
        "currentHealthy": healthy,
        "desiredHealthy": 1,
        "disruptionsAllowed": healthy.saturating_sub(1),
    });
    world.cluster.edit(Kind::Budget, SOLO, json!({ "status": status }));
}
