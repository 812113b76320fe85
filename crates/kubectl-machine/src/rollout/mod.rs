//! `rollout`: following and steering a MachineDeployment.

mod edit;
mod history;
mod progress;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, bail};
use edit::{Edit, Receipt};
use history::History;
use jiff::Timestamp;
use mcm_core::text::{go_duration, some_of};
use progress::{Bars, Progress, State};

use crate::{
    Outcome,
    cli::{PoolEdit, Rollout, Subjects, or_for_ever},
    cluster::Clusters,
    fleet::{Extent, Fleet, despite_conflicts},
    is_closed_pipe,
    mirror::Mirror,
    output::Screen,
    reference::{Reference, Resource},
};

pub async fn run(clusters: &Clusters<'_>, screen: &mut Screen, command: &Rollout) -> Result<Outcome> {
    match command {
        Rollout::Status { pools, watch: false, .. } => show(clusters, screen, &find(clusters, pools).await?).await,
        Rollout::Status { pools, timeout, .. } => {
            follow_all(clusters, screen, &find(clusters, pools).await?, *timeout).await
        }
        Rollout::History { pools, revision } => list(clusters, screen, &find(clusters, pools).await?, *revision).await,
        Rollout::Undo { edit, to_revision } => steer(clusters, screen, edit, Edit::Undo(*to_revision)).await,
        Rollout::Pause(edit) => steer(clusters, screen, edit, Edit::Pause).await,
        Rollout::Resume(edit) => steer(clusters, screen, edit, Edit::Resume).await,
        Rollout::Promote(edit) => steer(clusters, screen, edit, Edit::Promote).await,
        Rollout::Retry(edit) => steer(clusters, screen, edit, Edit::Retry).await,
        Rollout::Restart(edit) => steer(clusters, screen, edit, Edit::Restart(Timestamp::now())).await,
    }
}

/// A pool that is named twice counts once, because a second undo would undo the first.
async fn find(clusters: &Clusters<'_>, subjects: &Subjects) -> Result<Vec<Reference>> {
    let mut pools: Vec<Reference> = Vec::new();
    for pool in subjects.required(clusters, &[Resource::Deployment]).await? {
        if pools.iter().all(|known| (&known.namespace, &known.name) != (&pool.namespace, &pool.name)) {
            pools.push(pool);
        }
    }
    Ok(pools)
}

fn progress_of(fleet: &Fleet, pools: &[Reference]) -> Result<Vec<Progress>> {
    pools.iter().map(|pool| Progress::of(fleet, pool, Timestamp::now())).collect()
}

async fn show(clusters: &Clusters<'_>, screen: &Screen, pools: &[Reference]) -> Result<Outcome> {
    let all = progress_of(&Fleet::read(clusters, Extent::All).await?, pools)?;
    if let Some(outcome) = cut_short(all.iter().try_for_each(|progress| screen.print(progress)), &all)? {
        return Ok(outcome);
    }
    all.iter().try_for_each(Progress::ensure_not_failed)?;
    Ok(Outcome::Done)
}

async fn follow_all(
    clusters: &Clusters<'_>,
    screen: &mut Screen,
    pools: &[Reference],
    timeout: Duration,
) -> Result<Outcome> {
    let mut awaited: Vec<_> = pools.iter().map(|pool| pool.name.clone()).collect();
    let following = async {
        let (mut mirror, mut printed) = (Mirror::start(clusters).await?, Vec::new());
        loop {
            let all = progress_of(&mirror.fleet(), pools)?;
            let mut changed = all.iter().filter(|progress| !printed.contains(*progress));
            if screen.is_live() {
                screen.redraw(&Bars(&all))?;
            } else if let Some(outcome) = cut_short(changed.try_for_each(|progress| screen.print(progress)), &all)? {
                return Ok(outcome);
            }
            all.iter().try_for_each(Progress::ensure_not_failed)?;
            awaited = all.iter().filter(|it| it.state != State::Complete).map(|it| it.name.clone()).collect();
            if awaited.is_empty() {
                return Ok(Outcome::Done);
            }
            printed = all;
            mirror.advance(Duration::from_mins(1)).await?;
        }
    };
    match tokio::time::timeout(or_for_ever(timeout), following).await {
        Ok(outcome) => outcome,
        Err(_) => bail!("the rollout of {} is not complete after {}", some_of(&awaited, 5), go_duration(timeout)),
    }
}

/// How to end if the reader has left: quietly, and with success only if the rollout is complete.
fn cut_short(written: Result<()>, all: &[Progress]) -> Result<Option<Outcome>> {
    let outcome = if all.iter().all(|it| it.state == State::Complete) { Outcome::Done } else { Outcome::Error };
    match written {
        Err(error) if is_closed_pipe(&error) => Ok(Some(outcome)),
        written => written.map(|()| None),
    }
}

async fn list(clusters: &Clusters<'_>, screen: &Screen, pools: &[Reference], revision: Option<i64>) -> Result<Outcome> {
    let fleet = Fleet::read(clusters, Extent::Pools).await?;
    let histories = pools.iter().map(|pool| History::of(&fleet, pool)).collect::<Result<Vec<_>>>()?;
    match revision {
        Some(number) => histories.iter().try_for_each(|history| screen.print(history.revision(number)?))?,
        None => screen.print_each(&histories)?,
    }
    Ok(Outcome::Done)
}

async fn steer(clusters: &Clusters<'_>, screen: &Screen, args: &PoolEdit, edit: Edit) -> Result<Outcome> {
    let (pools, dry_run) = (find(clusters, &args.pools).await?, args.writes.dry_run);
    if pools.len() > 1 {
        // One that is refused leaves all as they are.
        let fleet = Fleet::read(clusters, Extent::Pools).await?;
        pools.iter().try_for_each(|pool| edit.plan(&fleet, pool).map(drop))?;
    }
    for pool in &pools {
        let result = despite_conflicts(async || {
            let fleet = Fleet::read(clusters, Extent::Pools).await?;
            let plan = edit.plan(&fleet, pool)?;
            let (control, deployment) = (clusters.control().await?, fleet.deployment(pool)?);
            match (plan.patch, fleet.current_set(deployment).filter(|_| edit.is_for_set())) {
                (Some(patch), Some(set)) => control.patch(set, patch, dry_run).await?,
                (Some(patch), None) => control.patch(deployment, patch, dry_run).await?,
                (None, _) => {}
            }
            Ok(plan.result)
        });
        let receipt = Receipt { name: pool.name.clone(), result: result.await?, dry_run: dry_run.is_on() };
        Outcome::Done.despite_closed_pipe(screen.print(&receipt))?;
    }
    Ok(Outcome::Done)
}
