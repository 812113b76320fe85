//! Label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube_core::{Selector, SelectorExt};
use mcm_api::{LabelSelector, Labels, MachineSet, Metadata};

use crate::kit::Phrase;

pub(crate) fn parse(labels: &LabelSelector) -> Result<Selector, String> {
    if *labels == LabelSelector::default() {
        return Err(Phrase::SELECTS_ALL.to_string());
    }
    Selector::try_from(meta::LabelSelector::from(labels)).map_err(|error| error.to_string())
}

/// The selector in query form. One that is empty or malformed gives an empty text.
pub fn text(labels: &LabelSelector) -> String {
    parse(labels).map(|selector| selector.to_string()).unwrap_or_default()
}

pub(crate) fn selects(selector: &Selector, object: &impl Metadata) -> bool {
    const NONE: &Labels = &Labels::new();
    selector.matches(object.meta().labels.as_ref().unwrap_or(NONE))
}

/// Whether a list by this selector finds every one of these sets. After an edit of a deployment's, it may not.
pub(crate) fn selects_all<'a>(labels: &LabelSelector, mut sets: impl Iterator<Item = &'a MachineSet>) -> bool {
    parse(labels).is_ok_and(|selector| sets.all(|set| selects(&selector, set)))
}
