//! Whether a Machine is to be kept although it has failed. Its own controller and its set both ask.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase,
    keys::annotation::{LAST_NODE_PRESERVE, PRESERVE},
};

use crate::settings::Settings;

/// The values of the preserve annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    Now,
    WhenFailed,
    /// As [`Self::WhenFailed`], but set by the Machine's set.
    Auto,
    Never,
}

impl Wish {
    pub(crate) const AUTO: &str = "auto-preserved";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "now" => Self::Now,
            "when-failed" => Self::WhenFailed,
            Self::AUTO => Self::Auto,
            "false" => Self::Never,
            _ => return None,
        })
    }

    /// What is asked for the Machine. A value that was recorded from its Node wins.
    pub(crate) fn of(machine: &Machine) -> Option<Self> {
        [LAST_NODE_PRESERVE, PRESERVE].into_iter().find_map(|key| Self::parse(machine.annotation(key)?))
    }

    pub(crate) fn applies_in(self, phase: &Phase) -> bool {
        self == Self::Now || self != Self::Never && *phase == Phase::Failed
    }
}

pub(crate) fn expiry(machine: &Machine) -> Option<Timestamp> {
    machine.status.current_status.preserve_expiry_time.as_ref().map(|time| time.0)
}

pub(crate) fn timeout(machine: &Machine, settings: &Settings) -> Duration {
    machine.spec.machine_preserve_timeout.as_ref().and_then(|own| own.get().ok()).unwrap_or(settings.preserve_timeout)
}

/// Whether its preservation runs, or is asked for and about to start.
pub(crate) fn is_preserved(machine: &Machine, now: Timestamp) -> bool {
    let is_asked_for = || Wish::of(machine).is_some_and(|wish| wish.applies_in(machine.phase()));
    !machine.is_deleting() && expiry(machine).map_or_else(is_asked_for, |expiry| now < expiry)
}
