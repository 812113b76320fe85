//! What the suite found.

use std::fmt;

/// How one check ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The provider keeps the promise.
    Passed,
    /// It could not be checked, for this reason.
    Skipped(String),
    /// The provider breaks the promise in this way.
    Failed(String),
}

/// One promise, and whether it is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// The promise, as a sentence.
    pub name: &'static str,
    /// How the check ended.
    pub outcome: Outcome,
}

/// All checks, in their order. It prints as one line each.
#[derive(Clone, Debug, Default)]
#[must_use = "a report may hold failures"]
pub struct Report {
    pub(super) checks: Vec<Check>,
}

impl Report {
    /// The checks.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| !matches!(check.outcome, Outcome::Failed(_)))
    }

    /// For tests.
    ///
    /// # Panics
    ///
    /// With the whole report, if a check failed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "the provider does not conform:\n{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(|Check { name, outcome }| match outcome {
            Outcome::Passed => writeln!(f, "ok    {name}"),
            Outcome::Skipped(why) => writeln!(f, "skip  {name}: {why}"),
            Outcome::Failed(why) => writeln!(f, "FAIL  {name}: {why}"),
        })
    }
}
