//! A cache together with the requests that keep it true.

use std::{borrow::Cow, sync::Arc};

use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions},
    core::{ListMeta, ObjectMeta},
};
use mcm_api::Metadata;
use mcm_core::kit::Observed;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{Notify, watch};
use tracing::warn;

use super::{
    api::{Api, Url, parse},
    cache::{Cache, Kind, Term, Terms},
    change::Change,
    error::{Error, Result},
    patch,
};
use crate::runtime::{Listeners, Source};

/// Which objects a store holds.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// All of the kind.
    Cluster,
    Namespace(String),
    /// The pods bound to this node.
    Node(String),
}

/// How a store's watch is doing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    /// Whether a first list has come in.
    pub is_synced: bool,
    /// Whether the kind is an optional one that the cluster does not serve to us.
    pub is_absent: bool,
    /// Why it is not following the server, and since when it has heard nothing.
    pub failure: Option<(Error, tokio::time::Instant)>,
}

pub(crate) struct Store<K> {
    pub(super) api: Api,
    scope: Scope,
    cache: Mutex<Cache<K>>,
    listeners: Listeners<Change<K>>,
    pub(super) health: watch::Sender<Health>,
    /// The version up to which the watch has come.
    pub(super) version: Mutex<Option<String>>,
    /// Told when the server has gone back in time. A watch from a version in its future stays silent.
    pub(super) gone_back: Notify,
}

#[derive(Deserialize)]
pub(super) struct Page<T> {
    pub metadata: ListMeta,
    pub items: Option<Vec<T>>,
}

/// An object that is trimmed as soon as it is parsed, so that a page never holds all that its items had.
struct Trimmed<K>(Observed<K>);

impl<'de, K: Kind> Deserialize<'de> for Trimmed<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let mut object = K::deserialize(from)?;
        object.trim();
        Ok(Self(object.into()))
    }
}

impl<K: Kind> Store<K> {
    pub(super) fn new(api: &Api, scope: Scope, terms: fn(&K) -> Terms<'_>) -> Self {
        let (listeners, health, version, gone_back) = Default::default();
        Self { api: api.clone(), scope, cache: Mutex::new(Cache::new(terms)), listeners, health, version, gone_back }
    }

    pub fn read(&self) -> MutexGuard<'_, Cache<K>> {
        self.cache.lock()
    }

    pub fn get(&self, name: &str) -> Option<Observed<K>> {
        self.read().get(name).cloned()
    }

    /// The object, if it exists and parses.
    pub fn parsed(&self, name: &str) -> Option<Arc<K>> {
        self.read().get(name)?.parsed().cloned()
    }

    pub fn all(&self) -> Vec<Observed<K>> {
        self.read().all().cloned().collect()
    }

    /// All objects, as [`Observed::or_empty`] gives them.
    pub fn all_or_empty(&self) -> Vec<Arc<K>> {
        self.read().all().map(Observed::or_empty).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.read().all().map(|object| object.name().into()).collect()
    }

    pub fn with(&self, term: Term) -> Vec<Observed<K>> {
        self.read().with(term).cloned().collect()
    }

    pub fn has_any(&self, term: Term) -> bool {
        self.read().with(term).next().is_some()
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    pub(super) fn url(&self) -> Url {
        Api::url::<K>(if let Scope::Namespace(namespace) = &self.scope { Some(namespace) } else { None })
    }

    pub(super) fn fields(&self) -> Option<String> {
        if let Scope::Node(node) = &self.scope { Some(format!("spec.nodeName={node}")) } else { None }
    }

    pub fn url_of(object: &K) -> Url {
        Api::url::<K>(object.meta().namespace.as_deref())
    }

    fn key<'a>(&self, object: &'a impl Metadata) -> Cow<'a, str> {
        match (&self.scope, &object.meta().namespace) {
            (Scope::Namespace(_), _) | (_, None) => object.name().into(),
            (_, Some(namespace)) => format!("{namespace}/{}", object.name()).into(),
        }
    }

    /// An object that does not parse stops nothing but itself.
    pub(super) fn decode(json: &[u8]) -> Result<Observed<K>> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(deserialize_with = "mcm_api::without_managed_fields")]
            metadata: ObjectMeta,
        }
        match serde_json::from_slice(json) {
            Ok(Trimmed(object)) => Ok(object),
            Err(error) => Ok(Observed::unreadable(parse::<Head>(json)?.metadata, &error.to_string())),
        }
    }

    /// Nearly every page is read in one pass.
    pub(super) fn decode_page(json: &[u8]) -> Result<(ListMeta, Vec<Observed<K>>)> {
        if let Ok(Page::<Trimmed<K>> { metadata, items }) = serde_json::from_slice(json) {
            return Ok((metadata, items.into_iter().flatten().map(|item| item.0).collect()));
        }
        let Page::<&RawValue> { metadata, items } = parse(json)?;
        Ok((
            metadata,
            items.into_iter().flatten().map(|item| Self::decode(item.get().as_bytes())).collect::<Result<_>>()?,
        ))
    }

    /// `read_at` is the cache's tick from before the request, if the object is the server's consistent answer to one.
    pub(super) fn put(&self, object: Observed<K>, read_at: Option<u64>) {
        let mut cache = self.read();
        let (change, has_gone_back) = (cache.put(&self.key(&object), object.clone(), read_at), cache.take_gone_back());
        drop(cache);
        if has_gone_back {
            self.gone_back.notify_waiters();
        }
        let Some(change) = change else { return };
        if let Some(error) = object.error().filter(|_| change.touches_readability()) {
            warn!(kind = %K::kind(&()), name = %self.key(&object), error, "cannot read the object; it is left alone");
        }
        self.listeners.notify(&change);
    }

    pub(super) fn tick(&self) -> Option<u64> {
        Some(self.read().tick())
    }

    pub(super) fn tombstone(&self, object: &impl Metadata) {
        let change = self.read().tombstone(&self.key(object), object.id());
        change.iter().for_each(|change| self.listeners.notify(change));
    }

    /// Reads one object afresh.
    pub async fn refresh(&self, known: &K) -> Result<()> {
        let read_at = self.tick();
        self.replace(known, self.read_one(&Self::url_of(known), known.name()).await?, read_at);
        Ok(())
    }

    /// Finds out what has become of an object that a write found changed. A list by name needs no further permission.
    pub async fn catch_up(&self, known: &K) -> Result<()> {
        let params = ListParams::default().fields(&format!("metadata.name={}", known.name()));
        let read_at = self.tick();
        let body = self.api.send(Self::url_of(known).list(&params)).await?;
        self.replace(known, Self::decode_page(&body)?.1.pop(), read_at);
        Ok(())
    }

    fn replace(&self, known: &K, found: Option<Observed<K>>, read_at: Option<u64>) {
        match found {
            // Another object of that name may be out of this store's scope, as a pod on another node is.
            Some(object) if object.id() == known.id() || self.fields().is_none() => self.put(object, read_at),
            _ => self.tombstone(known),
        }
    }

    /// Reads afresh an object that the cache may not know.
    pub async fn fetch(&self, name: &str) -> Result<()> {
        match self.get(name) {
            Some(known) => self.refresh(&known.or_empty()).await,
            None => {
                let read_at = self.tick();
                self.read_one(&self.url(), name).await?.into_iter().for_each(|object| self.put(object, read_at));
                Ok(())
            }
        }
    }

    /// Reads the object with the fields that its type lacks. One that is gone is null.
    pub async fn read_whole(&self, known: &K) -> Result<Value> {
        Ok(self.api.get(&Self::url_of(known), known.name()).await?.unwrap_or_default())
    }

    async fn read_one(&self, url: &Url, name: &str) -> Result<Option<Observed<K>>> {
        match self.api.send(url.get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => Self::decode(&answer?).map(Some),
        }
    }

    pub async fn create(&self, object: &K) -> Result<()>
    where
        K: Serialize,
    {
        match self.api.create(&self.url(), object).await {
            Err(error) if error.code() == Some(409) => self.fetch(object.name()).await.and(Err(error)),
            answer => Self::decode(&answer?).map(|created| self.put(created, None)),
        }
    }

    /// Writes what differs in metadata and spec, if the object is still at the version of `old`.
    pub async fn update(&self, old: &K, new: &K) -> Result<()>
    where
        K: Serialize,
    {
        self.patch(old, None, Patch::Merge(at_version(patch::between(old, new), old)?)).await
    }

    /// The same for the status.
    pub async fn report<S: Serialize>(&self, object: &K, old: &S, new: &S) -> Result<()> {
        self.patch(object, Some("status"), Patch::Merge(at_version(patch::between_statuses(old, new), object)?)).await
    }

    /// Merges into the status of a built-in kind, whose conditions merge by their type. Only the UID must match.
    pub async fn merge_status(&self, object: &K, status: Value) -> Result<()> {
        let patch = json!({ "metadata": { "uid": object.id() }, "status": status });
        match self.patch(object, Some("status"), Patch::Strategic(patch)).await {
            // A UID that does not match is refused as a change to an immutable field.
            Err(error) if error.code() == Some(422) => self.catch_up(object).await.and(Err(error)),
            answer => answer,
        }
    }

    async fn patch(&self, old: &K, subresource: Option<&str>, patch: Patch<Value>) -> Result<()> {
        let (url, params) = (Self::url_of(old), PatchParams::default());
        let request = match subresource {
            Some(subresource) => url.patch_subresource(subresource, old.name(), &params, &patch),
            None => url.patch(old.name(), &params, &patch),
        };
        let read_at = self.tick();
        let object = Self::decode(&self.write(old, request).await?)?;
        if is_gone(&object) {
            self.tombstone(old);
        }
        self.put(object, read_at);
        Ok(())
    }

    /// Deletes the object by its UID. `params` may add conditions and a grace period.
    pub async fn delete(&self, object: &K, mut params: DeleteParams) -> Result<()> {
        let preconditions = params.preconditions.get_or_insert(Preconditions::default());
        preconditions.uid.clone_from(&object.meta().uid);
        let read_at = self.tick();
        let answer = self.write(object, Self::url_of(object).delete(object.name(), &params)).await?;
        match Self::decode(&answer).ok().filter(|left| left.is_deleting() && !is_gone(left)) {
            Some(left) => self.put(left, read_at),
            None => self.tombstone(object),
        }
        Ok(())
    }

    /// Deletes the object, if it is still as it was seen.
    pub async fn delete_unchanged(&self, object: &K) -> Result<()> {
        let preconditions = Preconditions { resource_version: object.meta().resource_version.clone(), uid: None };
        self.delete(object, DeleteParams::background().preconditions(preconditions)).await
    }

    /// If the object turns out to have changed, the cache learns how before the error is returned.
    async fn write(&self, object: &K, request: super::api::Built) -> Result<bytes::Bytes> {
        match self.api.send(request).await {
            Err(error) if error.is_outdated() => self.catch_up(object).await.and(Err(error)),
            answer => answer,
        }
    }
}

impl<K: Kind> Source<Change<K>> for Store<K> {
    fn listeners(&self) -> &Listeners<Change<K>> {
        &self.listeners
    }

    fn replay(&self) -> Vec<Change<K>> {
        self.read().all().map(|object| Change::new(None, Some(object))).collect()
    }
}

fn at_version(patch: serde_json::Result<Value>, object: &impl Metadata) -> Result<Value> {
    let mut patch = patch.map_err(|error| Error::NotSent(error.to_string()))?;
    patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
    Ok(patch)
}

/// The answer to the write that ends an object is the object, with nothing left to hold it.
fn is_gone(object: &impl Metadata) -> bool {
    let meta = object.meta();
    object.is_deleting()
        && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
        && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
}
