//! What one controller finds out and another must know. It lives in this process alone.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::runtime::{Listeners, Source};

/// Values by the name of their object. Listeners are told the name.
pub(crate) struct LocalStore<V> {
    values: Mutex<BTreeMap<String, V>>,
    listeners: Listeners<String>,
}

impl<V> Default for LocalStore<V> {
    fn default() -> Self {
        Self { values: Mutex::default(), listeners: Listeners::default() }
    }
}

impl<V: Clone + PartialEq> LocalStore<V> {
    pub fn get(&self, name: &str) -> Option<V> {
        self.values.lock().get(name).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, V> {
        self.values.lock().clone()
    }

    /// Tells whether that is a change.
    pub fn set(&self, name: &str, value: Option<V>) -> bool {
        let old = match value.clone() {
            Some(value) => self.values.lock().insert(name.into(), value),
            None => self.values.lock().remove(name),
        };
        if old != value {
            self.listeners.notify(&name.into());
        }
        old != value
    }
}

impl<V> Source<String> for LocalStore<V> {
    fn listeners(&self) -> &Listeners<String> {
        &self.listeners
    }
}
