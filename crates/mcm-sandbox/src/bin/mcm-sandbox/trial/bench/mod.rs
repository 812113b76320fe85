//! Measures the controller: on a calm day, and under each kind of load that once made it heavy.

mod calm;
mod clouds;
mod clusters;
mod floor;
mod policy;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use futures::{StreamExt, TryStreamExt, stream};
use mcm_api::{Machine, Phase};
use mcm_sandbox::control_plane::ControlPlaneBuilder;
use mcm_sandbox::{ControlPlane, Controller, Signal, wait_for};
use serde_json::json;
use tokio::time::sleep;

use super::mirror::Mirror;
use super::rest::PODS;
use super::{Rig, usage};

const PATIENCE: Duration = Duration::from_hours(1);
/// Work that trails behind a step counts too.
const TRAIL: Duration = Duration::from_secs(10);
/// How many requests the benchmark itself has in flight.
const PARALLEL: usize = 16;

#[derive(Args)]
pub struct Options {
    /// Measure only these shapes
    #[arg(long, value_delimiter = ',', value_name = "SHAPES")]
    only: Vec<Shape>,
    #[command(flatten)]
    size: Size,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Shape {
    /// One Machine at a time, and then a pool that grows, rests, restarts and drains
    Calm,
    /// An outage, and then repairs with a third of the pool waiting for one
    Repairs,
    /// A pool grows on a cloud with a rate limit
    Throttling,
    /// A Machine is made while every create of another class hangs
    SlowClass,
    /// A Machine is deleted and a Node dies while every create of another class fails
    FailingClass,
    /// Creates with 1 MB of user data hang
    UserData,
    /// No reply of the provider ends
    EndlessReplies,
    /// Pools of two, each with its own class, against one large pool
    SmallPools,
    /// A Node of 100 pods for each 50 Machines is drained, all under one budget
    OneBudget,
    /// Each Node gets 100 more labels
    NodeLabels,
    /// A pool rests without a policy, under one, and with every Machine waiting for its window
    Policy,
}

#[derive(Args, Clone, Copy)]
struct Size {
    /// How many Machines the pool grows to
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    machines: u16,
    /// How many pods each of them gets on a calm day
    #[arg(long, default_value_t = 10)]
    pods_per_node: usize,
    /// Also roll the pool, before it gets its pods
    #[arg(long)]
    roll: bool,
    /// Leave out the floor, and the figures that are relative to it
    #[arg(long)]
    no_floor: bool,
}

fn report(figure: &str, value: f64) {
    println!("{figure:<56} {value:>9.3}");
}

pub async fn run(binary: &Path, Options { only, size }: Options) -> Result<()> {
    let (machines, bench) = (size.machines.into(), async || Bench::start(binary, ControlPlane::builder()).await);
    for shape in Shape::value_variants().iter().filter(|shape| only.is_empty() || only.contains(shape)) {
        match shape {
            Shape::Calm => calm::run(binary, size).await?,
            Shape::Repairs => clusters::repairs(bench().await?, machines).await?,
            Shape::Throttling => clouds::throttling(bench().await?, machines).await?,
            Shape::SlowClass => clouds::slow_class(bench().await?, machines).await?,
            Shape::FailingClass => clouds::failing_class(bench().await?, machines).await?,
            Shape::UserData => clouds::user_data(bench().await?, machines).await?,
            Shape::EndlessReplies => clouds::endless_replies(bench().await?, machines).await?,
            Shape::SmallPools => clusters::small_pools(bench().await?, machines).await?,
            Shape::OneBudget => clusters::one_budget(binary, machines).await?,
            Shape::Policy => policy::at_rest(bench().await?, machines).await?,
            Shape::NodeLabels => clusters::node_labels(bench().await?, machines).await?,
        }
    }
    Ok(())
}

async fn start(rig: &Rig) -> Result<Controller> {
    let controller = rig.controller.start()?;
    let is_ready = async || matches!(controller.get("/readyz").await, Ok((200, _)));
    wait_for("the controller is ready", Duration::from_mins(1), is_ready).await?;
    Ok(controller)
}

async fn for_all<T>(items: impl IntoIterator<Item = T>, job: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| job(item)).buffer_unordered(PARALLEL).try_collect().await
}

/// Gives each node pods of about 5 KB, as a typical application's are.
async fn add_pods(rig: &Rig, per_node: usize) -> Result<()> {
    let env: Vec<_> = (0..25).map(|n| json!({ "name": format!("SETTING_{n}"), "value": "x".repeat(48) })).collect();
    let resources = json!({ "requests": { "cpu": "100m", "memory": "128Mi" } });
    let container = json!({ "name": "app", "image": "images.example/app:1", "env": env, "resources": resources });
    let vms = rig.cloud.live_vms();
    let places = vms.iter().flat_map(|vm| (0..per_node).map(|index| (vm.node_name(), index)));
    for_all(places, async |(node, index)| {
        let pod = json!({ "spec": { "nodeName": node, "containers": [container] } });
        rig.rest.create(PODS, &format!("{node}-{index}"), pod).await
    })
    .await
}

/// A controller on a cluster of its own.
struct Bench {
    controller: Controller,
    machines: Mirror<Machine>,
    rig: Rig,
}

/// What the controller has used.
struct Used {
    began: Instant,
    cpu: f64,
    requests: usize,
}

impl Bench {
    async fn start(binary: &Path, plane: ControlPlaneBuilder) -> Result<Self> {
        let rig = Rig::start(plane, binary).await?;
        Ok(Self { controller: start(&rig).await?, machines: Mirror::start(&rig.rest.0, |_, _| {}), rig })
    }

    async fn restart(&mut self, meanwhile: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
        self.controller.signal(Signal::Kill)?;
        meanwhile(&self.rig).await?;
        self.controller = start(&self.rig).await?;
        Ok(())
    }

    fn count(&self, holds: impl Fn(&Machine) -> bool) -> usize {
        self.machines.store.state().iter().filter(|machine| holds(machine)).count()
    }

    async fn await_phase(&self, phase: Phase, count: usize) -> Result<()> {
        let have_it = async || self.count(|machine| *machine.phase() == phase) == count;
        Ok(wait_for(&format!("{count} Machines are {phase}"), PATIENCE, have_it).await?)
    }

    /// Waits until the controller is all but idle.
    async fn await_quiet(&self) -> Result<()> {
        loop {
            let before = usage::cpu(&self.controller)?;
            sleep(Duration::from_secs(2)).await;
            if usage::cpu(&self.controller)? - before < 0.04 {
                return Ok(());
            }
        }
    }

    fn used(&self) -> Result<Used> {
        let requests = self.rig.identity.requests()?.len();
        Ok(Used { began: Instant::now(), cpu: usage::cpu(&self.controller)?, requests })
    }

    /// Reports what was used since then, for each of so many. Events and Leases follow the clock, and are left out.
    fn report_since(&self, earlier: &Used, what: &str, count: usize) -> Result<()> {
        let cpu = usage::cpu(&self.controller)? - earlier.cpu;
        let mut requests = self.rig.identity.requests()?.split_off(earlier.requests);
        requests.retain(|request| request.object.resource != "events" && request.object.resource != "leases");
        let writes = requests.iter().filter(|request| request.is_write()).count();
        for (figure, value) in
            [("CPU ms", 1000.0 * cpu), ("writes", writes as f64), ("reads", (requests.len() - writes) as f64)]
        {
            report(&format!("{what}: {figure}"), value / count as f64);
        }
        Ok(())
    }
}
