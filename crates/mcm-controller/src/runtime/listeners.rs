//! Tells whoever has asked of each change, at once.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

type Listener<E> = dyn Fn(&E) + Send + Sync;

/// Keeps a listener registered until it is dropped.
pub(crate) type Registration = Box<dyn Send + Sync>;

/// Something that a controller can watch.
pub(crate) trait Source<E: 'static> {
    fn listeners(&self) -> &Listeners<E>;

    /// The changes that would lead from nothing to its present state.
    fn replay(&self) -> Vec<E> {
        Vec::new()
    }
}

pub(crate) struct Listeners<E>(Mutex<Vec<Weak<Listener<E>>>>);

impl<E> Default for Listeners<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E: 'static> Listeners<E> {
    pub fn add(&self, listener: impl Fn(&E) + Send + Sync + 'static) -> Registration {
        let listener: Arc<Listener<E>> = Arc::new(listener);
        self.0.lock().push(Arc::downgrade(&listener));
        Box::new(listener)
    }

    pub fn notify(&self, change: &E) {
        let listeners: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener(change));
    }
}
