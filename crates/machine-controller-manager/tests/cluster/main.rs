//! The real binary, against a real control plane and the sandbox's cloud.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod autoscaler;
mod blockers;
mod bridge;
mod capacity;
mod deletion;
mod drain_rules;
mod evidence;
mod fleet;
mod gardener;
mod gitops;
mod health;
mod history;
mod install;
mod leadership;
mod lifecycle;
mod load;
mod modes;
mod objects;
mod policy;
mod restore;
mod safety;
mod slow_clouds;
mod surge;
mod surroundings;
mod taints;
mod traffic;
mod upstream;
mod workload;
mod world;
