//! Tries a new template on a few Machines, and gives the verdict.
//!
//! The verdict is written on the set. [`PoolState`](crate::model::membership::PoolState) then takes the last good set
//! for the current one, and an ordinary rollout goes back to it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, OperationType, Phase, StrategyType, keys::annotation::CANARY};

use super::{
    review::{Review, Trouble},
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Stage, Step},
};
use crate::{
    kit::Event,
    model::{
        bounds::{self, Bounds},
        canary::{self, Canary, State},
        creation::{is_joining, is_restored},
        membership::SetState,
        outage,
        rollout::{is_available, revision},
    },
    policy::{CanaryTerms, Terms, is_selected_for_update},
    text::{clipped, rfc3339},
    time::{after, to_seconds},
};

/// A Node that is unhealthy for less may be the first of an outage, or have missed one heartbeat.
const UNHEALTHY_FOR: Duration = Duration::from_secs(15);
/// How many canaries have their pods looked at.
const MOST_REVIEWED: usize = 10;

/// How the pool's templates are tried, if they are. Recreate never has old and new Machines side by side, and whoever
/// orchestrates an in-place update by hand is its judge.
pub(super) fn terms(pool: &Snapshot, terms: &Terms) -> Option<CanaryTerms> {
    let is_manual = pool.uses(StrategyType::InPlaceUpdate) && !bounds::is_auto(&pool.deployment?.spec);
    terms.canary().filter(|_| !pool.uses(StrategyType::Recreate) && !is_manual && pool.rejected().is_none())
}

/// The last good set, if the current one replaces Machines that have served.
fn previous<'p, 'a>(pool: &'p Snapshot<'a>) -> Option<&'p SetState<'a>> {
    let has_served =
        |old: &&SetState| old.live.iter().any(|it| is_restored(it) || !is_joining(it) && *it.phase() != Phase::Failed);
    let good = |old: &'p SetState<'a>| match Canary::of(old.set).filter(|canary| canary.state != State::Passed) {
        Some(unproven) => pool.old().find(|other| other.set.name() == unproven.previous),
        None => Some(old),
    };
    pool.old()
        .filter(has_served)
        .filter_map(good)
        .filter(|it| !it.set.is_deleting())
        .max_by_key(|it| revision(&**it.set))
}

/// How many Machines may be left of the old ones once the canaries have taken over.
fn old_to_stay(canary: CanaryTerms, bounds: Bounds) -> usize {
    bounds.replicas.saturating_sub(canary.machines)
}

/// How many more Machines may make way for the current template.
pub(super) fn room(pool: &Snapshot, of_policies: &Terms, bounds: Bounds) -> usize {
    match (terms(pool, of_policies), pool.canary()) {
        (Some(terms), Some(canary)) if canary.is_undecided() => {
            pool.old().map(|old| old.live.len()).sum::<usize>().saturating_sub(old_to_stay(terms, bounds))
        }
        (Some(_), None) if previous(pool).is_some() => 0,
        _ => usize::MAX,
    }
}

/// A canary that has no verdict yet.
pub(super) struct Trial<'p, 'a> {
    pool: &'p Snapshot<'a>,
    member: &'p SetState<'a>,
    canary: Canary,
    terms: CanaryTerms,
}

/// Begins a canary, or takes it further.
pub(super) fn next(pool: &Snapshot, bounds: Bounds) -> Option<Step> {
    let current = pool.current().filter(|current| !current.set.is_deleting())?;
    // A policy that is missing may be out of sight for a moment, so its canary stays open while the rollout lasts.
    let is_waived = pool.terms.map_or(!pool.is_rolling(), |terms| terms.invalid().is_none());
    let step = match (pool.terms.and_then(|it| terms(pool, it)), pool.canary()) {
        (Some(_), None) => {
            // The set gets its number first.
            pool.old().all(|old| revision(&**old.set) < revision(&**current.set)).then_some(())?;
            let (previous, revision) = (previous(pool)?.name(), revision(&**current.set));
            let canary = Canary { state: State::Starting, previous, revision, started_at: to_seconds(pool.now) };
            write(current, &canary, State::Starting)
        }
        (None, Some(canary)) if canary.is_undecided() && is_waived => {
            write(current, &canary, State::Passed).map(Step::on_live_read)
        }
        _ => Trial::of(pool)?.next(bounds),
    };
    pool.due(Stage::Canary, step)
}

fn write(member: &SetState, canary: &Canary, state: State) -> Option<Step> {
    let edit = Edit::of(member.set, |set| set.set_annotation(CANARY, Some(&canary.annotation(state))));
    Step::batch(Operation::Deployment, Action::UpdateSets, edit)
}

impl<'p, 'a> Trial<'p, 'a> {
    pub fn of(pool: &'p Snapshot<'a>) -> Option<Self> {
        let (terms, canary) = (terms(pool, pool.terms?)?, pool.canary().filter(Canary::is_undecided)?);
        Some(Self { pool, member: pool.current()?, canary, terms })
    }

    /// When its soak ends, once that has begun.
    pub fn soaks_until(&self) -> Option<Timestamp> {
        let State::Soaking { since } = self.canary.state else { return None };
        Some(after(since, self.terms.soak))
    }

    fn next(&self, bounds: Bounds) -> Option<Step> {
        let (pool, set) = (self.pool, self.member.set.name());
        let turn = |state, event: Option<Event>| Some(write(self.member, &self.canary, state)?.with_events(event));
        if let Some(evidence) = self.evidence() {
            let message = format!("The canary of MachineSet {set} failed, so the pool goes back. {evidence}");
            return turn(State::Failed { evidence }, Some(Event::warning(canary::FAILED, message)))
                .map(Step::on_live_read);
        }
        let needed = self.terms.machines.min(bounds.replicas).max(1);
        let is_up = self.member.live.iter().filter(|machine| is_available(machine)).count() >= needed;
        let have_made_way = pool.old().map(SetState::total).sum::<usize>() <= old_to_stay(self.terms, bounds);
        match self.soaks_until() {
            None if is_up && have_made_way => {
                // A stored time is rounded down, which must not shorten the soak.
                turn(State::Soaking { since: after(to_seconds(pool.now), Duration::from_secs(1)) }, None)
            }
            Some(_) if self.member.live.len() < needed => turn(State::Starting, None),
            Some(end) if is_up && self.has_passed(end) => {
                let event = Event::normal("CanaryPassed", format!("The canary of MachineSet {set} passed"));
                turn(State::Passed, Some(event)).map(Step::on_live_read)
            }
            _ => None,
        }
    }

    fn old_machines(&self) -> impl Iterator<Item = &'a Arc<Machine>> {
        self.pool.old().flat_map(|old| old.live.iter().copied())
    }

    /// Whether trouble would say nothing about the template.
    pub fn is_blind(&self) -> bool {
        let unknown = self.old_machines().filter(|machine| *machine.phase() == Phase::Unknown).count();
        // In a small pool, sick canaries alone can look like an outage.
        let are_old_well = self.old_machines().count() > 0 && self.old_machines().all(|machine| is_available(machine));
        self.pool.is_out_of_sight()
            || self.pool.outage().is_some() && !are_old_well
            || unknown * 2 > self.old_machines().count()
    }

    /// When each unhealthy canary counts as failed. After an outage it has as long to come back as the last old Machine.
    fn deadlines(&self) -> impl Iterator<Item = (&'a Arc<Machine>, Timestamp)> {
        let recovered = self.old_machines().filter(|machine| is_available(machine)).map(|it| it.phase_since()).max();
        self.member.live.iter().filter(|machine| *machine.phase() == Phase::Unknown).map(move |machine| {
            let since = outage::timeout_start(machine, machine.phase_since()).max(recovered.unwrap_or(Timestamp::MIN));
            (*machine, after(since, UNHEALTHY_FOR))
        })
    }

    /// Why it fails, if it does.
    pub fn evidence(&self) -> Option<String> {
        if self.is_blind() {
            return None;
        }
        let is_now =
            |machine: &Machine, phase| *machine.phase() == phase && machine.phase_since() >= self.canary.started_at;
        let failed = self.member.live.iter().copied().find(|machine| is_now(machine, Phase::Failed));
        let not_updated = || self.old_machines().find(|machine| is_now(machine, Phase::InPlaceUpdateFailed));
        let unhealthy =
            || self.deadlines().find(|(_, deadline)| *deadline <= self.pool.now).map(|(machine, _)| machine);
        let Some(machine) = failed.or_else(not_updated).or_else(unhealthy) else { return self.evidence_of_pods() };
        let what = match (machine.phase(), &machine.status.last_operation.kind) {
            (Phase::InPlaceUpdateFailed, _) => "was not updated",
            (Phase::Failed, OperationType::Create) => "never joined",
            _ => "turned unhealthy",
        };
        Some(format!("Machine {} {what}: {}", machine.name(), clipped(&machine.status.last_operation.description, 400)))
    }

    fn last_review(&self) -> Option<&'p Review> {
        self.pool.state.review.as_ref().filter(|review| review.subject == self.subject())
    }

    fn subject(&self) -> (String, i64) {
        (self.member.set.id().into(), self.canary.revision)
    }

    /// When a pod has been unready for too long: for half of the soak, on a Machine that was well all that time.
    fn patience_ends(&self, trouble: &Trouble) -> Timestamp {
        let machine = self.member.live.iter().find(|machine| machine.node_name() == Some(&trouble.node));
        let well_since = machine.filter(|machine| is_available(machine)).map_or(Timestamp::MAX, |it| it.phase_since());
        after(trouble.unready_since.max(well_since), (self.terms.soak / 2).max(Duration::from_secs(10)))
    }

    fn evidence_of_pods(&self) -> Option<String> {
        let review = self.last_review().filter(|review| self.pool.now < after(review.ended_at, self.pause()))?;
        let trouble = review.troubles.iter().find(|it| it.is_crash_looping || self.patience_ends(it) <= review.at)?;
        let Trouble { pod, node, unready_since, is_crash_looping, elsewhere: (ready, all) } = trouble;
        let what = if *is_crash_looping {
            "crash-loops".into()
        } else {
            format!("is unready since {}", rfc3339(*unready_since))
        };
        Some(format!(
            "Pod {pod} {what} on Node {node}, while {ready} of {all} pods of its workload are ready on old Machines."
        ))
    }

    /// A pod that turned unready during the soak gets its time to recover, and holds the verdict until then.
    fn has_passed(&self, end: Timestamp) -> bool {
        let is_clean = |review: &Review| review.at >= end && review.troubles.iter().all(|it| it.unready_since >= end);
        let are_pods_well = !self.pool.settings.has_target || self.last_review().is_some_and(is_clean);
        end <= self.pool.now && !self.is_blind() && self.deadlines().next().is_none() && are_pods_well
    }

    /// The time between two looks at the pods.
    fn pause(&self) -> Duration {
        (self.terms.soak / 20).clamp(Duration::from_secs(5), Duration::from_mins(1))
    }

    /// Pods are looked at before the soak too: one that fails on a canary may be what holds its predecessor's drain.
    fn next_review(&self) -> Option<Timestamp> {
        let has_canary = self.member.live.iter().any(|machine| is_available(machine));
        let is_drained = |machine: &Machine| machine.is_deleting() || *machine.phase() == Phase::InPlaceUpdating;
        let is_selected = |machine: &Machine| self.pool.node_of(machine).is_some_and(|it| is_selected_for_update(&it));
        let mut old = self.pool.old().flat_map(|old| old.machines.iter());
        let has_begun = self.soaks_until().is_some() || old.any(|it| is_drained(it) || is_selected(it));
        (has_canary && has_begun && self.pool.settings.has_target && !self.is_blind()).then_some(())?;
        let Some(last) = self.last_review() else { return Some(Timestamp::MIN) };
        Some(
            after(last.ended_at, self.pause())
                .min(self.soaks_until().filter(|end| *end > last.at).unwrap_or(Timestamp::MAX)),
        )
    }

    pub fn review(&self) -> Option<Step> {
        self.next_review().filter(|at| *at <= self.pool.now)?;
        let mut canaries: Vec<_> = self.member.live.iter().filter(|machine| is_available(machine)).collect();
        canaries.sort_by_key(|machine| (machine.created_at(), machine.name()));
        let review = Review {
            nodes: canaries.iter().filter_map(|it| it.node_name()).take(MOST_REVIEWED).map(Into::into).collect(),
            subject: self.subject(),
            old_nodes: self.old_machines().filter_map(|machine| machine.node_name()).map(Into::into).collect(),
            troubles: Vec::new(),
            at: self.pool.now,
            ended_at: self.pool.now,
        };
        Some(Step::new(Operation::Pods, Action::ReviewCanaries(Box::new(review))))
    }

    /// When time alone changes it.
    pub fn changes_at(&self) -> Vec<Timestamp> {
        self.deadlines().map(|(_, deadline)| deadline).chain(self.soaks_until()).chain(self.next_review()).collect()
    }
}
