//! When a Machine's bootstrap token is extended, and when it is removed.

use mcm_api::{Machine, Metadata, keys::annotation::BOOTSTRAP_TOKEN_ID};

use super::{Action, Next, Snapshot};
use crate::token;

/// The token's ID, and whether other Machines may have the same.
fn id(machine: &Machine) -> Option<(String, bool)> {
    match machine.annotation(BOOTSTRAP_TOKEN_ID).filter(|id| token::is_id(id)) {
        Some(id) => Some((id.to_owned(), false)),
        None => Some((token::upstream_id(machine.name())?, true)),
    }
}

/// Removes the token, unless that was done.
pub(super) fn remove(seen: &Snapshot) -> Option<Next> {
    let (id, is_upstreams) = id(seen.machine).filter(|_| seen.settings.has_target && !seen.memory.token_is_gone)?;
    // A copy of a Machine has the ID of the original's token.
    let may_be_shared = is_upstreams || seen.other_owner().is_some();
    Some(Next::Do(Action::RemoveToken { id, may_be_shared }))
}

/// Keeps the token working for as long as the Machine may join, if its timeout has been raised.
pub(super) fn extend(seen: &Snapshot) -> Option<Next> {
    let until = seen.creation_deadline();
    let is_enough = seen.now >= until || seen.memory.token_lasts_until.is_some_and(|end| end >= until);
    // A kubelet that has registered has its own certificate.
    if is_enough || seen.node().is_some() || seen.has_released_actions_only {
        return None;
    }
    Some(Next::Do(Action::ExtendToken { id: id(seen.machine)?.0, until })).filter(|next| seen.is_due(next))
}
