//! Every state that the pods go through.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};
use mcm_provider::api::Metadata;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct PodHistory(Arc<Mutex<Vec<Pod>>>);

impl PodHistory {
    /// Call it before there are pods.
    pub fn record(client: Client) -> Self {
        let history = Self::default();
        let states = Arc::clone(&history.0);
        let changes = watcher(Api::<Pod>::all(client), watcher::Config::default()).default_backoff().touched_objects();
        tokio::spawn(changes.for_each(move |pod| {
            states.lock().extend(pod);
            async {}
        }));
        history
    }

    pub fn last_state(&self, pod: &Pod) -> Option<Pod> {
        self.0.lock().iter().rfind(|state| state.id() == pod.id()).cloned()
    }

    /// How many pods served after each change.
    pub fn serving(&self) -> Vec<usize> {
        let mut serves = BTreeMap::new();
        let count = |state: &Pod| {
            serves.insert(state.id().to_owned(), is_serving(state));
            serves.values().filter(|serves| **serves).count()
        };
        self.0.lock().iter().map(count).collect()
    }
}

pub fn is_serving(pod: &Pod) -> bool {
    has_condition(pod, "Ready") && !pod.is_deleting()
}

pub fn has_condition(pod: &Pod, kind: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}

pub fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

pub fn ending(pod: &Pod) -> Option<ContainerStateTerminated> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref()?.terminated.clone()
}
