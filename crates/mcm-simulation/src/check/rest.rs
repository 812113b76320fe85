//! What a fleet looks like when all is done.

use std::{collections::BTreeSet, time::Duration};

use mcm_api::keys::annotation::REPLACE;

use super::{Rule, Violation, policy};
use crate::{
    act::{HEALTHY, POOLS},
    cluster::{Kind, Object, count},
    time::secs,
    world::World,
};

/// Time for the slowest cloud to make or end a VM, with nothing in its way.
pub(crate) const CONVERGES_WITHIN: Duration = secs(240);

/// Judges whether the healthy pool has followed its last scaling in time.
pub(crate) fn healthy_pool(world: &mut World) {
    let Some(scaled_at) = world.history.healthy_scaled_at else { return };
    match unrest_of(world, HEALTHY) {
        None => world.history.healthy_scaled_at = None,
        Some(what) if world.now() > scaled_at + CONVERGES_WITHIN => {
            world.judge(Err(Violation { rule: Rule::Isolation, what: format!("the healthy pool is held up: {what}") }));
        }
        Some(_) => {}
    }
}

/// The first way in which the world is not yet as its objects ask.
pub(crate) fn unrest(world: &World) -> Option<String> {
    let cluster = &world.cluster;
    let machines = cluster.list(Kind::Machine);
    if let Some(machine) = machines.iter().find(|it| it.is_deleting() || it.is_copy() || it.phase() != "Running") {
        return Some(format!("{} is {}: {}", machine.name(), machine.phase(), machine.description()));
    }
    if let Some(unrest) = POOLS.into_iter().find_map(|pool| unrest_of(world, pool)) {
        return Some(unrest);
    }

    let is_misplaced =
        |it: &&Object| world.running_vm(it.name()).is_some_and(|vm| it["spec"]["class"]["name"] != *vm.class);
    if let Some(machine) = machines.iter().find(is_misplaced) {
        return Some(format!("{} does not name the class of its VM", machine.name()));
    }

    let names: BTreeSet<_> = machines.iter().map(Object::name).collect();
    let vms: BTreeSet<_> = world.running_vms().map(|vm| vm.name.as_str()).collect();
    let nodes: BTreeSet<_> = cluster.all(Kind::Node).map(Object::name).collect();
    let unowned = vms.difference(&names).count();
    let are_kept = unowned >= 3 && unowned * 2 > vms.len();
    // An orphan that is kept may have lost its Node.
    if !names.is_subset(&nodes) || !nodes.is_subset(&vms) || unowned > 0 && !are_kept {
        return Some(format!("the Machines are {names:?}, the VMs {vms:?} and the Nodes {nodes:?}"));
    }
    let is_closed = |node: &&Object| {
        node["spec"]["unschedulable"] == true && !world.history.cordons.contains(node.name())
            || node.taints().iter().any(|taint| taint["key"] != "example.com/theirs")
    };
    let closed =
        cluster.all(Kind::Node).find(is_closed).map(|node| format!("Node {} has {}", node.name(), node["spec"]));
    let token = cluster.all(Kind::Secret).find(|secret| secret.name().starts_with("bootstrap-token"));
    closed.or(world.surge_left()).or(token.map(|token| format!("{} is left", token.name())))
}

fn unrest_of(world: &World, pool: &str) -> Option<String> {
    let cluster = &world.cluster;
    let deployment = cluster.get(Kind::Deployment, pool);
    let machines: Vec<_> = world.machines_of(pool).collect();
    let wanted = deployment.map_or(0, Object::replicas);
    let good = deployment.and_then(|deployment| policy::gone_back_to(world, deployment));
    let template = good.or(deployment).map(|it| &it["spec"]["template"]["spec"]);
    let is_current = |machine: &&Object| {
        cluster.get(Kind::Set, machine.owner()).map(|set| &set["spec"]["template"]["spec"]) == template
    };
    let current = machines.iter().copied().filter(is_current).count();
    if (machines.len(), current) != (wanted, wanted) {
        return Some(format!("{wanted} Machines are wanted; there are {}, {current} of them current", machines.len()));
    }
    let figures = ["replicas", "readyReplicas", if good.is_some() { "replicas" } else { "updatedReplicas" }];
    if let Some(deployment) =
        deployment.filter(|it| it.is_deleting() || figures.iter().any(|figure| count(&it["status"][figure]) != wanted))
    {
        return Some(format!("the deployment's status is {}", deployment["status"]));
    }
    let expected = if good.is_some() { "CanaryFailed" } else { "MachinesAvailable" };
    if let Some(deployment) = deployment.filter(|it| it.condition("Ready")["reason"] != expected) {
        return Some(format!("the deployment is not Ready: {}", deployment["status"]["conditions"]));
    }
    if let Some(machine) = machines.iter().find(|machine| machine.annotation(REPLACE).is_some()) {
        return Some(format!("{} has not been replaced", machine.name()));
    }
    if deployment.is_none() && cluster.all(Kind::Set).any(|set| set.pool() == pool) {
        return Some("a set has outlived its deployment".into());
    }
    None
}
