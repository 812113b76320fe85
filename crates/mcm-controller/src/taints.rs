//! Eviction by NoExecute taints, in place of Kubernetes' own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::api::DeleteParams;
use mcm_api::{Machine, Metadata};
use mcm_core::{
    Notice, ownership, taints,
    view::{Name, Node, Pod},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::{
    cluster::Store, context::Context, index, machine::pods::disruption, metrics::Metrics, queue::Queue, retry::Policy,
    workload::Feed,
};

/// The wait before a look at pods that became due during the last one.
const SOON: Duration = Duration::from_millis(50);

/// What is kept for a node while it has an evicting taint.
#[derive(Default)]
struct Tainted {
    pods: Option<Arc<Feed<Pod>>>,
    failures: u32,
    retry_at: Option<Instant>,
    /// The pods, by UID, that were due at the last failure. Only they wait for the retry.
    retrying: Vec<String>,
    trouble: Option<String>,
    /// Why the last pod was deleted without its mark. No retry can mend that, so it stays on show.
    unmarked: Option<String>,
    has_warned: bool,
}

impl Tainted {
    fn is_paused(&self, due: &[Arc<Pod>]) -> bool {
        self.retry_at.is_some_and(|at| at > Instant::now())
            && due.iter().all(|pod| self.retrying.iter().any(|uid| uid == pod.id()))
    }
}

pub(crate) struct Taints {
    pub queue: Queue,
    nodes: Mutex<BTreeMap<String, Tainted>>,
}

impl Taints {
    pub fn new(metrics: &Metrics) -> Self {
        Self { queue: Queue::new(metrics.queue("tainteviction")), nodes: Mutex::default() }
    }

    /// Why eviction fails on the node, if it does.
    pub fn trouble(&self, node: &str) -> Option<String> {
        self.nodes.lock().get(node).and_then(|tainted| tainted.trouble.clone().or(tainted.unmarked.clone()))
    }

    /// How many tainted nodes are not covered, and on how many eviction fails.
    pub fn counts(&self) -> (usize, usize) {
        let nodes = self.nodes.lock();
        (nodes.values().filter(|it| it.has_warned).count(), nodes.values().filter(|it| it.trouble.is_some()).count())
    }

    fn with<T>(&self, node: &str, change: impl FnOnce(&mut Tainted) -> T) -> T {
        change(self.nodes.lock().entry(node.into()).or_default())
    }
}

pub(crate) async fn run(context: &Arc<Context>) {
    let nodes = context.nodes.all();
    let uncovered: Vec<_> = nodes.iter().filter(|node| !is_covered(context, node)).map(|node| node.name()).collect();
    if !uncovered.is_empty() {
        let nodes = mcm_core::text::some_of(uncovered, 5);
        warn!(nodes, "taint eviction does not cover nodes without a Machine; --taint-eviction-nodes=all would");
    }
    context.taints.queue.run(context.config.workers, |name| Box::pin(reconcile(context, name))).await;
}

fn machine_of(context: &Context, node: &Node) -> Option<Arc<Machine>> {
    let same_vm = &|one: &str, other: &str| context.cloud.same_vm(one, other);
    let owns = |machine: &Arc<Machine>| ownership::is_node_of(node, machine.provider_id(), same_vm);
    context.machines.with((index::NODE, node.name())).into_iter().find(owns)
}

fn is_covered(context: &Context, node: &Node) -> bool {
    context.config.evicts_on_all_nodes || machine_of(context, node).is_some()
}

async fn reconcile(context: &Arc<Context>, name: String) -> Option<Duration> {
    let state = &context.taints;
    let shown = state.trouble(&name);
    let node = context.nodes.get(&name);
    let again = match node.as_ref().filter(|node| taints::evicting(node).next().is_some()) {
        None => state.nodes.lock().remove(&name).and(None),
        Some(node) if is_covered(context, node) => attend(context, node).await,
        Some(_) => {
            if !state.with(&name, |tainted| {
                std::mem::replace(tainted, Tainted { has_warned: true, ..Tainted::default() }).has_warned
            }) {
                warn!(
                    node = name,
                    "a node without a Machine has a NoExecute taint, which is not acted on; --taint-eviction-nodes=all would"
                );
            }
            None
        }
    };
    let trouble = state.trouble(&name);
    if let Some(machine) = node.and_then(|node| machine_of(context, &node)).filter(|_| trouble != shown) {
        trouble.into_iter().for_each(|trouble| {
            context.events.tell(context, &*machine, Notice::warning("TaintEvictionFailed", trouble))
        });
        if context.config.controllers.machine {
            context.machine_state.queue.wake(machine.name());
        }
    }
    again
}

async fn attend(context: &Arc<Context>, node: &Node) -> Option<Duration> {
    let (state, name) = (&context.taints, node.name());
    let feed = state.with(name, |tainted| {
        tainted.has_warned = false;
        Arc::clone(tainted.pods.get_or_insert_with(|| context.workloads.pods(context, name)))
    });
    feed.hurry();
    let (due, _) = taints::due(node, &feed.store.all(), context.now());
    if !state.with(name, |tainted| tainted.is_paused(&due)) {
        let result = evict_due(context, node, &feed).await;
        state.with(name, |tainted| match result {
            Ok(()) => (tainted.failures, tainted.retry_at, tainted.trouble) = (0, None, None),
            Err(error) => {
                warn!(node = name, error, "taint eviction failed; retrying");
                context.seams.metrics.failure(&state.queue);
                tainted.failures += 1;
                tainted.retry_at = Some(Instant::now() + Policy::WATCH.delay(tainted.failures, &context.seams.dice));
                tainted.retrying = due.iter().map(|pod| pod.id().to_owned()).collect();
                tainted.trouble = Some(error);
            }
        });
    }
    let (due, wake) = taints::due(&*context.nodes.get(name)?, &feed.store.all(), context.now());
    let again = state.with(name, |tainted| match tainted.retry_at {
        Some(at) if tainted.is_paused(&due) => Some(at.saturating_duration_since(Instant::now())),
        retry_at => (retry_at.is_some() || !due.is_empty() && feed.health().is_synced).then_some(SOON),
    });
    again.into_iter().chain(context.until(wake)).min()
}

async fn evict_due(context: &Context, node: &Node, feed: &Feed<Pod>) -> Result<(), String> {
    let failed = |task: &str, error: crate::cluster::Error| format!("cannot {task}: {}", error.trouble().message);
    if let Some(stamped) = taints::stamped(node, context.now()) {
        match context.nodes.update(node, &stamped).await {
            Err(error) if error.is_outdated() => return Ok(()),
            // Pods that tolerate nothing are due whatever the time, so they go even so.
            Err(error) => return evict(context, node, feed).await.and(Err(failed("set the taint's timeAdded", error))),
            Ok(stamped) => return evict(context, &stamped, feed).await,
        }
    }
    evict(context, node, feed).await
}

async fn evict(context: &Context, node: &Node, feed: &Feed<Pod>) -> Result<(), String> {
    let health = feed.health();
    if let Some((error, _)) = health.failure {
        return Err(format!("cannot watch the node's pods: {}", error.trouble().message));
    }
    if !health.is_synced || taints::due(node, &feed.store.all(), context.now()).0.is_empty() {
        return Ok(());
    }
    // The taint may have been removed, or a toleration added, since the caches saw them.
    let reread = futures::try_join!(context.nodes.refresh(node), feed.store.relist());
    reread.map_err(|error| format!("cannot read the node and its pods: {}", error.trouble().message))?;
    let Some(node) = context.nodes.get(node.name()).filter(|fresh| fresh.id() == node.id()) else { return Ok(()) };
    let (due, _) = taints::due(&node, &feed.store.all(), context.now());
    let deletions = stream::iter(0..due.len()).map(|index| delete(context, node.name(), &feed.store, &due[index]));
    deletions.buffered(8).collect::<Vec<_>>().await.into_iter().collect()
}

async fn delete(context: &Context, node: &str, store: &Store<Pod>, pod: &Pod) -> Result<(), String> {
    let (metrics, name) = (&context.seams.metrics, Name::of(pod));
    let mut unmarked = None;
    if pod.disruption.as_deref() != Some("DeletionByTaintManager") {
        let mark = disruption(context, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint");
        match store.merge_status(pod, json!({ "conditions": [mark] })).await {
            Ok(_) => {}
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) => {
                let trouble = format!("cannot set DisruptionTarget on pod {name}: {}", error.trouble().message);
                metrics.taint_eviction("mark_failed");
                if !error.is_lasting() {
                    return Err(trouble);
                }
                // A pod that keeps running on a broken node is worse than one that goes unmarked.
                unmarked = Some(trouble);
            }
        }
    }
    match store.delete(pod, DeleteParams::default()).await {
        Ok(()) => {
            info!(node, pod = %name, "pod deleted for a NoExecute taint");
            metrics.taint_eviction("deleted");
            unmarked.iter().for_each(|error| warn!(node, error, "the pod was deleted without its mark"));
            context.taints.with(node, |tainted| tainted.unmarked = unmarked);
            Ok(())
        }
        Err(error) if error.is_outdated() && store.all().iter().all(|other| other.id() != pod.id()) => Ok(()),
        Err(error) => {
            metrics.taint_eviction("failed");
            Err(format!("cannot delete pod {name}: {}", error.trouble().message))
        }
    }
}
