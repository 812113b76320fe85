//! When the replicas may be lowered for the autoscaler. No other process that is checked writes them.

use mcm_api::keys::annotation::{MARKED_FOR_DELETION, REPLACE, TRIGGER_DELETION};

use super::{MOMENT, Rule, Verdict, fleet::leeway, require};
use crate::{
    cluster::{Change, Kind, Object, Request},
    world::World,
};

fn is_listed(deployment: &Object, machine: &str) -> bool {
    let mut entries = deployment.annotation(TRIGGER_DELETION).unwrap_or_default().split(',');
    entries.any(|entry| entry.split('~').next() == Some(machine))
}

pub(super) fn change(world: &World, _: &Request, Change { kind, old, new, .. }: &Change) -> Verdict {
    let Some(old) = old.as_ref().filter(|old| *kind == Kind::Deployment && new.replicas() < old.replicas()) else {
        return Ok(());
    };
    let machines = || world.machines_of(new.name());
    let stays = |it: &Object| !it.is_deleting() && it.annotation(MARKED_FOR_DELETION).is_none();
    let always = |machine: &Object, holds: &dyn Fn(&Object) -> bool| {
        let is_old = machine.created_at().is_some_and(|at| at + MOMENT < world.now());
        is_old && !world.was(Kind::Machine, machine.name(), |it| !holds(it))
    };
    let serves = |it: &Object| always(it, &|it| stays(it) && it.phase() == "Running");

    let named: Vec<_> = machines().filter(|it| is_listed(new, it.name()) && !is_listed(old, it.name())).collect();
    for machine in &named {
        let name = machine.name();
        let was_going = always(machine, &|it| !stays(it));
        require(!was_going, Rule::FreshData, format_args!("the replicas are lowered for {name}, which was going"))?;
    }

    // A cache that lags may not know yet of a successor, whose predecessor goes in any case.
    let is_due = |it: &Object| world.is_excused() && it.annotation(REPLACE).is_some();
    let serving: Vec<_> = machines().filter(|it| serves(it) && !is_listed(new, it.name()) && !is_due(it)).collect();
    let is_outdated = |it: &&Object| {
        let class = |object: &Object| object["spec"]["template"]["spec"]["class"].clone();
        world.cluster.get(Kind::Set, it.owner()).is_some_and(|set| class(set) != class(new))
    };
    let removes_node = named.iter().any(|it| world.cluster.get(Kind::Node, it.name()).is_some());
    let is_rolling = serving.iter().any(is_outdated) && new["spec"]["strategy"]["type"] != "Recreate";
    let may_lack = if is_rolling && !removes_node { leeway(new, "maxUnavailable") } else { 0 };
    require(
        new.replicas() >= serving.len() + may_lack,
        Rule::Bounds,
        format_args!("{} replicas cost one of the {} Machines that serve", new.replicas(), serving.len()),
    )
}
