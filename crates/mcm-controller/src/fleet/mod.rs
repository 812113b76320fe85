//! The controllers of sets, deployments and overshoot. They work pool by pool, as `mcm_core` plans.

mod execute;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata};
use mcm_core::{
    fleet::{self, Action, Member, Memory, RetryKey, Seen, Step, Work},
    ownership,
    settings::Settings,
    unreadable,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::{cluster::Error, context::Context, index, metrics::Metrics, queue::Queue, retry::Policy};

const DEPLOYMENT: &str = "MachineDeployment/";
const SET: &str = "MachineSet/";
/// After so many steps of one kind, a pass reports its status and lets other pools have their turn.
const MOST_REPEATS: usize = 12;
/// For how long changes are gathered before a pass.
const GATHER: Duration = Duration::from_millis(20);
const GATHER_PER_MACHINE: Duration = Duration::from_millis(4);

/// What is kept for one pool between passes.
#[derive(Default)]
struct Tracked {
    memory: Memory,
    /// The root's UID and generation. A new generation ends every backoff.
    root: (String, Option<i64>),
    /// By set: names of Machines whose create got no answer. The next create uses them again, so that none is doubled.
    unanswered: BTreeMap<String, Vec<String>>,
    /// A pass costs in proportion to its pool, so after one, a large pool gathers changes for longer.
    gathers_until: Option<Instant>,
    /// How many passes in a row did not come to an end.
    restless: u32,
}

pub(crate) struct Pools {
    pub queue: Queue,
    tracked: Mutex<BTreeMap<String, Tracked>>,
    /// The sets, by UID, that a pass is working on. A set that changes hands must not be in two at once.
    busy: Mutex<BTreeSet<String>>,
}

/// A pool as the caches hold it.
struct Pool {
    deployment: Option<Arc<MachineDeployment>>,
    members: Vec<Member>,
}

/// One pass over one pool.
struct Pass<'a> {
    context: &'a Context,
    key: &'a str,
    is_fresh: bool,
    done: BTreeSet<Work>,
    has_failed: bool,
    held: BTreeSet<String>,
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.context.pools.busy.lock().retain(|uid| !self.held.contains(uid));
    }
}

impl Pools {
    pub fn new(metrics: &Metrics) -> Self {
        Self { queue: Queue::new(metrics.queue("pool")), tracked: Mutex::default(), busy: Mutex::default() }
    }

    pub async fn run(&self, context: &Context) {
        if !*context.seams.leads_pools.borrow() {
            let _ = context.seams.leads_pools.clone().wait_for(|leads| *leads).await;
            catch_up(context).await;
        }
        self.queue.run(context.config.workers.min(10), |key| Box::pin(reconcile(context, key))).await;
    }

    /// A class was edited, which may be the cure for Machines that kept failing.
    pub fn retry_class(&self, context: &Context, class: &str) {
        for set in context.sets.all().iter().filter(|set| set.spec.template.spec.class.name == class) {
            let key = key_of(context, set);
            if self.tracked.lock().get_mut(&key).map(|tracked| tracked.memory.retry_now(context.now())).is_some() {
                self.queue.wake(&key);
            }
        }
    }

    fn wake_soon(&self, key: &str) {
        let until = self.tracked.lock().get(key).and_then(|tracked| tracked.gathers_until);
        self.queue.wake_after(key, GATHER + until.map_or(Duration::ZERO, |until| until - Instant::now()));
    }
}

/// Makes sure that the caches hold all that the last manager did.
async fn catch_up(context: &Context) {
    let mut failures = 0;
    while let Err(error) =
        futures::try_join!(context.deployments.relist(), context.sets.relist(), context.machines.relist())
    {
        warn!(%error, "cannot read the pools afresh; retrying");
        failures += 1;
        sleep(Policy::WATCH.delay(failures, &context.seams.dice)).await;
    }
}

pub(crate) fn deployment_of(context: &Context, set: &MachineSet) -> Option<Arc<MachineDeployment>> {
    let owner = set.controller()?;
    context.deployments.get(&owner.name).filter(|deployment| deployment.id() == owner.uid)
}

fn key_of(context: &Context, set: &MachineSet) -> String {
    deployment_of(context, set)
        .map_or_else(|| format!("{SET}{}", set.name()), |it| format!("{DEPLOYMENT}{}", it.name()))
}

pub(crate) fn wake_for_machine(context: &Context, machine: &Machine) {
    let sets = match machine.controller() {
        Some(owner) => context.sets.get(&owner.name).into_iter().collect(),
        None => context.sets.all(),
    };
    sets.iter().for_each(|set| context.pools.wake_soon(&key_of(context, set)));
}

pub(crate) fn wake_for_set(context: &Context, set: &MachineSet, is_edit: bool) {
    let pools = &context.pools;
    let key = key_of(context, set);
    if is_edit {
        pools.queue.wake(&key)
    } else {
        pools.wake_soon(&key)
    }
    if set.controller().is_none() && is_edit {
        context.deployments.all().iter().for_each(|it| pools.queue.wake(&format!("{DEPLOYMENT}{}", it.name())));
    }
}

pub(crate) fn wake_for_deployment(context: &Context, deployment: &MachineDeployment, is_edit: bool) {
    let (pools, key) = (&context.pools, format!("{DEPLOYMENT}{}", deployment.name()));
    if is_edit {
        pools.queue.wake(&key)
    } else {
        pools.wake_soon(&key)
    }
    // Its sets stand alone from the moment that it is gone.
    if context.deployments.get(deployment.name()).is_none_or(|now| now.id() != deployment.id()) {
        context.sets.with((index::OWNER, deployment.id())).iter().for_each(|set| wake_for_set(context, set, true));
    }
}

impl Pool {
    fn find(context: &Context, key: &str) -> Option<Self> {
        let (deployment, sets) = match key.strip_prefix(DEPLOYMENT) {
            Some(name) => context
                .deployments
                .get(name)
                .map(|it| (Some(Arc::clone(&it)), context.sets.with((index::OWNER, it.id()))))?,
            None => (
                None,
                vec![context.sets.get(key.strip_prefix(SET)?).filter(|set| deployment_of(context, set).is_none())?],
            ),
        };
        let member = |set: Arc<MachineSet>| Member { machines: context.machines.with((index::OWNER, set.id())), set };
        Some(Self { deployment, members: sets.into_iter().map(member).collect() })
    }

    fn root(&self) -> (String, Option<i64>) {
        let meta = self.deployment.as_ref().map(|it| &it.metadata).or(self.members.first().map(|it| &it.set.metadata));
        meta.map(|meta| (meta.uid.clone().unwrap_or_default(), meta.generation)).unwrap_or_default()
    }
}

async fn reconcile(context: &Context, key: String) -> Option<Duration> {
    let mut pass =
        Pass { context, key: &key, is_fresh: false, done: BTreeSet::new(), has_failed: false, held: BTreeSet::new() };
    let mut repeats = BTreeMap::<Work, usize>::new();
    let (mut has_more, mut is_restless) = (false, false);
    loop {
        let Some(pool) = Pool::find(context, &key) else {
            context.pools.tracked.lock().remove(&key);
            return None;
        };
        if !pass.hold(&pool) {
            return Some(Duration::from_millis(100));
        }
        let step = match pass.decide(&pool) {
            Ok(step) => step,
            Err(wake) => return pass.rest(&pool, context.until(wake), has_more, is_restless),
        };
        let repeated = repeats.entry(step.work.clone()).or_default();
        *repeated += 1;
        let is_last = *repeated >= MOST_REPEATS;
        // One batch of Machines per set is enough for a pass, so that its status keeps up with a large change.
        let is_full_batch = matches!(&step.action, Action::CreateMachines(_, count) if *count >= fleet::BATCH);
        if is_last || is_full_batch {
            pass.done.insert(step.work.clone());
            has_more = true;
            is_restless |= is_last && !matches!(step.work, Work::Delete(_) | Work::Create(_));
        }
        pass.take(step, &pool).await;
    }
}

impl Pass<'_> {
    fn remember<T>(&self, change: impl FnOnce(&mut Tracked) -> T) -> T {
        change(self.context.pools.tracked.lock().entry(self.key.into()).or_default())
    }

    /// Takes the pool's sets for this pass, unless another still has one.
    fn hold(&mut self, pool: &Pool) -> bool {
        let mut busy = self.context.pools.busy.lock();
        let mut uids = pool.members.iter().map(|member| member.set.id());
        uids.all(|uid| self.held.contains(uid) || busy.insert(uid.into()) && self.held.insert(uid.into()))
    }

    fn decide(&self, pool: &Pool) -> Result<Step, mcm_core::time::Wake> {
        let (context, now) = (self.context, self.context.now());
        let other_sets: Vec<_> = context
            .sets
            .all()
            .into_iter()
            .filter(|set| pool.members.iter().all(|it| it.set.id() != set.id()))
            .collect();
        let node_of = |machine: &Machine| {
            let same_vm = &|one: &str, other: &str| context.cloud.same_vm(one, other);
            let node = context.nodes.get(machine.node_name()?).filter(|node| unreadable::problem(&**node).is_none())?;
            ownership::is_node_of(&node, Some(machine.provider_id()?), same_vm).then_some(node)
        };
        let sees_nodes = context.config.settings.has_target && context.sight.lock().lost_at().is_none();
        let by_default = || pool.deployment.as_deref().is_none_or(fleet::honors_min_ready_by_default);
        let honors_min_ready = context.config.honors_min_ready.unwrap_or_else(by_default);
        let settings = &Settings { honors_min_ready, ..context.config.settings.clone() };
        let strays = context.machines.with((index::OWNER, ""));
        self.remember(|tracked| {
            let root = pool.root();
            if tracked.root.0 != root.0 {
                *tracked = Tracked::default();
            }
            if std::mem::replace(&mut tracked.root, root) != tracked.root {
                tracked.memory.retry_now(now);
            }
            let size: usize = pool.members.iter().map(|member| member.machines.len()).sum();
            tracked.gathers_until = Some(Instant::now() + GATHER_PER_MACHINE * size as u32);
            fleet::decide(&Seen {
                deployment: pool.deployment.as_ref(),
                members: &pool.members,
                other_sets: &other_sets,
                strays: &strays,
                sees_nodes,
                node_of: &node_of,
                memory: &tracked.memory,
                is_fresh: self.is_fresh,
                done: &self.done,
                duties: context.config.controllers.duties(),
                settings,
                now,
            })
        })
    }

    async fn take(&mut self, step: Step, pool: &Pool) {
        let (key, Step { action, work, notices, .. }) = (step.retry_key(), step);
        let context = self.context;
        match self.execute(action, pool).await {
            Ok(()) => {
                self.remember(|tracked| tracked.memory.step_succeeded(&key, context.now()));
                // In a busy pool, a status is out of date as soon as it is written. What changed it brings the next pass.
                if matches!(work, Work::Status(_)) {
                    self.done.insert(work.clone());
                }
                let set = work.set().and_then(|name| pool.members.iter().find(|member| member.set.name() == name));
                for notice in notices {
                    info!(pool = self.key, set = work.set(), reason = notice.reason, "{}", notice.message);
                    match (set, &pool.deployment) {
                        (Some(member), _) => context.events.tell(context, &*member.set, notice),
                        (None, Some(deployment)) => context.events.tell(context, &**deployment, notice),
                        (None, None) => {}
                    }
                }
            }
            Err(error) if error.is_outdated() && !matches!(work, Work::Create(_)) => {}
            Err(error) => self.fail(key, &error),
        }
    }

    fn fail(&mut self, key: RetryKey, error: &Error) {
        let context = self.context;
        warn!(pool = self.key, step = ?key, %error, "a step failed; retrying");
        context.seams.metrics.failure(&context.pools.queue);
        // The write may have taken effect, and the wait for its answer was long enough for anything else to change.
        (self.is_fresh, self.has_failed) = (false, true);
        let backoff = |failures| Policy::REQUEST.delay(failures, &context.seams.dice).max(error.retry_after());
        self.remember(|tracked| tracked.memory.step_failed(key, &error.to_string(), context.now(), backoff));
    }

    fn rest(&self, pool: &Pool, wake: Option<Duration>, has_more: bool, is_restless: bool) -> Option<Duration> {
        let context = self.context;
        self.remember(|tracked| {
            tracked.memory.rest(&pool.members, &self.done, &context.config.settings, context.now());
            tracked.unanswered.retain(|set, _| pool.members.iter().any(|member| member.set.name() == set));
            tracked.restless = if is_restless { tracked.restless + 1 } else { 0 };
            let again = match tracked.restless {
                0 => Duration::ZERO,
                passes => Policy::REQUEST.delay(passes, &context.seams.dice),
            };
            // Work that failed in this pass may be due again already.
            let retry = has_more.then_some(again).or(self.has_failed.then_some(Duration::from_millis(500)));
            wake.into_iter().chain(retry).min()
        })
    }
}
