//! `explain`: what a Machine or a pool waits for, and what happens next.

mod deadline;
mod events;
mod policy;
mod pool;
mod report;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use mcm_api::Machine;
use mcm_core::{model::validate::is_object_name, view::Node};
use policy::UnderPolicy;
use pool::PoolExplanation;
use report::{Explanation, Snapshot};
pub use report::{SELECTION, waiting_for};
use serde::Serialize;

use crate::{
    Outcome,
    cli::Subjects,
    cluster::{Clusters, Filter},
    fleet::{Extent, Fleet, is_node_of},
    forecast::Workload,
    output::{Page, Report, Screen},
    policies::Policies,
    reference::{Reference, Resource},
};

#[derive(Serialize)]
#[serde(untagged)]
enum Explained {
    Machine(Box<Explanation>),
    Pool(Box<PoolExplanation>),
}

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, subjects: &Subjects) -> Result<Outcome> {
    let takes = [Resource::Machine, Resource::Node, Resource::Deployment, Resource::Set];
    let references = subjects.required(clusters, &takes).await?;
    let read = Policies::read_if_allowed(clusters).await;
    let unread = read.as_ref().err().map(|error| format!("{error:#}"));
    let policies = read.unwrap_or_default();
    let needs_pools = references.iter().any(Reference::is_pool) || !policies.0.is_empty();
    let fleet = Fleet::read(clusters, if needs_pools { Extent::All } else { Extent::Machines }).await?;
    let mut all = Vec::new();
    for reference in &references {
        let (mut explained, set) = match reference.is_pool() {
            false => {
                let machine = fleet.machine(reference)?;
                (Explained::Machine(Box::new(explain(clusters, &fleet, machine).await?)), fleet.set_of(machine))
            }
            true => (
                Explained::Pool(Box::new(pool::explain(clusters, &fleet, reference).await?)),
                fleet.set(reference).ok(),
            ),
        };
        let deployment = match reference.resource {
            Some(Resource::Deployment) => fleet.deployment(reference).ok(),
            _ => set.and_then(|set| fleet.deployment_of(set)),
        };
        let machines = fleet.machines_under(std::slice::from_ref(reference))?;
        let (under_policy, gaps) = match &mut explained {
            Explained::Machine(it) => (&mut it.under_policy, &mut it.gaps),
            Explained::Pool(it) => (&mut it.under_policy, &mut it.gaps),
        };
        match UnderPolicy::read(clusters, (&fleet, &policies), deployment, &machines).await {
            Ok(read) => *under_policy = read,
            Err(error) => gaps.push(format!("when it is replaced: {error:#}")),
        }
        gaps.extend(unread.clone().filter(|unread| !gaps.contains(unread)));
        all.push(explained);
    }
    screen.print_each(&all)?;
    Ok(Outcome::Done)
}

async fn explain(clusters: &Clusters<'_>, fleet: &Fleet, machine: &Machine) -> Result<Explanation> {
    let mut snapshot = Snapshot { machine: machine.clone(), errors: fleet.errors.clone(), ..Snapshot::default() };
    // The Machine alone explains much, above all when its cluster is down. So what else fails is only noted.
    match events::about(clusters.control().await?, machine).await {
        Ok(events) => snapshot.events = events,
        Err(failure) => snapshot.gaps.push(failure.to_string()),
    }
    if let Err(error) = look_at_node(clusters, machine, &mut snapshot).await {
        snapshot.gaps.push(error.to_string());
    }
    Ok(Explanation::new(&snapshot, &clusters.target_source(), Timestamp::now()))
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

    let workload = snapshot.workload.insert(Workload::read(target, &BTreeSet::from([name])).await?);
    workload.read_rules(clusters, &BTreeSet::from([mcm_core::view::Name::of(machine)])).await?;
    let about_node = Filter::default().fields(&format!("involvedObject.kind=Node,involvedObject.name={name}"));
    snapshot.events.extend(target.list::<Event>(about_node).await?);
    Ok(())
}

impl Report for Explained {
    fn write(&self, page: &mut Page) {
        match self {
            Self::Machine(machine) => machine.write(page),
            Self::Pool(pool) => pool.write(page),
        }
    }

    fn names(&self) -> Vec<String> {
        match self {
            Self::Machine(machine) => machine.names(),
            Self::Pool(pool) => pool.names(),
        }
    }
}
