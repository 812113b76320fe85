//! The `machine.sapcloud.io/v1alpha1` API: its kinds, well-known keys and durations.
//!
//! The types read everything that gardener/machine-controller-manager ("upstream") writes. As in Go, an absent
//! field is its zero value. Values that only a controller can judge, such as an unknown phase or a malformed
//! duration, are kept as they were written. Build structs with `..Default::default()`, because kinds gain fields.

mod class;
mod code;
mod crd;
mod deployment;
mod duration;
mod history;
pub mod keys;
mod machine;
mod machine_status;
mod meta;
mod node;
mod policy;
mod policy_status;
mod set;
mod wire;

pub use class::{MachineClass, NodeShape, SecretReference};
pub use code::ErrorCode;
pub use crd::crds;
pub use deployment::{
    DeploymentStrategy, InPlaceUpdate, MachineDeployment, MachineDeploymentSpec, MachineDeploymentStatus,
    Orchestration, RollbackTo, StrategyType, UpdateBounds,
};
pub use duration::{DurationError, GoDuration};
pub use history::{Removal, RemovalCause};
pub use machine::{ClassReference, Machine, MachineSpec, MachineTemplate, same_vm};
pub use machine_status::{
    BlockerStatus, CurrentStatus, LastOperation, MachineStatus, ObjectName, OperationState, OperationType, Phase,
};
pub use meta::{LabelRequirement, LabelSelector, Labels, Metadata, TemplateMeta, without_managed_fields};
pub use node::{
    Address, ConditionStatus, ConfigMapSource, ConfigSource, NodeCondition, NodeTemplate, NodeTemplateSpec, Taint,
};
pub use policy::{Canary, Drain, DrainRule, Freeze, MachinePolicy, MachinePolicySpec, Window};
pub use policy_status::{MachinePolicyStatus, Period, QueuedMachine};
pub use set::{FailedMachine, MachineSet, MachineSetSpec, MachineSetStatus, PoolCondition};
pub use wire::any_time;

/// The API group of the kinds.
pub const GROUP: &str = "machine.sapcloud.io";
/// Their version.
pub const VERSION: &str = "v1alpha1";
/// Their `apiVersion`.
pub const API_VERSION: &str = "machine.sapcloud.io/v1alpha1";
