//! The controllers of sets, deployments and overshoot. They work pool by pool, as `mcm_core` plans.

mod budgets;
mod execute;
mod keys;
mod metrics;
mod pods;
mod removals;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mcm_api::{Machine, Metadata};
use mcm_core::{
    kit::{Decision, Event},
    model::{
        membership::{PoolObjects, PoolState},
        ownership,
    },
    policy::{self, Budgets, PoolReport, Terms},
    pool::{self, Action, LiveRead, LocalState, Operation, RetryKey, Snapshot, Step},
    settings::Settings,
    view::Node,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::config::Config;
use crate::{
    cluster::{Api, Caches, ConnectivityMonitor, Error, EventRecorder, LocalStore, index},
    provider::Cloud,
    runtime::{Guard, Locks, Policy, Queue, Runtime},
};

/// After so many steps of one kind, a reconcile reports its status and lets other pools have their turn.
const MOST_REPEATS: usize = 12;
const GATHER_PER_MACHINE: Duration = Duration::from_millis(4);

/// What is kept for one pool between reconciles.
#[derive(Default)]
pub(crate) struct Tracked {
    state: LocalState,
    /// The root's UID and generation. A new generation ends every backoff.
    root: (String, Option<i64>),
    /// By set: names of Machines whose create got no answer. The next create uses them again, so that none is doubled.
    unanswered: BTreeMap<String, Vec<String>>,
    /// A reconcile costs in proportion to its pool, so after one, a large pool gathers changes for longer.
    gathers_until: Option<Instant>,
    /// How many reconciles in a row did not come to an end.
    restless: u32,
    /// By cause: how many of its Machines' deletions have begun.
    removed: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(crate) struct SharedBudgets {
    budgets: Mutex<Budgets>,
    /// One is held from the fresh count of all pools until the disruption that rests on it has begun.
    locks: Locks,
}

pub(crate) struct PoolController {
    pub runtime: Runtime,
    pub config: Arc<Config>,
    pub target: Api,
    pub caches: Arc<Caches>,
    pub connectivity: Arc<ConnectivityMonitor>,
    pub events: Arc<EventRecorder>,
    pub cloud: Arc<Cloud>,
    /// How each pool under a policy stands, by the name of its deployment.
    pub reports: Arc<LocalStore<PoolReport>>,
    pub queue: Arc<Queue>,
    pub budgets: SharedBudgets,
    pub tracked: Mutex<BTreeMap<String, Tracked>>,
    /// The sets, by UID, that a reconcile is working on. A set that changes hands must not be in two at once.
    pub busy: Mutex<BTreeSet<String>>,
}

/// One reconcile of one pool.
struct Reconcile<'a> {
    controller: &'a PoolController,
    key: &'a str,
    live_read: Option<LiveRead>,
    done: BTreeSet<Operation>,
    must_retry: bool,
    held: BTreeSet<String>,
    /// The Machines, by UID, whose pods were read since any other step.
    pods_read: BTreeSet<String>,
    budget_lock: Option<Guard>,
}

impl Drop for Reconcile<'_> {
    fn drop(&mut self) {
        self.controller.busy.lock().retain(|uid| !self.held.contains(uid));
    }
}

impl PoolController {
    /// Starts once `leads` says that sets and deployments are this process's to control.
    pub async fn run(self: &Arc<Self>, mut leads: watch::Receiver<bool>) {
        if !*leads.borrow() {
            let _ = leads.wait_for(|leads| *leads).await;
            self.catch_up().await;
        }
        self.watch().run(self.config.workers.min(10), |controller, key| reconcile(controller, key)).await;
    }

    /// Makes sure that the caches hold all that the last manager did.
    async fn catch_up(&self) {
        let (caches @ Caches { deployments, sets, machines, .. }, mut failures) = (&*self.caches, 0);
        while let Err(error) =
            futures::try_join!(deployments.relist(), sets.relist(), machines.relist(), caches.read_policies_live())
        {
            warn!(%error, "cannot read the pools afresh; retrying");
            failures += 1;
            sleep(self.runtime.delay(Policy::WATCH, failures)).await;
        }
    }

    fn policies(&self) -> Vec<policy::Policy> {
        if self.config.controllers.policies() { self.caches.policies() } else { Vec::new() }
    }

    fn report(&self, key: &str, report: Option<PoolReport>) {
        if let Some(name) = keys::deployment_name(key) {
            self.reports.set(name, report);
        }
    }

    /// The Nodes of the pool's Machines, by Machine name.
    fn nodes_of<'a>(&self, pool: &'a PoolObjects) -> BTreeMap<&'a str, Arc<Node>> {
        let same_vm = &|one: &str, other: &str| self.cloud.same_vm(one, other);
        let with_node = |machine: &'a Arc<Machine>| {
            let node = self.caches.nodes.parsed(machine.node_name()?)?;
            ownership::is_node_of(&node, Some(machine.provider_id()?), same_vm).then_some((machine.name(), node))
        };
        pool.members.iter().flat_map(|member| &member.machines).filter_map(with_node).collect()
    }
}

/// The UID and generation of the pool's deployment, or else of its set.
fn root(pool: &PoolObjects) -> (String, Option<i64>) {
    let meta = pool.deployment.as_ref().map(|it| &it.metadata).or(pool.members.first().map(|it| &it.set.metadata));
    meta.map(|meta| (meta.uid.clone().unwrap_or_default(), meta.generation)).unwrap_or_default()
}

async fn reconcile(controller: &PoolController, key: String) -> Option<Duration> {
    let mut reconcile = Reconcile {
        controller,
        key: &key,
        live_read: None,
        done: BTreeSet::new(),
        must_retry: false,
        held: BTreeSet::new(),
        pods_read: BTreeSet::new(),
        budget_lock: None,
    };
    let mut repeats = BTreeMap::<Operation, usize>::new();
    let (mut has_more, mut is_restless) = (false, false);
    loop {
        let Some(mut pool) = controller.find(&key) else {
            controller.tracked.lock().remove(&key);
            controller.ask(&key, &controller.policies(), None);
            controller.report(&key, None);
            return None;
        };
        if !reconcile.hold(&pool) {
            return Some(Duration::from_millis(100));
        }
        let (step, events) = match reconcile.decide(&mut pool).into_action() {
            Ok(decided) => decided,
            Err(requeue) => return reconcile.rest(&pool, controller.runtime.until(requeue), has_more, is_restless),
        };
        if step.operation == Operation::Budget && !reconcile.lock_budgets() {
            reconcile.done.insert(Operation::Budget);
            reconcile.must_retry = true;
            continue;
        }
        let repeated = repeats.entry(step.operation.clone()).or_default();
        *repeated += 1;
        let is_last = *repeated >= MOST_REPEATS;
        // One batch of Machines per set is enough for a reconcile, so that its status keeps up with a large change.
        let is_full_batch = matches!(&step.action, Action::CreateMachines(_, count) if *count >= pool::BATCH);
        if is_last || is_full_batch {
            reconcile.done.insert(step.operation.clone());
            has_more = true;
            is_restless |=
                is_last && !matches!(step.operation, Operation::Delete(_) | Operation::Create(_) | Operation::Pods);
        }
        reconcile.take(step, events, &pool).await;
    }
}

impl Reconcile<'_> {
    fn with_state<T>(&self, change: impl FnOnce(&mut Tracked) -> T) -> T {
        change(self.controller.tracked.lock().entry(self.key.into()).or_default())
    }

    /// Takes the pool's sets for this reconcile, unless another still has one.
    fn hold(&mut self, pool: &PoolObjects) -> bool {
        let mut busy = self.controller.busy.lock();
        let mut uids = pool.members.iter().map(|member| member.set.id());
        uids.all(|uid| self.held.contains(uid) || busy.insert(uid.into()) && self.held.insert(uid.into()))
    }

    fn decide(&self, pool: &mut PoolObjects) -> Decision<Step> {
        let (PoolController { config, caches, .. }, now) = (self.controller, self.controller.runtime.now());
        // The sets of other deployments matter only to the name of a new set, which is made after a live read.
        let is_live = self.live_read >= Some(LiveRead::Pool);
        let mut other_sets = if is_live { caches.sets.all() } else { caches.sets.with((index::OWNER, "")) };
        other_sets.retain(|set| pool.members.iter().all(|member| member.set.id() != set.id()));
        let other_sets: Vec<_> = other_sets.iter().map(|set| pool.errors.note(set)).collect();
        let unowned: Vec<_> = caches.machines.with((index::OWNER, "")).iter().map(|it| pool.errors.note(it)).collect();
        let sees_nodes =
            pool.deployment.is_some() && config.settings.has_target && !self.controller.connectivity.is_lost();
        let by_default = || pool.deployment.as_deref().is_none_or(pool::honors_min_ready_by_default);
        let honors_min_ready = config.honors_min_ready.unwrap_or_else(by_default);
        let settings = &Settings { honors_min_ready, ..config.settings.clone() };
        let counts = PoolState::new(pool, settings, now);
        let policies = self.controller.policies();
        let terms = pool.deployment.as_deref().and_then(|deployment| Terms::of(deployment, &policies));
        if self.live_read == Some(LiveRead::Budget) {
            self.controller.recount(&policies, self.key);
        }
        let needs_nodes = || terms.is_some() || pool::needs_all_nodes(&counts) || caches.nodes.has_any(index::MARKED);
        let nodes = sees_nodes.then(|| if needs_nodes() { self.controller.nodes_of(pool) } else { BTreeMap::new() });
        self.with_state(|tracked| {
            let root = root(pool);
            // Before the first reconcile there is no root, and removals may have been noted already.
            if !tracked.root.0.is_empty() && tracked.root.0 != root.0 {
                *tracked = Tracked::default();
            }
            if std::mem::replace(&mut tracked.root, root) != tracked.root {
                tracked.state.retry_now(now);
            }
            let size: usize = pool.members.iter().map(|member| member.machines.len()).sum();
            tracked.gathers_until = Some(Instant::now() + GATHER_PER_MACHINE * size as u32);
            let mut snapshot = Snapshot::new(&counts, &tracked.state, &self.done, config.controllers.enabled());
            snapshot.other_sets = &other_sets;
            snapshot.unowned = &unowned;
            snapshot.nodes = nodes.as_ref();
            snapshot.live_read = self.live_read;
            snapshot.terms = terms.as_ref();
            snapshot.pods_read = &self.pods_read;
            let grant = self.controller.ask(self.key, &policies, pool::demand(&snapshot));
            snapshot.grant = &grant;
            let decision = pool::decide(&snapshot);
            if matches!(decision, Decision::Idle(_)) {
                self.controller.report(self.key, pool::report(&snapshot));
            }
            decision
        })
    }

    async fn take(&mut self, step: Step, events: Vec<Event>, pool: &PoolObjects) {
        let (key, takes_budget, Step { action, operation, .. }) = (step.retry_key(), step.takes_budget(), step);
        let controller = self.controller;
        let is_read = matches!(operation, Operation::Read | Operation::Budget | Operation::Pods);
        let result = self.execute(action, pool).await;
        // Any write may take long, so what a disruption rests on is read right before it.
        if !is_read || result.is_err() {
            self.unlock_budgets(takes_budget && matches!(result, Err(Error::NoAnswer(_))));
            self.live_read = self.live_read.min(Some(LiveRead::Pool));
        }
        if operation != Operation::Pods {
            self.pods_read.clear();
        }
        match result {
            Ok(()) => {
                self.with_state(|tracked| tracked.state.succeed(&key));
                // In a busy pool, a status is out of date as soon as it is written. What changed it brings the next reconcile.
                if matches!(operation, Operation::Status(_)) {
                    self.done.insert(operation.clone());
                }
                let set = operation.set().and_then(|name| pool.members.iter().find(|member| member.set.name() == name));
                for event in events {
                    info!(pool = self.key, set = operation.set(), reason = event.reason, "{}", event.message);
                    match (set, &pool.deployment) {
                        (Some(member), _) => controller.events.record(&*member.set, event),
                        (None, Some(deployment)) => controller.events.record(&**deployment, event),
                        (None, None) => {}
                    }
                }
            }
            Err(error) if error.is_outdated() && !matches!(operation, Operation::Create(_)) => {}
            Err(error) => self.fail(key, &error),
        }
    }

    fn fail(&mut self, key: RetryKey, error: &Error) {
        let controller = self.controller;
        warn!(pool = self.key, step = ?key, %error, "a step failed; retrying");
        controller.queue.count_failure();
        // The write may have taken effect, and the wait for its answer was long enough for anything else to change.
        (self.live_read, self.must_retry) = (None, true);
        let backoff = |failures| controller.runtime.delay(Policy::REQUEST, failures).max(error.retry_after());
        self.with_state(|tracked| tracked.state.fail(key, &error.to_string(), controller.runtime.now(), backoff));
    }

    fn rest(
        &self,
        pool: &PoolObjects,
        requeue: Option<Duration>,
        has_more: bool,
        is_restless: bool,
    ) -> Option<Duration> {
        let controller = self.controller;
        self.with_state(|tracked| {
            tracked.state.rest(&pool.members, &self.done, &controller.config.settings, controller.runtime.now());
            tracked.unanswered.retain(|set, _| pool.members.iter().any(|member| member.set.name() == set));
            tracked.restless = if is_restless { tracked.restless + 1 } else { 0 };
            let again = match tracked.restless {
                0 => Duration::ZERO,
                reconciles => controller.runtime.delay(Policy::REQUEST, reconciles),
            };
            // Work that failed in this reconcile, or found the budgets locked, may be due again already.
            let retry = has_more.then_some(again).or(self.must_retry.then_some(Duration::from_millis(500)));
            requeue.into_iter().chain(retry).min()
        })
    }
}
