//! `explain`: what a Machine waits for, and what happens next.

mod deadline;
mod report;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use mcm_api::{Machine, Metadata};
use mcm_core::{model::validate::is_object_name, view::Node};
use report::{Explanation, Snapshot};
pub use report::{SELECTION, waiting_for};

use crate::{
    Outcome,
    cluster::{Clusters, Filter},
    fleet::{Extent, Fleet, is_node_of},
    forecast::Workload,
    output::Screen,
    reference::Reference,
};

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, reference: &Reference) -> Result<Outcome> {
    let fleet = Fleet::read(clusters, Extent::Machines).await?;
    let machine = fleet.machine(reference)?;
    let mut snapshot = Snapshot { machine: machine.clone(), errors: fleet.errors.clone(), ..Snapshot::default() };

    // The Machine alone explains much, above all when its cluster is down. So what else fails is only noted.
    let about_machine =
        Filter::within(Some(machine.namespace_name())).fields(&format!("involvedObject.uid={}", machine.id()));
    match clusters.control().await?.list::<Event>(about_machine).await {
        Ok(events) => snapshot.events = events,
        Err(failure) => snapshot.gaps.push(failure.to_string()),
    }
    if let Err(error) = look_at_node(clusters, machine, &mut snapshot).await {
        snapshot.gaps.push(error.to_string());
    }

    screen.print(&Explanation::new(&snapshot, &clusters.target_source(), Timestamp::now()))?;
    Ok(Outcome::Done)
}

async fn look_at_node(clusters: &Clusters<'_>, machine: &Machine, snapshot: &mut Snapshot) -> Result<()> {
    let Some(name) = machine.node_name().filter(|name| is_object_name(name)) else { return Ok(()) };
    let target = clusters.target().await?;
    let named = target.list::<Node>(Filter::default().named(name)).await?.pop();
    let host = &target.host;
    anyhow::ensure!(
        named.is_some(),
        "there is no Node {name} in the cluster at {host}; if Nodes are in another, give --target-kubeconfig"
    );
    snapshot.node = named.filter(|node| is_node_of(node, machine));
    anyhow::ensure!(snapshot.node.is_some(), "the Node {name} in the cluster at {host} belongs to another VM");

    snapshot.workload = Some(Workload::read(target, &BTreeSet::from([name])).await?);
    let about_node = Filter::default().fields(&format!("involvedObject.kind=Node,involvedObject.name={name}"));
    snapshot.events.extend(target.list::<Event>(about_node).await?);
    Ok(())
}
