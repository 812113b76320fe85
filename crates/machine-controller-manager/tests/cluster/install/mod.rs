//! The product as it is installed: the chart, its roles, the process's start-up and connections, its metrics and Events.

mod alerts;
pub mod chart;
mod chart_values;
mod configuration;
mod connections;
mod credentials;
mod events;
pub mod helm;
mod image;
mod least_privilege;
mod metrics;
pub mod probes;
pub mod roles;
pub mod scenario;
mod start_up;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub const CHART: &str = "charts/machine-controller-manager";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}
