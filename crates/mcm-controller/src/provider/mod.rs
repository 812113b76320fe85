//! The provider, and the classes and Secrets that it is called with.

mod classes;
mod cloud;

pub(crate) use classes::{Classes, ResolvedClass};
pub(crate) use cloud::{Cloud, to_operation_error};
