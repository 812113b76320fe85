//! Facts about objects. Each has its one home here, for every controller and for the plugin.

pub(crate) mod bounds;
pub mod canary;
pub(crate) mod conditions;
pub(crate) mod creation;
pub mod deadlines;
pub(crate) mod health;
pub mod interruption;
pub(crate) mod managed_keys;
pub mod membership;
pub mod outage;
pub mod ownership;
pub mod pool_health;
pub mod preserve;
pub mod problem;
pub mod readiness;
pub(crate) mod removal;
pub mod rollout;
pub(crate) mod selector;
pub mod update;
pub mod validate;
pub(crate) mod validate_pool;
