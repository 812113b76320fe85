use mcm_simulation::{Flow, in_parallel};

use crate::assert_sound;

/// An unoptimized build is ten times slower, so most flows get a sample here. `make simulate` walks every point.
const SAMPLE: usize = 9;

fn walk(flow: Flow, stride: usize) {
    assert_eq!(assert_sound(&format!("{flow:?}"), &flow.plan()).crashes, 0);
    let points = flow.crash_points();
    assert!(points.len() > 20, "{flow:?} has only {} crash points", points.len());
    in_parallel(&Vec::from_iter(points.into_iter().step_by(stride)), |crash| {
        let outcome = assert_sound(&format!("{flow:?} with {crash:?}"), &flow.plan().crashing(*crash));
        assert_eq!(outcome.crashes, 1, "{flow:?} never came to {crash:?}");
    });
}

#[test]
fn a_create_survives_every_crash() {
    walk(Flow::Create, 1);
}

#[test]
fn a_deletion_survives_crashes() {
    walk(Flow::Delete, SAMPLE);
}

#[test]
fn a_repair_survives_crashes() {
    walk(Flow::Repair, SAMPLE);
}

#[test]
fn a_rollout_survives_crashes() {
    walk(Flow::Rollout, SAMPLE);
}

#[test]
fn an_in_place_update_survives_crashes() {
    walk(Flow::InPlace, SAMPLE);
}

#[test]
fn the_autoscalers_requests_survive_crashes() {
    walk(Flow::Autoscale, SAMPLE);
}

#[test]
fn a_requested_replacement_survives_crashes() {
    walk(Flow::Replace, SAMPLE);
}

#[test]
fn a_create_of_forty_minutes_gives_one_vm_across_a_change_of_leader() {
    walk(Flow::SlowCreate, SAMPLE * 3);
}

#[test]
fn a_policy_holds_across_crashes() {
    [Flow::Age, Flow::Budget, Flow::Canary].into_iter().for_each(|flow| walk(flow, SAMPLE * 3));
}

#[test]
fn a_create_that_falls_back_survives_every_crash() {
    walk(Flow::Fallback, 1);
}

#[test]
fn an_interruption_and_a_surge_survive_crashes() {
    [Flow::Interruption, Flow::Surge].into_iter().for_each(|flow| walk(flow, SAMPLE));
}
