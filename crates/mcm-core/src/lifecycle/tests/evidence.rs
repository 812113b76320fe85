//! Nothing is destroyed on one witness's word, or on a sign that was misread.

use super::*;
use crate::fixtures::pod;

fn renewed(at_second: i64) -> NodeLease {
    NodeLease::Renewed { at: at(at_second), duration: secs(40) }
}

#[test]
fn a_node_that_may_be_the_machines_is_drained() {
    let long_name = "n".repeat(64);
    for (provider_says, node_name, node_id) in [
        ("n", "n", "k3s://n"),
        ("n", "n", "cloud:///ZONE/VM"),
        (&*long_name, &*long_name, "cloud:///zone/vm"),
        ("Not A Name", "n", "cloud:///zone/vm"),
        ("n.internal", "n", "cloud:///zone/vm"),
    ] {
        let mut rig = Rig { node_name: provider_says.into(), ..Rig::new() };
        rig.edit(json!({ "metadata": { "labels": { "node": "worker" } } }));
        rig.edit_node(json!({ "metadata": { "name": node_name }, "spec": { "providerID": node_id } }));
        rig.run(0);
        assert_eq!((rig.machine.phase(), rig.machine.node_name()), (&Phase::Running, Some(node_name)));
        rig.workload.pods = vec![pod("web", json!({}))];
        rig.delete(100);
        assert!(rig.run(100).contains("EvictPods") && rig.vm_exists, "{provider_says} {node_id}");
    }
}

#[test]
fn the_node_label_of_a_machine_that_never_had_a_vm_names_nothing() {
    let mut rig = Rig { fault: Some((Call::Create, ErrorKind::Provider(ErrorCode::Internal))), ..Rig::new() };
    rig.edit(json!({ "metadata": { "labels": { "node": "n" } } }));
    rig.edit_node(json!({ "spec": { "providerID": "" } }));
    rig.workload.pods = vec![pod("web", json!({}))];
    let before = rig.node.clone();
    rig.run(0);
    rig.delete(1);
    assert!(rig.run(1).ends_with("Release"));
    assert_eq!((rig.node, rig.workload.pods.len()), (before, 1));
}

#[test]
fn an_unreadable_node_is_neither_judged_nor_written() {
    let mut rig = Rig::running();
    rig.is_node_unreadable = true;
    assert_eq!([rig.run(10), rig.run(9000)], ["[Running]", ""]);
    assert!(rig.description().contains("cannot be read") && !rig.machine.status.conditions.is_empty());
    rig.workload.pods = vec![pod("web", json!({}))];
    rig.delete(9000);
    assert_eq!([rig.run(9000), rig.run(90_000)], ["[Terminating] [Terminating]", ""]);

    rig.edit(json!({ "metadata": { "labels": { "force-deletion": "True" } } }));
    let steps = [rig.run(90_000), rig.run(90_010)].join(" ");
    assert!(steps.contains("DeletePods") && !rig.vm_exists, "{steps}");
    assert!(["UpdateNode", "MarkNode", "DeleteNode", "Release"].iter().all(|step| !steps.contains(step)), "{steps}");
}

#[test]
fn not_found_is_believed_only_once_the_kubelet_is_silent() {
    // The kubelet's last renewal is at 200 by our clock. Its own may be wrong.
    for (skew, released_at) in [(0, 240), (-3600, 240), (3600, 240)] {
        let mut rig = Rig { looks_elsewhere: true, ..Rig::running() };
        rig.delete(100);
        let is_released = |now: &i64| {
            rig.lease = renewed(now.min(&200) / 10 * 10 + skew);
            let steps = rig.run(*now);
            assert!(steps.contains("Release") || rig.description().contains("still renews its Lease"), "{steps}");
            steps.contains("Release")
        };
        assert_eq!((100..400).find(is_released), Some(released_at), "{skew}");
    }
    for (lease, ready, released_at) in [
        (NodeLease::Absent, "True", Some(100)),
        (NodeLease::Forbidden, "True", None),
        (NodeLease::Forbidden, "Unknown", Some(100)),
        (renewed(0), "Unknown", Some(100)),
        (renewed(0), "True", Some(115)),
    ] {
        let mut rig = Rig { looks_elsewhere: true, lease: lease.clone(), ..Rig::running() };
        rig.set_ready(ready, 90);
        rig.delete(100);
        assert_eq!(rig.first("Release", 100), released_at, "{lease:?} {ready}");
    }
}

#[test]
fn a_vm_that_the_provider_denied_is_drained_and_deleted_once_it_is_found() {
    let mut rig = Rig { looks_elsewhere: true, lease: NodeLease::Forbidden, ..Rig::running() };
    rig.delete(100);
    rig.run(100);
    rig.workload.pods = vec![pod("web", json!({}))];
    rig.looks_elsewhere = false;
    assert!(rig.run(200).contains("EvictPods") && rig.vm_exists);
    rig.workload.pods.clear();
    assert!(rig.run(201).ends_with("Release") && !rig.vm_exists);
}

#[test]
fn a_machine_whose_kubelet_lives_waits_out_its_timeout_whatever_the_provider_says() {
    let mut rig = Rig { looks_elsewhere: true, ..Rig::sick() };
    rig.set_ready("False", 100);
    let has_failed = |now: &i64| {
        rig.lease = renewed(now / 10 * 10);
        rig.run(*now).contains("[Failed]")
    };
    assert_eq!((100..6000).find(has_failed), Some(700));
}

#[test]
fn a_second_machine_for_a_vm_touches_neither_it_nor_its_node() {
    let original = Rig::running();
    let mut copy =
        Rig { node: original.node.clone(), vm_exists: true, siblings: vec![original.machine.clone()], ..Rig::new() };
    copy.machine = with(&original.machine, json!({ "metadata": { "name": "copy", "uid": "copy" }, "status": null }));
    assert_eq!(copy.run(1), "[]");
    assert!(copy.description().contains("belongs to Machine m") && *copy.state() == OperationState::Failed);
    assert_eq!(copy.run(1201), "ReadMachine [Failed]");
    copy.delete(1202);
    assert_eq!(copy.run(1202), "RemoveToken Release");
    assert!(copy.vm_exists && copy.node == original.node);
}
