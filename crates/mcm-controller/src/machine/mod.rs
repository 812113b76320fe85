//! The Machine controller: observe, ask `mcm_core` for a step, carry it out, and again until it rests.

mod calls;
mod execute;
pub(crate) mod lookup;
pub(crate) mod pods;
mod token;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mcm_api::{Machine, Metadata};
use mcm_core::{
    lifecycle::{self, Action, Memory, RetryKey, Snapshot, Source, Step, Trouble, TroubleKind, Watch},
    view::Node,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::{
    classes::ClassView,
    context::Context,
    metrics::Metrics,
    queue::Queue,
    retry::Policy,
    workload::{PACED, Subscription},
};

/// A pass that does one chore more often than this is going round in circles.
const MOST_REPEATS: usize = 8;
const PAUSE_AFTER_CIRCLES: Duration = Duration::from_mins(1);
/// After a write that took longer, as behind a slow webhook, what was read before it is no longer fresh.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// What is kept for one Machine between passes.
struct Tracked {
    uid: String,
    memory: Memory,
    subscription: Option<Subscription>,
    /// Changes with the spec, the class and its Secrets. Such a change ends every backoff.
    inputs: String,
}

pub(crate) struct Machines {
    pub queue: Queue,
    tracked: Mutex<BTreeMap<String, Box<Tracked>>>,
    /// The Machines whose fate depends on their pool.
    waiting_on_pool: Mutex<BTreeSet<String>>,
    /// How many Machines are being deleted.
    deleting: Mutex<usize>,
    /// Held from the fresh read of a pool until a Machine of it has been given up.
    repair: tokio::sync::Mutex<()>,
}

/// The objects that one step was decided on. Its write is conditional on their versions.
struct Basis {
    machine: Arc<Machine>,
    node: Option<Arc<Node>>,
    node_name: Option<String>,
    class: ClassView,
    subscription: Option<Subscription>,
    token_expiry: jiff::Timestamp,
}

/// One pass over one Machine.
struct Pass<'a> {
    context: &'a Arc<Context>,
    fresh: Vec<Source>,
    repair_turn: Option<tokio::sync::MutexGuard<'a, ()>>,
}

impl Machines {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            queue: Queue::new(metrics.queue("machine")),
            tracked: Mutex::default(),
            waiting_on_pool: Mutex::default(),
            deleting: Mutex::default(),
            repair: Default::default(),
        }
    }

    pub async fn run(&self, context: &Arc<Context>) {
        self.queue.run(context.config.workers, |name| Box::pin(reconcile(context, name))).await;
    }

    /// Keeps track of the Machines that are being deleted.
    pub fn note_change(&self, old: Option<&Machine>, new: Option<&Machine>) {
        let [was_deleting, is_deleting] = [old, new].map(|it| usize::from(it.is_some_and(Machine::is_deleting)));
        let mut deleting = self.deleting.lock();
        *deleting = (*deleting + is_deleting).saturating_sub(was_deleting);
    }

    /// Wakes the Machines that wait on a pool and are concerned, a moment later so that an outage is judged as one.
    pub fn wake_waiting(&self, context: &Context, is_concerned: impl Fn(&Machine) -> bool) {
        for name in self.waiting_on_pool.lock().iter() {
            if context.machines.get(name).is_some_and(|machine| is_concerned(&machine)) {
                self.queue.wake_after(name, Duration::from_millis(200));
            }
        }
    }

    /// The Machine's blockers, even where its CRD does not keep them.
    pub fn blockers(&self, machine: &Machine) -> Vec<mcm_api::BlockerStatus> {
        let remembered = || self.remember(machine, |memory| memory.blockers().to_vec()).unwrap_or_default();
        if machine.status.blockers.is_empty() { remembered() } else { machine.status.blockers.clone() }
    }

    /// Changes the memory of this very Machine, if it still exists.
    fn remember<T>(&self, machine: &Machine, change: impl FnOnce(&mut Memory) -> T) -> Option<T> {
        let mut tracked = self.tracked.lock();
        tracked.get_mut(machine.name()).filter(|it| it.uid == machine.id()).map(|it| change(&mut it.memory))
    }

    /// Logs, counts and remembers a failure.
    fn fail(
        &self,
        context: &Context,
        machine: &Machine,
        chore: RetryKey,
        trouble: Trouble,
        backoff: impl FnOnce(u32) -> Duration,
    ) {
        warn!(
            machine = machine.name(),
            code = trouble.code().map(String::from),
            error = trouble.message,
            "cannot {}",
            chore.task()
        );
        context.seams.metrics.failure(&self.queue);
        self.remember(machine, |memory| memory.fail(chore, trouble, context.now(), backoff));
    }
}

async fn reconcile(context: &Arc<Context>, name: String) -> Option<Duration> {
    let state = &context.machine_state;
    let mut pass = Pass { context, fresh: Vec::new(), repair_turn: None };
    let mut repeats = BTreeMap::<RetryKey, usize>::new();
    let mut uid = None;
    loop {
        let Some(machine) = context.machines.get(&name) else {
            state.tracked.lock().remove(&name);
            state.waiting_on_pool.lock().remove(&name);
            return None;
        };
        // What was read for one Machine says nothing about another of the same name.
        if *uid.get_or_insert_with(|| machine.id().to_owned()) != machine.id() {
            return Some(Duration::ZERO);
        }
        let (action, basis) = match decide(context, machine, &pass.fresh) {
            (Step::Rest(wake), _) => return context.until(wake),
            (Step::Do(action), basis) => (action, basis),
        };
        let Some(chore) = action.retry_key() else {
            pass.start(action, basis);
            continue;
        };
        let repeated = repeats.entry(chore).or_default();
        *repeated += 1;
        if *repeated > MOST_REPEATS {
            let message = "the object keeps changing, or something undoes each write".into();
            state.fail(context, &basis.machine, chore, Trouble { message, kind: TroubleKind::Passing }, |_| {
                PAUSE_AFTER_CIRCLES
            });
            continue;
        }
        let (began, is_read) = (Instant::now(), matches!(action, Action::Reread(_) | Action::ReadLease));
        let result = pass.execute(action, &basis).await;
        if !is_read && began.elapsed() > STALE_AFTER {
            pass.fresh.retain(|source| *source == Source::Machine);
        }
        match result {
            Ok(()) => drop(state.remember(&basis.machine, |memory| memory.succeed(chore))),
            // The cache has learnt what changed, so the next decision will differ.
            Err(error) if error.is_outdated() && *repeated < MOST_REPEATS => {}
            Err(error) => {
                let backoff = |failures| Policy::REQUEST.delay(failures, &context.seams.dice).max(error.retry_after());
                state.fail(context, &basis.machine, chore, error.trouble(), backoff);
                // The wait for an answer was long enough for anything to have changed.
                (pass.fresh, pass.repair_turn) = (Vec::new(), None);
                if *repeated > 1 {
                    return Some(Duration::ZERO);
                }
            }
        }
    }
}

fn decide(context: &Context, machine: Arc<Machine>, fresh: &[Source]) -> (Step, Basis) {
    let now = context.now();
    let class = context.class_state.view(context, &machine.spec.class.name);
    let mut all = context.machine_state.tracked.lock();
    let new = || {
        Box::new(Tracked {
            uid: machine.id().into(),
            memory: Memory::new(&machine, now),
            subscription: None,
            inputs: String::new(),
        })
    };
    let tracked = all.entry(machine.name().into()).or_insert_with(new);
    if tracked.uid != machine.id() {
        *tracked = new();
    }
    let inputs = format!("{:?} {}", machine.metadata.generation, class.version);
    if std::mem::replace(&mut tracked.inputs, inputs) != tracked.inputs {
        tracked.memory.retry_now(now);
    }

    let same_vm = &|machine_id: &str, node_id: &str| context.cloud.same_vm(machine_id, node_id);
    let node = lifecycle::find_node(&machine, &tracked.memory, context, same_vm);
    let node_name =
        node.as_deref().map(Node::name).or(lifecycle::node_name(&machine, &tracked.memory)).map(String::from);
    tracked.subscription.take_if(|subscription| Some(&subscription.node) != node_name.as_ref());
    let watch = tracked.subscription.as_ref().map_or(Watch::Off, |subscription| subscription.watch(&machine));
    if let Watch::On(workload) = &watch {
        tracked.memory.attempts.retain(&workload.pods, now);
    }
    let taint_trouble = node_name.as_ref().and_then(|name| context.taints.trouble(name));
    let no_capacity = BTreeMap::new();
    let (namesakes, pool) = (lookup::namesakes(context, &machine), || lookup::pool(context, &machine));
    let sight = context.sight.lock();
    let mut seen = Snapshot::new(&machine, &class.usability, &tracked.memory, &sight, &context.config.settings, now);
    seen.virtual_capacity =
        class.class.as_ref().map(|it| it.node_template.as_ref().map_or(&no_capacity, |shape| &shape.virtual_capacity));
    seen.named_node = node.as_deref();
    seen.namesakes = &namesakes;
    seen.same_vm = same_vm;
    seen.pool = &pool;
    seen.watch = &watch;
    seen.drains_take_turns = *context.machine_state.deleting.lock() > PACED;
    seen.taint_trouble = taint_trouble.as_deref();
    seen.fresh = fresh;
    let mut waiting_on_pool = context.machine_state.waiting_on_pool.lock();
    match lifecycle::depends_on_pool(&seen) {
        true => waiting_on_pool.insert(machine.name().into()),
        false => waiting_on_pool.remove(machine.name()),
    };
    let step = match lifecycle::decide(&seen) {
        Step::Do(Action::Open) => {
            Step::Do(Action::Update(Box::new(lifecycle::opened(&seen, &context.seams.dice.token(6)))))
        }
        step => step,
    };
    if let Some(subscription) = tracked.subscription.as_ref().filter(|_| !lifecycle::is_paced(&seen)) {
        subscription.pods.hurry();
    }
    let token_expiry = lifecycle::token_expiry(&seen);
    if matches!(step, Step::Rest(_)) && !lifecycle::needs_watch(&seen) {
        tracked.subscription = None;
        tracked.memory.attempts = Default::default();
    }
    let subscription = tracked.subscription.clone();
    (step, Basis { machine: Arc::clone(&machine), node, node_name, class, subscription, token_expiry })
}
