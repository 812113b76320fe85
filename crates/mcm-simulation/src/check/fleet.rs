//! When a Machine may be created or deleted.

use std::collections::BTreeSet;

use mcm_api::keys::annotation::{MARKED_FOR_DELETION, REPLACE, SCALER_TIME, TRIGGER_DELETION};

use super::{MOMENT, Rule, Verdict, machines, policy, require};
use crate::{
    cluster::{Change, Kind, Object, Request, Verb, count},
    time::secs,
    world::World,
};

pub(super) fn change(world: &World, request: &Request, change: &Change) -> Verdict {
    match (change.kind, request.verb, &change.old) {
        (Kind::Machine, Verb::Create, _) => created(world, &change.new),
        (Kind::Machine, Verb::Delete, Some(old)) => deleted(world, old),
        _ => Ok(()),
    }
}

fn members<'a>(world: &'a World, set: &'a str) -> impl Iterator<Item = &'a Object> {
    world.cluster.all(Kind::Machine).filter(move |machine| machine.owner() == set && !machine.is_deleting())
}

/// `maxSurge` or `maxUnavailable`, which are plain numbers here.
pub(super) fn leeway(deployment: &Object, field: &str) -> usize {
    let strategy = &deployment["spec"]["strategy"];
    count(&strategy["rollingUpdate"][field]).max(count(&strategy["inPlaceUpdate"][field]))
}

fn surge_for_requests(deployment: &Object) -> usize {
    if deployment["spec"]["strategy"]["type"] == "Recreate" { 1 } else { leeway(deployment, "maxSurge") }
}

fn has_request(world: &World, set: &str) -> bool {
    world.cluster.lately(Kind::Machine, MOMENT).any(|it| it.owner() == set && it.annotation(REPLACE).is_some())
}

fn created(world: &World, machine: &Object) -> Verdict {
    let (name, set) = (machine.name(), machine.owner());
    let total = world.machines_of(machine.pool()).count();
    if world.machines_of(machine.pool()).any(|other| other.owner() != set) {
        let most = world
            .cluster
            .lately(Kind::Deployment, MOMENT)
            .filter(|it| it.name() == machine.pool())
            .map(|it| it.replicas() + leeway(it, "maxSurge"))
            .max();
        require(Some(total) <= most, Rule::Bounds, format_args!("{name} makes {total} Machines in a rollout"))?;
    }
    // Only a successor takes a set beyond its size on purpose, and that must fit into the surge.
    if has_request(world, set) && !world.is_excused() {
        let has_room = |it: &Object| {
            members(world, set).count() <= it.replicas() || total <= it.replicas() + surge_for_requests(it)
        };
        let fits = world.was(Kind::Deployment, machine.pool(), has_room)
            || world.was(Kind::Set, set, |it| members(world, set).count() <= it.replicas());
        require(fits, Rule::Bounds, format_args!("the successor {name} makes {total} Machines"))?;
    }
    // Outside a rollout a set may act on its cache, and later takes back what that made too many.
    let sizes = world.cluster.lately(Kind::Set, world.now()).filter(|it| it.name() == set).map(Object::replicas);
    let is_too_many = Some(members(world, set).count()) > sizes.max()
        && members(world, set).any(Object::is_unreadable)
        && !has_request(world, set);
    let is_excused = world.is_excused();
    require(!is_too_many || is_excused, Rule::Isolation, format_args!("{name} replaces a Machine that cannot be read"))
}

/// `machine` is as it was before.
fn deleted(world: &World, machine: &Object) -> Verdict {
    let (name, set) = (machine.name(), machine.owner());
    let is_leaving = |kind, name| world.cluster.get(kind, name).is_none_or(Object::is_deleting);
    let is_named = machine.annotation(MARKED_FOR_DELETION).is_some()
        || world.was(Kind::Deployment, machine.pool(), |it| {
            it.annotation(TRIGGER_DELETION).is_some_and(|all| all.contains(name))
        });
    let is_cascade = !set.is_empty() && is_leaving(Kind::Set, set);
    require(
        !machine.is_unreadable() || is_cascade,
        Rule::Isolation,
        format_args!("{name} cannot be read, and is deleted"),
    )?;
    if is_cascade || machine.phase() == "Failed" {
        return Ok(());
    }
    if machine.is_interrupted() {
        let has_notice = world.history.notices.contains(name);
        return require(has_notice, Rule::FreshData, format_args!("{name} is deleted, and its VM would have stayed"));
    }
    // Machines that others took away within the last moment still count, since the controller could not know.
    let lately = |holds: &dyn Fn(&Object) -> bool| {
        let versions = world.cluster.lately(Kind::Machine, MOMENT).filter(|it| !it.is_deleting() && holds(it));
        let is_ours =
            |name: &&str| world.history.deleted.contains(*name) && !world.was(Kind::Node, name, Object::is_deleting);
        versions.map(Object::name).filter(|name| !is_ours(name)).collect::<BTreeSet<_>>().len()
    };
    let is_requested = machine.annotation(REPLACE).is_some();
    let template = world.cluster.get(Kind::Set, set).map(|set| &set["spec"]["template"]["spec"]);
    let is_old = |it: &Object| {
        let wanted = &policy::gone_back_to(world, it).unwrap_or(it)["spec"]["template"]["spec"];
        template.is_some_and(|template| template != wanted)
    };
    // Under a policy a Machine goes first, and its set's size follows.
    let has_policy = world.cluster.lately(Kind::Policy, MOMENT).next().is_some();
    let is_outdated =
        world.was(Kind::Deployment, machine.pool(), is_old) || policy::has_gone_back(world, machine.pool());
    if is_named || world.was(Kind::Node, name, Object::is_deleting) {
        // A rollout, a scale-down or a replacement may have chosen it too, and those a user asked for.
        let others = lately(&|other| other.owner() == set && other.name() != name);
        // A surplus is not the autoscaler's before its request has reached the Machine or the set.
        let scaled_at = |kind, name| world.cluster.get(kind, name).and_then(|it| it.annotation(SCALER_TIME));
        let has_arrived = machine.annotation(MARKED_FOR_DELETION).is_some()
            || scaled_at(Kind::Set, set) == scaled_at(Kind::Deployment, machine.pool());
        let is_autoscalers = is_named && has_arrived;
        let is_surplus = world.was(Kind::Set, set, |set| others >= set.replicas());
        let is_asked_for = !is_autoscalers && (is_requested || is_surplus || has_policy && is_outdated);
        return if is_asked_for { Ok(()) } else { machines::spared_by_outage(world, machine, "is deleted") };
    }
    let is_in_its_place = world
        .history
        .replaced_since
        .as_ref()
        .is_some_and(|(pool, since)| pool == machine.pool() && machine.created_at() < Some(*since));
    let is_excused = world.is_excused();
    require(
        !is_in_its_place || is_requested || is_excused || policy::is_aged(world, machine),
        Rule::FreshData,
        format_args!("{name} goes in place of a dying Machine"),
    )?;

    let left = lately(&|other| other.owner() == set);
    let is_surplus = world.was(Kind::Set, set, |set| left >= set.replicas());
    // One that has yet to run for the first time has nothing for a successor to take over.
    let is_new = matches!(machine.phase(), "" | "CrashLoopBackOff" | "Pending")
        && !world.history.restored.contains(machine.uid());
    if is_requested && !(is_new && is_surplus) {
        // Those that are to be replaced too are not waited for.
        let holds_place = |it: &Object| it.phase() == "Running" || it.annotation(REPLACE).is_some();
        let in_place = lately(&|other| other.pool() == machine.pool() && holds_place(other));
        let is_spared = |it: &Object| {
            let may_lack = if surge_for_requests(it) == 0 { leeway(it, "maxUnavailable") } else { 0 };
            in_place + may_lack >= it.replicas()
        };
        if world.was(Kind::Deployment, machine.pool(), is_spared) {
            return Ok(());
        }
        // Otherwise it must go in a rollout, or leave its set with all that it wants.
        let is_set_whole = world.was(Kind::Set, set, |it| in_place >= it.replicas());
        let is_rolling = world.machines_of(machine.pool()).any(|other| other.owner() != set)
            || world.was(Kind::Deployment, machine.pool(), |it| is_old(it) && it["spec"]["paused"] != true);
        require(is_set_whole || is_rolling, Rule::Bounds, format_args!("{name} goes before its successor serves"))?;
    }
    let is_due = has_policy && (is_requested || is_outdated || policy::is_aged(world, machine));
    require(is_surplus || is_due, Rule::FreshData, format_args!("{name} is deleted, and its set has no surplus"))?;
    if !is_surplus && !is_requested {
        policy::voluntary(world, machine)?;
    }
    let is_for_age = !is_surplus && !is_requested && !is_outdated;
    if is_for_age {
        machines::spared_by_outage(world, machine, "is deleted for its age")?;
    }

    let Some(deployment) = world.cluster.get(Kind::Deployment, machine.pool()) else { return Ok(()) };
    let advances =
        !world.was(Kind::Deployment, machine.pool(), |it| !is_old(it) || it["spec"]["strategy"]["type"] == "Recreate");
    let min_ready = secs(count(&deployment["spec"]["minReadySeconds"]) as u64);
    let serves = |it: &Object| {
        it.pool() == machine.pool() && it.phase() == "Running" && it.phase_since() + min_ready <= world.now()
    };
    let serving = lately(&serves);
    let may_lack =
        |it: &Object| if is_for_age && surge_for_requests(it) > 0 { 0 } else { leeway(it, "maxUnavailable") };
    let is_enough = world.was(Kind::Deployment, machine.pool(), |it| serving + may_lack(it) >= it.replicas());
    // The start of a phase is stored in whole seconds, so within one second nobody can tell.
    let surely_serves =
        serves(machine) && (min_ready.is_zero() || machine.phase_since() + min_ready + secs(1) <= world.now());
    let is_within = !(advances || is_for_age) || !surely_serves || is_enough;
    require(is_within, Rule::Bounds, format_args!("deleting {name} leaves {serving} Machines serving"))
}
