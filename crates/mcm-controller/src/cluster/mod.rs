//! Talking to an API server: requests with deadlines, and caches that follow it.

mod api;
mod cache;
mod error;
mod list;
mod patch;
mod store;
mod watch;

pub(crate) use api::{Api, Lease, Url};
pub(crate) use cache::{Cache, Term, Terms};
pub(crate) use error::{Error, Result};
pub(crate) use store::{Health, Scope, Store};
pub(crate) use watch::Pace;

/// A kind that can be cached.
pub(crate) trait Kind:
    kube::Resource<DynamicType = ()> + serde::de::DeserializeOwned + Default + Send + Sync + 'static
{
}

impl<K: kube::Resource<DynamicType = ()> + serde::de::DeserializeOwned + Default + Send + Sync + 'static> Kind for K {}
