//! The plugin's binary against real control planes, and against the real controller where Machines must move.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod conventions;
mod evictions;
mod habits;
mod kubeconfigs;
mod manifests;
mod modes;
mod operating;
mod policies;
mod proxy;
mod scale;
mod site;
mod terminal;
mod x509;
