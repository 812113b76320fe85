//! What a Node says about its Machine's health.

use mcm_api::{
    ConditionStatus, Machine, Metadata, NodeCondition,
    keys::{annotation::NOT_MANAGED, condition::READY},
};

use super::ownership::NodeLink;
use crate::{settings::Settings, view::Node};

/// What is wrong with a Machine's Node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UnhealthyReason {
    Missing,
    /// The Node of that name is another VM's.
    Foreign,
    /// It has no conditions.
    Silent,
    Conditions(Vec<String>),
    /// It is being deleted.
    Deleted,
    UpdateFailed,
}

/// Those of a Node's conditions that make it unhealthy. `listed` names the ones that must be False, comma-separated.
pub(crate) fn bad_conditions<'a>(
    conditions: &'a [NodeCondition],
    listed: &'a str,
) -> impl Iterator<Item = &'a NodeCondition> {
    conditions.iter().filter(move |condition| match condition.kind.as_str() {
        READY => condition.status != ConditionStatus::True,
        kind => condition.status != ConditionStatus::False && listed.split(',').any(|entry| entry == kind),
    })
}

/// What is wrong with a Machine whose Node has these conditions.
pub(crate) fn judge(conditions: &[NodeCondition], machine: &Machine, settings: &Settings) -> Option<UnhealthyReason> {
    let listed = machine.spec.node_conditions.as_deref().unwrap_or(&settings.node_conditions);
    let bad: Vec<_> = bad_conditions(conditions, listed).map(|c| format!("{}={}", c.kind, c.status)).collect();
    match (conditions.is_empty(), bad.is_empty()) {
        (true, _) => Some(UnhealthyReason::Silent),
        (false, true) => None,
        (false, false) => Some(UnhealthyReason::Conditions(bad)),
    }
}

/// What is wrong with the Machine's Node, if anything is.
pub(crate) fn unhealthy_reason(machine: &Machine, link: &NodeLink, settings: &Settings) -> Option<UnhealthyReason> {
    match link {
        NodeLink::Own(node) => judge(&node.status.conditions, machine, settings)
            .or(is_being_deleted(node).then_some(UnhealthyReason::Deleted)),
        NodeLink::Foreign(_) => Some(UnhealthyReason::Foreign),
        NodeLink::Missing | NodeLink::Unreadable { .. } => Some(UnhealthyReason::Missing),
    }
}

/// Whether the Node's deletion asks for its Machine's. That of a Node that is marked as not managed does not.
pub(crate) fn is_being_deleted(node: &Node) -> bool {
    node.is_deleting() && node.annotation(NOT_MANAGED).is_none()
}
