//! The terms of a Machine's drain: its hooks, and the three things that override a budget.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::label::FORCE_DELETION};

use super::record::{Hooks, Record};
use crate::{model::deadlines::Timeout, settings::Settings, text::is_true, time::after, view::Node};

/// A node that has not been Ready for this long is dead.
const DEAD_AFTER: Duration = Duration::from_mins(5);
/// What one of `maxEvictRetries` stands for.
const RETRY_LENGTH: Duration = Duration::from_secs(20);

/// Why pods are deleted in spite of their budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Override {
    /// The drain's deadline has passed.
    Deadline,
    /// The Machine has the force label.
    Force,
}

impl Override {
    pub(crate) fn of(is_forced: bool, deadline: Timestamp, now: Timestamp) -> Option<Self> {
        if is_forced { Some(Self::Force) } else { (now >= deadline).then_some(Self::Deadline) }
    }

    /// How long pods get to stop.
    pub fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::Deadline => 60,
            Self::Force => 10,
        })
    }
}

/// Whether the Machine has the force label.
pub fn is_forced(machine: &Machine) -> bool {
    is_true(machine.label(FORCE_DELETION))
}

/// The Machine's hook annotations with this prefix.
pub fn hooks<'a>(machine: &'a Machine, prefix: &'a str) -> impl Iterator<Item = &'a String> {
    machine.metadata.annotations.iter().flat_map(|all| all.keys()).filter(move |key| key.starts_with(prefix))
}

/// Until when a drain that was asked for at `start` honours budgets.
pub fn deadline(machine: &Machine, start: Timestamp, record: &Record, settings: &Settings) -> Timestamp {
    let timeout = Timeout::Drain.of(machine, settings);
    let retries = machine.spec.max_evict_retries.or(settings.max_evict_retries).and_then(|n| u32::try_from(n).ok());
    let start = match record.hooks {
        Some(Hooks::ReleasedAt(released)) => start.max(released),
        _ => start,
    };
    after(start, retries.map_or(timeout, |retries| timeout.min(RETRY_LENGTH * retries)))
}

/// From when the node counts as dead, if it stays as it is.
pub fn dead_at(node: &Node) -> Option<Timestamp> {
    Some(after(node.unready_since()?, DEAD_AFTER))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, machine, with};

    #[test]
    fn only_the_timeout_a_users_retries_and_a_hook_move_the_deadline() {
        for (spec, hooks, want) in [
            (json!({}), None, 7200),
            (json!({ "drainTimeout": "1m" }), None, 60),
            (json!({ "drainTimeout": "soon" }), None, 7200),
            (json!({ "maxEvictRetries": 3 }), None, 60),
            (json!({ "maxEvictRetries": -1 }), None, 7200),
            (json!({ "maxEvictRetries": i32::MAX, "drainTimeout": "1m" }), None, 60),
            (json!({ "drainTimeout": "1m" }), Some(Hooks::ReleasedAt(at(500))), 560),
        ] {
            let machine = with(&machine(), json!({ "spec": spec }));
            let mut record = Record::of(&machine);
            record.hooks = hooks;
            assert_eq!(deadline(&machine, at(0), &record, &Settings::default()), at(want), "{spec}");
        }
    }
}
