//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use mcm_api::{DurationError, GoDuration};

use crate::reference::{self, Reference};

/// See why a Machine waits, and see it coming.
#[derive(Debug, Parser)]
#[command(name = "kubectl-machine", bin_name = "kubectl machine", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Tell whether draining would stall, on what, and how to fix it
    ///
    /// It only reads. It exits with 0 if the drains are clear or only delayed,
    /// with 3 if one would stall for good, and with 1 on an error.
    #[command(verbatim_doc_comment)]
    Forecast {
        /// machine/, machineset/, machinedeployment/ or node/NAME;
        /// all are taken to be drained together [default: every Machine]
        #[arg(value_name = "KIND/NAME", value_parser = reference::any, verbatim_doc_comment)]
        subjects: Vec<Reference>,
    },
    /// Tell what a Machine waits for, and what happens next
    Explain {
        /// The name of a Machine, or of its Node
        #[arg(value_name = "NAME", value_parser = reference::machine)]
        machine: Reference,
    },
    /// Show deployments, sets and Machines as a tree
    Status {
        /// Only this MachineDeployment
        #[arg(value_name = "NAME", value_parser = reference::deployment)]
        deployment: Option<String>,
        /// Go on showing changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Follow and steer the rollout of a MachineDeployment
    #[command(subcommand)]
    Rollout(Rollout),
    /// Drain and delete a Machine, so that its set makes a new one
    Replace(Retirement),
    /// Drain and delete a Machine, and scale its pool down by one
    Remove(Retirement),
    /// Print a shell's completion script for kubectl-machine
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Subcommand)]
pub enum Rollout {
    /// Follow the rollout until it is complete
    Status {
        #[command(flatten)]
        pool: Pool,
        /// With =false, show it once
        #[arg(short, long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
        #[arg(num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set, hide_possible_values = true)]
        watch: bool,
        /// Give up after this long; 0 never does
        #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
        timeout: Duration,
    },
    /// List the revisions
    History {
        #[command(flatten)]
        pool: Pool,
        /// Show the template of this revision
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
    },
    /// Go back to an earlier revision
    Undo {
        #[command(flatten)]
        edit: PoolEdit,
        /// The revision; 0 is the previous one
        #[arg(long, value_name = "N", default_value_t = 0)]
        to_revision: i64,
    },
    /// Hold the rollout; scaling and repairs go on
    Pause(PoolEdit),
    /// Let a paused rollout go on
    Resume(PoolEdit),
    /// Roll every Machine, with no change to its spec
    Restart(PoolEdit),
}

#[derive(Debug, Args)]
pub struct Pool {
    /// The MachineDeployment
    #[arg(value_parser = reference::deployment)]
    pub name: String,
}

#[derive(Debug, Args)]
pub struct PoolEdit {
    #[command(flatten)]
    pub pool: Pool,
    /// Have the server check the change, and store nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
pub struct Retirement {
    /// The name of a Machine, or of its Node
    #[arg(value_name = "NAME", value_parser = reference::machine)]
    pub machine: Reference,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Check the change, store nothing, and exit as forecast does
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The namespace of the Machines [default: the context's]
    #[arg(short, long, global = true, value_parser = reference::name, next_line_help = true)]
    pub namespace: Option<String>,
    /// Look for Machines in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig of the cluster of the Machines
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context of the cluster of the Machines
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig of the cluster of the Nodes, if it is another
    #[arg(long, global = true, value_name = "FILE")]
    pub target_kubeconfig: Option<PathBuf>,
    /// The context of the cluster of the Nodes, if it is another
    #[arg(long, global = true, value_name = "NAME")]
    pub target_context: Option<String>,
    /// How long to wait for each answer; 0 is for ever
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub request_timeout: Duration,
    /// The format of the output
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

fn duration(text: &str) -> Result<Duration, DurationError> {
    GoDuration::from(text).get()
}

/// As in kubectl, a timeout of zero is none.
pub fn or_for_ever(timeout: Duration) -> Duration {
    if timeout.is_zero() { Duration::MAX } else { timeout }
}
