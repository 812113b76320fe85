//! Windows, age, the budget and do-not-disrupt.

use mcm_api::keys::annotation::{
    DO_NOT_DISRUPT, KARPENTER_DO_NOT_DISRUPT, PROTECTED_SINCE, REPLACE, SCALE_DOWN_DISABLED,
};
use proptest::prelude::*;

use super::*;

/// The test begins at midnight.
fn from_two_to_three() -> Value {
    json!({ "windows": [{ "from": "02:00", "until": "03:00" }] })
}

const OPENS: i64 = 7200;

fn under(policy: Value, replicas: i32, strategy: Value) -> World {
    let mut world = World::with_deployment(replicas, strategy);
    world.set_policy(policy);
    world
}

fn annotated(key: &str, value: &str) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}

fn in_place(surge: i32, unavailable: i32) -> Value {
    let update = json!({ "maxSurge": surge, "maxUnavailable": unavailable, "orchestrationType": "Auto" });
    json!({ "type": "InPlaceUpdate", "inPlaceUpdate": update })
}

fn selected(world: &World) -> usize {
    world.nodes.iter().filter(|node| node.label(mcm_api::keys::label::UPDATE_SELECTED).is_some()).count()
}

#[test]
fn every_strategy_waits_for_its_window_with_its_new_set_and_no_new_machine() {
    for strategy in [rolling(1, 0), rolling(0, 1), rolling(2, 2), in_place(1, 1), json!({ "type": "Recreate" })] {
        let mut world = under(from_two_to_three(), 3, strategy.clone());
        world.edit(json!({ "spec": { "progressDeadlineSeconds": 60 } }));
        world.roll("v2");
        world.settle();
        assert_eq!((world.sizes(), world.made, selected(&world)), (vec![3, 0], 3, 0), "{strategy}");
        assert_eq!((world.requeue, world.reads.len()), (Requeue::at(at(OPENS)), 0));
        let (reason, message) = world.condition("Progressing");
        assert_eq!(reason, "NewMachineSetAvailable");
        assert!(message.ends_with("waits for a window of MachinePolicy p, until 2026-01-01T02:00:00Z."), "{message}");
        assert_eq!(world.condition("Ready").0, "WaitingForPolicy");
        assert!(
            world
                .nodes
                .iter()
                .all(|node| node.annotation(SCALE_DOWN_DISABLED).is_none() && node.spec.taints.is_empty())
        );

        world.now = OPENS - 1;
        assert_eq!(world.run(), 0);
        world.now = OPENS;
        world.run();
        assert!(world.made > 3 || !world.deleted.is_empty() || selected(&world) > 0, "{strategy}");
        assert_eq!(world.condition("Progressing").0, "NewMachineSetCreated");
    }
}

#[test]
fn a_rollout_that_waits_scales_and_is_repaired_with_the_new_template() {
    let mut world = under(from_two_to_three(), 3, rolling(1, 0));
    world.roll("v2");
    for (replicas, want) in [(2, "v1 v1"), (4, "v1 v1 v2 v2"), (3, "v1 v2 v2")] {
        world.edit(json!({ "spec": { "replicas": replicas } }));
        world.settle();
        assert_eq!(world.classes(), want);
    }
    world.set_phase(0, "Failed");
    world.settle();
    assert_eq!(world.classes(), "v2 v2 v2");
    assert_eq!(world.causes, [RemovalCause::ScaleDown, RemovalCause::ScaleDown, RemovalCause::Repair]);
}

#[test]
fn a_recreate_that_waits_goes_on_with_its_old_template() {
    let mut world = under(from_two_to_three(), 2, json!({ "type": "Recreate" }));
    world.roll("v2");
    world.set_phase(0, "Failed");
    world.edit(json!({ "spec": { "replicas": 3 } }));
    world.settle();
    assert_eq!(world.classes(), "v1 v1 v1");

    world.add_pod("job", "m3", annotated(DO_NOT_DISRUPT, "true"));
    world.now = OPENS;
    world.settle();
    assert_eq!(world.classes(), "v1 v1 v1");
    world.pods.clear();
    world.now += 10;
    world.run();
    assert_eq!(world.classes(), "");
    world.settle();
    assert_eq!(world.classes(), "v2 v2 v2");
}

#[test]
fn a_recreate_that_waits_for_its_budget_scales_and_is_repaired() {
    let mut world = under(json!({ "maxDisrupted": 0 }), 2, json!({ "type": "Recreate" }));
    world.roll("v2");
    world.settle();
    world.set_phase(0, "Failed");
    world.settle();
    world.edit(json!({ "spec": { "replicas": 3 } }));
    world.settle();
    assert_eq!(world.classes(), "v1 v1 v1");
    world.set_policy(json!({ "maxDisrupted": 1 }));
    world.settle();
    assert_eq!((&*world.classes(), world.made), ("v2 v2 v2", 7));
}

#[test]
fn a_successor_that_never_joins_stalls_the_rollout_and_is_no_wait_for_the_budget() {
    let mut world = under(json!({ "maxDisrupted": 5 }), 3, rolling(1, 0));
    world.edit(json!({ "spec": { "progressDeadlineSeconds": 700 } }));
    world.roll("v2");
    world.run();
    world.set_phase(3, "Pending");
    for _ in 0..2 {
        world.now += 650;
        world.run();
    }
    let (reason, message) = world.condition("Progressing");
    assert!(reason == "ProgressDeadlineExceeded" && message.contains("m3"), "{reason}: {message}");
    assert_eq!(world.report.unwrap().due, [("Successor", 3)]);
}

#[test]
fn a_pool_whose_deletion_is_refused_gives_up_its_turn_until_the_retry() {
    let mut world = under(json!({ "maxDisrupted": 1 }), 1, rolling(1, 0));
    world.undeletable.push("m0".into());
    world.roll("v2");
    world.settle();
    assert_eq!((&*world.classes(), world.demand.as_ref().unwrap().wanted), ("v1 v2", 0));
    world.undeletable.clear();
    world.now += 30;
    world.settle();
    assert_eq!(world.classes(), "v2");
}

#[test]
fn a_scale_down_takes_the_joining_successor_and_not_the_machine_that_waits_for_it() {
    let mut world = under(json!({}), 3, rolling(1, 0));
    world.edit_machine(0, annotated(REPLACE, ""));
    world.run();
    world.set_phase(3, "Pending");
    world.edit(json!({ "spec": { "replicas": 2 } }));
    world.run();
    assert_eq!(world.deleted, ["m3", "m1"]);
}

#[test]
fn a_request_uses_up_the_budget_of_what_is_due_beside_it() {
    let mut world = under(json!({ "maxDisrupted": 1 }), 4, rolling(0, 3));
    world.edit_machine(2, annotated(REPLACE, ""));
    world.roll("v2");
    world.run();
    assert_eq!(world.deleted, ["m2"]);
}

#[test]
fn a_pause_does_not_let_a_requested_machine_go_before_its_successor() {
    let mut world = under(json!({}), 3, rolling(1, 1));
    world.edit_machine(0, annotated(REPLACE, ""));
    world.run();
    world.edit(json!({ "spec": { "paused": true } }));
    world.run();
    assert_eq!((world.machines.len(), world.deleted.len()), (4, 0));
}

#[test]
fn a_successor_stays_when_the_window_closes_and_a_scale_down_still_takes_one() {
    for cause in ["rollout", "age"] {
        let mut world = under(from_two_to_three(), 3, rolling(1, 0));
        match cause {
            "age" => world.set_policy(with(&from_two_to_three(), json!({ "maxAge": "2h" }))),
            _ => world.roll("v2"),
        }
        world.now = OPENS + 3599;
        world.run();
        world.settle();
        assert_eq!((world.machines.len(), world.deleted.len()), (4, 0), "{cause}");
        let want = if cause == "age" { "MachinesAvailable" } else { "WaitingForPolicy" };
        assert_eq!(world.condition("Ready").0, want);
        world.edit(json!({ "spec": { "replicas": 2 } }));
        world.settle();
        assert_eq!(world.deleted, ["m0"], "{cause}");
    }
}

#[test]
fn a_policy_takes_back_a_surplus_that_a_rollout_has_not_deleted_yet() {
    let mut world = World::with_deployment(3, rolling(0, 1));
    world.roll("v2");
    while world.sizes()[0] == 3 {
        world.step();
    }
    world.set_policy(from_two_to_three());
    world.settle();
    assert_eq!(world.classes(), "v1 v1 v1");
}

#[test]
fn the_oldest_goes_first_after_its_successor_serves_or_within_max_unavailable() {
    for (strategy, want) in [(rolling(1, 2), (4, 0)), (rolling(0, 1), (3, 1)), (json!({ "type": "Recreate" }), (4, 0))]
    {
        let mut world = under(json!({ "maxAge": "1h" }), 3, strategy);
        world.edit_node(1, json!({ "metadata": { "creationTimestamp": at(-5) } }));
        world.now = 3200;
        world.run();
        assert!(world.requeue.0.is_some_and(|time| (at(3235)..=at(3600)).contains(&time)));
        world.now = 3600;
        world.run();
        assert_eq!((world.made, world.deleted.len()), want);
        world.settle();
        assert_eq!((&world.deleted[..], world.sizes()), (&["m1", "m0", "m2"].map(String::from)[..], vec![3]));
        assert_eq!(world.causes, [const { RemovalCause::Age }; 3]);
    }
}

#[test]
fn age_waits_for_an_outage_a_pause_a_flawed_policy_and_a_cluster_out_of_sight() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 4] = [
        (|world| (1..4).for_each(|index| world.set_phase(index, "Unknown")), "Outage"),
        (|world| world.edit(json!({ "spec": { "paused": true } })), "Paused"),
        (|world| world.policies.push(crate::fixtures::policy("q", json!({ "maxAge": "30d" }))), "InvalidPolicy"),
        (|world| world.is_out_of_sight = true, "ClusterUnreachable"),
    ];
    for (change, want) in cases {
        let mut world = under(json!({ "maxAge": "1h" }), 4, rolling(1, 0));
        world.now = 3600;
        change(&mut world);
        world.settle();
        assert_eq!((world.made, &*world.report.unwrap().queue[0].reason), (4, want));
    }
}

#[test]
fn what_is_disrupted_for_any_cause_uses_up_the_budget_and_a_request_does_not_wait() {
    let mut world = under(json!({ "maxDisrupted": 1, "maxAge": "1h" }), 4, rolling(2, 0));
    world.set_phase(0, "Unknown");
    world.now = 3600;
    world.settle();
    assert_eq!(world.made, 4);
    assert!(world.condition("Progressing").1.contains("the budget of MachinePolicy p, which allows 1"));
    world.set_phase(0, "Running");
    world.set_policy(json!({ "maxDisrupted": 0, "maxAge": "1h" }));
    world.edit_machine(2, annotated(REPLACE, ""));
    world.edit_machine(2, annotated(DO_NOT_DISRUPT, "true"));
    world.settle();
    assert_eq!((world.made, &world.deleted[..]), (5, &["m2".to_owned()][..]));
}

#[test]
fn a_machine_its_node_or_an_unfinished_pod_protects_it_and_no_other() {
    type Protect = fn(&mut World);
    fn with_karpenters(world: &mut World, value: &str, status: Value) {
        world.add_pod("job", "m0", with(&annotated(KARPENTER_DO_NOT_DISRUPT, value), json!({ "status": status })));
    }
    let cases: [(Protect, Option<&str>); 8] = [
        (|world| world.edit_machine(0, annotated(DO_NOT_DISRUPT, "true")), Some("Machine m0 to lose")),
        (|world| world.edit_node(0, annotated(DO_NOT_DISRUPT, "true")), Some("Node m0 of")),
        (|world| world.add_pod("job", "m0", annotated(DO_NOT_DISRUPT, "true")), Some("pod app/job")),
        (|world| with_karpenters(world, "true", json!({})), Some("pod app/job")),
        (|world| with_karpenters(world, "1h", json!({ "startTime": at(0) })), Some("pod app/job")),
        (|world| with_karpenters(world, "1h", json!({ "startTime": at(-3600) })), None),
        (|world| with_karpenters(world, "true", json!({ "phase": "Succeeded" })), None),
        (|world| world.add_pod("job", "m0", annotated(DO_NOT_DISRUPT, "false")), None),
    ];
    for (protect, want) in cases {
        let mut world = under(json!({}), 3, rolling(1, 0));
        protect(&mut world);
        world.roll("v2");
        world.settle();
        assert_eq!((world.classes().contains("v1"), world.machines.len()), (want.is_some(), 3), "{want:?}");
        assert!(world.condition("Progressing").1.contains(want.unwrap_or("successfully")), "{want:?}");
    }
}

#[test]
fn a_pod_that_arrives_while_the_successor_boots_is_seen_and_only_the_next_candidates_are_read() {
    let mut world = under(json!({}), 20, rolling(1, 0));
    world.roll("v2");
    world.run();
    assert_eq!(world.reads, ["m0"]);
    world.add_pod("job", "m0", annotated(DO_NOT_DISRUPT, "true"));
    world.advance();
    world.run();
    assert_eq!((&world.deleted[..], world.reads.len()), (&["m1".to_owned()][..], 3));
}

#[test]
fn the_timeout_counts_from_the_first_hold_whatever_pods_follow() {
    let mut world = under(with(&from_two_to_three(), json!({ "doNotDisruptTimeout": "10m" })), 1, rolling(1, 0));
    world.add_pod("first", "m0", annotated(DO_NOT_DISRUPT, "true"));
    world.roll("v2");
    world.run();
    world.now = OPENS;
    world.run();
    assert_eq!(world.machines[0].annotation(PROTECTED_SINCE), Some("2026-01-01T02:00:00Z"));
    world.pods.clear();
    world.add_pod("second", "m0", annotated(DO_NOT_DISRUPT, "true"));
    world.state = LocalState::default();
    world.now = OPENS + 599;
    world.run();
    assert!(world.condition("Progressing").1.contains("app/second") && world.made == 1);
    assert_eq!(world.requeue, Requeue::at(at(OPENS + 600)));

    let mut taken_back = world.clone();
    taken_back.roll("v1");
    taken_back.run();
    assert_eq!(taken_back.machines[0].annotation(PROTECTED_SINCE), None);
    world.now += 1;
    world.settle();
    assert_eq!(world.classes(), "v2");
}

#[test]
fn a_scale_down_prefers_what_nothing_protects_in_any_set_and_does_not_wait_for_it() {
    let mut world = under(from_two_to_three(), 3, rolling(1, 0));
    world.add_pod("job", "m0", annotated(DO_NOT_DISRUPT, "true"));
    world.edit_node(1, annotated(DO_NOT_DISRUPT, "true"));
    let mut scale = |replicas: i32, class| {
        world.roll(class);
        world.edit(json!({ "spec": { "replicas": replicas } }));
        world.settle();
        world.now += 100;
    };
    [(2, "v1"), (2, "v2"), (3, "v2"), (2, "v2"), (1, "v2")]
        .into_iter()
        .for_each(|(replicas, class)| scale(replicas, class));
    assert_eq!(world.deleted, ["m2", "m3", "m0"]);
}

#[test]
fn an_in_place_update_takes_no_more_than_the_budget() {
    let mut world = under(json!({ "maxDisrupted": 2 }), 6, in_place(0, 4));
    world.roll("v2");
    world.settle();
    assert_eq!((selected(&world), world.made), (2, 6));
}

#[test]
fn the_report_stays_as_it_is_when_a_machine_falls_due_outside_its_window() {
    let mut world = under(with(&from_two_to_three(), json!({ "maxAge": "1h" })), 1, rolling(1, 0));
    world.run();
    let before = world.report.clone().unwrap().queue;
    world.now = 3600;
    world.run();
    assert_eq!(before, world.report.unwrap().queue);
    assert_eq!((&*before[0].reason, before[0].not_before.as_ref().unwrap().0), ("OutsideWindow", at(OPENS)));
}

#[derive(Clone, Debug)]
enum Happening {
    Scale(i32),
    Roll(&'static str),
    Wait(i64),
    Close(bool),
    Protect(usize, bool),
    Fall(usize, &'static str),
    Restart,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        (0..7).prop_map(Happening::Scale),
        prop::sample::select(&["v1", "v2", "v3"][..]).prop_map(Happening::Roll),
        prop::sample::select(&[0, 0, 3600][..]).prop_map(Happening::Wait),
        any::<bool>().prop_map(Happening::Close),
        (0..6_usize, any::<bool>()).prop_map(|(index, is_set)| Happening::Protect(index, is_set)),
        (0..6_usize, prop::sample::select(&["Unknown", "Failed"][..]))
            .prop_map(|(index, to)| Happening::Fall(index, to)),
        Just(Happening::Restart),
    ]
}

proptest! {
    #[test]
    fn nothing_voluntary_passes_a_freeze_a_budget_or_a_protection_and_all_is_replaced_in_the_end(
        (replicas, surge, unavailable, budget) in (1..6, 0..3, 0..3, 1..3_usize),
        happenings in prop::collection::vec((happening(), any::<bool>()), 1..14),
    ) {
        let policy = |is_closed: bool| {
            let freezes = Vec::from_iter(is_closed.then(|| json!({ "from": at(0), "until": at(9_999_999) })));
            json!({ "maxAge": "1h", "maxDisrupted": budget, "freezes": freezes })
        };
        let (mut world, mut is_closed) = (under(policy(false), replicas, rolling(surge, unavailable)), false);
        for (happening, does_time_pass) in happenings {
            let index = |index: usize| index.checked_rem(world.machines.len());
            match happening {
                Happening::Scale(replicas) => world.edit(json!({ "spec": { "replicas": replicas } })),
                Happening::Roll(class) => world.roll(class),
                Happening::Wait(seconds) => world.now += seconds,
                Happening::Close(now) => is_closed = now,
                Happening::Protect(at, is_set) => index(at).into_iter().for_each(|it| world.edit_node(it, annotated(DO_NOT_DISRUPT, &is_set.to_string()))),
                Happening::Fall(at, phase) => index(at).into_iter().for_each(|it| world.set_phase(it, phase)),
                Happening::Restart => world.state = LocalState::default(),
            }
            world.set_policy(policy(is_closed));
            let disrupted = |world: &World| world.machines.iter().filter(|it| crate::policy::is_disrupted(it, None, false)).count();
            for _ in 0..200 {
                let (before, replicas) = (disrupted(&world), world.deployment().spec.replicas as usize);
                let live = world.classes().split_whitespace().count();
                match world.step() {
                    None => break,
                    Some(Action::DeleteMachines(_, all)) => for (machine, removal) in &all {
                        if matches!(removal.cause, RemovalCause::Rollout | RemovalCause::Age) {
                            let node = world.nodes.iter().find(|node| node.name() == machine.name()).unwrap();
                            prop_assert!(!is_closed && node.annotation(DO_NOT_DISRUPT) != Some("true"));
                            prop_assert!(disrupted(&world) <= budget.max(before));
                        } else if removal.cause == RemovalCause::ScaleDown {
                            prop_assert!(live - all.iter().filter(|it| it.1.cause == removal.cause).count() >= replicas);
                        }
                    },
                    Some(Action::CreateMachines(_, number)) if live + number > replicas => {
                        prop_assert!(!is_closed && world.machines.len() <= replicas + surge as usize);
                    }
                    Some(_) => {}
                }
            }
            if does_time_pass {
                world.advance();
            }
        }
        world.set_policy(policy(false));
        for index in 0..world.machines.len() {
            world.edit_node(index, annotated(DO_NOT_DISRUPT, "false"));
            world.set_phase(index, "Running");
        }
        world.now += 1000;
        world.settle();
        let spec = &world.deployment().spec;
        prop_assert_eq!(world.classes(), vec![&*spec.template.spec.class.name; spec.replicas as usize].join(" "));
        prop_assert!(world.machines.iter().all(|machine| machine.created_at() > at(world.now - 3601)));
    }
}
