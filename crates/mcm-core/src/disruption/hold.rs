//! Why the gate keeps a Machine, and the words for that.

use std::fmt;

use jiff::Timestamp;

use crate::{
    model::validate::Invalid,
    policy::{Closure, Protection},
    text::rfc3339,
};

/// What keeps a Machine from being taken now.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hold {
    /// Nothing but too few other Machines that serve.
    Availability,
    Outage {
        until: Timestamp,
    },
    Paused,
    /// What runs on its Node cannot be known.
    OutOfSight,
    InvalidPolicy {
        policy: String,
        problem: Invalid,
    },
    Closed(Closure),
    Protected(Protection),
    Canary,
    /// Its pool has asked for no turn in a budget for it, as it could not use one yet.
    Successor,
    Budget {
        policy: String,
        size: usize,
    },
}

impl Hold {
    /// As one word.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Availability | Self::Successor => "Successor",
            Self::Outage { .. } => "Outage",
            Self::Paused => "Paused",
            Self::OutOfSight => "ClusterUnreachable",
            Self::InvalidPolicy { .. } => "InvalidPolicy",
            Self::Closed(closure) => closure.reason(),
            Self::Protected(_) => "DoNotDisrupt",
            Self::Canary => "Canary",
            Self::Budget { .. } => "Budget",
        }
    }

    /// When time alone ends it.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Outage { until } => Some(*until),
            Self::Closed(Closure { until, .. }) | Self::Protected(Protection { until, .. }) => *until,
            _ => None,
        }
    }
}

/// Completes "It waits for ...".
impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Availability | Self::Successor => write!(f, "enough other Machines to serve"),
            Self::Outage { until } => write!(f, "the pool's outage to end, until {} at the latest", rfc3339(*until)),
            Self::Paused => write!(f, "the deployment to be resumed"),
            Self::OutOfSight => write!(f, "the cluster of the Nodes to be reachable"),
            Self::InvalidPolicy { policy, problem } => write!(f, "MachinePolicy {policy} to be corrected: {problem}"),
            Self::Closed(closure) => closure.fmt(f),
            Self::Protected(protection) => protection.fmt(f),
            Self::Canary => write!(f, "the canary's verdict"),
            Self::Budget { policy, size } => {
                write!(f, "its turn in the budget of MachinePolicy {policy}, which allows {size} disrupted at a time")
            }
        }
    }
}
