//! `mcm-autoscaler`, under the chart's roles and beside the real controller.

mod calls;
mod chart;
mod client;
mod scale;
mod standard;

use std::path::Path;

use client::{Client, NodeRef};
use mcm_api::keys::annotation::{MAX_SIZE, MIN_SIZE};
use mcm_sandbox::{
    Program,
    cloud::{Call, Code, Fault, InjectedFault},
    control_plane::Identity,
};
use serde_json::{Value, json};

use crate::{
    install::{CHART, helm::Manifest, in_repository},
    objects::{items, name_of, text},
    world::{BINARY, World, until},
};

const NAME: &str = "machine-controller-manager-autoscaler";
const POOL: &str = "MachineDeployment";

/// The pod's containers, as the chart has them, and who the pod is.
struct Release {
    manifest: Manifest,
    account: Identity,
}

struct Server {
    program: Program,
    client: Client,
}

fn pod_of(manifest: &Manifest) -> &Value {
    &manifest.all("Deployment").find(|it| name_of(it) == NAME).unwrap()["spec"]["template"]
}

fn arguments_of(manifest: &Manifest, container: usize) -> Vec<String> {
    items(&pod_of(manifest)["spec"]["containers"][container]["args"]).iter().map(|it| text(it).into()).collect()
}

impl Release {
    async fn install(world: &World<'_>, values: &str) -> Self {
        let (plane, namespace, chart) = (world.plane, &world.kube.namespace, in_repository(CHART));
        let values = format!("--set=provider.builtIn=true,crds.install=false,autoscaler.enabled=true,{values}");
        plane.run("helm", ["install", "mcm", chart.to_str().unwrap(), "-n", namespace, &values]).await.unwrap();
        let manifest = Manifest::parse(&plane.run("helm", ["get", "manifest", "mcm", "-n", namespace]).await.unwrap());
        Self { manifest, account: plane.service_account(namespace, NAME).await.unwrap() }
    }

    async fn serve(&self) -> Server {
        self.serve_through(&self.account.kubeconfig().unwrap()).await
    }

    async fn serve_through(&self, kubeconfig: &Path) -> Server {
        let (program, address) = self.start(kubeconfig, Vec::new()).await;
        let client = Client::connect(&address).await;
        until("its caches are filled", async || client.refresh().await).await;
        Server { program, client }
    }

    /// Gives the server and its address. Only the credentials and the ports differ from the pod's.
    async fn start(&self, kubeconfig: &Path, more: Vec<String>) -> (Program, String) {
        let mut arguments = [arguments_of(&self.manifest, 0), more].concat();
        arguments.extend(["--listen=127.0.0.1:0", "--address=127.0.0.1", "--port=0"].map(String::from));
        arguments.push(format!("--target-kubeconfig={}", kubeconfig.display()));
        let beside = Path::new(BINARY).with_file_name("mcm-autoscaler");
        let program = Program::start(std::env::var_os("MCM_AUTOSCALER").map_or(beside, Into::into), arguments).unwrap();
        let address = until("the server listens", async || {
            Some(program.log().split_once("serving the autoscaler\" address=\"")?.1.split_once('"')?.0.to_owned())
        });
        let address = address.await;
        (program, address)
    }
}

impl World<'_> {
    /// Creates a node group of this class. Its Nodes have the label `pool`.
    async fn group(&self, name: &str, class: &str, [min, replicas, max]: [i32; 3], spec: Value) {
        let labels = json!({ "pool": name });
        let machine = json!({ "class": { "kind": "MachineClass", "name": class }, "nodeTemplate": { "metadata": { "labels": labels } } });
        let base = json!({
            "replicas": replicas,
            "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } },
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": machine },
        });
        let sizes = json!({ "annotations": { MIN_SIZE: min.to_string(), MAX_SIZE: max.to_string() } });
        self.kube.create(POOL, name, json!({ "metadata": sizes, "spec": crate::world::merged(base, spec) })).await;
    }

    /// Gives the class the shape of the sandbox's Nodes.
    async fn describe(&self, class: &str) {
        let capacity = json!({ "cpu": 8, "memory": "32Gi", "gpu": 0 });
        let shape = json!({ "capacity": capacity, "instanceType": "s1", "region": "north", "zone": "zone-a" });
        self.kube.patch("MachineClass", class, json!({ "nodeTemplate": shape })).await;
    }

    fn refuse_creates(&self, class: &str, code: Code) -> InjectedFault {
        self.cloud
            .inject(Call::CreateMachine, Fault::error(code, "no, sorry").when("/machineClass/metadata/name", class))
    }

    async fn node_ref(&self, machine: &str) -> NodeRef {
        let node = self.kube.get("Node", self.vm(machine).node_name()).await;
        NodeRef::new(name_of(&node), text(&node["spec"]["providerID"]))
    }

    async fn replicas(&self, pool: &str) -> i64 {
        self.kube.get(POOL, pool).await["spec"]["replicas"].as_i64().unwrap_or(0)
    }
}
