//! When a Machine may fail, and what must be gone before it is.

use std::{collections::BTreeSet, time::Duration};

use mcm_api::keys::{annotation::OUTAGE_SINCE, finalizer::MANAGER};

use super::{MOMENT, Rule, Verdict, policy, require};
use crate::{
    cluster::{Change, Kind, Object, Request, Verb, count},
    flags::{CREATION_TIMEOUT, HEALTH_TIMEOUT, OUTAGE_HOLD},
    time::secs,
    world::World,
};

/// A short absence of an API server can pass unnoticed, and stored times are rounded.
const SLACK: Duration = secs(15);

pub(super) fn remember(world: &mut World, request: &Request, change: &Change) {
    if change.kind != Kind::Machine {
        return;
    }
    // An interruption is the cloud's doing, which the pool learns of like anybody else's.
    if request.verb == Verb::Delete && !change.new.is_interrupted() {
        world.history.deleted.insert(change.new.name().into());
    }
    // A set may give a new Machine the name of one that is gone.
    if change.old.is_none() {
        world.history.deleted.remove(change.new.name());
    }
    let pool = change.new.pool();
    let ill = live(world, pool).filter(|machine| is_ill(world, machine) || machine.is_unreadable()).count();
    let is_marked = live(world, pool).any(|machine| machine.annotation(OUTAGE_SINCE).is_some());
    let now = world.now();
    match ill {
        0 if !is_marked => drop(world.history.outage_since.remove(pool)),
        3.. => drop(world.history.outage_since.entry(pool.into()).or_insert(now)),
        _ => {}
    }
}

fn live<'a>(world: &'a World, pool: &'a str) -> impl Iterator<Item = &'a Object> {
    world.machines_of(pool).filter(|machine| !machine.is_deleting())
}

fn is_restored(world: &World, machine: &Object) -> bool {
    matches!(machine.phase(), "" | "Pending" | "CrashLoopBackOff") && world.history.restored.contains(machine.uid())
}

fn is_ill(world: &World, machine: &Object) -> bool {
    machine.phase() == "Unknown" || is_restored(world, machine)
}

pub(super) fn change(world: &World, _: &Request, change: &Change) -> Verdict {
    let (new, Some(old)) = (&change.new, &change.old) else { return Ok(()) };
    let name = new.name();
    match (change.kind, old.phase(), new.phase()) {
        (Kind::Machine, ..) if old.has_finalizer(MANAGER) && !new.has_finalizer(MANAGER) => {
            require(world.running_vm(name).is_none(), Rule::NoLeak, format_args!("{name} is gone, and its VM is not"))?;
            token_is_gone(world, name)
        }
        (Kind::Machine, "" | "Pending" | "CrashLoopBackOff", "Running") => token_is_gone(world, name),
        (Kind::Machine, "" | "Pending" | "CrashLoopBackOff", "Failed") => {
            let is_due = old.created_at().is_some_and(|at| at + CREATION_TIMEOUT <= world.now());
            let has_lost_vm = old["spec"]["providerID"].is_string() && world.running_vm(name).is_none();
            require(is_due || has_lost_vm, Rule::FreshData, format_args!("{name} fails before its creation timeout"))?;
            // Only the scripted flow is so slow, and it has no fault that could excuse a failure.
            let is_slow = world.conditions.profile.slow_create > CREATION_TIMEOUT;
            require(!is_slow, Rule::OneVm, format_args!("{name} fails, though its cloud is only slow"))?;
            spared_by_outage(world, old, "fails to join")
        }
        (Kind::Machine, before, "Failed") if before != "Failed" => given_up(world, old),
        (Kind::Secret, ..) if change.is_removal && name == "boot" => {
            let is_needed = world.cluster.all(Kind::Machine).any(|it| world.running_vm(it.name()).is_some());
            require(!is_needed, Rule::NoLeak, format_args!("the classes' Secret is gone, and a VM needs it"))
        }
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
    let is_ill = match machine.phase() {
        "Unknown" => {
            world.cluster.get(Kind::Node, name).is_none()
                || world.was(Kind::Node, name, |node| !node.is_ready() || node.is_deleting())
        }
        phase => phase == "InPlaceUpdateFailed",
    };
    require(is_ill, Rule::FreshData, format_args!("{name} fails, and its Node is Ready"))?;
    // Timeouts, turns and holds protect a VM.
    if world.running_vm(name).is_none() {
        return Ok(());
    }
    let is_unseen = |second: &u64| {
        world.conditions.absences.iter().any(|(_, from, until)| (*from..*until).contains(&secs(*second)))
    };
    let seen = secs((since.as_secs()..now.as_secs()).filter(|second| !is_unseen(second)).count() as u64);
    let is_due = seen + SLACK >= HEALTH_TIMEOUT;
    require(is_due, Rule::FreshData, format_args!("{name} fails after being seen unhealthy for {seen:?}"))?;

    // A repair lasts until its Machine is gone.
    let is_in_repair = |other: &&Object| match other.deleted_at() {
        Some(deleted_at) => {
            !other.is_ready() && (deleted_at + MOMENT < now || world.history.deleted.contains(other.name()))
        }
        None => {
            other.phase() == "Failed"
                && !other.is_unreadable()
                && !other["metadata"]["annotations"].to_string().contains("preserve")
        }
    };
    let was_given_up = |other: &&Object| {
        world.cluster.lately(Kind::Machine, now).any(|it| {
            it.name() == other.name()
                && it.phase() == "Failed"
                && it["status"]["lastOperation"]["type"] == "HealthCheck"
        })
    };
    let others = world.machines_of(machine.pool()).filter(|other| other.name() != name);
    let at_once = policy::ever(world).map(|policy| count(policy.setting("maxRepairs"))).max().unwrap_or(0).max(1);
    let other = others.filter(is_in_repair).filter(was_given_up).nth(at_once - 1).map(Object::name);
    require(other.is_none(), Rule::Outage, format_args!("{name} fails during the repair of {}", other.unwrap_or("")))?;

    spared_by_outage(world, machine, "fails")
}

/// Whether the pool has no outage that holds the Machine, which is as it was before `what` happened to it.
pub(super) fn spared_by_outage(world: &World, machine: &Object, what: &str) -> Verdict {
    let (name, now) = (machine.name(), world.now());
    // Siblings that turned ill or left within the last moment may have done so after the controller looked.
    let is_long_ill = |it: &&Object| {
        is_ill(world, it) && it.name() != name && it.phase_since().max(it.created_at().unwrap_or(now)) + MOMENT < now
    };
    let affected = usize::from(is_ill(world, machine)) + live(world, machine.pool()).filter(is_long_ill).count();
    let all = world.cluster.lately(Kind::Machine, MOMENT).filter(|it| !it.is_deleting() && it.pool() == machine.pool());
    let all: BTreeSet<_> = all.map(Object::name).collect();
    let is_held =
        world.history.outage_since.get(machine.pool()).is_some_and(|began| now + SLACK < *began + OUTAGE_HOLD);
    let is_outage = affected >= 3 && affected * 2 > all.len() && is_held && world.running_vm(name).is_some();
    require(!is_outage, Rule::Outage, format_args!("{name} {what} while {affected} of {} are ill", all.len()))
}
