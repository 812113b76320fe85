//! A local Kubernetes control plane and a simulated cloud, for demos and tests.
//!
//! | Part | What it is |
//! |---|---|
//! | [`ControlPlane`] | A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, with an audit log. |
//! | [`Cloud`] | A server of the HTTP provider protocol, with scripted faults. Its VMs act as kubelets. |
//! | [`Controller`] | The controller under test, as a process that can be signalled. |
//! | [`Program`] | Any other program, such as a neighbour of the controller. |
//! | [`Link`] | A network path that can be cut and healed. |
//! | [`wait_for`], [`holds_for`] | Conditions with a deadline. |
//!
//! Everything listens on loopback only. No process or temporary folder outlives the program that made it, even if
//! that program is killed.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use mcm_sandbox::cloud::{Call, Fault};
//! use mcm_sandbox::{Cloud, ControlPlane, Controller, wait_for};
//!
//! # async fn example() -> mcm_sandbox::Result<()> {
//! let plane = ControlPlane::builder().start().await?;
//! let cloud = Cloud::start(plane.client()?).await?;
//! cloud.inject(Call::CreateMachine, Fault::lost_reply().once());
//!
//! let kubeconfig = plane.cluster_admin("controller")?.kubeconfig()?;
//! let _controller = Controller::builder("target/debug/machine-controller-manager", kubeconfig).cloud(&cloud).start()?;
//!
//! for manifest in ["examples/machine-class.yaml", "examples/machine.yaml"] {
//!     plane.run("kubectl", ["apply", "--filename", manifest]).await?;
//! }
//! wait_for("one VM runs", Duration::from_secs(30), async || cloud.live_vms().len() == 1).await?;
//! # Ok(())
//! # }
//! ```

pub mod cloud;
pub mod control_plane;
mod controller;
mod error;
mod http;
mod link;
mod loopback;
mod process;
mod program;
mod scratch;
mod tools;
mod wait;

pub use cloud::Cloud;
pub use control_plane::ControlPlane;
pub use controller::{Controller, ControllerBuilder};
pub use error::{Error, Result};
pub use link::Link;
pub use process::Signal;
pub use program::Program;
pub use tools::find_tool;
pub use wait::{Observation, holds_for, wait_for};

/// Random lowercase letters and digits, valid in any Kubernetes name.
fn random_id(length: usize) -> String {
    use rand::distr::{Alphanumeric, SampleString};

    Alphanumeric.sample_string(&mut rand::rng(), length).to_lowercase()
}
