use mcm_simulation::{Flow, in_parallel};

use crate::assert_sound;

fn walk(flow: Flow) {
    assert_eq!(assert_sound(&format!("{flow:?}"), &flow.plan()).crashes, 0);
    let points = flow.crash_points();
    assert!(points.len() > 20, "{flow:?} has only {} crash points", points.len());
    in_parallel(&points, |crash| {
        let outcome = assert_sound(&format!("{flow:?} with {crash:?}"), &flow.plan().crashing(*crash));
        assert_eq!(outcome.crashes, 1, "{flow:?} never came to {crash:?}");
    });
}

#[test]
fn a_create_survives_every_crash() {
    walk(Flow::Create);
}

#[test]
fn a_deletion_survives_every_crash() {
    walk(Flow::Delete);
}

#[test]
fn a_repair_survives_every_crash() {
    walk(Flow::Repair);
}

#[test]
fn a_rollout_survives_every_crash() {
    walk(Flow::Rollout);
}

#[test]
fn an_in_place_update_survives_every_crash() {
    walk(Flow::InPlace);
}
