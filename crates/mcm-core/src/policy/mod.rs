//! What MachinePolicies ask of a pool: when it may be disrupted, how much at a time, and what protects a Machine.

mod budget;
pub(crate) mod drain_rules;
mod protection;
mod schedule;
mod status;
mod terms;
mod validate;

pub use budget::{Budgets, Demand, Grant, count_disrupted};
pub(crate) use budget::{is_disrupted, is_selected_for_update};
pub(crate) use protection::{Protection, Protector};
pub use schedule::Closure;
pub use status::{PoolReport, status};
pub use terms::Terms;
pub(crate) use validate::CanaryTerms;
pub use validate::Policy;
