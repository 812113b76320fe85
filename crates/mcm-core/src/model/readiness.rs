//! Whether a pool is healthy, and why not. Its conditions, the metrics, the alerts and the plugin all say this.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Machine, Metadata, OperationState, PoolCondition,
    keys::{
        annotation::REPLACE,
        condition::{FROZEN, JOIN_FAILURE, PROGRESSING, REPLICA_FAILURE},
    },
};

use super::{
    canary,
    membership::{PoolState, SetState},
    problem::{Problem, first_blocker},
    rollout::{STALLED, is_available, waits_for_policy},
    validate::Invalid,
};
use crate::{kit::Phrase, text::clipped, time::after};

/// A Machine that comes or goes within this time is not named, and so costs its pool no write.
const QUIET: Duration = Duration::from_secs(10);
/// The reason of a pool that cannot be acted on.
pub const INVALID_SPEC: &str = "InvalidSpec";
/// The reason of a pool that has all of its Machines, and whose rollout waits for a policy.
pub const WAITING_FOR_POLICY: &str = "WaitingForPolicy";
/// The reason of the Progressing condition while a canary is watched, and of a pool that waits for nothing else.
pub const SOAKING: &str = "CanarySoaking";

const AFTER_FAILED_CANARY: &str = "Correct the template, or try it again with `kubectl machine rollout retry`.";

/// How a set or deployment stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It has exactly its replicas, all available and of its present template.
    Ready,
    /// It is on its way there, perhaps against an obstacle.
    Reconciling,
    /// A user holds its rollout.
    Paused,
    /// Its spec is invalid, its canary has failed, or its progress deadline has passed.
    ///
    /// No error of a Machine counts. Helm gives up at the first sight of this state, and would do so in the very upgrade
    /// that corrects the class or the Secret.
    Stalled,
}

/// How a set or deployment stands, and why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Readiness {
    /// How it stands.
    pub state: State,
    /// The cause, as one word.
    pub reason: String,
    /// How many Machines it has, or what is wrong with its spec.
    pub summary: String,
    /// What holds it, if anything does.
    pub cause: Option<String>,
    /// What would cure that.
    pub remedy: Option<String>,
}

impl Readiness {
    /// All of it, in sentences.
    pub fn message(&self) -> String {
        let parts = [Some(&self.summary), self.cause.as_ref(), self.remedy.as_ref()].into_iter().flatten();
        parts.map(|part| format!("{}.", part.trim_end_matches('.'))).collect::<Vec<_>>().join(" ")
    }
}

/// What sets and deployments have in common.
struct Subject<'a> {
    wanted: usize,
    machines: Vec<&'a Machine>,
    /// How many of those have an earlier template.
    outdated: usize,
    invalid: Option<&'a Invalid>,
    is_deleting: bool,
    is_paused: bool,
    is_rolling_back: bool,
    /// Why its canary has failed, if it has.
    rejection: Option<&'a str>,
    conditions: &'a [PoolCondition],
}

/// Judges the pool's deployment, if it has one. `conditions` tell what only the controller knows, such as a refused write.
pub fn of_deployment(pool: &PoolState, conditions: &[PoolCondition]) -> Option<Readiness> {
    let deployment = pool.deployment?;
    let subject = Subject {
        wanted: deployment.spec.replicas.try_into().unwrap_or(0),
        machines: pool.machines().collect(),
        outdated: pool.total() - pool.latest().map_or(0, SetState::total),
        invalid: pool.bounds.as_ref()?.as_ref().err(),
        is_deleting: deployment.is_deleting(),
        is_paused: deployment.spec.paused,
        is_rolling_back: deployment.spec.rollback_to.is_some(),
        rejection: pool.rejected().map(|(_, evidence)| evidence),
        conditions,
    };
    Some(subject.judge(pool.now))
}

/// Judges the pool's set of this name, in the same way.
pub fn of_set(pool: &PoolState, name: &str, conditions: &[PoolCondition]) -> Option<Readiness> {
    let member = pool.sets.iter().find(|member| member.set.name() == name)?;
    let subject = Subject {
        wanted: member.wanted,
        machines: member.machines.iter().map(AsRef::as_ref).collect(),
        outdated: 0,
        invalid: member.problem.as_ref(),
        is_deleting: member.set.is_deleting(),
        is_paused: false,
        is_rolling_back: false,
        rejection: None,
        conditions,
    };
    Some(subject.judge(pool.now))
}

/// When time alone changes a judgement, because a Machine has waited for long enough to be named.
pub(crate) fn changes_at(pool: &PoolState) -> impl Iterator<Item = Timestamp> {
    let first = |member: &SetState| member.machines.iter().filter(|it| !is_available(it)).map(|it| named_at(it)).min();
    pool.sets.iter().filter_map(first)
}

pub(crate) fn invalid_message(invalid: &Invalid) -> String {
    format!("Nothing is done until the spec is corrected: {invalid}.")
}

fn named_at(machine: &Machine) -> Timestamp {
    after(machine.deleted_at().unwrap_or(machine.phase_since()), QUIET)
}

/// What holds a pool.
struct Obstacle {
    /// Absent if that is only a Machine which takes its time.
    reason: Option<String>,
    cause: String,
    remedy: Option<String>,
}

impl Subject<'_> {
    fn judge(&self, now: Timestamp) -> Readiness {
        let plain = |state, reason: &str, summary| Readiness {
            state,
            reason: reason.into(),
            summary,
            cause: None,
            remedy: None,
        };
        if let Some(invalid) = self.invalid.filter(|_| !self.is_deleting) {
            return plain(State::Stalled, INVALID_SPEC, invalid_message(invalid));
        }
        let available = self.machines.iter().filter(|machine| is_available(machine)).count();
        let summary = self.summary(available);
        if let Some(evidence) = self.rejection.filter(|_| !self.is_deleting) {
            let (cause, remedy) = (format!("The canary failed: {evidence}"), AFTER_FAILED_CANARY.into());
            return Readiness {
                cause: Some(cause),
                remedy: Some(remedy),
                ..plain(State::Stalled, canary::FAILED, summary)
            };
        }
        let Some(activity) = self.activity(available) else { return plain(State::Ready, "MachinesAvailable", summary) };
        if let Some(failure) =
            self.condition(REPLICA_FAILURE).filter(|it| it.reason == INVALID_SPEC && !self.is_deleting)
        {
            return plain(State::Stalled, INVALID_SPEC, failure.message.clone());
        }

        let obstacle = self.obstacle(now);
        let is_late = self.conditions.iter().any(|it| it.kind == PROGRESSING && it.reason == STALLED);
        let (state, reason) = match obstacle.as_ref().and_then(|obstacle| obstacle.reason.as_deref()) {
            _ if is_late && !self.is_deleting => (State::Stalled, STALLED),
            reason if activity == "Paused" => (State::Paused, reason.unwrap_or(activity)),
            reason => (State::Reconciling, reason.unwrap_or(activity)),
        };
        let judged = plain(state, reason, summary);
        match obstacle {
            Some(Obstacle { cause, remedy, .. }) => Readiness { cause: Some(cause), remedy, ..judged },
            None => Readiness { remedy: (state == State::Paused).then(|| "Resume the rollout.".into()), ..judged },
        }
    }

    /// What is left to do, as one word.
    fn activity(&self, available: usize) -> Option<&'static str> {
        let has_rollout = self.outdated > 0 || self.is_rolling_back || self.policy_wait().is_some();
        Some(if self.is_deleting {
            "Deleting"
        } else if has_rollout && self.is_paused {
            "Paused"
        } else if has_rollout {
            "RollingOut"
        } else if self.machines.iter().any(|machine| machine.annotation(REPLACE).is_some()) {
            "Replacing"
        } else if available < self.wanted {
            "MachinesUnavailable"
        } else if self.machines.len() > self.wanted && !self.has_spare_successors() {
            "RemovingMachines"
        } else {
            return None;
        })
    }

    /// A successor may serve for days beside an aged Machine that waits for its window.
    fn has_spare_successors(&self) -> bool {
        self.condition(PROGRESSING).is_some_and(|it| Phrase::REPLACEMENT_WAITS.is_in(&it.message))
            && self.machines.iter().all(|machine| is_available(machine))
    }

    fn summary(&self, available: usize) -> String {
        let terminating = self.machines.iter().filter(|machine| machine.is_deleting()).count();
        let to_replace =
            self.machines.iter().filter(|it| !it.is_deleting() && it.annotation(REPLACE).is_some()).count();
        let asides =
            [(self.outdated, "of an earlier template"), (to_replace, "to be replaced"), (terminating, "terminating")];
        let asides =
            asides.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        format!("{available} of {} Machines available{}", self.wanted, asides.collect::<String>())
    }

    fn condition(&self, kind: &str) -> Option<&PoolCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == ConditionStatus::True)
    }

    /// The window, budget, protection or canary that its rollout waits for.
    fn policy_wait(&self) -> Option<Obstacle> {
        let progressing = self.condition(PROGRESSING).filter(|it| waits_for_policy(it) || it.reason == SOAKING)?;
        let reason = if progressing.reason == SOAKING { SOAKING } else { WAITING_FOR_POLICY };
        Some(Obstacle { reason: Some(reason.into()), cause: progressing.message.clone(), remedy: None })
    }

    /// A freeze, or else a Machine in trouble, one that never joined, a refused write, the Machine that has waited longest,
    /// or a policy.
    fn obstacle(&self, now: Timestamp) -> Option<Obstacle> {
        let of_condition = |kind, remedy: &str| {
            let PoolCondition { reason, message, .. } = self.condition(kind)?.clone();
            Some(Obstacle { reason: Some(reason), cause: message, remedy: Some(remedy.into()) })
        };
        let of_machine = |machine: &Machine| {
            let (reason, remedy) = first_blocker(machine).map(|blocker| (blocker.reason, blocker.remedy)).unzip();
            let why = match machine.status.last_operation.description.as_str() {
                "" => "it has no status. Check that a machine controller runs".into(),
                description => clipped(description, 600),
            };
            Obstacle { reason, cause: format!("Machine {}: {why}", machine.name()), remedy }
        };
        let awaited = || self.machines.iter().copied().filter(|machine| !is_available(machine));
        let has_failed = |machine: &Machine| machine.status.last_operation.state == OperationState::Failed;
        let troubled = awaited().filter(|machine| has_failed(machine) || first_blocker(machine).is_some());
        let troubled = troubled.min_by_key(|machine| (!has_failed(machine), named_at(machine), machine.name()));
        let slowest = || awaited().min_by_key(|it| (named_at(it), it.name())).filter(|it| named_at(it) <= now);

        of_condition(FROZEN, "Look for something else that creates its Machines, or for drains that do not end.")
            .or_else(|| troubled.map(of_machine))
            .or_else(|| of_condition(JOIN_FAILURE, Problem::of_reason(&self.condition(JOIN_FAILURE)?.reason)?.remedy()))
            .or_else(|| {
                of_condition(REPLICA_FAILURE, "Check the controller's role, the admission policies and the quotas.")
            })
            .or_else(|| slowest().map(of_machine))
            .or_else(|| self.policy_wait())
    }
}
