//! When something next happens to a Machine by itself.
//!
//! The controller's flags cannot be seen from here. A time that its status states is sure, and so is one that follows
//! from the spec. Any other assumes the flag's default, and says so.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    GoDuration, Machine, Metadata, Phase,
    keys::{
        annotation::{EFFECTIVE_CREATION_TIMEOUT, OUTAGE_ENDED, PRE_DRAIN_HOOK_PREFIX},
        condition::IN_PLACE_UPDATE,
        label::FORCE_DRAIN,
    },
};
use mcm_core::{
    drain::{self, Record},
    settings::Settings,
    text::is_true,
    time::after,
    view::Node,
};
use serde::Serialize;

use crate::fleet::preserved_until;

/// In a description, each of these says that a deletion has left its drain behind.
const PAST_DRAIN: [&str; 4] = [
    "Delete Volume Attachments",
    "Initiate VM deletion",
    "Initiate node object deletion",
    "Initiate machine object finalizer removal",
];

/// How long an updated Node may take to be healthy again.
const SETTLING: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deadline {
    pub at: Timestamp,
    /// What happens then, as a clause.
    pub then: &'static str,
    /// The flag that is taken to have its default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assumes_default_of: Option<&'static str>,
}

/// When the Machine's drain was asked for, if one is under way or held by a hook.
pub fn draining_since(machine: &Machine, node: Option<&Node>) -> Option<Timestamp> {
    let operation = &machine.status.last_operation;
    if let Some(deleted_at) = machine.deleted_at() {
        let is_past = PAST_DRAIN.iter().any(|marker| operation.description.contains(marker));
        return (machine.node_name().is_some() && !is_past).then_some(deleted_at);
    }
    match machine.phase() {
        Phase::Running => {
            // A Machine has a copy of its Node's conditions.
            let conditions = node.map_or(&machine.status.conditions, |node| &node.status.conditions);
            let update = conditions.iter().find(|it| it.kind == IN_PLACE_UPDATE && it.reason == "SelectedForUpdate")?;
            Some(update.last_transition_time.as_ref().map_or(machine.phase_since(), |time| time.0))
        }
        Phase::Failed if preserved_until(machine).is_some() => {
            operation.description.contains("Draining node ").then(|| machine.phase_since())
        }
        _ => None,
    }
}

/// The earliest deadline, if there is any.
pub fn next(machine: &Machine, node: Option<&Node>) -> Option<Deadline> {
    let preservation_ends = preserved_until(machine).map(|at| match machine.phase() {
        Phase::Failed if machine.controller().is_some() => sure(at, "its preservation ends, and its set replaces it"),
        _ => sure(at, "its preservation ends"),
    });
    let of_phase = of_phase(machine).filter(|_| !machine.is_deleting());
    of_drain(machine, node).into_iter().chain(of_phase).chain(preservation_ends).min_by_key(|deadline| deadline.at)
}

fn of_drain(machine: &Machine, node: Option<&Node>) -> Option<Deadline> {
    let start = draining_since(machine, node)?;
    let is_held = drain::hooks(machine, PRE_DRAIN_HOOK_PREFIX).next().is_some();
    let is_hooked = machine.status.last_operation.description.contains("with no deadline");
    let has_no_deadline = match machine.is_deleting() {
        true => is_held || is_hooked || drain::is_forced(machine),
        false => is_true(machine.label(FORCE_DRAIN)),
    };
    if has_no_deadline {
        return None;
    }
    let then = "budgets stop counting, and the remaining pods are deleted";
    let timeout = stated(machine, "Budgets hold until ", then).unwrap_or_else(|| Deadline {
        at: drain::deadline(machine, start, &Record::of(machine), &Settings::default()),
        then,
        assumes_default_of: length(machine.spec.drain_timeout.as_ref()).is_none().then_some("--machine-drain-timeout"),
    });
    let death = node.and_then(drain::dead_at).filter(|at| *at < timeout.at);
    Some(death.map_or(timeout, |at| sure(at, "its Node counts as dead, and the drain stops waiting for pods")))
}

fn of_phase(machine: &Machine) -> Option<Deadline> {
    let (spec, defaults) = (&machine.spec, Settings::default());
    let fails = match machine.controller() {
        Some(_) => "the Machine fails, and its set replaces it unless it is preserved",
        None => "the Machine fails, and nothing replaces it",
    };
    let timed = |start, own: Option<Duration>, (flag, default), then| Deadline {
        at: after(start, own.unwrap_or(default)),
        then,
        assumes_default_of: own.is_none().then_some(flag),
    };
    let worked_out = match machine.phase() {
        Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending => {
            let annotated = machine.annotation(EFFECTIVE_CREATION_TIMEOUT).map(GoDuration::from);
            let own = length(annotated.as_ref()).or(length(spec.creation_timeout.as_ref()));
            timed(machine.created_at(), own, ("--machine-creation-timeout", defaults.creation_timeout), fails)
        }
        Phase::Unknown | Phase::InPlaceUpdateFailed if spec.disable_health_timeout != Some(true) => {
            let outage_ended = machine.annotation(OUTAGE_ENDED).and_then(|time| time.parse().ok());
            let start = machine.phase_since().max(outage_ended.unwrap_or(Timestamp::MIN));
            let flag = ("--machine-health-timeout", defaults.health_timeout);
            timed(start, length(spec.health_timeout.as_ref()), flag, fails)
        }
        Phase::InPlaceUpdating => {
            let flag = ("--machine-inplace-update-timeout", defaults.in_place_timeout);
            let (own, then) = (length(spec.in_place_update_timeout.as_ref()), "the update fails");
            stated(machine, "Its agent has until ", then).unwrap_or(timed(machine.phase_since(), own, flag, then))
        }
        Phase::InPlaceUpdateSuccessful => {
            sure(after(machine.phase_since(), SETTLING), "the Machine turns Unknown, unless its Node is healthy")
        }
        _ => return None,
    };
    let outage = stated(machine, "repairs hold until ", "repairs go on, although most of the pool is unhealthy");
    Some(outage.or_else(|| stated(machine, "The Machine fails at ", fails)).unwrap_or(worked_out))
}

/// The time that follows these words in the Machine's description.
fn stated(machine: &Machine, words: &str, then: &'static str) -> Option<Deadline> {
    let (_, rest) = machine.status.last_operation.description.rsplit_once(words)?;
    Some(sure(rest.split_inclusive('Z').next()?.parse().ok()?, then))
}

fn sure(at: Timestamp, then: &'static str) -> Deadline {
    Deadline { at, then, assumes_default_of: None }
}

fn length(timeout: Option<&GoDuration>) -> Option<Duration> {
    timeout?.get().ok()
}
