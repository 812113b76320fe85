//! The one list of controllers, and what each of them is given.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mcm_provider::Provider;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::info;

use crate::{
    cluster::{Api, Caches, ConnectivityMonitor, EventRecorder, LeaderGuard, LocalStore, Needs, Pace, PodWatches},
    controllers::{
        class::ClassController,
        config::Config,
        machine::{self, MachineController},
        orphans::{OrphanController, node_finalizer::NodeFinalizerController},
        policy::PolicyController,
        pool::PoolController,
        surge::SurgeController,
        taint_eviction::TaintEvictionController,
    },
    provider::{Classes, Cloud},
    runtime::Runtime,
};

/// The outside world, as the controllers reach it.
pub(super) struct Dependencies {
    pub runtime: Runtime,
    /// Runs the background tasks of `runtime`.
    pub tasks: BoxFuture<'static, ()>,
    pub control: Api,
    /// With no target cluster, this is the control cluster, and is never used.
    pub target: Api,
    pub provider: Option<Arc<dyn Provider>>,
    pub leader: LeaderGuard,
    /// Whether sets and deployments are this process's to control yet.
    pub leads_pools: watch::Receiver<bool>,
}

/// The caches that the enabled controllers need, still empty.
pub(super) fn caches(config: &Config, control: &Api, target: &Api) -> Arc<Caches> {
    let on = config.controllers;
    let nodes = config.settings.has_target && (on.machine || on.machine_deployment || on.taint_eviction);
    let sets = on.machine || on.pools();
    let needs = Needs {
        classes: on.machine,
        secrets: on.machine,
        sets,
        deployments: on.pools(),
        policies: on.policies(),
        nodes,
    };
    Arc::new(Caches::new(control, target, &config.namespace, needs))
}

/// Runs the controllers for ever. Dropping the future stops all of their work at once.
pub(super) async fn run(config: Config, caches: Arc<Caches>, dependencies: Dependencies) {
    let Dependencies { runtime, tasks, control, target, provider, leader, leads_pools } = dependencies;
    let (config, metrics) = (Arc::new(config), &runtime.metrics);
    let connectivity = Arc::new(ConnectivityMonitor::new(runtime.now()));
    let events = Arc::new(EventRecorder::new(&runtime, &control, &config.namespace));
    let pod_watches = Arc::new(PodWatches::new(&runtime, &target, &caches, config.relist_period));
    let taint_errors = Arc::new(LocalStore::default());
    let surges = Arc::new(LocalStore::default());
    let reports = Arc::new(LocalStore::default());
    let cloud = Arc::new(Cloud::new(provider, config.provider_timeouts, leader, Arc::clone(metrics)));
    let classes = Arc::new(Classes::new(&caches, &control));

    // Builds a controller from clones of the handles that it names, and from its own fields.
    macro_rules! build {
        ($kind:ident($($handle:ident),*) { $($field:ident: $value:expr),* }) => {
            Arc::new($kind { $($handle: $handle.clone(),)* $($field: $value,)* })
        };
    }
    let class = build!(ClassController(runtime, caches, classes, events) {
        flaws: LocalStore::default(),
        class_queue: runtime.queue("machineclass"), secret_queue: runtime.queue("secret"), retries: Mutex::default(), lists: Default::default()
    });
    let machine = build!(MachineController(
        runtime, config, target, caches, connectivity, events, pod_watches, taint_errors, surges, cloud, classes
    ) { queue: runtime.fair_queue("machine", machine::flows(&caches)), state: Default::default() });
    let surge = build!(SurgeController(runtime, config, target, caches, pod_watches, surges) {
        queue: runtime.queue("surge"), state: Default::default()
    });
    let orphans = build!(OrphanController(runtime, config, caches, connectivity, events, cloud, classes) {
        found: Mutex::default()
    });
    let node_finalizer =
        build!(NodeFinalizerController(runtime, config, caches, cloud) { queue: runtime.queue("node") });
    let pool = build!(PoolController(runtime, config, target, caches, connectivity, events, cloud, reports) {
        queue: runtime.queue("pool"), budgets: Default::default(), tracked: Mutex::default(), busy: Mutex::default()
    });
    let policy = build!(PolicyController(runtime, config, caches, events, reports) {
        queue: runtime.queue("machinepolicy"), failures: Mutex::default()
    });
    let taint_eviction = build!(TaintEvictionController(runtime, config, caches, events, pod_watches, cloud, taint_errors) {
        queue: runtime.queue("tainteviction"), nodes: Mutex::default()
    });
    // A controller that is switched off has its series too, so that a dashboard finds them.
    metrics.register(&connectivity);
    metrics.register(&pod_watches);
    metrics.register(&cloud.scheduler);
    metrics.register(&machine);
    metrics.register(&orphans);
    metrics.register(&pool);
    metrics.register(&policy);
    metrics.register(&taint_eviction);

    let on = config.controllers;
    let loops = [
        (true, connectivity.run(&runtime, &caches, config.freeze_after).boxed()),
        (true, events.run().boxed()),
        (true, pod_watches.run().boxed()),
        (on.machine, cloud.scheduler.run().boxed()),
        (on.machine, class.run().boxed()),
        (on.machine, machine.run().boxed()),
        (on.machine && on.policies() && config.settings.has_target, surge.run().boxed()),
        (on.machine, orphans.run().boxed()),
        (on.machine, node_finalizer.run().boxed()),
        (on.pools(), pool.run(leads_pools.clone()).boxed()),
        (on.policies(), policy.run(leads_pools).boxed()),
        (on.taint_eviction, taint_eviction.run().boxed()),
    ];
    let running: FuturesUnordered<_> = loops.into_iter().filter_map(|(is_on, work)| is_on.then_some(work)).collect();
    let controllers = async {
        caches.filled().await;
        info!(machines = caches.machines.read().all().count(), "caches are filled; the controllers start");
        running.collect::<()>().await;
    };
    let pace = Pace { lifetime: config.watch_lifetime, relist: config.relist_period };
    futures::join!(caches.run(pace, &runtime.rng), controllers, tasks);
}
