//! The `kubectl machine` plugin. It works from a cluster's objects alone, with the decisions of `mcm-core`.

mod cli;
mod cluster;
mod completion;
mod explain;
#[cfg(test)]
mod fixtures;
mod fleet;
mod forecast;
mod history;
mod mirror;
mod output;
mod plan;
mod policies;
mod reference;
mod retire;
mod rollout;
mod status;
mod version;

use std::{env, io, path::Path, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use cli::{Cli, Command};
use cluster::Clusters;
use output::Screen;
use retire::Intent;

/// How a command ends, as its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Done = 0,
    Error = 1,
    WouldStall = 3,
}

impl Outcome {
    /// A reader that has left is no error, and changes no verdict.
    fn despite_closed_pipe(self, written: Result<()>) -> Result<Self> {
        match written {
            Err(error) if !is_closed_pipe(&error) => Err(error),
            _ => Ok(self),
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run().await.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return Outcome::Done;
        }
        output::complain("error", &format!("{error:#}"));
        Outcome::Error
    });
    ExitCode::from(outcome as u8)
}

async fn run() -> Result<Outcome> {
    mcm_client::install_crypto_provider();

    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    if words.next().is_some_and(|program| Path::new(&program).file_stem().is_some_and(|it| it == completion::HELPER)) {
        return completion::answer(&words.collect::<Vec<_>>()).await;
    }
    let Cli { command, options } = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap would exit with 2, where kubectl has 1.
        Err(usage) => {
            let outcome = if usage.use_stderr() { Outcome::Error } else { Outcome::Done };
            return outcome.despite_closed_pipe(usage.print().map_err(Into::into));
        }
    };
    let (clusters, screen) = (&Clusters::new(&options), &mut Screen::new(&options));
    match &command {
        Command::Forecast(subjects) => forecast::run(clusters, screen, subjects).await,
        Command::Plan(plan) => plan::run(clusters, screen, plan).await,
        Command::Explain(subjects) => explain::run(clusters, screen, subjects).await,
        Command::Status { deployments, watch: false } => status::run(clusters, screen, deployments).await,
        Command::Status { deployments, watch: true } => status::watch(clusters, screen, deployments).await,
        Command::History(subjects) => history::run(clusters, screen, subjects).await,
        Command::Rollout(command) => rollout::run(clusters, screen, command).await,
        Command::Replace { retirement, surge: false } => {
            retire::run(clusters, screen, Intent::Replace, retirement).await
        }
        Command::Replace { retirement, surge: true } => retire::run(clusters, screen, Intent::Surge, retirement).await,
        Command::Remove(retirement) => retire::run(clusters, screen, Intent::Remove, retirement).await,
        Command::Version { .. } => version::run(screen),
        Command::Completion { shell } => completion::script(*shell),
    }
}
