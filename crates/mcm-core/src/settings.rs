//! The figures that flags set. The defaults here are those of the flags.

use std::time::Duration;

use mcm_api::keys;

/// What decisions need to know of the controller's flags.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Whether there is a target cluster for VMs to join.
    pub has_target: bool,
    /// How long a Machine has to become Running.
    pub creation_timeout: Duration,
    /// How long a Machine may be Unknown.
    pub health_timeout: Duration,
    /// How long a drain honours budgets.
    pub drain_timeout: Duration,
    /// How long a VM is looked for after a create that got no answer.
    pub create_settling: Duration,
    /// Node conditions that must be False, comma-separated.
    pub node_conditions: String,
    /// Keys of the taints that hold a new Machine in Pending.
    pub startup_taints: Vec<String>,
    /// Shortens the drain timeout, if a user set it.
    pub max_evict_retries: Option<i32>,
    /// How many pods with attached volumes leave a node at a time.
    pub volume_eviction_concurrency: usize,
    /// How long a volume may take to detach.
    pub detach_timeout: Duration,
    /// How long a volume may take to attach elsewhere.
    pub reattach_timeout: Duration,
    /// When so many Machines of a pool are unhealthy that repairs hold.
    pub outage: Threshold,
    /// How long they hold.
    pub outage_hold: Duration,
    /// How long an in-place update may take.
    pub in_place_timeout: Duration,
    /// How long a preserved Machine is kept.
    pub preserve_timeout: Duration,
    /// Whether `minReadySeconds` paces rollouts.
    pub honors_min_ready: bool,
    /// Whether a rollout keeps the autoscaler from removing the pool's Nodes.
    pub guards_rollouts: bool,
    /// How many Machines beyond its bound freeze a set.
    pub safety_up: u32,
    /// How far below that a frozen set must be to thaw.
    pub safety_down: u32,
    /// How often a set that does not grow is checked for overshoot.
    pub overshoot_period: Duration,
    /// The time between two sweeps for orphans.
    pub orphan_period: Duration,
    /// How long an orphan whose Node is Ready is kept.
    pub serving_orphan_hold: Duration,
    /// When so many VMs are unowned that all are kept.
    pub mass_orphans: Threshold,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            has_target: true,
            creation_timeout: Duration::from_mins(20),
            health_timeout: Duration::from_mins(10),
            drain_timeout: Duration::from_hours(2),
            create_settling: Duration::from_secs(30),
            node_conditions: "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable".to_owned(),
            startup_taints: [keys::taint::CRITICAL_COMPONENTS, keys::taint::UNINITIALIZED].map(String::from).into(),
            max_evict_retries: None,
            volume_eviction_concurrency: 1,
            detach_timeout: Duration::from_mins(2),
            reattach_timeout: Duration::from_secs(90),
            outage: Threshold::MAJORITY,
            outage_hold: Duration::from_hours(1),
            in_place_timeout: Duration::from_mins(20),
            preserve_timeout: Duration::from_hours(96),
            honors_min_ready: true,
            guards_rollouts: true,
            safety_up: 2,
            safety_down: 1,
            overshoot_period: Duration::from_mins(1),
            orphan_period: Duration::from_mins(15),
            serving_orphan_hold: Duration::from_hours(1),
            mass_orphans: Threshold::MAJORITY,
        }
    }
}

/// When a fault is too widespread to be cured by deleting things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    /// At least this many are affected,
    pub at_least: usize,
    /// and more than this percentage of all.
    pub above_percent: usize,
}

impl Threshold {
    /// At least 3, and more than half.
    pub const MAJORITY: Self = Self { at_least: 3, above_percent: 50 };

    /// Whether `affected` out of `all` is widespread.
    pub fn is_met(self, affected: usize, all: usize) -> bool {
        affected >= self.at_least && affected * 100 > all * self.above_percent
    }
}
