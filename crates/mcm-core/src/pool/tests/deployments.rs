use mcm_api::keys::{condition::PROGRESSING, taint::ROLLOUT};

use super::*;

/// A pool of 10 that has stopped half way: new Machines do not join.
fn half_rolled() -> World {
    let mut world = World::with_deployment(10, rolling(2, 2));
    world.roll("v2");
    world.run();
    world.machines.retain(|machine| !machine.is_deleting());
    world.run();
    assert_eq!(world.sizes(), [8, 4]);
    world
}

#[test]
fn a_rollout_waits_for_min_ready_seconds_and_says_so() {
    for (honors, waits_until) in [(true, 113), (false, 102)] {
        let mut world = World::with_deployment(1, rolling(1, 0));
        (world.settings.honors_min_ready, world.now) = (honors, 101);
        world.edit(json!({ "spec": { "minReadySeconds": 10 } }));
        world.roll("v2");
        while world.run() < usize::MAX && world.deleted.is_empty() {
            assert!(world.condition(PROGRESSING).1.contains("Waiting for Machine m1"));
            world.advance();
        }
        assert_eq!(world.now, waits_until);
    }
}

#[test]
fn recreate_waits_until_the_old_machines_are_gone() {
    let mut world = World::with_deployment(2, json!({ "type": "Recreate" }));
    world.roll("v2");
    world.run();
    assert_eq!((world.sizes(), world.deleted.len()), (vec![0], 2));
    world.settle();
    assert_eq!((world.sizes(), world.made), (vec![0, 2], 4));
}

#[test]
fn scaling_mid_rollout_shrinks_in_proportion_and_grows_the_new_set() {
    for (replicas, sizes) in [(4, [4, 2]), (20, [8, 14]), (0, [0, 0])] {
        let mut world = half_rolled();
        world.edit(json!({ "spec": { "replicas": replicas, "paused": true } }));
        world.run();
        assert_eq!(world.sizes(), sizes);
    }
}

#[test]
fn exactly_the_machines_that_the_autoscaler_names_go() {
    for entry in ["m5".to_owned(), format!("m5~{}, gone, m6~never", at(3))] {
        for mut world in [World::with_deployment(10, rolling(1, 0)), half_rolled()] {
            let (made, before) = (world.made, world.deleted.len());
            world.edit(json!({ "metadata": { "annotations": { annotation::TRIGGER_DELETION: entry } }, "spec": { "replicas": 9 } }));
            world.run();
            assert_eq!((&world.deleted[before..], world.made), (&["m5".to_owned()][..], made));
            assert_eq!(world.deployment().annotation(annotation::TRIGGER_DELETION), None);
        }
    }
}

#[test]
fn plain_scaling_is_never_a_rollout() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    world.edit(json!({ "spec": { "replicas": 5, "progressDeadlineSeconds": 1 } }));
    world.run();
    world.now += 100;
    world.run();
    assert_eq!(world.condition(PROGRESSING).0, "NewMachineSetAvailable");
    assert_eq!(world.condition("Available").0, "MinimumReplicasUnavailable");
}

#[test]
fn a_stalled_rollout_names_the_machine_that_holds_it() {
    let mut world = half_rolled();
    world.edit(json!({ "spec": { "progressDeadlineSeconds": 60 } }));
    world.edit_machine(
        10,
        json!({ "status": { "lastOperation": { "state": "Failed", "description": "no capacity" } } }),
    );
    world.run();
    world.now += 10;
    world.run();
    assert_eq!((world.condition(PROGRESSING).0, world.requeue), ("MachineSetUpdated", Requeue::at(at(world.now + 50))));
    world.now += 50;
    world.run();
    let (reason, message) = world.condition(PROGRESSING);
    assert!(
        reason == "ProgressDeadlineExceeded" && message.ends_with("Machine m12: no capacity"),
        "{reason} {message}"
    );
    assert_eq!(world.deployment().status.failed_machines[0].name, "m12");
}

#[test]
fn a_new_template_gives_a_stalled_recreate_a_new_deadline() {
    let mut world = World::with_deployment(1, json!({ "type": "Recreate" }));
    world.edit(json!({ "spec": { "progressDeadlineSeconds": 60 } }));
    for (generation, class) in [(2, "v2"), (3, "v3")] {
        world.edit(json!({ "metadata": { "generation": generation } }));
        world.roll(class);
        world.run();
        assert_eq!((world.condition(PROGRESSING).0, world.sizes()), ("NewMachineSetCreated", vec![0]));
        world.now += 60;
        world.run();
        assert_eq!(world.condition(PROGRESSING).0, "ProgressDeadlineExceeded");
    }
}

#[test]
fn a_rollback_is_a_new_rollout_although_the_stall_names_a_machine_of_its_set() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    let name = format!("{}-abcde", world.sets[0].name());
    world.edit_machine(0, json!({ "metadata": { "name": name } }));
    world.edit(json!({ "spec": { "progressDeadlineSeconds": 60 } }));
    world.roll("v2");
    world.run();
    world.advance();
    world.run();
    world.now += 60;
    world.run();
    let (reason, message) = world.condition(PROGRESSING);
    assert!(reason == "ProgressDeadlineExceeded" && message.contains(&name), "{reason} {message}");
    world.roll("v1");
    world.run();
    assert_eq!(world.condition(PROGRESSING).0, "NewMachineSetCreated");
}

#[test]
fn nodes_are_tainted_and_guarded_during_a_rollout_and_a_users_guard_survives() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    world.edit_node(0, json!({ "metadata": { "annotations": { annotation::SCALE_DOWN_DISABLED: "true" } } }));
    let marks = |world: &World| -> Vec<_> {
        let is_tainted = |node: &Node| node.spec.taints.iter().any(|taint| taint.key == ROLLOUT);
        world
            .nodes
            .iter()
            .map(|node| (is_tainted(node), node.annotation(annotation::SCALE_DOWN_DISABLED).is_some()))
            .collect()
    };
    world.roll("v2");
    world.run();
    assert_eq!(marks(&world), [(true, true), (true, true), (false, true)]);
    world.edit(json!({ "spec": { "rollbackTo": { "revision": 0 } } }));
    world.settle();
    assert_eq!(marks(&world), [(false, true), (false, false)]);
}

#[test]
fn revisions_count_up_roll_back_and_are_pruned() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    for class in ["v2", "v3"] {
        world.roll(class);
        world.settle();
    }
    world.edit(json!({ "spec": { "rollbackTo": { "revision": 1 }, "revisionHistoryLimit": 1 } }));
    world.settle();
    let revisions: Vec<_> =
        world.sets.iter().map(|set| (revision(&**set), set.annotation(annotation::REVISION_HISTORY))).collect();
    assert_eq!((revisions, revision(world.deployment())), (vec![(4, Some("1")), (3, None)], 4));
    assert_eq!(world.machines[0].spec.class.name, "v1");

    world.edit(json!({ "spec": { "rollbackTo": { "revision": 2 } } }));
    world.run();
    assert_eq!(
        (world.events.last(), &world.deployment().spec.rollback_to),
        (Some(&"DeploymentRollbackRevisionNotFound"), &None)
    );
}

#[test]
fn settings_reach_machines_without_a_rollout_and_a_paused_edit_waits() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    world.edit(json!({ "spec": { "template": { "spec": { "drainTimeout": "5m" } } } }));
    world.settle();
    assert_eq!(world.machines[0].spec.drain_timeout, Some("300s".into()));
    world.edit(json!({ "spec": { "paused": true, "replicas": 2 } }));
    world.roll("v2");
    world.settle();
    assert_eq!((world.sizes(), world.condition(PROGRESSING).0), (vec![2], "DeploymentPaused"));
}

#[test]
fn a_pool_restored_without_owners_or_status_is_adopted_whole() {
    let mut world = World::with_deployment(3, rolling(1, 1));
    world.roll("v2");
    world.settle();
    let bare = json!({ "metadata": { "ownerReferences": null }, "status": null });
    (0..2).for_each(|index| world.edit_set(index, bare.clone()));
    (0..3).for_each(|index| world.edit_machine(index, bare.clone()));
    world.settle();
    assert_eq!((world.sizes(), world.made, world.deployment().status.available_replicas), (vec![0, 3], 6, 3));
}

#[test]
fn a_name_that_another_template_holds_is_avoided() {
    let mut world = World::with_deployment(0, rolling(1, 0));
    world.edit_set(0, json!({ "spec": { "template": { "spec": { "class": { "name": "edited" } } } } }));
    world.settle();
    assert_eq!((world.sets.len(), world.deployment().status.collision_count), (2, Some(1)));
}

#[test]
fn a_scale_down_in_the_middle_of_a_rollout_is_not_undone() {
    let mut world = World::with_deployment(10, rolling(4, 0));
    world.roll("v2");
    world.run();
    world.edit(json!({ "spec": { "replicas": 5 } }));
    world.run();
    assert!(world.sizes().iter().sum::<i32>() <= 9, "{:?}", world.sizes());
}

#[test]
fn a_rollback_lifts_the_rollout_taint_even_if_its_note_was_never_written() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    world.roll("v2");
    while world.nodes[0].spec.taints.is_empty() {
        world.step();
    }
    assert_eq!(world.sets[0].annotation(annotation::NODES_TAINTED), None);
    world.roll("v1");
    world.settle();
    assert!(world.nodes.iter().all(|node| node.spec.taints.is_empty()));
}

#[test]
fn scaling_out_and_back_in_a_stalled_rollout_changes_only_the_new_set() {
    let mut world = World::with_deployment(3, rolling(2, 0));
    world.roll("v2");
    for (replicas, sizes) in [(3, [3, 2]), (5, [3, 4]), (3, [3, 2])] {
        world.edit(json!({ "spec": { "replicas": replicas } }));
        world.run();
        assert_eq!(world.sizes(), sizes);
    }
    assert_eq!(world.machines.iter().filter(|machine| !machine.is_deleting()).count(), 5);
}

#[test]
fn an_edited_selector_rolls_the_pool_and_an_edited_set_is_released() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    let labels = json!({ "tier": "batch" });
    world.edit(
        json!({ "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } } }),
    );
    world.settle();
    assert_eq!((world.sizes(), world.machines.len()), (vec![0, 2], 2));
    world.edit_set(1, json!({ "metadata": { "labels": { "tier": "apart" } } }));
    world.step();
    assert_eq!(Vec::from_iter(world.sets.iter().map(|set| set.controller().is_some())), [true, false]);
}

fn name_for_removal(world: &mut World, machine: &str, replicas: i32) {
    let annotations = json!({ annotation::TRIGGER_DELETION: machine });
    world.edit(json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": replicas } }));
}

#[test]
fn when_the_autoscaler_names_a_machine_that_is_going_only_its_replacement_goes() {
    for (is_replaced, is_gone, deleted) in [(false, false, vec![]), (true, false, vec!["m3"]), (true, true, vec!["m3"])]
    {
        let mut world = World::with_deployment(3, rolling(1, 0));
        world.edit_machine(1, json!({ "metadata": { "deletionTimestamp": at(world.now) } }));
        if is_replaced {
            world.run();
            world.set_phase(3, "Running");
        }
        world.machines.retain(|machine| !(is_gone && machine.is_deleting()));
        name_for_removal(&mut world, "m1", 2);
        world.run();
        assert_eq!(world.deleted, deleted);
    }
}

#[test]
fn a_replacement_is_told_from_machines_that_were_made_in_the_same_second() {
    let mut world = World::with_deployment(3, rolling(1, 0));
    let now = at(world.now);
    world.edit_machine(1, json!({ "metadata": { "deletionTimestamp": now } }));
    world.run();
    for (index, version) in [(0, "98"), (2, "99"), (3, "100")] {
        let metadata = json!({ "creationTimestamp": now, "resourceVersion": version });
        let status = json!({ "currentStatus": { "phase": "Running", "lastUpdateTime": now } });
        world.edit_machine(index, json!({ "metadata": metadata, "status": status }));
    }
    name_for_removal(&mut world, "m1", 2);
    world.run();
    assert_eq!(world.deleted, ["m3"]);
}

#[test]
fn an_outage_holds_the_autoscalers_choice_but_not_a_users_scale_down() {
    let mut world = World::with_deployment(4, rolling(1, 0));
    let began = world.now;
    (0..3).for_each(|index| world.set_phase(index, "Unknown"));
    let mut by_user = world.clone();
    by_user.edit(json!({ "spec": { "replicas": 3 } }));
    by_user.run();
    assert_eq!(by_user.deleted, ["m0"]);

    name_for_removal(&mut world, "m1", 3);
    world.run();
    world.now += 10;
    world.run();
    assert_eq!((world.deleted.len(), world.requeue), (0, Requeue::at(at(began + 3600))));
    assert!(world.sets[0].status.last_operation.description.contains("the autoscaler's removal of m1 waits until"));
    world.now = began + 3600;
    world.run();
    assert_eq!(world.deleted, ["m1"]);
}

#[test]
fn a_refused_write_holds_up_only_itself() {
    let mut world = World::with_deployment(3, rolling(1, 0));
    world.refused = vec!["m2".into()];
    world.edit(json!({ "spec": { "template": { "spec": { "drainTimeout": "1m" } } } }));
    name_for_removal(&mut world, "m2", 2);
    world.run();
    assert_eq!(world.deleted, ["m2"]);

    world.now += 30;
    world.roll("v2");
    world.settle();
    world.refused = vec![world.sets[0].name().into()];
    world.edit(json!({ "spec": { "replicas": 4, "revisionHistoryLimit": 5 } }));
    world.edit_set(0, json!({ "metadata": { "labels": { "name": "released" } } }));
    world.run();
    assert_eq!((world.sizes(), world.condition("ReplicaFailure")), (vec![0, 4], ("FailedUpdate", "denied")));
}

#[test]
fn with_no_room_to_surge_an_old_machine_goes_first_or_the_status_says_what_helps() {
    for policy in [None, Some(json!({ "maxDisrupted": 1 }))] {
        let mut world = World::with_deployment(2, rolling(1, 0));
        policy.into_iter().for_each(|policy| world.set_policy(policy));
        world.roll("v2");
        world.run();
        world.set_phase(2, "CrashLoopBackOff");
        let refusal = json!({ "state": "Failed", "errorCode": "ResourceExhausted", "description": "No quota." });
        world.edit_machine(2, json!({ "status": { "lastOperation": refusal } }));
        world.run();
        assert!(world.condition("Progressing").1.contains("only raising maxUnavailable or the quota helps"));
        world.edit(json!({ "spec": { "strategy": rolling(1, 1) } }));
        world.run();
        assert_eq!(world.deleted.len(), 1);
        assert!(!world.condition("Progressing").1.contains("maxUnavailable"));
    }
}

#[test]
fn interruptions_freeze_a_set_only_if_they_take_the_successors_too() {
    let mut world = World::with_deployment(4, rolling(1, 0));
    for is_frozen in [false, true] {
        world.now += 10;
        let annotations = json!({ mcm_api::keys::annotation::INTERRUPTED: "" });
        let interrupted = json!({ "metadata": { "annotations": annotations, "deletionTimestamp": at(world.now) } });
        (world.machines.len() - 4..world.machines.len())
            .for_each(|index| world.edit_machine(index, interrupted.clone()));
        world.now += 1;
        world.run();
        assert_eq!(world.sets[0].label(mcm_api::keys::label::FREEZE).is_some(), is_frozen);
    }
}
