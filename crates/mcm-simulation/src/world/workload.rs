//! What runs on the nodes: stateless `web` pods under a budget, and one `db` pod that keeps its name and its volume,
//! and tolerates every taint.

use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::World;
use crate::cluster::{Kind, Object, count};

pub(super) fn step(world: &mut World) {
    if world.web_pods == 0 {
        return;
    }
    for pod in world.cluster.list(Kind::Pod) {
        if world.cluster.get(Kind::Node, pod.node()).is_none() && world.running_vm(pod.node()).is_none() {
            world.cluster.delete(Kind::Pod, pod.name(), Some(0));
        }
    }
    for _ in web(world).count()..world.web_pods {
        let name = format!("web-{}", world.cluster.log.len());
        schedule(world, &name, json!({ "metadata": { "labels": { "app": "web" } } }));
    }
    if world.cluster.get(Kind::Pod, "db").is_none() {
        let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } });
        schedule(world, "db", json!({ "spec": { "volumes": [volume], "tolerations": [{ "operator": "Exists" }] } }));
    }
    move_volume(world);
    count_budget(world);
}

fn web(world: &World) -> impl Iterator<Item = &Object> {
    world.cluster.all(Kind::Pod).filter(|pod| pod.label("app") == Some("web") && !pod.is_deleting())
}

pub(crate) fn schedule(world: &mut World, name: &str, mut pod: Value) {
    let is_open = |node: &&Object| {
        node.is_ready()
            && node["spec"]["unschedulable"] != true
            && node.taints().iter().all(|taint| taint["effect"] == "PreferNoSchedule")
    };
    let open: Vec<_> = world.cluster.all(Kind::Node).filter(is_open).cloned().collect();
    let Some(node) = open.choose(&mut world.rng) else { return };
    (pod["spec"]["nodeName"], pod["status"]["phase"]) = (json!(node.name()), json!("Pending"));
    world.note("cluster", format_args!("puts pod {name} on {}", node.name()));
    world.cluster.create(Kind::Pod, name, pod);
}

fn move_volume(world: &mut World) {
    let wanted = world.cluster.get(Kind::Pod, "db").map(|pod| pod.node().to_owned());
    let Some(attachment) = world.cluster.get(Kind::Attachment, "data") else {
        world.detaching_since = None;
        let spec = json!({ "nodeName": wanted, "source": { "persistentVolumeName": "data" } });
        let attachment = json!({ "spec": spec, "status": { "attached": true } });
        return drop(wanted.and_then(|_| world.cluster.create(Kind::Attachment, "data", attachment)));
    };
    // A volume stays on a node that cannot confirm its unmount.
    let can_detach = world.cluster.get(Kind::Node, attachment.node()).is_none_or(Object::is_ready);
    let is_unused = wanted.as_deref() != Some(attachment.node());
    world.detaching_since = is_unused.then(|| world.detaching_since.unwrap_or(world.now()));
    if can_detach && world.detaching_since.is_some_and(|since| world.has_come(since + world.conditions.profile.detach))
    {
        world.cluster.delete(Kind::Attachment, "data", None);
    }
}

fn count_budget(world: &mut World) {
    let Some(budget) = world.cluster.get(Kind::Budget, "web") else { return };
    let healthy = web(world).filter(|pod| pod.is_ready()).count();
    let desired = world.web_pods.saturating_sub(count(&budget["spec"]["maxUnavailable"]));
    let status = json!({
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": world.web_pods,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": healthy.saturating_sub(desired),
    });
    if budget["status"] != status {
        world.cluster.edit(Kind::Budget, "web", json!({ "status": status }));
    }
}
