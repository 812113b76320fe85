//! Arithmetic on times that came from outside, and so may be anything.

use std::time::Duration;

use jiff::Timestamp;

/// `start + length`, or the end of time.
pub fn after(start: Timestamp, length: Duration) -> Timestamp {
    start.checked_add(length).unwrap_or(Timestamp::MAX)
}

/// How long it is from `start` to `end`; zero if `end` is earlier.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// The time as Kubernetes stores it: in whole seconds.
pub fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// When to decide again although nothing has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wake(pub Option<Timestamp>);

impl Wake {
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
