//! What the real binary exports.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Seek, Write},
    process::Command,
};

use mcm_sandbox::{
    Controller,
    cloud::{Call, Code, Fault},
    find_tool,
};
use serde_json::json;

use super::{alerts, scenario::pool_spec};
use crate::world::{World, merged, until};

/// Upstream's metrics: a prefix, the endings that follow it, and the labels of each.
const UPSTREAM: [(&str, &str, &str); 23] = [
    ("mcm_machine_", "items_total controller_frozen set_items_total deployment_items_total stale_machines_total", ""),
    ("mcm_machine_", "current_status_phase", "name namespace"),
    (
        "mcm_machine_",
        "info",
        "name namespace createdAt spec_provider_id spec_class_api_group spec_class_kind spec_class_name node_name",
    ),
    ("mcm_machine_", "status_condition set_status_condition deployment_status_condition", "name namespace condition"),
    (
        "mcm_machine_",
        "create_duration_seconds initialize_duration_seconds join_duration_seconds delete_duration_seconds num_failed_join",
        "namespace machine_deployment instance_type zone",
    ),
    ("mcm_machine_", "drain_duration_seconds", "namespace machine_deployment"),
    ("mcm_cloud_api_", "requests_total requests_failed_total api_request_duration_seconds_count", "provider service"),
    ("mcm_cloud_api_", "driver_request_duration_seconds_count", "provider operation"),
    ("mcm_cloud_api_", "driver_requests_failed_total", "provider operation error_code"),
    (
        "mcm_machine_set_",
        "info",
        "name namespace createdAt spec_machine_class_api_group spec_machine_class_kind spec_machine_class_name",
    ),
    ("mcm_machine_set_info_spec_", "replicas min_ready_seconds", "name namespace"),
    ("mcm_machine_set_status_", "replicas available_replicas ready_replicas fully_labelled_replicas", "name namespace"),
    ("mcm_machine_deployment_", "info", "name namespace createdAt spec_strategy_type"),
    (
        "mcm_machine_deployment_info_spec_",
        "paused replicas min_ready_seconds rolling_update_max_surge rolling_update_max_unavailable",
        "name namespace",
    ),
    (
        "mcm_machine_deployment_info_spec_",
        "revision_history_limit progress_deadline_seconds rollback_to_revision",
        "name namespace",
    ),
    (
        "mcm_machine_deployment_status_",
        "replicas available_replicas unavailable_replicas ready_replicas updated_replicas collision_count",
        "name namespace",
    ),
    (
        "mcm_machine_",
        "set_failed_machines deployment_failed_machines",
        "name namespace failed_machine_name failed_machine_provider_id failed_machine_owner_ref failed_machine_last_operation_state failed_machine_last_operation_machine_operation_type",
    ),
    ("mcm_misc_", "scrape_failure_total", "kind binary"),
    (
        "mcm_workqueue_",
        "depth unfinished_work_seconds longest_running_processor_seconds adds_total retries_total",
        "name",
    ),
    ("mcm_workqueue_", "queue_duration_seconds_count work_duration_seconds_count", "name"),
    ("rest_client_", "requests_total", "code method host"),
    ("rest_client_", "request_latency_seconds_count", "verb url"),
    ("process_", "open_fds max_fds", ""),
];

/// These take the longest to get a sample.
const OF_DRAINS: [&str; 3] =
    ["mcm_drain_blockers", "mcm_drain_budget_remaining_seconds", "mcm_drain_override_age_seconds"];

const OF_POLICIES: [&str; 3] = ["mcm_policy_valid", "mcm_policy_disruptions_allowed", "mcm_pool_queued_machines"];

/// The names of the labels of each metric that has a sample.
type Exported = BTreeMap<String, BTreeSet<String>>;

fn upstream() -> Exported {
    let family = |(prefix, endings, labels): (&'static str, &'static str, &'static str)| {
        let labels = || labels.split_whitespace().map(String::from).collect();
        endings.split(' ').map(|ending| (format!("{prefix}{ending}"), labels())).collect::<Vec<_>>()
    };
    UPSTREAM.into_iter().flat_map(family).collect()
}

fn exported(scrape: &str) -> Exported {
    let sample = |line: &str| {
        let (name, rest) = line.split_once(['{', ' ']).unwrap();
        let labels = rest.split('"').step_by(2).filter_map(|part| part.trim_start_matches(',').strip_suffix('='));
        (name.to_owned(), labels.map(String::from).collect())
    };
    scrape.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(sample).collect()
}

async fn scrape(controller: &Controller) -> String {
    controller.get("/metrics").await.unwrap().1
}

#[tokio::test]
async fn metrics_cover_upstreams_and_our_queries_pass_the_lint_and_go_with_their_objects() {
    let world = World::new().await;
    let controller = world.start(&[]);
    give_every_metric_a_sample(&world).await;

    let is_complete = async || {
        let scrape = scrape(&controller).await;
        let exported = exported(&scrape);
        let wanted = upstream().into_keys().chain(OF_DRAINS.into_iter().chain(OF_POLICIES).map(String::from));
        let absent: Vec<_> = wanted.filter(|name| !exported.contains_key(name)).collect();
        if absent.is_empty() { Ok((scrape, exported)) } else { Err(format!("absent: {absent:?}")) }
    };
    let (full_scrape, exported) = until("every metric has a sample", is_complete).await;
    for (name, labels) in upstream() {
        assert_eq!(exported[&name], labels, "{name}");
    }
    assert_queries_use_only(&exported);
    assert_only_upstreams_names_offend_promtool(&full_scrape);

    world.kube.patch("Machine", "gone-hooked", json!({ "metadata": { "annotations": null } })).await;
    world.kube.delete("PodDisruptionBudget", "b").await;
    world.kube.delete("MachinePolicy", "gone-policy").await;
    for (kind, name) in [("MachineDeployment", "gone-pool"), ("MachineSet", "gone-set"), ("Machine", "gone-late")] {
        world.kube.delete(kind, name).await;
    }
    let is_clean = async || {
        let scrape = scrape(&controller).await;
        let is_left = |line: &&str| line.contains("gone-") || line.starts_with("mcm_drain_blockers");
        scrape.lines().find(is_left).map_or(Ok(()), |line| Err(line.to_owned()))
    };
    until("no series of a deleted object is left", is_clean).await;
}

async fn give_every_metric_a_sample(world: &World<'_>) {
    let kube = &world.kube;
    let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
    let options = json!({ "strategy": strategy, "revisionHistoryLimit": 1, "progressDeadlineSeconds": 600 });
    kube.create("MachineDeployment", "gone-pool", json!({ "spec": merged(pool_spec("gone-pool"), options) })).await;
    tokio::join!(world.machine("gone-hooked", json!({})), world.machine("gone-at-once", json!({})));
    world.settles(3, "small").await;

    // An override is reported for a day after its Machine has gone.
    let of_web = world.owner("StatefulSet", "web", 2).await;
    for (name, pod, timeout) in [("gone-held", "web-0", "1h"), ("overridden", "web-1", "1s")] {
        let vm = world.running(name, json!({ "spec": { "drainTimeout": timeout } })).await;
        world.pod(pod, vm.node_name(), of_web.clone()).await;
    }
    world.budget("b", "web", json!({ "maxUnavailable": 0 }), 2).await;
    kube.delete("Machine", "gone-held").await;
    kube.delete("Machine", "overridden").await;

    let hook = json!({ "pre-drain.hook.machine.sapcloud.io/test": "" });
    kube.patch("Machine", "gone-hooked", json!({ "metadata": { "annotations": hook } })).await;
    kube.delete("Machine", "gone-hooked").await;
    kube.delete("Machine", "gone-at-once").await;

    world.cloud.inject(Call::CreateMachine, Fault::error(Code::Internal, "out of order"));
    world.machine("gone-late", json!({ "spec": { "creationTimeout": "1s" } })).await;
    // A paused deployment scales, and keeps its rollback for later.
    let change = json!({ "replicas": 2, "paused": true, "rollbackTo": { "revision": 1 } });
    kube.patch("MachineDeployment", "gone-pool", json!({ "spec": change })).await;
    let policy = json!({ "selector": {}, "maxAge": "1s", "maxDisrupted": 0 });
    kube.create("MachinePolicy", "gone-policy", json!({ "spec": policy })).await;
    // The API server refuses this label, which gives the set a condition.
    let mut set = pool_spec("gone-set");
    set["template"]["metadata"]["labels"]["note"] = json!("not a label");
    kube.create("MachineSet", "gone-set", json!({ "spec": set })).await;
}

fn assert_queries_use_only(exported: &Exported) {
    for names in alerts::names_in_queries() {
        let labels: BTreeSet<_> = names.iter().filter_map(|name| exported.get(name)).flatten().collect();
        assert!(names.iter().any(|name| exported.contains_key(name)), "no metric among {names:?}");
        for name in &names {
            let is_from_prometheus = ["job", "namespace"].contains(&name.as_str());
            assert!(exported.contains_key(name) || labels.contains(name) || is_from_prometheus, "{name} in {names:?}");
        }
    }
}

fn assert_only_upstreams_names_offend_promtool(scrape: &str) {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(scrape.as_bytes()).and_then(|()| input.rewind()).unwrap();
    let output = Command::new(find_tool("promtool").unwrap()).args(["check", "metrics"]).stdin(input).output().unwrap();
    let (complaints, upstream) = (String::from_utf8(output.stderr).unwrap(), upstream());
    let is_excused = |line: &str| {
        line.split_once(' ').is_some_and(|(name, complaint)| {
            upstream.contains_key(name)
                && ["\"_total\" suffix", "\"_count\" suffix", "camelCase"].iter().any(|it| complaint.contains(it))
        })
    };
    assert_eq!(complaints.lines().filter(|line| !is_excused(line)).collect::<Vec<_>>(), [""; 0]);
    assert!(complaints.contains("mcm_machine_items_total"), "promtool did not lint the scrape");
}
