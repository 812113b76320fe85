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
pub fn to_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
