//! The cluster, the cloud and the controller, put together.

use std::path::Path;
use std::time::Duration;

use mcm_sandbox::cloud::NodeNames;
use mcm_sandbox::{Cloud, ControlPlane, Controller, Error, Result, wait_for};

/// How long any one thing may take. Nothing comes near it, except on a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Enough of Kubernetes to run workloads, keep their budgets and notice a silent Node.
const KUBERNETES_CONTROLLERS: [&str; 9] = [
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "statefulset-controller",
];

/// By default, Kubernetes gives a silent Node 50 s.
const IMPATIENT_WITH_NODES: [&str; 2] = ["--node-monitor-grace-period=5s", "--node-monitor-period=500ms"];
const HEARTBEAT: Duration = Duration::from_millis(500);
const BOOT_TIME: Duration = Duration::from_secs(1);

const CRASH_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Dropping it stops everything, the controller first.
pub struct Sandbox {
    pub controller: Controller,
    pub cloud: Cloud,
    pub plane: ControlPlane,
}

impl Sandbox {
    pub async fn start(controller: &Path) -> Result<Self> {
        let plane = ControlPlane::builder()
            .controllers(KUBERNETES_CONTROLLERS)
            .controller_manager_flags(IMPATIENT_WITH_NODES)
            .with_scheduler()
            .start()
            .await?;
        let cloud = Cloud::start(plane.client()?).await?;
        cloud.configure(|behavior| {
            behavior.join_after = Some(BOOT_TIME);
            behavior.heartbeat = Some(HEARTBEAT);
            behavior.node_names = NodeNames::OfMachine;
            behavior.run_pods = true;
        });
        let controller = Controller::builder(controller, plane.admin_kubeconfig()).cloud(&cloud).start()?;
        Ok(Self { controller, cloud, plane })
    }

    pub async fn controller_is_up(&self) -> Result<()> {
        let healthy = async || matches!(self.controller.get("/healthz").await, Ok((200, _)));
        wait_for("the controller answers on /healthz", PATIENCE, healthy).await
    }

    /// Returns only when one of the processes has ended.
    pub async fn first_crash(&self) -> Error {
        loop {
            if let Err(crash) = self.plane.ensure_running().and_then(|()| self.controller.ensure_running()) {
                return crash;
            }
            tokio::time::sleep(CRASH_CHECK_INTERVAL).await;
        }
    }
}
