//! Rolls a pool over and over on the real control plane, while the controllers and the control plane keep failing.

mod chaos;
mod verdict;
mod workload;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use mcm_api::Machine;
use mcm_sandbox::{ControlPlane, Controller, wait_for};
use tokio::time::sleep;

use self::chaos::Chaos;
use self::workload::Workload;
use super::mirror::Mirror;
use super::{Rig, usage};

const PATIENCE: Duration = Duration::from_mins(10);
/// How much a process's memory may grow over the rollouts after its first, in MiB.
const MOST_GROWTH: f64 = 2.0;
const CALM_ROLLOUTS: usize = 3;

#[derive(Args, Clone, Copy)]
pub struct Terms {
    /// How many Machines roll
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(10..))]
    machines: u16,
    /// For how many minutes things keep failing
    #[arg(long, default_value_t = 10)]
    minutes: u16,
    /// Decides what fails when [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

/// The pool, and the class that it is rolling to.
struct Pool {
    machines: Mirror<Machine>,
    size: usize,
    rollouts: usize,
}

impl Pool {
    fn class(rollouts: usize) -> &'static str {
        ["a", "b"][rollouts % 2]
    }

    fn is_settled(&self) -> bool {
        self.machines.is_settled(self.size, Self::class(self.rollouts))
    }

    async fn settle(&self) -> Result<()> {
        Ok(wait_for("the pool settles", PATIENCE, async || self.is_settled()).await?)
    }

    async fn roll(&mut self, rig: &Rig) -> Result<()> {
        let class = Self::class(self.rollouts + 1);
        wait_for("the next rollout starts", PATIENCE, async || rig.roll(class).await).await?;
        self.rollouts += 1;
        Ok(())
    }
}

pub async fn run(binary: &Path, terms: Terms) -> Result<()> {
    let controllers = ["daemonset-controller", "disruption-controller", "replicaset-controller"];
    let mut rig = Rig::start(ControlPlane::builder().controllers(controllers).with_scheduler(), binary).await?;
    rig.cloud.configure(|behavior| {
        behavior.run_pods = true;
        behavior.join_after = Some(Duration::from_secs(2));
        behavior.lookup_lag = Duration::from_secs(1);
        behavior.terminate_after = Some(Duration::from_secs(2));
    });
    let mut chaos = Chaos::start(&rig, terms.seed.unwrap_or_else(rand::random))?;
    let mut pool = Pool { machines: Mirror::start(&rig.rest.0, |_, _| {}), size: terms.machines.into(), rollouts: 0 };
    rig.create_pool("20%").await?;
    rig.scale(pool.size).await?;
    pool.settle().await?;
    let workload = Workload::start(&rig, pool.size).await?;

    let began = Instant::now();
    while began.elapsed() < Duration::from_mins(terms.minutes.into()) {
        if pool.is_settled() {
            pool.roll(&rig).await?;
        }
        let blow = chaos.strike(&mut rig).await?;
        println!(
            "{:4} s  rollout {}, {} VMs so far: {blow}",
            began.elapsed().as_secs(),
            pool.rollouts,
            rig.cloud.vms().len()
        );
    }
    println!("{}", chaos.end());
    ensure!(pool.rollouts > 1, "no rollout came to its end while things were failing");
    let controller = Chaos::replica(&rig)?;
    pool.settle().await.with_context(|| controller.log_tail())?;
    keeps_its_memory(&rig, &mut pool, &controller).await?;
    verdict::judge(&rig, &pool, &workload).await
}

/// A process that is killed every minute cannot leak, so one is watched through some rollouts in peace.
async fn keeps_its_memory(rig: &Rig, pool: &mut Pool, controller: &Controller) -> Result<()> {
    let mut memory = Vec::new();
    for _ in 0..CALM_ROLLOUTS {
        pool.roll(rig).await?;
        pool.settle().await.with_context(|| controller.log_tail())?;
        sleep(Duration::from_secs(2)).await;
        memory.push(usage::memory(controller)?);
    }
    println!("Memory after each of {CALM_ROLLOUTS} more rollouts by one process, in MiB: {memory:.1?}");
    ensure!(memory.iter().all(|later| later - memory[0] <= MOST_GROWTH), "memory grew by more than {MOST_GROWTH} MiB");
    Ok(())
}
