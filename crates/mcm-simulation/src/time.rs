//! Virtual time, counted from the start of a run.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

pub(crate) type Time = Duration;

const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The time of day, so long after a cluster in memory was made.
pub fn time_of_day(time: Duration) -> Timestamp {
    START + time
}

/// The time as Kubernetes stores it, in whole seconds.
pub(crate) fn stamp(time: Time) -> String {
    format!("{:.0}", time_of_day(time))
}

pub(crate) fn parse(stamp: &Value) -> Option<Time> {
    stamp.as_str()?.parse::<Timestamp>().ok()?.duration_since(START).try_into().ok()
}
