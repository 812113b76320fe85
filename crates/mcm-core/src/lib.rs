//! The decisions of machine-controller-manager, as pure functions.
//!
//! Each takes what was observed and the time, and returns the next step. Nothing here does I/O, reads a clock or
//! draws a random number, so a decision can be tested as a table and reused outside the controller.

pub mod class;
mod compat;
mod disruption;
pub mod drain;
#[cfg(test)]
mod fixtures;
pub mod kit;
pub mod lifecycle;
pub mod model;
pub mod node_group;
pub mod orphans;
pub mod policy;
pub mod pool;
pub mod settings;
pub mod taints;
pub mod token;

#[expect(deprecated, reason = "the names of release 0.1.0")]
pub use compat::{Notice, fleet, machine, sight, unreadable, validate};

// Each of these modules also has names of release 0.1.0, which are added here so that they stay in `compat`.
#[path = "forecast/mod.rs"]
mod current_forecast;
#[path = "text.rs"]
mod current_text;
#[path = "time.rs"]
mod current_time;
#[path = "view/mod.rs"]
mod current_view;

/// How the drains of some nodes would go.
pub mod forecast {
    pub use crate::{compat::forecast::*, current_forecast::*};
}

/// Keeps text that goes into a status short and steady.
pub mod text {
    pub use crate::{compat::text::*, current_text::*};
}

/// Arithmetic on times that came from outside, and so may be anything.
pub mod time {
    pub use crate::{compat::time::*, current_time::*};
}

/// Kubernetes objects, cut down to the fields that decisions read.
pub mod view {
    pub use crate::{compat::view::*, current_view::*};
}
