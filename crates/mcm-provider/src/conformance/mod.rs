//! Checks that a provider keeps the promises that the controller relies on.
//!
//! The suite creates up to six real VMs, named `conformance-...`, and deletes them again whatever it finds.
//!
//! ```no_run
//! # use mcm_provider::{Provider, Secret, api::MachineClass, conformance::Suite};
//! # async fn example(provider: impl Provider, class: MachineClass, broken: MachineClass, secret: Secret) {
//! Suite::new(class, secret).bad_class(broken).run(&provider).await.assert_passed();
//! # }
//! ```

mod checks;
mod probe;
mod report;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use mcm_api::MachineClass;
pub use report::{Check, Outcome, Report};

use crate::{Provider, Secret};

/// What the checks are run with.
#[derive(Clone, Debug)]
#[must_use = "a suite does nothing until it is run"]
pub struct Suite {
    class: Arc<MachineClass>,
    secret: Secret,
    bad_class: Option<Arc<MachineClass>>,
    foreign_class: Option<Arc<MachineClass>>,
    patience: Duration,
}

impl Suite {
    /// A suite that creates its VMs from this class, with this secret.
    pub fn new(class: impl Into<Arc<MachineClass>>, secret: Secret) -> Self {
        Self { class: class.into(), secret, bad_class: None, foreign_class: None, patience: Duration::from_mins(2) }
    }

    /// Adds a class that the provider must refuse. Without one, that check is skipped.
    pub fn bad_class(self, class: impl Into<Arc<MachineClass>>) -> Self {
        Self { bad_class: Some(class.into()), ..self }
    }

    /// Adds a class of another cluster in the same account, whose VM must be neither seen nor touched. Without one, that
    /// check is skipped.
    pub fn foreign_class(self, class: impl Into<Arc<MachineClass>>) -> Self {
        Self { foreign_class: Some(class.into()), ..self }
    }

    /// Sets how long one call may take, and how long the cloud may take to show a change. The default is two minutes.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Runs every check. It needs a tokio runtime with its timer.
    pub async fn run(&self, provider: &dyn Provider) -> Report {
        checks::run(self, provider).await
    }
}
