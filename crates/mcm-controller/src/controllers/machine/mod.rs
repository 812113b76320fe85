//! The Machine controller: observe, ask `mcm_core` for a step, carry it out, and again until it rests.

mod blockers;
mod calls;
mod execute;
mod metrics;
mod milestones;
mod pods;
mod repairs;
mod surge;
mod token;
mod watches;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcm_api::{Machine, Metadata};
use mcm_core::{
    class::{Fallbacks, preferred},
    drain::surge::Note,
    kit::{Decision, Observed, OperationError, ParseErrors},
    lifecycle::{self, Action, LiveRead, LocalState, RetryKey, Snapshot, Turn, Watch},
    model::ownership::{self, Links},
    view::Node,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use self::repairs::{Interest, Repairs};
use super::config::Config;
use crate::{
    cluster::{Api, Caches, ConnectivityMonitor, EventRecorder, LocalStore, PACED, PodWatches, Subscription, index},
    provider::{Classes, Cloud, ResolvedClass, Ticket},
    runtime::{Guard, Locks, Policy, Queue, Runtime},
};

pub(crate) use watches::flows;

/// A reconcile that does one kind of work more often than this is going round in circles.
const MOST_REPEATS: usize = 8;
const PAUSE_AFTER_CIRCLES: Duration = Duration::from_mins(1);
/// After a write or a list of pods that took longer, what was read before it is no longer fresh.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// How soon a Machine decides again that found another of its pool about to be given up.
const LOCK_RETRY: Duration = Duration::from_millis(250);

/// What is kept for one Machine between reconciles.
struct Tracked {
    uid: String,
    state: LocalState,
    subscription: Option<Subscription>,
    /// Changes with the spec, the class and its Secrets. Such a change ends every backoff.
    inputs: String,
    /// The bootstrap token, from a create until the VM is initialized.
    token: Option<String>,
    /// Its place with the scheduler, until its call starts.
    ticket: Option<Ticket>,
}

pub(crate) struct MachineController {
    pub runtime: Runtime,
    pub config: Arc<Config>,
    pub target: Api,
    pub caches: Arc<Caches>,
    pub connectivity: Arc<ConnectivityMonitor>,
    pub events: Arc<EventRecorder>,
    pub pod_watches: Arc<PodWatches>,
    /// Why taint eviction fails, by node.
    pub taint_errors: Arc<LocalStore<String>>,
    /// The replicas that drains have added, by the namespace and name of their Deployment.
    pub surges: Arc<LocalStore<Note>>,
    pub cloud: Arc<Cloud>,
    pub classes: Arc<Classes>,
    pub queue: Arc<Queue>,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct State {
    tracked: Mutex<BTreeMap<String, Box<Tracked>>>,
    repairs: Mutex<Repairs>,
    by_pool: Mutex<milestones::ByPool>,
    /// By pool: the last Machine whose drain overrode a budget, and when.
    overrides: Mutex<BTreeMap<String, (String, jiff::Timestamp)>>,
    /// By pool. One is held from the fresh read of its pool until a Machine of that has been given up.
    pool_locks: Locks,
}

/// The objects that one step was decided on. Its write is conditional on their versions.
struct Basis {
    machine: Arc<Machine>,
    node: Option<Arc<Node>>,
    node_name: Option<String>,
    class: ResolvedClass,
    subscription: Option<Subscription>,
    token_expiry: jiff::Timestamp,
}

/// One reconcile of one Machine.
struct Reconcile<'a> {
    controller: &'a Arc<MachineController>,
    live_reads: Vec<LiveRead>,
    turn: Turn,
    pool_lock: Option<Guard>,
}

impl MachineController {
    pub async fn run(self: &Arc<Self>) {
        self.watch().run(self.config.workers, reconcile).await;
    }

    /// Changes the local state of this very Machine, if it still exists.
    fn with_state<T>(&self, machine: &Machine, change: impl FnOnce(&mut LocalState) -> T) -> Option<T> {
        self.with_tracked(machine, |tracked| change(&mut tracked.state))
    }

    fn with_tracked<T>(&self, machine: &Machine, change: impl FnOnce(&mut Tracked) -> T) -> Option<T> {
        let mut tracked = self.state.tracked.lock();
        tracked.get_mut(machine.name()).filter(|it| it.uid == machine.id()).map(|it| change(it))
    }

    /// Logs, counts and remembers a failure.
    fn fail(&self, machine: &Machine, key: RetryKey, error: OperationError, backoff: impl FnOnce(u32) -> Duration) {
        warn!(
            machine = machine.name(),
            code = error.code().map(String::from),
            error = error.message,
            "cannot {}",
            key.task()
        );
        self.queue.count_failure();
        self.with_state(machine, |state| state.fail(key, error, self.runtime.now(), backoff));
    }
}

async fn reconcile(controller: &Arc<MachineController>, name: String) -> Option<Duration> {
    let mut reconcile = Reconcile { controller, live_reads: Vec::new(), turn: Turn::Unasked, pool_lock: None };
    let mut repeats = BTreeMap::<RetryKey, usize>::new();
    let mut uid = None;
    loop {
        let Some(machine) = controller.caches.machines.get(&name) else {
            controller.state.tracked.lock().remove(&name);
            return None;
        };
        // What was read for one Machine says nothing about another of the same name.
        if *uid.get_or_insert_with(|| machine.id().to_owned()) != machine.id() {
            return Some(Duration::ZERO);
        }
        // An adoption has moved it to a pool whose lock this is not.
        if reconcile.pool_lock.take_if(|lock| lock.key != controller.caches.pool_id(&machine.or_empty())).is_some() {
            reconcile.live_reads.retain(|read| *read != LiveRead::Pool);
        }
        let (decision, basis) = decide(controller, &machine, &reconcile.live_reads, reconcile.turn);
        let (action, events) = match decision.into_action() {
            Ok(decided) => decided,
            Err(requeue) => return controller.runtime.until(requeue),
        };
        if matches!(action, Action::LiveRead(LiveRead::Pool)) && reconcile.pool_lock.is_none() {
            reconcile.pool_lock = controller.state.pool_locks.try_lock(controller.caches.pool_id(&basis.machine));
            if reconcile.pool_lock.is_none() {
                return Some(controller.runtime.rng.jitter(LOCK_RETRY));
            }
        }
        let Some(key) = action.retry_key() else {
            reconcile.start(action, basis);
            continue;
        };
        let repeated = repeats.entry(key).or_default();
        *repeated += 1;
        if *repeated > MOST_REPEATS {
            let error = OperationError::passing("the object keeps changing, or something undoes each write");
            controller.fail(&basis.machine, key, error, |_| PAUSE_AFTER_CIRCLES);
            continue;
        }
        let (began, is_read) =
            (Instant::now(), matches!(action, Action::LiveRead(_) | Action::ReadLease | Action::ReadNamespaces(_)));
        let result = reconcile.execute(action, events, &basis).await;
        if !is_read && began.elapsed() > STALE_AFTER {
            reconcile.live_reads.retain(|read| *read == LiveRead::Machine);
        }
        match result {
            Ok(()) => drop(controller.with_state(&basis.machine, |state| state.succeed(key))),
            // The cache has learnt what changed, so the next decision will differ.
            Err(error) if error.is_outdated() && *repeated < MOST_REPEATS => {}
            Err(error) => {
                let backoff = |failures| controller.runtime.delay(Policy::REQUEST, failures).max(error.retry_after());
                controller.fail(&basis.machine, key, error.to_operation_error(), backoff);
                // The wait for an answer was long enough for anything to have changed.
                (reconcile.live_reads, reconcile.pool_lock) = (Vec::new(), None);
                if *repeated > 1 {
                    return Some(Duration::ZERO);
                }
            }
        }
    }
}

fn decide(
    controller: &MachineController,
    observed: &Observed<Machine>,
    live_reads: &[LiveRead],
    turn: Turn,
) -> (Decision<Action>, Basis) {
    let MachineController { runtime, config, caches, .. } = controller;
    let (machine, now) = (observed.or_empty(), runtime.now());
    let class = controller.classes.resolve(&machine.spec.class.name);
    let mut all = controller.state.tracked.lock();
    let new = || {
        Box::new(Tracked {
            uid: machine.id().into(),
            state: LocalState::new(&machine, now),
            subscription: None,
            inputs: String::new(),
            token: None,
            ticket: None,
        })
    };
    let tracked = all.entry(machine.name().into()).or_insert_with(new);
    if tracked.uid != machine.id() {
        *tracked = new();
    }
    let inputs = format!("{:?} {}", machine.metadata.generation, class.version);
    if std::mem::replace(&mut tracked.inputs, inputs) != tracked.inputs {
        tracked.state.retry_now(now);
    }
    if observed.error().is_none() {
        tracked.state.follow_class(&machine);
    }

    let vm = tracked.state.vm();
    let links = Links::resolve(&machine, vm, &**caches, &|one, other| controller.cloud.same_vm(one, other));
    let node_name = links.node_name().or(ownership::node_name(&machine, vm)).map(String::from);
    tracked.subscription.take_if(|subscription| Some(&subscription.node) != node_name.as_ref());
    let mut errors = ParseErrors::default();
    let watch =
        tracked.subscription.as_ref().map_or(Watch::Off, |subscription| subscription.watch(&machine, &mut errors));
    if let Watch::On(workload) = &watch {
        tracked.state.attempts.retain(&workload.pods, now);
    }
    let rules = tracked.subscription.as_ref().map(|_| caches.drain_rules(&machine)).unwrap_or_default();
    let first_class = preferred(&machine).unwrap_or(&machine.spec.class.name);
    let lacks_vm = machine.provider_id().is_none() && !machine.is_deleting();
    let fallbacks = lacks_vm.then(|| controller.classes.fallbacks(first_class)).flatten();
    let fallback_problem = fallbacks.as_ref().and_then(Fallbacks::problem);
    let taint_error = node_name.as_ref().and_then(|name| controller.taint_errors.get(name));
    let (no_capacity, connectivity) = (BTreeMap::new(), controller.connectivity.history.lock());
    let mut snapshot =
        Snapshot::new(&machine, &links, &class.usability, &tracked.state, &connectivity, &config.settings, now);
    snapshot.virtual_capacity =
        class.class.as_ref().map(|it| it.node_template.as_ref().map_or(&no_capacity, |shape| &shape.virtual_capacity));
    snapshot.fallback = fallbacks.as_ref().and_then(|it| it.next(&machine, &controller.classes.exhaustion.lock(), now));
    snapshot.fallback_problem = fallback_problem.as_deref();
    snapshot.notices = &config.notices;
    snapshot.rules = &rules;
    snapshot.may_have_policy = tracked.subscription.is_some()
        && config.controllers.policies()
        && caches.set_of(&machine).is_some_and(|set| set.controller().is_some());
    snapshot.errors = &errors;
    snapshot.watch = &watch;
    snapshot.drains_take_turns = caches.machines.read().with(index::DELETING).nth(PACED).is_some();
    snapshot.taint_error = taint_error.as_deref();
    snapshot.live_reads = live_reads;
    snapshot.turn = turn;
    let mut repairs = controller.state.repairs.lock();
    let pool = lifecycle::needs_pool(&snapshot).then(|| repairs.health(&machine, caches, &config.settings, now));
    snapshot.pool = pool.as_ref();

    let mut decision = match observed.error() {
        Some(error) => lifecycle::report_unreadable(error, &tracked.state, now),
        None => lifecycle::decide(&snapshot),
    };
    if let Decision::Act { action: action @ Action::Open, .. } = &mut decision {
        let mut opened = Box::new(lifecycle::opened(&snapshot, &runtime.rng.token(6)));
        class.class.iter().for_each(|class| mcm_core::class::note_on(&mut opened, class));
        *action = Action::Update(opened);
    }
    let is_idle = matches!(decision, Decision::Idle(_));
    let interest = match &pool {
        None => Interest::None,
        Some(_) if observed.error().is_none() && lifecycle::awaits_repair(&snapshot) => Interest::Repair,
        Some(_) if is_idle => Interest::Outage,
        Some(_) => Interest::Undecided,
    };
    controller.enqueue_for_pool(repairs.note(&machine, interest));
    if let Some(subscription) = tracked.subscription.as_ref().filter(|_| !lifecycle::is_paced(&snapshot)) {
        subscription.pods.hurry();
    }
    let token_expiry = lifecycle::token_expiry(&snapshot);
    if is_idle && !lifecycle::needs_watch(&snapshot) {
        tracked.subscription = None;
        tracked.state.attempts = Default::default();
    }
    if is_idle && !matches!(turn, Turn::Waiting(_)) && !tracked.state.is_calling() {
        tracked.ticket = None;
        tracked.state.dequeue(now);
    }
    let (node, subscription) = (links.own_node().cloned(), tracked.subscription.clone());
    (decision, Basis { machine: Arc::clone(&machine), node, node_name, class, subscription, token_expiry })
}
