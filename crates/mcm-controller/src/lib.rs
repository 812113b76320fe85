//! The controllers of machine-controller-manager, as a library. An extension's whole `main` is:
//!
//! ```no_run
//! # use mcm_provider::*;
//! # struct MyCloud;
//! # #[async_trait]
//! # impl Provider for MyCloud {
//! #     async fn create_machine(&self, _: &MachineRequest) -> Result<Vm> { Err(Error::unimplemented()) }
//! #     async fn delete_machine(&self, _: &MachineRequest) -> Result<Deletion> { Err(Error::unimplemented()) }
//! # }
//! fn main() -> std::process::ExitCode {
//!     mcm_controller::run(MyCloud)
//! }
//! ```
//!
//! Everything runs on one thread, so a provider must not block: use [`tokio::task::spawn_blocking`] for that.

mod app;
mod cluster;
mod controllers;
mod provider;
mod runtime;
mod telemetry;

use std::{convert::Infallible, fmt::Display, process::ExitCode, sync::Arc};

pub use app::{
    environment::{Environment, FlagError},
    flags::command,
};
pub use clap;
use mcm_provider::Provider;
pub use runtime::Clock;

/// Deployments as node groups of the standard cluster autoscaler. `mcm-autoscaler` puts gRPC in front of this.
pub mod node_groups {
    pub use crate::{
        app::{node_groups::run, server::listen},
        controllers::node_group::{Error, Group, NodeGroups},
    };
}

/// Parses the command line, and runs the controllers with this provider until the process is told to stop.
pub fn run(provider: impl Provider) -> ExitCode {
    run_with(async |_: app::flags::NoFlags| Ok::<_, Infallible>(provider))
}

/// As [`run`], for a provider with flags of its own. `build` runs on the controllers' runtime, after the log is set up.
pub fn run_with<A: clap::Args, P: Provider, E: Display>(build: impl AsyncFnOnce(A) -> Result<P, E>) -> ExitCode {
    run_with_optional(async |flags| build(flags).await.map(Some))
}

/// As [`run_with`]. Where `build` gives no provider, Machines are left to another process.
pub fn run_with_optional<A: clap::Args, P: Provider, E: Display>(
    build: impl AsyncFnOnce(A) -> Result<Option<P>, E>,
) -> ExitCode {
    app::main(async |flags| {
        let provider = build(flags).await.map_err(|error| format!("{error:#}"))?;
        Ok(provider.map(|provider| Arc::new(provider) as Arc<dyn Provider>))
    })
}
