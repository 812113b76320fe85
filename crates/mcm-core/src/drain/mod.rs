//! Emptying a node: which pod goes next, and what holds the rest.

mod attempts;
mod blocker;
mod diagnosis;
mod input;
mod plan;
mod pods;
mod record;
mod refusal;
mod successors;
pub mod surge;
mod terms;
#[cfg(test)]
mod tests;
mod volumes;

pub use attempts::{Answer, Attempts, Request, Verb};
pub use blocker::{Blocker, Cause};
pub use diagnosis::diagnose;
pub(crate) use diagnosis::with_lost_evictions;
pub use input::{Drain, Progress, Workload};
pub use record::{Departure, Hooks, Record, Volume};
pub use refusal::Refusal;
pub use terms::{Override, dead_at, deadline, hooks, is_forced};

pub(crate) use crate::policy::drain_rules::Behavior;
pub use crate::policy::drain_rules::{Namespaces, Rules};
