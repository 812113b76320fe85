//! Lists: the first, which fills a store, and the consistent ones that put it right.

use std::sync::Arc;

use kube::api::{ListParams, VersionMatch};
use mcm_api::Metadata;
use mcm_core::kit::Observed;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    api::{Api, parse},
    cache::Kind,
    error::Result,
    index,
    store::{Page, Scope, Store},
};

/// Small pages keep the peak of memory low.
const PAGE: u32 = 100;
const METADATA_PAGE: u32 = 500;
/// If a live read finds more objects changed than this, it lists them all and does not get each.
const MOST_GETS: usize = 8;

#[derive(Deserialize)]
struct Listed {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    name: String,
    uid: String,
    resource_version: String,
}

impl<K: Kind> Store<K> {
    /// Reads all objects afresh, and gives the list's version.
    pub async fn relist(&self) -> Result<String> {
        let tick = self.read().tick();
        let version = match self.fields() {
            Some(fields) => Box::pin(self.list_of_node(&fields)).await?,
            None => self.list(ListParams::default().limit(PAGE), Some(tick)).await?,
        };
        let vanished: Vec<_> = self.read().unconfirmed_since(tick).cloned().collect();
        vanished.iter().for_each(|object| self.tombstone(object));
        Ok(version)
    }

    /// Fills an empty store. A node's pods may come from a lagging cache: the watch catches up, and nothing is
    /// destroyed before a [`Self::relist`].
    pub(super) async fn list_first(&self) -> Result<String> {
        match self.fields() {
            Some(fields) => self.list(not_older_than("0", &fields), None).await,
            None => self.relist().await,
        }
    }

    /// Reads afresh the objects of one namespace that have these labels, and any other of those that are `expected`.
    ///
    /// The cache is nearly always right, so this lists only metadata, and reads what has another version.
    pub async fn read_live(&self, labels: &str, expected: impl Fn() -> Vec<Observed<K>>) -> Result<()> {
        let tick = self.read().tick();
        let label_selector = Some(labels.to_owned()).filter(|labels| !labels.is_empty());
        let params = ListParams { label_selector, ..ListParams::default() };
        let changed = self.list_changed(params.clone().limit(METADATA_PAGE), tick).await?;
        if changed.len() > MOST_GETS {
            self.list(params.limit(PAGE), self.tick()).await?;
        } else {
            for name in changed {
                self.fetch(&name).await?;
            }
        }
        for object in expected() {
            if !self.read().is_confirmed_since(object.name(), tick) {
                self.refresh(&object.or_empty()).await?;
            }
        }
        Ok(())
    }

    /// The names of the objects that the cache has in another version, or not at all.
    async fn list_changed(&self, mut params: ListParams, read_at: u64) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        loop {
            let Page::<Listed> { metadata, items } = parse(&self.api.send(self.url().list_metadata(&params)).await?)?;
            let (mut cache, found) = (self.read(), items.into_iter().flatten().map(|item| item.metadata));
            let unknown = found.filter(|it| !cache.confirm(&it.name, &it.uid, &it.resource_version, read_at));
            changed.extend(unknown.map(|it| it.name));
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(changed);
            }
        }
    }

    /// The pods of one node as they are now, for a caller that does not watch them.
    pub async fn read_node(api: &Api, node: &str) -> Result<Vec<Arc<K>>> {
        let store = Self::new(api, Scope::Node(node.into()), index::none);
        store.relist().await?;
        Ok(store.all_or_empty())
    }

    /// The objects of a namespace that have these labels and are worth keeping, past any cache.
    pub async fn read_matching(
        api: &Api,
        namespace: &str,
        labels: &str,
        keep: impl Fn(&K) -> bool,
    ) -> Result<Vec<Arc<K>>> {
        let (mut params, mut kept) = (ListParams::default().labels(labels).limit(PAGE), Vec::new());
        loop {
            let (metadata, items) = Self::decode_page(&api.send(Api::url::<K>(Some(namespace)).list(&params)).await?)?;
            kept.extend(items.iter().filter_map(Observed::parsed).filter(|it| keep(it)).cloned());
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// The version that the server has come to.
    pub(super) async fn present_version(&self) -> Result<String> {
        let body = self.api.send(self.url().list(&ListParams::default().limit(1))).await?;
        Ok(parse::<Page<IgnoredAny>>(&body)?.metadata.resource_version.unwrap_or_default())
    }

    async fn list_of_node(&self, fields: &str) -> Result<String> {
        let read_at = self.tick();
        let from_cache = |version: &str| self.list(not_older_than(version, fields), read_at);
        let from_etcd = self.list(ListParams::default().fields(fields), read_at);
        self.api.scans().list(self.present_version(), from_cache, from_etcd).await
    }

    /// Lists into the cache, and gives the list's version.
    async fn list(&self, mut params: ListParams, read_at: Option<u64>) -> Result<String> {
        loop {
            let (metadata, items) = Self::decode_page(&self.api.send(self.url().list(&params)).await?)?;
            items.into_iter().for_each(|item| self.put(item, read_at));
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(metadata.resource_version.unwrap_or_default());
            }
        }
    }
}

fn not_older_than(version: &str, fields: &str) -> ListParams {
    ListParams::default().fields(fields).at(version).matching(VersionMatch::NotOlderThan)
}
