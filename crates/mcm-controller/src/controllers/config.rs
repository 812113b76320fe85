//! What the controllers are told to do, apart from how the process is wired.

use std::time::Duration;

use mcm_core::{model::interruption::Notices, pool::Enabled, settings::Settings};

/// Which controllers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Controllers {
    /// Machines, with classes, secrets and orphans.
    pub machine: bool,
    /// MachineSets.
    pub machine_set: bool,
    /// MachineDeployments.
    pub machine_deployment: bool,
    /// The overshoot freeze.
    pub overshoot: bool,
    /// Eviction by NoExecute taints.
    pub taint_eviction: bool,
}

impl Controllers {
    pub(crate) fn pools(self) -> bool {
        self.machine_set || self.machine_deployment || self.overshoot
    }

    /// A policy steers a deployment and its sets as one.
    pub(crate) fn policies(self) -> bool {
        self.machine_set && self.machine_deployment
    }

    pub(crate) fn enabled(self) -> Enabled {
        Enabled { deployments: self.machine_deployment, sets: self.machine_set, overshoot: self.overshoot }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub namespace: String,
    pub controllers: Controllers,
    pub settings: Settings,
    pub notices: Notices,
    /// Whether `minReadySeconds` paces rollouts, if a flag says. Otherwise that depends on the deployment.
    pub honors_min_ready: Option<bool>,
    /// Whether Machines are controlled even while another process holds the manager's Lease.
    pub may_be_sidecar: bool,
    /// Whether taint eviction covers nodes that are no Machine's.
    pub evicts_on_all_nodes: bool,
    pub workers: usize,
    pub token_groups: String,
    pub provider_timeouts: crate::provider::Timeouts,
    pub longest_exhausted_retry: Duration,
    /// How long a watch runs before it is renewed, which proves the connection.
    pub watch_lifetime: Duration,
    /// After so long without contact, health timeouts start afresh.
    pub freeze_after: Duration,
    pub relist_period: Duration,
}
