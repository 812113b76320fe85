//! When a Machine's bootstrap token is extended, and when it is removed.

use mcm_api::{Machine, Metadata, keys::annotation::BOOTSTRAP_TOKEN_ID};

use crate::{
    lifecycle::{
        action::{Action, Next},
        snapshot::Snapshot,
    },
    token::{is_id, upstream_id},
};

/// The token's ID, and whether other Machines may have the same.
fn id(machine: &Machine) -> Option<(String, bool)> {
    match machine.annotation(BOOTSTRAP_TOKEN_ID).filter(|id| is_id(id)) {
        Some(id) => Some((id.to_owned(), false)),
        None => Some((upstream_id(machine.name())?, true)),
    }
}

/// Removes the token, unless that was done.
pub(crate) fn remove(snapshot: &Snapshot) -> Option<Next> {
    let (id, is_upstreams) =
        id(snapshot.machine).filter(|_| snapshot.settings.has_target && !snapshot.state.token_is_gone)?;
    // A copy of a Machine has the ID of the original's token.
    let may_be_shared = is_upstreams || snapshot.links.vm_owner.is_some();
    Some(Next::Do(Action::RemoveToken { id, may_be_shared }))
}

/// Keeps the token working for as long as the Machine may join, if its timeout has been raised.
pub(crate) fn extend(snapshot: &Snapshot) -> Option<Next> {
    let until = snapshot.creation_deadline();
    let is_enough = snapshot.now >= until || snapshot.state.token_lasts_until.is_some_and(|end| end >= until);
    // A kubelet that has registered has its own certificate.
    if is_enough || snapshot.node().is_some() || snapshot.has_released_actions_only {
        return None;
    }
    Some(Next::Do(Action::ExtendToken { id: id(snapshot.machine)?.0, until })).filter(|next| snapshot.is_due(next))
}
