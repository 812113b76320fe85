//! A rollout under the policy in `examples/policies/canary.yaml`, whose canary fails.

use anyhow::{Context, Result, ensure};
use mcm_api::keys::condition::PROGRESSING;

use super::pool::{POOL, REPLICAS, serving};
use super::scene::{Scene, named};
use super::stage::Stage;
use crate::commands::{APPLY_CANARY, DELETE_WORKLOAD, ROLL_POOL_AGAIN, SHOW_FLEET};

pub async fn fail(stage: &Stage<'_>) -> Result<()> {
    stage.begin("A canary fails, and is undone");
    stage.say("A MachinePolicy has each new template tried on one Machine first.");
    // A pod on the dead canary would hold its drain for five minutes.
    stage.act(DELETE_WORKLOAD).await?;
    stage.act(APPLY_CANARY).await?;
    stage.act(ROLL_POOL_AGAIN).await?;
    stage.until("the canary is watched", |scene| progresses_as(scene, "CanarySoaking")).await?;

    stage.say("The canary's kubelet dies. The pool goes back to the last good class, and its spec is not written.");
    let vms = stage.sandbox.cloud.live_vms();
    vms.iter().find(|vm| vm.class() == "small").context("the canary has no VM")?.stop_kubelet();
    stage.until("the canary has failed", |scene| progresses_as(scene, "CanaryFailed")).await?;
    stage.until("the pool is as it was", is_undone).await?;
    stage.ask(SHOW_FLEET, 0, "failed its canary").await
}

fn progresses_as(scene: &Scene, reason: &str) -> Result<()> {
    let conditions = &named(&scene.pools, POOL).context("no MachineDeployment")?.status.conditions;
    ensure!(conditions.iter().any(|it| it.kind == PROGRESSING && it.reason == reason), "{conditions:?}");
    Ok(())
}

fn is_undone(scene: &Scene) -> Result<()> {
    let (machines, pool) = (scene.machines.state(), named(&scene.pools, POOL).context("no MachineDeployment")?);
    let good = serving(&machines).filter(|machine| machine.spec.class.name == "large").count();
    ensure!((machines.len(), good) == (REPLICAS, REPLICAS), "{good} of {} Machines run as before", machines.len());
    ensure!(pool.spec.template.spec.class.name == "small", "the spec was written");
    Ok(())
}
