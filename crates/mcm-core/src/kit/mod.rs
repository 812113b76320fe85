//! The vocabulary that all decisions share. It knows nothing of Machines' lives or of pools.

pub(crate) mod amount;
mod connectivity;
mod decision;
mod event;
mod observed;
pub(crate) mod quantity;
mod retries;
mod wait;

pub use connectivity::Connectivity;
pub use decision::{Decision, Requeue};
pub use event::Event;
pub use observed::{Observed, ParseErrors};
pub use retries::{Backoff, ErrorKind, OperationError, Retries};
pub use wait::{DeletionStep, Wait, WaitCode};
pub(crate) use wait::{Phrase, names_set, names_time, quoted_set};
