//! Each Go provider behind the bridge, against a fake of its cloud. `make test-bridge` builds the programs.

mod cloud;

use std::{collections::BTreeSet, time::Duration};

use mcm_sandbox::{Controller, Signal, cloud::NodeNames};
use serde_json::{Value, json};

use self::cloud::Bridged;
use crate::{
    objects::{items, name_of, text},
    world::{PATIENCE, World, merged, stays, until},
};

const DEPLOYMENT: &str = "MachineDeployment";

#[tokio::test]
#[ignore = "needs Go; run `make test-bridge`"]
async fn azure() {
    check("azure").await;
}

#[tokio::test]
#[ignore = "needs Go; run `make test-bridge`"]
async fn vsphere() {
    check("vsphere").await;
}

#[tokio::test]
#[ignore = "needs Go; run `make test-bridge`"]
async fn ironcore_metal() {
    check("ironcore-metal").await;
}

async fn check(name: &'static str) {
    let world = World::new().await;
    world.cloud.configure(|cloud| (cloud.node_names, cloud.join_after) = (NodeNames::OfMachine, None));
    let mut cloud = Bridged::start(&world, name).await;
    let report = cloud.conformance().await;
    assert!(report.contains(" passed, 0 failed") && !report.contains("was given"), "{report}");
    assert_eq!(cloud.tell("resources"), json!([]));
    world.cloud.configure(|cloud| cloud.join_after = Some(Duration::from_millis(100)));

    let [secret, class] = cloud.example(&world.kube.namespace);
    world.kube.create("Secret", name, secret).await;
    world.kube.delete("MachineClass", "small").await;
    for name in ["small", "large"] {
        world.kube.create("MachineClass", name, class.clone()).await;
    }
    let mut pool = Pool { controller: start(&world, &cloud), world: &world, cloud };
    world.pool(DEPLOYMENT, 0, json!({ "template": { "spec": { "healthTimeout": "2s" } } })).await;

    let kills = [Victim::Sidecar, Victim::Controller, Victim::Both];
    for (replicas, victim) in [1, 2, 3].into_iter().zip(kills) {
        pool.scale_and_kill(replicas, victim).await;
    }
    for (replicas, victim) in [2, 1, 0].into_iter().zip(kills) {
        pool.scale_and_kill(replicas, victim).await;
    }
    pool.scale(1).await;
    pool.settles(1, "small").await;
    pool.rolls_and_repairs().await;
    pool.keeps_a_vm_whose_class_looks_elsewhere().await;
    pool.falls_back(class).await;

    let vms = world.cloud.vms();
    let booted: Vec<_> = vms.iter().map(|vm| vm.machine()).filter(|name| name.starts_with("pool-")).collect();
    assert_eq!(booted.len(), BTreeSet::from_iter(&booted).len(), "a Machine had two VMs: {booted:?}");
    assert!(!pool.cloud.log().contains("kubeadm"), "the sidecar has logged a boot script");
}

fn start(world: &World<'_>, cloud: &Bridged) -> Controller {
    world.start(&[&cloud.endpoint_flag(), "--machine-create-settling-time=1s", "--machine-safety-orphan-vms-period=5s"])
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Sidecar,
    Controller,
    /// As at a change of leader.
    Both,
}

struct Pool<'a> {
    world: &'a World<'a>,
    controller: Controller,
    cloud: Bridged,
}

impl Pool<'_> {
    async fn scale(&self, replicas: usize) {
        self.world.kube.patch(DEPLOYMENT, "pool", json!({ "spec": { "replicas": replicas } })).await;
    }

    /// Waits until the Machines run, and the cloud has nothing but theirs.
    async fn settles(&mut self, count: usize, class: &str) -> Vec<String> {
        let machines = self.world.settles(count, class).await;
        let resources = self.cloud.tell("resources");
        let is_owned = |resource| machines.iter().any(|machine| text(resource).starts_with(machine.as_str()));
        assert!(
            items(&resources).iter().all(is_owned) && items(&resources).len() >= count,
            "{machines:?} have {resources}"
        );
        assert_eq!(self.world.cloud.live_vms().len(), count);
        machines
    }

    async fn scale_and_kill(&mut self, replicas: usize, victim: Victim) {
        self.cloud.tell("hold");
        self.scale(replicas).await;
        until("the cloud is half way", async || self.cloud.tell("held") != 0).await;
        let names =
            async || self.world.kube.list("Machine").await.iter().map(|it| name_of(it).to_owned()).collect::<Vec<_>>();
        let before = names().await;
        if victim != Victim::Sidecar {
            self.controller.signal(Signal::Kill).unwrap();
            self.controller.wait(PATIENCE).await.unwrap();
        }
        if victim != Victim::Controller {
            self.cloud.restart_sidecar().await;
        }
        if victim != Victim::Sidecar {
            self.controller = start(self.world, &self.cloud);
        }
        stays("no Machine comes or goes while the cloud is held", async || names().await == before).await;
        self.cloud.tell("release");
        let after = self.settles(replicas, "small").await;
        assert!(after.iter().all(|machine| before.contains(machine)), "{before:?} became {after:?}");
    }

    async fn rolls_and_repairs(&mut self) {
        let world = self.world;
        let class = json!({ "class": { "name": "large" } });
        world.kube.patch(DEPLOYMENT, "pool", json!({ "spec": { "template": { "spec": class } } })).await;
        let sick = self.settles(1, "large").await.remove(0);
        world.vm(&sick).set_condition("KernelDeadlock", "True", Duration::ZERO).await.unwrap();
        world.gone("Machine", &sick).await;
        self.settles(1, "large").await;
    }

    async fn falls_back(&mut self, class: Value) {
        let (world, Some(sold_out)) = (self.world, self.cloud.setup.sold_out.clone()) else { return };
        let annotations = json!({ mcm_api::keys::annotation::FALLBACK_CLASSES: "large" });
        let edit = json!({ "metadata": { "annotations": annotations }, "providerSpec": sold_out });
        world.kube.create("MachineClass", "sold-out", merged(class, edit)).await;
        world.running("spare", json!({ "spec": { "class": { "name": "sold-out" } } })).await;
        assert_eq!(self.settles(1, "large").await, ["spare"]);
        world.kube.delete("Machine", "spare").await;
        self.settles(0, "large").await;
    }

    /// The kubelet is stopped, so that only the provider can tell that the VM is still there.
    async fn keeps_a_vm_whose_class_looks_elsewhere(&mut self) {
        let world = self.world;
        let spec = world.kube.get("MachineClass", "large").await["providerSpec"].take();
        self.scale(0).await;
        self.settles(0, "large").await;
        for (index, change) in self.cloud.setup.moves.clone().into_iter().enumerate() {
            let name = format!("moved-{index}");
            let machine = json!({ "metadata": { "labels": { "force-deletion": "True" } }, "spec": { "class": { "name": "large" } } });
            let vm = world.running(&name, machine).await;
            vm.set_condition("Ready", "Unknown", Duration::from_hours(1)).await.unwrap();
            vm.stop_kubelet();
            world.kube.patch("MachineClass", "large", json!({ "providerSpec": merged(spec.clone(), change) })).await;
            world.kube.delete("Machine", &name).await;
            world.says(&name, "FailedPrecondition").await;
            assert!(vm.is_alive());

            world.kube.patch("MachineClass", "large", json!({ "providerSpec": spec })).await;
            self.settles(0, "large").await;
        }
    }
}
