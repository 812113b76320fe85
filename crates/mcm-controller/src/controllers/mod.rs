//! The controllers. Each owns its queue, state, watches and gauges, and none calls another.

pub(crate) mod class;
pub(crate) mod config;
pub(crate) mod machine;
pub(crate) mod node_group;
pub(crate) mod orphans;
pub(crate) mod policy;
pub(crate) mod pool;
pub(crate) mod surge;
pub(crate) mod taint_eviction;
