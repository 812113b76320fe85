//! Objects as an API server gave them, which need not parse. One that does not still exists, and is never judged.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use kube_core::{ObjectMeta, Resource};
use mcm_api::Metadata;

use crate::text::clipped;

/// An object in a cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Observed<K> {
    /// All of it is known.
    Parsed(Arc<K>),
    /// Only its metadata is.
    Unreadable {
        /// That metadata.
        metadata: Arc<ObjectMeta>,
        /// Why the rest does not parse.
        error: String,
    },
}

impl<K> Observed<K> {
    /// An object that does not parse, for this reason.
    pub fn unreadable(metadata: ObjectMeta, error: &str) -> Self {
        Self::Unreadable { metadata: Arc::new(metadata), error: clipped(error, 300) }
    }

    /// The object, if it parses.
    pub fn parsed(&self) -> Option<&Arc<K>> {
        if let Self::Parsed(object) = self { Some(object) } else { None }
    }

    /// Why it does not.
    pub fn error(&self) -> Option<&str> {
        if let Self::Unreadable { error, .. } = self { Some(error) } else { None }
    }
}

impl<K: Resource + Default> Observed<K> {
    /// The object, or one that has its metadata and is otherwise empty. That serves to count it, or to address it.
    pub fn or_empty(&self) -> Arc<K> {
        match self {
            Self::Parsed(object) => Arc::clone(object),
            Self::Unreadable { metadata, .. } => {
                let mut empty = K::default();
                *empty.meta_mut() = ObjectMeta::clone(metadata);
                Arc::new(empty)
            }
        }
    }
}

impl<K> From<K> for Observed<K> {
    fn from(object: K) -> Self {
        Self::Parsed(Arc::new(object))
    }
}

impl<K: Resource<DynamicType = ()> + Clone> Resource for Observed<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Parsed(object) => object.meta(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Parsed(object) => Arc::make_mut(object).meta_mut(),
            Self::Unreadable { metadata, .. } => Arc::make_mut(metadata),
        }
    }
}

/// Which objects of a list did not parse, where they must be counted with those that did.
#[derive(Clone, Debug, Default)]
pub struct ParseErrors(BTreeMap<String, String>);

impl ParseErrors {
    /// None.
    pub const NONE: &Self = &Self(BTreeMap::new());

    /// Gives [`Observed::or_empty`], and notes the error if there is one.
    pub fn note<K: Resource + Default>(&mut self, observed: &Observed<K>) -> Arc<K> {
        let object = observed.or_empty();
        self.0.extend(observed.error().map(|error| (object.id().to_owned(), error.to_owned())));
        object
    }

    /// Why the object cannot be read, if it cannot.
    pub fn of(&self, object: &impl Metadata) -> Option<&str> {
        self.0.get(object.id()).map(String::as_str)
    }
}
