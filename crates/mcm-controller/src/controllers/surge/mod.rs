//! Takes back the replicas that drains have added to Deployments.
//!
//! It goes by the Deployments' own notes, so it works when the Machine or the policy is long gone.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::{apps::v1 as apps, authorization::v1::SelfSubjectAccessReview};
use mcm_api::keys::label::SURGED_BY;
use mcm_core::{
    drain::surge::{Deployment, Note},
    kit::{Requeue, Retries},
    view::Pod,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::config::Config;
use crate::{
    cluster::{Api, Caches, Informer, LocalStore, PodWatches, Result},
    runtime::{Controller, Policy, Queue, Runtime, TEN_MINUTES},
};

/// The key that stands for a list of all Deployments with a note.
const SWEEP: &str = "all";

pub(crate) struct SurgeController {
    pub runtime: Runtime,
    pub config: Arc<Config>,
    pub target: Api,
    pub caches: Arc<Caches>,
    pub pod_watches: Arc<PodWatches>,
    /// By the namespace and name of their Deployment.
    pub surges: Arc<LocalStore<Note>>,
    pub queue: Arc<Queue>,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct State {
    /// By Deployment: the pods of the Node that it has a replica for.
    pods: Mutex<BTreeMap<String, Arc<Informer<Pod>>>>,
    retries: Mutex<Retries<String>>,
    /// Whether a note has come up since the last sweep. Its write may have arrived after it was looked for.
    is_in_use: AtomicBool,
}

impl SurgeController {
    pub async fn run(self: &Arc<Self>) {
        self.queue.enqueue(SWEEP);
        // A write of the process before this one may still be on its way.
        let may_surge = self.caches.policies.all_or_empty().iter().any(|policy| policy.spec.drain.surge == Some(true));
        let again = async {
            if may_surge {
                tokio::time::sleep(Duration::from_mins(1)).await;
                self.queue.enqueue(SWEEP);
            }
        };
        let controller = Controller::new(self, &self.queue)
            .watches(&*self.surges, |it, key| {
                if !it.state.is_in_use.swap(true, Ordering::Relaxed) {
                    it.queue.enqueue_after(SWEEP, TEN_MINUTES);
                }
                it.queue.enqueue(key);
            })
            .watches(&self.caches.machines, |it, change| it.enqueue_where(|machine| machine == change.name()))
            .watches(&self.caches.nodes, |it, change| it.node_changed(change.name()))
            .watches(&*self.pod_watches, |it, change| it.node_changed(&change.node));
        futures::join!(controller.run(4, Self::reconcile), again);
    }

    fn enqueue_where(&self, is_concerned: impl Fn(&str) -> bool) {
        let concerned = self.surges.all().into_iter().filter(|(_, note)| is_concerned(&note.machine));
        concerned.for_each(|(key, _)| self.queue.enqueue(&key));
    }

    fn node_changed(&self, node: &str) {
        self.enqueue_where(|name| {
            self.caches.machines.get(name).is_some_and(|it| it.or_empty().node_name() == Some(node))
        });
    }

    async fn reconcile(self: &Arc<Self>, key: String) -> Option<Duration> {
        let result = match (self.surges.get(&key), key.split_once('/')) {
            (Some(note), Some(_)) if self.is_needed(&key, &note) => return self.runtime.until(Requeue::at(note.until)),
            (Some(note), Some((namespace, name))) => self.undo(namespace, name, &note).await,
            _ if key == SWEEP => self.sweep().await,
            _ => Ok(()),
        };
        self.state.pods.lock().remove(&key);
        let mut retries = self.state.retries.lock();
        let Err(error) = result else {
            retries.succeed(&key);
            return None;
        };
        if !error.is_outdated() {
            warn!(deployment = key, %error, "cannot take back a replica that a drain has added");
            self.queue.count_failure();
        }
        let delay = |failures| self.runtime.delay(Policy::REQUEST, failures);
        retries.fail(key.clone(), error.to_operation_error(), self.runtime.now(), delay);
        self.runtime.until(Requeue::at(retries.get(&key)?.retry_at))
    }

    fn is_needed(&self, key: &str, note: &Note) -> bool {
        let Some(machine) = self.caches.machines.get(&note.machine).map(|it| it.or_empty()) else { return false };
        let Some(node) = machine.node_name() else { return false };
        let informer = self.pod_watches.pods(node);
        informer.hurry();
        let pods = informer.health().is_synced.then(|| informer.store.all_or_empty());
        self.state.pods.lock().insert(key.into(), informer);
        note.is_needed(&machine, self.caches.nodes.parsed(node).as_deref(), pods.as_deref(), self.runtime.now())
    }

    fn own_note(&self, deployment: &Deployment) -> Option<Note> {
        deployment.note().filter(|(namespace, _)| *namespace == self.config.namespace).map(|(_, note)| note)
    }

    async fn undo(&self, namespace: &str, name: &str, note: &Note) -> Result<()> {
        let (url, key) = (Api::url::<apps::Deployment>(Some(namespace)), format!("{namespace}/{name}"));
        let deployment: Option<Deployment> = self.target.get(&url, name).await?;
        let mut stored = deployment.as_ref().and_then(|deployment| self.own_note(deployment));
        if let Some((deployment, _)) = deployment.zip(stored.take_if(|stored| stored == note)) {
            let patch = deployment.undo();
            self.target.merge(&url, name, &patch).await?;
            let what = if patch["spec"].is_null() {
                "left the replicas that somebody else has set"
            } else {
                "took the replica back"
            };
            info!(deployment = key, machine = note.machine, "{what}");
        }
        // Another drain may have added the next replica meanwhile.
        if self.surges.get(&key).as_ref() == Some(note) {
            self.surges.set(&key, stored);
        }
        Ok(())
    }

    /// Finds the notes that this process does not know. Most roles allow no surge, and are spared the refused list.
    async fn sweep(&self) -> Result<()> {
        let attributes = json!({ "verb": "list", "group": "apps", "resource": "deployments" });
        let review = json!({ "spec": { "resourceAttributes": attributes } });
        let answer = self.target.create(&Api::url::<SelfSubjectAccessReview>(None), &review).await?;
        self.state.is_in_use.store(false, Ordering::Relaxed);
        if !serde_json::from_slice::<Value>(&answer).is_ok_and(|review| review["status"]["allowed"] == true) {
            return Ok(());
        }
        let ours = format!("{SURGED_BY}={}", self.config.namespace);
        for deployment in self.target.list::<Deployment>(&Api::url::<apps::Deployment>(None), &ours).await? {
            let key = deployment.name().to_string();
            self.surges.set(&key, self.surges.get(&key).or(self.own_note(&deployment)));
        }
        Ok(())
    }
}
