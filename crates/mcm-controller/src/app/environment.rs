//! The controllers without their process, for simulations and tests.

use std::{convert::Infallible, sync::Arc};

use futures::FutureExt;
use kube::Client;
use mcm_provider::Provider;
use rand::{SeedableRng, rngs::StdRng};

use super::{
    controllers::{self, Dependencies},
    flags::{self, NoFlags},
};
use crate::{
    cluster::{Api, LeaderGuard, Pace},
    controllers::{config::Config, node_group::NodeGroups},
    runtime::{Clock, Rng, Runtime},
    telemetry::Metrics,
};

/// Everything through which the controllers meet the world.
///
/// They use no other source of time, chance or I/O. On a single-threaded runtime with a paused clock, a run therefore
/// follows from these alone.
#[non_exhaustive]
pub struct Environment {
    /// The cluster that holds the Machines. The client must not retry by itself.
    pub control: Client,
    /// The cluster that the Nodes join.
    pub target: Client,
    /// The cloud.
    pub provider: Arc<dyn Provider>,
    /// The time of day. It must advance with tokio's clock.
    pub clock: Clock,
    /// Decides all jitter, names and tokens. Anyone who knows it knows the tokens, so it is for tests alone.
    pub seed: u64,
}

/// A flag that [`Environment::run`] cannot use.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FlagError(String);

impl Environment {
    /// Puts an environment together.
    pub fn new(control: Client, target: Client, provider: Arc<dyn Provider>, clock: Clock, seed: u64) -> Self {
        Self { control, target, provider, clock, seed }
    }

    /// Runs the controllers with these flags, with no leader election and no endpoints. Dropping the future is a crash.
    pub async fn run(self, flags: &[&str]) -> Result<Infallible, FlagError> {
        let (config, dependencies) = self.prepare(flags)?;
        let caches = controllers::caches(&config, &dependencies.control, &dependencies.target);
        controllers::run(config, caches, dependencies).await;
        std::future::pending().await
    }

    /// Gives the node groups of controllers with these flags, and the future that keeps their caches. It never ends.
    pub fn node_groups(self, flags: &[&str]) -> Result<(Arc<NodeGroups>, impl Future<Output = ()> + use<>), FlagError> {
        let (config, Dependencies { runtime, tasks, control, target, .. }) = self.prepare(flags)?;
        let groups = Arc::new(NodeGroups::new(&runtime, [&control, &target], &config.namespace, config.settings));
        let pace = Pace { lifetime: config.watch_lifetime, relist: config.relist_period };
        Ok((Arc::clone(&groups), futures::future::join(groups.run(pace), tasks).map(drop)))
    }

    fn prepare(self, flags: &[&str]) -> Result<(Config, Dependencies), FlagError> {
        let arguments = std::iter::once(&"").chain(flags).map(Into::into);
        let flags = flags::parse::<NoFlags>(arguments).map_err(|error| FlagError(error.to_string()))?.flags;
        let metrics = Arc::new(Metrics::new());
        let api = |client, host: &str| Api::new(client, host.into(), Arc::clone(&metrics));
        let servers = [&api(self.control, "control"), &api(self.target, "target")];
        let [control, target] = Api::restrict(servers, &LeaderGuard::default(), flags.rate());
        let (mut runtime, tasks) = Runtime::new(self.clock, Rng::new(StdRng::seed_from_u64(self.seed)), metrics);
        runtime.resyncs = false;
        let (provider, leader, leads_pools) =
            (Some(self.provider), LeaderGuard::default(), tokio::sync::watch::channel(true).1);
        let dependencies = Dependencies { runtime, tasks, control, target, provider, leader, leads_pools };
        Ok((flags.config(true).map_err(FlagError)?, dependencies))
    }
}
