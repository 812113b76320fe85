//! What runs on a node, watched only while somebody needs it.
//!
//! Pods are watched per node. Budgets and VolumeAttachments cannot be selected by node, so all drains share one watch of
//! each, which ends a while after the last drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::annotation::DRAIN_RECORD};
use mcm_core::{
    drain::{Record, Workload},
    kit::{Observed, ParseErrors},
    lifecycle::Watch,
    text::rfc3339,
    view::{Attachment, Pdb, Pod},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};

use super::{
    api::Api,
    cache::Kind,
    caches::Caches,
    change::Change,
    index,
    reservations::Reservations,
    store::{Health, Scope, Store},
    watch::Pace,
};
use crate::{
    runtime::{Listeners, Registration, Runtime, Source},
    telemetry::{Collect, Output},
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
pub(crate) struct Informer<K> {
    pub store: Arc<Store<K>>,
    task: AbortHandle,
    hurry: Arc<Notify>,
    _listener: Registration,
}

impl<K> Drop for Informer<K> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<K: Kind> Informer<K> {
    /// Starts when it has a place among the paced drains, or is told to hurry. `on_health` is called when the first list
    /// is in, and when the watch fails or recovers.
    fn start(
        watches: &Arc<PodWatches>,
        store: Store<K>,
        on_change: impl Fn(&PodWatches, &Change<K>) + Send + Sync + 'static,
        on_health: impl Fn(&PodWatches) + Send + 'static,
    ) -> Self {
        let (store, owner, weak) = (Arc::new(store), Arc::clone(watches), Arc::downgrade(watches));
        let _listener = store.listeners().add(move |change| weak.upgrade().iter().for_each(|it| on_change(it, change)));
        let (watched, mut health) = (Arc::clone(&store), store.health());
        let hurry = Arc::new(Notify::new());
        let hurried = Arc::clone(&hurry);
        let (task, handle) = abortable(async move {
            let watches = &*owner;
            let place = tokio::select! {
                biased;
                () = hurried.notified() => None,
                place = watches.places.acquire() => place.ok(),
            };
            let keep_place = async {
                if let Some(_place) = place {
                    let _ = timeout(LONGEST_PLACE, hurried.notified()).await;
                }
            };
            let follow = async {
                let starting = watches.starting.acquire().await;
                let turn = (starting, watches.pod_requests.acquire().await);
                let pace = Pace { lifetime: Duration::from_secs(290), relist: watches.relist_period };
                Box::pin(watched.follow(pace, &watches.runtime.rng, turn)).await;
            };
            let report = async move {
                while health.changed().await.is_ok() {
                    on_health(watches);
                }
            };
            futures::join!(keep_place, follow, report);
        });
        watches.runtime.spawn(task.map(drop));
        Self { store, task: handle, hurry, _listener }
    }

    /// Takes it out of the pacing: it no longer waits for a place, and keeps none.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    pub fn health(&self) -> Health {
        self.store.health().borrow().clone()
    }
}

pub(crate) struct DrainInformers {
    pub budgets: Informer<Pdb>,
    pub attachments: Informer<Attachment>,
    reservations: Reservations,
}

/// Keeps the watches for one node's drain open.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub node: String,
    pub pods: Arc<Informer<Pod>>,
    pub shared: Arc<DrainInformers>,
}

/// The room for one pod in a budget, until this is dropped.
pub(crate) struct Reservation {
    watches: Arc<PodWatches>,
    shared: Arc<DrainInformers>,
    namespace: String,
    uid: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.shared.reservations.release(&self.uid) {
            // Room that was not taken after all shows in no change of the budget.
            let budgets = self.shared.budgets.store.with((index::NAMESPACE, &self.namespace));
            let open = budgets.iter().filter_map(Observed::parsed).filter(|it| it.id() == self.uid && it.allowed > 0);
            open.for_each(|budget| self.watches.notify_guarded(|pod| budget.selects(pod), true));
        }
    }
}

/// Something has changed about what runs on a node.
pub(crate) struct WorkloadChange {
    pub node: String,
    /// Whether more of the kind is likely to follow, so that a drain should [gather](GATHER) it.
    pub is_routine: bool,
}

pub(crate) struct PodWatches {
    runtime: Runtime,
    target: Api,
    caches: Arc<Caches>,
    relist_period: Duration,
    listeners: Listeners<WorkloadChange>,
    pods: Mutex<BTreeMap<String, Weak<Informer<Pod>>>>,
    /// With whether a drain has asked for them since the last check.
    shared: Mutex<Option<(Arc<DrainInformers>, bool)>>,
    places: Semaphore,
    starting: Semaphore,
    pod_requests: Semaphore,
}

impl PodWatches {
    pub fn new(runtime: &Runtime, target: &Api, caches: &Arc<Caches>, relist_period: Duration) -> Self {
        let (runtime, target, caches) = (runtime.clone(), target.clone(), Arc::clone(caches));
        let (listeners, pods, shared) = Default::default();
        let [places, starting, pod_requests] = [PACED, STARTING, POD_REQUESTS].map(Semaphore::new);
        Self { runtime, target, caches, relist_period, listeners, pods, shared, places, starting, pod_requests }
    }

    /// Runs a request about a pod once there is room for it. The reservation ends with its turn, so that a slow webhook
    /// keeps no budget from other pods.
    pub async fn in_turn<T>(&self, reservation: Option<Reservation>, request: impl Future<Output = T>) -> T {
        in_turn(&self.pod_requests, reservation, request).await
    }

    /// Takes the room for one pod out of what the drains see of this budget.
    pub fn reserve(self: &Arc<Self>, subscription: &Subscription, namespace: &str, uid: &str) -> Reservation {
        subscription.shared.reservations.reserve(uid);
        let (watches, shared) = (Arc::clone(self), Arc::clone(&subscription.shared));
        Reservation { watches, shared, namespace: namespace.into(), uid: uid.into() }
    }

    pub fn pods(self: &Arc<Self>, node: &str) -> Arc<Informer<Pod>> {
        let mut informers = self.pods.lock();
        informers.get(node).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (one, other) = (node.to_owned(), node.to_owned());
            let store = Store::new(&self.target, Scope::Node(node.into()), index::none);
            let on_change = move |watches: &Self, change: &_| watches.pod_changed(&one, change);
            let informer =
                Arc::new(Informer::start(self, store, on_change, move |watches| watches.notify(&other, false)));
            informers.insert(node.into(), Arc::downgrade(&informer));
            informer
        })
    }

    pub fn subscribe(self: &Arc<Self>, node: &str) -> Subscription {
        let start = || {
            let notify_all =
                |watches: &Self| watches.watched().iter().for_each(|(node, _)| watches.notify(node, false));
            let budgets = Store::new(&self.target, Scope::Cluster, index::of_pdb);
            let budgets = Informer::start(self, budgets, Self::pdb_changed, notify_all);
            let attachments = Store::new(&self.target, Scope::Cluster, index::of_attachment);
            let attachments = Informer::start(self, attachments, Self::attachment_changed, notify_all);
            budgets.hurry();
            attachments.hurry();
            Arc::new(DrainInformers { budgets, attachments, reservations: Reservations::default() })
        };
        let mut slot = self.shared.lock();
        let shared = slot.take().map_or_else(start, |(shared, _)| shared);
        *slot = Some((Arc::clone(&shared), true));
        Subscription { node: node.into(), pods: self.pods(node), shared }
    }

    fn notify(&self, node: &str, is_routine: bool) {
        self.listeners.notify(&WorkloadChange { node: node.into(), is_routine });
    }

    fn pod_changed(&self, node: &str, change: &Change<Pod>) {
        let is_drained = || {
            let informer = self.pods.lock().get(node).and_then(Weak::upgrade);
            informer.is_none_or(|informer| informer.store.read().all().all(|pod| pod.or_empty().stays()))
        };
        self.notify(node, change.new.is_some() || !is_drained());
    }

    fn pdb_changed(&self, change: &Change<Pdb>) {
        // A budget changes several times for each pod that leaves. Only new room or a new spec is urgent.
        let versions = change.old.as_ref().zip(change.new.as_ref());
        let is_routine = versions
            .is_some_and(|(old, new)| new.allowed <= old.allowed && new.metadata.generation == old.metadata.generation);
        self.notify_guarded(|pod| change.versions().any(|pdb| pdb.selects(pod)), is_routine);
    }

    fn notify_guarded(&self, is_guarded: impl Fn(&Pod) -> bool, is_routine: bool) {
        let has_guarded = |pods: &Informer<Pod>| pods.store.read().all().any(|pod| is_guarded(&pod.or_empty()));
        self.watched().iter().filter(|(_, pods)| has_guarded(pods)).for_each(|(node, _)| self.notify(node, is_routine));
    }

    fn attachment_changed(&self, change: &Change<Attachment>) {
        let Some(attachment) = change.versions().last() else { return };
        let follows_it = |machine: &Observed<Machine>| {
            machine
                .annotation(DRAIN_RECORD)
                .zip(attachment.volume())
                .is_some_and(|(record, volume)| record.contains(volume))
        };
        for (node, _) in self.watched() {
            if node == attachment.node() || self.caches.machines.with((index::NODE, &node)).iter().any(follows_it) {
                self.notify(&node, false);
            }
        }
    }

    /// The nodes whose pods are watched.
    pub fn nodes(&self) -> Vec<String> {
        self.watched().into_iter().map(|(node, _)| node).collect()
    }

    fn watched(&self) -> Vec<(String, Arc<Informer<Pod>>)> {
        self.pods.lock().iter().filter_map(|(node, informer)| Some((node.clone(), informer.upgrade()?))).collect()
    }

    /// Ends the shared watches once they are idle.
    pub async fn run(&self) {
        loop {
            sleep(LINGER).await;
            self.pods.lock().retain(|_, informer| informer.strong_count() > 0);
            self.shared
                .lock()
                .take_if(|(shared, was_asked_for)| !std::mem::take(was_asked_for) && Arc::strong_count(shared) == 1);
        }
    }
}

impl Subscription {
    /// What a decision gets to see. A drain goes on without budgets or VolumeAttachments that it may not read: the
    /// eviction API enforces the former anyway, and the Node's status also lists the latter.
    pub fn watch(&self, machine: &Machine, errors: &mut ParseErrors) -> Watch {
        let DrainInformers { budgets, attachments, reservations } = &*self.shared;
        for (health, is_essential) in
            [(self.pods.health(), true), (attachments.health(), false), (budgets.health(), false)]
        {
            match health.failure {
                Some((error, _)) if error.is_lasting() && !is_essential => {}
                Some((error, _)) if error.is_lasting() || !health.is_synced => {
                    return Watch::Failed(error.to_operation_error());
                }
                _ if !health.is_synced => return Watch::Starting,
                _ => {}
            }
        }
        let pods: Vec<_> = self.pods.store.read().all().map(|pod| errors.note(pod)).collect();
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.namespace_name()).collect();
        let budgets = namespaces.into_iter().flat_map(|namespace| budgets.store.with((index::NAMESPACE, namespace)));
        let budgets = budgets.map(|pdb| reservations.subtract_from(errors.note(&pdb))).collect();
        let leaving = Record::of(machine).departures.into_iter().flat_map(|departure| departure.volumes);
        let elsewhere = leaving
            .flat_map(|volume| attachments.store.with((index::VOLUME, &volume.name)))
            .filter(|it| it.or_empty().node() != self.node);
        let attachments = attachments.store.with((index::NODE, &self.node)).into_iter().chain(elsewhere);
        Watch::On(Workload { pods, budgets, attachments: attachments.map(|it| it.or_empty()).collect() })
    }
}

impl Source<WorkloadChange> for PodWatches {
    fn listeners(&self) -> &Listeners<WorkloadChange> {
        &self.listeners
    }
}

impl Collect for PodWatches {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        out.gauge("mcm_pod_watches", "Nodes whose pods are watched.", self.watched().len() as f64)
    }
}

/// `held` is dropped when the turn ends.
async fn in_turn<T>(turns: &Semaphore, held: impl Sized, request: impl Future<Output = T>) -> T {
    let turn = (turns.acquire().await, held);
    let mut request = std::pin::pin!(request);
    let prompt = timeout(LONGEST_TURN, &mut request).await;
    drop(turn);
    match prompt {
        Ok(answer) => answer,
        Err(_) => request.await,
    }
}

/// The condition that tells a pod's controller that it did not fail by itself.
pub(crate) fn disruption_target(reason: &str, message: &str, now: Timestamp) -> Value {
    let now = rfc3339(now);
    json!({ "type": "DisruptionTarget", "status": "True", "reason": reason, "message": message, "lastTransitionTime": now })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_requests_hold_up_others_for_one_turn_only() {
        let (turns, began) = (Semaphore::new(POD_REQUESTS), Instant::now());
        let slow = (0..POD_REQUESTS).map(|_| in_turn(&turns, (), sleep(Duration::from_secs(15))));
        let mut slow: futures::stream::FuturesUnordered<_> = slow.collect();
        assert!(futures::poll!(futures::StreamExt::next(&mut slow)).is_pending());
        let (_, waited) =
            futures::join!(futures::StreamExt::count(slow), in_turn(&turns, (), async { began.elapsed() }));
        assert_eq!(waited, LONGEST_TURN);
    }
}
