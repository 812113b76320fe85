//! Episodes that together need every permission of the controller.

use std::time::Duration;

use mcm_sandbox::cloud::{Call, Code, Fault, Vm};
use serde_json::{Value, json};

use crate::{
    objects::{name_of, text},
    world::{World, merged, phase_of, until},
};

/// Both may be the same world. The Machines and the cloud are those of `control`, and the workloads those of `target`.
pub struct Scenario<'a> {
    pub control: &'a World<'a>,
    pub target: &'a World<'a>,
}

/// The spec of a set or deployment of one Machine.
pub fn pool_spec(name: &str) -> Value {
    let (labels, class) = (json!({ "name": name }), json!({ "kind": "MachineClass", "name": "small" }));
    let template = json!({ "metadata": { "labels": labels }, "spec": { "class": class } });
    json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": template })
}

impl Scenario<'_> {
    async fn members(&self, kind: &str, pool: &str) -> Vec<Value> {
        self.control.kube.list(kind).await.into_iter().filter(|it| it["metadata"]["labels"]["name"] == pool).collect()
    }

    /// Waits until the pool is exactly so many Running Machines, each of which is `wanted`. Gives their VMs.
    async fn settled(&self, pool: &str, size: usize, wanted: impl Fn(&Value) -> bool) -> Vec<Vm> {
        until(&format!("pool {pool} settles"), async || {
            let machines = self.members("Machine", pool).await;
            match machines.len() == size && machines.iter().all(|it| phase_of(it) == "Running" && wanted(it)) {
                true => Ok(machines.iter().map(|it| self.control.vm(name_of(it))).collect()),
                false => Err(json!(machines)),
            }
        })
        .await
    }

    /// A set with no deployment replaces a Machine whose Node died, and is then deleted.
    pub async fn repair_in_a_standalone_set(&self) {
        let spec = merged(pool_spec("alone"), json!({ "template": { "spec": { "healthTimeout": "1s" } } }));
        self.control.kube.create("MachineSet", "alone", json!({ "spec": spec })).await;
        let vm = self.settled("alone", 1, |_| true).await.remove(0);
        // The provider's word that the VM is gone is checked against the Node's Lease.
        vm.terminate();
        vm.set_condition("Ready", "Unknown", Duration::from_mins(10)).await.unwrap();
        self.settled("alone", 1, |it| name_of(it) != vm.machine()).await;
        assert!(!vm.is_alive());

        self.control.kube.delete("MachineSet", "alone").await;
        self.control.gone("MachineSet", "alone").await;
        self.settled("alone", 0, |_| true).await;
    }

    /// The deployment `pool`, of two Machines, moves to another class and keeps no old set.
    pub async fn roll_out(&self) {
        let old = self.settled("pool", 2, |_| true).await;
        self.target.pod("rolled", old[0].node_name(), json!({})).await;
        self.control.kube.patch("MachineDeployment", "pool", json!({ "spec": { "revisionHistoryLimit": 0 } })).await;
        self.control.roll("large").await;
        self.settled("pool", 2, |it| it["spec"]["class"]["name"] == "large").await;
        until("the old set is gone", async || self.members("MachineSet", "pool").await.len() == 1).await;
        assert!(!old.iter().any(Vm::is_alive));
    }

    /// A VM is slow to join, and gets more time.
    pub async fn raise_a_timeout(&self) {
        let Self { control, target } = self;
        control.cloud.configure(|cloud| cloud.join_after = None);
        control.machine("slow", json!({})).await;
        let machine = control.reaches("slow", "Pending").await;
        control.cloud.configure(|cloud| cloud.join_after = Some(Duration::ZERO));
        let id = text(&machine["metadata"]["annotations"][mcm_api::keys::annotation::BOOTSTRAP_TOKEN_ID]);
        let (system, name) = (target.kube.within("kube-system"), format!("bootstrap-token-{id}"));
        let before = system.get("Secret", &name).await;
        control.kube.patch("Machine", "slow", json!({ "spec": { "creationTimeout": "10h" } })).await;
        until("its token is extended", async || system.get("Secret", &name).await["data"] != before["data"]).await;
        control.vm("slow").start_kubelet();
        control.reaches("slow", "Running").await;
    }

    pub async fn evict_for_a_taint(&self) {
        let vm = self.control.running("tainted", json!({})).await;
        self.target.pod("intolerant", vm.node_name(), json!({})).await;
        let taints = json!([{ "key": "example.com/broken", "effect": "NoExecute" }]);
        self.target.kube.patch("Node", vm.node_name(), json!({ "spec": { "taints": taints } })).await;
        self.target.gone("Pod", "intolerant").await;
    }

    /// The Machine `solo` is created at the second try, gets a workload, and is deleted. Budgets hold its drain.
    pub async fn block_a_drain(&self) {
        let Self { control, target } = self;
        let refusal = Fault::error(Code::Internal, "try again").for_machine("solo").once();
        let refusal = control.cloud.inject(Call::CreateMachine, refusal);
        let vm = control.running("solo", json!({})).await;
        assert_eq!(refusal.hits(), 1);

        let volume = target.attach("data", &vm).await;
        for (kind, name, volumes) in [("ReplicaSet", "web", json!({})), ("StatefulSet", "db", volume)] {
            target.pod(name, vm.node_name(), merged(target.owner(kind, name, 1).await, volumes)).await;
            target.budget(name, name, json!({ "minAvailable": 1 }), 1).await;
        }
        // No drain removes a DaemonSet's pod, so it is left for the clean-up after the VM.
        target.pod("agent", vm.node_name(), target.owner("DaemonSet", "agent", 1).await).await;

        control.kube.delete("Machine", "solo").await;
        control.says("solo", "web is misconfigured").await;
        control.says("solo", "db is misconfigured").await;
    }

    /// That drain goes on. Its volume never detaches, and is freed once the VM is gone.
    pub async fn finish_the_drain(&self) {
        let Self { control, target } = self;
        for budget in ["web", "db"] {
            target.kube.delete("PodDisruptionBudget", budget).await;
        }
        control.says("solo", "has not detached").await;
        control.kube.patch("Machine", "solo", json!({ "metadata": { "labels": { "force-deletion": "True" } } })).await;
        control.gone("Machine", "solo").await;

        let vm = control.vm("solo");
        assert!(!vm.is_alive());
        for (kind, name) in [("Node", vm.node_name()), ("VolumeAttachment", &target.volume("data")), ("Pod", "agent")] {
            assert_eq!(target.kube.get(kind, name).await, Value::Null, "{kind} {name}");
        }
    }
}
