use RemovalCause::*;

use super::*;

impl World {
    pub fn ask_to_replace(&mut self, index: usize) {
        self.edit_machine(index, json!({ "metadata": { "annotations": { annotation::REPLACE: "slow disk" } } }));
    }

    fn serving_now(&self) -> usize {
        self.machines.iter().filter(|it| !it.is_deleting() && *it.phase() == Phase::Running).count()
    }
}

#[test]
fn all_are_replaced_within_the_pools_bounds() {
    let deployment = World::with_deployment;
    for (mut world, most, fewest) in [
        (deployment(4, rolling(1, 0)), 5, 4),
        (deployment(4, rolling(2, 2)), 6, 4),
        (deployment(4, rolling(0, 2)), 4, 2),
        (deployment(4, json!({ "type": "Recreate" })), 5, 4),
        (World::with_set(4), 5, 4),
    ] {
        (0..4).for_each(|index| world.ask_to_replace(index));
        let (mut highest, mut lowest) = (0, 4);
        for _ in 0..20 {
            world.run();
            (highest, lowest) = (highest.max(world.machines.len()), lowest.min(world.serving_now()));
            world.advance();
        }
        assert_eq!((world.deleted.join(" "), world.made), ("m0 m1 m2 m3".into(), 8));
        assert_eq!((highest, lowest, world.causes), (most, fewest, vec![User; 4]));
    }
}

#[test]
fn a_successor_that_does_not_serve_frees_nothing_and_goes_with_the_request() {
    let mut world = World::with_deployment(2, rolling(1, 1));
    world.ask_to_replace(0);
    world.set_phase(0, "Unknown");
    world.run();
    assert_eq!((world.made, world.deleted.len(), world.condition("Ready").0), (3, 0, "Replacing"));
    assert!(
        world.sets[0].status.last_operation.description.starts_with("The replacement of m0 waits until a successor")
    );

    world.edit_machine(0, json!({ "metadata": { "annotations": null } }));
    world.run();
    assert_eq!(world.deleted, ["m2"]);
}

#[test]
fn no_change_of_mind_takes_a_machine_whose_successor_does_not_serve() {
    type Change = fn(&mut World);
    let changes: [(Change, usize, usize); 4] = [
        (|world| world.edit_machine(0, json!({ "metadata": { "annotations": null } })), 4, 1),
        (|world| world.edit(json!({ "spec": { "strategy": rolling(1, 0) } })), 4, 3),
        (|world| world.edit(json!({ "spec": { "selector": { "matchLabels": { "a": "b" } } } })), 4, 0),
        (|world| world.edit(json!({ "spec": { "replicas": 3 } })), 3, 3),
    ];
    for (index, (change, serving, deleted)) in changes.into_iter().enumerate() {
        let mut world = World::with_deployment(4, rolling("100%", 0));
        (0..4).for_each(|index| world.ask_to_replace(index));
        world.run();
        change(&mut world);
        world.run();
        assert_eq!((world.made, world.serving_now(), world.deleted.len()), (8, serving, deleted), "{index}");
    }
}

#[test]
fn a_successor_that_is_preserved_as_failed_frees_nothing() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    world.edit(json!({ "spec": { "autoPreserveFailedMachineMax": 1 } }));
    world.ask_to_replace(0);
    world.run();
    world.set_phase(1, "Failed");
    world.run();
    world.edit_machine(1, json!({ "status": { "currentStatus": { "preserveExpiryTime": at(9000) } } }));
    world.run();
    assert_eq!((world.made, world.deleted.len()), (2, 0));
}

#[test]
fn a_rollout_and_a_scale_down_take_it_first_and_make_no_successor_of_its_own() {
    let roll = json!({ "template": { "spec": { "class": { "name": "v2" } } } });
    for (spec, made) in [(roll, 6), (json!({ "replicas": 2 }), 3)] {
        let mut world = World::with_deployment(3, rolling(1, 0));
        world.ask_to_replace(1);
        world.edit(json!({ "spec": spec }));
        world.settle();
        assert_eq!((&*world.deleted[0], world.made), ("m1", made));
    }
}

#[test]
fn a_template_does_not_pass_the_request_on() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    world.edit(json!({ "spec": { "template": { "metadata": { "annotations": { annotation::REPLACE: "" } } } } }));
    world.settle();
    assert_eq!(world.made, 2);
}

#[test]
fn each_deletion_has_its_cause() {
    let failed =
        |kind| json!({ "status": { "currentStatus": { "phase": "Failed" }, "lastOperation": { "type": kind } } });
    let named = |by_user: Option<&str>| {
        let annotations = json!({ annotation::TRIGGER_DELETION: "m0", annotation::REMOVED_BY_USER: by_user });
        json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": 0 } })
    };
    for (deployment, machine, want) in [
        (json!({ "spec": { "template": { "spec": { "class": { "name": "v2" } } } } }), json!({}), Rollout),
        (json!({ "spec": { "replicas": 0 } }), json!({}), ScaleDown),
        (json!({}), failed("HealthCheck"), Repair),
        (json!({}), failed("Create"), NeverJoined),
        (
            json!({ "spec": { "replicas": 0 } }),
            json!({ "metadata": { "annotations": { annotation::PRIORITY: "1", annotation::REMOVED_BY_USER: "m0" } } }),
            User,
        ),
        (
            json!({}),
            with(&failed("Create"), json!({ "metadata": { "annotations": { annotation::REPLACE: "" } } })),
            NeverJoined,
        ),
        (named(None), json!({}), Autoscaler),
        (named(Some("m0")), json!({}), User),
        (json!({ "metadata": { "deletionTimestamp": at(1) } }), json!({}), User),
    ] {
        let mut world = World::with_deployment(1, rolling(1, 0));
        world.edit(deployment);
        world.edit_machine(0, machine);
        world.run();
        world.advance();
        world.run();
        assert_eq!(world.causes, [want]);
        assert!(world.deployment.is_none_or(|it| it.annotation(annotation::REMOVED_BY_USER).is_none()));
    }
}

#[test]
fn a_scale_down_takes_an_annotated_machine_that_never_joined_before_one_that_serves() {
    let mut world = World::with_deployment(2, rolling(1, 0));
    world.set_policy(json!({}));
    world.edit(json!({ "spec": { "replicas": 3 } }));
    world.run();
    world.ask_to_replace(2);
    world.settle_failing("ResourceExhausted");
    world.edit(json!({ "spec": { "replicas": 2 } }));
    world.settle_failing("ResourceExhausted");
    assert!(world.machines.iter().map(|machine| machine.name()).eq(["m0", "m1"]), "{:?}", world.deleted);
}
