//! What must hold at the end of a soak.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use mcm_sandbox::cloud::Vm;

use super::Pool;
use super::workload::{DAEMON, Workload};
use crate::trial::Rig;

pub(super) async fn judge(rig: &Rig, pool: &Pool, workload: &Workload) -> Result<()> {
    let vms = rig.cloud.vms();
    let mut by_name = BTreeMap::<_, Vec<&Vm>>::new();
    vms.iter().for_each(|vm| by_name.entry(vm.machine()).or_default().push(vm));
    // A random name may come up again once its Machine is gone.
    let doubled = by_name.values().flat_map(|vms| vms.windows(2)).find(|pair| ran_at(pair[0], pair[1].created_at()));
    ensure!(doubled.is_none(), "a Machine got a second VM: {doubled:?}");
    let was_running = |node: &str, time| by_name.get(node).is_some_and(|vms| vms.iter().any(|vm| ran_at(vm, time)));

    let owned: BTreeSet<_> = pool.machines.store.state().iter().map(|it| it.spec.provider_id.clone()).collect();
    let alive: BTreeSet<_> = rig.cloud.live_vms().iter().map(|vm| vm.provider_id().to_owned()).collect();
    ensure!(owned == alive, "VMs leaked or are missing: {:?}", owned.symmetric_difference(&alive));
    let nodes = Api::<Node>::all(rig.rest.0.clone()).list_metadata(&ListParams::default()).await?;
    let leaked: Vec<_> =
        nodes.iter().map(ResourceExt::name_any).filter(|it| !was_running(it, Timestamp::now())).collect();
    ensure!(leaked.is_empty(), "Nodes outlived their VMs: {leaked:?}");
    let tokens =
        Api::<Secret>::namespaced(rig.rest.0.clone(), "kube-system").list_metadata(&ListParams::default()).await?;
    ensure!(tokens.items.is_empty(), "{} bootstrap tokens are left", tokens.items.len());

    let (record, requests) = (workload.record.lock(), rig.identity.requests()?);
    ensure!(record.broken.is_empty(), "budgets were broken: {:?}", record.broken);
    let deletes: Vec<_> = requests.iter().filter(|it| it.is("delete", "pods") || it.is_force_deletion()).collect();
    for delete in &deletes {
        let pod = &delete.object.name;
        ensure!(pod.starts_with(DAEMON), "pod {pod} was deleted past its budget");
        let is_fenced = record.nodes.get(pod).is_some_and(|node| !was_running(node, delete.at));
        ensure!(is_fenced, "pod {pod} was deleted while its VM ran");
    }
    for delete in requests.iter().filter(|request| request.is("delete", "nodes")) {
        ensure!(
            !was_running(&delete.object.name, delete.at),
            "Node {} was deleted while its VM ran",
            delete.object.name
        );
    }
    let evictions = requests.iter().filter(|request| request.is("create", "pods/eviction"));
    let (granted, refused): (Vec<_>, Vec<_>) = evictions.partition(|eviction| eviction.code == 201);
    ensure!(!deletes.is_empty() && !granted.is_empty(), "no pod was moved, so nothing was put to the test");
    println!(
        "Sound: {} rollouts, {} VMs, {} evictions granted and {} refused, {} force deletes, each after its VM was gone.",
        pool.rollouts,
        vms.len(),
        granted.len(),
        refused.len(),
        deletes.len()
    );
    Ok(())
}

fn ran_at(vm: &Vm, time: Timestamp) -> bool {
    vm.created_at() <= time && vm.terminated_at().is_none_or(|end| time < end)
}
