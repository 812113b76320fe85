//! What is owed to a Machine's Node in any phase before its deletion.

use mcm_api::Metadata;

use super::{node_sync, repair};
use crate::{
    lifecycle::{action::Next, snapshot::Snapshot},
    model::health::is_being_deleted,
};

/// Follows a Node that is being deleted, and keeps any other in step with the Machine.
pub(crate) fn sync(snapshot: &Snapshot) -> Option<Next> {
    let node = snapshot.node().filter(|_| snapshot.machine.node_name().is_some())?;
    if node.is_deleting() {
        return is_being_deleted(node).then(|| repair::follow_deleted_node(snapshot, node))?;
    }
    // A sync that fails is mentioned in the status, and does not hold up the health checks.
    node_sync::next(snapshot, node).map(Next::Do).filter(|next| snapshot.is_due(next))
}
