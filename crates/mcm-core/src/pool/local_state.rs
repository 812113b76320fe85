//! What the controller has learnt about one pool since it started. A restart may lose all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, OperationType, Phase};

use super::{
    history::History,
    review::{Review, Sighting},
    step::{BATCH, Operation, RetryKey},
};
use crate::{
    kit::{Backoff, OperationError, Requeue, Retries},
    model::{
        membership::{Member, PoolState, SetState},
        problem::{Problem, first_blocker},
    },
    settings::Settings,
    text::clipped,
    time::{after, to_seconds},
    view::{Node, PodHealth},
};

/// What a read of pods has found is forgotten after this time.
const SIGHTING_LASTS: Duration = Duration::from_hours(1);

/// A set as it was when it was last checked for overshoot.
#[derive(Clone, Debug)]
struct Check {
    machines: usize,
    replicas: i32,
    at: Timestamp,
}

/// What only this process knows of one pool.
#[derive(Clone, Debug, Default)]
pub struct LocalState {
    /// The Machines that it has removed.
    pub history: History,
    pub(crate) failures: Retries<RetryKey>,
    /// What has failed in the present reconcile, and so has had its turn.
    just_failed: BTreeSet<RetryKey>,
    /// The Machines, by UID, that were terminating when their set was scaled down.
    scaled_down: BTreeSet<String>,
    /// By set: its Machines keep failing before they join.
    join_backoff: Retries<String>,
    /// By set in `join_backoff`: what the last of them failed of.
    join_problems: BTreeMap<String, Problem>,
    /// By set.
    checked: BTreeMap<String, Check>,
    read_at: Option<Timestamp>,
    /// Objects whose `status.selector` was written, whatever the server kept of it.
    reported: BTreeMap<String, String>,
    /// By Machine UID.
    sightings: BTreeMap<String, Sighting>,
    pub(super) review: Option<Review>,
}

impl LocalState {
    /// Records that a step succeeded.
    pub fn succeed(&mut self, key: &RetryKey) {
        self.failures.succeed(key);
    }

    /// Records that all of the pool's Machines were read live.
    pub fn listed(&mut self, now: Timestamp) {
        self.read_at = Some(now);
    }

    /// Records that it failed. It is not tried again in this reconcile. `delay` gives the wait after so many failures.
    pub fn fail(&mut self, key: RetryKey, message: &str, now: Timestamp, delay: impl FnOnce(u32) -> Duration) {
        self.failures.fail(key.clone(), OperationError::passing(clipped(message, 400)), now, delay);
        self.just_failed.insert(key);
    }

    /// Records that a set deleted a Machine. One that failed before it joined delays the next.
    pub fn deleted(&mut self, set: &str, machine: &Machine, now: Timestamp, delay: impl FnOnce(u32) -> Duration) {
        let operation = &machine.status.last_operation;
        let last = self.join_backoff.get(&set.into());
        // Machines that were made together and fail together are one try.
        let is_new_try = last.is_none_or(|last| machine.created_at() >= to_seconds(last.failed_at));
        if *machine.phase() == Phase::Failed && operation.kind == OperationType::Create && is_new_try {
            let (name, why) = (machine.name(), clipped(&operation.description, 400));
            let message = if why.contains(name) { why } else { format!("Machine {name} failed: {why}") };
            self.join_backoff.fail(set.into(), OperationError::passing(message), now, delay);
            let problem = first_blocker(machine).as_ref().and_then(Problem::of_blocker);
            self.join_problems.insert(set.into(), problem.unwrap_or(Problem::NodeNotJoined));
        }
    }

    /// Records the selector that was written to an object's status.
    pub fn reported(&mut self, uid: &str, selector: &str) {
        self.reported.insert(uid.into(), selector.into());
    }

    /// Records the pods on a Machine's Node. The Node is given only if it does not parse, as the snapshot then lacks it.
    pub fn read_pods(&mut self, machine: &Machine, node: Option<&Node>, pods: &[Arc<PodHealth>], now: Timestamp) {
        self.sightings.insert(machine.id().into(), Sighting::new(machine, node, pods, now));
    }

    /// Records how the pods on the canaries are doing.
    pub fn reviewed(&mut self, review: Review, now: Timestamp) {
        self.review = Some(Review { ended_at: now, ..review });
    }

    /// Ends every backoff, because a user has changed something that may be the cure.
    pub fn retry_now(&mut self, now: Timestamp) {
        self.failures.reset(now);
        self.join_backoff.reset(now);
    }

    /// Ends a reconcile that came to rest: notes the sets' sizes, and forgets what has passed.
    pub fn rest(&mut self, members: &[Member], done: &BTreeSet<Operation>, settings: &Settings, now: Timestamp) {
        // Work that is due and was not asked for again is no longer needed.
        let just_failed = std::mem::take(&mut self.just_failed);
        self.failures.retain(|key, failure| {
            failure.retry_at > now || done.contains(&key.operation) || just_failed.contains(key)
        });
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
        if !self.sightings.is_empty() {
            let live: BTreeSet<_> = members.iter().flat_map(|it| &it.machines).map(|machine| machine.id()).collect();
            self.sightings.retain(|uid, sighting| live.contains(&**uid) && now < after(sighting.at, SIGHTING_LASTS));
        }
        self.review.take_if(|review| after(review.at, SIGHTING_LASTS) <= now);
        let member = |set: &str| members.iter().find(|member| member.set.name() == set);
        self.join_backoff.retain(|set, last| {
            let has_joined = |it: &Machine| {
                matches!(it.phase(), Phase::Running | Phase::Available) && it.created_at() >= to_seconds(last.failed_at)
            };
            member(set).is_some_and(|member| !member.machines.iter().any(|machine| has_joined(machine)))
        });
        self.join_problems.retain(|set, _| self.join_backoff.get(set).is_some());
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
    pub(super) fn failure(&self, operation: &Operation) -> Option<&Backoff> {
        self.failures.iter().find(|(key, _)| key.operation == *operation).map(|(_, failure)| failure)
    }

    /// Whether the step waits for its retry.
    pub(super) fn is_backing_off(&self, key: &RetryKey, now: Timestamp) -> bool {
        self.just_failed.contains(key) || self.failures.pending(key, now).is_some()
    }

    pub(super) fn sighting(&self, machine: &Machine) -> Option<&Sighting> {
        self.sightings.get(machine.id())
    }

    pub(super) fn is_scaled_down(&self, machine: &Machine) -> bool {
        self.scaled_down.contains(machine.id())
    }

    pub(super) fn join_backoff(&self, set: &str, now: Timestamp) -> Option<&Backoff> {
        self.join_backoff.pending(&set.into(), now)
    }

    /// The last Machine that failed before it joined, unless a later one has joined.
    pub(super) fn failed_join(&self, set: &str) -> Option<(Problem, &str)> {
        Some((*self.join_problems.get(set)?, &self.join_backoff.get(&set.into())?.error.message))
    }

    pub(super) fn has_reported(&self, uid: &str, selector: &str) -> bool {
        self.reported.get(uid).is_some_and(|written| written == selector)
    }

    /// When the set is next checked for overshoot. One that has grown is checked at once, and one that was
    /// resized gets a whole period to shrink.
    pub(super) fn next_check(&self, member: &SetState, pool: &PoolState) -> Timestamp {
        let last = self.checked.get(member.set.name()).filter(|last| member.machines.len() <= last.machines);
        let since = last.map(|last| if last.replicas == member.set.spec.replicas { last.at } else { pool.now });
        since.map_or(Timestamp::MIN, |since| after(since, pool.settings.overshoot_period))
    }

    /// A fresh read costs in proportion to the pool, so a large one gathers its deletions between reads.
    pub(super) fn next_read(&self, machines: usize) -> Timestamp {
        let pause = Duration::from_millis(10 * machines.saturating_sub(BATCH) as u64);
        self.read_at.map_or(Timestamp::MIN, |at| after(at, pause))
    }

    pub(super) fn next_retry(&self, now: Timestamp) -> Requeue {
        self.failures.next_retry(now).or(self.join_backoff.next_retry(now))
    }
}
