//! Emptying a node: which pod goes next, and what holds the rest.

mod attempts;
mod blocker;
mod diagnosis;
mod input;
mod plan;
mod pods;
mod record;
mod refusal;
mod rules;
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
pub(crate) use rules::{Behavior, Rule};
pub use rules::{Namespaces, Rules};
pub use terms::{Override, dead_at, deadline, hooks, is_forced};
