//! What a decision answers.

use jiff::Timestamp;

use super::event::Event;

/// What to do about an object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Decision<A> {
    /// Do this, and decide again.
    Act {
        /// What to do.
        action: A,
        /// What to record once it is done.
        events: Vec<Event>,
    },
    /// Nothing, until something changes or this time comes.
    Idle(Requeue),
}

impl<A> Decision<A> {
    /// An action that is worth no Event.
    pub fn act(action: A) -> Self {
        Self::Act { action, events: Vec::new() }
    }

    /// The action with its Events, or else when to decide again.
    pub fn into_action(self) -> Result<(A, Vec<Event>), Requeue> {
        match self {
            Self::Act { action, events } => Ok((action, events)),
            Self::Idle(requeue) => Err(requeue),
        }
    }
}

/// When to decide again although nothing has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requeue(pub Option<Timestamp>);

impl Requeue {
    /// Only a change is a reason to decide again.
    pub const NEVER: Self = Self(None);

    /// Decide again at this time.
    pub fn at(time: Timestamp) -> Self {
        Self(Some(time))
    }

    /// The earlier of both.
    pub fn or(self, other: Self) -> Self {
        Self(self.0.into_iter().chain(other.0).min())
    }

    /// The earliest of these times that is still ahead.
    pub fn earliest(times: impl IntoIterator<Item = Timestamp>, now: Timestamp) -> Self {
        Self(times.into_iter().filter(|time| *time > now).min())
    }
}
