//! Stand-ins for objects that do not parse. New code uses [`Observed`].

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource};
use mcm_api::Metadata;

use crate::{kit::Observed, text::clipped};

/// No stored object can have this key, because it has a space.
const PROBLEM: &str = "unreadable because";

/// An object with nothing but its metadata, marked with why the rest cannot be read.
pub fn stand_in<K: Metadata + Default>(metadata: ObjectMeta, problem: &str) -> K {
    let mut object = K::default();
    *object.meta_mut() = metadata;
    object.set_annotation(PROBLEM, Some(&clipped(problem, 300)));
    object
}

/// Why the object cannot be read, if it is a stand-in.
pub fn problem(object: &impl Metadata) -> Option<&str> {
    object.annotation(PROBLEM)
}

pub(super) fn observed<K: Resource>(object: &Arc<K>) -> Observed<K> {
    match problem(&**object) {
        Some(error) => Observed::unreadable(object.meta().clone(), error),
        None => Observed::Parsed(Arc::clone(object)),
    }
}
