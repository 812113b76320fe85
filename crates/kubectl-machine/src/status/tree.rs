//! The fleet as a tree, with a judgement of each object.

use std::cmp::Reverse;

use anyhow::Result;
use jiff::Timestamp;
use kube::Resource;
use mcm_api::{
    Machine, MachineDeployment, MachinePolicy, MachineSet, Metadata, OperationState, Phase, StrategyType,
    keys::condition::DISRUPTION_ALLOWED,
};
use mcm_core::{
    kit::Observed,
    model::{
        problem::first_blocker,
        readiness::{INVALID_SPEC, Readiness, SOAKING, State, WAITING_FOR_POLICY},
        rollout::is_available,
    },
    policy::Policy,
    pool::revision,
    text::{clipped, rfc3339},
};
use serde::Serialize;

use super::{findings::Finding, surroundings::Surroundings};
use crate::{
    explain::{SELECTION, waiting_for},
    fleet::{Fleet, phase_name, preserved_until},
    reference::Reference,
};

/// A note is a pointer: `explain` has the whole text.
const LONGEST_NOTE: usize = 200;

#[derive(Debug, PartialEq, Serialize)]
pub struct Tree {
    pub items: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Why something could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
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
    /// The cause of its problem, as one word,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// and what would cure that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    pub class: String,
    /// Whether the Machine's class would now make another VM.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_class_edited: bool,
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
    /// Its canary has failed.
    Rejected,
}

/// What a tree is made from.
#[derive(Clone, Copy)]
struct Seen<'a> {
    fleet: &'a Fleet,
    surroundings: &'a Surroundings,
    now: Timestamp,
}

impl Tree {
    /// The tree of `only` these deployments, or else of everything.
    pub fn of(fleet: &Fleet, surroundings: &Surroundings, only: &[Reference], now: Timestamp) -> Result<Self> {
        let seen = Seen { fleet, surroundings, now };
        let mut items =
            only.iter().map(|it| Ok(deployment(seen, fleet.deployment(it)?))).collect::<Result<Vec<_>>>()?;
        if only.is_empty() {
            let lone_sets = fleet.sets.iter().filter(|it| fleet.deployment_of(it).is_none());
            let lone_machines = fleet.machines.iter().filter(|it| fleet.set_of(it).is_none());
            items.extend(fleet.deployments.iter().map(|it| deployment(seen, it)));
            items.extend(lone_sets.map(|it| set(seen, it, Standing::Alone).judged(fleet.readiness_of_set(it, now))));
            items.extend(lone_machines.map(|it| machine(seen, it, Standing::Alone)));
            items.extend(surroundings.policies.0.iter().map(|it| policy(fleet, it)));
            items.sort_by(|one, other| one.namespace.cmp(&other.namespace));
        }
        let (findings, gaps) = (surroundings.findings.clone(), surroundings.gaps.clone());
        Ok(Self { items, findings, gaps, place: fleet.place(), spans_namespaces: fleet.namespace.is_none() })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.items.iter().flat_map(Entry::all)
    }
}

impl Entry {
    /// A pool that is not Ready is a problem, unless it only waits for a policy.
    fn judged(self, readiness: Option<Readiness>) -> Self {
        let Some(readiness) = readiness.filter(|it| it.state != State::Ready && self.health != Health::Problem) else {
            return self;
        };
        let Readiness { reason, summary, cause, remedy, .. } = readiness;
        let is_told_below = self.all().any(|it| it.kind == "Machine" && it.health == Health::Problem);
        let cause = cause.filter(|_| !is_told_below).map(|cause| format!(". {cause}")).unwrap_or_default();
        let note = clipped(&format!("{reason}: {summary}{cause}"), 2 * LONGEST_NOTE);
        let health = if [WAITING_FOR_POLICY, SOAKING].contains(&&*reason) { Health::Busy } else { Health::Problem };
        Self { health, note, reason: Some(reason), remedy, ..self }
    }

    /// Itself, and all that is below it.
    pub fn all(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.children.iter().flat_map(Self::all)))
    }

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

fn deployment(seen: Seen, deployment: &MachineDeployment) -> Entry {
    let fleet = seen.fleet;
    let (spec, current) = (&deployment.spec, fleet.current_set(deployment));
    let mut sets: Vec<_> = fleet.sets_of(deployment).collect();
    sets.sort_by_key(|set| Reverse(revision(*set)));
    let ready = fleet.machines_in(deployment).filter(|machine| is_available(machine)).count();
    let old =
        if spec.strategy.kind == StrategyType::InPlaceUpdate { Standing::ToBeUpdated } else { Standing::ToBeReplaced };
    let good = fleet.canary(deployment).filter(|(_, canary)| canary.evidence().is_some()).map(|(_, it)| it.previous);
    let standing = |set: &MachineSet| match (current.is_some_and(|it| it.id() == set.id()), good.as_deref()) {
        (true, Some(_)) => Standing::Rejected,
        (true, None) => Standing::Current,
        (false, good) if good == Some(set.name()) => Standing::Current,
        (false, _) => old,
    };
    let if_ready = if spec.paused { (Health::Busy, "paused".into()) } else { (Health::Fine, String::new()) };
    let entry = Entry {
        class: spec.template.spec.class.name.clone(),
        children: sets.iter().map(|it| set(seen, it, standing(it))).collect(),
        ..Entry::new(fleet, deployment, format!("{ready}/{} ready", spec.replicas), if_ready)
    };
    entry.judged(fleet.readiness(deployment, seen.now))
}

fn policy(fleet: &Fleet, stored: &Observed<MachinePolicy>) -> Entry {
    let (policy, problem) = (stored.or_empty(), Policy::new(stored).problem().map(ToString::to_string));
    let status = &policy.status;
    let allowed = status.conditions.iter().find(|condition| condition.kind == DISRUPTION_ALLOWED);
    let judgement = match (&problem, allowed) {
        (Some(problem), _) => (Health::Problem, format!("holds its pools: {problem}")),
        (None, Some(allowed)) => (Health::Fine, allowed.message.clone()),
        (None, None) => (Health::Busy, "no controller has taken it up".into()),
    };
    let entry = Entry::new(fleet, &*policy, format!("{} disrupted", status.disrupted), judgement);
    let (reason, remedy) = problem.map(|_| (INVALID_SPEC.into(), "Correct the policy, or delete it.".into())).unzip();
    Entry { reason, remedy, ..entry }
}

/// The trouble of a set is told by its deployment, so that it counts once.
fn set(seen: Seen, set: &MachineSet, standing: Standing) -> Entry {
    let fleet = seen.fleet;
    let is_old = matches!(standing, Standing::ToBeReplaced | Standing::ToBeUpdated);
    let ready = fleet.machines_of(set).filter(|machine| is_available(machine)).count();
    let health = if usize::try_from(set.spec.replicas) == Ok(ready) { Health::Fine } else { Health::Busy };
    let judgement = match standing {
        _ if set.is_deleting() => (Health::Busy, "being deleted".into()),
        Standing::Alone => (health, String::new()),
        Standing::Rejected => (health, format!("revision {}, failed its canary", revision(set))),
        _ => (health, format!("revision {}{}", revision(set), if is_old { ", old" } else { "" })),
    };
    let children: Vec<_> = fleet.machines_of(set).map(|it| machine(seen, it, standing)).collect();
    let entry = Entry::new(fleet, set, format!("{ready}/{} ready", set.spec.replicas), judgement);
    let is_history = is_old && children.is_empty() && entry.health == Health::Fine;
    Entry { class: set.spec.template.spec.class.name.clone(), is_history, children, ..entry }
}

fn machine(Seen { fleet, surroundings, .. }: Seen, machine: &Machine, standing: Standing) -> Entry {
    let (operation, wait) = (&machine.status.last_operation, waiting_for(machine, &fleet.errors));
    let lasting = machine.status.blockers.iter().find(|blocker| !blocker.waiting_helps);
    let blocker = first_blocker(machine);
    let is_ill = matches!(
        machine.phase(),
        Phase::Unknown | Phase::Failed | Phase::CrashLoopBackOff | Phase::InPlaceUpdateFailed | Phase::Other(_)
    );
    let (health, note) = match (lasting, wait) {
        (Some(blocker), _) => (Health::Problem, blocker.message.clone()),
        _ if operation.state == OperationState::Failed => (Health::Problem, operation.description.clone()),
        (_, Some(what)) if blocker.is_some() || is_ill && !machine.is_deleting() => {
            (Health::Problem, format!("waits for {what}"))
        }
        (_, Some(what)) => (Health::Busy, format!("waits for {what}")),
        _ if is_ill => (Health::Problem, operation.description.clone()),
        _ if standing == Standing::ToBeUpdated => (Health::Busy, format!("waits for {SELECTION}")),
        _ => (Health::Fine, String::new()),
    };
    let preservation = preserved_until(machine).map(|until| format!("preserved until {}", rfc3339(until)));
    let is_class_edited = surroundings.was_class_edited(machine);
    let parts = preservation
        .into_iter()
        .chain([note])
        .chain(is_class_edited.then(|| "made before its class was edited".into()));
    let note = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    let (reason, remedy) = blocker.map(|blocker| (blocker.reason, blocker.remedy)).unzip();
    Entry {
        class: machine.spec.class.name.clone(),
        is_class_edited,
        reason,
        remedy,
        node: machine.node_name().map(Into::into),
        ..Entry::new(fleet, machine, phase_name(machine, &fleet.errors).into(), (health, note))
    }
}
