//! How the canary of a revision stands. It is kept on the revision's set.

use jiff::Timestamp;
use mcm_api::{MachineSet, Metadata, keys::annotation::CANARY};
use serde::{Deserialize, Serialize};

use super::rollout::revision;
use crate::time::to_seconds;

/// The reason of the Progressing condition of a rollout that was taken back.
pub const FAILED: &str = "CanaryFailed";

/// How far a canary has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state")]
#[non_exhaustive]
pub enum State {
    /// Its Machines have yet to take over from their predecessors.
    Starting,
    /// They are being watched.
    Soaking {
        /// Since when.
        since: Timestamp,
    },
    /// The rollout may go on.
    Passed,
    /// The rollout is taken back.
    Failed {
        /// What went wrong, as a sentence.
        evidence: String,
    },
}

/// The canary of one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Canary {
    /// How far it has come.
    #[serde(flatten)]
    pub state: State,
    /// The name of the set to go back to.
    pub previous: String,
    /// A set gets a new number when its template is rolled out again, and then a new canary.
    pub(crate) revision: i64,
    /// What failed before this time belongs to an earlier attempt.
    #[serde(default, rename = "startedAt")]
    pub(crate) started_at: Timestamp,
}

impl Canary {
    /// The canary of the set's present revision.
    pub(crate) fn of(set: &MachineSet) -> Option<Self> {
        serde_json::from_str::<Self>(set.annotation(CANARY)?).ok().filter(|canary| canary.revision == revision(set))
    }

    /// The same, unless it is left from an earlier rollout: another of the deployment's sets has since had a higher number.
    pub fn of_latest<'a>(set: &MachineSet, all: impl IntoIterator<Item = &'a MachineSet>) -> Option<Self> {
        Self::of(set).filter(|it| all.into_iter().all(|other| other.id() == set.id() || revision(other) < it.revision))
    }

    /// The value of the annotation, with the canary in this state.
    pub fn annotation(&self, state: State) -> String {
        serde_json::to_string(&Self { state, ..self.clone() }).unwrap_or_default()
    }

    /// The value of the annotation that tries the canary again.
    pub fn restarted(&self, now: Timestamp) -> String {
        Self { started_at: to_seconds(now), ..self.clone() }.annotation(State::Starting)
    }

    /// Whether it has no verdict yet.
    pub fn is_undecided(&self) -> bool {
        matches!(self.state, State::Starting | State::Soaking { .. })
    }

    /// Why it failed, if it did.
    pub fn evidence(&self) -> Option<&str> {
        if let State::Failed { evidence } = &self.state { Some(evidence) } else { None }
    }
}
