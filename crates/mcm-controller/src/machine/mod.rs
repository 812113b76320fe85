//! The Machine controller: observe, ask `mcm_core` for a step, carry it out, and again until it rests.

mod calls;
mod execute;
pub(crate) mod pods;
mod token;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mcm_api::{
    Machine, Metadata, Phase,
    keys::label::{MACHINE_NAME, SCALE_UP_DISABLED},
};
use mcm_core::{
    machine::{self, Action, Chore, Memory, Pool, Seen, Source, Step, Trouble, TroubleKind, Watch},
    view::Node,
};
use parking_lot::Mutex;
use tracing::warn;

use crate::{
    classes::ClassView,
    cluster::Term,
    context::Context,
    fleet, index,
    metrics::Metrics,
    queue::Queue,
    retry::Policy,
    workload::{PACED, Subscription},
};

/// A pass that does one chore more often than this is going round in circles.
const MOST_REPEATS: usize = 8;
const PAUSE_AFTER_CIRCLES: Duration = Duration::from_mins(1);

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
    /// The Machines that wait for a repair, whose fate depends on their siblings.
    unhealthy: Mutex<BTreeSet<String>>,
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
            unhealthy: Mutex::default(),
            deleting: Mutex::default(),
            repair: Default::default(),
        }
    }

    pub async fn run(&self, context: &Arc<Context>) {
        self.queue.run(context.config.workers, |name| Box::pin(reconcile(context, name))).await;
    }

    /// Keeps track of the Machines that are unhealthy or being deleted.
    pub fn note_change(&self, old: Option<&Machine>, new: Option<&Machine>) {
        let [was_deleting, is_deleting] = [old, new].map(|it| usize::from(it.is_some_and(Machine::is_deleting)));
        let mut deleting = self.deleting.lock();
        *deleting = (*deleting + is_deleting).saturating_sub(was_deleting);

        let unhealthy = new.filter(|machine| matches!(machine.phase(), Phase::Unknown | Phase::InPlaceUpdateFailed));
        let mut names = self.unhealthy.lock();
        if let Some(machine) = old {
            names.remove(machine.name());
        }
        names.extend(unhealthy.map(|machine| machine.name().to_owned()));
    }

    /// Wakes the unhealthy Machines that have this index entry, a moment later so that an outage is judged as one.
    pub fn wake_unhealthy(&self, context: &Context, siblings: Term) {
        for name in self.unhealthy.lock().iter() {
            if context.machines.get(name).is_some_and(|machine| index::of_machine(&machine).contains(&siblings)) {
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
        chore: Chore,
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
    let mut repeats = BTreeMap::<Chore, usize>::new();
    let mut uid = None;
    loop {
        let Some(machine) = context.machines.get(&name) else {
            state.tracked.lock().remove(&name);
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
        let Some(chore) = action.chore() else {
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
        match pass.execute(action, &basis).await {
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

    let node_name =
        machine::node_name(&machine, &tracked.memory).map(String::from).or_else(|| labelled_node(context, &machine));
    let node = node_name.as_ref().and_then(|name| context.nodes.get(name));
    tracked.subscription.take_if(|subscription| Some(&subscription.node) != node_name.as_ref());
    let watch = tracked.subscription.as_ref().map_or(Watch::Off, |subscription| subscription.watch(&machine));
    if let Watch::On(workload) = &watch {
        tracked.memory.attempts.retain(&workload.pods, now);
    }
    let taint_trouble = node_name.as_ref().and_then(|name| context.taints.trouble(name));
    let no_capacity = BTreeMap::new();
    let seen = Seen {
        machine: &machine,
        class: &class.usability,
        virtual_capacity: class
            .class
            .as_ref()
            .map(|it| it.node_template.as_ref().map_or(&no_capacity, |shape| &shape.virtual_capacity)),
        named_node: node.as_deref(),
        same_vm: &|machine_id, node_id| context.cloud.same_vm(machine_id, node_id),
        pool: &|| pool(context, &machine),
        watch: &watch,
        drains_take_turns: *context.machine_state.deleting.lock() > PACED,
        taint_trouble: taint_trouble.as_deref(),
        sight: &context.sight.lock(),
        memory: &tracked.memory,
        fresh,
        settings: &context.config.settings,
        now,
    };
    let step = match machine::decide(&seen) {
        Step::Do(Action::Open) => {
            Step::Do(Action::Update(Box::new(machine::opened(&seen, &context.seams.dice.token(6)))))
        }
        step => step,
    };
    if let Some(subscription) = tracked.subscription.as_ref().filter(|_| !machine::is_paced(&seen)) {
        subscription.pods.hurry();
    }
    let token_expiry = machine::token_expiry(&seen);
    if matches!(step, Step::Rest(_)) && !machine::needs_watch(&seen) {
        tracked.subscription = None;
        tracked.memory.attempts = Default::default();
    }
    let subscription = tracked.subscription.clone();
    (step, Basis { machine: Arc::clone(&machine), node, node_name, class, subscription, token_expiry })
}

/// The Node of a Machine that has a VM and has lost its node label.
fn labelled_node(context: &Context, machine: &Machine) -> Option<String> {
    machine.provider_id().filter(|_| !matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff))?;
    let nodes = context.nodes.read();
    nodes.all().find(|node| node.label(MACHINE_NAME) == Some(machine.name())).map(|node| node.name().to_owned())
}

fn pool(context: &Context, machine: &Arc<Machine>) -> Pool {
    let machines =
        index::siblings(machine).map_or_else(|| vec![Arc::clone(machine)], |siblings| context.machines.with(siblings));
    let set = machine.controller().and_then(|owner| context.sets.get(&owner.name).filter(|set| set.id() == owner.uid));
    let is_short = set.is_some_and(|set| {
        let lacks = |machines: &[Arc<Machine>], wanted: i32| {
            usize::try_from(wanted).is_ok_and(|wanted| machines.iter().filter(|it| !it.is_deleting()).count() < wanted)
        };
        match set.label(SCALE_UP_DISABLED) {
            None => !set.is_deleting() && lacks(&context.machines.with((index::OWNER, set.id())), set.spec.replicas),
            // In an in-place update, the new set makes up for the losses of the old.
            Some(_) => fleet::deployment_of(context, &set).is_some_and(|deployment| {
                let sets = context.sets.with((index::OWNER, deployment.id()));
                let all: Vec<_> = sets.iter().flat_map(|set| context.machines.with((index::OWNER, set.id()))).collect();
                !deployment.spec.paused && lacks(&all, deployment.spec.replicas)
            }),
        }
    });
    Pool { machines, is_short }
}
