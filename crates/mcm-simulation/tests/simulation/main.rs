//! The fixed part of the simulation, and the tests of the simulation itself.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod bad_input;
mod crash_points;
mod hazards;
mod mutations;
mod parity;
mod seeds;

use mcm_simulation::Plan;

/// Fails with the end of the trace if the run breaks a rule.
fn assert_sound(name: &str, plan: &Plan) -> mcm_simulation::Outcome {
    let outcome = plan.run();
    if let Some(violation) = &outcome.violation {
        let trace = plan.replay().trace;
        panic!("{name} breaks {violation}\n{}", trace[trace.len().saturating_sub(60)..].join("\n"));
    }
    outcome
}
