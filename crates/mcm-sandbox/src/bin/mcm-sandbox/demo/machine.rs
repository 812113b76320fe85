//! The life of the Machine in `examples/machine.yaml`.

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::taint::CRITICAL_COMPONENTS;
use mcm_api::{LastOperation, Metadata, OperationState, OperationType, Phase};
use mcm_sandbox::cloud::Vm;

use super::scene::{Scene, is_ready, is_running, named};
use super::stage::Stage;
use crate::commands::{
    APPLY_CLASSES, APPLY_MACHINE, APPLY_WORKLOAD, DELETE_MACHINE, EXPLAIN_MACHINE, FIX_BUDGET, FORECAST,
};

const MACHINE: &str = "solo";
const BUDGET: &str = "web";
/// The exit code of a forecast that finds a stall.
const WOULD_STALL: i32 = 3;

/// Returns the Machine's VM.
pub async fn join(stage: &Stage<'_>) -> Result<Vm> {
    let cloud = &stage.sandbox.cloud;
    stage.begin("A Machine joins");
    stage.say("Its Node will register with the taint that stays until networking and storage work there.");
    let taint = Taint { key: CRITICAL_COMPONENTS.into(), effect: "NoSchedule".into(), ..Taint::default() };
    cloud.configure(|behavior| behavior.join_taints = vec![taint]);
    stage.act(APPLY_CLASSES).await?;
    stage.act(APPLY_MACHINE).await?;
    let vm = stage.until("the cloud starts a VM", |_| cloud.vms_of(MACHINE).pop()).await?;
    stage.until("the Node is Ready", |scene| named(&scene.nodes, vm.node_name()).is_some_and(|n| is_ready(&n))).await?;
    stage.until("the Machine names the taint", |scene| reports(scene, Phase::Pending, CRITICAL_COMPONENTS)).await?;

    stage.say("The Node is Ready, but the taint holds the Machine in Pending.");
    stage.show("get machines").await?;
    stage.stays("the taint holds the Machine", |scene| is_in(scene, Phase::Pending)).await?;

    stage.say("The critical components are up, so whoever watches over them removes the taint.");
    cloud.configure(|behavior| behavior.join_taints.clear());
    stage.act(&format!("taint node {} {CRITICAL_COMPONENTS}-", vm.node_name())).await?;
    stage.until("the Machine is Running", |scene| is_in(scene, Phase::Running)).await?;
    Ok(vm)
}

pub async fn go_silent_and_come_back(stage: &Stage<'_>, vm: &Vm) -> Result<()> {
    stage.begin("Its Node goes silent, and comes back");
    stage.say("The kubelet stops its heartbeats. Kubernetes takes a few seconds to notice.");
    vm.stop_kubelet();
    stage.until("the Machine is Unknown", |scene| is_in(scene, Phase::Unknown)).await?;
    stage.ask(EXPLAIN_MACHINE, 0, "a healthy Node").await?;

    stage.say("The kubelet is back within the health timeout, so the Machine keeps its VM.");
    vm.start_kubelet();
    stage.until("the Machine is Running again", |scene| is_in(scene, Phase::Running)).await?;
    let vms = stage.sandbox.cloud.vms();
    ensure!(vm.is_alive() && vms.len() == 1, "the Machine did not keep its one VM: {vms:?}");
    Ok(())
}

pub async fn delete_under_a_budget(stage: &Stage<'_>, vm: &Vm) -> Result<()> {
    stage.begin("A budget blocks its deletion");
    stage.say("A pod moves in, under a PodDisruptionBudget that allows zero evictions.");
    stage.act(APPLY_WORKLOAD).await?;
    let pod = stage.until("a pod runs", |scene| scene.pods.find(is_running)).await?;
    stage.until("the budget counts the pod", |scene| healthy_pods(scene) == Some(1)).await?;

    stage.say("The plugin sees the trouble coming, and exits with 3 so that a pipeline would stop here.");
    stage.ask(FORECAST, WOULD_STALL, "patch pdb/web").await?;

    stage.say("The Machine is deleted all the same.");
    stage.act(DELETE_MACHINE).await?;
    let complaint = format!(
        "error while evicting pod \"{}\": pod disruption budget default/{BUDGET} is misconfigured and requires zero \
         voluntary evictions",
        pod.name()
    );
    let LastOperation { kind, state, .. } =
        stage.until("the Machine names the budget", |scene| reports(scene, Phase::Terminating, &complaint)).await?;
    ensure!(kind == OperationType::Delete && state == OperationState::Failed, "the last operation is {kind}, {state}");

    stage.say("The pod and the VM are left alone, and the status says why.");
    stage.show("get machines").await?;
    stage.ask(EXPLAIN_MACHINE, 0, "What holds its drain").await?;
    let untouched = |scene: &Scene| vm.is_alive() && named(&scene.pods, pod.name()).is_some_and(|pod| is_running(&pod));
    stage.stays("the pod and the VM are left alone", untouched).await?;

    stage.say("Once the budget is fixed, the pod is evicted. Then the VM, the Node and the Machine go.");
    stage.act(FIX_BUDGET).await?;
    stage.until("the pod is gone", |scene| named(&scene.pods, pod.name()).is_none()).await?;
    stage.until("the Machine is gone", |scene| named(&scene.machines, MACHINE).is_none()).await?;
    ensure!(!vm.is_alive(), "the Machine is gone, but its VM still runs");
    stage.until("the Node is gone", |scene| named(&scene.nodes, vm.node_name()).is_none()).await
}

fn is_in(scene: &Scene, phase: Phase) -> Result<LastOperation> {
    let machine = named(&scene.machines, MACHINE).ok_or_else(|| anyhow!("no Machine"))?;
    let operation = &machine.status.last_operation;
    ensure!(*machine.phase() == phase, "phase '{}': {}", machine.phase(), operation.description);
    Ok(operation.clone())
}

fn reports(scene: &Scene, phase: Phase, words: &str) -> Result<LastOperation> {
    let operation = is_in(scene, phase)?;
    ensure!(operation.description.contains(words), "{}", operation.description);
    Ok(operation)
}

fn healthy_pods(scene: &Scene) -> Option<i32> {
    named(&scene.budgets, BUDGET)?.status.as_ref()?.current_healthy.into()
}
