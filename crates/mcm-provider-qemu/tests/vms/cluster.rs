//! A control plane that real kubelets can join, and the provider's binary on it.

use std::{fmt::Debug, fs};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Api, Client, Resource, api::ListParams, config::Kubeconfig};
use mcm_provider::api::{Machine, Metadata, Phase};
use mcm_sandbox::{ControlPlane, Controller, Signal, control_plane::Identity};
use serde::de::DeserializeOwned;

use crate::{BINARY, REPOSITORY, host::Host, until};

/// Neither taint eviction nor the pod garbage collector, so that only our controller can free a dead node's pods.
const KUBERNETES_CONTROLLERS: [&str; 7] = [
    "certificatesigningrequest-approving-controller",
    "certificatesigningrequest-signing-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "node-lifecycle-controller",
    "replicaset-controller",
];

pub struct Cluster {
    // Fields drop in order. VMs inherit a controller's hold on its folder, which its drop waits for, so they go first.
    pub host: Host,
    controllers: Vec<Controller>,
    pub identity: Identity,
    pub client: Client,
    plane: ControlPlane,
}

impl Cluster {
    pub async fn start() -> Self {
        let plane = ControlPlane::builder()
            .api_server_flags(["--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction"])
            .controllers(KUBERNETES_CONTROLLERS)
            .controller_manager_flags(["--node-monitor-grace-period=30s", "--node-monitor-period=1s"])
            .with_scheduler();
        let plane = plane.start().await.unwrap();
        let (identity, client) = (plane.cluster_admin("controller").unwrap(), plane.client().unwrap());
        let mut cluster = Self { host: Host::new(), controllers: Vec::new(), identity, client, plane };
        cluster.start_controller();
        cluster
    }

    pub fn api_server(&self) -> String {
        format!("127.0.0.1:{}", self.plane.port())
    }

    pub fn start_controller(&mut self) {
        let builder = Controller::builder(BINARY, self.identity.kubeconfig().unwrap()).flags(self.host.flags());
        self.controllers.push(builder.flag(format!("--qemu-api-server={}", self.api_server())).start().unwrap());
    }

    /// Kills its whole process group, as a supervisor would.
    pub async fn kill_controller(&self) {
        use rustix::process::{self, Pid};

        let controller = self.controllers.last().unwrap();
        let group = Pid::from_raw(controller.id().try_into().unwrap()).unwrap();
        process::kill_process_group(group, process::Signal::KILL).unwrap();
        controller.wait(crate::PATIENCE).await.unwrap();
    }

    /// The arguments are separated by spaces.
    pub async fn kubectl(&self, arguments: &str) -> String {
        self.plane.run("kubectl", arguments.split(' ')).await.unwrap()
    }

    pub async fn apply(&self, example: &str) {
        self.apply_edited(example, |manifest| manifest).await;
    }

    pub async fn apply_classes(&self, kubelet_flags: &str) {
        let kubeconfig = Kubeconfig::read_from(self.plane.admin_kubeconfig()).unwrap();
        let ca_file = kubeconfig.clusters[0].cluster.as_ref().unwrap().certificate_authority.as_ref().unwrap();
        let (ca, token) = (BASE64_STANDARD.encode(fs::read(ca_file).unwrap()), "'<<BOOTSTRAP_TOKEN>>'");
        let edit = |text: String| text.replace("CA_DATA", &ca).replace(token, &format!("{token} {kubelet_flags}"));
        self.apply_edited("qemu/machine-class.yaml", edit).await;
    }

    async fn apply_edited(&self, example: &str, edit: impl FnOnce(String) -> String) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, edit(fs::read_to_string(format!("{REPOSITORY}/examples/{example}")).unwrap())).unwrap();
        self.plane.run("kubectl", ["apply", "--filename", file.path().to_str().unwrap()]).await.unwrap();
    }

    pub async fn list<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(&self) -> Vec<K> {
        Api::all(self.client.clone()).list(&ListParams::default()).await.unwrap().items
    }

    /// Waits until the Machines are as `holds` says, and gives them.
    pub async fn machines(&self, what: &str, holds: impl Fn(&[Machine]) -> bool) -> Vec<Machine> {
        until(what, async || {
            self.controllers.last().unwrap().ensure_running().unwrap();
            let machines = self.list::<Machine>().await;
            let describe = |it: &Machine| format!("{}: {}", it.name(), it.status.last_operation.description);
            let seen = machines.iter().map(describe).collect::<Vec<_>>().join("; ");
            if holds(&machines) { Ok(machines) } else { Err(seen) }
        })
        .await
    }

    pub async fn two_machines_run(&self, class: &str) -> Vec<Machine> {
        let serves = |it: &Machine| *it.phase() == Phase::Running && it.spec.class.name == class && !it.is_deleting();
        self.machines(&format!("two {class} Machines run"), |all| all.len() == 2 && all.iter().all(serves)).await
    }
}

impl Drop for Cluster {
    /// Or it would replace the VMs that are ended next.
    fn drop(&mut self) {
        for controller in &self.controllers {
            let _ = controller.signal(Signal::Kill); // it may have ended already
        }
    }
}
