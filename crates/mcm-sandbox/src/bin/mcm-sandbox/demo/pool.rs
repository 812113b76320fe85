//! A rolling update of the pool in `examples/machine-deployment.yaml`.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;
use mcm_api::{Machine, Metadata, Phase};

use super::scene::{Scene, is_running, mirror, named};
use super::stage::Stage;
use crate::commands::{APPLY_POOL, ROLL_POOL, SHOW_FLEET};

pub const POOL: &str = "pool";
pub const REPLICAS: usize = 2;
const MAX_SURGE: usize = 1;

pub async fn roll(stage: &Stage<'_>) -> Result<()> {
    stage.begin("A pool is rolled");
    stage.say("A MachineDeployment brings up two Machines, which gives the pod a new home.");
    stage.act(APPLY_POOL).await?;
    stage.until("the pool is up", |scene| has_settled_on(scene, "small")).await?;
    stage.until("the pod runs again", |scene| scene.pods.find(is_running)).await?;

    stage.say("A new class replaces them one at a time: a new Machine must serve before an old one is drained.");
    let rollout = async {
        stage.act(ROLL_POOL).await?;
        stage.until("the pool is rolled", |scene| has_settled_on(scene, "large")).await
    };
    tokio::select! {
        rolled = rollout => rolled?,
        checked = check_bounds(stage) => checked?,
    }
    stage.until("the pod runs on a new Machine", |scene| scene.pods.find(is_running)).await?;
    let vms = stage.sandbox.cloud.live_vms();
    ensure!(vms.len() == REPLICAS && vms.iter().all(|vm| vm.class() == "large"), "these VMs are left: {vms:?}");

    stage.say(&format!("At no time were there over {} Machines, or under {REPLICAS} Running.", REPLICAS + MAX_SURGE));
    stage.ask("machine rollout history pool", 0, "2 (current)").await?;
    stage.ask(SHOW_FLEET, 0, "2 Machines, no problems").await
}

/// Returns only if the pool leaves its bounds. It has a watch of its own, so that it misses no state, however brief.
async fn check_bounds(stage: &Stage<'_>) -> Result<()> {
    let (store, mut changes) = mirror::<Machine>(&stage.sandbox.plane.client()?);
    while changes.try_next().await.context("could not watch the Machines")?.is_some() {
        let machines = store.state();
        let (all, running) = (machines.len(), serving(&machines).count());
        ensure!(all <= REPLICAS + MAX_SURGE && running >= REPLICAS, "the pool had {all} Machines, {running} Running");
    }
    Err(anyhow!("the watch on the Machines ended"))
}

fn has_settled_on(scene: &Scene, class: &str) -> Result<()> {
    let machines = scene.machines.state();
    let (all, done) = (machines.len(), serving(&machines).filter(|machine| machine.spec.class.name == class).count());
    ensure!(all == REPLICAS && done == REPLICAS, "{done} of {all} Machines are Running and of class {class}");

    let pool = named(&scene.pools, POOL).context("no MachineDeployment")?;
    let counts = [pool.status.replicas, pool.status.updated_replicas, pool.status.available_replicas];
    ensure!(counts == [pool.spec.replicas; 3], "{:?}", pool.status);
    Ok(())
}

pub fn serving(machines: &[Arc<Machine>]) -> impl Iterator<Item = &Arc<Machine>> {
    machines.iter().filter(|machine| *machine.phase() == Phase::Running && !machine.is_deleting())
}
