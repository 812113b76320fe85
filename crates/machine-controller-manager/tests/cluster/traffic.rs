//! What a Machine costs the API server.

use std::collections::BTreeMap;

use futures::future::join_all;
use mcm_sandbox::Controller;
use serde_json::json;

use crate::world::{World, stays, until};

const MACHINES: usize = 20;

/// The requests that each Machine needs, and so many of each at most.
const UP: &[(&str, usize)] = &[
    ("create machines", 1),
    ("patch machines", 2),
    ("patch machines/status", 2),
    ("create secrets", 1),
    ("delete secrets", 1),
    ("patch nodes", 1),
    // On a machine so slow that no two changes fall into one burst: for its creation, Pending and Running.
    ("patch machinesets/status", 3),
    ("patch machinedeployments/status", 3),
];
const FROM_CACHE: &str = "list pods from the cache";

const DOWN: &[(&str, usize)] = &[
    ("delete machines", 1),
    // The second tells of pods that are slow to stop.
    ("patch machines/status", 2),
    ("patch nodes", 2),
    ("patch nodes/status", 1),
    ("list pods", 2),
    // Once a list has been slow, the server's cache is asked beside etcd.
    (FROM_CACHE, 1),
    ("watch pods", 1),
    ("create pods/eviction", 2),
    ("get machines", 1),
    ("delete nodes", 1),
    ("patch machines", 1),
    ("patch machinesets/status", 1),
    ("patch machinedeployments/status", 1),
];

/// Counts the controller's requests, step by step.
struct Meter<'a> {
    world: &'a World<'a>,
    counted: usize,
}

impl Meter<'_> {
    /// The requests since the last reading, but for those that follow the clock: Leases, and the two reads a second of
    /// the server's version, which drains share once a list of pods has been slow.
    fn read(&mut self) -> BTreeMap<String, usize> {
        let requests = self.world.identity.requests().unwrap().split_off(self.counted);
        self.counted += requests.len();
        let (probes, requests): (Vec<_>, Vec<_>) =
            requests.iter().partition(|it| it.object.resource == "pods" && it.uri.ends_with("limit=1"));
        if let [first, .., last] = probes[..] {
            assert!(probes.len() as f64 <= 3.0 + 2.0 * last.at.duration_since(first.at).as_secs_f64(), "{probes:#?}");
        }
        let mut counts = BTreeMap::new();
        for request in requests.iter().filter(|request| request.object.resource != "leases") {
            let is_from_cache = !probes.is_empty()
                && request.is("list", "pods")
                && request.uri.contains("resourceVersion=")
                && !request.uri.contains("resourceVersion=0");
            let name =
                if is_from_cache { FROM_CACHE.into() } else { format!("{} {}", request.verb, request.resource()) };
            *counts.entry(name).or_default() += 1;
        }
        counts
    }

    /// What is not allowed per Machine must fit the pool's own allowance: Events, fresh reads and a few conflicts.
    fn stayed_within(&mut self, per_machine: &[(&str, usize)]) {
        let counts = self.read();
        let allowed = |request: &str| per_machine.iter().find(|it| it.0 == request).map_or(0, |it| it.1 * MACHINES);
        let excess: usize = counts.iter().map(|(request, count)| count.saturating_sub(allowed(request))).sum();
        assert!(excess < MACHINES, "{excess} requests too many in {counts:#?}");
        assert!(counts[per_machine[0].0] >= MACHINES, "{counts:#?}");
    }
}

async fn start(world: &World<'_>) -> Controller {
    let controller = world.start(&["--leader-elect=false"]);
    until("the controller is ready", async || matches!(controller.get("/readyz").await, Ok((200, _)))).await;
    controller
}

#[tokio::test]
async fn a_machine_costs_a_fixed_number_of_requests_and_a_restart_costs_none() {
    let world = World::new().await;
    let mut meter = Meter { world: &world, counted: 0 };
    let scale = async |replicas: usize| {
        world.kube.patch("MachineDeployment", "pool", json!({ "spec": { "replicas": replicas } })).await;
        world.settles(replicas, "small").await;
        let is_reported = |pool: &serde_json::Value| {
            pool["status"]["replicas"] == replicas && pool["status"]["availableReplicas"] == replicas
        };
        world.becomes("MachineDeployment", "pool", "is up to date", is_reported).await;
    };
    let controller = start(&world).await;
    world.pool("MachineDeployment", 1, json!({})).await;
    scale(1).await;
    meter.read();

    scale(1 + MACHINES).await;
    meter.stayed_within(UP);

    for vm in world.cloud.live_vms() {
        let names = ["a", "b"].map(|letter| format!("{}-{letter}", vm.node_name()));
        join_all(names.iter().map(|name| world.pod(name, vm.node_name(), json!({})))).await;
    }
    drop(controller);
    meter.read();
    let _controller = start(&world).await;
    let mut counts = BTreeMap::<String, usize>::new();
    stays("a restart only checks, lists and watches, a few times each", async || {
        meter.read().into_iter().for_each(|(request, count)| *counts.entry(request).or_default() += count);
        let is_fine = |(request, count): (&String, &usize)| {
            let is_expected = ["list ", "watch ", "create selfsubject"].iter().any(|start| request.starts_with(start));
            // The check that the CRDs are served names no resource. The first orphan sweep reads the class's Secret.
            let is_lookup = ["get ", "get secrets"].contains(&request.as_str());
            // Permissions are checked in four places.
            let most = if request == "create selfsubjectrulesreviews" { 4 } else { 3 };
            (is_expected || is_lookup) && !request.ends_with("pods") && *count <= most
        };
        if counts.iter().all(is_fine) { Ok(()) } else { Err(json!(counts)) }
    })
    .await;

    scale(1).await;
    meter.stayed_within(DOWN);
}
