//! Prints a line whenever something in the cluster or the cloud changes in a way that matters.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Resource;
use kube::runtime::reflector::Store;
use mcm_api::{Machine, Metadata, Phase};
use mcm_sandbox::Cloud;
use mcm_sandbox::cloud::Vm;

use super::scene::{Changes, Scene, is_ready, is_running};

/// The cloud has no watch.
const CLOUD_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A few words on each thing, by its kind and name.
type Summaries = BTreeMap<(String, String), String>;

/// Keeps `scene` up to date. A change is printed before anyone else can see it there.
pub async fn narrate(scene: &Scene, mut changes: Changes, cloud: &Cloud) -> Result<Infallible> {
    let start = Instant::now();
    let mut told = Summaries::new();
    loop {
        if let Ok(change) = tokio::time::timeout(CLOUD_POLL_INTERVAL, changes.try_next()).await {
            change.context("could not watch the cluster")?;
        }
        let seen: Summaries = (cloud.live_vms().iter().map(summarize_vm))
            .chain(summarize_all(&scene.machines, summarize_machine))
            .chain(summarize_all(&scene.nodes, summarize_node))
            .chain(summarize_all(&scene.pods, summarize_pod))
            .collect();
        for ((kind, name), summary) in news(&told, &seen) {
            println!("  {:5.1}s  {kind:<7} {name}: {summary}", start.elapsed().as_secs_f32());
        }
        told = seen;
    }
}

fn news<'a>(told: &'a Summaries, seen: &'a Summaries) -> impl Iterator<Item = (&'a (String, String), &'a str)> {
    let things: BTreeSet<_> = told.keys().chain(seen.keys()).collect();
    let changed = things.into_iter().filter(|thing| told.get(thing) != seen.get(thing));
    changed.map(|thing| (thing, seen.get(thing).map_or("gone", String::as_str)))
}

fn summarize_all<K: Resource<DynamicType = ()> + Clone>(store: &Store<K>, summarize: fn(&K) -> String) -> Summaries {
    store.state().iter().map(|object| ((K::kind(&()).into(), object.name().into()), summarize(object))).collect()
}

fn summarize_vm(vm: &Vm) -> ((String, String), String) {
    let id = vm.provider_id().rsplit('/').next().unwrap_or_default();
    (("VM".into(), id.into()), format!("started for {}, of class {}", vm.machine(), vm.class()))
}

fn summarize_machine(machine: &Machine) -> String {
    match (machine.phase(), machine.status.waiting_for.as_str()) {
        (Phase::Unset, "") => "created".into(),
        (Phase::Unset, awaited) => format!("created (waiting for: {awaited})"),
        (phase, "") => phase.to_string(),
        (phase, awaited) => format!("{phase} (waiting for: {awaited})"),
    }
}

fn summarize_node(node: &Node) -> String {
    let spec = node.spec.clone().unwrap_or_default();
    let mut words = vec![if is_ready(node) { "Ready" } else { "NotReady" }.to_owned()];
    if spec.unschedulable == Some(true) {
        words.push("cordoned".into());
    }
    // Kubernetes' own taints only repeat the above.
    let taints = spec.taints.iter().flatten().filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
    words.extend(taints.map(|taint| format!("tainted {}", taint.key)));
    words.join(", ")
}

fn summarize_pod(pod: &Pod) -> String {
    match pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
        Some(node) if pod.is_deleting() => format!("stopping on {node}"),
        Some(node) if is_running(pod) => format!("running on {node}"),
        _ => "pending".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machines(summaries: [(&str, &str); 3]) -> Summaries {
        summaries.map(|(name, summary)| (("Machine".into(), name.into()), summary.into())).into()
    }

    #[test]
    fn only_what_came_changed_or_went_is_news() {
        let told = machines([("changes", "Pending"), ("goes", "Terminating"), ("stays", "Running")]);
        let seen = machines([("changes", "Running"), ("comes", "created"), ("stays", "Running")]);
        let news: Vec<_> = news(&told, &seen).map(|((_, name), summary)| (name.as_str(), summary)).collect();
        assert_eq!(news, [("changes", "Running"), ("comes", "created"), ("goes", "gone")]);
    }
}
