//! A cache together with the requests that keep it true.

use std::{borrow::Cow, sync::Arc};

use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions, VersionMatch},
    core::{ListMeta, ObjectMeta},
};
use mcm_api::Metadata;
use mcm_core::unreadable;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::watch;

use super::{Api, Cache, Error, Kind, Result, Term, Url, api::parse, cache::Change, patch};

/// Small pages keep the peak of memory low.
const PAGE: u32 = 100;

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
    /// Why it is not following the server, and since when it has heard nothing.
    pub failure: Option<(Error, tokio::time::Instant)>,
}

type Listener<K> = Box<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

pub(crate) struct Store<K> {
    pub(super) api: Api,
    scope: Scope,
    cache: Mutex<Cache<K>>,
    listener: Listener<K>,
    pub(super) health: watch::Sender<Health>,
    /// The version up to which the watch has come.
    pub(super) version: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl<K: Kind> Store<K> {
    /// `listener` is told of each change, with the object before and after.
    pub fn new(
        api: &Api,
        scope: Scope,
        terms: fn(&K) -> Vec<Term<'_>>,
        listener: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Self {
        let (cache, listener) = (Mutex::new(Cache::new(terms)), Box::new(listener));
        Self { api: api.clone(), scope, cache, listener, health: watch::Sender::default(), version: Mutex::default() }
    }

    pub fn read(&self) -> MutexGuard<'_, Cache<K>> {
        self.cache.lock()
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.read().all().cloned().collect()
    }

    pub fn with(&self, term: Term) -> Vec<Arc<K>> {
        self.read().with(term).cloned().collect()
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

    fn key<'a>(&self, object: &'a K) -> Cow<'a, str> {
        match (&self.scope, &object.meta().namespace) {
            (Scope::Namespace(_), _) | (_, None) => object.name().into(),
            (_, Some(namespace)) => format!("{namespace}/{}", object.name()).into(),
        }
    }

    /// An object that does not parse becomes a stand-in, so that it stops nothing but itself.
    pub(super) fn decode(json: &[u8]) -> Result<K> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(deserialize_with = "mcm_api::without_managed_fields")]
            metadata: ObjectMeta,
        }
        serde_json::from_slice(json)
            .or_else(|error| Ok(unreadable::stand_in(parse::<Head>(json)?.metadata, &error.to_string())))
    }

    /// Nearly every page is read in one pass.
    fn decode_page(json: &[u8]) -> Result<Page<K>> {
        serde_json::from_slice(json).or_else(|_| {
            let Page::<&RawValue> { metadata, items } = parse(json)?;
            let items = items.into_iter().flatten().map(|item| Self::decode(item.get().as_bytes()));
            Ok(Page { metadata, items: Some(items.collect::<Result<_>>()?) })
        })
    }

    fn tell(&self, change: Option<Change<K>>) {
        change.into_iter().for_each(|(old, new)| (self.listener)(old.as_deref(), new.as_deref()));
    }

    pub(super) fn put(&self, object: K, listed_at: Option<u64>) -> Arc<K> {
        let object = Arc::new(object);
        let change = self.read().put(&self.key(&object), Arc::clone(&object), listed_at);
        self.tell(change);
        object
    }

    pub(super) fn bury(&self, object: &K) {
        let change = self.read().bury(&self.key(object), object.id());
        self.tell(change);
    }

    /// Lists the objects with these labels, or all, into the cache. Gives the list's version, and the tick before it.
    async fn list(&self, labels: Option<&str>) -> Result<(String, u64)> {
        let tick = self.read().tick();
        let mut params = ListParams {
            field_selector: self.fields(),
            label_selector: labels.map(Into::into),
            ..ListParams::default()
        };
        let mut listed_at = Some(tick);
        if params.field_selector.is_some() {
            // Only the server's own cache has an index by node. From etcd, this would scan every pod of the cluster.
            params.resource_version = Some(self.version.lock().clone().unwrap_or_else(|| "0".into()));
            (params.version_match, listed_at) = (Some(VersionMatch::NotOlderThan), None);
        } else {
            params.limit = Some(PAGE);
        }
        loop {
            let page = Self::decode_page(&self.api.send(self.url().list(&params)).await?)?;
            for item in page.items.into_iter().flatten() {
                self.put(item, listed_at);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((page.metadata.resource_version.unwrap_or_default(), tick));
            }
        }
    }

    /// Reads all objects afresh, and gives the list's version.
    pub async fn relist(&self) -> Result<String> {
        let (version, tick) = self.list(None).await?;
        let vanished: Vec<_> = self.read().unconfirmed_since(tick).cloned().collect();
        vanished.iter().for_each(|object| self.bury(object));
        Ok(version)
    }

    /// Reads afresh the objects with these labels, and any other that `matters`.
    pub async fn reread(&self, labels: &str, matters: impl Fn(&K) -> bool) -> Result<()> {
        let (_, tick) = self.list(Some(labels).filter(|labels| !labels.is_empty())).await?;
        let unlisted: Vec<_> = self.read().unconfirmed_since(tick).filter(|object| matters(object)).cloned().collect();
        for object in unlisted {
            self.refresh(&object).await?;
        }
        Ok(())
    }

    /// Reads one object afresh.
    pub async fn refresh(&self, known: &K) -> Result<()> {
        self.replace(known, self.read_one(&Self::url_of(known), known.name()).await?);
        Ok(())
    }

    /// Finds out what has become of an object that a write found changed. A list by name needs no further permission.
    pub async fn catch_up(&self, known: &K) -> Result<()> {
        let params = ListParams::default().fields(&format!("metadata.name={}", known.name()));
        let body = self.api.send(Self::url_of(known).list(&params)).await?;
        self.replace(known, Self::decode_page(&body)?.items.into_iter().flatten().next());
        Ok(())
    }

    fn replace(&self, known: &K, found: Option<K>) {
        match found {
            // Another object of that name may be out of this store's scope, as a pod on another node is.
            Some(object) if object.id() == known.id() || self.fields().is_none() => drop(self.put(object, None)),
            _ => self.bury(known),
        }
    }

    /// Reads afresh an object that the cache may not know.
    pub async fn fetch(&self, name: &str) -> Result<()> {
        match self.get(name) {
            Some(known) => self.refresh(&known).await,
            None => {
                self.read_one(&self.url(), name).await.map(|found| drop(found.map(|object| self.put(object, None))))
            }
        }
    }

    async fn read_one(&self, url: &Url, name: &str) -> Result<Option<K>> {
        match self.api.send(url.get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => Self::decode(&answer?).map(Some),
        }
    }

    pub async fn create(&self, object: &K) -> Result<Arc<K>>
    where
        K: Serialize,
    {
        match self.api.create(&self.url(), object).await {
            Err(error) if error.code() == Some(409) => self.fetch(object.name()).await.and(Err(error)),
            answer => Ok(self.put(Self::decode(&answer?)?, None)),
        }
    }

    /// Writes what differs in metadata and spec, if the object is still at the version of `old`.
    pub async fn update(&self, old: &K, new: &K) -> Result<Arc<K>>
    where
        K: Serialize,
    {
        self.patch(old, None, Patch::Merge(at_version(patch::between(old, new), old)?)).await
    }

    /// The same for the status.
    pub async fn report<S: Serialize>(&self, object: &K, old: &S, new: &S) -> Result<Arc<K>> {
        self.patch(object, Some("status"), Patch::Merge(at_version(patch::between_statuses(old, new), object)?)).await
    }

    /// Merges into the status of a built-in kind, whose conditions merge by their type. Only the UID must match.
    pub async fn merge_status(&self, object: &K, status: Value) -> Result<Arc<K>> {
        let patch = json!({ "metadata": { "uid": object.id() }, "status": status });
        match self.patch(object, Some("status"), Patch::Strategic(patch)).await {
            // A UID that does not match is refused as a change to an immutable field.
            Err(error) if error.code() == Some(422) => self.catch_up(object).await.and(Err(error)),
            answer => answer,
        }
    }

    async fn patch(&self, old: &K, subresource: Option<&str>, patch: Patch<Value>) -> Result<Arc<K>> {
        let (url, params) = (Self::url_of(old), PatchParams::default());
        let request = match subresource {
            Some(subresource) => url.patch_subresource(subresource, old.name(), &params, &patch),
            None => url.patch(old.name(), &params, &patch),
        };
        let object = Self::decode(&self.write(old, request).await?)?;
        if is_gone(&object) {
            self.bury(old);
        }
        Ok(self.put(object, None))
    }

    /// Deletes the object by its UID. `params` may add conditions and a grace period.
    pub async fn delete(&self, object: &K, mut params: DeleteParams) -> Result<()> {
        let preconditions = params.preconditions.get_or_insert(Preconditions::default());
        preconditions.uid.clone_from(&object.meta().uid);
        let answer = self.write(object, Self::url_of(object).delete(object.name(), &params)).await?;
        match Self::decode(&answer).ok().filter(|left| left.is_deleting() && !is_gone(left)) {
            Some(left) => drop(self.put(left, None)),
            None => self.bury(object),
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
