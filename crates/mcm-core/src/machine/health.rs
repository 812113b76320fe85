//! Pending, Running and Unknown: what the Node says about the Machine.

use mcm_api::{ConditionStatus, Machine, Metadata, NodeCondition, OperationState, Phase, keys::condition::READY};

use super::{
    Next, Reason, Seen, Source, create, in_place,
    reason::{Obstacle, Symptom},
    repair,
};
use crate::{settings::Settings, time::Wake};

/// What is wrong with a Machine whose Node has these conditions.
pub(super) fn judge(conditions: &[NodeCondition], machine: &Machine, settings: &Settings) -> Option<Symptom> {
    let listed = machine.spec.node_conditions.as_deref().unwrap_or(&settings.node_conditions);
    let is_bad = |condition: &&NodeCondition| match condition.kind.as_str() {
        READY => condition.status != ConditionStatus::True,
        kind => condition.status != ConditionStatus::False && listed.split(',').any(|entry| entry == kind),
    };
    let bad: Vec<_> = conditions.iter().filter(is_bad).map(|c| format!("{}={}", c.kind, c.status)).collect();
    match (conditions.is_empty(), bad.is_empty()) {
        (true, _) => Some(Symptom::Silent),
        (false, true) => None,
        (false, false) => Some(Symptom::Conditions(bad)),
    }
}

pub(super) fn symptom(seen: &Seen) -> Option<Symptom> {
    match (seen.node(), seen.foreign_node()) {
        (Some(node), _) => judge(&node.status.conditions, seen.machine, seen.settings),
        (None, Some(_)) => Some(Symptom::Foreign),
        (None, None) => Some(Symptom::Missing),
    }
}

/// What keeps the Machine from its first entry to Running.
pub(super) fn join_obstacle(seen: &Seen) -> Option<Obstacle> {
    if seen.sight.lost_at().is_some() {
        return Some(Obstacle::Node(Symptom::Missing));
    }
    let mut taints = seen.node().into_iter().flat_map(|node| &node.spec.taints);
    let taint = taints.find(|taint| seen.settings.startup_taints.contains(&taint.key));
    symptom(seen).map(Obstacle::Node).or(taint.map(|taint| Obstacle::Taint(taint.key.clone())))
}

/// The next step in phases Pending and Available.
pub(super) fn join(seen: &Seen) -> Next {
    let deadline = seen.creation_deadline();
    match join_obstacle(seen) {
        // The token goes first: once the Machine is Running, a restart would not look for it again.
        None => create::remove_token(seen).map_or(Next::Become(Phase::Running, Reason::Joined), Next::Do),
        // It was made with no target cluster, so nothing has asked its VM to join one.
        Some(obstacle) if *seen.machine.phase() == Phase::Available => {
            Next::Wait(Reason::Joining(obstacle), Wake::NEVER)
        }
        Some(obstacle) if seen.now < deadline => Next::Wait(Reason::Joining(obstacle), Wake::at(deadline)),
        Some(obstacle) => seen
            .reread(&[Source::Machine, Source::Node])
            .unwrap_or(Next::Become(Phase::Failed, Reason::NotJoined(obstacle))),
    }
}

/// The next step in phase Running.
pub(super) fn watch(seen: &Seen) -> Next {
    if let Some(symptom) = symptom(seen) {
        return Next::Become(Phase::Unknown, Reason::Unhealthy(symptom, repair::outlook(seen, seen.now)));
    }
    in_place::prepare(seen).unwrap_or(match seen.machine.status.last_operation.state {
        OperationState::Successful => Next::Stay(Wake::NEVER),
        _ => Next::Wait(Reason::Recovered, Wake::NEVER),
    })
}

/// The next step in phase Unknown. Startup taints do not count here.
pub(super) fn recover(seen: &Seen) -> Next {
    match symptom(seen) {
        Some(symptom) => repair::next(seen, symptom),
        None if seen.node().is_some_and(Metadata::is_deleting) => Next::Stay(Wake::NEVER),
        None => Next::Become(Phase::Running, Reason::Recovered),
    }
}
