//! Random numbers, from a seed that a simulation can set.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rand::{Rng as _, rngs::StdRng};

/// The one source of randomness: for jitter, names and tokens.
#[derive(Clone)]
pub(crate) struct Rng(Arc<Mutex<StdRng>>);

impl Rng {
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
