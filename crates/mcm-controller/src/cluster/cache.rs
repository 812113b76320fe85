//! Objects by name and by index, fed by a watch and by the answers to our own requests.
//!
//! Because answers go in at once, a decision always sees the writes before it. A lagging watch cannot undo them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kube::Resource;
use mcm_api::Metadata;
use mcm_core::{kit::Observed, view};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::change::Change;

/// How long a deleted object is kept from coming back: longer than any request or watch can lag.
const TOMBSTONE_LIFE: Duration = Duration::from_mins(5);

/// An entry of an index: the index's name, and the value.
pub(crate) type Term<'a> = (&'static str, &'a str);
/// The entries that an object has in the indexes.
pub(crate) type Terms<'a> = Vec<(&'static str, Cow<'a, str>)>;

/// The index of the objects that do not parse. Such an object may refer to any other.
pub(crate) const UNREADABLE: Term = ("unreadable", "");

/// A kind that can be cached.
pub(crate) trait Kind:
    Resource<DynamicType = ()> + DeserializeOwned + Clone + Default + Send + Sync + 'static
{
    /// Whether a cluster may lack the kind, or the right to read it.
    const IS_OPTIONAL: bool = false;

    /// Forgets what is parsed and need not be kept.
    fn trim(&mut self) {}
}

impl Kind for mcm_api::Machine {}
impl Kind for mcm_api::MachineClass {}
impl Kind for mcm_api::MachineDeployment {}
impl Kind for mcm_api::MachinePolicy {
    const IS_OPTIONAL: bool = true;
}
impl Kind for mcm_api::MachineSet {}
impl Kind for view::Attachment {}
impl Kind for view::Pdb {}
impl Kind for view::Pod {}
impl Kind for view::PodHealth {}
impl Kind for view::Secret {}

impl Kind for view::Node {
    fn trim(&mut self) {
        Self::trim(self);
    }
}

/// Pairs of a value and the key of an object that has it.
type Index = BTreeSet<(Box<str>, Arc<str>)>;

struct Entry<K> {
    object: Observed<K>,
    /// The tick at which it was last confirmed.
    tick: u64,
}

pub(crate) struct Cache<K> {
    entries: BTreeMap<Arc<str>, Entry<K>>,
    terms: fn(&K) -> Terms<'_>,
    indexes: BTreeMap<&'static str, Index>,
    /// The UIDs of deleted objects, each with the tick of its deletion.
    tombstones: BTreeMap<Arc<str>, u64>,
    tombstone_times: VecDeque<(Instant, Arc<str>)>,
    /// Counts what the cache is told, so that a list can tell what is newer than itself.
    tick: u64,
    /// Whether a consistent read has given something older than what was known before it.
    has_gone_back: bool,
}

fn version(object: &impl Metadata) -> Option<u128> {
    object.meta().resource_version.as_deref()?.parse().ok()
}

impl<K: Kind> Cache<K> {
    pub(super) fn new(terms: fn(&K) -> Terms<'_>) -> Self {
        let (entries, indexes, tombstones, tombstone_times) = Default::default();
        Self { entries, terms, indexes, tombstones, tombstone_times, tick: 0, has_gone_back: false }
    }

    pub fn get(&self, key: &str) -> Option<&Observed<K>> {
        self.entries.get(key).map(|entry| &entry.object)
    }

    pub fn all(&self) -> impl Iterator<Item = &Observed<K>> {
        self.entries.values().map(|entry| &entry.object)
    }

    /// The objects with this index entry, by name.
    pub fn with<'a>(&'a self, (index, value): Term<'a>) -> impl Iterator<Item = &'a Observed<K>> {
        let from = Bound::Included((Box::from(value), Arc::from("")));
        let entries = self.indexes.get(index).map(|index| index.range((from, Bound::Unbounded))).into_iter().flatten();
        entries.take_while(move |(found, _)| **found == *value).filter_map(|(_, key)| self.get(key))
    }

    pub(super) fn tick(&self) -> u64 {
        self.tick
    }

    /// Whether the server has gone back in time since this was last asked, as when etcd is restored.
    pub(super) fn take_gone_back(&mut self) -> bool {
        std::mem::take(&mut self.has_gone_back)
    }

    /// Takes the object in, unless something newer is known. A consistent read that was sent at tick `read_at` also
    /// overrules what was known before it, because versions go backwards when etcd is restored.
    pub(super) fn put(&mut self, key: &str, object: Observed<K>, read_at: Option<u64>) -> Option<Change<K>> {
        let counts = |tick: u64| read_at.is_none_or(|read_at| tick > read_at);
        if self.tombstones.get(object.id()).is_some_and(|tick| counts(*tick)) {
            return None;
        }
        self.has_gone_back |= self.tombstones.remove(object.id()).is_some();
        self.tick += 1;
        if let Some(known) = self.entries.get_mut(key) {
            let is_same = known.object.meta().resource_version == object.meta().resource_version;
            let is_newer = version(&known.object).zip(version(&object)).is_some_and(|(known, new)| known > new);
            let is_it = known.object.id() == object.id();
            if is_same && is_it || is_newer && counts(known.tick) {
                // Even an older version shows that the object exists.
                known.tick = if is_it { self.tick } else { known.tick };
                return None;
            }
            self.has_gone_back |= is_newer;
            let versions = known.object.parsed().zip(object.parsed());
            if versions.is_some_and(|(old, new)| (self.terms)(old) == (self.terms)(new)) {
                let old = std::mem::replace(known, Entry { object: object.clone(), tick: self.tick });
                return Some(Change::new(Some(&old.object), Some(&object)));
            }
        }
        let old = self.take(key);
        let key: Arc<str> = key.into();
        for (index, value) in self.terms_of(&object) {
            self.indexes.entry(index).or_default().insert((value, Arc::clone(&key)));
        }
        self.entries.insert(key, Entry { object: object.clone(), tick: self.tick });
        Some(Change::new(old.as_ref(), Some(&object)))
    }

    /// Whether a consistent read that was sent at tick `read_at`, and found this version, would change nothing. If so,
    /// it confirms the object.
    pub(super) fn confirm(&mut self, key: &str, uid: &str, found: &str, read_at: u64) -> bool {
        if let Some(tick) = self.tombstones.get(uid) {
            return *tick > read_at;
        }
        let Some(known) = self.entries.get_mut(key).filter(|known| known.object.id() == uid) else { return false };
        let is_newer = version(&known.object).zip(found.parse().ok()).is_some_and(|(known, found)| known > found);
        let is_known =
            known.object.meta().resource_version.as_deref() == Some(found) || is_newer && known.tick > read_at;
        if is_known {
            self.tick += 1;
            known.tick = self.tick;
        }
        is_known
    }

    pub(super) fn is_confirmed_since(&self, key: &str, tick: u64) -> bool {
        self.entries.get(key).is_none_or(|entry| entry.tick > tick)
    }

    /// Records that the object with this UID is gone for good.
    pub(super) fn tombstone(&mut self, key: &str, uid: &str) -> Option<Change<K>> {
        let now = Instant::now();
        while let Some((_, uid)) = self.tombstone_times.pop_front_if(|(at, _)| now - *at > TOMBSTONE_LIFE) {
            self.tombstones.remove(&uid);
        }
        self.tick += 1;
        let uid: Arc<str> = uid.into();
        if self.tombstones.insert(Arc::clone(&uid), self.tick).is_none() {
            self.tombstone_times.push_back((now, Arc::clone(&uid)));
        }
        self.get(key).filter(|object| object.id() == &*uid)?;
        Some(Change::new(self.take(key).as_ref(), None))
    }

    /// The objects that nothing has confirmed since that tick.
    pub(super) fn unconfirmed_since(&self, tick: u64) -> impl Iterator<Item = &Observed<K>> {
        self.entries.values().filter(move |entry| entry.tick <= tick).map(|entry| &entry.object)
    }

    fn terms_of(&self, object: &Observed<K>) -> Vec<(&'static str, Box<str>)> {
        let unreadable = object.error().map(|_| (UNREADABLE.0, UNREADABLE.1.into()));
        (self.terms)(&object.or_empty())
            .into_iter()
            .map(|(index, value)| (index, value.into()))
            .chain(unreadable)
            .collect()
    }

    fn take(&mut self, key: &str) -> Option<Observed<K>> {
        let (key, entry) = self.entries.remove_entry(key)?;
        for (index, value) in self.terms_of(&entry.object) {
            self.indexes.entry(index).or_default().remove(&(value, Arc::clone(&key)));
        }
        Some(entry.object)
    }
}

#[cfg(test)]
mod tests {
    use mcm_api::Machine;
    use serde_json::json;

    use super::*;

    fn machine(uid: &str, version: u32, class: &str) -> Observed<Machine> {
        let metadata = json!({ "name": "m", "uid": uid, "resourceVersion": version.to_string() });
        serde_json::from_value::<Machine>(json!({ "metadata": metadata, "spec": { "class": { "name": class } } }))
            .unwrap()
            .into()
    }

    fn cache() -> Cache<Machine> {
        Cache::new(|machine| vec![("class", machine.spec.class.name.as_str().into())])
    }

    #[test]
    fn a_lagging_watch_undoes_neither_a_write_nor_a_deletion() {
        let mut cache = cache();
        cache.put("m", machine("a", 10, "large"), None);
        assert!(cache.put("m", machine("a", 9, "small"), None).is_none());
        cache.tombstone("m", "a");
        assert!(cache.put("m", machine("a", 11, "small"), None).is_none());
        cache.put("m", machine("b", 12, "small"), None);
        assert!(cache.tombstone("m", "a").is_none() && cache.get("m").is_some());
    }

    #[test]
    fn a_list_overrules_what_came_before_it_but_not_what_came_since() {
        let mut cache = cache();
        cache.put("m", machine("a", 10, "large"), None);
        let listed_at = cache.tick();
        assert_eq!(cache.unconfirmed_since(listed_at).count(), 1);
        assert!(cache.put("m", machine("a", 5, "restored"), Some(listed_at)).is_some());
        assert_eq!([cache.take_gone_back(), cache.take_gone_back()], [true, false]);

        let listed_at = cache.tick();
        cache.put("m", machine("a", 7, "written"), None);
        assert!(cache.put("m", machine("a", 6, "listed"), Some(listed_at)).is_none() && !cache.take_gone_back());
        assert_eq!(cache.unconfirmed_since(listed_at).count(), 0);
    }

    #[test]
    fn a_list_from_a_lagging_server_cache_confirms_what_it_has() {
        let mut cache = cache();
        cache.put("m", machine("a", 10, "large"), None);
        let listed_at = cache.tick();
        cache.put("m", machine("a", 9, "small"), None);
        assert_eq!(cache.unconfirmed_since(listed_at).count(), 0);
    }

    #[test]
    fn a_read_brings_back_only_what_was_deleted_before_it_was_sent() {
        let mut cache = cache();
        cache.put("m", machine("a", 10, "large"), None);
        let sent_before = cache.tick();
        cache.tombstone("m", "a");
        assert!(cache.put("m", machine("a", 10, "large"), Some(sent_before)).is_none());
        assert!(cache.put("m", machine("a", 5, "large"), Some(cache.tick())).is_some() && cache.take_gone_back());
    }

    #[test]
    fn a_version_confirms_only_what_a_whole_object_would_not_change() {
        for (uid, found) in [("a", 9), ("a", 10), ("a", 11), ("b", 9), ("b", 11)] {
            for (is_deleted, is_read_later) in [(false, false), (false, true), (true, false), (true, true)] {
                let mut cache = cache();
                let sent_before = cache.tick();
                cache.put("m", machine("a", 10, "large"), None);
                is_deleted.then(|| cache.tombstone("m", "a"));
                let read_at = if is_read_later { cache.tick() } else { sent_before };
                let is_confirmed = cache.confirm("m", uid, &found.to_string(), read_at);
                let is_unchanged = cache.put("m", machine(uid, found, "large"), Some(read_at)).is_none();
                assert_eq!(is_confirmed, is_unchanged && uid == "a", "{uid} {found} {is_deleted} {is_read_later}");
            }
        }
    }

    #[test]
    fn an_index_follows_its_object() {
        let mut cache = cache();
        cache.put("m", machine("a", 1, "small"), None);
        cache.put("m", machine("a", 2, "smaller"), None);
        assert_eq!(["small", "smaller"].map(|class| cache.with(("class", class)).count()), [0, 1]);
    }
}
