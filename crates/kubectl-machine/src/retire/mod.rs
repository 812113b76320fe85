//! `replace` and `remove`: taking one Machine out, after a look at its drain.

mod plan;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use mcm_api::Metadata;
use mcm_core::{forecast::Verdict, view::Name};
pub use plan::Intent;
use plan::Step;
use serde::Serialize;

use crate::{
    Outcome,
    cli::Retirement,
    cluster::Clusters,
    fleet::{Extent, Fleet, despite_conflicts},
    forecast::{self, Forecast},
    output::{Page, Report, Screen, Tone},
};

/// What is about to be done.
#[derive(Serialize)]
struct Proposal {
    machine: Name,
    plan: String,
    forecast: Forecast,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    #[serde(flatten)]
    proposal: Proposal,
    dry_run: bool,
}

pub async fn run(clusters: &Clusters<'_>, screen: &Screen, intent: Intent, args: &Retirement) -> Result<Outcome> {
    let fleet = Fleet::read(clusters, Extent::All).await?;
    let machine = fleet.machine(&args.machine)?;
    let plan = intent.plan(&fleet, machine, Timestamp::now())?.summary;
    let forecast = forecast::of_machines(clusters, &fleet, &[machine]).await?;
    let proposal = Proposal { machine: Name::of(machine), plan, forecast };

    let asks = !args.yes && !args.dry_run;
    if !screen.is_for_programs() {
        // A reader that has left must not make a command that did nothing look like a success.
        screen.print(&proposal).map_err(|error| anyhow::anyhow!("nothing was changed: {error}"))?;
    } else if asks {
        screen.print_aside(&proposal)?;
    }
    if asks {
        confirm(proposal.forecast.verdict)?;
    }

    despite_conflicts(async || {
        // The answer may have taken a while, and holds only for what was shown.
        let fleet = Fleet::read(clusters, Extent::All).await?;
        let Some(machine) = fleet.machines.iter().find(|it| it.id() == machine.id()) else {
            bail!("Machine {} is gone; nothing was changed", machine.name());
        };
        let plan = intent.plan(&fleet, machine, Timestamp::now())?;
        ensure!(plan.summary == proposal.plan, "the pool has changed meanwhile; run the command again");
        let control = clusters.control().await?;
        for step in plan.steps {
            match step {
                Step::Delete(machine) => control.delete(machine, args.dry_run).await?,
                Step::PatchMachine(machine, patch) => control.patch(machine, patch, args.dry_run).await?,
                Step::PatchSet(set, patch) => control.patch(set, patch, args.dry_run).await?,
                Step::PatchDeployment(deployment, patch) => control.patch(deployment, patch, args.dry_run).await?,
            }
        }
        Ok(())
    })
    .await?;

    let outcome = if args.dry_run { proposal.forecast.outcome() } else { Outcome::Done };
    outcome.despite_closed_pipe(screen.print(&Receipt { proposal, dry_run: args.dry_run }))
}

fn confirm(verdict: Verdict) -> Result<()> {
    let question = if verdict == Verdict::Stalls { "Go ahead, although the drain would stall?" } else { "Go ahead?" };
    write!(io::stderr(), "{question} [y/N] ").map_err(|error| anyhow::anyhow!("cannot ask: {error}"))?;
    let mut answer = String::new();
    let has_answered = io::stdin().read_line(&mut answer)? > 0;
    if !has_answered || !io::stdin().is_terminal() {
        // No echo has ended the line.
        let _ = writeln!(io::stderr());
    }
    ensure!(has_answered, "there is no answer, so nothing was changed; --yes goes ahead without one");
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

impl Report for Proposal {
    fn write(&self, page: &mut Page) {
        self.forecast.write(page);
        page.gap();
        page.paragraph(Tone::Strong.on(&self.plan));
    }
}

impl Report for Receipt {
    fn write(&self, page: &mut Page) {
        let result = if self.dry_run { "is unchanged (dry run)" } else { "is on its way out" };
        page.line([format!("machine/{} {result}", self.proposal.machine.name).into()]);
    }
}
