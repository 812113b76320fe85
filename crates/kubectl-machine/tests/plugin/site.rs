//! One test's namespace, and the commands that a user would run in it.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use mcm_api::{Machine, Metadata, Phase};
use mcm_sandbox::{
    Cloud, ControlPlane, Controller, Observation, control_plane::crds_without_status_fields, find_tool, wait_for,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::manifests;

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-machine");
/// Far longer than anything takes, so that a busy host fails no test.
pub const PATIENCE: Duration = Duration::from_secs(120);
const WORKLOAD_CONTROLLERS: [&str; 3] = ["deployment-controller", "disruption-controller", "replicaset-controller"];

/// A cluster that knows nothing of Machines.
pub async fn plain() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_try_init(|| ControlPlane::builder().crds([]).controllers(WORKLOAD_CONTROLLERS).start()).await.unwrap()
}

/// A cluster with this project's CRDs.
pub async fn ours() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_try_init(|| ControlPlane::builder().controllers(WORKLOAD_CONTROLLERS).start()).await.unwrap()
}

/// A cluster whose CRDs prune our status fields, as upstream's do. It has no kube-controller-manager.
pub async fn pruning() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let crds = || crds_without_status_fields(&["waitingFor", "blockers"]);
    PLANE.get_or_try_init(|| ControlPlane::builder().crds(crds()).without_controllers().start()).await.unwrap()
}

pub async fn until<O: Observation>(what: &str, probe: impl AsyncFnMut() -> O) -> O::Value {
    wait_for(what, PATIENCE, probe).await.unwrap()
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Waits off the test's thread, on which the simulated cloud runs.
    pub async fn of(mut command: Command) -> Self {
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!((self.code, &*self.err), (Some(0), ""), "{}", self.out);
        self.out
    }

    #[track_caller]
    pub fn fails_in_one_line(&self, words: &str) {
        let is_clear = self.err.starts_with("error: ") && self.err.contains(words) && self.err.lines().count() == 1;
        assert!(self.code == Some(1) && is_clear, "expected {words:?}: {self:?}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub struct Site {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub home: TempDir,
}

impl Site {
    pub async fn on(plane: &'static ControlPlane) -> Self {
        Self { plane, namespace: plane.create_namespace("test").await.unwrap(), home: tempfile::tempdir().unwrap() }
    }

    /// A shell with kubectl and the plugin, this cluster's kubeconfig, and no other settings. `$NS` is the namespace.
    pub fn shell(&self, line: &str) -> Command {
        let programs = [find_tool("kubectl").unwrap(), PLUGIN.into()];
        let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
        let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).current_dir(&self.home).stdin(Stdio::null()).env_clear();
        shell.env("PATH", path).env("HOME", self.home.path()).env("KUBECONFIG", self.plane.admin_kubeconfig());
        shell.env("NS", &self.namespace);
        shell
    }

    pub async fn sh(&self, line: &str) -> Ran {
        Ran::of(self.shell(line)).await
    }

    pub fn plugin_command(&self, arguments: &str) -> Command {
        self.shell(&format!("exec kubectl-machine -n $NS {arguments}"))
    }

    pub async fn plugin(&self, arguments: &str) -> Ran {
        Ran::of(self.plugin_command(arguments)).await
    }

    /// Runs the plugin until its output has all of these words, and gives that output.
    pub async fn shows(&self, arguments: &str, all: &[&str]) -> String {
        until(&format!("`{arguments}` shows {all:?}"), async || {
            let Ran { out, err, .. } = self.plugin(arguments).await;
            if all.iter().all(|words| out.contains(words)) { Ok(out) } else { Err(out + &err) }
        })
        .await
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        let ran = self.sh(&format!("kubectl -n $NS {arguments}")).await;
        assert_eq!(ran.code, Some(0), "{arguments}: {ran:?}");
        ran.out
    }

    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) });
        fs::write(self.home.path().join("objects.json"), list.to_string()).unwrap();
        self.kubectl("create --validate=false -f objects.json").await;
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.plane.client().unwrap(), &self.namespace)
    }

    pub async fn pods(&self) -> Vec<Pod> {
        self.api().list(&ListParams::default()).await.unwrap().items
    }

    /// Acts as the kubelets: reports every pod as running, and those that `is_ready` picks by name as ready.
    pub async fn run_pods(&self, is_ready: impl Fn(&str) -> bool) {
        let api = self.api::<Pod>();
        for name in self.pods().await.iter().map(ResourceExt::name_any) {
            let status = Patch::Merge(manifests::running(is_ready(&name)));
            match api.patch_status(&name, &PatchParams::default(), &status).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => drop(other.unwrap()),
            }
        }
    }

    /// Puts the Deployment `web` on the node, with one pod under a budget that allows no eviction.
    pub async fn block(&self, node: &str) {
        // The pod is bound by hand, so that its successor does not land on the same node.
        self.create([manifests::deployment("web", 1, ""), manifests::budget("web", json!({ "minAvailable": 1 }))])
            .await;
        let pod = until("the pod exists", async || self.pods().await.pop()).await.name_any();
        self.create([manifests::object("v1", "Binding", &pod, json!({ "target": { "name": node } }))]).await;
        self.run_pods(|_| true).await;
        self.budgets_count([1, 1]).await;
    }

    /// Waits until the disruption controller counts so many expected and healthy pods for each budget, or gives up.
    pub async fn budgets_count(&self, counts: [i32; 2]) {
        let api = self.api::<PodDisruptionBudget>();
        let is_counted = |status: &Value| {
            let has_given_up = status["conditions"][0]["message"].as_str().is_some_and(|why| why.contains("scale"));
            let is_observed = status["observedGeneration"] == 1;
            has_given_up || is_observed && status["expectedPods"] == counts[0] && status["currentHealthy"] == counts[1]
        };
        until(&format!("the budgets count {counts:?}"), async || {
            let budgets = api.list(&ListParams::default()).await.unwrap();
            let statuses: Vec<_> = budgets.iter().map(|budget| json!(budget.status)).collect();
            if statuses.iter().all(is_counted) { Ok(()) } else { Err(json!(statuses)) }
        })
        .await;
    }

    /// Starts the controller on a simulated cloud, with the classes `small` and `large`.
    pub async fn manage(&self, cloud: &Cloud, flags: &[&str]) -> Controller {
        let binary = Path::new(PLUGIN).with_file_name("machine-controller-manager");
        assert!(binary.is_file(), "no controller at {}: run `make build`", binary.display());
        self.create(manifests::classes(&self.namespace)).await;
        let builder = Controller::builder(binary, self.plane.admin_kubeconfig()).namespace(&self.namespace);
        builder.cloud(cloud).flags(flags.iter().copied()).start().unwrap()
    }

    /// Waits until there are exactly so many Machines, all in service.
    pub async fn settles(&self, count: usize) -> Vec<Machine> {
        let api = self.api::<Machine>();
        until(&format!("exactly {count} Machines serve"), async || {
            let machines = api.list(&ListParams::default()).await.unwrap().items;
            let serves = |it: &Machine| matches!(it.phase(), Phase::Running | Phase::Available) && !it.is_deleting();
            if machines.len() == count && machines.iter().all(serves) { Ok(machines) } else { Err(json!(machines)) }
        })
        .await
    }

    pub async fn loses(&self, machine: &Machine) {
        let api = self.api::<Machine>();
        until("the Machine is gone", async || api.get_opt(machine.name()).await.unwrap().is_none()).await;
    }
}
