use mcm_api::keys::{
    label::{UPDATE_CANDIDATE, UPDATE_RESULT, UPDATE_SELECTED},
    taint::{CRITICAL_COMPONENTS, PRESERVED},
};

use super::*;
use crate::fixtures::pod;

impl Rig {
    fn label_node(&mut self, labels: Value) {
        self.edit_node(json!({ "metadata": { "labels": labels } }));
    }

    fn node(&self) -> &Node {
        self.node.as_ref().unwrap()
    }

    fn said(&self, condition: &str) -> (&str, &str) {
        self.node().condition(condition).map_or(("", ""), |it| (&it.reason, &it.message))
    }

    fn expiry(&self) -> Option<jiff::Timestamp> {
        preserve::expiry(&self.machine)
    }
}

/// A Machine whose Node was selected at 10, and still has a pod.
fn selected() -> Rig {
    let mut rig = Rig::running();
    rig.workload.pods = vec![pod("web", json!({}))];
    rig.label_node(json!({ UPDATE_CANDIDATE: "true", UPDATE_SELECTED: "true" }));
    assert_eq!(rig.run(10), "MarkNode UpdateNode MarkNode EvictPods [Running]");
    rig
}

/// One that has been with its agent since 20.
fn updating() -> Rig {
    let mut rig = selected();
    rig.workload.pods.clear();
    assert_eq!(rig.run(20), "ReadPods MarkNode [InPlaceUpdating] MarkNode [InPlaceUpdating]");
    assert_eq!(rig.said("InPlaceUpdate").0, "ReadyForUpdate");
    rig
}

#[test]
fn an_update_ignores_health_and_ends_in_running() {
    let mut rig = updating();
    rig.set_ready("Unknown", 30);
    assert_eq!(rig.run(900), "[InPlaceUpdating]");
    rig.set_ready("True", 900);
    rig.label_node(json!({ UPDATE_RESULT: "successful" }));
    assert_eq!(rig.run(901), "MarkNode [InPlaceUpdateSuccessful] [Running]");
}

#[test]
fn an_update_that_fails_or_times_out_is_given_up_after_the_health_timeout() {
    let mut reported = updating();
    reported.edit_node(json!({ "metadata": { "labels": { UPDATE_RESULT: "failed" }, "annotations": { annotation::UPDATE_FAILED_REASON: "disk full" } } }));
    for (mut rig, fails_at, why) in [
        (reported, 30, "failed to update dependencies: disk full"),
        (updating(), 1220, "failed to in-place update in 20m"),
    ] {
        assert!(rig.run(fails_at).ends_with("[InPlaceUpdateFailed]") && rig.description().contains(why));
        assert_eq!((fails_at..9000).find(|now| rig.run(*now).ends_with("[Failed]")), Some(fails_at + 600));
    }
}

#[test]
fn a_late_success_still_counts() {
    let mut rig = updating();
    rig.run(1220);
    rig.label_node(json!({ UPDATE_RESULT: "successful" }));
    assert!(rig.run(1221).ends_with("[Running]"));
}

#[test]
fn a_drain_that_keeps_its_vm_never_force_deletes() {
    let mut rig = selected();
    rig.edit(json!({ "metadata": { "labels": { "force-drain": "True" } } }));
    let steps: Vec<_> = (11..100).map(|now| rig.run(now)).collect();
    assert!(
        steps[0].contains("DeletePods") && steps[10].contains("[InPlaceUpdating]") && !steps.concat().contains("Free"),
        "{steps:?}"
    );
}

#[test]
fn a_selection_that_is_taken_back_lifts_only_our_own_cordon() {
    let mut theirs = Rig::running();
    theirs.workload.pods = vec![pod("web", json!({}))];
    theirs.edit_node(json!({ "metadata": { "labels": { UPDATE_CANDIDATE: "true", UPDATE_SELECTED: "true" } }, "spec": { "unschedulable": true } }));
    theirs.run(10);
    for (mut rig, stays) in [(selected(), false), (theirs, true)] {
        rig.label_node(json!({ UPDATE_SELECTED: null }));
        rig.run(11);
        assert_eq!(
            (rig.node().spec.unschedulable, rig.said("InPlaceUpdate").0, rig.state()),
            (stays, "CandidateForUpdate", &OperationState::Successful)
        );
    }
}

/// A Machine with this wish that failed at 700.
fn failed(wish: &str) -> Rig {
    let mut rig = Rig::running();
    rig.edit(json!({ "metadata": { "annotations": { annotation::PRESERVE: wish } }, "spec": { "machinePreserveTimeout": "1h" } }));
    rig.set_ready("False", 600);
    rig.run(100);
    rig.workload.pods = vec![pod("web", json!({}))];
    rig.run(700);
    assert_eq!(*rig.machine.phase(), Phase::Failed);
    rig
}

#[test]
fn a_failed_machine_that_is_preserved_is_tainted_and_drained_once() {
    let mut rig = failed("when-failed");
    assert_eq!(
        (rig.expiry(), &*rig.node().spec.taints[0].key, rig.node().spec.unschedulable),
        (Some(at(4300)), PRESERVED, false)
    );
    assert!(rig.description().contains("health checks failing") && rig.description().contains("Preserved until"));
    rig.workload.pods.clear();
    rig.run(701);
    assert!(rig.said("Preserved").1.starts_with("Preserved node drained successfully."));
    rig.workload.pods = vec![pod("debug", json!({}))];
    assert_eq!((rig.run(702), rig.requeue), (String::new(), Requeue::at(at(4300))));
}

#[test]
fn recovery_ends_a_preservation_unless_it_was_for_now() {
    for (wish, expiry, wish_left) in
        [("when-failed", None, true), ("auto-preserved", None, false), ("now", Some(at(3700)), true)]
    {
        let mut rig = failed(wish);
        rig.set_ready("True", 800);
        rig.run(800);
        assert_eq!(
            (rig.machine.phase(), rig.expiry(), rig.node().spec.taints.len()),
            (&Phase::Running, expiry, 0),
            "{wish}"
        );
        assert_eq!(rig.machine.annotation(annotation::PRESERVE).is_some(), wish_left);
        assert_eq!(rig.node().annotation(annotation::SCALE_DOWN_DISABLED).is_some(), expiry.is_some());
    }
}

#[test]
fn expiry_removes_the_wish_and_then_the_machine_stays_failed() {
    let mut rig = failed("when-failed");
    rig.run(4300);
    assert_eq!(
        (rig.expiry(), rig.machine.annotation(annotation::PRESERVE), rig.said("Preserved").0),
        (None, None, "Preservation stopped.")
    );
    rig.set_ready("True", 4400);
    rig.run(4400);
    assert!(*rig.machine.phase() == Phase::Failed && !rig.description().contains("Preserved"));
}

#[test]
fn the_nodes_wish_wins_and_its_removal_stops_the_preservation() {
    let mut rig = Rig::running();
    rig.edit(json!({ "metadata": { "annotations": { annotation::PRESERVE: "when-failed" } } }));
    for (value, is_preserved, complains) in
        [(json!("now"), true, false), (json!("soon"), true, true), (json!(null), false, false)]
    {
        rig.edit_node(json!({ "metadata": { "annotations": { annotation::PRESERVE: value } } }));
        rig.run(10);
        assert_eq!((rig.expiry().is_some(), rig.description().contains("soon")), (is_preserved, complains), "{value}");
        assert_eq!(rig.machine.annotation(annotation::PRESERVE), None);
    }
}

#[test]
fn a_preserved_machine_that_never_ran_must_still_pass_the_startup_taint() {
    let mut rig = Rig::new();
    rig.edit(json!({ "metadata": { "annotations": { annotation::PRESERVE: "when-failed" } } }));
    rig.edit_node(json!({ "spec": { "taints": [{ "key": CRITICAL_COMPONENTS, "effect": "NoSchedule" }] } }));
    rig.run(0);
    rig.run(1200);
    assert_eq!(*rig.machine.phase(), Phase::Failed);
    rig.edit_node(json!({ "spec": { "taints": [] } }));
    assert!(rig.run(1300).contains("RemoveToken [Running]"));
}

#[test]
fn the_cordon_of_a_drain_that_upstream_began_is_ours_to_lift() {
    let mut rig = selected();
    rig.edit_node(json!({ "metadata": { "annotations": { annotation::CORDONED_FOR_UPDATE: null } } }));
    rig.run(11);
    assert_eq!(rig.node().annotation(annotation::CORDONED_FOR_UPDATE), Some("true"));
}

#[test]
fn an_available_machine_never_fails_for_a_target_cluster_that_came_later() {
    let mut rig = Rig::new();
    rig.settings.has_target = false;
    rig.run(0);
    rig.settings.has_target = true;
    rig.restart(9000);
    rig.run(90_000);
    assert_eq!((rig.machine.phase(), rig.machine.node_name()), (&Phase::Available, Some("n")));
    rig.node = Some(node());
    assert!(rig.run(90_001).ends_with("[Running]"));
}

#[test]
fn a_failed_update_holds_up_a_siblings_repair_only_while_it_is_itself_being_replaced() {
    let mut failed = updating();
    failed.label_node(json!({ UPDATE_RESULT: "failed" }));
    failed.run(30);
    let sibling = with(&failed.machine, json!({ "metadata": { "name": "sibling" } }));
    let leaving = with(&sibling, json!({ "metadata": { "deletionTimestamp": at(40) } }));
    for (sibling, phase) in [(sibling, Phase::Failed), (leaving, Phase::Unknown)] {
        let mut rig = Rig { siblings: vec![sibling], ..Rig::running() };
        rig.set_ready("Unknown", 100);
        rig.run(100);
        rig.run(700);
        assert_eq!(*rig.machine.phase(), phase);
    }
}

#[test]
fn a_preserved_machine_recovers_when_its_failed_update_is_made_good() {
    let mut rig = updating();
    rig.edit(json!({ "metadata": { "annotations": { annotation::PRESERVE: "when-failed" } } }));
    rig.label_node(json!({ UPDATE_RESULT: "failed" }));
    rig.run(30);
    rig.run(630);
    assert_eq!(*rig.machine.phase(), Phase::Failed);
    rig.label_node(json!({ UPDATE_RESULT: "successful" }));
    rig.run(700);
    assert_eq!((rig.machine.phase(), rig.said("InPlaceUpdate").0), (&Phase::Running, "UpdateSuccessful"));
}

#[test]
fn a_failed_update_outlives_a_restore_without_status() {
    let mut rig = updating();
    rig.label_node(json!({ UPDATE_RESULT: "failed" }));
    rig.run(30);
    rig.edit(json!({ "status": null }));
    rig.restart(40);
    rig.run(40);
    assert_eq!(*rig.machine.phase(), Phase::InPlaceUpdateFailed);
}

#[test]
fn an_address_that_only_the_create_told_of_reaches_the_status() {
    let mut rig = Rig { fault: Some((Call::Initialize, ErrorKind::NoAnswer)), ..Rig::new() };
    rig.settings.has_target = false;
    rig.run(0);
    let (bare, address) = (rig.state.vm().unwrap().clone(), json!({ "type": "InternalIP", "address": "10.0.0.1" }));
    let created = Vm { addresses: vec![crate::fixtures::parse(address.clone())], ..bare.clone() };
    rig.state.learn(Call::Create, VmStatus::Present(created), at(1));
    rig.state.learn(Call::Initialize, VmStatus::Present(bare), at(1));
    rig.run(1);
    assert_eq!(json!(rig.machine.status.addresses), json!([{ "type": "Hostname", "address": "n" }, address]));
}
