//! `plan`: which Machines will be replaced, when, and what will stall.

mod schedule;
#[cfg(test)]
mod tests;
mod view;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use mcm_api::{Machine, Metadata};
use mcm_core::{
    forecast::Verdict,
    time::after,
    view::{Name, Node, PodHealth},
};
use schedule::Inputs;
pub use schedule::Replacement;
use view::Plan;

use crate::{
    Outcome, cli,
    cluster::{Clusters, Filter},
    fleet::{Extent, Fleet},
    forecast::{self, pods_on},
    output::Screen,
    policies::Policies,
    reference::Resource,
};

const WEEK: Duration = Duration::from_hours(7 * 24);

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, args: &cli::Plan) -> Result<Outcome> {
    let only = args.pools.or_none(clusters, &[Resource::Deployment]).await?;
    let (fleet, mut policies) = (Fleet::read(clusters, Extent::All).await?, Policies::read(clusters).await?);
    policies.apply(&args.filename, fleet.namespace.as_deref(), clusters.control().await?.default_namespace())?;
    // In a pipeline, a mistaken namespace must not pass for a clear plan.
    ensure!(!fleet.deployments.is_empty(), "there are no MachineDeployments {}", fleet.place());
    let only = only.iter().map(|it| fleet.deployment(it)).collect::<Result<Vec<_>>>()?;

    // Pools that are not shown share the budgets all the same.
    let mut inputs = gather(clusters, &fleet, &policies, WEEK * args.weeks.into(), args.each).await?;
    let due = inputs.due();
    let due: Vec<&Machine> = due.iter().map(Arc::as_ref).collect();
    inputs.pods = read_pods(clusters, &due).await?;
    let forecast = forecast::of_machines(clusters, &fleet, &due).await?;
    let stalling = forecast.drains.iter().filter(|drain| drain.verdict == Verdict::Stalls);
    inputs.stalling = stalling.filter_map(|drain| drain.machine.clone()).collect();

    let plan = Plan::new(&inputs, forecast.findings, &only);
    let outcome = if plan.stalls() > 0 { Outcome::WouldStall } else { Outcome::Done };
    outcome.despite_closed_pipe(screen.print(&plan))
}

/// The coming replacements, the first first. Only the pods of `in_view` are read, and no drain is forecast.
pub async fn outline(
    clusters: &Clusters<'_>,
    fleet: &Fleet,
    policies: &Policies,
    in_view: &[&Machine],
) -> Result<Vec<Replacement>> {
    let mut inputs = gather(clusters, fleet, policies, WEEK * 520, Duration::from_mins(10)).await?;
    inputs.pods = read_pods(clusters, in_view).await?;
    let mut all = inputs.replacements();
    all.retain(|it| in_view.iter().any(|machine| Name::of(*machine) == it.machine));
    Ok(all)
}

async fn gather<'a>(
    clusters: &Clusters<'_>,
    fleet: &'a Fleet,
    policies: &'a Policies,
    ahead: Duration,
    each: Duration,
) -> Result<Inputs<'a>> {
    let (now, mut nodes) = (Timestamp::now(), Vec::new());
    if fleet.machines.iter().any(|machine| machine.node_name().is_some()) {
        nodes = clusters.target().await?.list_leniently::<Node>(Filter::default()).await?;
    }
    let nodes = nodes.iter().map(|node| (node.name().to_owned(), node.or_empty())).collect();
    Ok(Inputs {
        fleet,
        policies,
        nodes,
        pods: Vec::new(),
        stalling: BTreeSet::new(),
        each,
        now,
        horizon: after(now, ahead),
    })
}

async fn read_pods(clusters: &Clusters<'_>, machines: &[&Machine]) -> Result<Vec<Arc<PodHealth>>> {
    let (nodes, mut pods) = (machines.iter().filter_map(|machine| machine.node_name()).collect(), Vec::new());
    for filter in pods_on(&nodes) {
        pods.extend(clusters.target().await?.list_leniently::<PodHealth>(filter).await?.iter().map(|it| it.or_empty()));
    }
    Ok(pods)
}
