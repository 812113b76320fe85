//! The ways in which clouds and kubelets differ.

use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;

/// How a [`Cloud`](super::Cloud) and its VMs behave. By default everything is prompt and nothing is unasked for.
#[derive(Clone, Debug)]
pub struct Behavior {
    /// How long a new VM takes to register its Node. With `None`, it waits for
    /// [`Vm::start_kubelet`](super::Vm::start_kubelet).
    pub join_after: Option<Duration>,
    /// The taints that a Node registers with.
    pub join_taints: Vec<Taint>,
    /// How new VMs name their Nodes.
    pub node_names: NodeNames,
    /// How often kubelets renew their Leases, which they must where the node lifecycle controller runs.
    pub heartbeat: Option<Duration>,
    /// Whether kubelets report their pods as Running and, readiness gates permitting, Ready.
    pub run_pods: bool,
    /// How long a terminating pod takes to stop. With `None`, it is stuck until this changes.
    pub stop_pods_after: Option<Duration>,
    /// How long a VM runs on after `DeleteMachine`. With `None`, it waits for [`Vm::terminate`](super::Vm::terminate).
    pub terminate_after: Option<Duration>,
    /// How long a new VM stays hidden from `GetMachineStatus`, `ListMachines` and a `DeleteMachine` by name.
    pub lookup_lag: Duration,
    /// Whether `GetMachineStatus` answers `Uninitialized` for a VM that has had no `InitializeMachine`.
    pub needs_initialization: bool,
    /// Which VMs `ListMachines` returns.
    pub list_scope: ListScope,
}

impl Default for Behavior {
    fn default() -> Self {
        Self {
            join_after: Some(Duration::from_millis(100)),
            join_taints: Vec::new(),
            node_names: NodeNames::Unique,
            heartbeat: None,
            run_pods: false,
            stop_pods_after: Some(Duration::ZERO),
            terminate_after: Some(Duration::ZERO),
            lookup_lag: Duration::ZERO,
            needs_initialization: false,
            list_scope: ListScope::Class,
        }
    }
}

/// How VMs name their Nodes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum NodeNames {
    /// By a name that no other VM of any cloud has.
    Unique,
    /// By their Machine's name.
    OfMachine,
}

/// Which VMs `ListMachines` returns.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ListScope {
    /// Those of the class in the request.
    Class,
    /// Those of every class, as with a provider that tags VMs by cluster only.
    AllClasses,
}
