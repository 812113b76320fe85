//! What there is to say about one Machine.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use mcm_api::{
    Address, ConditionStatus, LastOperation, Machine, Metadata, Phase,
    keys::{
        condition::{IN_PLACE_UPDATE, READY},
        label::{UPDATE_CANDIDATE, UPDATE_SELECTED},
    },
};
use mcm_core::{
    forecast::{Subject, Verdict},
    kit::ParseErrors,
    model::problem::{self, Problem},
    taints,
    view::{Name, Node},
};
use serde::Serialize;

use super::{
    deadline::{self, Deadline},
    events::{self, EventSummary},
    policy::UnderPolicy,
};
use crate::{
    cluster::Source,
    fleet::{phase_name, preserved_until},
    forecast::{Drain, Finding, Forecast, Workload},
};

/// What a Machine waits for until its turn comes.
pub const SELECTION: &str = "its selection for an in-place update";

/// What was observed.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub machine: Machine,
    /// Says so if the Machine does not parse.
    pub errors: ParseErrors,
    pub node: Option<Node>,
    /// What is on the Node, if that could be read.
    pub workload: Option<Workload>,
    pub events: Vec<Event>,
    /// Why something could not be read.
    pub gaps: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub machine: Name,
    pub class: String,
    pub set: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// Only where there is no target cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    pub node: Option<String>,
    /// Such as Ready and cordoned.
    pub node_state: Vec<String>,
    pub phase: String,
    pub phase_since: Timestamp,
    pub preserved_until: Option<Timestamp>,
    pub waiting_for: Option<String>,
    pub waiting_since: Option<Timestamp>,
    pub last_operation: LastOperation,
    /// What is wrong apart from its drain, as one word,
    pub reason: Option<String>,
    /// and what would cure that.
    pub remedy: Option<String>,
    pub deadline: Option<Deadline>,
    pub is_draining: bool,
    /// What holds its drain, or would hold one. Absent if that is not known.
    pub blockers: Option<Vec<Finding>>,
    pub taint_evictions: Vec<TaintEviction>,
    #[serde(flatten)]
    pub under_policy: UnderPolicy,
    pub events: Vec<EventSummary>,
    pub gaps: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TaintEviction {
    pub at: Timestamp,
    pub pod: Name,
    pub taint: String,
}

impl Explanation {
    pub fn new(snapshot: &Snapshot, target: &Source, now: Timestamp) -> Self {
        let (machine, node) = (&snapshot.machine, snapshot.node.as_ref());
        let draining_since = deadline::draining_since(machine, node);
        let phase_since = machine.deleted_at().unwrap_or(machine.phase_since());
        let candidate_since = node.and_then(candidate_since).filter(|_| *machine.phase() == Phase::Running);
        let told_by_node = draining_since.map(|_| "its drain").or(candidate_since.map(|_| SELECTION));
        let waiting_for = waiting_for(machine, &snapshot.errors).or(told_by_node.map(Into::into));
        let blocked_since = machine.status.blockers.first().and_then(|blocker| Some(blocker.since.as_ref()?.0));
        let waiting_since = blocked_since.or(draining_since).or(candidate_since).unwrap_or(phase_since);
        let unreadable = snapshot.errors.of(machine).map(|problem| format!("the Machine cannot be read: {problem}"));
        let problem = problem::first_blocker(machine).filter(|blocker| Problem::of_blocker(blocker).is_some());
        let (reason, remedy) = problem.map(|blocker| (blocker.reason, blocker.remedy)).unzip();
        Self {
            machine: Name::of(machine),
            class: machine.spec.class.name.clone(),
            set: machine.controller().map(|owner| owner.name.clone()),
            provider_id: machine.provider_id().map(Into::into),
            addresses: machine.status.addresses.clone(),
            node: machine.node_name().map(Into::into),
            node_state: node.map(node_state).unwrap_or_default(),
            phase: phase_name(machine, &snapshot.errors).into(),
            phase_since,
            preserved_until: preserved_until(machine),
            waiting_since: waiting_for.as_ref().map(|_| waiting_since),
            waiting_for,
            last_operation: machine.status.last_operation.clone(),
            reason,
            remedy,
            deadline: deadline::next(machine, node).filter(|_| unreadable.is_none()),
            is_draining: draining_since.is_some(),
            blockers: blockers(snapshot, target, now),
            taint_evictions: taint_evictions(snapshot, now),
            under_policy: UnderPolicy::default(),
            events: events::recent(&snapshot.events),
            gaps: unreadable.into_iter().chain(snapshot.gaps.iter().cloned()).collect(),
        }
    }
}

/// What the Machine waits for. Upstream does not say, and its CRDs prune our field, so then the phase must tell.
pub fn waiting_for(machine: &Machine, errors: &ParseErrors) -> Option<String> {
    let status = &machine.status;
    let what = match machine.phase() {
        _ if !status.waiting_for.is_empty() => &status.waiting_for,
        _ if errors.of(machine).is_some() => return None,
        _ if deadline::draining_since(machine, None).is_some() => "its drain",
        _ if !status.last_operation.error_code.is_empty() => {
            problem::waiting_for(&status.last_operation.error_code.clone().into())
        }
        _ if machine.is_deleting() && machine.node_name().is_none() => "its VM to go",
        _ if machine.is_deleting() => "its VM and its Node to go",
        Phase::Unset => "its VM",
        Phase::CrashLoopBackOff => "a retry to create its VM",
        Phase::Pending => "its Node to join",
        Phase::Unknown => "a healthy Node",
        Phase::Failed if preserved_until(machine).is_some() => "a healthy Node, or the end of its preservation",
        Phase::Failed if machine.controller().is_some() => "its set to replace it",
        Phase::InPlaceUpdating => "the agent on its Node to finish the update",
        Phase::InPlaceUpdateSuccessful => "a healthy Node",
        Phase::InPlaceUpdateFailed => "the agent on its Node to report success",
        _ => return None,
    };
    Some(what.to_owned())
}

/// Since when the Node is due for an in-place update, if it has not been selected yet.
fn candidate_since(node: &Node) -> Option<Timestamp> {
    let is_waiting = node.label(UPDATE_CANDIDATE).is_some() && node.label(UPDATE_SELECTED).is_none();
    Some(node.condition(IN_PLACE_UPDATE).filter(|_| is_waiting)?.last_transition_time.as_ref()?.0)
}

/// The controller alone knows of webhooks and volumes. The forecast alone has exact fixes, and needs no controller.
fn blockers(snapshot: &Snapshot, target: &Source, now: Timestamp) -> Option<Vec<Finding>> {
    let machine = &snapshot.machine;
    let node = machine.node_name().unwrap_or_default();
    let of_drain = machine.status.blockers.iter().filter(|blocker| Problem::of_blocker(blocker).is_none());
    let mut all: Vec<_> = of_drain.map(|blocker| Finding::reported(blocker, node)).collect();
    let is_drained = machine.is_deleting() && deadline::draining_since(machine, None).is_none();
    let Some(workload) = snapshot.workload.as_ref().filter(|_| !is_drained) else {
        return (!all.is_empty()).then_some(all);
    };
    let drain = match &snapshot.node {
        Some(node) if !machine.is_deleting() && deadline::draining_since(machine, Some(node)).is_some() => {
            Drain::Machine(Name::of(machine), Subject::keeping_vm(machine, node, now))
        }
        node => Drain::of(machine, node.as_ref(), now),
    };
    for found in Forecast::new(&[drain], workload, target, now).findings {
        match all.iter_mut().find(|known| known.reason == found.reason && known.budgets == found.budgets) {
            Some(known) if !found.budgets.is_empty() => *known = Finding { since: known.since, ..found },
            Some(known) if known.since.is_some() => {}
            _ => all.push(found),
        }
    }
    all.sort_by_key(|finding| finding.verdict != Verdict::Stalls);
    Some(all)
}

fn taint_evictions(snapshot: &Snapshot, now: Timestamp) -> Vec<TaintEviction> {
    let (Some(node), Some(workload)) = (&snapshot.node, &snapshot.workload) else { return Vec::new() };
    let running = workload.pods.iter().filter(|pod| pod.node == node.name() && !pod.is_deleting());
    let mut evictions: Vec<_> = running
        .filter_map(|pod| {
            let (at, taint) = taints::deadline(pod, node, now)?;
            Some(TaintEviction { at, pod: Name::of(&**pod), taint: taint.key.clone() })
        })
        .collect();
    evictions.sort();
    evictions
}

fn node_state(node: &Node) -> Vec<String> {
    let readiness = if node.is_ready() { "Ready" } else { "NotReady" };
    let others = node.status.conditions.iter().filter(|it| it.kind != READY && it.status == ConditionStatus::True);
    let others = others.map(|it| match it.kind == IN_PLACE_UPDATE {
        true => format!("{}: {}", it.kind, it.reason),
        false => it.kind.clone(),
    });
    [readiness].into_iter().chain(node.spec.unschedulable.then_some("cordoned")).map(Into::into).chain(others).collect()
}
