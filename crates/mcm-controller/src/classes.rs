//! Classes and their Secrets: the finalizers that keep them, and the values that a provider gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1 as core;
use mcm_api::{Machine, MachineClass, Metadata, keys::finalizer};
use mcm_core::{
    class::{ClassProblem, Usability, guard, usability},
    unreadable,
};
use mcm_provider::Secret;
use parking_lot::Mutex;
use serde::Serialize;
use tracing::{info, warn};

use crate::{
    cluster::{Api, Error, Kind, Result, Store},
    context::Context,
    index,
    metrics::Metrics,
    orphans,
    queue::Queue,
    retry::Policy,
    triggers,
};

/// A class as a Machine finds it.
pub(crate) struct ClassView {
    pub class: Option<Arc<MachineClass>>,
    pub usability: Usability,
    /// Changes when the class or one of its Secrets does.
    pub version: String,
}

pub(crate) struct Classes {
    pub class_queue: Queue,
    pub secret_queue: Queue,
    /// Classes and Secrets, by UID, whose finalizer is being removed. No VM may be created on the strength of it.
    releasing: Mutex<BTreeSet<String>>,
    failures: Mutex<BTreeMap<String, u32>>,
    /// The values of the Secrets that were needed, by name. The watch keeps none.
    values: Mutex<BTreeMap<String, Arc<tokio::sync::OnceCell<Secret>>>>,
}

impl Classes {
    pub fn new(metrics: &Metrics) -> Self {
        let (class_queue, secret_queue) =
            (Queue::new(metrics.queue("machineclass")), Queue::new(metrics.queue("secret")));
        Self {
            class_queue,
            secret_queue,
            releasing: Mutex::default(),
            failures: Mutex::default(),
            values: Mutex::default(),
        }
    }

    pub fn view(&self, context: &Context, name: &str) -> ClassView {
        let unusable = |problem| ClassView { class: None, usability: Usability::None(problem), version: String::new() };
        let Some(class) = context.classes.get(name) else { return unusable(ClassProblem::Missing) };
        if let Some(problem) = unreadable::problem(&*class) {
            return unusable(ClassProblem::Unreadable(problem.into()));
        }
        let secrets: Vec<_> = class.secrets().filter_map(|secret| context.secrets.get(&secret.name)).collect();
        let metas = || secrets.iter().map(|secret| kube::Resource::meta(&**secret)).chain([&class.metadata]);
        let is_releasing =
            || metas().filter_map(|meta| meta.uid.as_ref()).any(|uid| self.releasing.lock().contains(uid));
        let usability = match usability(&class, &secrets.iter().map(Arc::as_ref).collect::<Vec<_>>()) {
            Usability::Full if is_releasing() => Usability::NoCreate(ClassProblem::Unprotected),
            usability => usability,
        };
        let version = metas().filter_map(|meta| meta.resource_version.as_deref()).collect::<Vec<_>>().join(" ");
        ClassView { class: Some(class), usability, version }
    }

    /// The class's Secrets, merged.
    pub async fn secret(&self, context: &Context, class: &MachineClass) -> Result<Secret> {
        let mut merged = Secret::default();
        for name in class.secrets().map(|secret| &secret.name) {
            let cell = Arc::clone(self.values.lock().entry(name.clone()).or_default());
            let read = async || {
                let url = Api::url::<core::Secret>(Some(&context.config.namespace));
                let secret: Option<core::Secret> = context.seams.control.get(&url, name).await?;
                let secret = secret.ok_or_else(|| Error::NotSent(format!("Secret {name} does not exist")))?;
                Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
            };
            merged.overlay(cell.get_or_try_init(read).await?);
        }
        Ok(merged)
    }

    pub fn machine_changed(&self, context: &Context, machine: &Machine) {
        match unreadable::problem(machine) {
            Some(_) => context.classes.all().iter().for_each(|class| self.class_queue.wake(class.name())),
            None => self.class_queue.wake(&machine.spec.class.name),
        }
    }

    pub fn class_changed<'a>(&self, context: &Context, versions: impl Iterator<Item = &'a MachineClass>) {
        for class in versions {
            self.class_queue.wake(class.name());
            class.secrets().for_each(|secret| self.secret_queue.wake(&secret.name));
            if unreadable::problem(class).is_some() {
                context.secrets.all().iter().for_each(|secret| self.secret_queue.wake(secret.name()));
            }
        }
    }

    pub fn secret_changed(&self, name: &str) {
        self.values.lock().remove(name);
        self.secret_queue.wake(name);
    }

    pub async fn run(&self, context: &Context) {
        let classes = self.class_queue.run(4, async |name| {
            let class = context.classes.get(&name)?;
            let has_orphans = orphans::are_reported(&class);
            let users = (&context.machines, index::CLASS);
            let result = self.keep(&context.classes, &class, finalizer::MANAGER, users, has_orphans).await;
            if matches!(result, Ok(true) | Err(_)) {
                triggers::wake_machines_of(context, &name);
            }
            self.retry(context, &self.class_queue, &*class, result)
        });
        let secrets = self.secret_queue.run(4, async |name| {
            let secret = context.secrets.get(&name)?;
            let result =
                self.keep(&context.secrets, &secret, finalizer::SECRET, (&context.classes, index::SECRET), false).await;
            if matches!(result, Ok(true) | Err(_)) {
                let classes = context.classes.with((index::SECRET, &name));
                classes.iter().for_each(|class| triggers::wake_machines_of(context, class.name()));
            }
            self.retry(context, &self.secret_queue, &*secret, result)
        });
        futures::join!(classes, secrets);
    }

    /// Keeps the finalizer on the object while it is needed anyway, or one of `users` names it.
    /// Tells whether there was work to do.
    async fn keep<K: Kind + Clone + Serialize, U: Kind>(
        &self,
        store: &Store<K>,
        object: &K,
        finalizer: &str,
        (users, index): (&Store<U>, &'static str),
        is_needed_anyway: bool,
    ) -> Result<bool> {
        let is_used_as = |name| users.read().with((index, name)).next().is_some();
        let change = || {
            guard(
                object,
                finalizer,
                is_needed_anyway
                    || is_used_as(object.name())
                    || object.has_finalizer(finalizer) && is_used_as(index::ANY),
            )
        };
        let Some(is_needed) = change() else { return Ok(false) };
        let write = async {
            if !is_needed {
                self.releasing.lock().insert(object.id().into());
                users.relist().await?;
            }
            if change() == Some(is_needed) {
                let mut changed = object.clone();
                changed.set_finalizer(finalizer, is_needed);
                store.update(object, &changed).await?;
                info!(kind = %K::kind(&()), name = object.name(), "finalizer {}", if is_needed { "added" } else { "removed" });
            }
            Ok(true)
        };
        let result = write.await;
        self.releasing.lock().remove(object.id());
        result
    }

    fn retry<K: Kind>(&self, context: &Context, queue: &Queue, object: &K, result: Result<bool>) -> Option<Duration> {
        let earlier = self.failures.lock().remove(object.id()).unwrap_or(0);
        let error = result.err()?;
        if !error.is_outdated() {
            warn!(kind = %K::kind(&()), name = object.name(), %error, "cannot update the finalizer");
            context.seams.metrics.failure(queue);
        }
        self.failures.lock().insert(object.id().into(), earlier + 1);
        Some(Policy::REQUEST.delay(earlier + 1, &context.seams.dice))
    }
}
