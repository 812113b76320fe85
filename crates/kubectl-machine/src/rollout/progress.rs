//! How far a rollout has come. It is counted from the Machines, because a status may lag behind the spec.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Machine, MachineDeployment, Metadata, OperationState, Orchestration, StrategyType,
    keys::{condition::PROGRESSING, label::UPDATE_SELECTED},
};
use mcm_core::{
    kit::ParseErrors,
    model::{
        canary::Canary,
        preserve::is_failed_and_kept,
        readiness::{INVALID_SPEC, SOAKING},
        rollout::{STALLED, is_available, is_complete, waits_for_policy},
    },
    text::clipped,
};
use serde::Serialize;

use crate::{
    explain::waiting_for,
    fleet::{Fleet, is_observed},
    output::{Page, Report, Tone},
    reference::{Reference, Resource},
};

const BAR_WIDTH: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    /// No controller has acted on the present spec.
    Unobserved,
    Rolling,
    /// A policy holds it, or its canary is being watched.
    Waiting,
    Paused,
    Stalled,
    CanaryFailed,
    /// No controller can act on the spec.
    Invalid,
    Complete,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub name: String,
    pub state: State,
    replicas: usize,
    /// The Machines that have the present template,
    updated: usize,
    /// those of them that are ready,
    ready: usize,
    /// and those that have failed and are preserved, which nothing replaces.
    preserved: usize,
    old: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_by: Option<String>,
}

impl Progress {
    pub fn of(fleet: &Fleet, pool: &Reference, now: Timestamp) -> Result<Self> {
        let (name, deployment) = (&pool.name, fleet.deployment(pool)?);
        ensure!(!deployment.is_deleting(), "MachineDeployment {name} is being deleted");
        let all: Vec<_> = fleet.machines_in(deployment).collect();
        let current = fleet.current_set(deployment);
        let updated: Vec<_> = current.into_iter().flat_map(|set| fleet.machines_of(set)).collect();

        let replicas = deployment.spec.replicas.try_into().unwrap_or(0);
        let ready = updated.iter().filter(|machine| is_available(machine)).count();
        let preserved = updated.iter().filter(|machine| is_failed_and_kept(machine)).count();
        // A rollback may be what corrects the spec.
        let readiness = fleet.readiness(deployment, now).filter(|_| deployment.spec.rollback_to.is_none());
        let invalid = readiness.filter(|it| it.reason == INVALID_SPEC).map(|it| it.summary);
        let canary = fleet.canary(deployment).map(|(_, canary)| canary);
        let evidence = canary.as_ref().and_then(Canary::evidence).map(String::from);
        let progressing = deployment.status.conditions.iter().find(|condition| condition.kind == PROGRESSING);
        let wait = progressing.filter(|it| waits_for_policy(it) || it.reason == SOAKING).map(|it| it.message.clone());
        let is_soaking = progressing.is_some_and(|condition| condition.reason == SOAKING);
        let state = match deployment.spec.paused {
            _ if invalid.is_some() => State::Invalid,
            _ if !is_observed(deployment, deployment.status.observed_generation) => State::Unobserved,
            false if deployment.spec.rollback_to.is_some() => State::Unobserved,
            _ if evidence.is_some() => State::CanaryFailed,
            _ if is_complete(replicas, all.len(), updated.iter().copied()) && !is_soaking => State::Complete,
            true => State::Paused,
            false if has_stalled(deployment) => State::Stalled,
            false if wait.is_some() => State::Waiting,
            false => State::Rolling,
        };
        let (updated, old) = (updated.len(), all.len() - updated.len());
        let your_turn =
            (old > 0 && is_manual(deployment)).then(|| format!("label a Node {UPDATE_SELECTED}=true to go on"));
        let of_policy = evidence.or(wait.filter(|_| state == State::Waiting));
        let held_by = invalid
            .or(of_policy)
            .or_else(|| holder(&all, &fleet.errors))
            .or(your_turn)
            .filter(|_| state != State::Complete);
        Ok(Self { name: name.into(), state, replicas, updated, ready, preserved, old, held_by })
    }

    /// Fails if waiting is of no use.
    pub fn ensure_not_failed(&self) -> Result<()> {
        match self.state {
            State::Stalled => bail!("the rollout of {} has passed its progress deadline", self.name),
            State::CanaryFailed => bail!("the canary of {} has failed, and the rollout is taken back", self.name),
            State::Invalid => {
                bail!("MachineDeployment {} is invalid. {}", self.name, self.held_by.as_deref().unwrap_or(""))
            }
            _ => Ok(()),
        }
    }

    fn counts(&self) -> String {
        let Self { replicas, ready, preserved, old, .. } = self;
        let aside = |number: &usize, what| if *number == 0 { String::new() } else { format!(", {number} {what}") };
        format!("{ready} of {replicas} updated and ready{}{}", aside(preserved, "preserved"), aside(old, "old left"))
    }

    fn heading(&self) -> (Tone, String) {
        let (tone, words) = match self.state {
            State::Unobserved => (Tone::Plain, "waits for the controller to see its spec"),
            State::Rolling => (Tone::Plain, "is rolling out"),
            State::Waiting => (Tone::Plain, "waits for its policy"),
            State::CanaryFailed => (Tone::Bad, "has a failed canary"),
            State::Paused => (Tone::Warning, "is paused"),
            State::Stalled => (Tone::Bad, "has stalled"),
            State::Invalid => (Tone::Bad, "is invalid"),
            State::Complete => (Tone::Good, "is rolled out"),
        };
        (tone, format!("machinedeployment/{} {words}", self.name))
    }
}

fn is_manual(deployment: &MachineDeployment) -> bool {
    let strategy = &deployment.spec.strategy;
    let update = strategy.in_place_update.as_ref().filter(|_| strategy.kind == StrategyType::InPlaceUpdate);
    update.is_some_and(|update| update.orchestration_type == Orchestration::Manual)
}

fn has_stalled(deployment: &MachineDeployment) -> bool {
    let mut conditions = deployment.status.conditions.iter();
    conditions.any(|it| it.kind == PROGRESSING && it.status == ConditionStatus::False && it.reason == STALLED)
}

/// The Machine that is in trouble, or else has waited longest.
fn holder(machines: &[&Machine], errors: &ParseErrors) -> Option<String> {
    let has_failed = |machine: &Machine| machine.status.last_operation.state == OperationState::Failed;
    let waiting =
        machines.iter().filter(|it| !is_failed_and_kept(it)).filter_map(|it| Some((*it, waiting_for(it, errors)?)));
    let (machine, what) = waiting.min_by_key(|(it, _)| (!has_failed(it), it.phase_since(), it.name()))?;
    let lasting = machine.status.blockers.iter().find(|blocker| !blocker.waiting_helps);
    Some(match (lasting, has_failed(machine)) {
        (Some(blocker), _) => format!("{} is stuck: {}", machine.name(), blocker.message),
        (None, true) => format!("{}: {}", machine.name(), clipped(&machine.status.last_operation.description, 300)),
        (None, false) => format!("{} waits for {what}", machine.name()),
    })
}

/// One line for a log.
impl Report for Progress {
    fn write(&self, page: &mut Page) {
        let (tone, heading) = self.heading();
        let holder = self.held_by.as_ref().map(|holder| format!("; {holder}")).unwrap_or_default();
        page.line([tone.on(format!("{heading}: {}{holder}", self.counts()))]);
    }

    fn names(&self) -> Vec<String> {
        vec![Resource::Deployment.qualify(&self.name)]
    }
}

/// The progress as bars, for a terminal.
#[derive(Serialize)]
pub struct Bars<'a>(pub &'a [Progress]);

impl Report for Bars<'_> {
    fn write(&self, page: &mut Page) {
        self.0.iter().for_each(|progress| progress.write_bar(page));
    }

    fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(Progress::names).collect()
    }
}

impl Progress {
    fn write_bar(&self, page: &mut Page) {
        let (tone, heading) = self.heading();
        page.paragraph(tone.on(heading));

        let cells = |machines: usize| (machines * BAR_WIDTH).checked_div(self.replicas).unwrap_or(BAR_WIDTH);
        // The last cell is for the old Machines that have yet to go.
        let most = BAR_WIDTH - usize::from(self.state != State::Complete);
        let (done, begun) = (cells(self.ready + self.preserved).min(most), cells(self.updated).min(most));
        page.line([
            Tone::Good.on("█".repeat(done)),
            Tone::Warning.on("▒".repeat(begun.saturating_sub(done))),
            Tone::Faint.on("·".repeat(BAR_WIDTH - begun.max(done))),
            format!("  {}", self.counts()).into(),
        ]);
        if let Some(holder) = &self.held_by {
            page.paragraph(holder);
        }
    }
}
