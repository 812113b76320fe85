//! The Machines that are due for replacement in a pool under a policy, and what the gate says of each.
//!
//! Under a policy a Machine is deleted first, and its set's size follows. So a set's surplus is always a scale-down, which
//! waits for nothing, and a decision to disrupt is never carried out later than it was made.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, OperationState, Phase, StrategyType,
    keys::{
        annotation::REPLACE,
        label::{FREEZE, SCALE_UP_DISABLED, UPDATE_RESULT},
    },
};

use super::{
    autoscaler, canary, protection,
    snapshot::Snapshot,
    step::{LiveRead, Operation, RetryKey, Stage, Step},
};
use crate::{
    disruption::{self, Cause, Hold, Limits, Request},
    model::{
        bounds::{self, Bounds},
        canary::Canary,
        creation::is_joining,
        membership::SetState,
        preserve,
        rollout::is_available,
    },
    policy::{Grant, Terms, is_disrupted, is_selected_for_update},
    time::after,
};

/// A successor that has not joined after this time no longer keeps its pool's turn in a budget.
const TURN: Duration = Duration::from_mins(10);

/// A Machine that is due, and the gate's answer.
#[derive(Clone, Debug)]
pub(super) struct Entry<'a> {
    pub machine: &'a Arc<Machine>,
    pub cause: Cause,
    pub answer: Result<(), Hold>,
}

impl Entry<'_> {
    /// Whether it goes now, or as soon as enough others serve.
    pub fn is_permitted(&self) -> bool {
        self.cause != Cause::UnderWay && matches!(self.answer, Ok(()) | Err(Hold::Availability))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Queue<'a> {
    pub terms: &'a Terms,
    /// In the order in which they go.
    pub entries: Vec<Entry<'a>>,
    /// How many are due, with those that cannot be taken as they are now.
    pub due: usize,
    /// The deployment's, with the surge of one that Recreate has outside its rollouts.
    pub bounds: Bounds,
    pub limits: Limits<'a>,
    /// Whether a Recreate is deleting the old Machines, so that none is made.
    pub is_recreating: bool,
}

impl<'a> Queue<'a> {
    /// The queue of a valid deployment that a policy selects, if it had this share of the budgets.
    pub fn of(pool: &Snapshot<'a>, grant: &Grant) -> Option<Self> {
        let (terms, (deployment, mut bounds)) = pool.terms.zip(pool.synced_deployment())?;
        let is_paused = !pool.has_queue() || deployment.spec.rollback_to.is_some();
        let mut limits = Limits {
            terms: Some(terms),
            grant: grant.clone(),
            canary_room: canary::room(pool, terms, bounds),
            standstill: is_paused.then_some(Hold::Paused).or(pool.is_out_of_sight().then_some(Hold::OutOfSight)),
            ..pool.limits()
        };
        let all = due(pool, terms, bounds);
        let due = all.len();
        let (machines, mut asked): (Vec<_>, Vec<_>) = all
            .into_iter()
            .filter(|(machine, cause)| can_be_taken(pool, machine, *cause))
            .map(|(machine, cause)| {
                (machine, Request { machine, cause, protection: protection::of(pool, terms, machine) })
            })
            .unzip();

        let mut is_recreating = false;
        if pool.uses(StrategyType::Recreate) {
            // No new Machine comes until the last old one is gone, so one that is protected holds them all.
            let mut old: Vec<_> = asked.iter_mut().filter(|it| it.cause == Cause::Rollout).collect();
            let first = old.iter().find_map(|it| it.protection.clone());
            old.iter_mut().for_each(|it| it.protection = it.protection.take().or(first.clone()));
            let has_no_turn = grant.machines == 0 && !pool.machines().any(Metadata::is_deleting);
            let is_held = first.is_some() || !old.is_empty() && (has_no_turn || limits.closed(pool.now).is_some());
            is_recreating = pool.is_rolling() && !is_held;
            bounds.most += usize::from(!is_recreating && bounds.replicas > 0);
        }
        limits.min_in_place = match bounds.most > bounds.replicas {
            _ if is_recreating => 0,
            true => bounds.replicas,
            false => bounds.fewest,
        };
        let answers = disruption::admit(pool, &limits, &asked, pool.now);
        let entry = |((machine, request), answer): ((_, &Request), _)| Entry { machine, cause: request.cause, answer };
        let entries = machines.into_iter().zip(&asked).zip(answers).map(entry).collect();
        Some(Self { terms, entries, due, bounds, limits, is_recreating })
    }

    /// Whether a Machine that is not in it is surely not due. Its age may be that of a Node that is missing for now.
    pub fn knows_what_is_due(&self, pool: &Snapshot) -> bool {
        self.terms.invalid().is_none()
            && !pool.is_out_of_sight()
            && pool.live().all(|machine| *machine.phase() != Phase::Unknown && pool.errors.of(&**machine).is_none())
    }

    /// Those that may go now.
    pub fn admitted(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| entry.is_permitted() && entry.answer.is_ok())
    }

    /// Those that wait only for other Machines to serve.
    pub fn waiting(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| entry.answer == Err(Hold::Availability))
    }

    /// The set that new Machines come from. A Recreate that waits goes on with its old template.
    pub fn grower<'p>(&self, pool: &'p Snapshot<'a>) -> Option<&'p SetState<'a>> {
        match pool.uses(StrategyType::Recreate) && pool.is_rolling() {
            true if self.is_recreating => None,
            true => pool.old().filter(|old| !old.set.is_deleting()).max_by_key(|old| old.live.len()),
            false => pool.current(),
        }
    }

    /// What holds every voluntary disruption, if all are held. A protection is named only if nothing else is in the way.
    pub fn hold(&self) -> Option<&Hold> {
        let voluntary = || self.entries.iter().filter(|entry| entry.cause.is_voluntary());
        let holds = voluntary().filter_map(|entry| entry.answer.as_ref().err());
        holds.min_by_key(|hold| matches!(hold, Hold::Protected(_))).filter(|_| !voluntary().any(Entry::is_permitted))
    }

    /// The hold of a rollout that has nothing to do but wait for its policies.
    pub fn wait(&self, pool: &Snapshot) -> Option<&Hold> {
        let is_in_motion = pool.machines().any(|it| it.is_deleting() || is_coming(pool, it))
            || self.entries.iter().any(|entry| entry.cause == Cause::UnderWay);
        let lacks_successors =
            pool.live().any(|it| is_joining(it)) || pool.current().is_some_and(|current| !can_create(pool, current));
        self.hold().filter(|_| pool.is_rolling()).filter(|hold| match hold {
            Hold::Closed(_) | Hold::InvalidPolicy { .. } => true,
            // Its own slow drain is no wait for a policy.
            Hold::Protected(_) => !is_in_motion,
            Hold::Budget { .. } => !is_in_motion && !lacks_successors,
            _ => false,
        })
    }

    /// How many Machines would be left over once all on their way serve and all permitted ones have gone. It is negative
    /// if so many successors are still needed.
    pub fn slack(&self, pool: &Snapshot) -> isize {
        let permitted = || self.entries.iter().filter(|entry| entry.is_permitted());
        let least = permitted().map(|entry| self.limits.least(entry.cause)).max().unwrap_or(0);
        let under_way = self.entries.iter().filter(|entry| entry.cause == Cause::UnderWay);
        let expected = pool.serving()
            + pool.live().filter(|machine| is_coming(pool, machine)).count()
            + under_way.filter(|entry| !pool.is_serving(entry.machine)).count()
            + self.bounds.replicas.saturating_sub(pool.live().count());
        let going =
            permitted().filter(|entry| pool.is_serving(entry.machine) || is_coming(pool, entry.machine)).count();
        expected as isize - least as isize - going as isize
    }

    /// How many disruptions it could use a budget for, and how many of those have a successor. It must have been
    /// worked out with no limit.
    pub fn wanted(&self, pool: &Snapshot) -> (usize, usize) {
        // While it waits for a retry, the others have its turn.
        let is_needed = |key: &RetryKey| {
            matches!(key.operation, Operation::Delete(_) | Operation::Pods) || key.stage == Some(Stage::Select)
        };
        if pool.state.failures.iter().any(|(key, failure)| is_needed(key) && failure.retry_at > pool.now) {
            return (0, 0);
        }
        let counts = |entry: &&Entry| entry.cause.is_voluntary() && !is_disrupted(entry.machine, None, false);
        let permitted = self.entries.iter().filter(|entry| entry.is_permitted()).filter(counts).count();
        let (surged, slack) = (pool.live().count().saturating_sub(self.bounds.replicas), self.slack(pool));
        let terminating = pool.total() - pool.live().count();
        let room = self.bounds.most.saturating_sub(self.bounds.replicas + surged + terminating);
        // A successor would only make up for a Machine that is out of service, and its turn would be wasted.
        let is_short = slack + (permitted as isize) < surged as isize;
        let room = if is_short || !pool.current().is_some_and(|current| can_create(pool, current)) { 0 } else { room };
        // A Machine that is made up for only once it is gone frees no turn before that.
        let deferred = (self.bounds.replicas + terminating).saturating_sub(self.bounds.most);
        let reach = permitted.saturating_add_signed(slack + room as isize - deferred as isize);
        let wanted = reach.min(permitted).max(self.admitted().filter(counts).count());
        // A Recreate that has begun has paid too: it is short of Machines until it ends.
        let has_begun = self.is_recreating && pool.live().count() < self.bounds.replicas;
        (wanted, if has_begun { wanted } else { surged.min(wanted) })
    }

    /// The step that disrupts these Machines, or else the reads that must come before it.
    pub fn guard(&self, pool: &Snapshot, entries: &[&Entry<'a>], step: Step) -> Step {
        let voluntary = || entries.iter().filter(|entry| entry.cause.is_voluntary()).map(|entry| entry.machine);
        let is_shared = voluntary().next().is_some() && self.terms.budgets().next().is_some();
        let all = self.entries.iter().filter(|_| self.is_recreating).map(|entry| entry.machine);
        let unread = voluntary().filter(|machine| !pool.pods_read.contains(machine.id()));
        let read = protection::read(pool, all.filter(|machine| pool.state.sighting(machine).is_none()))
            .or_else(|| protection::read(pool, unread));
        Step { live_read: Some(if is_shared { LiveRead::Budget } else { LiveRead::Pool }), ..read.unwrap_or(step) }
    }

    /// When time alone changes it.
    pub fn changes_at(&self, pool: &Snapshot) -> Vec<Timestamp> {
        let expiries = pool.live().filter_map(|machine| expiry(pool, self.terms, machine));
        let mut times = Vec::from_iter(expiries.filter(|expiry| *expiry > pool.now).min());
        times.extend(self.terms.next_edge(pool.now));
        times.extend(self.entries.iter().filter_map(|entry| entry.answer.as_ref().err()?.until()));
        for machine in pool.live().filter(|_| self.due > 0) {
            times.extend(pool.serves_from(machine).or(is_joining(machine).then(|| after(machine.created_at(), TURN))));
        }
        times
    }
}

pub(super) fn expiry(pool: &Snapshot, terms: &Terms, machine: &Machine) -> Option<Timestamp> {
    terms.max_age()?;
    terms.expiry(machine, pool.node_of(machine).as_deref())
}

/// Whether it does not serve yet, and is likely to soon.
fn is_coming(pool: &Snapshot, machine: &Machine) -> bool {
    let is_booting = is_joining(machine)
        && machine.status.last_operation.state != OperationState::Failed
        && pool.now < after(machine.created_at(), TURN);
    is_booting && pool.errors.of(machine).is_none() || is_available(machine) && !pool.is_serving(machine)
}

fn can_create(pool: &Snapshot, member: &SetState) -> bool {
    [FREEZE, SCALE_UP_DISABLED].iter().all(|label| member.set.label(label).is_none())
        && pool.state.join_backoff(member.set.name(), pool.now).is_none()
        && pool.state.failure(&Operation::Create(member.name())).is_none()
}

/// The Machines that are to go, in their order.
fn due<'a>(pool: &Snapshot<'a>, terms: &Terms, bounds: Bounds) -> Vec<(&'a Arc<Machine>, Cause)> {
    let in_place = pool.deployment.filter(|_| pool.uses(StrategyType::InPlaceUpdate));
    // Also after the spec has moved on from their template.
    let has_failed = |member: &&SetState| Canary::of(member.set).is_some_and(|it| it.evidence().is_some());
    let failed: Vec<_> = pool.old().filter(has_failed).map(|member| member.set.id()).collect();
    let cause = |member: &SetState, machine: &Machine| {
        let is_expired = || expiry(pool, terms, machine).is_some_and(|expiry| expiry <= pool.now);
        let is_old = !pool.is_current(member);
        if pool.node_of(machine).is_some_and(|node| is_selected_for_update(&node)) {
            Some(Cause::UnderWay)
        } else if machine.annotation(REPLACE).is_some() {
            Some(Cause::Requested)
        } else if is_old && failed.contains(&member.set.id()) {
            Some(Cause::FailedCanary)
        } else if is_old && in_place.is_none() {
            Some(Cause::Rollout)
        } else if is_expired() {
            Some(Cause::Age)
        } else {
            in_place.filter(|it| is_old && bounds::is_auto(&it.spec)).map(|_| Cause::InPlaceUpdate)
        }
    };
    let staying = pool.sets.iter().filter(|member| !member.set.is_deleting());
    let all = staying.flat_map(|member| member.live.iter().filter_map(|it| Some((*it, cause(member, it)?))));
    let mut all: Vec<_> = all.collect();
    all.sort_by_cached_key(|(machine, cause)| {
        let first = [Cause::UnderWay, Cause::Requested, Cause::FailedCanary].iter().position(|it| it == cause);
        let born_at = Terms::born_at(machine, pool.node_of(machine).as_deref());
        (
            first.unwrap_or(3),
            preserve::is_preserved(machine, pool.now),
            pool.is_serving(machine),
            born_at,
            machine.name(),
        )
    });

    // The old Machines that surge ones stand in for are deleted in the end, and not updated.
    let others = all.iter().filter(|(_, cause)| ![Cause::InPlaceUpdate, Cause::UnderWay].contains(cause)).count();
    let surged = pool.live().count().saturating_sub(bounds.replicas + others);
    let last = all.iter_mut().rev().filter(|(_, cause)| *cause == Cause::InPlaceUpdate).take(surged);
    last.for_each(|(_, cause)| *cause = Cause::Rollout);
    all
}

fn can_be_taken(pool: &Snapshot, machine: &Machine, cause: Cause) -> bool {
    let is_kept = preserve::is_preserved(machine, pool.now);
    let is_in = |member: &SetState| machine.controller().is_some_and(|set| set.uid == member.set.id());
    match cause {
        Cause::UnderWay => true,
        _ if pool.errors.of(machine).is_some() || machine.label(UPDATE_RESULT).is_some() => false,
        // An outage holds the autoscaler's removal, and no other cause must carry that out.
        _ if autoscaler::is_chosen(pool, machine) && pool.limits().outage_hold(pool.outage(), pool.now).is_some() => {
            false
        }
        _ if pool.sets.iter().any(|member| member.problem.is_some() && is_in(member)) => false,
        Cause::InPlaceUpdate => *machine.phase() == Phase::Running && pool.node_of(machine).is_some(),
        // One that is unhealthy is left to its repair.
        Cause::Age => is_available(machine) && !is_kept,
        // Its set deletes it anyway.
        _ => *machine.phase() != Phase::Failed || is_kept,
    }
}
