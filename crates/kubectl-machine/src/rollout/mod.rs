//! `rollout`: following and steering a MachineDeployment.

mod edit;
mod history;
mod progress;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use edit::{Edit, Receipt};
use history::History;
use jiff::Timestamp;
use mcm_core::text::go_duration;
use progress::{Bar, Progress, State};

use crate::{
    Outcome,
    cli::{PoolEdit, Rollout, or_for_ever},
    cluster::Clusters,
    fleet::{Extent, Fleet, despite_conflicts},
    is_closed_pipe,
    mirror::Mirror,
    output::Screen,
};

pub async fn run(clusters: &Clusters<'_>, screen: &mut Screen, command: &Rollout) -> Result<Outcome> {
    match command {
        Rollout::Status { pool, watch: false, .. } => {
            let progress = Progress::of(&Fleet::read(clusters, Extent::All).await?, &pool.name)?;
            if let Some(outcome) = cut_short(screen.print(&progress), &progress)? {
                return Ok(outcome);
            }
            ensure_not_stalled(&progress)?;
        }
        Rollout::Status { pool, timeout, .. } => {
            let late = |_| anyhow!("the rollout of {} is not complete after {}", pool.name, go_duration(*timeout));
            let following = follow(clusters, screen, &pool.name);
            return tokio::time::timeout(or_for_ever(*timeout), following).await.map_err(late)?;
        }
        Rollout::History { pool, revision } => {
            let history = History::of(&Fleet::read(clusters, Extent::Pools).await?, &pool.name)?;
            match revision {
                Some(number) => screen.print(history.revision(*number)?)?,
                None => screen.print(&history)?,
            }
        }
        Rollout::Undo { edit, to_revision } => steer(clusters, screen, edit, Edit::Undo(*to_revision)).await?,
        Rollout::Pause(edit) => steer(clusters, screen, edit, Edit::Pause).await?,
        Rollout::Resume(edit) => steer(clusters, screen, edit, Edit::Resume).await?,
        Rollout::Restart(edit) => steer(clusters, screen, edit, Edit::Restart(Timestamp::now())).await?,
    }
    Ok(Outcome::Done)
}

async fn follow(clusters: &Clusters<'_>, screen: &mut Screen, name: &str) -> Result<Outcome> {
    let mut mirror = Mirror::start(clusters).await?;
    let mut printed = None;
    loop {
        let progress = Progress::of(&mirror.fleet(), name)?;
        if screen.is_live() {
            screen.redraw(&Bar(&progress))?;
        } else if printed.as_ref() != Some(&progress)
            && let Some(outcome) = cut_short(screen.print(&progress), &progress)?
        {
            return Ok(outcome);
        }
        if progress.state == State::Complete {
            return Ok(Outcome::Done);
        }
        ensure_not_stalled(&progress)?;
        printed = Some(progress);
        mirror.advance(Duration::from_mins(1)).await?;
    }
}

/// How to end if the reader has left: quietly, and with success only if the rollout is complete.
fn cut_short(written: Result<()>, progress: &Progress) -> Result<Option<Outcome>> {
    let outcome = if progress.state == State::Complete { Outcome::Done } else { Outcome::Error };
    match written {
        Err(error) if is_closed_pipe(&error) => Ok(Some(outcome)),
        written => written.map(|()| None),
    }
}

fn ensure_not_stalled(progress: &Progress) -> Result<()> {
    if progress.state == State::Stalled {
        bail!("the rollout of {} has passed its progress deadline", progress.name);
    }
    Ok(())
}

async fn steer(clusters: &Clusters<'_>, screen: &Screen, args: &PoolEdit, edit: Edit) -> Result<()> {
    let result = despite_conflicts(async || {
        let fleet = Fleet::read(clusters, Extent::Pools).await?;
        let plan = edit.plan(&fleet, &args.pool.name)?;
        if let Some(patch) = plan.patch {
            clusters.control().await?.patch(fleet.deployment(&args.pool.name)?, patch, args.dry_run).await?;
        }
        Ok(plan.result)
    });
    screen.print(&Receipt { name: args.pool.name.clone(), result: result.await?, dry_run: args.dry_run })
}
