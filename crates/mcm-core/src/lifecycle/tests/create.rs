use super::*;
use crate::class::ClassProblem;

const CREATION: &str = "LookUp Update Create Update Initialize [Pending]";

#[test]
fn a_create_is_announced_before_it_is_sent_and_the_token_goes_before_running() {
    let mut rig = Rig::new();
    assert_eq!(rig.run(0), CREATION);
    assert_eq!((rig.machine.node_name(), rig.machine.annotation(annotation::PRIORITY)), (Some("n"), Some("3")));
    rig.node = Some(node());
    assert_eq!(rig.run(7), "UpdateNode RemoveToken [Running]");
    assert_eq!(rig.description(), "Machine m successfully joined the cluster in 7s");
    rig.restart(8);
    assert_eq!(rig.run(8), "");
}

#[test]
fn an_answered_error_needs_only_a_look_up_even_after_a_restart() {
    let mut rig = Rig { fault: Some((Call::Create, ErrorKind::Provider(ErrorCode::ResourceExhausted))), ..Rig::new() };
    assert_eq!(rig.run(0), "LookUp Update Create Update [CrashLoopBackOff]");
    assert!(
        rig.description().starts_with(
            "Cloud provider message - machine codes error: code = [ResourceExhausted] message = [bad day]"
        )
    );
    assert_eq!(
        (rig.state(), &*rig.machine.status.last_operation.error_code),
        (&OperationState::Failed, "ResourceExhausted")
    );
    assert_eq!((rig.run(4), rig.requeue), (String::new(), Requeue::at(at(5))));
    rig.fault = None;
    rig.restart(4);
    assert_eq!(rig.run(4), CREATION);
    assert_eq!(rig.machine.status.last_operation.error_code, "");
}

#[test]
fn a_create_without_an_answer_is_not_repeated_until_it_has_settled() {
    for (restart_at, next_create) in [(None, 30), (Some(10), 40)] {
        let mut rig = Rig { fault: Some((Call::Create, ErrorKind::NoAnswer)), ..Rig::new() };
        rig.run(0);
        rig.fault = None;
        restart_at.into_iter().for_each(|now| rig.restart(now));
        assert_eq!((10..60).find(|now| rig.run(*now).contains("Create")), Some(next_create));
    }
}

#[test]
fn a_vm_that_shows_up_while_settling_is_adopted_and_initialized() {
    let mut rig = Rig::new();
    rig.edit(json!({ "metadata": { "finalizers": [finalizer::MANAGER] } }));
    rig.restart(0);
    assert_eq!(rig.run(0), "LookUp []");
    rig.vm_exists = true;
    assert_eq!(rig.run(2), "LookUp Update Initialize [Pending]");
}

#[test]
fn a_machine_with_a_provider_id_never_gets_a_new_vm() {
    let mut rig = Rig::new();
    rig.edit(json!({ "spec": { "providerID": "cloud:///region/vm" } }));
    let steps: Vec<_> = (0..=1200).step_by(10).map(|now| rig.run(now)).collect();
    assert!(!steps.concat().contains("Create"), "{steps:?}");
    assert_eq!(*rig.machine.phase(), Phase::Failed);
}

#[test]
fn a_restored_machine_whose_node_serves_runs_even_without_its_class() {
    let mut rig = Rig { node: Some(node()), class: Usability::None(ClassProblem::Missing), ..Rig::new() };
    rig.edit(json!({ "metadata": { "labels": { "node": "n" } }, "spec": { "providerID": "cloud:///region/vm" } }));
    assert_eq!(rig.run(5000), "UpdateNode Update [Running]");
}

#[test]
fn what_prevents_a_create_is_named_and_fails_only_if_waiting_is_no_use() {
    let mut rig = Rig { class: Usability::None(ClassProblem::Missing), ..Rig::new() };
    assert_eq!(rig.run(0), "Update []");
    assert!(rig.description().starts_with("MachineClass small does not exist."));
    assert_eq!(*rig.state(), OperationState::Processing);

    rig.class = Usability::Full;
    rig.edit(json!({ "spec": { "drainTimeout": "two hours" } }));
    assert_eq!(rig.run(5000), "[]");
    assert!(rig.description().contains("spec.drainTimeout"));
    assert_eq!(*rig.state(), OperationState::Failed);
}

#[test]
fn the_creation_timeout_keeps_the_providers_error() {
    let mut rig = Rig { fault: Some((Call::Create, ErrorKind::Provider(ErrorCode::Internal))), ..Rig::new() };
    rig.edit(json!({ "metadata": { "annotations": { annotation::EFFECTIVE_CREATION_TIMEOUT: "3s" } }, "spec": { "creationTimeout": "1h" } }));
    rig.run(0);
    assert_eq!((rig.requeue, rig.run(3)), (Requeue::at(at(3)), "ReadMachine [Failed]".into()));
    assert_eq!(rig.machine.status.last_operation.error_code, "Internal");
    assert!(rig.description().ends_with("was not created within 3s.") && !rig.description().contains("fails at"));
}

#[test]
fn a_new_vm_behind_a_stale_node_is_deleted_but_an_adopted_one_is_not() {
    for (was_there, steps) in
        [(false, "LookUp Update Create ReadNode Delete [Failed]"), (true, "LookUp Update [Pending]")]
    {
        let mut rig = Rig { vm_exists: was_there, ..Rig::new() };
        rig.edit_node(json!({ "spec": { "providerID": "cloud:///zone/other" } }));
        assert_eq!(rig.run(0), steps);
    }
}

#[test]
fn with_no_target_cluster_a_machine_ends_in_available() {
    let mut rig = Rig::new();
    rig.settings.has_target = false;
    assert_eq!(rig.run(0), "LookUp Update Create Update Initialize [Available]");
    assert_eq!(json!(rig.machine.status.addresses), json!([{ "type": "Hostname", "address": "n" }]));
    assert_eq!((rig.machine.node_name(), rig.machine.annotation(annotation::BOOTSTRAP_TOKEN_ID)), (None, None));
}

#[test]
fn a_vm_that_cannot_be_initialized_times_out_although_its_node_is_ready() {
    let fault = Some((Call::Initialize, ErrorKind::Provider(ErrorCode::Internal)));
    let mut rig = Rig { fault, node: Some(node()), ..Rig::new() };
    rig.run(0);
    rig.run(1200);
    assert_eq!(*rig.machine.phase(), Phase::Failed);
}

#[test]
fn a_set_up_that_failed_is_finished_after_a_restart_but_a_restored_vm_needs_none() {
    let mut rig = Rig { fault: Some((Call::Initialize, ErrorKind::NoAnswer)), ..Rig::new() };
    rig.run(0);
    rig.fault = None;
    let mut restored = Rig {
        machine: with(&rig.machine, json!({ "metadata": { "uid": "new" }, "status": null })),
        vm_exists: true,
        ..Rig::new()
    };
    // The crash may come before the failure is written.
    rig.edit(json!({ "status": null }));
    for (rig, is_initialized) in [(&mut rig, true), (&mut restored, false)] {
        rig.restart(1);
        assert_eq!(rig.run(1).contains("Initialize"), is_initialized);
        assert_eq!(*rig.machine.phase(), Phase::Pending);
    }
}

#[test]
fn a_vm_that_a_failed_create_made_is_initialized_after_a_restart() {
    let mut rig = Rig { fault: Some((Call::Create, ErrorKind::Provider(ErrorCode::Internal))), ..Rig::new() };
    rig.run(0);
    (rig.fault, rig.vm_exists) = (None, true);
    rig.restart(1);
    assert_eq!(rig.run(1), "LookUp Update Initialize [Pending] ExtendToken(1200)");
}

#[test]
fn a_vm_that_is_gone_before_pending_is_not_waited_for() {
    let mut restored = Rig::new();
    restored.edit(json!({ "spec": { "providerID": "cloud:///region/vm" } }));
    let mut taken_back =
        Rig { fault: Some((Call::Initialize, ErrorKind::Provider(ErrorCode::NotFound))), ..Rig::new() };
    taken_back.run(0);
    taken_back.vm_exists = false;
    assert_eq!([restored.first("[Failed]", 0), taken_back.first("[Failed]", 0)], [Some(30), Some(60)]);
}

#[test]
fn a_copied_node_label_is_no_stale_node() {
    let mut rig = Rig { node_name: "new".into(), ..Rig::new() };
    rig.edit(json!({ "metadata": { "labels": { "node": "n" } } }));
    rig.edit_node(json!({ "spec": { "providerID": "cloud:///zone/original" } }));
    assert_eq!((&*rig.run(0), rig.machine.node_name()), (CREATION, Some("new")));
}
