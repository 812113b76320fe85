use mcm_api::keys::taint::{CRITICAL_COMPONENTS, UNINITIALIZED};

use super::*;

fn tainted() -> Value {
    json!({ "spec": { "taints": [{ "key": CRITICAL_COMPONENTS, "effect": "NoSchedule" }] } })
}

#[test]
fn a_startup_taint_gates_the_first_entry_to_running_and_nothing_else() {
    let mut rig = Rig::new();
    rig.edit_node(json!({ "spec": { "taints": [{ "key": UNINITIALIZED, "effect": "NoSchedule" }] } }));
    rig.run(0);
    assert!(*rig.machine.phase() == Phase::Pending && rig.description().contains(UNINITIALIZED));
    rig.edit_node(tainted());
    rig.run(0);
    assert!(*rig.machine.phase() == Phase::Pending && rig.description().contains(CRITICAL_COMPONENTS));
    rig.edit_node(json!({ "spec": { "taints": [] } }));
    assert_eq!(rig.run(1), "RemoveToken [Running]");
    rig.edit_node(tainted());
    assert_eq!(rig.run(2), "");
    rig.set_ready("False", 3);
    assert_eq!(rig.run(3), "[Unknown]");
    rig.set_ready("True", 4);
    assert_eq!(rig.run(4), "[Running]");
}

#[test]
fn a_machine_that_timed_out_never_runs() {
    let mut rig = Rig::new();
    rig.edit_node(tainted());
    rig.run(0);
    assert_eq!(rig.run(1200), "ReadMachine ReadNode [Failed]");
    rig.edit_node(json!({ "spec": { "taints": [] } }));
    assert_eq!(rig.run(1201), "");
}

#[test]
fn health_follows_ready_and_the_listed_conditions() {
    let ready = condition("Ready", "True", 9);
    for (own_list, conditions, want) in [
        (None, json!([ready]), ""),
        (None, json!([]), "[Unknown]"),
        (None, json!([ready, condition("DiskPressure", "Unknown", 0)]), "[Unknown]"),
        (None, json!([ready, condition("Odd", "True", 0)]), "[Running]"),
        (Some("Odd"), json!([ready, condition("Odd", "True", 0)]), "[Unknown]"),
        (Some("Odd"), json!([ready, condition("DiskPressure", "True", 0)]), "[Running]"),
    ] {
        let mut rig = Rig::running();
        rig.edit(json!({ "spec": { "nodeConditions": own_list } }));
        rig.edit_node(json!({ "status": { "conditions": conditions } }));
        assert_eq!(rig.run(10), want, "{own_list:?} {conditions}");
    }
}

#[test]
fn an_absent_node_makes_unknown_and_a_deleted_one_takes_the_machine() {
    let mut rig = Rig { node: None, ..Rig::running() };
    assert_eq!(rig.run(10), "[Unknown]");
    let mut rig = Rig::running();
    rig.edit_node(json!({ "metadata": { "deletionTimestamp": at(10) } }));
    assert!(rig.run(10).starts_with("ReadNode DeleteMachine"));
}

#[test]
fn a_machine_fails_on_a_fresh_read_when_its_timeout_ends() {
    let mut rig = Rig::sick();
    rig.run(699);
    assert_eq!((rig.requeue, rig.run(700)), (Requeue::at(at(700)), "ReadPool ReadNode [Failed]".into()));
    for (spec, want) in [
        (json!({ "healthTimeout": "1m" }), Some(160)),
        (json!({ "disableHealthTimeout": true }), None),
        (json!({ "healthTimeout": "soon" }), Some(700)),
    ] {
        let mut rig = Rig::sick();
        rig.edit(json!({ "spec": spec }));
        assert_eq!(rig.first("[Failed]", 100), want, "{spec}");
    }
}

#[test]
fn time_out_of_sight_does_not_count() {
    let mut rig = Rig::sick();
    rig.connectivity.lose(at(200));
    assert_eq!(rig.first("[Failed]", 200), None);
    rig.connectivity.regain(at(1000), secs(30));
    assert_eq!(rig.first("[Failed]", 1000), Some(1600));
}

#[test]
fn a_machine_whose_vm_is_gone_does_not_wait_out_its_timeout() {
    assert_eq!(Rig { vm_exists: false, ..Rig::sick() }.first("[Failed]", 100), Some(105));
}

#[test]
fn one_repair_runs_per_pool() {
    let leaving = |ready| {
        let patch = json!({ "metadata": { "deletionTimestamp": at(0) }, "status": { "conditions": [condition("Ready", ready, 0)] } });
        with(&sibling("s", "Terminating"), patch)
    };
    for (sibling, may_fail) in [
        (sibling("s", "Running"), true),
        (sibling("s", "Unknown"), true),
        (sibling("s", "Failed"), false),
        (sibling("s", "Pending"), false),
        (leaving("Unknown"), false),
        (leaving("True"), true),
    ] {
        let mut rig = Rig { siblings: vec![sibling.clone()], ..Rig::sick() };
        assert_eq!(rig.run(700).contains("[Failed]"), may_fail, "{sibling:?}");
        assert_eq!(rig.description().contains("waiting for Machine s"), !may_fail);
    }
}

#[test]
fn an_unknown_phase_is_reported_and_left_alone() {
    let mut rig = Rig { node: None, ..Rig::running() };
    rig.edit(json!({ "status": { "currentStatus": { "phase": "FromTheFuture" } } }));
    assert_eq!([rig.run(10), rig.run(9000)], ["[FromTheFuture]", ""]);
}

#[test]
fn a_template_sets_no_taint_that_the_cluster_must_take_off() {
    let mut rig = Rig { node: Some(node()), ..Rig::new() };
    let taint = |key| json!({ "key": key, "effect": "NoSchedule" });
    let taints = [CRITICAL_COMPONENTS, "node.kubernetes.io/not-ready", "pool"].map(taint);
    rig.edit(json!({ "spec": { "nodeTemplate": { "spec": { "taints": taints } } } }));
    rig.run(0);
    assert_eq!(
        (rig.machine.phase(), json!(rig.node.as_ref().unwrap().spec.taints)),
        (&Phase::Running, json!([taint("pool")]))
    );
    assert!(rig.description().contains(&format!("spec.nodeTemplate cannot set {CRITICAL_COMPONENTS}")));
}

#[test]
fn a_pending_machine_fails_when_two_look_ups_miss_its_vm() {
    for (is_missed_until, fails_at) in [(0, 1200), (40, 1200), (6000, 60)] {
        let mut rig = Rig::new();
        rig.run(0);
        let has_failed = |now: &i64| {
            rig.looks_elsewhere = *now < is_missed_until;
            rig.run(*now).contains("[Failed]")
        };
        assert_eq!((1..6000).find(has_failed), Some(fails_at));
    }
}

#[test]
fn the_token_follows_a_raised_timeout_and_is_checked_after_a_restart() {
    let mut rig = Rig::new();
    rig.run(0);
    assert_eq!(rig.run(1), "");
    rig.edit(json!({ "spec": { "creationTimeout": "1h" } }));
    assert_eq!([rig.run(2), rig.run(3)], ["ExtendToken(3600) [Pending]", ""]);
    rig.restart(4);
    assert_eq!(rig.run(4), "ExtendToken(3600)");
}
