//! Classes that run out, and VMs that are taken back.

use mcm_api::keys::annotation::{FALLBACK_CLASSES, INTERRUPTED};
use mcm_sandbox::cloud::{Call, Code, Fault, InjectedFault};
use serde_json::{Value, json};

use crate::{
    objects::{items, text},
    world::{World, stays, until},
};

const POOL: &str = "MachineDeployment";

impl World<'_> {
    async fn falls_back(&self, list: &str) {
        self.kube
            .patch("MachineClass", "small", json!({ "metadata": { "annotations": { FALLBACK_CLASSES: list } } }))
            .await;
    }

    fn exhaust(&self, class: &str) -> InjectedFault {
        let refusal = Fault::error(Code::ResourceExhausted, "none left").when("/machineClass/metadata/name", class);
        self.cloud.inject(Call::CreateMachine, refusal)
    }

    async fn give_notice(&self, node: &str, key: &str) {
        self.kube.patch("Node", node, json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } })).await;
    }
}

#[tokio::test]
async fn a_fallback_shows_and_later_machines_skip_the_exhausted_class() {
    let world = World::new().await;
    world.class("spare").await;
    world.falls_back("small, missing,spare").await;
    let (refusals, controller) = (world.exhaust("small"), world.start(&[]));
    for name in ["first", "second"] {
        assert_eq!(world.running(name, json!({})).await.class(), "spare");
    }
    assert_eq!((refusals.hits(), world.cloud.vms().len()), (1, 2));

    assert!(world.event("first", "ClassExhausted").await.contains("takes spare"));
    let flaws = world.event("small", "InvalidFallback").await;
    assert!(flaws.contains("small is the class itself") && flaws.contains("missing does not exist"), "{flaws}");
    let table = world.plane.run("kubectl", ["get", "machine", "first", "-n", &world.kube.namespace]).await.unwrap();
    assert!(table.contains("FALLBACK FOR") && table.trim_end().ends_with("small"), "{table}");
    let (_, scrape) = controller.get("/metrics").await.unwrap();
    let is_row = |line: &&str| line.starts_with("mcm_machine_fallback{") && line.contains(r#"class="spare""#);
    assert_eq!(scrape.lines().filter(is_row).count(), 2);
}

#[tokio::test]
async fn the_autoscaler_sees_the_error_once_every_class_is_exhausted() {
    let world = World::new().await;
    world.class("spare").await;
    world.falls_back("spare").await;
    let (refusals, _controller) = (["small", "spare"].map(|class| world.exhaust(class)), world.start(&[]));
    world.machine("m", json!({})).await;
    let machine = world.reaches("m", "CrashLoopBackOff").await;
    assert_eq!(machine["status"]["lastOperation"]["errorCode"], "ResourceExhausted");
    assert!(refusals.iter().all(|refusal| refusal.hits() > 0));
}

#[tokio::test]
async fn a_notice_on_every_node_replaces_all_and_advice_replaces_none() {
    let world = World::new().await;
    let _controller = world.start(&["--interruption-taints=example.com/doomed"]);
    world.pool(POOL, 4, json!({})).await;
    let names = world.settles(4, "small").await;
    let node = |index: usize| world.vm(&names[index]).node_name().to_owned();
    world.give_notice(&node(0), "aws-node-termination-handler/rebalance-recommendation").await;
    stays("advice is no notice", async || world.cloud.vms().len() == 4).await;

    world.give_notice(&node(0), "aws-node-termination-handler/spot-itn").await;
    world.give_notice(&node(1), "cloud.google.com/impending-node-termination").await;
    world.give_notice(&node(2), "example.com/doomed").await;
    world.kube.patch("Machine", &names[3], json!({ "metadata": { "annotations": { INTERRUPTED: "true" } } })).await;
    let are_entered = |pool: &Value| {
        let ended = items(&pool["status"]["history"]).iter().filter(|entry| entry["endedAt"].is_string());
        ended.map(|entry| text(&entry["cause"])).eq(["Interruption"; 4])
    };
    world.becomes(POOL, "pool", "has four interruptions in its history", are_entered).await;
    world.settles(4, "small").await;
    assert_eq!(world.cloud.vms().len(), 8);
}

#[tokio::test]
async fn a_budget_holds_an_interrupted_machine_until_its_vm_is_gone() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    let vm = world.running("m", json!({})).await;
    world.pod("db", vm.node_name(), world.owner("StatefulSet", "db", 1).await).await;
    world.budget("db", "db", json!({ "minAvailable": 1 }), 1).await;
    world.give_notice(vm.node_name(), "aws-node-termination-handler/spot-itn").await;
    world.says("m", "db is misconfigured").await;
    stays("the pod and the VM are left alone", async || world.is_untouched("db").await && vm.is_alive()).await;
    vm.terminate();
    until("the pod is freed", async || world.kube.get("Pod", "db").await.is_null()).await;
    world.gone("Machine", "m").await;
}
