//! Waiting on conditions rather than on time.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a probe saw: `true`, `Some` and `Ok` mean that the condition holds.
///
/// Prefer a `Result`, whose error says what was seen instead and ends up in the failure message.
pub trait Observation {
    /// What a condition that holds yields.
    type Value;

    /// The value, or a description of what was seen in its place.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Observation for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".to_owned())
    }
}

impl<T> Observation for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".to_owned())
    }
}

impl<T, E: Display> Observation for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| seen.to_string())
    }
}

/// Asks `probe` again and again until `what` holds, for at most `within`, even if the probe hangs.
pub async fn wait_for<O: Observation>(
    what: impl Display,
    within: Duration,
    mut probe: impl AsyncFnMut() -> O,
) -> Result<O::Value> {
    let deadline = Instant::now() + within;
    let mut last_seen = "no answer".to_owned();
    let attempts = async {
        loop {
            match probe().await.into_result() {
                Ok(value) => return value,
                Err(seen) => last_seen = seen,
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    timeout_at(deadline, attempts).await.map_err(|_| Error::TimedOut { what: what.to_string(), within, last_seen })
}

/// Asks `probe` again and again for all of `duration`, and fails as soon as `what` does not hold.
pub async fn holds_for<O: Observation>(
    what: impl Display,
    duration: Duration,
    mut probe: impl AsyncFnMut() -> O,
) -> Result<()> {
    let start = Instant::now();
    loop {
        if let Err(seen) = probe().await.into_result() {
            return Err(Error::DidNotHold { what: what.to_string(), after: start.elapsed(), seen });
        }
        if start.elapsed() >= duration {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_millis(10);
    const LONG: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn a_wait_yields_the_first_value_seen() {
        let mut seen = [None, None, Some(7)].into_iter();
        assert_eq!(wait_for("a number", LONG, async || seen.next().flatten()).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_timeout_says_what_was_seen_instead() {
        let error = wait_for("it is Running", SHORT, async || Err::<(), _>("Pending")).await.unwrap_err();
        assert_eq!(error.to_string(), "not within 10ms: it is Running; last seen: Pending");
    }

    #[tokio::test]
    async fn a_hung_probe_does_not_outlast_the_deadline() {
        let error = wait_for("an answer", SHORT, std::future::pending::<bool>).await.unwrap_err();
        assert!(matches!(error, Error::TimedOut { .. }));
    }

    #[tokio::test]
    async fn one_lapse_breaks_a_condition_that_should_hold() {
        let mut seen = [true, false, true].into_iter();
        let error = holds_for("steady", LONG, async || seen.next() == Some(true)).await.unwrap_err();
        assert!(matches!(error, Error::DidNotHold { .. }));
    }
}
