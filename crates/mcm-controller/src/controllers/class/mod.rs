//! Keeps a finalizer on each class that is in use, and on each Secret of a class. Reports a flawed list of fallbacks.

mod lists;

use std::{sync::Arc, time::Duration};

use mcm_api::{
    Machine, MachineClass, Metadata,
    keys::{annotation::FALLBACK_CLASSES, finalizer},
};
use mcm_core::{
    class::{guard, has_orphans},
    kit::{Event, Requeue, Retries},
};
use parking_lot::Mutex;
use serde::Serialize;
use tracing::{info, warn};

use self::lists::SharedLists;
use crate::{
    cluster::{Caches, Change, EventRecorder, Kind, LocalStore, Result, Store, index},
    provider::Classes,
    runtime::{Controller, Policy, Queue, Runtime, TEN_MINUTES},
};

pub(crate) struct ClassController {
    pub runtime: Runtime,
    pub caches: Arc<Caches>,
    pub classes: Arc<Classes>,
    pub events: Arc<EventRecorder>,
    /// By class: what was last reported of its fallbacks.
    pub flaws: LocalStore<String>,
    pub class_queue: Arc<Queue>,
    pub secret_queue: Arc<Queue>,
    /// By UID.
    pub retries: Mutex<Retries<String>>,
    /// Of the Machines, and of the classes.
    pub lists: (SharedLists, SharedLists),
}

impl ClassController {
    pub async fn run(self: &Arc<Self>) {
        let classes = Controller::new(self, &self.class_queue)
            .watches(&self.caches.classes, Self::enqueue_with_those_that_name)
            .watches(&self.caches.machines, Self::machine_changed)
            .resync(&self.runtime, TEN_MINUTES, |it| it.caches.classes.names());
        let secrets = Controller::new(self, &self.secret_queue)
            .watches(&self.caches.secrets, |it, change| it.secret_queue.enqueue(change.name()))
            .watches(&self.caches.classes, Self::class_changed)
            .resync(&self.runtime, TEN_MINUTES, |it| it.caches.secrets.names());
        futures::join!(classes.run(4, Self::reconcile_class), secrets.run(4, Self::reconcile_secret));
    }

    fn enqueue_with_those_that_name(&self, change: &Change<MachineClass>) {
        self.class_queue.enqueue(change.name());
        // At start-up every class comes by, and is enqueued for itself.
        if change.old.is_some() && change.touches(Metadata::is_deleting) {
            let names_it = |class: &&Arc<MachineClass>| {
                class.annotation(FALLBACK_CLASSES).is_some_and(|it| it.contains(change.name()))
            };
            self.caches
                .classes
                .all_or_empty()
                .iter()
                .filter(names_it)
                .for_each(|it| self.class_queue.enqueue(it.name()));
        }
    }

    fn report_fallbacks(&self, name: &str) {
        let flaw = self.classes.fallbacks(name).and_then(|list| list.problem());
        if let (true, Some(flaw), Some(class)) =
            (self.flaws.set(name, flaw.clone()), flaw, self.caches.classes.parsed(name))
        {
            warn!(class = name, "a fallback is skipped: {flaw}");
            self.events.record(&*class, Event::warning("InvalidFallback", format!("A fallback is skipped: {flaw}.")));
        }
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        if change.is_unreadable() {
            self.caches.classes.names().iter().for_each(|class| self.class_queue.enqueue(class));
        } else if change.touches(|machine| &machine.spec.class.name) {
            change.versions().for_each(|machine| self.class_queue.enqueue(&machine.spec.class.name));
        }
    }

    fn class_changed(&self, change: &Change<MachineClass>) {
        change.versions().flat_map(MachineClass::secrets).for_each(|secret| self.secret_queue.enqueue(&secret.name));
        if change.is_unreadable() {
            self.caches.secrets.names().iter().for_each(|secret| self.secret_queue.enqueue(secret));
        }
    }

    async fn reconcile_class(self: &Arc<Self>, name: String) -> Option<Duration> {
        let (Caches { classes, machines, .. }, releasing) = (&*self.caches, &self.classes.releasing_classes);
        self.report_fallbacks(&name);
        let class = present(classes, &name, releasing)?;
        let is_used = || has_orphans(&class) || machines.has_any((index::CLASS, &name));
        let result = keep(classes, &class, finalizer::MANAGER, (machines, &self.lists.0), is_used, releasing).await;
        self.retry(&self.class_queue, &*class, result)
    }

    async fn reconcile_secret(self: &Arc<Self>, name: String) -> Option<Duration> {
        let (Caches { secrets, classes, .. }, releasing) = (&*self.caches, &self.classes.releasing_secrets);
        let secret = present(secrets, &name, releasing)?;
        let is_used = || classes.has_any((index::SECRET, &name));
        let result = keep(secrets, &secret, finalizer::SECRET, (classes, &self.lists.1), is_used, releasing).await;
        self.retry(&self.secret_queue, &*secret, result)
    }

    fn retry<K: Kind>(&self, queue: &Queue, object: &K, result: Result<Option<Duration>>) -> Option<Duration> {
        let (mut retries, uid) = (self.retries.lock(), object.id().to_owned());
        let Err(error) = &result else {
            retries.succeed(&uid);
            return result.ok().flatten();
        };
        if !error.is_outdated() {
            warn!(kind = %K::kind(&()), name = object.name(), %error, "cannot update the finalizer");
            queue.count_failure();
        }
        let delay = |failures| self.runtime.delay(Policy::REQUEST, failures);
        retries.fail(uid.clone(), error.to_operation_error(), self.runtime.now(), delay);
        self.runtime.until(Requeue::at(retries.get(&uid)?.retry_at))
    }
}

fn present<K: Kind>(store: &Store<K>, name: &str, releasing: &LocalStore<u64>) -> Option<Arc<K>> {
    let object = store.get(name);
    if object.is_none() {
        releasing.set(name, None);
    }
    Some(object?.or_empty())
}

/// Keeps the finalizer on the object while it is used. It goes only after a live read of all possible `users`. Tells for
/// how long that has to wait, if it does.
async fn keep<K: Kind + Serialize, U: Kind>(
    store: &Store<K>,
    object: &K,
    finalizer: &str,
    (users, lists): (&Store<U>, &SharedLists),
    is_used: impl Fn() -> bool,
    releasing: &LocalStore<u64>,
) -> Result<Option<Duration>> {
    let may_be_used = || is_used() || object.has_finalizer(finalizer) && users.has_any(index::UNREADABLE);
    let write = async {
        let Some(is_needed) = guard(object, finalizer, may_be_used()) else { return Ok(None) };
        if !is_needed {
            let list = releasing.get(object.name()).unwrap_or_else(|| lists.next());
            releasing.set(object.name(), Some(list));
            if let Some(wait) = lists.require(list, users).await? {
                return Ok(Some(wait));
            }
        }
        if guard(object, finalizer, may_be_used()) == Some(is_needed) {
            let mut changed = object.clone();
            changed.set_finalizer(finalizer, is_needed);
            store.update(object, &changed).await?;
            info!(kind = %K::kind(&()), name = object.name(), "finalizer {}", if is_needed { "added" } else { "removed" });
        }
        Ok(None)
    };
    let result = write.await;
    if !matches!(result, Ok(Some(_))) {
        releasing.set(object.name(), None);
    }
    result
}
