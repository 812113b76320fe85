//! The parts of a status text that programs read. This file alone writes and parses them.
//!
//! Gardener's CRDs prune any status field that upstream lacks, so the text is the only carrier that is always there.

use std::fmt;

use jiff::Timestamp;

use crate::text::rfc3339;

/// What a Machine waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitCode {
    /// Its creation or health timeout.
    Timeout,
    /// Its turn with the provider, which its creation timeout waits for too.
    Turn,
    /// The end of its pool's outage.
    Outage,
    /// The repair of another Machine.
    Repair,
    /// The replacement of a Machine that is gone.
    Replacement,
    /// The repairs of Machines that have waited longer.
    EarlierRepairs,
    /// Fewer repairs than a policy's `maxRepairs`.
    MaxRepairs,
    /// A hook.
    Hook,
    /// The drain of its Node.
    Drain,
    /// The budgets that hold that drain.
    Budgets,
    /// The agent that updates its Node.
    InPlaceUpdate,
}

impl WaitCode {
    fn template(self) -> &'static str {
        match self {
            Self::Timeout => "The Machine fails at {deadline}.",
            Self::Turn => "Its creation timeout stands still meanwhile.",
            Self::Outage => {
                "Most of its pool is unhealthy since {since}, which is an outage: repairs hold until {deadline}."
            }
            Self::Repair => {
                "Its timeout has passed, but a pool repairs one Machine at a time: waiting for Machine {object}."
            }
            Self::Replacement => {
                "Its timeout has passed, but a pool repairs one Machine at a time: waiting for its set to replace the last."
            }
            Self::EarlierRepairs => {
                "Its timeout has passed, but a pool repairs one Machine at a time: others have waited longer."
            }
            Self::MaxRepairs => {
                "Its timeout has passed, but MachinePolicy {object} allows no further repair at this time."
            }
            Self::Hook => "Deletion is held since {since}, with no deadline",
            Self::Drain => "Draining node {object} since {since}",
            Self::Budgets => "Budgets hold until {deadline}.",
            Self::InPlaceUpdate => "Its agent has until {deadline}.",
        }
    }
}

/// A wait. It displays as its words in a description.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wait {
    /// What for.
    pub code: WaitCode,
    /// Since when, if its words say.
    pub since: Option<Timestamp>,
    /// Until when, if it has an end.
    pub deadline: Option<Timestamp>,
    /// The name of the object that it is about.
    pub object: Option<String>,
}

impl Wait {
    /// A wait with no particulars.
    pub fn new(code: WaitCode) -> Self {
        Self { code, since: None, deadline: None, object: None }
    }

    pub(crate) fn since(self, since: Timestamp) -> Self {
        Self { since: Some(since), ..self }
    }

    pub(crate) fn until(self, deadline: Timestamp) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub(crate) fn about(self, object: &str) -> Self {
        Self { object: Some(object.into()), ..self }
    }

    /// The last wait of this kind that the description tells of.
    pub fn parse(description: &str, code: WaitCode) -> Option<Self> {
        let words = |text| str::split(text, ' ').map(|word| word.trim_end_matches(['.', ',', ':'])).collect::<Vec<_>>();
        let template = words(code.template());
        let read = |phrase: &[&str]| {
            template.iter().zip(phrase).try_fold(Self::new(code), |wait, (expected, word)| match *expected {
                "{since}" => Some(wait.since(word.parse().ok()?)),
                "{deadline}" => Some(wait.until(word.parse().ok()?)),
                "{object}" => Some(wait.about(word)),
                _ => (expected == word).then_some(wait),
            })
        };
        words(description).windows(template.len()).rev().find_map(read)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [since, deadline] = [self.since, self.deadline].map(|time| time.map(rfc3339).unwrap_or_default());
        let timed = self.code.template().replace("{since}", &since).replace("{deadline}", &deadline);
        f.write_str(&timed.replace("{object}", self.object.as_deref().unwrap_or_default()))
    }
}

/// The step at which upstream would take a deletion over. Its marker ends the description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeletionStep {
    /// Finding the VM.
    Start,
    /// Draining its Node.
    Drain,
    /// Deleting it.
    Vm,
    /// Deleting the Node.
    Node,
}

impl DeletionStep {
    pub(crate) fn marker(self) -> &'static str {
        match self {
            Self::Start => "Set machine status to termination. Now, getting VM Status",
            Self::Drain => "Initiate node drain",
            Self::Vm => "Initiate VM deletion",
            Self::Node => "Initiate node object deletion",
        }
    }

    /// Whether the description says that a drain had ended, perhaps before a restart or a takeover.
    pub fn is_past_drain(description: &str) -> bool {
        let upstreams_own = ["Delete Volume Attachments", "Initiate machine object finalizer removal"];
        [Self::Vm.marker(), Self::Node.marker()]
            .iter()
            .chain(&upstreams_own)
            .any(|marker| description.ends_with(marker))
    }
}

/// Fixed words that a later decision looks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phrase(&'static str);

impl Phrase {
    /// Opens the part of a description that tells of errors beside the main wait.
    pub const ASIDE: Self = Self(" Meanwhile: ");
    pub const PRESERVED: Self = Self(" Preserved until ");
    /// Upstream matches it to skip a second drain.
    pub const DRAINED: Self = Self("Preserved node drained successfully.");
    /// Upstream's marker of a set-up that has failed.
    pub const INITIALIZE: Self = Self("Initialize VM Instance");
    /// Tells a rollout that a policy holds from one that is complete. Both have the same reason.
    pub const ROLLOUT_WAITS: Self = Self("The rollout waits for ");
    /// Tells successors that wait for their turn from Machines that are too many.
    pub const REPLACEMENT_WAITS: Self = Self("Replacing its aged Machines waits for ");
    pub const SELECTS_ALL: Self = Self("must not be empty, or it would select everything");
    pub const SELECTS_NONE: Self =
        Self("matches none of the set's Machines. Restore it, or give them labels that it matches");

    pub fn is_in(self, text: &str) -> bool {
        text.contains(self.0)
    }

    /// The part of the text that comes before it.
    pub fn cut(self, text: &str) -> &str {
        text.split_once(self.0).map_or(text, |(before, _)| before)
    }
}

impl fmt::Display for Phrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// A set as a condition names it. The quotes tell it from its Machines, whose names start with its own.
pub(crate) fn quoted_set(name: &str) -> String {
    format!("MachineSet {name:?}")
}

pub(crate) fn names_set(message: &str, name: &str) -> bool {
    message.contains(&quoted_set(name))
}

/// Whether the message gives this time.
pub(crate) fn names_time(message: &str, time: Timestamp) -> bool {
    message.contains(&rfc3339(time))
}

#[cfg(test)]
mod tests {
    use super::{WaitCode::*, *};
    use crate::fixtures::at;

    #[test]
    fn each_wait_is_read_back_from_among_other_words_and_as_no_other() {
        let waits = [
            Wait::new(Timeout).until(at(9)),
            Wait::new(Outage).since(at(1)).until(at(9)),
            Wait::new(Repair).about("m.example"),
            Wait::new(Turn),
            Wait::new(Replacement),
            Wait::new(EarlierRepairs),
            Wait::new(MaxRepairs).about("p"),
            Wait::new(Hook).since(at(1)),
            Wait::new(Drain).about("n.example").since(at(1)),
            Wait::new(Budgets).until(at(9)),
            Wait::new(InPlaceUpdate).until(at(9)),
        ];
        for wait in &waits {
            let description = format!("The Machine fails at once. {wait}: and so on. Initiate node drain");
            let found: Vec<_> = waits.iter().filter_map(|any| Wait::parse(&description, any.code)).collect();
            assert_eq!(found, std::slice::from_ref(wait));
        }
    }
}
