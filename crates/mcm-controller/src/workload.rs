//! What runs on a node, watched only while somebody needs it.
//!
//! Pods are watched per node. Budgets and VolumeAttachments cannot be selected by node, so all drains share one watch of
//! each, which ends a while after the last drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use mcm_api::{Machine, Metadata, keys::annotation::DRAIN_RECORD};
use mcm_core::{
    drain::{Record, Workload},
    lifecycle::Watch,
    view::{Attachment, Budget, Pod},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};

use crate::{
    cluster::{Health, Kind, Pace, Scope, Store},
    context::{Context, listener},
    index,
};

/// How many requests about pods may be in flight.
const POD_REQUESTS: usize = 32;
/// How many new pod watches may queue for their first list among those requests. So drains start no faster than
/// earlier ones get their evictions through, and the number of open watches stays small.
const STARTING: usize = 2;
/// How many orderly drains move their pods at a time, and for how long one may keep the next from starting. So a mass
/// deletion goes no faster than the kubelets stop pods, and holds few pods in memory.
pub(crate) const PACED: usize = 16;
const LONGEST_PLACE: Duration = Duration::from_secs(4);
/// A request that takes longer lets the next one start, so that a slow webhook holds up only its own pods.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// For how long the news about a node's pods is gathered, so that its drain is not decided anew for each.
pub(crate) const GATHER: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_mins(1);

/// A store, and the watch that feeds it for as long as this lives.
pub(crate) struct Feed<K> {
    pub store: Arc<Store<K>>,
    task: AbortHandle,
    hurry: Arc<Notify>,
}

impl<K> Drop for Feed<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<K: Kind> Feed<K> {
    /// Starts when it has a place among the paced drains, or is told to hurry. `on_health` is called when the first list
    /// is in, and when the watch fails or recovers.
    fn start(context: &Arc<Context>, store: Store<K>, on_health: impl Fn(&Context) + Send + 'static) -> Self {
        let (store, owner) = (Arc::new(store), Arc::clone(context));
        let (watched, mut health) = (Arc::clone(&store), store.health());
        let hurry = Arc::new(Notify::new());
        let hurried = Arc::clone(&hurry);
        let (task, handle) = abortable(async move {
            let context = &*owner;
            let place = tokio::select! {
                biased;
                () = hurried.notified() => None,
                place = context.workloads.places.acquire() => place.ok(),
            };
            let keep_place = async {
                if let Some(_place) = place {
                    let _ = timeout(LONGEST_PLACE, hurried.notified()).await;
                }
            };
            let follow = async {
                let starting = context.workloads.starting.acquire().await;
                let turn = (starting, context.workloads.pod_requests.acquire().await);
                let pace = Pace { lifetime: Duration::from_secs(290), relist: context.config.relist_period };
                Box::pin(watched.follow(pace, &context.seams.dice, turn)).await;
            };
            let report = async move {
                while health.changed().await.is_ok() {
                    on_health(context);
                }
            };
            futures::join!(keep_place, follow, report);
        });
        context.spawn(task.map(drop));
        Self { store, task: handle, hurry }
    }

    /// Takes it out of the pacing: it no longer waits for a place, and keeps none.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    pub fn health(&self) -> Health {
        self.store.health().borrow().clone()
    }
}

pub(crate) struct Guards {
    pub budgets: Feed<Budget>,
    pub attachments: Feed<Attachment>,
}

/// Keeps the watches for one node's drain open.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub node: String,
    pub pods: Arc<Feed<Pod>>,
    pub guards: Arc<Guards>,
}

pub(crate) struct Workloads {
    pods: Mutex<BTreeMap<String, Weak<Feed<Pod>>>>,
    /// With whether a drain has asked for them since the last check.
    guards: Mutex<Option<(Arc<Guards>, bool)>>,
    places: Semaphore,
    starting: Semaphore,
    pod_requests: Semaphore,
}

impl Default for Workloads {
    fn default() -> Self {
        Self {
            pods: Mutex::default(),
            guards: Mutex::default(),
            places: Semaphore::new(PACED),
            starting: Semaphore::new(STARTING),
            pod_requests: Semaphore::new(POD_REQUESTS),
        }
    }
}

impl Workloads {
    /// Runs a request about a pod once there is room for it.
    pub async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let turn = self.pod_requests.acquire().await;
        let mut request = std::pin::pin!(request);
        let prompt = timeout(LONGEST_TURN, &mut request).await;
        drop(turn);
        match prompt {
            Ok(answer) => answer,
            Err(_) => request.await,
        }
    }

    pub fn pods(&self, context: &Arc<Context>, node: &str) -> Arc<Feed<Pod>> {
        let mut feeds = self.pods.lock();
        feeds.get(node).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (one, other) = (node.to_owned(), node.to_owned());
            let on_change = listener(&Arc::downgrade(context), move |context, _, new| pod_changed(context, &one, new));
            let store = Store::new(&context.seams.target, Scope::Node(node.into()), index::none, on_change);
            let feed = Arc::new(Feed::start(context, store, move |context| wake(context, &other)));
            feeds.insert(node.into(), Arc::downgrade(&feed));
            feed
        })
    }

    pub fn subscribe(&self, context: &Arc<Context>, node: &str) -> Subscription {
        let start = || {
            let (this, target) = (&Arc::downgrade(context), &context.seams.target);
            let budgets = Store::new(target, Scope::Cluster, index::of_budget, listener(this, budget_changed));
            let attachments =
                Store::new(target, Scope::Cluster, index::of_attachment, listener(this, attachment_changed));
            let wake_all =
                |context: &Context| context.workloads.watched().iter().for_each(|(node, _)| wake(context, node));
            let (budgets, attachments) =
                (Feed::start(context, budgets, wake_all), Feed::start(context, attachments, wake_all));
            budgets.hurry();
            attachments.hurry();
            Arc::new(Guards { budgets, attachments })
        };
        let mut slot = self.guards.lock();
        let guards = slot.take().map_or_else(start, |(guards, _)| guards);
        *slot = Some((Arc::clone(&guards), true));
        Subscription { node: node.into(), pods: self.pods(context, node), guards }
    }

    /// The nodes whose pods are watched.
    pub fn watched(&self) -> Vec<(String, Arc<Feed<Pod>>)> {
        self.pods.lock().iter().filter_map(|(node, feed)| Some((node.clone(), feed.upgrade()?))).collect()
    }

    /// Ends the shared watches once they are idle.
    pub async fn run(&self) {
        loop {
            sleep(LINGER).await;
            self.pods.lock().retain(|_, feed| feed.strong_count() > 0);
            self.guards
                .lock()
                .take_if(|(guards, was_asked_for)| !std::mem::take(was_asked_for) && Arc::strong_count(guards) == 1);
        }
    }
}

impl Subscription {
    /// What a decision gets to see. A drain goes on without budgets or VolumeAttachments that it may not read: the
    /// eviction API enforces the former anyway, and the Node's status also lists the latter.
    pub fn watch(&self, machine: &Machine) -> Watch {
        let Guards { budgets, attachments } = &*self.guards;
        for (health, is_essential) in
            [(self.pods.health(), true), (attachments.health(), false), (budgets.health(), false)]
        {
            match health.failure {
                Some((error, _)) if error.is_lasting() && !is_essential => {}
                Some((error, _)) if error.is_lasting() || !health.is_synced => return Watch::Failed(error.trouble()),
                _ if !health.is_synced => return Watch::Starting,
                _ => {}
            }
        }
        let pods = self.pods.store.all();
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.namespace_name()).collect();
        let budgets =
            namespaces.into_iter().flat_map(|namespace| budgets.store.with((index::NAMESPACE, namespace))).collect();
        let leaving = Record::of(machine).departures.into_iter().flat_map(|departure| departure.volumes);
        let elsewhere = leaving
            .flat_map(|volume| attachments.store.with((index::VOLUME, &volume.name)))
            .filter(|it| it.node() != self.node);
        let attachments = attachments.store.with((index::NODE, &self.node)).into_iter().chain(elsewhere).collect();
        Watch::On(Workload { pods, budgets, attachments })
    }
}

fn pod_changed(context: &Context, node: &str, new: Option<&Pod>) {
    let is_empty = || {
        let feed = context.workloads.pods.lock().get(node).and_then(Weak::upgrade);
        feed.is_none_or(|feed| feed.store.read().all().all(|pod| pod.stays()))
    };
    wake_after(context, node, (new.is_some() || !is_empty()).then_some(GATHER));
}

fn wake(context: &Context, node: &str) {
    wake_after(context, node, None);
}

/// Taint eviction is woken at once in any case.
fn wake_after(context: &Context, node: &str, delay: Option<Duration>) {
    let (on, queue) = (context.config.controllers, &context.machine_state.queue);
    for machine in context.machines.with((index::NODE, node)).iter().filter(|_| on.machine) {
        match delay {
            Some(delay) => queue.wake_after(machine.name(), delay),
            None => queue.resume(machine.name()),
        }
    }
    if on.taint_eviction {
        context.taints.queue.wake(node);
    }
}

fn budget_changed(context: &Context, old: Option<&Budget>, new: Option<&Budget>) {
    for (node, feed) in context.workloads.watched() {
        let is_touched =
            feed.store.read().all().any(|pod| old.into_iter().chain(new).any(|budget| budget.selects(pod)));
        if is_touched {
            wake(context, &node);
        }
    }
}

fn attachment_changed(context: &Context, old: Option<&Attachment>, new: Option<&Attachment>) {
    let Some(attachment) = new.or(old) else { return };
    let follows_it = |machine: &Machine| {
        machine
            .annotation(DRAIN_RECORD)
            .zip(attachment.volume())
            .is_some_and(|(record, volume)| record.contains(volume))
    };
    for (node, _) in context.workloads.watched() {
        if node == attachment.node()
            || context.machines.with((index::NODE, &node)).iter().any(|machine| follows_it(machine))
        {
            wake(context, &node);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_requests_hold_up_others_for_one_turn_only() {
        let (workloads, began) = (Workloads::default(), Instant::now());
        let slow = (0..POD_REQUESTS).map(|_| workloads.in_turn(sleep(Duration::from_secs(15))));
        let mut slow: futures::stream::FuturesUnordered<_> = slow.collect();
        assert!(futures::poll!(futures::StreamExt::next(&mut slow)).is_pending());
        let (_, waited) = futures::join!(futures::StreamExt::count(slow), workloads.in_turn(async { began.elapsed() }));
        assert_eq!(waited, LONGEST_TURN);
    }
}
