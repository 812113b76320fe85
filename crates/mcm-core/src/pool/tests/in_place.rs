use mcm_api::keys::label::{UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED};

use super::*;

fn updating(orchestration: &str, surge: i32) -> World {
    let update = json!({ "maxSurge": surge, "maxUnavailable": 1, "orchestrationType": orchestration });
    let mut world = World::with_deployment(3, json!({ "type": "InPlaceUpdate", "inPlaceUpdate": update }));
    world.roll("v2");
    world.settle();
    world
}

fn labelled(world: &World, key: &str) -> Vec<usize> {
    (0..world.nodes.len()).filter(|index| world.nodes[*index].label(key).is_some()).collect()
}

fn succeed(world: &mut World, index: usize) {
    world.edit_node(
        index,
        json!({ "metadata": { "labels": { UPDATE_RESULT: "successful" } }, "spec": { "unschedulable": true } }),
    );
    world.set_phase(index, "Running");
}

#[test]
fn auto_updates_one_node_after_another_and_keeps_every_machine() {
    let mut world = updating("Auto", 0);
    for index in 0..3 {
        assert_eq!(labelled(&world, UPDATE_SELECTED), [index]);
        succeed(&mut world, index);
        world.settle();
    }
    assert_eq!((world.sizes(), world.made, world.deleted.len()), (vec![0, 3], 3, 0));
    assert!(labelled(&world, UPDATE_CANDIDATE).is_empty() && world.nodes.iter().all(|node| !node.spec.unschedulable));
}

#[test]
fn a_new_set_that_has_no_room_for_its_size_does_not_stall_the_updates() {
    let mut world = updating("Auto", 0);
    world.edit_node(0, json!({ "metadata": { "labels": { UPDATE_SELECTED: null } } }));
    world.edit_set(1, json!({ "spec": { "replicas": 3 } }));
    world.settle();
    assert_eq!((labelled(&world, UPDATE_SELECTED), world.made), (vec![0], 3));
}

#[test]
fn manual_waits_for_the_user_and_has_no_surge() {
    let mut world = updating("Manual", 1);
    assert_eq!(
        (labelled(&world, UPDATE_CANDIDATE).len(), labelled(&world, UPDATE_SELECTED).len(), world.made),
        (3, 0, 3)
    );
    succeed(&mut world, 2);
    world.settle();
    assert_eq!(world.sizes(), [2, 1]);
}

#[test]
fn surge_machines_take_the_place_of_the_last_old_ones() {
    let mut world = updating("Auto", 1);
    assert_eq!(labelled(&world, UPDATE_SELECTED), [0, 1]);
    (0..2).for_each(|index| succeed(&mut world, index));
    world.settle();
    assert_eq!((world.sizes(), world.made, world.deleted), (vec![0, 3], 4, vec!["m2".to_owned()]));
}

#[test]
fn a_move_that_is_cut_off_between_the_two_sets_creates_and_deletes_nothing() {
    let mut world = updating("Auto", 0);
    succeed(&mut world, 0);
    world.step();
    let sets = world.sets.clone();
    world.step();
    for (unwritten, set) in sets.into_iter().enumerate() {
        let mut world = world.clone();
        world.sets[unwritten] = set;
        world.settle();
        assert_eq!((world.sizes(), world.made, world.deleted.len()), (vec![2, 1], 3, 0));
    }
}

#[test]
fn a_machine_whose_update_failed_is_replaced_by_the_new_set() {
    let mut world = updating("Auto", 0);
    world.set_phase(0, "InPlaceUpdateFailed");
    world.settle();
    assert_eq!(labelled(&world, UPDATE_SELECTED), [0]);
    world.set_phase(0, "Failed");
    world.settle();
    assert_eq!((world.sizes(), &*world.machines[2].spec.class.name), (vec![2, 1], "v2"));
}

#[test]
fn a_restore_in_the_middle_of_an_update_keeps_every_machine() {
    let mut world = updating("Auto", 0);
    (0..3).for_each(|index| world.edit_machine(index, json!({ "metadata": { "ownerReferences": null } })));
    world.settle();
    assert_eq!((world.sizes(), world.made, world.deleted.len()), (vec![3, 0], 3, 0));
}

#[test]
fn after_a_rollback_an_updated_node_is_reopened_once_its_machine_has_seen_the_result() {
    let mut world = updating("Auto", 0);
    world.roll("v1");
    succeed(&mut world, 0);
    world.settle();
    assert_eq!(labelled(&world, UPDATE_RESULT), [0]);
    let snapshot = json!({ "type": "InPlaceUpdate", "status": "True", "reason": "UpdateSuccessful" });
    world.edit_node(0, json!({ "status": { "conditions": [snapshot] } }));
    world.settle();
    assert!(labelled(&world, UPDATE_RESULT).is_empty() && !world.nodes[0].spec.unschedulable);
}

#[test]
fn a_set_that_was_closed_while_empty_grows_when_it_is_current_again() {
    let mut world = updating("Manual", 0);
    world.roll("v1");
    world.settle();
    world.edit(json!({ "spec": { "strategy": rolling(1, 0) } }));
    world.roll("v2");
    world.settle();
    assert_eq!((world.sizes(), world.made), (vec![0, 3], 6));
}
