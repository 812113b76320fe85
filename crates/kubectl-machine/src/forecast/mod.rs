//! `forecast`: whether draining would stall.

mod gather;
mod report;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;

use anyhow::Result;
pub use gather::{Drain, Workload, of_machines};
use mcm_core::view::Name;
pub use report::{Finding, Forecast};
pub use view::finding as write_finding;

use crate::{
    Outcome,
    cluster::Clusters,
    fleet::{Extent, Fleet},
    output::Screen,
    reference::Reference,
};

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, subjects: &[Reference]) -> Result<Outcome> {
    let (mut nodes, mut of_fleet) = (Vec::new(), Vec::new());
    for subject in subjects {
        match subject {
            Reference::Node(name) => nodes.push(name.as_str()),
            other => of_fleet.push(other),
        }
    }

    let mut drains = Vec::new();
    if nodes.is_empty() || !of_fleet.is_empty() {
        let names_pool = of_fleet.iter().any(|it| matches!(it, Reference::Deployment(_) | Reference::Set(_)));
        let fleet = Fleet::read(clusters, if names_pool { Extent::All } else { Extent::Machines }).await?;
        // In a pipeline, a mistaken namespace must not pass for a clear forecast.
        anyhow::ensure!(!subjects.is_empty() || !fleet.machines.is_empty(), "there are no Machines {}", fleet.place());
        let mut machines: Vec<_> = fleet.machines.iter().filter(|_| subjects.is_empty()).collect();
        for reference in of_fleet {
            machines.extend(fleet.machines_under(reference)?);
        }
        let distinct: BTreeMap<_, _> = machines.into_iter().map(|it| (Name::of(it), it)).collect();
        drains = gather::drains_of(clusters, &fleet, &distinct.into_values().collect::<Vec<_>>()).await?;
    }
    for name in nodes {
        if drains.iter().all(|drain| drain.node() != Some(name)) {
            drains.push(gather::drain_of_node(clusters, name).await?);
        }
    }

    let forecast = gather::forecast(clusters, &drains).await?;
    forecast.outcome().despite_closed_pipe(screen.print(&forecast))
}
