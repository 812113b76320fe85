//! Follows all objects of a kind.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use mcm_api::{Machine, Metadata, Phase};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

pub struct Mirror<K: Resource<DynamicType = ()> + 'static> {
    pub store: Store<K>,
    _watch: JoinSet<()>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync> Mirror<K> {
    /// `observe` sees each object that is new or has changed, with all of them.
    pub fn start(client: &Client, mut observe: impl FnMut(&K, &Store<K>) + Send + 'static) -> Self {
        let (store, writer) = reflector::store();
        let changes = watcher(Api::all(client.clone()), watcher::Config::default()).reflect(writer).touched_objects();
        let (mut watch, all) = (JoinSet::new(), store.clone());
        watch.spawn(async move {
            let mut changes = pin!(changes);
            while let Some(change) = changes.next().await {
                match change {
                    Ok(object) => observe(&object, &all),
                    // The API server is away for now.
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            }
        });
        Self { store, _watch: watch }
    }
}

impl Mirror<Machine> {
    /// Whether there are exactly so many Machines, all Running and of this class.
    pub fn is_settled(&self, count: usize, class: &str) -> bool {
        let serves = |it: &Machine| *it.phase() == Phase::Running && !it.is_deleting() && it.spec.class.name == class;
        self.store.len() == count && self.store.find(|machine| !serves(machine)).is_none()
    }
}
