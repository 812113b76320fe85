//! The fleet as a tree, with a judgement of each object.

use std::cmp::Reverse;

use anyhow::Result;
use jiff::Timestamp;
use kube::Resource;
use mcm_api::{
    ConditionStatus, Machine, MachineDeployment, MachineSet, Metadata, OperationState, Phase, PoolCondition,
    StrategyType,
    keys::condition::{FROZEN, PROGRESSING, REPLICA_FAILURE},
};
use mcm_core::{
    model::rollout::is_available,
    pool::revision,
    text::{clipped, rfc3339},
};
use serde::Serialize;

use crate::{
    explain::{SELECTION, waiting_for},
    fleet::{Fleet, phase_name, preserved_until},
};

/// A note is a pointer: `explain` has the whole text.
const LONGEST_NOTE: usize = 200;

#[derive(Debug, PartialEq, Serialize)]
pub struct Tree {
    pub items: Vec<Entry>,
    #[serde(skip)]
    pub place: String,
    #[serde(skip)]
    pub spans_namespaces: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Health {
    #[default]
    Fine,
    /// It is on its way somewhere.
    Busy,
    Problem,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub created_at: Timestamp,
    /// A Machine's phase, or how many of a pool's are ready.
    pub status: String,
    pub health: Health,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    pub class: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Whether it is an old set that is kept only for a rollback.
    #[serde(skip)]
    pub is_history: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Entry>,
}

/// Where a set, and so its Machines, stand in their deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Alone,
    Current,
    ToBeReplaced,
    ToBeUpdated,
}

impl Tree {
    pub fn of(fleet: &Fleet, only: Option<&str>) -> Result<Self> {
        let items = match only {
            Some(name) => vec![deployment(fleet, fleet.deployment(name)?)],
            None => {
                let lone_sets = fleet.sets.iter().filter(|it| fleet.deployment_of(it).is_none());
                let lone_machines = fleet.machines.iter().filter(|it| fleet.set_of(it).is_none());
                let mut items: Vec<_> = fleet.deployments.iter().map(|it| deployment(fleet, it)).collect();
                items.extend(
                    lone_sets
                        .map(|it| set(fleet, it, Standing::Alone))
                        .chain(lone_machines.map(|it| machine(fleet, it, Standing::Alone))),
                );
                items.sort_by(|one, other| one.namespace.cmp(&other.namespace));
                items
            }
        };
        Ok(Self { items, place: fleet.place(), spans_namespaces: fleet.namespace.is_none() })
    }
}

impl Entry {
    fn new<K: Resource<DynamicType = ()>>(
        fleet: &Fleet,
        object: &K,
        status: String,
        (health, note): (Health, String),
    ) -> Self {
        let unreadable = fleet.errors.of(object).map(|problem| (Health::Problem, format!("cannot be read: {problem}")));
        let (health, note) = unreadable.unwrap_or((health, note));
        Self {
            kind: K::kind(&()).into(),
            namespace: object.namespace_name().into(),
            name: object.name().into(),
            created_at: object.created_at(),
            status,
            health,
            note: clipped(&note, LONGEST_NOTE),
            ..Self::default()
        }
    }
}

fn deployment(fleet: &Fleet, deployment: &MachineDeployment) -> Entry {
    let (spec, current) = (&deployment.spec, fleet.current_set(deployment));
    let mut sets: Vec<_> = fleet.sets_of(deployment).collect();
    sets.sort_by_key(|set| Reverse(revision(*set)));
    let machines = || sets.iter().flat_map(|set| fleet.machines_of(set));
    let ready = machines().filter(|machine| is_available(machine)).count();
    let updated = current.map_or(0, |set| fleet.machines_of(set).count());
    let (old, doing) = match spec.strategy.kind {
        StrategyType::InPlaceUpdate => (Standing::ToBeUpdated, "updating in place"),
        _ => (Standing::ToBeReplaced, "rolling out"),
    };

    let judgement = match trouble(&deployment.status.conditions) {
        _ if deployment.is_deleting() => (Health::Busy, "being deleted".into()),
        Some(trouble) => (Health::Problem, trouble),
        None if spec.paused => (Health::Busy, "paused".into()),
        None if updated < machines().count() => {
            (Health::Busy, format!("{doing}: {updated} of {} updated", spec.replicas))
        }
        None => (health_of_pool(ready, spec.replicas), String::new()),
    };
    let standing =
        |set: &MachineSet| if current.is_some_and(|it| it.id() == set.id()) { Standing::Current } else { old };
    Entry {
        class: spec.template.spec.class.name.clone(),
        children: sets.iter().map(|it| set(fleet, it, standing(it))).collect(),
        ..Entry::new(fleet, deployment, format!("{ready}/{} ready", spec.replicas), judgement)
    }
}

fn set(fleet: &Fleet, set: &MachineSet, standing: Standing) -> Entry {
    let is_old = matches!(standing, Standing::ToBeReplaced | Standing::ToBeUpdated);
    let ready = fleet.machines_of(set).filter(|machine| is_available(machine)).count();
    let health = health_of_pool(ready, set.spec.replicas);
    let judgement = match trouble(&set.status.conditions) {
        _ if set.is_deleting() => (Health::Busy, "being deleted".into()),
        Some(trouble) => (Health::Problem, trouble),
        None if standing == Standing::Alone => (health, String::new()),
        None => (health, format!("revision {}{}", revision(set), if is_old { ", old" } else { "" })),
    };
    let children: Vec<_> = fleet.machines_of(set).map(|it| machine(fleet, it, standing)).collect();
    let entry = Entry::new(fleet, set, format!("{ready}/{} ready", set.spec.replicas), judgement);
    let is_history = is_old && children.is_empty() && entry.health == Health::Fine;
    Entry { class: set.spec.template.spec.class.name.clone(), is_history, children, ..entry }
}

fn machine(fleet: &Fleet, machine: &Machine, standing: Standing) -> Entry {
    let (operation, wait) = (&machine.status.last_operation, waiting_for(machine, &fleet.errors));
    let lasting = machine.status.blockers.iter().find(|blocker| !blocker.waiting_helps);
    let is_ill = matches!(
        machine.phase(),
        Phase::Unknown | Phase::Failed | Phase::CrashLoopBackOff | Phase::InPlaceUpdateFailed | Phase::Other(_)
    );
    let (health, note) = match (lasting, wait) {
        (Some(blocker), _) => (Health::Problem, blocker.message.clone()),
        _ if operation.state == OperationState::Failed => (Health::Problem, operation.description.clone()),
        (_, Some(what)) if is_ill && !machine.is_deleting() => (Health::Problem, format!("waits for {what}")),
        (_, Some(what)) => (Health::Busy, format!("waits for {what}")),
        _ if is_ill => (Health::Problem, operation.description.clone()),
        _ if standing == Standing::ToBeUpdated => (Health::Busy, format!("waits for {SELECTION}")),
        _ => (Health::Fine, String::new()),
    };
    let preservation = preserved_until(machine).map(|until| format!("preserved until {}", rfc3339(until)));
    let note = preservation.into_iter().chain([note]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    Entry {
        class: machine.spec.class.name.clone(),
        node: machine.node_name().map(Into::into),
        ..Entry::new(fleet, machine, phase_name(machine, &fleet.errors).into(), (health, note))
    }
}

fn health_of_pool(ready: usize, wanted: i32) -> Health {
    if usize::try_from(wanted) == Ok(ready) { Health::Fine } else { Health::Busy }
}

fn trouble(conditions: &[PoolCondition]) -> Option<String> {
    let is_bad = |condition: &&PoolCondition| match condition.kind.as_str() {
        FROZEN | REPLICA_FAILURE => condition.status == ConditionStatus::True,
        PROGRESSING => condition.status == ConditionStatus::False,
        _ => false,
    };
    conditions.iter().find(is_bad).map(|condition| format!("{}: {}", condition.reason, condition.message))
}
