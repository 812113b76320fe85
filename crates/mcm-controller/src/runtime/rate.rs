//! A token bucket on tokio's clock.

use std::time::Duration;

use tokio::time::Instant;

/// Allows a burst, and after that one use per interval.
#[derive(Clone, Debug)]
pub(crate) struct Rate {
    interval: Duration,
    burst: u32,
    /// When the bucket will be full again.
    full_at: Instant,
}

impl Rate {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst: burst.max(1), full_at: Instant::now() }
    }

    /// Books a use, and tells how long it has to wait.
    pub fn reserve(&mut self) -> Duration {
        let now = Instant::now();
        self.full_at = self.full_at.max(now) + self.interval;
        (self.full_at - now).saturating_sub(self.interval.saturating_mul(self.burst))
    }

    /// Books a use only if it need not wait.
    pub fn allow(&mut self) -> bool {
        let mut booked = self.clone();
        booked.reserve().is_zero().then(|| *self = booked).is_some()
    }

    pub fn is_full(&self) -> bool {
        self.full_at <= Instant::now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_then_the_interval_counts() {
        let mut rate = Rate::new(Duration::from_secs(10), 2);
        assert_eq!([rate.allow(), rate.allow(), rate.allow()], [true, true, false]);
        tokio::time::advance(Duration::from_secs(4)).await;
        assert_eq!([rate.reserve().as_secs(), rate.reserve().as_secs()], [6, 16]);
    }
}
