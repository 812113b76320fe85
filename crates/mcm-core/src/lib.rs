//! The decisions of machine-controller-manager, as pure functions.
//!
//! Each takes what was observed and the time, and returns the next step. Nothing here does I/O, reads a clock or
//! draws a random number, so a decision can be tested as a table and reused outside the controller.

mod amount;
pub mod class;
mod compat;
pub mod drain;
#[cfg(test)]
mod fixtures;
pub mod fleet;
pub mod forecast;
pub mod lifecycle;
mod managed_keys;
mod notice;
pub mod orphans;
pub mod ownership;
mod preserve;
mod quantity;
pub mod settings;
pub mod sight;
pub mod taints;
pub mod text;
pub mod time;
pub mod token;
pub mod unreadable;
pub mod validate;
pub mod view;

pub use compat::machine;
pub use notice::Notice;
