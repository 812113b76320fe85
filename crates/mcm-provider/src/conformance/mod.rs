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

use crate::{ClassRequest, Provider, Secret};

/// What the checks are run with.
#[derive(Clone, Debug)]
#[must_use = "a suite does nothing until it is run"]
pub struct Suite {
    class: ClassRequest,
    bad_class: Option<ClassRequest>,
    foreign_class: Option<ClassRequest>,
    patience: Duration,
}

impl Suite {
    /// A suite that creates its VMs from this class, with this secret.
    pub fn new(class: impl Into<Arc<MachineClass>>, secret: Secret) -> Self {
        let class = ClassRequest::new(class, secret);
        Self { class, bad_class: None, foreign_class: None, patience: Duration::from_mins(2) }
    }

    /// Adds a class that the provider must refuse. Without one, that check is skipped.
    pub fn bad_class(self, class: impl Into<Arc<MachineClass>>) -> Self {
        let secret = self.class.secret.clone();
        self.bad_class_with_secret(class, secret)
    }

    /// As [`bad_class`](Self::bad_class), for a class that does not share the suite's secret.
    pub fn bad_class_with_secret(self, class: impl Into<Arc<MachineClass>>, secret: Secret) -> Self {
        Self { bad_class: Some(ClassRequest::new(class, secret)), ..self }
    }

    /// Adds a class of another cluster in the same account, whose VM must be neither seen nor touched. Without one, that
    /// check is skipped.
    pub fn foreign_class(self, class: impl Into<Arc<MachineClass>>) -> Self {
        let secret = self.class.secret.clone();
        self.foreign_class_with_secret(class, secret)
    }

    /// As [`foreign_class`](Self::foreign_class), for a class that does not share the suite's secret.
    pub fn foreign_class_with_secret(self, class: impl Into<Arc<MachineClass>>, secret: Secret) -> Self {
        Self { foreign_class: Some(ClassRequest::new(class, secret)), ..self }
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
