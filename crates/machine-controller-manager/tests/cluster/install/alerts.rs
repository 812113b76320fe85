//! The queries of the alerts and the dashboard. `make lint` runs the alerts' own tests.

use std::{collections::BTreeSet, fs, process::Command};

use mcm_sandbox::find_tool;
use serde_json::{Value, json};

use super::{CHART, helm, read};
use crate::objects::{items, text};

fn rules(groups: &Value) -> Vec<Value> {
    items(groups).iter().flat_map(|group| items(&group["rules"]).iter()).cloned().collect()
}

fn alerts() -> Vec<Value> {
    rules(&serde_saphyr::from_str::<Value>(&read(&format!("{CHART}/files/alerts.yaml"))).unwrap()["groups"])
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read(&format!("{CHART}/files/dashboard.json"))).unwrap();
    let panels = items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]).iter())
        .map(|it| text(&it["expr"]));
    let variables = items(&dashboard["templating"]["list"])
        .iter()
        .filter_map(|it| Some(text(&it["query"]).strip_prefix("label_values(")?.rsplit_once(',')?.0));
    panels.chain(variables).map(|query| query.replace("$__rate_interval", "5m")).collect()
}

/// For each query of the alerts and the dashboard, the names of the metrics and labels in it.
pub fn names_in_queries() -> Vec<BTreeSet<String>> {
    const PROMQL: &str = "absent by count histogram_quantile max or rate sum";
    let queries = alerts().into_iter().map(|alert| text(&alert["expr"]).to_owned()).chain(dashboard_queries());
    let names = |query: String| {
        let unquoted = query.split('"').step_by(2);
        let words = unquoted.flat_map(|part| part.split(|it: char| !it.is_alphanumeric() && it != '_'));
        let is_name = |word: &&str| word.starts_with(char::is_alphabetic) && !PROMQL.split(' ').any(|it| it == *word);
        words.filter(is_name).map(String::from).collect()
    };
    queries.map(names).collect()
}

fn assert_promtool_accepts(groups: &Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": groups }).to_string()).unwrap();
    let output =
        Command::new(find_tool("promtool").unwrap()).args(["check", "rules"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn each_alert_has_a_runbook_entry_and_a_test() {
    let (runbook, tests) = (read("docs/runbook.md"), read(&format!("{CHART}/tests/alerts.yaml")));
    let alerts = alerts();
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts.iter().map(|alert| text(&alert["alert"])).collect::<Vec<_>>(), entries);
    for (alert, name) in alerts.iter().zip(entries) {
        assert_eq!(alert["annotations"]["runbook_url"], format!("docs/runbook.md#{}", name.to_lowercase()));
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

#[test]
fn the_dashboards_queries_are_promql() {
    let queries = dashboard_queries();
    assert!(queries.len() > 20);
    let rules =
        queries.iter().enumerate().map(|(index, query)| json!({ "record": format!("q{index}"), "expr": query }));
    assert_promtool_accepts(&json!([{ "name": "dashboard", "rules": rules.collect::<Vec<_>>() }]));
}

#[test]
fn the_chart_narrows_the_alerts_to_its_release_and_ships_the_dashboard_as_it_is() {
    let manifest = helm::template(&["--values=tests/everything.yaml", "--set=name=other,crds.install=false"]).unwrap();
    let groups = &manifest.first("PrometheusRule")["spec"]["groups"];
    assert_promtool_accepts(groups);
    assert_eq!(rules(groups).len(), alerts().len());
    for rule in rules(groups) {
        let query = text(&rule["expr"]);
        assert_eq!(
            query.matches(r#"job="other", namespace="machines""#).count(),
            query.matches('{').count(),
            "{query}"
        );
        assert!(text(&rule["annotations"]["runbook_url"]).starts_with("https://wiki.example/runbook#"));
    }
    let dashboard = text(&manifest.first("ConfigMap")["data"]["machine-controller-manager.json"]);
    assert_eq!(dashboard.trim(), read(&format!("{CHART}/files/dashboard.json")).trim());
}
