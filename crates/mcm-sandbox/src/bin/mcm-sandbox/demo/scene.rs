//! The objects that the demo is about, as last seen.

use std::fmt::Debug;
use std::future::ready;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use mcm_api::{Machine, MachineDeployment, Metadata};
use serde::de::DeserializeOwned;

/// Yields once for each change to a store, which moves only while this is polled.
pub type Changes = BoxStream<'static, watcher::Result<()>>;

pub struct Scene {
    pub machines: Store<Machine>,
    pub pools: Store<MachineDeployment>,
    pub nodes: Store<Node>,
    pub pods: Store<Pod>,
    pub budgets: Store<PodDisruptionBudget>,
}

impl Scene {
    pub fn watch(client: &Client) -> (Self, Changes) {
        let (machines, machine_changes) = mirror(client);
        let (pools, pool_changes) = mirror(client);
        let (nodes, node_changes) = mirror(client);
        let (pods, pod_changes) = mirror(client);
        let (budgets, budget_changes) = mirror(client);
        let changes = stream::select_all([machine_changes, pool_changes, node_changes, pod_changes, budget_changes]);
        (Self { machines, pools, nodes, pods, budgets }, changes.boxed())
    }
}

/// A store that follows every object of its kind.
pub fn mirror<K>(client: &Client) -> (Store<K>, Changes)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::all(client.clone()), watcher::Config::default()).reflect(writer);
    // A list reaches the store only once it is complete.
    let applied = events.try_filter(|event| ready(!matches!(event, Event::Init | Event::InitApply(_))));
    (store, applied.map_ok(drop).boxed())
}

pub fn named<K: Resource<DynamicType = ()> + Clone>(store: &Store<K>, name: &str) -> Option<Arc<K>> {
    store.find(|object| object.name() == name)
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn is_running(pod: &Pod) -> bool {
    !pod.is_deleting() && pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}
