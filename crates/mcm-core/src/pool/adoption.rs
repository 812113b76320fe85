//! Adopting what a selector matches, and releasing what it no longer does.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube_core::{Resource, SelectorExt};
use mcm_api::{LabelSelector, MachineSet, Metadata};

use super::step::Edit;
use crate::model::selector::{self, selects};

/// Whether the set was made for another selector than this one. Its own labels were then not edited to release it.
pub(super) fn predates(labels: &LabelSelector, set: &MachineSet) -> bool {
    selector::parse(labels).is_ok_and(|selector| !selector.matches(&set.spec.template.metadata.labels))
}

/// Makes `owner` the object's controller. The autoscaler looks only at the first reference.
pub(super) fn set_controller<O: Resource<DynamicType = ()>>(object: &mut impl Metadata, owner: Option<&O>) {
    let owners = object.meta_mut().owner_references.get_or_insert_default();
    let new = owner.and_then(|owner| owner.controller_owner_ref(&()));
    owners.retain(|old| old.controller != Some(true) && new.as_ref().is_none_or(|new| new.uid != old.uid));
    owners.splice(..0, new.map(|new| meta::OwnerReference { block_owner_deletion: Some(true), ..new }));
}

/// Those of `others` that the selector would take.
pub(super) fn adoptable<'a, K: Metadata>(
    labels: &LabelSelector,
    others: &'a [Arc<K>],
) -> impl Iterator<Item = &'a Arc<K>> + use<'a, K> {
    let selector = selector::parse(labels).ok();
    let is_free = |other: &K| other.controller().is_none() && !other.is_deleting();
    others.iter().filter(move |other| is_free(other) && selector.as_ref().is_some_and(|it| selects(it, &***other)))
}

/// The adoptions and releases that `owner` owes. Of `owned`, those that the selector does not match are released.
pub(super) fn claim<'a, K: Metadata + Clone + PartialEq + 'a>(
    owner: &impl Resource<DynamicType = ()>,
    labels: &LabelSelector,
    owned: impl Iterator<Item = &'a Arc<K>>,
    others: &'a [Arc<K>],
) -> Vec<Edit<K>> {
    let Ok(selector) = selector::parse(labels) else { return Vec::new() };
    let released =
        owned.filter(|child| !child.is_deleting() && !selects(&selector, &***child)).map(|child| (child, None));
    let adopted = adoptable(labels, others).map(|child| (child, Some(owner)));
    released.chain(adopted).filter_map(|(child, owner)| Edit::of(child, |child| set_controller(child, owner))).collect()
}
