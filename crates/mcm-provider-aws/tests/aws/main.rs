//! The provider against scripted replies, and against moto. `make test-aws` starts that and runs these.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod emulated;
mod example;
mod moto;
mod script;
mod scripted;
