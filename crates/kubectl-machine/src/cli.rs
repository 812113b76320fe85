//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use mcm_api::{DurationError, GoDuration};

use crate::reference;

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
    /// It takes Machines, pools and Nodes, or else every Machine, to be drained
    /// together. It only reads. It exits with 0 if the drains are clear or only
    /// delayed, with 3 if one would stall for good, and with 1 on an error.
    #[command(verbatim_doc_comment)]
    Forecast(Subjects),
    /// Tell which Machines will be replaced, when, and what will stall
    ///
    /// It follows the rollouts and MachinePolicies as they are now, and only
    /// reads. It exits with 3 if something would stall, and with 1 on an error.
    #[command(verbatim_doc_comment)]
    Plan(Plan),
    /// Tell what a Machine or a pool waits for, and what would help
    Explain(Subjects),
    /// Show deployments, sets and Machines as a tree
    Status {
        #[command(flatten)]
        deployments: Subjects,
        /// Go on showing changes
        #[arg(short, long)]
        watch: bool,
    },
    /// List the Machines that were removed, and why
    History(Subjects),
    /// Follow and steer the rollout of a MachineDeployment
    #[command(subcommand)]
    Rollout(Rollout),
    /// Drain and delete a Machine, so that its set makes a new one
    Replace {
        #[command(flatten)]
        retirement: Retirement,
        /// Bring up the new Machine first
        #[arg(long)]
        surge: bool,
    },
    /// Drain and delete a Machine, and scale its pool down by one
    Remove(Retirement),
    /// Print the version of this plugin
    Version {
        /// Taken for the sake of habit: no server is ever asked
        #[arg(long, hide = true)]
        client: bool,
    },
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
        pools: Subjects,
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
        pools: Subjects,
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
    /// Take the canary as passed, and skip the rest of its soak
    Promote(PoolEdit),
    /// Try a template again whose canary has failed
    Retry(PoolEdit),
}

#[derive(Debug, Args)]
pub struct Plan {
    #[command(flatten)]
    pub pools: Subjects,
    /// Plan as if the policies in this file or folder were applied
    #[arg(short, long, value_name = "FILE")]
    pub filename: Vec<PathBuf>,
    /// How far to look ahead
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=520))]
    pub weeks: u16,
    /// How long one replacement is taken to last
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub each: Duration,
}

#[derive(Debug, Args)]
pub struct Subjects {
    /// NAME..., KIND/NAME... or KIND NAME...
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// The objects with these labels, in place of names
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
}

#[derive(Debug, Args)]
pub struct PoolEdit {
    #[command(flatten)]
    pub pools: Subjects,
    #[command(flatten)]
    pub writes: Writes,
}

#[derive(Debug, Args)]
pub struct Retirement {
    #[command(flatten)]
    pub machines: Subjects,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub writes: Writes,
    /// Return only when it is done
    #[arg(long)]
    pub wait: bool,
    /// Give up waiting after this long; 0 never does
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration, requires = "wait")]
    #[arg(hide_default_value = true)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct Writes {
    /// Store nothing: client, or server (as with no value)
    #[arg(long, value_name = "HOW", default_value = "none", default_missing_value = "server")]
    #[arg(num_args = 0..=1, require_equals = true, hide_possible_values = true, hide_default_value = true)]
    pub dry_run: DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

impl DryRun {
    pub fn is_on(self) -> bool {
        self != Self::None
    }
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
    /// Act as this user, in both clusters
    #[arg(long = "as", global = true, value_name = "USER")]
    pub user: Option<String>,
    /// A group of that user; it may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "user")]
    pub groups: Vec<String>,
    /// How long to wait for each answer; 0 is for ever
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub request_timeout: Duration,
    /// The format of the output
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Print a table's rows and nothing else
    #[arg(long, global = true)]
    pub no_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
    Name,
}

fn duration(text: &str) -> Result<Duration, DurationError> {
    GoDuration::from(text).get()
}

/// As in kubectl, a timeout of zero is none.
pub fn or_for_ever(timeout: Duration) -> Duration {
    if timeout.is_zero() { Duration::MAX } else { timeout }
}
