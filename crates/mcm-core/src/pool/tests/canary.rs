//! Canaries, and going back after one has failed.

use mcm_api::keys::annotation::CANARY;

use super::*;
use crate::{fixtures::condition, model::canary::Canary};

/// A pool of `m0` and on, whose canary of `v2` is the next in number and has just begun its soak of 100 s.
fn soaking(replicas: i32, strategy: Value) -> World {
    let mut world = World::with_deployment(replicas, strategy);
    world.edit(json!({ "spec": { "revisionHistoryLimit": 0, "progressDeadlineSeconds": 20 } }));
    world.set_policy(json!({ "canary": { "machines": 1, "soak": "100s" } }));
    world.roll("v2");
    world.settle();
    assert_eq!(world.condition("Progressing").0, "CanarySoaking");
    world
}

impl World {
    fn pass(&mut self, seconds: i64) {
        let end = self.now + seconds;
        while self.now < end {
            self.run();
            self.advance();
        }
        self.settle();
    }

    fn fail_canary(&mut self) {
        self.set_phase(self.machines.len() - 1, "Failed");
        self.settle();
    }
}

#[test]
fn the_rollout_goes_on_only_after_the_soak() {
    for strategy in [rolling(1, 0), rolling(0, 1), rolling(3, 3)] {
        let mut world = soaking(4, strategy);
        world.pass(95);
        assert_eq!((&*world.classes(), world.made, world.condition("Ready").0), ("v1 v1 v1 v2", 5, "CanarySoaking"));
        world.pass(10);
        assert_eq!((&*world.classes(), world.sets.len()), ("v2 v2 v2 v2", 1));
    }
}

#[test]
fn a_failed_canary_is_replaced_with_the_old_template_and_the_spec_stays() {
    for replicas in [1, 3] {
        let mut world = soaking(replicas, rolling(1, 1));
        let spec = world.deployment().spec.clone();
        world.set_policy(json!({ "canary": {}, "maxDisrupted": 1, "freezes": [{ "from": at(0), "until": at(9999) }] }));
        world.set_phase(replicas as usize - 1, "Unknown");
        world.now += 15;
        world.run();
        assert_eq!(
            (world.machines.len(), world.deleted.len()),
            (replicas as usize + 1, 1),
            "its successor comes first"
        );
        world.state = LocalState::default();
        world.pass(30);
        assert_eq!(world.classes(), vec!["v1"; replicas as usize].join(" "));
        assert_eq!((&world.deployment().spec, world.causes.last()), (&spec, Some(&RemovalCause::CanaryFailed)));
        let (reason, message) = world.condition("Progressing");
        assert!(reason == "CanaryFailed" && message.contains("turned unhealthy"), "{message}");
        assert_eq!((world.condition("Stalled").0, world.deployment().status.updated_replicas), ("CanaryFailed", 0));

        // The verdict outlives its policy.
        world.policies.clear();
        world.edit(json!({ "spec": { "replicas": 4 } }));
        world.settle();
        assert_eq!(world.classes(), "v1 v1 v1 v1");
    }
}

#[test]
fn a_canary_that_never_joins_fails_before_it_is_deleted() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    world.set_policy(json!({ "canary": {} }));
    world.roll("v2");
    world.run();
    world.edit_machine(2, json!({ "status": { "lastOperation": { "type": "Create" } } }));
    world.fail_canary();
    assert_eq!((&*world.classes(), world.made), ("v1 v1", 3));
    assert!(world.condition("Progressing").1.contains("Machine m2 never joined"));
}

#[test]
fn a_new_template_a_retry_and_the_same_template_once_more_start_again() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 4] = [
        (|world| world.roll("v3"), "v1 v1 v3"),
        (
            |world| {
                let again = Canary::of(&world.sets[1]).unwrap().restarted(at(world.now));
                world.edit_set(1, json!({ "metadata": { "annotations": { CANARY: again } } }));
            },
            "v1 v1 v2",
        ),
        (
            |world| {
                world.edit(json!({ "spec": { "revisionHistoryLimit": 5 } }));
                world.roll("v1");
                world.settle();
                world.roll("v2");
            },
            "v1 v1 v2",
        ),
        (|world| world.edit(json!({ "spec": { "rollbackTo": {} } })), "v1 v1 v1"),
    ];
    for (change, want) in cases {
        let mut world = soaking(3, rolling(1, 0));
        world.fail_canary();
        change(&mut world);
        world.settle();
        let reason = if want == "v1 v1 v1" { "NewMachineSetAvailable" } else { "CanarySoaking" };
        assert_eq!((&*world.classes(), world.condition("Progressing").0), (want, reason));
    }
}

#[test]
fn sick_canaries_that_are_most_of_their_pool_fail_and_go_at_once() {
    let mut world = World::with_deployment(4, rolling(3, 0));
    world.set_policy(json!({ "canary": { "machines": 3 } }));
    world.roll("v2");
    world.settle();
    (1..4).for_each(|index| world.set_phase(index, "Unknown"));
    world.pass(30);
    assert_eq!((&*world.classes(), world.condition("Progressing").0), ("v1 v1 v1 v1", "CanaryFailed"));
}

#[test]
fn what_failed_before_a_canary_began_does_not_count_against_it() {
    let mut world = World::with_deployment(3, rolling(1, 1));
    world.set_policy(json!({ "canary": {} }));
    world.set_phase(0, "InPlaceUpdateFailed");
    world.now += 5;
    world.roll("v2");
    world.run();
    assert_eq!(Canary::of(&world.sets[1]).unwrap().evidence(), None);
}

#[test]
fn a_failed_canary_needs_no_window_after_the_spec_is_reverted() {
    let mut world = soaking(3, rolling(1, 0));
    world.set_policy(json!({ "canary": {}, "freezes": [{ "from": at(0), "until": at(9999) }] }));
    world.set_phase(2, "Unknown");
    world.now += 15;
    world.run();
    world.roll("v1");
    world.settle();
    assert_eq!((&*world.classes(), world.causes.last()), ("v1 v1 v1", Some(&RemovalCause::CanaryFailed)));
}

#[test]
fn a_canary_outlives_a_policy_that_is_missing_for_a_moment() {
    let mut world = soaking(3, rolling(1, 0));
    let policies = std::mem::take(&mut world.policies);
    world.run();
    world.policies = policies;
    world.pass(20);
    assert_eq!(world.condition("Progressing").0, "CanarySoaking");
}

#[test]
fn a_canary_whose_predecessor_waits_for_a_window_reads_no_pods() {
    let mut world = World::with_deployment(3, rolling(1, 0));
    world.set_policy(json!({ "canary": {}, "freezes": [{ "from": at(world.now + 1), "until": at(9999) }] }));
    world.roll("v2");
    world.settle();
    world.now += 600;
    assert_eq!((world.run(), &*world.classes()), (0, "v1 v1 v1 v2"));
}

#[test]
fn a_template_that_has_not_passed_is_never_gone_back_to() {
    for replicas in [1, 3] {
        let mut world = soaking(replicas, rolling(1, 0));
        world.roll("v3");
        world.settle();
        world.fail_canary();
        assert_eq!(world.classes(), vec!["v1"; replicas as usize].join(" "));
    }
}

#[test]
fn an_outage_or_a_cluster_out_of_sight_gives_no_verdict() {
    for (replicas, is_outage) in [(2, true), (5, true), (3, false)] {
        let mut world = soaking(replicas, rolling(1, 0));
        let ill = if is_outage { 0 } else { replicas as usize - 1 }..replicas as usize;
        ill.clone().for_each(|index| world.set_phase(index, "Unknown"));
        world.is_out_of_sight = !is_outage;
        world.pass(200);
        assert_eq!(world.condition("Progressing").0, "CanarySoaking");

        // The canary is the last to come back.
        for index in ill {
            world.set_phase(index, "Running");
            world.is_out_of_sight = false;
            world.pass(2);
        }
        world.pass(10);
        assert!(!world.classes().contains("v1"), "{}", world.classes());
    }
}

#[test]
fn pods_count_against_a_canary_only_if_their_workload_is_well_on_old_machines() {
    let unready = |since| json!({ "status": { "conditions": [condition("Ready", "False", since)] } });
    let crashing = |restarts| {
        let container = json!({ "restartCount": restarts, "state": { "waiting": { "reason": "CrashLoopBackOff" } } });
        with(&unready(0), json!({ "status": { "containerStatuses": [container] } }))
    };
    let job = json!({ "metadata": { "ownerReferences": [{ "apiVersion": "", "kind": "Job", "name": "j", "uid": "rs", "controller": true }] } });
    for (what, on_canary, on_old, fails_after) in [
        ("crash-loops", crashing(3), Some(json!({})), Some(0)),
        ("is unready", crashing(1), Some(json!({})), Some(50)),
        ("is unready", unready(90), Some(json!({})), Some(135)),
        ("unready only after the soak", unready(200), Some(json!({})), None),
        ("broken everywhere", crashing(9), Some(crashing(9)), None),
        ("alone", crashing(9), None, None),
        ("a Job's", with(&unready(0), job), Some(json!({})), None),
    ] {
        let mut world = soaking(3, rolling(1, 0));
        world.add_pod("new", "m3", on_canary);
        on_old.into_iter().for_each(|patch| world.add_pod("old", "m1", patch));
        world.pass(fails_after.map_or(0, |seconds: i64| (seconds - 10).max(0)));
        assert_eq!(world.condition("Progressing").0, "CanarySoaking", "{what}");
        world.pass(if fails_after.is_some() { 20 } else { 110 });
        let (reason, message) = world.condition("Progressing");
        match fails_after {
            Some(_) => assert!(message.contains(&format!("Pod app/new {what}")), "{message}"),
            None => assert_eq!(reason, "NewMachineSetAvailable", "{what}"),
        }
    }
}
