//! Which Machines a set creates and deletes.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata, OperationType, Phase, Removal, RemovalCause, StrategyType,
    keys::{
        annotation::{PRIORITY, REPLACE},
        finalizer,
        label::{FREEZE, SCALE_UP_DISABLED, UPDATE_RESULT},
    },
};

use super::{
    adoption, autoscaler, history, protection,
    queue::{self, Queue},
    replace, report, scaling, set,
    snapshot::Snapshot,
    step::{Action, BATCH, Operation, Step},
};
use crate::{
    disruption::{self, Cause, Hold, Request},
    model::{
        canary::Canary,
        creation::is_new,
        interruption::notice,
        membership::SetState,
        preserve::{self, Wish},
        rollout::is_orphaning,
        selector::{self, selects},
    },
    text::{go_duration, rfc3339, some_of},
};

pub(super) fn delete(pool: &Snapshot, member: &SetState) -> Option<Step> {
    let action = |machines| Action::DeleteMachines(Arc::clone(member.set), machines);
    let victims = match member.set.is_deleting() {
        true if is_orphaning(&**member.set) => return None,
        true => member.live.clone(),
        false if member.problem.is_some() => return None,
        false => match victims(pool, member) {
            none if none.is_empty() => replace::victims(pool, member),
            some => some.into_iter().filter_map(|(machine, answer)| answer.ok().and(Some(machine))).collect(),
        },
    };
    // A scale-down prefers Machines that nothing protects.
    let is_chosen = |machine: &Machine| *machine.phase() != Phase::Failed && !autoscaler::is_chosen(pool, machine);
    let chosen = victims.iter().copied().take(BATCH).filter(|machine| member.wanted > 0 && is_chosen(machine));
    if let Some(read) = protection::read_to_prefer(pool, chosen) {
        return Some(read);
    }
    let removals = victims.into_iter().map(|machine| (Arc::clone(machine), removal(pool, member, machine)));
    let step = Step::batch(Operation::Delete(member.name()), action, removals)?;
    // A Machine was given up on a live read of its pool, and is deleted only if it has not changed. The others matter
    // again only if they compete with it for preservation.
    let are_repairs = match &step.action {
        Action::DeleteMachines(_, all) => all.iter().all(|(machine, _)| is_repair(machine, pool.now)),
        _ => false,
    };
    let may_be_preserved = member.set.spec.auto_preserve_failed_machine_max > 0;
    Some(if are_repairs && !may_be_preserved { step.on_live_owners() } else { step.on_live_read() })
}

/// Deletes those of the set's Machines that the queue admits.
pub(super) fn delete_admitted(pool: &Snapshot, queue: &Queue, member: &SetState) -> Option<Step> {
    (pool.has_queue() && member.problem.is_none()).then_some(())?;
    let is_own = |machine: &Machine| machine.controller().is_some_and(|set| set.uid == member.set.id());
    let admitted = queue.admitted().filter(|entry| entry.cause != Cause::InPlaceUpdate && is_own(entry.machine));
    let mut admitted: Vec<_> = admitted.take(BATCH).collect();
    // Those that a user asked for go by themselves, and then count against the budget of the rest.
    if admitted.iter().any(|entry| !entry.cause.is_voluntary()) {
        admitted.retain(|entry| !entry.cause.is_voluntary());
    }
    let removals = admitted.iter().map(|entry| {
        let why = match entry.cause {
            Cause::Requested => return (Arc::clone(entry.machine), removal(pool, member, entry.machine)),
            Cause::Age => format!("Its maxAge is {}.", go_duration(queue.terms.max_age().unwrap_or_default())),
            Cause::FailedCanary => {
                Canary::of(member.set).and_then(|it| it.evidence().map(Into::into)).unwrap_or_default()
            }
            _ => String::new(),
        };
        (Arc::clone(entry.machine), history::entry(entry.machine, report::removal_cause(entry.cause), &why))
    });
    let action = |machines| Action::DeleteMachines(Arc::clone(member.set), machines);
    Some(queue.guard(pool, &admitted, Step::batch(Operation::Delete(member.name()), action, removals)?))
}

/// Whether it goes whatever its siblings are. A preserved Machine goes only as a surplus, which they decide.
fn is_repair(machine: &Machine, now: Timestamp) -> bool {
    *machine.phase() == Phase::Failed
        && machine.status.last_operation.kind == OperationType::HealthCheck
        && !preserve::is_preserved(machine, now)
}

/// Why the set deletes this Machine.
fn removal(pool: &Snapshot, member: &SetState, machine: &Machine) -> Removal {
    let (operation, entry) = (&machine.status.last_operation, |cause, why: &str| history::entry(machine, cause, why));
    let is_rolled =
        pool.deployment.is_some_and(|it| !it.spec.paused) && !pool.is_current(member) && pool.terms.is_none();
    if member.set.is_deleting() {
        entry(RemovalCause::User, "Its set or deployment was deleted.")
    } else if autoscaler::is_removed_by_user(pool, machine) {
        entry(RemovalCause::User, "It was removed with kubectl machine remove.")
    } else if *machine.phase() == Phase::Failed {
        let has_run = operation.kind != OperationType::Create;
        entry(if has_run { RemovalCause::Repair } else { RemovalCause::NeverJoined }, &operation.description)
    } else if autoscaler::is_chosen(pool, machine) {
        entry(RemovalCause::Autoscaler, "")
    } else if let Some(note) = machine.annotation(REPLACE) {
        entry(RemovalCause::User, &format!("It had the annotation {REPLACE}: {note}"))
    } else if let Some((_, evidence)) = pool.rejected().filter(|_| is_rolled) {
        entry(RemovalCause::CanaryFailed, evidence)
    } else {
        entry(if is_rolled { RemovalCause::Rollout } else { RemovalCause::ScaleDown }, "")
    }
}

/// Why the set does not delete the Machines that it has too many.
pub(super) fn deletion_hold(pool: &Snapshot, member: &SetState) -> Option<String> {
    let until = pool.limits().outage_hold(pool.outage(), pool.now)?.deadline?;
    let victims = if member.set.is_deleting() || member.problem.is_some() { Vec::new() } else { victims(pool, member) };
    let names = some_of(victims.iter().filter(|(_, answer)| answer.is_err()).map(|(machine, _)| machine.name()), 3);
    let hold =
        format!("The pool has an outage, so the autoscaler's removal of {names} waits until {}.", rfc3339(until));
    (!names.is_empty()).then(|| hold + " Deleting a Machine yourself does not wait.")
}

/// The Machines that are to go, each with whether it may now. One that an outage holds still counts as the surplus, so
/// that no other goes in its place.
fn victims<'a>(pool: &Snapshot, member: &SetState<'a>) -> Vec<(&'a Arc<Machine>, Result<(), Hold>)> {
    // A Machine that is about to be released or preserved is not ours to delete.
    let selector = selector::parse(&member.set.spec.selector).unwrap_or_default();
    let to_preserve = set::auto_preserve(pool, member);
    let is_deletable = |machine: &Machine| {
        pool.errors.of(machine).is_none()
            && machine.label(UPDATE_RESULT).is_none()
            && selects(&selector, machine)
            && to_preserve.iter().all(|edit| edit.old.id() != machine.id())
    };
    // The autoscaler's choice goes only once the sets have shrunk for it, or it would be replaced.
    let is_resized = !scaling::is_pending(pool);
    let has_failed = |machine: &Machine| *machine.phase() == Phase::Failed;
    let must_go = |machine: &Machine| {
        has_failed(machine) && !preserve::is_preserved(machine, pool.now)
            || is_resized && autoscaler::is_due(machine, member.set)
    };
    let (mut candidates, mut rest): (Vec<_>, Vec<_>) =
        member.live.iter().copied().filter(|machine| is_deletable(machine)).partition(|machine| must_go(machine));
    let members = member.live.iter().filter(|machine| selects(&selector, &****machine)).count();
    let to_go = candidates.len().max(members.saturating_sub(member.wanted + replace::allowance(pool, member)));
    if to_go == 0 {
        return Vec::new();
    }
    if to_go > candidates.len() {
        let requested_go_first = replace::go_first(pool, member);
        rest.sort_by_cached_key(|machine| deletion_rank(pool, machine, requested_go_first));
        candidates.extend(rest);
    }

    let cause = |machine: &Machine| match must_go(machine) {
        _ if has_failed(machine) => Cause::UnderWay,
        true => Cause::Autoscaler,
        false if autoscaler::is_chosen(pool, machine) => Cause::AutoscalerSurplus,
        false => Cause::Surplus,
    };
    let asked: Vec<_> = candidates.iter().map(|machine| Request::new(machine, cause(machine))).collect();
    let answers = disruption::admit(pool, &pool.limits(), &asked, pool.now);
    let must_stay = |answer: &Result<(), Hold>| *answer == Err(Hold::Availability);
    candidates.into_iter().zip(answers).filter(|(_, answer)| !must_stay(answer)).take(to_go).collect()
}

/// Of a surplus, the lowest goes first.
pub(super) fn deletion_rank(pool: &Snapshot, machine: &Machine, requested_go_first: bool) -> impl Ord + use<> {
    let preservation = preserve::is_preserved(machine, pool.now)
        .then(|| (Wish::of(machine) != Some(Wish::Auto), preserve::expiry(machine).unwrap_or(Timestamp::MAX)));
    let asked_at = autoscaler::asked_at(pool, machine);
    let own_priority = machine.annotation(PRIORITY).and_then(|text| text.parse::<i64>().ok()).unwrap_or(3);
    let priority = if asked_at.is_some() { 1 } else { own_priority };
    let phases =
        [Phase::Failed, Phase::CrashLoopBackOff, Phase::Unknown, Phase::Pending, Phase::Available, Phase::Running];
    let phase = phases.iter().position(|phase| phase == machine.phase());
    let marked_at = asked_at.unwrap_or(Timestamp::MAX);
    let is_named = autoscaler::is_chosen(pool, machine) || autoscaler::is_removed_by_user(pool, machine);
    // Right after those that were named for removal, or else, if it has served, after every successor.
    let (preservation, priority, turn) = match replace::is_requested(machine) {
        _ if is_named => (preservation, priority.min(1), 0),
        true if requested_go_first || is_new(machine) => (None, priority.min(1), 1),
        false => (preservation, priority, 2),
        true => (preservation, priority, 3),
    };
    let is_protected = turn > 1 && protection::protector(pool, machine).is_some();
    // One that the autoscaler has named goes in any case, so any other ahead of it would go as well.
    let standing = (asked_at.is_none(), preservation, is_protected);
    (standing, priority, marked_at, turn, phase, machine.created_at(), machine.name().to_owned())
}

pub(super) fn create(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> Option<Step> {
    let number = missing(pool, queue, member).min(room(pool, queue, member)).min(BATCH);
    if number == 0 || hold(pool, queue, member).is_some() || !member.set.has_finalizer(finalizer::MANAGER) {
        return None;
    }
    let step = Step::new(Operation::Create(member.name()), Action::CreateMachines(Arc::clone(member.set), number));
    // A set that starts from nothing may be about to see Machines that were restored with it. One that surges must
    // not count on room that is gone.
    let has_successors = queue.is_some_and(|queue| member.wanted > queue.bounds.replicas);
    let surges = pool.is_rolling() || has_successors || replace::allowance(pool, member) > 0;
    Some(if member.total() == 0 || surges { step.on_live_read() } else { step })
}

/// Machines that it has yet to adopt count as there.
fn missing(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> usize {
    let is_leaving = pool.deployment.is_some_and(|deployment| deployment.is_deleting() && !is_orphaning(&**deployment));
    let present = member.live.len() + adoption::adoptable(&member.set.spec.selector, pool.unowned).count();
    match queue.filter(|_| pool.has_queue()) {
        _ if member.problem.is_some() || is_leaving => 0,
        Some(queue) if queue.grower(pool).is_none_or(|grower| grower.set.id() != member.set.id()) => 0,
        _ if present > member.live.len() => member.wanted.saturating_sub(present),
        Some(queue) => member.wanted.saturating_sub(present + deferred(pool, queue, member)),
        None => {
            member.wanted.saturating_sub(present + replace::deferred(pool, member)).max(replace::missing(pool, member))
        }
    }
}

/// How many successors must wait for their predecessors to be gone, as the pool may not surge.
fn deferred(pool: &Snapshot, queue: &Queue, member: &SetState) -> usize {
    let was_expired = |machine: &Machine| {
        queue::expiry(pool, queue.terms, machine).is_some_and(|at| Some(at) <= machine.deleted_at())
    };
    let leaving = member
        .machines
        .iter()
        .filter(|it| it.is_deleting() && (replace::is_requested(it) || was_expired(it)) && notice(it).is_none());
    if queue.bounds.most > queue.bounds.replicas { 0 } else { leaving.count() }
}

/// How many more Machines may exist.
fn room(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> usize {
    let is_recreating =
        pool.uses(StrategyType::Recreate) && pool.is_rolling() && queue.is_none_or(|it| it.is_recreating);
    match pool.synced_deployment() {
        Some((deployment, _)) if is_recreating && !deployment.spec.paused => 0,
        // A paused edit is no rollout yet: the one set in use repairs itself as ever.
        Some((_, bounds)) if pool.sets.iter().any(|other| !Arc::ptr_eq(other.set, member.set) && !other.is_empty()) => {
            bounds.most.saturating_sub(pool.total())
        }
        _ => usize::MAX,
    }
}

/// Why the set does not create the Machines that it lacks.
pub(super) fn hold(pool: &Snapshot, queue: Option<&Queue>, member: &SetState) -> Option<String> {
    if missing(pool, queue, member) == 0 {
        return None;
    }
    if member.set.label(FREEZE).is_some() {
        Some("No Machine is created while the set is frozen.".into())
    } else if member.set.label(SCALE_UP_DISABLED).is_some() {
        Some(format!("No Machine is created while the set has the label {SCALE_UP_DISABLED}."))
    } else if let Some(last) = pool.state.join_backoff(member.set.name(), pool.now) {
        Some(format!("The next Machine is created at {}. {}", rfc3339(last.retry_at), last.error.message))
    } else {
        (room(pool, queue, member) == 0).then(|| "No Machine is created until others of the rollout are gone.".into())
    }
}
