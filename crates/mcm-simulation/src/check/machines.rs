//! When a Machine may fail, and what must be gone before it is.

use std::time::Duration;

use super::{Rule, Verdict, require};
use crate::{
    cluster::{Change, Kind, Object, Request, Verb, text},
    terms::{HEALTH_TIMEOUT, OUTAGE_HOLD},
    time::secs,
    world::World,
};

/// A short absence of an API server can pass unnoticed, and stored times are rounded.
const SLACK: Duration = secs(15);

pub(super) fn remember(world: &mut World, request: &Request, change: &Change) {
    if change.kind == Kind::Machine && request.verb == Verb::Delete {
        world.ledger.deleted.insert(change.new.name().into());
    }
    if change.kind == Kind::Machine && world.ledger.first_outage_at.is_none() && unknown(world) >= 3 {
        world.ledger.first_outage_at = Some(world.now());
    }
}

fn live(world: &World) -> impl Iterator<Item = &Object> {
    world.cluster.all(Kind::Machine).filter(|machine| !machine.is_deleting())
}

fn unknown(world: &World) -> usize {
    live(world).filter(|machine| machine.phase() == "Unknown").count()
}

pub(super) fn change(world: &World, _: &Request, change: &Change) -> Verdict {
    let (new, Some(old)) = (&change.new, &change.old) else { return Ok(()) };
    let name = new.name();
    match (change.kind, old.phase(), new.phase()) {
        (Kind::Machine, ..) if change.is_removal => {
            require(world.running_vm(name).is_none(), Rule::NoLeak, format_args!("{name} is gone, and its VM is not"))?;
            token_is_gone(world, name)
        }
        (Kind::Machine, "" | "Pending" | "CrashLoopBackOff", "Running") => token_is_gone(world, name),
        (Kind::Machine, "Unknown", "Failed") => given_up(world, old),
        (Kind::Class, ..) if change.is_removal => {
            let needs_it = |it: &Object| it["spec"]["class"]["name"] == name && world.running_vm(it.name()).is_some();
            let is_needed = world.cluster.all(Kind::Machine).any(needs_it);
            require(!is_needed, Rule::NoLeak, format_args!("class {name} is gone, and a VM needs it"))
        }
        _ => Ok(()),
    }
}

fn token_is_gone(world: &World, name: &str) -> Verdict {
    let is_its = |secret: &Object| {
        let description = serde_json::from_value::<k8s_openapi::ByteString>(secret["data"]["description"].clone());
        description.is_ok_and(|bytes| String::from_utf8_lossy(&bytes.0).contains(&format!("{name:?}")))
    };
    require(!world.cluster.all(Kind::Secret).any(is_its), Rule::NoLeak, format_args!("{name} has left a token"))
}

/// `machine` is as it was before it failed.
fn given_up(world: &World, machine: &Object) -> Verdict {
    let (name, since, now) = (machine.name(), machine.phase_since(), world.now());
    let is_ill = world.cluster.get(Kind::Node, name).is_none() || world.was(Kind::Node, name, |node| !node.is_ready());
    require(is_ill, Rule::FreshData, format_args!("{name} fails, and its Node is Ready"))?;
    let is_unseen = |second: &u64| {
        world.conditions.absences.iter().any(|(_, from, until)| (*from..*until).contains(&secs(*second)))
    };
    let seen = secs((since.as_secs()..now.as_secs()).filter(|second| !is_unseen(second)).count() as u64);
    let is_due = seen + SLACK >= HEALTH_TIMEOUT || world.running_vm(name).is_none();
    require(is_due, Rule::FreshData, format_args!("{name} fails after being seen unhealthy for {seen:?}"))?;

    let is_in_repair = |other: &&Object| {
        let is_preserved = other["metadata"]["annotations"].to_string().contains("preserve");
        let is_fresh =
            world.was(Kind::Machine, other.name(), |it| it.phase() == "Unknown" || it.phase() == "InPlaceUpdateFailed");
        let operation = text(&other["status"]["lastOperation"]["type"]);
        other.name() != name && other.phase() == "Failed" && !is_preserved && (operation == "HealthCheck" || is_fresh)
    };
    let other = live(world).find(is_in_repair).map(Object::name);
    require(other.is_none(), Rule::Outage, format_args!("{name} fails during the repair of {}", other.unwrap_or("")))?;

    // Siblings that turned Unknown or left within the last moment may have done so after the controller looked.
    let is_long_unknown = |it: &&Object| it.phase() == "Unknown" && it.phase_since() + super::MOMENT < now;
    let affected = 1 + live(world).filter(is_long_unknown).count();
    let all: std::collections::BTreeSet<_> =
        world.cluster.lately(Kind::Machine, super::MOMENT).filter(|it| !it.is_deleting()).map(Object::name).collect();
    let is_held = world.ledger.first_outage_at.is_some_and(|began| now + SLACK < began + OUTAGE_HOLD);
    let is_outage = affected >= 3 && affected * 2 > all.len() && is_held;
    require(!is_outage, Rule::Outage, format_args!("{name} fails while {affected} of {} are Unknown", all.len()))
}
