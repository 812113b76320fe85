//! The clock and the dice. Everything that differs between two runs comes from here.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use rand::{Rng, rngs::StdRng};

/// Tells the time of day. Sleeping is left to tokio, whose clock a test can pause.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// The one source of randomness: for jitter, names and tokens.
#[derive(Clone)]
pub(crate) struct Dice(Arc<Mutex<StdRng>>);

impl Dice {
    pub fn new(rng: StdRng) -> Self {
        Self(Arc::new(Mutex::new(rng)))
    }

    /// The length, less up to a fifth.
    pub fn jitter(&self, length: Duration) -> Duration {
        length.mul_f64(self.0.lock().random_range(0.8..=1.0))
    }

    /// Characters for a bootstrap token.
    pub fn token(&self, length: usize) -> String {
        self.pick(b"0123456789abcdefghijklmnopqrstuvwxyz", length)
    }

    /// Characters for a name. Like those that Kubernetes picks, they spell no word.
    pub fn suffix(&self, length: usize) -> String {
        self.pick(b"bcdfghjklmnpqrstvwxz2456789", length)
    }

    fn pick(&self, alphabet: &[u8], length: usize) -> String {
        let mut rng = self.0.lock();
        (0..length).map(|_| char::from(alphabet[rng.random_range(0..alphabet.len())])).collect()
    }
}
