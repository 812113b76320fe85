//! How an in-place update stands. The step is the reason of the Node's InPlaceUpdate condition, which its agent reads.

use jiff::Timestamp;
use mcm_api::{Machine, NodeCondition, Phase, keys::condition::IN_PLACE_UPDATE};

use crate::view::Node;

pub(crate) const CANDIDATE: &str = "CandidateForUpdate";
pub(crate) const SELECTED: &str = "SelectedForUpdate";
pub(crate) const DRAINED: &str = "DrainSuccessful";
pub(crate) const READY_FOR_UPDATE: &str = "ReadyForUpdate";
pub(crate) const SUCCEEDED: &str = "UpdateSuccessful";
pub(crate) const FAILED: &str = "UpdateFailed";

pub(crate) fn step(node: &Node) -> &str {
    node.condition(IN_PLACE_UPDATE).map_or("", |condition| &condition.reason)
}

/// Since when the Machine is being drained for its update, if it is. `conditions` are those of its Node.
pub fn draining_since(machine: &Machine, conditions: &[NodeCondition]) -> Option<Timestamp> {
    let selection =
        conditions.iter().find(|condition| condition.kind == IN_PLACE_UPDATE && condition.reason == SELECTED)?;
    let selected_at = selection.last_transition_time.as_ref().map_or(machine.phase_since(), |time| time.0);
    (*machine.phase() == Phase::Running).then_some(selected_at)
}

/// Whether a Node with these conditions was handed to its agent, and has not come back updated.
pub(crate) fn is_unfinished(conditions: &[NodeCondition]) -> bool {
    conditions
        .iter()
        .any(|condition| condition.kind == IN_PLACE_UPDATE && [READY_FOR_UPDATE, FAILED].contains(&&*condition.reason))
}
