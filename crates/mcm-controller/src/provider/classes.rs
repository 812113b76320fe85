//! Classes with their Secrets: what each is good for, and the values that a provider gets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use mcm_api::{MachineClass, Metadata};
use mcm_core::{
    class::{ClassProblem, Exhaustion, Fallbacks, Usability, usability},
    kit::Observed,
};
use mcm_provider::Secret;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    cluster::{Api, Caches, Error, LocalStore, Result},
    runtime::{Registration, Source},
};

/// A class as a Machine finds it.
pub(crate) struct ResolvedClass {
    pub class: Option<Arc<MachineClass>>,
    pub usability: Usability,
    /// Changes when the class or one of its Secrets does.
    pub version: String,
    pub secret_size: usize,
}

pub(crate) struct Classes {
    /// The classes and Secrets whose finalizer is being removed. No VM may be created on the strength of it. Each has
    /// the number of the first list of its possible users that is recent enough.
    pub releasing_classes: LocalStore<u64>,
    pub releasing_secrets: LocalStore<u64>,
    pub exhaustion: Mutex<Exhaustion>,
    caches: Arc<Caches>,
    control: Api,
    /// The values of the Secrets that were needed, by name. The watch keeps none.
    values: Arc<Mutex<BTreeMap<String, Arc<OnceCell<Secret>>>>>,
    _listener: Registration,
}

impl Classes {
    pub fn new(caches: &Arc<Caches>, control: &Api) -> Self {
        let (releasing_classes, releasing_secrets, values) = <(_, _, Arc<Mutex<BTreeMap<_, _>>>)>::default();
        let known = Arc::clone(&values);
        let _listener = caches.secrets.listeners().add(move |change| drop(known.lock().remove(change.name())));
        Self {
            releasing_classes,
            releasing_secrets,
            exhaustion: Mutex::default(),
            caches: Arc::clone(caches),
            control: control.clone(),
            values,
            _listener,
        }
    }

    pub fn resolve(&self, name: &str) -> ResolvedClass {
        let unusable = |problem| ResolvedClass {
            class: None,
            usability: Usability::None(problem),
            version: String::new(),
            secret_size: 0,
        };
        let class = match self.caches.classes.get(name) {
            Some(Observed::Parsed(class)) => class,
            Some(Observed::Unreadable { error, .. }) => return unusable(ClassProblem::Unreadable(error)),
            _ => return unusable(ClassProblem::Missing),
        };
        let secrets: Vec<_> =
            class.secrets().filter_map(|it| Some(self.caches.secrets.get(&it.name)?.or_empty())).collect();
        let is_releasing = self.releasing_classes.get(name).is_some()
            || secrets.iter().any(|secret| self.releasing_secrets.get(secret.name()).is_some());
        let usability = match usability(&class, &secrets.iter().map(Arc::as_ref).collect::<Vec<_>>()) {
            Usability::Full if is_releasing => Usability::NoCreate(ClassProblem::Unprotected),
            usability => usability,
        };
        let metas = secrets.iter().map(|secret| kube::Resource::meta(&**secret)).chain([&class.metadata]);
        let version = metas.filter_map(|meta| meta.resource_version.as_deref()).collect::<Vec<_>>().join(" ");
        let secret_size = secrets.iter().map(|secret| secret.size()).sum();
        ResolvedClass { class: Some(class), usability, version, secret_size }
    }

    /// The classes that this one falls back to, if it names any.
    pub fn fallbacks(&self, name: &str) -> Option<Fallbacks> {
        let find = |name: &str| {
            let ResolvedClass { class, usability, .. } = self.resolve(name);
            (usability, class.is_some_and(|class| class.is_deleting()))
        };
        Fallbacks::of(&*self.caches.classes.parsed(name)?, find)
    }

    /// The class's Secrets, merged.
    pub async fn secret(&self, class: &MachineClass) -> Result<Secret> {
        let mut merged = Secret::default();
        for name in class.secrets().map(|secret| &secret.name) {
            let cell = Arc::clone(self.values.lock().entry(name.clone()).or_default());
            let read = async || {
                let url = Api::url::<core::Secret>(Some(class.namespace_name()));
                let secret: Option<core::Secret> = self.control.get(&url, name).await?;
                let secret = secret.ok_or_else(|| Error::NotSent(format!("Secret {name} does not exist")))?;
                Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
            };
            merged.overlay(cell.get_or_try_init(read).await?);
        }
        Ok(merged)
    }
}
