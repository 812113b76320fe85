//! The command behind `make simulate`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
    time::Instant,
};

use clap::{Parser, ValueEnum};
use mcm_simulation::{Crash, Flow, Hazard, Outcome, Plan, in_parallel};
use parking_lot::Mutex;

/// How many of a trace's last lines a failure shows.
const TAIL: usize = 40;

/// Checks the controller's safety rules in a simulated world
#[derive(Parser)]
enum Command {
    /// Walk every crash point of every flow, and then run random seeds
    Run {
        /// How many seeds
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// The first of them
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Print all that happens with one seed
    Seed { seed: u64 },
    /// Print all that happens in the scene of one hazard
    Hazard {
        hazard: Hazard,
        /// Take the controller's defence out
        #[arg(long)]
        unguarded: bool,
    },
    /// Print all that happens in one flow
    Flow {
        flow: Flow,
        /// Crash before the write or provider call with this number
        #[arg(long, conflicts_with = "after")]
        before: Option<usize>,
        /// Crash after it
        #[arg(long)]
        after: Option<usize>,
    },
}

#[derive(Default)]
struct Tally {
    runs: usize,
    steps: usize,
    crashes: u64,
    failures: usize,
}

fn main() -> ExitCode {
    let is_sound = match Command::parse() {
        Command::Run { seeds, from } => {
            let seeds = (from..from.saturating_add(seeds)).map(|seed| (format!("seed {seed}"), Plan::random(seed)));
            run_all("crash points", &crash_points()) & run_all("seeds", &seeds.collect::<Vec<_>>())
        }
        Command::Seed { seed } => show(&Plan::random(seed).replay(), usize::MAX),
        Command::Hazard { hazard, unguarded } => {
            show(&if unguarded { hazard.unguarded() } else { hazard.scene() }.replay(), usize::MAX)
        }
        Command::Flow { flow, before, after } => {
            let crash = before.map(Crash::Before).or(after.map(Crash::After));
            show(&crash.into_iter().fold(flow.plan(), Plan::crashing).replay(), usize::MAX)
        }
    };
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each plan, with the arguments that replay it.
fn crash_points() -> Vec<(String, Plan)> {
    let of_flow = |flow: &Flow| {
        let (flow, name) = (*flow, flow.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default());
        flow.crash_points().into_iter().map(move |crash| match crash {
            Crash::Before(step) => (format!("flow {name} --before {step}"), flow.plan().crashing(crash)),
            Crash::After(step) => (format!("flow {name} --after {step}"), flow.plan().crashing(crash)),
        })
    };
    Flow::value_variants().iter().flat_map(of_flow).collect()
}

fn run_all(what: &str, plans: &[(String, Plan)]) -> bool {
    let (began, tally) = (Instant::now(), Mutex::new(Tally::default()));
    in_parallel(plans, |(arguments, plan)| {
        let outcome = plan.run();
        let tally = &mut *tally.lock();
        (tally.runs, tally.steps) = (tally.runs + 1, tally.steps + outcome.steps);
        tally.crashes += outcome.crashes;
        if let Some(violation) = &outcome.violation {
            tally.failures += 1;
            if tally.failures == 1 {
                show(&plan.replay(), TAIL);
            }
            println!("{arguments} breaks {violation}\n  replay: make replay RUN='{arguments}'");
        }
        let Tally { runs, steps, crashes, failures } = *tally;
        if runs % 500 == 0 || runs == plans.len() {
            let (all, seconds) = (plans.len(), began.elapsed().as_secs());
            println!("{runs} of {all} {what} in {seconds} s: {steps} steps, {crashes} crashes, {failures} failed");
        }
    });
    tally.into_inner().failures == 0
}

/// Prints the last lines of a trace, and tells whether the run was sound.
fn show(outcome: &Outcome, lines: usize) -> bool {
    let end = outcome.trace.iter().position(|line| line.contains(" checker ")).map_or(outcome.trace.len(), |at| at + 1);
    // The reader may have closed the pipe.
    let _ = writeln!(stdout(), "{}", outcome.trace[end.saturating_sub(lines)..end].join("\n"));
    outcome.violation.is_none()
}
