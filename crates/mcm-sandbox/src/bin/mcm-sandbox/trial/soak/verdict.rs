//! What must hold at the end of a soak.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::Pool;
use super::workload::{DAEMON, Workload};
use crate::trial::Rig;

pub(super) async fn judge(rig: &Rig, pool: &Pool, workload: &Workload) -> Result<()> {
    let vms = rig.cloud.vms();
    let mut by_name = BTreeMap::new();
    let doubled: Vec<_> = vms.iter().filter_map(|vm| by_name.insert(vm.machine(), vm)).collect();
    ensure!(doubled.is_empty(), "Machines got a second VM: {doubled:?}");

    let owned: BTreeSet<_> = pool.machines.store.state().iter().map(|it| it.spec.provider_id.clone()).collect();
    let alive: BTreeSet<_> = rig.cloud.live_vms().iter().map(|vm| vm.provider_id().to_owned()).collect();
    ensure!(owned == alive, "VMs leaked or are missing: {:?}", owned.symmetric_difference(&alive));
    let nodes = Api::<Node>::all(rig.rest.0.clone()).list_metadata(&ListParams::default()).await?;
    let leaked: Vec<_> = nodes
        .iter()
        .map(ResourceExt::name_any)
        .filter(|it| !by_name.get(&**it).is_some_and(|vm| vm.is_alive()))
        .collect();
    ensure!(leaked.is_empty(), "Nodes outlived their VMs: {leaked:?}");
    let tokens =
        Api::<Secret>::namespaced(rig.rest.0.clone(), "kube-system").list_metadata(&ListParams::default()).await?;
    ensure!(tokens.items.is_empty(), "{} bootstrap tokens are left", tokens.items.len());

    let (record, requests) = (workload.record.lock(), rig.identity.requests()?);
    ensure!(record.broken.is_empty(), "budgets were broken: {:?}", record.broken);
    let deletes: Vec<_> = requests.iter().filter(|request| request.is("delete", "pods")).collect();
    for delete in &deletes {
        let pod = &delete.object.name;
        ensure!(pod.starts_with(DAEMON), "pod {pod} was deleted past its budget");
        let fenced_at = record.nodes.get(pod).and_then(|node| by_name.get(&**node)?.terminated_at());
        ensure!(fenced_at.is_some_and(|at| at <= delete.at), "pod {pod} was deleted while its VM ran");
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
