//! The points in a Machine's life that are timed.

use std::collections::BTreeMap;

use crate::telemetry::Labels;

/// A point in a Machine's life that takes time to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Milestone {
    Create,
    Initialize,
    Join,
    Drain,
    Delete,
}

impl Milestone {
    pub const ALL: [Self; 5] = [Self::Create, Self::Initialize, Self::Join, Self::Drain, Self::Delete];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Figures by pool, which go with it. The first label is the pool's name.
#[derive(Default)]
pub(super) struct ByPool {
    pub last_durations: BTreeMap<(Milestone, Labels), f64>,
    pub failed_joins: BTreeMap<Labels, u64>,
}
