//! The process around the controllers: its log, its endpoints, its checks, its Leases and its end.

mod clusters;
mod controllers;
pub(crate) mod environment;
pub(crate) mod flags;
mod leader;
pub(crate) mod node_groups;
mod permissions;
mod preflight;
pub(crate) mod server;
mod signals;
mod thread;

use std::{
    process::ExitCode,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use clap::Args;
use controllers::Dependencies;
use flags::{Flags, Parsed};
use futures::future::{OptionFuture, TryFutureExt, pending};
use jiff::Timestamp;
use leader::Candidate;
use mcm_provider::Provider;
use rand::{SeedableRng, rngs::StdRng};
use server::Endpoints;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tracing::{error, info, warn};

use crate::{
    cluster::{Api, LeaderGuard},
    controllers::config::Config,
    runtime::{Rng, Runtime},
    telemetry::{Metrics, logging},
};

/// Gardener gives the pod 5 s to end.
const RESIGN_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) fn main<A: Args>(provider: impl AsyncFnOnce(A) -> Result<Option<Arc<dyn Provider>>, String>) -> ExitCode {
    let Parsed { flags, own, ignored } = flags::parse::<A>(std::env::args_os()).unwrap_or_else(|error| error.exit());
    logging::start(flags.process.logging_format, flags.process.v);
    ignored.into_iter().for_each(|(flag, why)| warn!("--{flag} has no effect. {why}."));
    mcm_client::install_crypto_provider();

    let result = thread::build().map_err(|error| format!("cannot start: {error}"));
    let result = result.and_then(|runtime| {
        let result = runtime.block_on(async { Box::pin(run(&flags, provider(own).await?)).await });
        runtime.shutdown_background();
        result
    });
    result.inspect_err(|message| error!("{message}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(flags: &Flags, provider: Option<Arc<dyn Provider>>) -> Result<(), String> {
    let stop = signals::stop()?;
    let config = flags.config(provider.is_some())?;
    let (metrics, rng, leader) = (Arc::new(Metrics::new()), Rng::new(StdRng::from_os_rng()), LeaderGuard::default());
    let [control, target] =
        clusters::connect(&flags.clusters.control_kubeconfig, &flags.clusters.target_kubeconfig, &metrics).await?;

    info!(version = env!("CARGO_PKG_VERSION"), namespace = config.namespace, controllers = ?config.controllers, "starting");
    if provider.is_none() {
        info!("no provider is given, so the machine controller does not run; another process must control Machines");
    }
    let configuration = serde_json::json!({ "flags": format!("{flags:?}") }).to_string();
    let endpoints = Arc::new(Endpoints {
        metrics: Arc::clone(&metrics),
        is_checked: false.into(),
        caches: Default::default(),
        configuration,
    });
    server::serve(flags.process.address, &ports(flags, &config), Arc::clone(&endpoints)).await?;

    let leases = if flags.election.leader_elect { leader::lease_names(config.controllers) } else { Vec::new() };
    let candidate = flags.election.leader_elect.then(|| {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{}", host.trim(), rng.suffix(10));
        let needed = if config.may_be_sidecar { 1 } else { leases.len() };
        Candidate::new(control.clone(), &config.namespace, leases.clone(), needed, identity, flags.election.clone())
    });
    let work = async {
        let late_check = preflight::check(&config, &leases, &control, &target, &rng).await?;
        let late_check = late_check.inspect_ok(|()| endpoints.is_checked.store(true, Ordering::Relaxed));
        let (has_all, leads_pools) = watch::channel(candidate.is_none());
        let (elect, elected) = oneshot::channel();
        let election = OptionFuture::from(candidate.as_ref().map(|candidate| candidate.lead(&leader, elect, &has_all)));
        let controllers = async {
            // The caches are filled only now, so that they hold all that the last leader did.
            if candidate.is_some() && elected.await.is_err() {
                pending::<()>().await;
            }
            let [control, target] = Api::restrict([&control, &target], &leader, flags.rate());
            let caches = controllers::caches(&config, &control, &target);
            *endpoints.caches.lock() = Arc::downgrade(&caches);
            let (runtime, tasks) = Runtime::new(Arc::new(Timestamp::now), rng.clone(), Arc::clone(&metrics));
            let dependencies =
                Dependencies { runtime, tasks, control, target, provider, leader: leader.clone(), leads_pools };
            // In a task of their own, the controllers cannot starve the renewal of the Leases.
            let mut task = tokio::task::JoinSet::new();
            task.spawn(controllers::run(config.clone(), caches, dependencies));
            task.join_next().await
        };
        tokio::select! {
            Err(why) = late_check => Err(why),
            // The next process starts with empty caches.
            why = control.moved() => Err(format!("{why}; stopping")),
            why = target.moved() => Err(format!("{why}; stopping")),
            Some(why) = election => Err(format!("{why}; stopping")),
            ended = controllers => Err(format!("the controllers have stopped: {ended:?}")),
        }
    };
    let result = tokio::select! {
        result = work => result,
        () = stop => Ok(()),
    };
    leader.set(tokio::time::Instant::now());
    if result.is_ok() {
        info!("stopping");
        let _ = timeout(RESIGN_DEADLINE, OptionFuture::from(candidate.as_ref().map(Candidate::resign))).await;
    }
    result
}

/// Without the flag, the ports of the upstream processes whose work this one does.
fn ports(flags: &Flags, config: &Config) -> Vec<u16> {
    let on = config.controllers;
    let defaults = [(10258, on.pools() || !on.machine), (10259, on.machine)]
        .into_iter()
        .filter_map(|(port, is_on)| is_on.then_some(port));
    let mut ports = if flags.process.port.is_empty() { defaults.collect() } else { flags.process.port.clone() };
    ports.sort_unstable();
    ports.dedup();
    ports
}
