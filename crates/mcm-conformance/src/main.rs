//! Runs the conformance suite against an HTTP provider.

mod manifests;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use manifests::Manifests;
use mcm_api::{DurationError, GoDuration};
use mcm_provider::conformance::{Outcome, Report, Suite};
use mcm_provider_http::{HttpProvider, Options};

/// Checks that an HTTP provider keeps the promises that machine-controller-manager relies on.
///
/// It creates up to six real VMs, named conformance-..., and deletes them again. It exits with 0 if no check failed,
/// with 1 if one did, and with 2 if it could not start.
#[derive(Parser)]
#[command(version)]
struct Flags {
    #[command(flatten)]
    provider: Options,
    /// A file or folder with the MachineClasses and their Secrets, or - for standard input. It may be repeated
    #[arg(long, short, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Read the subfolders too
    #[arg(long, short = 'R')]
    recursive: bool,
    /// The class to create VMs from. Without it, the first one
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// A class that the provider must refuse
    #[arg(long, value_name = "NAME")]
    bad_class: Option<String>,
    /// A class of another cluster in the same account, whose VM must be neither seen nor touched
    #[arg(long, value_name = "NAME")]
    foreign_class: Option<String>,
    /// How long a call may take, and how long the cloud may take to show a change
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    patience: Duration,
}

fn duration(text: &str) -> Result<Duration, DurationError> {
    GoDuration::from(text).get()
}

async fn run(flags: &Flags) -> anyhow::Result<Report> {
    let provider = HttpProvider::new(&flags.provider)?;
    let manifests = Manifests::read(&flags.filename, flags.recursive)?;
    let class = manifests.class(flags.class.as_deref())?;
    let mut suite = Suite::new(class.clone(), manifests.secret_of(class)?).patience(flags.patience);
    if let Some(name) = &flags.bad_class {
        let class = manifests.class(Some(name))?;
        suite = suite.bad_class_with_secret(class.clone(), manifests.secret_of(class)?);
    }
    if let Some(name) = &flags.foreign_class {
        let class = manifests.class(Some(name))?;
        suite = suite.foreign_class_with_secret(class.clone(), manifests.secret_of(class)?);
    }
    Ok(suite.run(&provider).await)
}

fn summary(report: &Report) -> String {
    let count = |is: fn(&Outcome) -> bool| report.checks().iter().filter(|check| is(&check.outcome)).count();
    let passed = count(|outcome| matches!(outcome, Outcome::Passed));
    let failed = count(|outcome| matches!(outcome, Outcome::Failed(_)));
    format!("{passed} passed, {failed} failed, {} skipped", report.checks().len() - passed - failed)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Flags::parse()).await {
        Ok(report) => {
            println!("{report}\n{}", summary(&report));
            ExitCode::from(u8::from(!report.passed()))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
