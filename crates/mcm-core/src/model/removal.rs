//! The annotations through which an autoscaler names the Machines that a scale-down is to take.

use jiff::Timestamp;
use mcm_api::{
    Machine, MachineDeployment, Metadata,
    keys::annotation::{MARKED_FOR_DELETION, PRIORITY, SCALER_TIME, TRIGGER_DELETION},
};

use crate::text::rfc3339;

/// The names in the deployment's annotation, each with the time at which it was asked for. Malformed entries are left out.
pub(crate) fn requests(deployment: &MachineDeployment, now: Timestamp) -> impl Iterator<Item = (&str, Timestamp)> {
    let scaled_at = scaled_at(deployment).unwrap_or(now);
    let text = deployment.annotation(TRIGGER_DELETION).unwrap_or_default();
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).filter_map(move |entry| {
        match entry.split_once('~') {
            Some((name, time)) => Some((name, time.parse().ok()?)),
            None => Some((entry, scaled_at)),
        }
    })
}

/// Makes these the entries of the annotation.
pub(crate) fn set_requests<'a>(deployment: &mut MachineDeployment, all: impl Iterator<Item = (&'a str, Timestamp)>) {
    let entries: Vec<_> = all.map(|(name, at)| format!("{name}~{}", rfc3339(at))).collect();
    deployment.set_annotation(TRIGGER_DELETION, Some(entries.join(",")).filter(|text| !text.is_empty()).as_deref());
}

/// When the autoscaler asked for the Machine's removal.
pub(crate) fn marked_at(machine: &Machine) -> Option<Timestamp> {
    machine.annotation(MARKED_FOR_DELETION).filter(|_| machine.annotation(PRIORITY) == Some("1"))?.parse().ok()
}

/// When it last scaled the deployment or set down.
pub(crate) fn scaled_at(object: &impl Metadata) -> Option<Timestamp> {
    object.annotation(SCALER_TIME)?.parse().ok()
}
