//! Answers the standard cluster autoscaler from the caches, and carries out what it asks.

mod error;
mod groups;
mod report;
mod resize;

pub use error::Error;
pub use groups::{Group, NodeGroups};
