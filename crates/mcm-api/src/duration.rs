//! Durations in Go's syntax.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Go counts nanoseconds in an `i64`.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

/// A duration as it was written, such as `90s` or `1h30m`. It is never reformatted, and may be malformed.
///
/// Two are equal when they mean the same, so `7m` equals `7m0s`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GoDuration(String);

/// Why a [`GoDuration`] has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DurationError {
    /// The text is not in Go's syntax.
    #[error("{0:?} is not a duration such as 90s, 10m or 1h30m")]
    Malformed(String),
    /// The duration is below zero.
    #[error("{0:?} is negative")]
    Negative(String),
    /// The duration is longer than Go can count.
    #[error("{0:?} is longer than 292 years")]
    TooLong(String),
}

impl GoDuration {
    /// The length of time that the text stands for.
    pub fn get(&self) -> Result<Duration, DurationError> {
        let text = || self.0.clone();
        let unsigned = self.0.strip_prefix(['+', '-']).unwrap_or(&self.0);
        // kube's parser also takes "", "++1s" and "1h0", which Go's refuses.
        let well_formed = unsigned == "0"
            || unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') && unsigned.ends_with(['s', 'm', 'h']);
        match unsigned.parse::<kube_core::Duration>().map(Duration::from) {
            Ok(_) if !well_formed => Err(DurationError::Malformed(text())),
            Ok(length) if self.0.starts_with('-') && !length.is_zero() => Err(DurationError::Negative(text())),
            Ok(length) if length > LONGEST => Err(DurationError::TooLong(text())),
            Ok(length) => Ok(length),
            Err(_) => Err(DurationError::Malformed(text())),
        }
    }
}

impl From<&str> for GoDuration {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

/// Writes the shortest form, to the millisecond: `1h30m`, `2.5s`.
impl From<Duration> for GoDuration {
    fn from(length: Duration) -> Self {
        let whole = length.as_secs();
        let seconds = ((whole % 60) * 1000 + u64::from(length.subsec_millis())) as f64 / 1000.0;
        let parts = [((whole / 3600) as f64, 'h'), ((whole / 60 % 60) as f64, 'm'), (seconds, 's')];
        let text: String = parts.iter().filter(|(n, _)| *n > 0.0).map(|(n, unit)| format!("{n}{unit}")).collect();
        Self(if text.is_empty() { "0s".to_owned() } else { text })
    }
}

impl PartialEq for GoDuration {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.get() == other.get()
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": r"^[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, millis) in
            [("0", 0), ("-0s", 0), ("+90s", 90_000), ("2h0m0s", 7_200_000), ("1.5m", 90_000), (".5s250ms", 750)]
        {
            assert_eq!(GoDuration::from(text).get(), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in ["", "-", "10", "1h0", "++1s", "1d", "two hours", " 1s", "1 s", "1h-5m", ".s", "1e3s"] {
            assert_eq!(GoDuration::from(text).get(), Err(DurationError::Malformed(text.into())), "{text}");
        }
        assert!(matches!(GoDuration::from("-5m").get(), Err(DurationError::Negative(_))));
        assert!(matches!(GoDuration::from("3000000h").get(), Err(DurationError::TooLong(_))));
    }

    #[test]
    fn spellings_of_one_length_are_equal() {
        assert_eq!(GoDuration::from("7m"), GoDuration::from("7m0s"));
        assert_ne!(GoDuration::from("soon"), GoDuration::from("later"));
        assert_eq!(GoDuration::from(Duration::from_secs(5400)).to_string(), "1h30m");
    }

    proptest! {
        #[test]
        fn any_text_is_a_duration_or_an_error_and_is_stored_as_it_came(text in "[-+]?([0-9.]{0,25}(ns|µs|ms|s|m|h|d|))*|\\PC*") {
            let duration = GoDuration::from(&*text);
            prop_assert!(duration.get().is_err() || text.contains(|c: char| c.is_ascii_digit()));
            prop_assert_eq!(serde_json::json!(duration), serde_json::json!(text));
        }

        #[test]
        fn what_is_written_reads_back(millis in 0..400_000_000u64) {
            let length = Duration::from_millis(millis);
            prop_assert!(GoDuration::from(length).get().unwrap().abs_diff(length) < Duration::from_micros(1));
        }

        #[test]
        fn any_text_gives_a_length_that_go_can_count_or_an_error(text in "[-+0-9.nuµmshe ]{0,30}|\\PC*") {
            prop_assert!(GoDuration::from(text.as_str()).get().unwrap_or_default() <= LONGEST);
        }
    }
}
