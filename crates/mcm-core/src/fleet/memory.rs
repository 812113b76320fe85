//! What the controller has learnt about one pool since it started. A restart may lose all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, OperationType, Phase};

use super::{BATCH, Member, Seen};
use crate::{
    settings::Settings,
    text::clipped,
    time::{Wake, after, whole},
};

/// A kind of work that can fail, and is retried on its own schedule. Some name the set that they are for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// A fresh read.
    Read,
    /// A write to the deployment, or one by which it steers its sets.
    Steer,
    /// Marking the Nodes of a rollout.
    Nodes,
    /// Freezing or thawing a set.
    Freeze(String),
    /// A set's finalizer, and adopting, releasing and updating its Machines.
    Tend(String),
    /// Creating its Machines.
    Create(String),
    /// Deleting them.
    Delete(String),
    /// Writing the status of a set, or else of the deployment.
    Status(Option<String>),
}

impl Work {
    /// The name of the set that it is for.
    pub fn set(&self) -> Option<&str> {
        match self {
            Self::Freeze(set) | Self::Tend(set) | Self::Create(set) | Self::Delete(set) => Some(set),
            Self::Status(set) => set.as_deref(),
            Self::Read | Self::Steer | Self::Nodes => None,
        }
    }
}

/// One of the things that a deployment or a set sees to in turn. A write that is refused holds up only its own stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Finalizer,
    Claim,
    PruneTrigger,
    MarkForDeletion,
    PassOn,
    Resize,
    RollBack,
    Move,
    Select,
    CleanUp,
    Preserve,
}

/// What a [`Step`](super::Step) is retried by: its work, and which part of that work it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryKey {
    pub(super) work: Work,
    pub(super) stage: Option<Stage>,
}

/// A run of failures.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub message: String,
    pub at: Timestamp,
    pub retry_at: Timestamp,
    count: u32,
}

impl Failure {
    fn following(last: Option<&Self>, message: String, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) -> Self {
        let count = last.map_or(1, |last| last.count.saturating_add(1));
        Self { message, at: now, retry_at: after(now, backoff(count)), count }
    }
}

/// A set as it was when it was last checked for overshoot.
#[derive(Clone, Debug)]
struct Check {
    machines: usize,
    replicas: i32,
    at: Timestamp,
}

/// One pool's memory.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    failures: BTreeMap<RetryKey, Failure>,
    /// What has failed in the present pass, and so has had its turn.
    just_failed: BTreeSet<RetryKey>,
    /// The Machines, by UID, that were terminating when their set was scaled down.
    scaled_down: BTreeSet<String>,
    /// By set: its Machines keep failing before they join.
    stillbirths: BTreeMap<String, Failure>,
    /// By set.
    checked: BTreeMap<String, Check>,
    read_at: Option<Timestamp>,
    /// Objects whose `status.selector` was written, whatever the server kept of it.
    reported: BTreeMap<String, String>,
}

impl Memory {
    /// Records that some work succeeded, in all of its parts.
    pub fn succeed(&mut self, work: &Work, now: Timestamp) {
        self.failures.retain(|key, _| key.work != *work);
        self.step_succeeded(&RetryKey { work: work.clone(), stage: None }, now);
    }

    /// Records that it failed, in all of its parts. `backoff` gives the delay after so many failures.
    pub fn fail(&mut self, work: Work, message: &str, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        let key = RetryKey { work, stage: None };
        self.step_failed(key.clone(), message, now, backoff);
        self.just_failed.remove(&key);
    }

    /// Records that a step succeeded.
    pub fn step_succeeded(&mut self, key: &RetryKey, now: Timestamp) {
        self.failures.remove(key);
        if key.work == Work::Read {
            self.read_at = Some(now);
        }
    }

    /// Records that it failed. It is not tried again in this pass. `backoff` gives the delay after so many failures.
    pub fn step_failed(&mut self, key: RetryKey, message: &str, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        let failure = Failure::following(self.failures.get(&key), clipped(message, 400), now, backoff);
        self.failures.insert(key.clone(), failure);
        self.just_failed.insert(key);
    }

    /// Records that a set deleted a Machine. One that failed before it joined delays the next.
    pub fn deleted(&mut self, set: &str, machine: &Machine, now: Timestamp, backoff: impl FnOnce(u32) -> Duration) {
        let operation = &machine.status.last_operation;
        let last = self.stillbirths.get(set);
        // Machines that were made together and fail together are one try.
        let is_new_try = last.is_none_or(|last| machine.created_at() >= whole(last.at));
        if *machine.phase() == Phase::Failed && operation.kind == OperationType::Create && is_new_try {
            let message = format!("Machine {} failed: {}", machine.name(), clipped(&operation.description, 400));
            self.stillbirths.insert(set.into(), Failure::following(last, message, now, backoff));
        }
    }

    /// Records the selector that was written to an object's status.
    pub fn reported(&mut self, uid: &str, selector: &str) {
        self.reported.insert(uid.into(), selector.into());
    }

    /// Ends every backoff, because a user has changed something that may be the cure.
    pub fn retry_now(&mut self, now: Timestamp) {
        for failure in self.failures.values_mut().chain(self.stillbirths.values_mut()) {
            failure.retry_at = failure.retry_at.min(now);
        }
    }

    /// Ends a pass that came to rest: notes the sets' sizes, and forgets what has passed.
    pub fn rest(&mut self, members: &[Member], done: &BTreeSet<Work>, settings: &Settings, now: Timestamp) {
        // Work that is due and was not asked for again is no longer needed.
        let just_failed = std::mem::take(&mut self.just_failed);
        self.failures
            .retain(|key, failure| failure.retry_at > now || done.contains(&key.work) || just_failed.contains(key));
        let mut scaled_down = BTreeSet::new();
        for member in members {
            let has_shrunk =
                self.checked.get(member.set.name()).is_some_and(|last| member.set.spec.replicas < last.replicas);
            let terminating =
                member.machines.iter().filter(|machine| machine.is_deleting()).map(|machine| machine.id());
            scaled_down
                .extend(terminating.filter(|uid| has_shrunk || self.scaled_down.contains(*uid)).map(String::from));
        }
        self.scaled_down = scaled_down;
        let member = |set: &str| members.iter().find(|member| member.set.name() == set);
        self.stillbirths.retain(|set, last| {
            let has_joined = |it: &Machine| {
                matches!(it.phase(), Phase::Running | Phase::Available) && it.created_at() >= whole(last.at)
            };
            member(set).is_some_and(|member| !member.machines.iter().any(|machine| has_joined(machine)))
        });
        let check = |member: &Member| {
            let replicas = member.set.spec.replicas;
            let last = self.checked.get(member.set.name()).filter(|last| last.replicas == replicas).map(|last| last.at);
            let at = last.filter(|at| now < after(*at, settings.overshoot_period)).unwrap_or(now);
            (member.set.name().to_owned(), Check { machines: member.machines.len(), replicas, at })
        };
        self.checked = members.iter().map(check).collect();
        if self.reported.len() > members.len() + 1 + BATCH {
            self.reported.clear();
        }
    }

    /// The last failure of any part of the work.
    pub(super) fn failure(&self, work: &Work) -> Option<&Failure> {
        self.failures.iter().find(|(key, _)| key.work == *work).map(|(_, failure)| failure)
    }

    /// Whether the step waits for its retry.
    pub(super) fn is_backing_off(&self, key: &RetryKey, now: Timestamp) -> bool {
        self.just_failed.contains(key) || self.failures.get(key).is_some_and(|failure| failure.retry_at > now)
    }

    pub(super) fn is_scaled_down(&self, machine: &Machine) -> bool {
        self.scaled_down.contains(machine.id())
    }

    pub(super) fn stillbirth(&self, set: &str, now: Timestamp) -> Option<&Failure> {
        self.stillbirths.get(set).filter(|failure| failure.retry_at > now)
    }

    pub(super) fn has_reported(&self, uid: &str, selector: &str) -> bool {
        self.reported.get(uid).is_some_and(|written| written == selector)
    }

    /// When the set is next checked for overshoot. One that has grown is checked at once, and one that was
    /// resized gets a whole period to shrink.
    pub(super) fn next_check(&self, member: &Member, seen: &Seen) -> Timestamp {
        let last = self.checked.get(member.set.name()).filter(|last| member.machines.len() <= last.machines);
        let since = last.map(|last| if last.replicas == member.set.spec.replicas { last.at } else { seen.now });
        since.map_or(Timestamp::MIN, |since| after(since, seen.settings.overshoot_period))
    }

    /// A fresh read costs in proportion to the pool, so a large one gathers its deletions between reads.
    pub(super) fn next_read(&self, machines: usize) -> Timestamp {
        let pause = Duration::from_millis(10 * machines.saturating_sub(BATCH) as u64);
        self.read_at.map_or(Timestamp::MIN, |at| after(at, pause))
    }

    pub(super) fn wake(&self, seen: &Seen) -> Wake {
        Wake::earliest(
            self.failures.values().chain(self.stillbirths.values()).map(|failure| failure.retry_at),
            seen.now,
        )
    }
}
