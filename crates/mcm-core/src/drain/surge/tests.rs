use mcm_api::keys::{label::SURGED_BY, taint::PRESERVED};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{at, budget, machine, parse, pod, stopping, with};

fn deployment(patch: Value) -> Value {
    with(&json!({ "metadata": { "name": "web", "namespace": "app" }, "spec": { "replicas": 1 } }), patch)
}

fn judge(deployment: &Value) -> Verdict {
    let facts = Facts { deployment: Some(parse(deployment.clone())), ..Facts::default() };
    facts.judge(&Request { pod: pod("p", json!({})), budget: with_healthy(0), deadline: at(100) }, &machine())
}

fn with_healthy(pods: i32) -> Arc<Pdb> {
    budget("b", json!({ "minAvailable": pods }), [pods, pods, pods, 0], json!({}))
}

fn raised(deployment: &Value) -> (Value, Note) {
    let Verdict::Raise(patch, note) = judge(deployment) else { panic!("{deployment} is not raised") };
    (with(deployment, patch), note)
}

fn undone(deployment: &Value) -> Value {
    with(deployment, parse::<Deployment>(deployment.clone()).undo())
}

#[test]
fn one_more_replica_must_open_the_budget() {
    let stateful =
        json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true });
    for (spec, replicas, patch, want) in [
        (json!({ "minAvailable": 1 }), 1, json!({}), ""),
        (json!({ "minAvailable": "50%" }), 1, json!({}), ""),
        (json!({ "minAvailable": "67%" }), 3, json!({}), ""),
        (json!({ "minAvailable": "100%" }), 1, json!({}), "either"),
        (json!({ "minAvailable": 2 }), 1, json!({}), "either"),
        (json!({ "maxUnavailable": 0 }), 1, json!({}), "0"),
        (json!({ "minAvailable": 1 }), 1, json!({ "metadata": { "ownerReferences": [stateful] } }), "it"),
        (json!({ "minAvailable": 1 }), 1, json!({ "status": { "conditions": [] } }), "ready"),
    ] {
        let budgets = [budget("b", spec.clone(), [replicas, replicas, replicas, 0], json!({}))];
        let last_word = obstacle(&pod("p", patch), &budgets).and_then(|why| why.rsplit(' ').next());
        assert_eq!(last_word.unwrap_or_default(), want, "{spec}");
    }
}

#[test]
fn a_workload_that_must_not_grow_says_why() {
    let autoscaler = |name| parse(json!({ "spec": { "scaleTargetRef": { "kind": "Deployment", "name": name } } }));
    let claim = |name, mode| parse(json!({ "metadata": { "name": name }, "spec": { "accessModes": [mode] } }));
    let volumes =
        json!([{ "name": "a", "persistentVolumeClaim": { "claimName": "data" } }, { "name": "b", "ephemeral": {} }]);
    let pod = pod("p", json!({ "spec": { "volumes": volumes } }));
    for (strategy, autoscalers, claims, want) in [
        (
            "RollingUpdate",
            vec![autoscaler("other")],
            vec![claim("data", "ReadWriteMany"), claim("p-b", "ReadWriteOnce")],
            None,
        ),
        ("Recreate", vec![], vec![], Some("Recreate")),
        ("RollingUpdate", vec![autoscaler("web")], vec![], Some("autoscaler")),
        ("RollingUpdate", vec![], vec![claim("data", "ReadWriteOncePod")], Some("claim data")),
    ] {
        let deployment = Some(parse(deployment(json!({ "spec": { "strategy": { "type": strategy } } }))));
        let why = Facts { deployment, autoscalers, claims }.obstacle(&pod, &with_healthy(1));
        assert_eq!(why.as_ref().map(|why| want.is_some_and(|word| why.contains(word))), want.map(|_| true), "{why:?}");
    }
}

#[test]
fn a_budget_over_other_workloads_too_gets_no_surge() {
    let facts = Facts { deployment: Some(parse(deployment(json!({})))), ..Facts::default() };
    assert!(facts.obstacle(&pod("p", json!({})), &with_healthy(2)).unwrap().contains("also covers"));
}

#[test]
fn a_surge_is_undone_after_a_rollback_has_replaced_the_annotations() {
    let rolled_back = with(&raised(&deployment(json!({}))).0, json!({ "metadata": { "annotations": null } }));
    assert_eq!(undone(&rolled_back)["spec"]["replicas"], 1);
}

#[test]
fn a_drain_that_keeps_its_vm_keeps_its_replica() {
    let (_, note) = raised(&deployment(json!({})));
    for spec in [json!({ "unschedulable": true }), json!({ "taints": [{ "key": PRESERVED, "effect": "NoSchedule" }] })]
    {
        let node = with(&crate::fixtures::node(), json!({ "spec": spec }));
        assert!(note.is_needed(&machine(), Some(&node), None, at(0)), "{spec}");
    }
}

#[test]
fn the_same_number_stands_if_somebody_else_has_set_it() {
    let replicas = json!({ "f:spec": { "f:replicas": {} } });
    let note = json!({ "f:metadata": { "f:labels": { format!("f:{SURGED_BY}"): {} } } });
    for (owners, want) in [(vec![with(&note, replicas.clone())], 1), (vec![note, replicas], 2)] {
        let entries: Value = owners.iter().map(|fields| json!({ "fieldsV1": fields })).collect();
        let stored = with(&raised(&deployment(json!({}))).0, json!({ "metadata": { "managedFields": entries } }));
        assert_eq!(undone(&stored)["spec"]["replicas"], want);
    }
}

#[test]
fn the_replica_goes_with_the_pod_the_drain_or_the_deadline() {
    let (_, note) = raised(&deployment(json!({})));
    let deleted = with(&machine(), json!({ "metadata": { "deletionTimestamp": at(0) } }));
    let (running, going) = ([pod("p", json!({}))], [pod("p", stopping(0))]);
    for (machine, pods, now, want) in [
        (&deleted, Some(&running[..]), 0, true),
        (&deleted, None, 0, true),
        (&deleted, Some(&going[..]), 0, false),
        (&deleted, None, 220, false),
        (&machine(), Some(&running[..]), 0, false),
    ] {
        assert_eq!(note.is_needed(machine, None, pods, at(now)), want, "{pods:?} {now}");
    }
}

#[test]
fn a_replica_set_is_asked_for_once_and_a_refusal_joins_the_blockers() {
    let budgets = vec![budget("b", json!({ "minAvailable": 2 }), [2, 2, 2, 0], json!({}))];
    let workload = Workload { pods: vec![pod("p", json!({})), pod("q", json!({}))], budgets, ..Workload::default() };
    let cause = Cause::NoEvictionsAllowed(Name::of(&*workload.budgets[0]));
    let blockers = Blocker::group(workload.pods.iter().map(|pod| (cause.clone(), Name::of(&**pod))));
    let step = |surges: &Surges, now| {
        let plan = surges.plan(blockers.clone(), &workload, at(999), at(now));
        (plan.due.len(), plan.blockers.iter().map(|it| it.cause.reason()).collect::<Vec<_>>().join(" "))
    };
    let mut surges = Surges::default();
    assert_eq!(step(&surges, 0), (1, "Surging".into()));
    surges.begin(&workload.pods[0]);
    assert_eq!(step(&surges, 99), (0, "Surging".into()));
    surges.finish(&workload.pods[0], Err("no".into()), at(100));
    assert_eq!([101, 130].map(|now| step(&surges, now).0), [0, 1]);
    assert_eq!(step(&surges, 101).1, "BudgetAllowsNoEvictions SurgeNotPossible");
    assert!(offer(&blockers[0], &workload).is_some());
}

proptest! {
    #[test]
    fn a_surge_is_made_once_and_undone_unless_somebody_else_has_scaled(from in 0..50, theirs in prop::option::of(0..50)) {
        let (mut stored, _) = raised(&deployment(json!({ "spec": { "replicas": from } })));
        prop_assert_eq!((&stored["spec"]["replicas"], judge(&stored)), (&json!(from + 1), Verdict::Wait));
        let theirs = theirs.filter(|theirs| *theirs != from + 1);
        if let Some(theirs) = theirs {
            stored["spec"]["replicas"] = json!(theirs);
            prop_assert!(matches!(judge(&stored), Verdict::Refuse(_)));
        }
        let end = undone(&stored);
        prop_assert_eq!(&end["spec"]["replicas"], &json!(theirs.unwrap_or(from)));
        prop_assert!(!end.to_string().contains("surge"));
    }
}
