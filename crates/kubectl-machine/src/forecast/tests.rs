use serde_json::json;

use super::*;
use crate::{
    cluster::Source,
    fixtures::{at, budget, machine, merged, metadata, narrow, node, pod, shown, wide},
    output::Look,
};

fn forecast(target: &Source, budget_name: &str) -> Forecast {
    let drain = |name: &str, patch| {
        Drain::of(&machine(name, None, "Running", patch), Some(&node(&format!("node-{name}"), json!({}))), at(0))
    };
    let drains = [
        drain("a", json!({})),
        drain("b", json!({})),
        drain("c", json!({ "metadata": { "labels": { "force-deletion": "True" } } })),
        Drain::of(&machine("d", None, "Pending", json!({})), None, at(0)),
    ];
    let scratch =
        json!({ "metadata": { "ownerReferences": [] }, "spec": { "volumes": [{ "name": "v", "emptyDir": {} }] } });
    let scalable = |name, replicas| {
        merged(json!({ "metadata": metadata("shop", name, None) }), json!({ "spec": { "replicas": replicas } }))
    };
    let workload = Workload {
        pods: vec![
            pod("web-0", "node-a", json!({})),
            pod("web-1", "node-b", json!({})),
            pod("db-0", "node-b", json!({})),
            pod("debug", "node-c", scratch),
        ],
        budgets: vec![budget("web", "web", 1, 2), budget(budget_name, "db", 1, 1)],
        scalables: vec![scalable("web", 2), scalable("db", 1)],
        ..Workload::default()
    };
    Forecast::new(&drains, &workload, target, at(0))
}

#[test]
fn stalls_come_first_in_80_columns() {
    insta::assert_snapshot!(shown(&forecast(&Source::default(), "db"), narrow()));
}

#[test]
fn wide_lists_every_pod() {
    insta::assert_snapshot!(shown(&forecast(&Source::default(), "db"), wide()));
}

#[test]
fn programs_get_the_same_as_data() {
    insta::assert_snapshot!(serde_saphyr::to_string(&forecast(&Source::default(), "db")).unwrap());
}

#[test]
fn a_command_names_the_target_cluster_and_quotes_what_came_from_it() {
    let target =
        Source { file: Some("my config".into()), context: Some("prod".into()), user: None, groups: Vec::new() };
    let fix = &forecast(&target, "$(db);x").findings[0].fix[0];
    assert!(
        fix.starts_with("kubectl --kubeconfig 'my config' --context prod -n shop patch 'pdb/$(db);x' -p '{"),
        "{fix}"
    );
}

#[test]
fn the_only_escapes_on_a_page_are_its_own_colours() {
    let forecast = forecast(&Source::default(), "db\x1b[2J\u{9b}\r");
    let (plain, coloured) = (shown(&forecast, narrow()), shown(&forecast, Look { is_coloured: true, ..narrow() }));
    assert!(plain.contains(r"db\u001b[2J\u009b\u000d") && !plain.contains(|c: char| c.is_control() && c != '\n'));
    assert!(coloured.contains("\x1b[31m") && !coloured.contains("\x1b[2J"));
}
