//! Classes that run out, and VMs that are taken back.

use super::*;

const EXHAUSTED: ErrorKind = ErrorKind::Provider(ErrorCode::ResourceExhausted);

/// A Machine whose first create has just failed in this way, and that could take the class `other`.
fn refused(kind: ErrorKind) -> Rig {
    let mut rig = Rig { fault: Some((Call::Create, kind)), ..Rig::new() };
    rig.run(0);
    (rig.fallback, rig.fault) = (Some("other"), None);
    rig
}

#[test]
fn the_class_changes_between_two_look_ups_and_before_the_create() {
    let mut rig = refused(EXHAUSTED);
    let first = rig.machine.spec.class.name.clone();
    assert_eq!(rig.run(1), "LookUp Update LookUp Update Create Update Initialize [Pending]");
    assert_eq!((&*rig.machine.spec.class.name, crate::class::preferred(&rig.machine)), ("other", Some(&*first)));
}

#[test]
fn no_machine_leaves_a_class_that_may_have_its_vm() {
    let mut left_behind = refused(EXHAUSTED);
    left_behind.vm_exists = true;
    let mut restarted = refused(EXHAUSTED);
    restarted.edit(json!({ "metadata": { "annotations": { annotation::CREATE_ATTEMPT: "open" } } }));
    restarted.restart(1);
    for mut rig in
        [left_behind, restarted, refused(ErrorKind::NoAnswer), refused(ErrorKind::Provider(ErrorCode::Internal))]
    {
        assert!(rig.first("[Pending]", 1).is_some());
        assert_ne!(rig.machine.spec.class.name, "other");
    }
}

#[test]
fn a_notice_deletes_the_machine_even_in_an_outage() {
    for mut rig in [Rig::running(), Rig::sick()] {
        rig.siblings = ["a", "b", "c"].map(|name| sibling(name, "Unknown")).into();
        let taint = json!({ "key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule" });
        rig.edit_node(json!({ "spec": { "taints": [taint] } }));
        let steps = rig.run(101);
        assert!(steps.starts_with("ReadNode Update DeleteMachine [Terminating]"), "{steps}");
    }
}

#[test]
fn budgets_hold_an_interrupted_machine_only_while_its_vm_lives() {
    let mut rig = Rig::running();
    rig.workload.pods = vec![crate::fixtures::pod("p", json!({}))];
    rig.eviction =
        Answer::Refused(crate::drain::Refusal::Budget(crate::drain::Cause::RequestFailed("no".into())), None);
    rig.edit(json!({ "metadata": { "annotations": { annotation::INTERRUPTED: "" } } }));
    assert!((1..60).all(|now| !rig.run(now).split(' ').any(|step| ["Delete", "DeletePods"].contains(&step))));
    rig.vm_exists = false;
    assert!(rig.first("Free", 60).is_some_and(|freed_at| freed_at <= 65));
}

#[test]
fn a_node_that_has_a_notice_from_the_start_never_joins() {
    let mut rig = Rig::new();
    let taint = json!({ "key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule" });
    rig.edit_node(json!({ "spec": { "taints": [taint] } }));
    assert!(rig.run(0).contains("[Pending]") && !rig.run(1).contains("DeleteMachine"));
    assert!(rig.description().contains("counts as an interruption notice"), "{}", rig.description());
    assert_eq!(rig.first("[Failed]", 2), Some(1200));
}
