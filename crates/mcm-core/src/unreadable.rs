//! Stand-ins for objects that do not parse. Such an object still exists, and causes no create or delete.

use kube_core::ObjectMeta;
use mcm_api::Metadata;

use crate::text::clipped;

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
