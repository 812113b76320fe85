//! `forecast`: whether draining would stall.

mod gather;
mod report;
mod rules;
#[cfg(test)]
mod tests;
mod view;

use anyhow::Result;
pub use gather::{Drain, Workload, of_machines, pods_on};
pub use report::{Finding, Forecast};
pub use view::finding as write_finding;

use crate::{
    Outcome,
    cli::Subjects,
    cluster::Clusters,
    fleet::{Extent, Fleet},
    output::Screen,
    reference::{
        Reference,
        Resource::{Deployment, Machine, Node, Set},
    },
};

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, subjects: &Subjects) -> Result<Outcome> {
    let subjects = subjects.or_none(clusters, &[Machine, Set, Deployment, Node]).await?;
    let is_for_all = subjects.is_empty();
    let (nodes, of_fleet): (Vec<_>, Vec<_>) = subjects.into_iter().partition(|it| it.resource == Some(Node));

    let mut drains = Vec::new();
    if is_for_all || !of_fleet.is_empty() {
        let names_pool = of_fleet.iter().any(Reference::is_pool);
        let fleet = Fleet::read(clusters, if names_pool { Extent::All } else { Extent::Machines }).await?;
        // In a pipeline, a mistaken namespace must not pass for a clear forecast.
        anyhow::ensure!(!is_for_all || !fleet.machines.is_empty(), "there are no Machines {}", fleet.place());
        let machines = if is_for_all { fleet.machines.iter().collect() } else { fleet.machines_under(&of_fleet)? };
        drains = gather::drains_of(clusters, &fleet, &machines).await?;
    }
    for Reference { name, .. } in &nodes {
        if drains.iter().all(|drain| drain.node() != Some(name)) {
            drains.push(gather::drain_of_node(clusters, name).await?);
        }
    }

    let forecast = gather::forecast(clusters, &drains).await?;
    forecast.outcome().despite_closed_pipe(screen.print(&forecast))
}
