use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::Source,
    fixtures::{at, budget, machine, merged, narrow, node, pod, shown, starved_fleet, stuck_machine},
};

fn explained(snapshot: &Snapshot) -> String {
    shown(&Explanation::new(snapshot, &Source::default(), at(0)), narrow())
}

fn described(description: String) -> Value {
    json!({ "status": { "lastOperation": { "description": description } } })
}

#[test]
fn a_drain_under_upstream_is_explained_from_the_cluster() {
    let name = "node-pool-old-c";
    let taint = json!({ "key": "example.com/retiring", "effect": "NoExecute", "timeAdded": at(-30) });
    let patient = json!({ "spec": { "tolerations": [{ "operator": "Exists", "tolerationSeconds": 300 }] } });
    let event = json!({
        "metadata": {}, "involvedObject": { "kind": "Node" }, "type": "Normal", "reason": "NodeNotSchedulable",
        "message": "Node status is now: NodeNotSchedulable", "lastTimestamp": at(-290), "count": 2,
    });
    insta::assert_snapshot!(explained(&Snapshot {
        errors: Default::default(),
        machine: stuck_machine(),
        node: Some(node(name, json!({ "spec": { "unschedulable": true, "taints": [taint] } }))),
        workload: Some(Workload {
            pods: vec![pod("db-0", name, patient)],
            budgets: vec![budget("db", "db", 1, 1)],
            ..Workload::default()
        }),
        events: vec![merged(event, json!({}))],
        gaps: Vec::new(),
    }));
}

#[test]
fn without_the_target_cluster_the_controllers_blockers_still_show() {
    let blocker = json!({
        "reason": "DeniedByWebhook", "message": "a webhook holds pod shop/db-0: not now", "since": at(-40),
        "waitingHelps": false, "remedy": "Meet the webhook's condition, or exempt the pod from it.",
    });
    let status = json!({ "waitingFor": "pod shop/db-0", "blockers": [blocker] });
    let patch =
        json!({ "metadata": { "deletionTimestamp": at(-60) }, "spec": { "drainTimeout": "5m" }, "status": status });
    insta::assert_snapshot!(explained(&Snapshot {
        machine: machine("solo", None, "Terminating", patch),
        gaps: vec!["cannot reach the cluster at 127.0.0.1:6443: Connection refused".into()],
        ..Snapshot::default()
    }));
}

#[test]
fn each_phase_has_its_deadline_and_says_what_it_assumes() {
    let deleted = |metadata: Value| {
        merged::<Value>(json!({ "metadata": { "deletionTimestamp": at(-60) } }), json!({ "metadata": metadata }))
    };
    let hook = json!({ "annotations": { "pre-drain.hook.machine.sapcloud.io/backup": "" } });
    let preserved = json!({ "status": { "currentStatus": { "preserveExpiryTime": at(99) } } });
    for (phase, patch, want) in [
        ("Running", json!({}), None),
        ("Available", json!({}), None),
        ("InPlaceUpdateSuccessful", json!({}), Some((0, false))),
        ("Failed", json!({}), None),
        ("Failed", preserved.clone(), Some((99, false))),
        (
            "Failed",
            merged(preserved, described(format!("Draining node n since {}. Budgets hold until {}.", at(0), at(9)))),
            Some((9, false)),
        ),
        ("Running", json!({ "status": { "lastOperation": { "type": "DrainNode" } } }), None),
        ("InPlaceUpdating", described(format!("Its agent has until {}.", at(8))), Some((8, false))),
        ("", json!({}), Some((600, true))),
        ("Pending", json!({ "spec": { "creationTimeout": "11m" } }), Some((60, false))),
        ("Pending", described(format!("The Machine fails at {}. More.", at(7))), Some((7, false))),
        ("Unknown", json!({}), Some((540, true))),
        ("CrashLoopBackOff", described("Waiting. Its creation timeout stands still meanwhile.".into()), None),
        ("Unknown", json!({ "spec": { "disableHealthTimeout": true } }), None),
        (
            "Unknown",
            described(format!(
                "Most of its pool is unhealthy since {}, which is an outage: repairs hold until {}.",
                at(0),
                at(3000)
            )),
            Some((3000, false)),
        ),
        ("InPlaceUpdating", json!({ "spec": { "inPlaceUpdateTimeout": "2m" } }), Some((60, false))),
        ("InPlaceUpdateFailed", json!({}), Some((540, true))),
        ("Terminating", deleted(json!({})), Some((7140, true))),
        ("Terminating", deleted(hook), None),
        ("Terminating", deleted(json!({ "labels": { "force-deletion": "True" } })), None),
        ("Terminating", merged(deleted(json!({})), described("Drain successful. Initiate VM deletion".into())), None),
    ] {
        let next = deadline::next(&machine("m", None, phase, patch.clone()), None);
        let got = next.map(|deadline| (deadline.at, deadline.assumes_default_of.is_some()));
        assert_eq!(got, want.map(|(seconds, is_assumed)| (at(seconds), is_assumed)), "{phase} {patch}");
    }
}

#[test]
fn the_node_starts_an_in_place_drain_and_its_death_ends_the_wait() {
    let machine = machine("m", None, "Running", json!({ "spec": { "drainTimeout": "10m" } }));
    let selected = json!({ "type": "InPlaceUpdate", "status": "True", "reason": "SelectedForUpdate", "lastTransitionTime": at(-100) });
    for (ready, want) in [("True", 500), ("Unknown", 290)] {
        let ready = json!({ "type": "Ready", "status": ready, "lastTransitionTime": at(-10) });
        let node = node("n", json!({ "status": { "conditions": [selected, ready] } }));
        assert_eq!(deadline::next(&machine, Some(&node)).unwrap().at, at(want));
    }
}

#[test]
fn a_machine_without_a_vm_and_its_pool_show_the_cause_and_the_remedy() {
    let fleet = starved_fleet();
    let machine = explained(&Snapshot { machine: fleet.machines[0].clone(), ..Snapshot::default() });
    let pool = PoolExplanation::of(&fleet, &Reference::new(Some(Resource::Deployment), "pool"), at(0)).unwrap();
    insta::assert_snapshot!(format!("{machine}\n{}", shown(&pool, narrow())));
}
