//! Whether a Machine is to be kept although it has failed. Its own controller and its set both ask.

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, Phase,
    keys::annotation::{LAST_NODE_PRESERVE, PRESERVE},
};

use crate::view::Node;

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

/// When its preservation ends or ended.
pub fn expiry(machine: &Machine) -> Option<Timestamp> {
    machine.status.current_status.preserve_expiry_time.as_ref().map(|time| time.0)
}

/// Until when its preservation runs, while it does.
pub(crate) fn runs_until(machine: &Machine, now: Timestamp) -> Option<Timestamp> {
    expiry(machine).filter(|expiry| now < *expiry)
}

/// Whether it has failed and is kept, so that it holds its place in its pool and nothing replaces it.
pub fn is_failed_and_kept(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Failed && expiry(machine).is_some()
}

/// The value of the Node's annotation, if it is none that can be acted on.
pub(crate) fn invalid_wish(node: &Node) -> Option<&str> {
    node.annotation(PRESERVE).filter(|value| Wish::parse(value).is_none())
}

/// Whether its preservation runs, or is asked for and about to start.
pub(crate) fn is_preserved(machine: &Machine, now: Timestamp) -> bool {
    let is_asked_for = || Wish::of(machine).is_some_and(|wish| wish.applies_in(machine.phase()));
    !machine.is_deleting() && expiry(machine).map_or_else(is_asked_for, |expiry| now < expiry)
}
