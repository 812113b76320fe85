//! What the controllers share, and how they are started.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet};
use mcm_core::{
    sight::Sight,
    time::{Wake, between},
    view::{Node, Secret},
};
use mcm_provider::Provider;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::info;

use crate::{
    classes::Classes,
    cloud::Cloud,
    cluster::{Api, Health, Kind, Lease, Pace, Scope, Store},
    config::Config,
    env::{Clock, Dice},
    events::Events,
    fleet::Pools,
    index,
    machine::Machines,
    metrics::Metrics,
    nodes,
    orphans::Orphans,
    queue::Queue,
    sight, taints,
    taints::Taints,
    triggers,
    workload::Workloads,
};

type Task = BoxFuture<'static, ()>;

/// How long the controllers wait for the first list of Nodes. Starting without it costs a write for each Pending Machine.
const TARGET_PATIENCE: Duration = Duration::from_secs(10);

/// The outside world, as the controllers reach it.
#[derive(Clone)]
pub(crate) struct Seams {
    pub control: Api,
    /// With no target cluster, this is the control cluster, and is never used.
    pub target: Api,
    pub provider: Option<Arc<dyn Provider>>,
    pub lease: Lease,
    /// Whether sets and deployments are this process's to control yet.
    pub leads_pools: watch::Receiver<bool>,
    pub clock: Clock,
    pub dice: Dice,
    pub metrics: Arc<Metrics>,
}

pub(crate) struct Context {
    pub config: Config,
    pub seams: Seams,
    pub machines: Store<Machine>,
    pub classes: Store<MachineClass>,
    pub secrets: Store<Secret>,
    pub sets: Store<MachineSet>,
    pub deployments: Store<MachineDeployment>,
    pub nodes: Store<Node>,
    pub sight: Mutex<Sight>,
    pub cloud: Cloud,
    pub events: Events,
    pub workloads: Workloads,
    pub machine_state: Machines,
    pub class_state: Classes,
    pub pools: Pools,
    pub taints: Taints,
    pub orphans: Orphans,
    pub deleted_nodes: Queue,
    tasks: mpsc::UnboundedSender<Task>,
    inbox: Mutex<Option<mpsc::UnboundedReceiver<Task>>>,
}

/// Hands a store's changes to a function of the context, without keeping the context alive.
pub(crate) fn listener<K>(
    context: &Weak<Context>,
    on_change: impl Fn(&Context, Option<&K>, Option<&K>) + Send + Sync + 'static,
) -> impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static {
    let context = context.clone();
    move |old, new| context.upgrade().into_iter().for_each(|context| on_change(&context, old, new))
}

impl Context {
    pub fn new(config: Config, seams: Seams) -> Arc<Self> {
        let (control, metrics) = (&seams.control, &seams.metrics);
        let local = || Scope::Namespace(config.namespace.clone());
        let (tasks, inbox) = mpsc::unbounded_channel();
        Arc::new_cyclic(|this| Self {
            machines: Store::new(control, local(), index::of_machine, listener(this, triggers::machine)),
            classes: Store::new(control, local(), index::of_class, listener(this, triggers::class)),
            secrets: Store::new(control, local(), index::none, listener(this, triggers::secret)),
            sets: Store::new(control, local(), index::of_set, listener(this, triggers::set)),
            deployments: Store::new(control, local(), index::none, listener(this, triggers::deployment)),
            nodes: Store::new(&seams.target, Scope::Cluster, index::of_node, listener(this, triggers::node)),
            sight: Mutex::new(Sight::new((seams.clock)())),
            cloud: Cloud::new(&seams, &config),
            events: Events::default(),
            workloads: Workloads::default(),
            machine_state: Machines::new(metrics),
            class_state: Classes::new(metrics),
            pools: Pools::new(metrics),
            taints: Taints::new(metrics),
            orphans: Orphans::default(),
            deleted_nodes: Queue::new(metrics.queue("node")),
            tasks,
            inbox: Mutex::new(Some(inbox)),
            config: config.clone(),
            seams: seams.clone(),
        })
    }

    pub fn now(&self) -> Timestamp {
        (self.seams.clock)()
    }

    /// How long it is until then.
    pub fn until(&self, wake: Wake) -> Option<Duration> {
        wake.0.map(|time| between(self.now(), time).max(Duration::from_millis(1)))
    }

    /// Runs a task in the background. It ends with [`Self::run`] at the latest.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // The send fails only once `run` has ended.
        let _ = self.tasks.send(task.boxed());
    }

    /// The watches that the controllers need, and how each is doing.
    fn watches(&self) -> Vec<(BoxFuture<'_, ()>, watch::Receiver<Health>)> {
        fn of<'a, K: Kind>(
            context: &'a Context,
            store: &'a Store<K>,
            is_needed: bool,
        ) -> Option<(BoxFuture<'a, ()>, watch::Receiver<Health>)> {
            let pace = Pace { lifetime: context.config.watch_lifetime, relist: context.config.relist_period };
            is_needed.then(|| (store.follow(pace, &context.seams.dice, ()).boxed(), store.health()))
        }
        let on = self.config.controllers;
        let needs_nodes = self.config.settings.has_target && (on.machine || on.machine_deployment || on.taint_eviction);
        let watches = [
            of(self, &self.machines, true),
            of(self, &self.classes, on.machine),
            of(self, &self.secrets, on.machine),
            of(self, &self.sets, on.machine || on.fleet()),
            of(self, &self.deployments, on.fleet()),
            of(self, &self.nodes, needs_nodes),
        ];
        watches.into_iter().flatten().collect()
    }

    /// Whether every cache has had its first list, and follows its server.
    pub fn is_ready(&self) -> bool {
        self.watches().iter().all(|(_, health)| health.borrow().is_synced && health.borrow().failure.is_none())
    }

    /// Runs the controllers for ever. Dropping the future stops all of their work at once.
    pub async fn run(self: &Arc<Self>) {
        let Some(inbox) = self.inbox.lock().take() else { return };
        let (watches, mut healths): (Vec<_>, Vec<_>) = self.watches().into_iter().unzip();
        let controllers = async {
            let mut of_nodes = self.nodes.health();
            for health in healths.iter_mut().filter(|health| !health.same_channel(&of_nodes)) {
                let _ = health.wait_for(|health| health.is_synced).await;
            }
            // Without the target cluster, statuses can still say so, and a forced deletion can still end a VM.
            if healths.iter().any(|health| health.same_channel(&of_nodes)) {
                let _ = timeout(TARGET_PATIENCE, of_nodes.wait_for(|it| it.is_synced || it.failure.is_some())).await;
            }
            info!(machines = self.machines.read().all().count(), "caches are filled; the controllers start");
            let on = self.config.controllers;
            let loops = [
                (true, sight::keep(self, healths).boxed()),
                (true, self.events.run(self).boxed()),
                (true, self.workloads.run().boxed()),
                (on.machine, self.class_state.run(self).boxed()),
                (on.machine, self.machine_state.run(self).boxed()),
                (on.machine, self.orphans.run(self).boxed()),
                (on.machine, nodes::run(self).boxed()),
                (on.fleet(), self.pools.run(self).boxed()),
                (on.taint_eviction, taints::run(self).boxed()),
            ];
            let running: FuturesUnordered<_> =
                loops.into_iter().filter_map(|(is_on, work)| is_on.then_some(work)).collect();
            running.collect::<()>().await;
        };
        let watches = watches.into_iter().collect::<FuturesUnordered<_>>().collect::<()>();
        futures::join!(watches, controllers, run_all(inbox));
    }
}

fn run_all(mut inbox: mpsc::UnboundedReceiver<Task>) -> Task {
    futures::stream::poll_fn(move |waker| inbox.poll_recv(waker)).for_each_concurrent(None, |task| task).boxed()
}
