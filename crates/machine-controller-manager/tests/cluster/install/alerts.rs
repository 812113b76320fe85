//! The queries of the alerts and the dashboard. `make lint` runs the alerts' own tests.

use std::{collections::BTreeSet, fs, process::Command};

use mcm_sandbox::find_tool;
use serde_json::{Value, json};

use super::{
    CHART,
    chart::{assert_refused, with_file},
    helm, read,
};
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
    const PROMQL: &str = "absent by count histogram_quantile increase label_replace max min or rate sum unless";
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
        assert_ne!(text(&alert["annotations"]["description"]), "", "{name} gives no remedy");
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

/// The groups of the chart's PrometheusRule with these settings, once promtool has accepted them.
fn tuned(settings: Value) -> Value {
    let manifest =
        with_file(&json!({ "metrics": { "prometheusRule": { "enabled": true, "alerts": settings } } })).unwrap();
    let groups = manifest.first("PrometheusRule")["spec"]["groups"].clone();
    assert_promtool_accepts(&groups);
    groups
}

fn for_each_alert(settings: &Value) -> Value {
    alerts().iter().map(|alert| (text(&alert["alert"]).to_owned(), settings.clone())).collect()
}

fn named<'a>(rules: &'a [Value], name: &str) -> &'a Value {
    rules.iter().find(|rule| rule["alert"] == name).unwrap_or_else(|| panic!("no {name}"))
}

#[test]
fn without_settings_the_alerts_are_those_of_the_file() {
    let rendered = Value::from(rules(&tuned(json!({})))).to_string().replace(r#", namespace=\"machines\""#, "");
    assert_eq!(serde_json::from_str::<Vec<Value>>(&rendered).unwrap(), alerts());
}

#[test]
fn each_alert_has_a_switch_a_wait_and_a_severity() {
    let changed = rules(&tuned(for_each_alert(&json!({ "enabled": true, "for": "1h7m", "severity": "page" }))));
    assert_eq!(changed.len(), alerts().len());
    for rule in &changed {
        assert_eq!((text(&rule["for"]), text(&rule["labels"]["severity"])), ("1h7m", "page"), "{}", rule["alert"]);
    }
    let summary = text(&named(&changed, "MachineStuckTerminating")["annotations"]["summary"]);
    assert!(summary.ends_with("has been Terminating for at least 1h7m."), "{summary}");

    let mut others = rules(&tuned(json!({})));
    others.retain(|rule| rule["alert"] != "MachinePoolShort");
    assert_eq!(rules(&tuned(json!({ "MachinePoolShort": { "enabled": false } }))), others);
    assert_eq!(tuned(for_each_alert(&json!({ "enabled": false }))), json!([]));
}

#[test]
fn a_threshold_or_window_changes_only_its_own_part_of_the_expression() {
    let defaults = rules(&tuned(json!({})));
    for (name, settings, default, wanted) in [
        ("MachineControllerKeepsFailing", json!({ "threshold": 0.05, "window": "1h" }), "[15m])) > 0", "[1h])) > 0.05"),
        ("MachineProviderKeepsFailing", json!({ "threshold": "0.5" }), "> 0", "> 0.5"),
        ("MachineDrainBlocked", json!({ "threshold": 2_000_000 }), "> 0", "> 2000000"),
    ] {
        let changed = rules(&tuned(json!({ name: settings })));
        let expression = text(&named(&defaults, name)["expr"]);
        assert!(expression.contains(default), "{expression}");
        assert_eq!(named(&changed, name)["expr"], expression.replace(default, wanted));
    }
}

#[test]
fn no_alert_has_what_its_settings_could_make_untrue() {
    for alert in alerts() {
        let (name, summary) = (text(&alert["alert"]), text(&alert["annotations"]["summary"]));
        assert!(!summary.contains(|it: char| it.is_ascii_digit()), "the summary of {name} quotes a number");
        let ranges = text(&alert["expr"]).split('[').skip(1).map(|rest| rest.split_once(']').unwrap().0);
        assert!(ranges.collect::<BTreeSet<_>>().len() <= 1, "`window` would make the ranges of {name} equal");
    }
}

#[test]
fn a_mistake_in_an_alerts_settings_gets_a_sentence() {
    for (setting, sentence) in [
        ("PoolShort.enabled=false", "has no alert PoolShort. The alerts are MachineControllerHasNoLeader, "),
        ("MachinePoolShort=false", "MachinePoolShort is false, but must be a map of settings"),
        ("MachineStuckTerminating.threshold=1", "has no setting threshold. Its settings are enabled, for, severity."),
        ("MachineSetFrozen.window=5m", "has no setting window. Its settings are enabled, for, severity, threshold."),
        ("MachineSetFrozen.enabled=no", r#"enabled is "no", but must be true or false"#),
        ("MachineSetFrozen.for=10", "for is 10, but must be a duration"),
        ("MachineSetFrozen.for=30m1h", r#"for is "30m1h", but must be a duration"#),
        ("MachineSetFrozen.severity=", r#"severity is "", but must be a string that is not empty"#),
        ("MachineSetFrozen.threshold=-1", "threshold is -1, but must be a number that is not negative"),
        ("MachineProviderKeepsFailing.window=0m", r#"window is "0m", but must be a duration above zero"#),
    ] {
        assert_refused(&format!("metrics.prometheusRule.alerts.{setting}"), sentence);
    }
}
