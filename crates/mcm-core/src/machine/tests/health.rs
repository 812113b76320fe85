use mcm_api::keys::taint::CRITICAL_COMPONENTS;

use super::*;

fn tainted() -> Value {
    json!({ "spec": { "taints": [{ "key": CRITICAL_COMPONENTS, "effect": "NoSchedule" }] } })
}

/// A Machine that is Unknown since 100.
fn sick() -> Rig {
    let mut rig = Rig::running();
    rig.set_ready("Unknown", 100);
    assert_eq!(rig.run(100), "[Unknown]");
    rig
}

fn sibling(name: &str, phase: &str) -> Machine {
    with(&machine(), json!({ "metadata": { "name": name }, "status": { "currentStatus": { "phase": phase } } }))
}

fn fails_at(rig: &mut Rig, from: i64) -> Option<i64> {
    (from..6000).find(|now| rig.run(*now).contains("[Failed]"))
}

#[test]
fn a_startup_taint_gates_the_first_entry_to_running_and_nothing_else() {
    let mut rig = Rig::new();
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
    let mut rig = sick();
    rig.run(699);
    assert_eq!((rig.wake, rig.run(700)), (Wake::at(at(700)), "ReadPool ReadNode [Failed]".into()));
    for (spec, want) in [
        (json!({ "healthTimeout": "1m" }), Some(160)),
        (json!({ "disableHealthTimeout": true }), None),
        (json!({ "healthTimeout": "soon" }), None),
    ] {
        let mut rig = sick();
        rig.edit(json!({ "spec": spec }));
        assert_eq!(fails_at(&mut rig, 100), want, "{spec}");
    }
}

#[test]
fn time_out_of_sight_does_not_count() {
    let mut rig = sick();
    rig.sight.lose(at(200));
    assert_eq!(fails_at(&mut rig, 200), None);
    rig.sight.regain(at(1000), secs(30));
    assert_eq!(fails_at(&mut rig, 1000), Some(1600));
}

#[test]
fn a_machine_whose_vm_is_gone_does_not_wait_out_its_timeout() {
    assert_eq!(fails_at(&mut Rig { vm_exists: false, ..sick() }, 100), Some(105));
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
        let mut rig = Rig { siblings: vec![sibling.clone()], ..sick() };
        assert_eq!(rig.run(700).contains("[Failed]"), may_fail, "{sibling:?}");
        assert_eq!(rig.description().contains("waiting for Machine s"), !may_fail);
    }
}

#[test]
fn an_outage_holds_repairs_for_an_hour_across_restarts_even_if_vms_are_gone() {
    let mut rig = Rig { siblings: vec![sibling("a", "Unknown"), sibling("b", "Unknown")], vm_exists: false, ..sick() };
    assert_eq!(rig.run(100), "Update [Unknown]");
    assert!(rig.description().contains("repairs hold until"));
    rig.restart(2000);
    assert_eq!(fails_at(&mut rig, 2000), Some(3700));
}

#[test]
fn timeouts_start_afresh_when_the_pool_recovers() {
    let mut rig = Rig { siblings: vec![sibling("a", "Unknown"), sibling("b", "Unknown")], ..sick() };
    rig.run(100);
    rig.siblings[0] = sibling("a", "Running");
    assert_eq!(fails_at(&mut rig, 1000), Some(1600));
}

#[test]
fn a_hold_that_ran_out_does_not_begin_again() {
    let marked = json!({ "metadata": { "annotations": { annotation::OUTAGE_SINCE: at(-4000) } } });
    let mut rig = Rig { siblings: vec![with(&sibling("a", "Unknown"), marked), sibling("b", "Unknown")], ..sick() };
    assert_eq!(fails_at(&mut rig, 100), Some(700));
}

#[test]
fn an_unknown_phase_is_reported_and_left_alone() {
    let mut rig = Rig { node: None, ..Rig::running() };
    rig.edit(json!({ "status": { "currentStatus": { "phase": "FromTheFuture" } } }));
    assert_eq!([rig.run(10), rig.run(9000)], ["[FromTheFuture]", ""]);
}

#[test]
fn a_sibling_that_cannot_be_read_counts_toward_an_outage() {
    let mut marked_long_ago = sibling("b", "Unknown");
    marked_long_ago.set_annotation(annotation::OUTAGE_SINCE, Some(&at(-9000).to_string()));
    let unreadable = crate::unreadable::stand_in(marked_long_ago.metadata, "bad");
    let mut rig = Rig { siblings: vec![sibling("a", "Unknown"), unreadable], ..sick() };
    assert_eq!(fails_at(&mut rig, 100), Some(3700));
}
