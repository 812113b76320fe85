//! What a MachinePolicy forbids, and what it must bring about.

use std::{collections::BTreeSet, time::Duration};

use mcm_api::keys::{
    annotation::{CANARY, REPLACE, REVISION, REVISION_HISTORY},
    label::UPDATE_SELECTED,
};
use serde_json::Value;

use super::{MOMENT, Rule, Verdict, require};
use crate::{
    act::POOLS,
    cluster::{Change, Kind, Object, Request, Verb, count, items, text},
    policy::{POLICY, ZONE, seconds},
    time::{self, Time, secs},
    world::World,
};

/// Whether the policy has been there for a moment, and was so in every version since.
fn always(world: &World, holds: impl Fn(&Object) -> bool) -> bool {
    let is_settled = |policy: &Object| policy.created_at().is_some_and(|at| at + MOMENT < world.now());
    world.cluster.get(Kind::Policy, POLICY).is_some_and(is_settled)
        && world.cluster.lately(Kind::Policy, MOMENT).all(holds)
}

/// Every policy that the controller may have acted on. It reads the policy afresh only before a disruption.
pub(super) fn ever(world: &World) -> impl Iterator<Item = &Object> {
    world.cluster.lately(Kind::Policy, world.now())
}

fn is_open(policy: &Object, at: Time) -> bool {
    let minute = (at + ZONE.1).as_secs() / 60;
    let clock = format!("{:02}:{:02}", minute / 60, minute % 60);
    let (windows, freezes) = (items(policy.setting("windows")), items(policy.setting("freezes")));
    let is_frozen = |freeze: &Value| (time::parse(&freeze["from"])..time::parse(&freeze["until"])).contains(&Some(at));
    (windows.is_empty() || windows.iter().any(|it| (text(&it["from"])..text(&it["until"])).contains(&&*clock)))
        && !freezes.iter().any(is_frozen)
}

fn is_closed(world: &World) -> bool {
    let moments = || (0..=MOMENT.as_secs()).map(|ago| world.now().saturating_sub(secs(ago)));
    always(world, |policy| moments().all(|at| !is_open(policy, at)))
}

fn canary(set: &Object) -> Value {
    let canary: Value = serde_json::from_str(set.annotation(CANARY).unwrap_or_default()).unwrap_or_default();
    if Some(&*canary["revision"].to_string()) == set.annotation(REVISION) { canary } else { Value::Null }
}

fn has_failed(set: &Object) -> bool {
    canary(set)["state"] == "Failed"
}

fn template(object: &Object) -> &Value {
    &object["spec"]["template"]["spec"]
}

/// The set that the deployment has gone back to, after a failed canary.
pub(super) fn gone_back_to<'a>(world: &'a World, deployment: &Object) -> Option<&'a Object> {
    let is_own = |set: &&Object| set.pool() == deployment.name() && template(set) == template(deployment);
    let failed = world.cluster.all(Kind::Set).filter(is_own).find(|set| has_failed(set))?;
    world.cluster.get(Kind::Set, text(&canary(failed)["previous"]))
}

/// Whether the pool has had a failed canary within a moment.
pub(super) fn has_gone_back(world: &World, pool: &str) -> bool {
    world.cluster.lately(Kind::Set, MOMENT).any(|set| set.pool() == pool && has_failed(set))
}

fn age(world: &World, machine: &Object, at: Time) -> Duration {
    let nodes = world.cluster.lately(Kind::Node, MOMENT).filter(|node| node.name() == machine.name());
    at.saturating_sub(nodes.chain([machine]).filter_map(Object::created_at).min().unwrap_or(at))
}

/// Whether a policy may have found the Machine old enough.
pub(super) fn is_aged(world: &World, machine: &Object) -> bool {
    let mut limits = world.cluster.lately(Kind::Policy, MOMENT).filter_map(|policy| policy.length("maxAge"));
    limits.any(|limit| age(world, machine, world.now()) * 10 >= limit * 9)
}

/// A Machine that is still there, though it was past its `maxAge` at that time.
pub(crate) fn too_old_at(world: &World, at: Time) -> Option<String> {
    let limit = world.cluster.get(Kind::Policy, POLICY)?.length("maxAge")?;
    let has_pool = |machine: &&Object| world.cluster.get(Kind::Deployment, machine.pool()).is_some();
    world.machines().filter(has_pool).find(|machine| age(world, machine, at) > limit).map(|it| it.name().into())
}

fn is_disrupted(machine: &Object) -> bool {
    machine.is_deleting() || ["Unknown", "Failed"].contains(&machine.phase()) || machine.phase().starts_with("InPlace")
}

fn is_selected(node: &Object) -> bool {
    node.label(UPDATE_SELECTED).is_some()
}

/// Judges a disruption that nothing forces: a rollout's, or one for age. `machine` is as it was before.
pub(super) fn voluntary(world: &World, machine: &Object) -> Verdict {
    let (name, now) = (machine.name(), world.now());
    let is_undone = world.was(Kind::Set, machine.owner(), has_failed);
    require(!is_closed(world) || is_undone, Rule::Window, format_args!("{name} is disrupted outside a window"))?;
    within_budget(world, machine)?;

    let is_marked = |kind| world.cluster.get(kind, name).is_some() && !world.was(kind, name, |it| !it.protects());
    let is_long_there = |pod: &Object| pod.node() == name && pod.created_at().is_some_and(|at| at + MOMENT < now);
    let is_protected = is_marked(Kind::Machine)
        || is_marked(Kind::Node)
        || world.cluster.all(Kind::Pod).any(|pod| pod.protects() && is_long_there(pod));
    let since = world.history.protected_since.get(name).copied().unwrap_or(now);
    let holds = |policy: &Object| policy.length("doNotDisruptTimeout").is_none_or(|it| now + secs(1) < since + it);
    require(!is_protected || !always(world, holds), Rule::DoNotDisrupt, format_args!("{name} is protected, and goes"))?;
    after_canary(world, machine)
}

fn within_budget(world: &World, machine: &Object) -> Verdict {
    let name = machine.name();
    // What others did within the last moment, the controller could not know.
    let counts = |other: &&Object| {
        // A user's request waits for no budget, so in another pool it may be carried out at any moment.
        let is_users = other.annotation(REPLACE).is_some() && other.pool() != machine.pool() && other.is_deleting();
        let is_own = world.history.chosen.contains(other.uid()) && !is_users;
        let is_long_so = !world.was(Kind::Machine, other.name(), |it| !is_disrupted(it));
        let is_now = is_disrupted(other) || world.cluster.get(Kind::Node, other.name()).is_some_and(is_selected);
        other.name() != name && is_now && (is_own || is_long_so)
    };
    let has_pool = |it: &&Object| world.cluster.get(Kind::Deployment, it.pool()).is_some() && !it.owner().is_empty();
    let others = world.machines().filter(has_pool).filter(counts).count();
    let largest = |pool: &&str| {
        world.cluster.lately(Kind::Deployment, MOMENT).filter(|it| it.name() == *pool).map(Object::replicas).max()
    };
    let replicas: usize = POOLS.iter().filter_map(largest).sum();
    let is_used_up = |policy: &Object| match policy.setting("maxDisrupted") {
        Value::Null => false,
        Value::String(share) => others * 100 >= replicas * share.trim_end_matches('%').parse().unwrap_or(100),
        number => others >= count(number),
    };
    let is_free = is_disrupted(machine) || !always(world, is_used_up);
    require(is_free, Rule::MaxDisrupted, format_args!("{name} is disrupted while {others} others are"))
}

/// Judged where no history makes it doubtful: in a pool's first rollout, at its first size, under its first canary.
fn after_canary(world: &World, machine: &Object) -> Verdict {
    let (cluster, pool) = (&world.cluster, machine.pool());
    let sets: Vec<_> = cluster.all(Kind::Set).filter(|set| set.pool() == pool).collect();
    let new = sets.iter().find(|set| set.annotation(REVISION) == Some("2") && set.name() != machine.owner());
    let (Some(new), Some(deployment), Some(policy)) =
        (new, cluster.get(Kind::Deployment, pool), cluster.get(Kind::Policy, POLICY))
    else {
        return Ok(());
    };
    let terms = policy.setting("canary");
    let is_plain = sets.len() == 2
        && sets.iter().all(|set| set.annotation(REVISION_HISTORY).is_none())
        && policy.created_at() < new.created_at()
        && ever(world).all(|it| it.setting("canary") == terms || it["metadata"]["generation"] == 1)
        && deployment["spec"]["strategy"]["type"] != "Recreate"
        && cluster
            .lately(Kind::Deployment, world.now())
            .all(|it| it.name() != pool || it.replicas() == deployment.replicas());
    let Some(soak) = seconds(&terms["soak"]).filter(|_| is_plain && machine.phase() == "Running") else {
        return Ok(());
    };

    // Those that left for any cause within a moment may have been there when the controller looked.
    let old = cluster.lately(Kind::Machine, MOMENT).filter(|it| it.owner() == machine.owner() && !it.is_deleting());
    let left = old.filter(|it| it.name() != machine.name() && !world.history.chosen.contains(it.uid()));
    let left: BTreeSet<_> = left.map(Object::name).collect();
    let ran =
        cluster.lately(Kind::Machine, world.now()).filter(|it| it.owner() == new.name() && it.phase() == "Running");
    let has_soaked = ran.map(Object::phase_since).min().is_some_and(|since| since + soak <= world.now());
    let is_allowed = left.len() + count(&terms["machines"]) >= deployment.replicas() || has_soaked;
    require(is_allowed, Rule::Canary, format_args!("{} goes before the canary has soaked", machine.name()))
}

pub(super) fn change(world: &World, request: &Request, change: &Change) -> Verdict {
    let (new, name) = (&change.new, change.new.name());
    match (change.kind, request.verb, &change.old) {
        (Kind::Node, Verb::Patch, Some(old)) if is_selected(new) && !is_selected(old) => {
            world.cluster.get(Kind::Machine, name).map_or(Ok(()), |machine| voluntary(world, machine))
        }
        (Kind::Deployment, Verb::Patch, Some(old)) => {
            let is_kept = template(new) == template(old) || !old["spec"]["rollbackTo"].is_null();
            require(is_kept, Rule::Canary, format_args!("the template of {name} is written"))
        }
        (Kind::Machine, Verb::Create, _) => created(world, new),
        _ => Ok(()),
    }
}

fn created(world: &World, machine: &Object) -> Verdict {
    let (name, pool, set) = (machine.name(), machine.pool(), machine.owner());
    let is_rejected = !world.was(Kind::Set, set, |set| !has_failed(set))
        && !world.was(Kind::Deployment, pool, |it| gone_back_to(world, it).is_none());
    require(!is_rejected || world.is_excused(), Rule::Canary, format_args!("{name} has a template that failed"))?;

    let live = world.machines_of(pool).filter(|machine| !machine.is_deleting()).count();
    let is_surge = !world.was(Kind::Deployment, pool, |it| live <= it.replicas() || it["spec"]["paused"] == true);
    let is_asked_for = has_gone_back(world, pool)
        || world.cluster.lately(Kind::Machine, MOMENT).any(|it| it.pool() == pool && it.annotation(REPLACE).is_some());
    let is_idle = is_surge && !is_asked_for && is_closed(world) && !world.is_excused();
    require(!is_idle, Rule::Window, format_args!("{name} is paid for while its predecessor waits for a window"))
}

/// Notes a Machine that the controller has chosen to disrupt.
pub(super) fn remember(world: &mut World, request: &Request, change: &Change) {
    let is_selection =
        change.kind == Kind::Node && is_selected(&change.new) && !change.old.as_ref().is_some_and(is_selected);
    if is_selection || (change.kind, request.verb) == (Kind::Machine, Verb::Delete) && !change.new.is_interrupted() {
        let machine = world.cluster.get(Kind::Machine, change.new.name());
        world.history.chosen.extend(machine.map(|machine| machine.uid().to_owned()));
    }
}
