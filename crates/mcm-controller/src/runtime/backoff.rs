//! How long to wait after a failure. This is the only module that uses the `backoff` crate.
//!
//! That crate is unmaintained (RUSTSEC-2025-0012), as is its dependency `instant` (RUSTSEC-2024-0384). Neither advisory
//! is a vulnerability. `backon` can take its place by a change to this file alone.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

use super::rng::Rng;

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    first: Duration,
    longest: Duration,
}

impl Policy {
    /// For requests to an API server.
    pub const REQUEST: Self = Self::new(Duration::from_millis(500), Duration::from_secs(30));
    /// For watches, without which nothing happens.
    pub const WATCH: Self = Self::new(Duration::from_millis(250), Duration::from_secs(8));
    /// For evictions and deletions of pods, of which a drain may retry a hundred.
    pub const POD: Self = Self::new(Duration::from_secs(2), Duration::from_mins(1));
    /// For provider calls.
    pub const PROVIDER: Self = Self::new(Duration::from_secs(1), Duration::from_mins(2));
    /// For the replacement of Machines that failed before they joined.
    pub const REPLACEMENT: Self = Self::new(Duration::from_secs(5), Duration::from_mins(10));

    const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// For a cloud that is out of capacity.
    pub fn exhausted(longest: Duration) -> Self {
        Self::new(longest.min(Duration::from_secs(15)), longest)
    }

    /// The delay after so many failures in a row.
    pub fn delay(self, failures: u32, rng: &Rng) -> Duration {
        let mut delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_max_interval(self.longest)
            .with_multiplier(2.0)
            // Its own jitter cannot be seeded.
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        let delay = (0..failures.min(32)).filter_map(|_| delays.next_backoff()).last().unwrap_or(self.first);
        // It adds up to a nanosecond at random even so.
        rng.jitter(Duration::from_millis(delay.as_millis() as u64))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn delays_double_up_to_their_limit_and_follow_from_the_seed() {
        let delays = || {
            let rng = Rng::new(SeedableRng::seed_from_u64(1));
            [1, 2, 3, 8, u32::MAX].map(|failures| Policy::PROVIDER.delay(failures, &rng).as_secs_f64())
        };
        assert_eq!(delays(), delays());
        for (delay, most) in delays().into_iter().zip([1.0, 2.0, 4.0, 120.0, 120.0]) {
            assert!((most * 0.8..=most).contains(&delay), "{delay} against {most}");
        }
    }
}
