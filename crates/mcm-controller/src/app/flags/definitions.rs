//! The flags. Their doc comments are the help text, and `docs/configuration.md` is generated from them.
//!
//! No struct makes a group, because that would clash with a provider's struct of the same name.

use std::{net::IpAddr, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use mcm_core::settings::Threshold;

use super::go::{boolean, duration, period};
use crate::telemetry::logging::LogFormat;

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Clusters")]
pub(crate) struct Clusters {
    /// The namespace of the Machines, their classes and the Leases
    #[arg(long, default_value = "default", value_name = "NAME")]
    pub namespace: String,
    /// The kubeconfig of the cluster that the Nodes join. Empty: the cluster that this pod runs in. none: no such cluster
    #[arg(long, default_value = "", hide_default_value = true, value_name = "FILE")]
    pub target_kubeconfig: String,
    /// The kubeconfig of the cluster that holds the Machines. Empty: the target cluster. inClusterConfig: the cluster that
    /// this pod runs in
    #[arg(long, default_value = "", hide_default_value = true, value_name = "FILE")]
    pub control_kubeconfig: String,
    /// Requests per second to each API server; two clusters at one address share them. Without it, only the number of requests in flight is bounded
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    pub kube_api_qps: Option<f32>,
    /// How many requests may exceed --kube-api-qps at once
    #[arg(long, default_value_t = 30, value_name = "NUMBER")]
    pub kube_api_burst: u32,
    /// Every cache is listed afresh after this time, and up to half as much again
    #[arg(long, default_value = "12h", value_parser = duration, value_name = "DURATION")]
    pub min_resync_period: Duration,
    /// How often the permanent watches are renewed, 290s at most. A silently dead one is noticed within 10s more
    #[arg(long, default_value = "1m", value_parser = period, value_name = "DURATION")]
    pub machine_safety_apiserver_statuscheck_period: Duration,
    /// After an API server was out of sight for longer than this, health timeouts start afresh
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    pub machine_safety_apiserver_statuscheck_timeout: Duration,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Process")]
pub(crate) struct Process {
    /// Which controllers run: machine, machineset, machinedeployment, overshoot, taint-eviction. * is all but
    /// taint-eviction, and without a provider all but machine too. -NAME leaves one out. Without it: *, but Machines are
    /// controlled even while another process manages the sets, and with --port=10259 only they are
    #[arg(long, allow_hyphen_values = true, value_name = "LIST")]
    pub controllers: Option<String>,
    /// How many Machines are worked on at a time. A Machine that waits takes up none
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u16).range(1..), value_name = "NUMBER")]
    pub concurrent_syncs: u16,
    /// The address for /healthz, /readyz, /metrics and /configz. 0.0.0.0 and :: each serve both IPv4 and IPv6
    #[arg(long, default_value = "0.0.0.0", value_name = "IP")]
    pub address: IpAddr,
    /// Their ports, comma-separated. Without it: 10258 if sets or deployments are controlled, and 10259 if Machines are
    #[arg(long, value_delimiter = ',', value_name = "PORTS")]
    pub port: Vec<u16>,
    /// Verbosity. From 4 on, each evicted pod is logged too
    #[arg(long, short, default_value_t = 0, value_name = "LEVEL")]
    pub v: u8,
    /// The format of the log. text is that of Kubernetes' components
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub logging_format: LogFormat,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct Election {
    /// Act only while holding upstream's Leases, so that no two processes of either implementation act at once
    #[arg(long, default_value = "true")]
    pub leader_elect: bool,
    /// How long a standby waits for a leader that has gone silent
    #[arg(long, default_value = "15s", value_parser = period, value_name = "DURATION")]
    pub leader_elect_lease_duration: Duration,
    /// A leader that cannot renew for this long stops acting, and exits
    #[arg(long, default_value = "10s", value_parser = period, value_name = "DURATION")]
    pub leader_elect_renew_deadline: Duration,
    /// The time between two tries to take or renew a Lease
    #[arg(long, default_value = "2s", value_parser = period, value_name = "DURATION")]
    pub leader_elect_retry_period: Duration,
    /// The kind of lock
    #[arg(long, default_value = "leases", value_parser = ["leases"], value_name = "KIND")]
    pub leader_elect_resource_lock: String,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Machines")]
pub(crate) struct Machines {
    /// How long a new Machine has to become Running
    #[arg(long, default_value = "20m", value_parser = duration, value_name = "DURATION")]
    pub machine_creation_timeout: Duration,
    /// How long a Machine may be Unknown before it is Failed
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub machine_health_timeout: Duration,
    /// How long an in-place update may take
    #[arg(long, default_value = "20m", value_parser = duration, value_name = "DURATION")]
    pub machine_inplace_update_timeout: Duration,
    /// How long a preserved Machine is kept
    #[arg(long, default_value = "96h", value_parser = duration, value_name = "DURATION")]
    pub machine_preserve_timeout: Duration,
    /// Node conditions that must be False in a healthy Machine
    #[arg(
        long,
        default_value = "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable",
        value_name = "LIST"
    )]
    pub node_conditions: String,
    /// Keys of further taints that hold a new Machine in Pending, as node.gardener.cloud/critical-components-not-ready
    /// and node.cloudprovider.kubernetes.io/uninitialized do
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub startup_taints: Vec<String>,
    /// Keys of further taints that announce the end of a Node's VM. Its Machine is replaced and drained at once
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub interruption_taints: Vec<String>,
    /// Types of further Node conditions that announce the same when they are True
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub interruption_conditions: Vec<String>,
    /// Further groups for bootstrap tokens. Each starts with system:bootstrappers:
    #[arg(long, default_value = "", hide_default_value = true, value_name = "LIST")]
    pub bootstrap_token_auth_extra_groups: String,
    /// How long the VM of a create that got no answer is looked for, before another is made or its Machine may go
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    pub machine_create_settling_time: Duration,
    /// How long a provider may take to answer; a look-up gets 30s at most. The default is 2m, and --provider-operation-timeout for a create, an initialization or a delete
    #[arg(long, value_parser = period, value_name = "DURATION")]
    pub provider_call_timeout: Option<Duration>,
    /// How long a create, an initialization or a delete may take, with all of its InProgress answers
    #[arg(long, default_value = "1h", value_parser = period, value_name = "DURATION")]
    pub provider_operation_timeout: Duration,
    /// The longest wait between two creates when the cloud is out of capacity. 0s means 10m
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub resource_exhausted_retry: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum TaintedNodes {
    Machines,
    All,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Drains and evictions")]
pub(crate) struct Drains {
    /// How long a drain honours PodDisruptionBudgets
    #[arg(long, default_value = "2h", value_parser = duration, value_name = "DURATION")]
    pub machine_drain_timeout: Duration,
    /// If given, it shortens the drain timeout to 20s times this number
    #[arg(long, value_parser = value_parser!(i32).range(0..), value_name = "NUMBER")]
    pub machine_max_evict_retries: Option<i32>,
    /// How many pods with attached volumes leave a node at a time
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..), value_name = "NUMBER")]
    pub machine_pv_eviction_concurrency: u16,
    /// How long an evicted pod's volume may take to detach
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    pub machine_pv_detach_timeout: Duration,
    /// How long it may then take to attach to another node
    #[arg(long, default_value = "90s", value_parser = duration, value_name = "DURATION")]
    pub machine_pv_reattach_timeout: Duration,
    /// Which nodes the taint-eviction controller covers
    #[arg(long, default_value = "machines", value_name = "NODES")]
    pub taint_eviction_nodes: TaintedNodes,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Rollouts and safety")]
pub(crate) struct Safety {
    /// Let minReadySeconds pace rollouts. Upstream ignores that field. Without it: true, except for a deployment labelled
    /// worker.gardener.cloud/pool
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean, value_name = "BOOL")]
    pub honor_min_ready_seconds: Option<bool>,
    /// Keep the cluster autoscaler from removing a pool's Nodes while it is rolled
    #[arg(long, default_value = "true")]
    pub autoscaler_scaledown_annotation_during_rollout: bool,
    /// A set with this many Machines beyond replicas plus surge is frozen
    #[arg(long, default_value_t = 2, value_name = "NUMBER")]
    pub safety_up: u32,
    /// It thaws when it has this many fewer
    #[arg(long, default_value_t = 1, value_name = "NUMBER")]
    pub safety_down: u32,
    /// How often a set that does not grow is checked for that
    #[arg(long, default_value = "1m", value_parser = period, value_name = "DURATION")]
    pub machine_safety_overshooting_period: Duration,
    #[command(flatten)]
    pub outages: Outages,
    /// The time between two sweeps for VMs that no Machine owns
    #[arg(long, default_value = "15m", value_parser = period, value_name = "DURATION")]
    pub machine_safety_orphan_vms_period: Duration,
    /// How long such a VM is kept if its Node is Ready
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    pub machine_safety_orphan_ready_node_hold: Duration,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
pub(crate) struct Outages {
    /// An outage is at least this many unhealthy Machines of one pool
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..), value_name = "NUMBER")]
    pub machine_safety_outage_min_machines: u32,
    /// An outage is also more than this percentage of the pool. 100 turns the hold off
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u8).range(..=100), value_name = "PERCENT")]
    pub machine_safety_outage_percent: u8,
    /// How long an outage holds repairs
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    pub machine_safety_outage_hold: Duration,
}

impl Outages {
    pub fn threshold(&self) -> Threshold {
        Threshold {
            at_least: self.machine_safety_outage_min_machines as usize,
            above_percent: self.machine_safety_outage_percent.into(),
        }
    }
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub clusters: Clusters,
    #[command(flatten)]
    pub process: Process,
    #[command(flatten)]
    pub election: Election,
    #[command(flatten)]
    pub machines: Machines,
    #[command(flatten)]
    pub drains: Drains,
    #[command(flatten)]
    pub safety: Safety,
}
