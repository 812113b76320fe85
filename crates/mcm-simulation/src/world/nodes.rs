//! Kubelets, their update agents, and the controllers that look after Nodes.

use std::time::Duration;

use mcm_api::keys::{condition::IN_PLACE_UPDATE, label::UPDATE_RESULT, taint::CRITICAL_COMPONENTS};
use serde_json::{Value, json};

use super::{Vm, World};
use crate::{
    act::UNREACHABLE,
    cluster::{Kind, Object, count},
    time::{self, secs},
};

/// How long a kubelet may be silent before its Node is Unknown.
const GRACE: Duration = secs(10);

pub(super) fn step(world: &mut World) {
    for index in 0..world.vms.len() {
        let taken_at = world.vms[index].taken_at.filter(|at| world.has_come(*at));
        world.vms[index].ends_at = world.vms[index].ends_at.into_iter().chain(taken_at).min();
        let vm = world.vms[index].clone();
        let ended_at = vm.ends_at.filter(|end| world.has_come(*end));
        let silence = vm.silence.filter(|(from, until)| world.has_come(*from) && !world.has_come(*until));
        let silent_since = ended_at.into_iter().chain(silence.map(|(from, _)| from)).min();
        let node = world.cluster.get(Kind::Node, &vm.name).filter(|node| vm.runs(node)).cloned();
        match (node, silent_since) {
            (None, None) if !vm.has_registered && vm.half_made_by.is_none() && world.has_come(vm.joins_at) => {
                world.vms[index].has_registered = true;
                register(world, &vm);
            }
            (None, _) => {}
            (Some(node), None) => serve(world, &vm, &node),
            // A cloud's own controller removes the Node of a VM that is gone.
            (Some(_), _) if ended_at.is_some() && world.cluster.get(Kind::Machine, &vm.name).is_none() => {
                world.cluster.delete(Kind::Node, &vm.name, None);
            }
            (Some(node), Some(since)) if node.is_ready() && world.has_come(since + GRACE) => give_up_on(world, &vm),
            (Some(_), Some(_)) => {}
        }
    }
}

impl World {
    /// A Node's Lease. It is worked out when it is read, so that a cluster at rest has no changes.
    pub fn lease(&self, node: &str) -> Option<Value> {
        let (now, vm) = (self.now(), self.vms.iter().rfind(|vm| vm.name == node && vm.has_registered)?);
        let silent_since = vm.silence.filter(|(_, until)| now < *until).map(|(from, _)| from);
        let heard_at = vm.ends_at.into_iter().chain(silent_since).fold(now, Duration::min);
        let renewed_at = time::stamp(secs(heard_at.as_secs() / 10 * 10));
        Some(json!({ "spec": { "renewTime": renewed_at, "leaseDurationSeconds": 40 } }))
    }
}

fn pods_on(world: &World, vm: &Vm) -> Vec<Object> {
    world.cluster.all(Kind::Pod).filter(|pod| pod.node() == vm.name).cloned().collect()
}

fn register(world: &mut World, vm: &Vm) {
    world.note("kubelet", format_args!("registers {}", vm.name));
    let taints = json!([{ "key": CRITICAL_COMPONENTS, "effect": "NoSchedule" }]);
    world.cluster.create(Kind::Node, &vm.name, json!({ "spec": { "providerID": vm.id, "taints": taints } }));
}

fn give_up_on(world: &mut World, vm: &Vm) {
    world.note("cluster", format_args!("finds Node {} Unknown", vm.name));
    world.cluster.set_condition(Kind::Node, &vm.name, "Ready", "Unknown");
    for pod in pods_on(world, vm) {
        world.cluster.set_condition(Kind::Pod, pod.name(), "Ready", "False");
    }
}

fn serve(world: &mut World, vm: &Vm, node: &Object) {
    if !node.is_ready() {
        world.note("kubelet", format_args!("reports {} Ready", vm.name));
        return world.cluster.set_condition(Kind::Node, &vm.name, "Ready", "True");
    }
    if node.taints().iter().any(|taint| taint["key"] == CRITICAL_COMPONENTS) {
        let others: Vec<_> = node.taints().iter().filter(|taint| taint["key"] != CRITICAL_COMPONENTS).collect();
        world.cluster.edit(Kind::Node, &vm.name, json!({ "spec": { "taints": others } }));
    }
    let stale = node.taints().iter().find(|taint| taint["key"] == UNREACHABLE);
    if stale.and_then(|taint| time::parse(&taint["timeAdded"])).is_some_and(|added| world.has_come(added + secs(20))) {
        world.taint(&vm.name, UNREACHABLE, None);
    }
    update_in_place(world, vm, node);
    for pod in pods_on(world, vm) {
        let grace = secs(count(&pod["metadata"]["deletionGracePeriodSeconds"]) as u64);
        match pod.deleted_at().map(|grace_ends| grace_ends - grace) {
            Some(asked_at) if world.has_come(asked_at + secs(3)) => {
                world.note("kubelet", format_args!("has stopped pod {}", pod.name()));
                world.cluster.delete(Kind::Pod, pod.name(), Some(0));
            }
            None if !pod.is_ready() => {
                world.cluster.edit(Kind::Pod, pod.name(), json!({ "status": { "phase": "Running" } }));
                world.cluster.set_condition(Kind::Pod, pod.name(), "Ready", "True");
            }
            _ => {}
        }
    }
}

fn update_in_place(world: &mut World, vm: &Vm, node: &Object) {
    let condition = node.condition(IN_PLACE_UPDATE);
    let is_asked = condition["reason"] == "ReadyForUpdate" && node.label(UPDATE_RESULT).is_none();
    let asked_at = time::parse(&condition["lastTransitionTime"]).filter(|_| is_asked);
    if asked_at.is_some_and(|asked_at| world.has_come(asked_at + secs(10))) {
        let result = if vm.fails_update { "failed" } else { "successful" };
        world.note("agent", format_args!("reports the update of {} as {result}", vm.name));
        world.cluster.edit(Kind::Node, &vm.name, json!({ "metadata": { "labels": { UPDATE_RESULT: result } } }));
    }
}
