//! Why a set or a deployment cannot be acted on.

use std::sync::Arc;

use kube_core::SelectorExt;
use mcm_api::{LabelSelector, Machine, MachineDeployment, MachineSet, MachineTemplate, Metadata, StrategyType};

use super::{
    bounds::Bounds,
    managed_keys,
    selector::{self, selects},
    validate::{Invalid, machine_spec, require, template_meta},
};
use crate::{
    kit::{ParseErrors, Phrase},
    settings::Settings,
};

/// Twice the nodes that Kubernetes supports. More is a slip, which would create VMs until something runs out.
const MOST_REPLICAS: i32 = 10_000;

pub(crate) fn set(set: &MachineSet) -> Result<(), Invalid> {
    replicas(set.spec.replicas)?;
    pool(&set.spec.selector, &set.spec.template)
}

/// A set whose selector was edited so that it matches none of its Machines would let them all go, and make new ones.
pub(crate) fn keeps_machines(set: &MachineSet, live: &[&Arc<Machine>]) -> Result<(), Invalid> {
    let Ok(selector) = selector::parse(&set.spec.selector) else { return Ok(()) };
    let was_edited = set.metadata.generation.is_some_and(|generation| generation > set.status.observed_generation)
        || set.status.conditions.iter().any(|condition| Phrase::SELECTS_NONE.is_in(&condition.message));
    let loses_all = !live.is_empty() && !live.iter().any(|machine| selects(&selector, &***machine));
    require(!(was_edited && loses_all), "spec.selector", Phrase::SELECTS_NONE)
}

pub(crate) fn deployment(deployment: &MachineDeployment, settings: &Settings) -> Result<Bounds, Invalid> {
    let spec = &deployment.spec;
    replicas(spec.replicas)?;
    pool(&spec.selector, &spec.template)?;
    let can_update = settings.has_target || spec.strategy.kind != StrategyType::InPlaceUpdate;
    require(can_update, "spec.strategy.type", "InPlaceUpdate needs a target cluster")?;
    for (field, value) in [
        ("spec.minReadySeconds", Some(spec.min_ready_seconds)),
        ("spec.progressDeadlineSeconds", spec.progress_deadline_seconds),
        ("spec.revisionHistoryLimit", spec.revision_history_limit),
    ] {
        require(value.unwrap_or(0) >= 0, field, "must not be negative")?;
    }
    Bounds::of(spec)
}

fn replicas(replicas: i32) -> Result<(), Invalid> {
    require((0..=MOST_REPLICAS).contains(&replicas), "spec.replicas", format_args!("must be from 0 to {MOST_REPLICAS}"))
}

pub(crate) fn readable(object: &impl Metadata, errors: &ParseErrors) -> Result<(), Invalid> {
    errors.of(object).map_or(Ok(()), |error| Err(Invalid::new("spec", format_args!("cannot be read: {error}"))))
}

fn pool(labels: &LabelSelector, template: &MachineTemplate) -> Result<(), Invalid> {
    let selector = selector::parse(labels).map_err(|problem| Invalid::new("spec.selector", problem))?;
    require(selector.matches(&template.metadata.labels), "spec.selector", "must match the labels of spec.template")?;
    // The controller changes these labels, so each Machine would stop matching, and be replaced.
    let mut keys = labels.match_labels.keys().chain(labels.match_expressions.iter().map(|required| &required.key));
    if let Some(key) = keys.find(|key| managed_keys::LABELS.contains(&key.as_str())) {
        return Err(Invalid::new(
            "spec.selector",
            format_args!("must not use the label {key}, which the controller sets"),
        ));
    }
    require(!template.metadata.labels.is_empty(), "spec.template.metadata.labels", "must be set")?;
    // Every Machine would claim the same VM, and the first to go would delete it.
    require(template.spec.provider_id.is_empty(), "spec.template.spec.providerID", "must not be set")?;
    let checked = template_meta(&template.metadata).and_then(|()| machine_spec(&template.spec));
    checked.map_err(|invalid| invalid.under("spec.template"))
}
