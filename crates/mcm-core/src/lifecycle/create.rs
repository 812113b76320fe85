//! From a new Machine to a VM, and never to two.

use std::time::Duration;

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{
        annotation::{BOOTSTRAP_TOKEN_ID, CREATE_ATTEMPT, CREATION_TIMEOUT_START},
        finalizer,
    },
};

use super::{
    action::{Action, LiveRead, Next},
    local_state::{Call, RetryKey, VmStatus},
    reason::Reason,
    snapshot::Snapshot,
    steps::{fallback, join, link, node, repair, token},
    turn,
};
use crate::{
    class::{ClassProblem, Usability},
    kit::{ErrorKind, Requeue},
    model::{
        creation::{attempt, has_tried, held, is_out_of_capacity},
        deadlines::Timeout,
        ownership::Vm,
        validate,
    },
    text::rfc3339,
    time::{after, between},
};

/// The Machine as it must be stored before a create is sent. `new_token_id` is used unless its token can serve again.
pub fn opened(snapshot: &Snapshot, new_token_id: &str) -> Machine {
    let mut machine = held(snapshot.machine);
    machine.set_annotation(CREATE_ATTEMPT, Some(attempt::OPEN));
    turn::note_on(&mut machine, snapshot);
    if needs_token_id(snapshot) {
        machine.set_annotation(BOOTSTRAP_TOKEN_ID, Some(new_token_id));
    }
    machine
}

fn needs_token_id(snapshot: &Snapshot) -> bool {
    let machine = snapshot.machine;
    let failure = snapshot.state.retries.get(&RetryKey::Provider(Call::Create));
    // An ID on a Machine that never tried came with a copied manifest, and is another Machine's.
    let is_usable = has_tried(machine)
        && machine.annotation(BOOTSTRAP_TOKEN_ID).is_some_and(crate::token::is_id)
        && failure.is_none_or(|backoff| backoff.error.kind != ErrorKind::TokenUnusable);
    snapshot.settings.has_target && !is_usable
}

/// The next step in phase Unset or CrashLoopBackOff.
pub(super) fn next(snapshot: &Snapshot) -> Next {
    let deadline = snapshot.creation_deadline();
    let next = allow_for_progress(snapshot, advance(snapshot));
    let is_late = snapshot.now >= deadline && snapshot.connectivity.lost_at().is_none();
    let give_up = |why: Option<Reason>| {
        let reason = Reason::NotCreated(why.map(Box::new));
        repair::fail_creation(
            snapshot,
            snapshot.live_read(&[LiveRead::Machine]).unwrap_or(Next::Become(Phase::Failed, reason)),
        )
    };
    match next {
        // A Machine with an invalid spec stays, because its replacement would be as invalid.
        Next::Wait(Reason::Invalid(_) | Reason::UnreadableNode(_), _) => next,
        Next::Wait(reason, _) if is_late && (!is_serving(snapshot) || snapshot.state.needs_initializing) => {
            give_up(Some(reason))
        }
        Next::Do(Action::Open | Action::Call(Call::Create)) if is_late => give_up(create_failure(snapshot)),
        Next::Wait(
            reason @ (Reason::Backoff(RetryKey::Provider(_), _) | Reason::Queued { failure: Some(_), .. }),
            _,
        ) if *snapshot.machine.phase() == Phase::Unset => Next::Become(Phase::CrashLoopBackOff, reason),
        Next::Wait(Reason::VmMissing | Reason::Backoff(RetryKey::Provider(Call::Initialize), _), _) => {
            join::unless_vm_is_lost(snapshot, next.requeue_by(Requeue::earliest([deadline], snapshot.now)))
        }
        Next::Wait(Reason::Queued { .. }, _) if snapshot.state.is_timeout_paused() => {
            turn::note_long_wait(snapshot, next)
        }
        Next::Stay(_) if snapshot.state.is_timeout_paused() => next,
        _ => next.requeue_by(Requeue::earliest([deadline], snapshot.now)),
    }
}

/// `next`, once the creation timeout and the token leave time for a call that is in progress. The timeout starts afresh
/// whenever half of it is used, so a prompt cloud costs no write and a slow VM has the other half to join.
fn allow_for_progress(snapshot: &Snapshot, next: Next) -> Next {
    let (machine, now) = (snapshot.machine, snapshot.now);
    if snapshot.state.progress.as_ref().is_none_or(|progress| now >= progress.counts_until) {
        return next;
    }
    let half = Timeout::Creation.of(machine, snapshot.settings) / 2;
    let spare = between(now, snapshot.creation_deadline()).saturating_sub(half);
    let time = rfc3339(now);
    if spare.is_zero() && machine.annotation(CREATION_TIMEOUT_START) != Some(&time) {
        return Next::update(machine, |machine| machine.set_annotation(CREATION_TIMEOUT_START, Some(&time)));
    }
    let extension = token::extend(snapshot).filter(|_| snapshot.settings.has_target);
    extension.unwrap_or_else(|| next.requeue_by(Requeue::at(after(now, spare.max(Duration::from_secs(1))))))
}

fn is_serving(snapshot: &Snapshot) -> bool {
    snapshot.machine.provider_id().is_some() && snapshot.node().is_some_and(|node| node.is_ready())
}

fn create_failure(snapshot: &Snapshot) -> Option<Reason> {
    let key = RetryKey::Provider(Call::Create);
    snapshot.state.retries.get(&key).map(|backoff| Reason::Backoff(key, backoff.clone()))
}

fn advance(snapshot: &Snapshot) -> Next {
    let (machine, state) = (snapshot.machine, snapshot.state);
    if let Some((call, since)) = state.in_flight {
        return snapshot.await_call(call, since);
    }
    if machine.provider_id().is_some() {
        return finish(snapshot);
    }
    // A VM that an earlier create left may be half made. One that serves is still better taken than given up.
    let is_last_chance =
        snapshot.now >= snapshot.creation_deadline() && snapshot.node().is_some_and(|node| node.is_ready());
    let must_resume = state.capabilities.create_resumes && !state.is_created && has_tried(machine) && !is_last_chance;
    match (state.vm().filter(|_| !must_resume), validate::machine_spec(&machine.spec)) {
        (Some(vm), _) => {
            // If this VM died, a repeat of its create that is still on its way would make one with another ID.
            let settling = state.vm.as_ref().and_then(|(_, looked_at)| snapshot.settle(*looked_at));
            settling.filter(|_| !is_last_chance).unwrap_or_else(|| adopt(snapshot, vm))
        }
        // The VM that was deleted for its stale Node is not replaced by another of the same name.
        (None, _) if state.has_sent_delete() => Next::Become(Phase::Failed, Reason::StaleNode),
        (None, Err(invalid)) => Next::Wait(Reason::Invalid(invalid), Requeue::NEVER),
        (None, Ok(())) => fallback::next(snapshot).unwrap_or_else(|| create(snapshot)),
    }
}

fn create(snapshot: &Snapshot) -> Next {
    let (machine, state) = (snapshot.machine, snapshot.state);
    let is_open =
        machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN) && machine.has_finalizer(finalizer::MANAGER);
    let pending = snapshot.backoff(RetryKey::Provider(Call::Create));
    if let Some(backoff) = pending.filter(|_| state.create_lost_at.is_none()) {
        return match is_open {
            true => Next::update(machine, |machine| machine.set_annotation(CREATE_ATTEMPT, Some(attempt::ANSWERED))),
            false => Next::Wait(
                Reason::Backoff(RetryKey::Provider(Call::Create), backoff.clone()),
                Requeue::at(backoff.retry_at),
            ),
        };
    }
    if let (Usability::NoCreate(problem), None) = (snapshot.class, state.create_lost_at) {
        // The autoscaler's error code stays while a Machine goes round classes that were all exhausted.
        if *problem == ClassProblem::Unprotected && is_out_of_capacity(machine) {
            return Next::Stay(Requeue::NEVER);
        }
        return Next::Wait(Reason::Class(problem.clone()), Requeue::NEVER);
    }
    let Some((_, looked_at)) = state.vm else { return snapshot.call(Call::LookUp, &[]) };
    match (snapshot.settle(looked_at), create_failure(snapshot)) {
        // The autoscaler reads the error code, so the failure stays in the status while we look.
        (Some(Next::Wait(Reason::Settling(_), requeue)), Some(failure)) => return Next::Wait(failure, requeue),
        (Some(next), _) => return next,
        (None, _) => {}
    }
    if let Usability::NoCreate(problem) | Usability::None(problem) = snapshot.class {
        return Next::Wait(Reason::Class(problem.clone()), Requeue::NEVER);
    }
    if let Some(since) = snapshot.connectivity.lost_at() {
        return Next::Wait(Reason::Unreachable(since), Requeue::NEVER);
    }
    if pending.is_none() {
        // A long wait makes any look-up old, so that is repeated in the create's turn, unless it fails.
        let is_old = snapshot.now > after(looked_at, Duration::from_mins(1));
        if let Some(wait) = snapshot.await_turn(Call::Create).filter(|_| !(is_old && state.has_failed(Call::LookUp))) {
            return wait;
        }
        if is_old {
            return snapshot.call(Call::LookUp, &[]);
        }
        let is_prepared = is_open && (!needs_token_id(snapshot) || snapshot.live_reads.contains(&LiveRead::Machine));
        if !is_prepared {
            return Next::Do(Action::Open);
        }
    }
    snapshot.call(Call::Create, &[LiveRead::Machine])
}

/// Takes a VM that was found or made as the Machine's, unless a stale Node would keep it from joining.
fn adopt(snapshot: &Snapshot, vm: &Vm) -> Next {
    // A VM that was there before our first try may hold data, and is never deleted for this.
    let is_ours = snapshot.machine.has_finalizer(finalizer::MANAGER) && snapshot.state.needs_initializing;
    match snapshot.foreign_node() {
        Some(node) if is_ours && node.name() != snapshot.machine.name() => {
            snapshot.call(Call::Delete, &[LiveRead::Node])
        }
        _ => link::record(snapshot, vm).unwrap_or(Next::Stay(Requeue::NEVER)),
    }
}

/// The Machine has a provider ID. It may be new, or restored from a backup with a VM that has long served.
fn finish(snapshot: &Snapshot) -> Next {
    let (machine, state) = (snapshot.machine, snapshot.state);
    if let Some(next) = state.vm().and_then(|vm| link::record(snapshot, vm)).or_else(|| link::relink(snapshot)) {
        return next;
    }
    if state.needs_initializing {
        return snapshot.call(Call::Initialize, &[]);
    }
    if let Some(wait) = snapshot.await_readable_node() {
        return wait;
    }
    let cannot_look = snapshot.class_problem().is_some() || state.has_failed(Call::LookUp);
    match &state.vm {
        None if cannot_look && is_serving(snapshot) => {}
        None => return snapshot.call(Call::LookUp, &[]),
        Some((VmStatus::Absent, at)) if !is_serving(snapshot) => {
            let again = after(*at, Duration::from_secs(10));
            return if snapshot.now < again {
                Next::Wait(Reason::VmMissing, Requeue::at(again))
            } else {
                snapshot.call(Call::LookUp, &[])
            };
        }
        Some(_) => {}
    }
    if !snapshot.settings.has_target {
        return Next::Become(Phase::Available, Reason::Created);
    }
    if let (None, Some(vm)) = (machine.node_name(), state.vm()) {
        return Next::Wait(Reason::UnusableNodeName(vm.node_name.clone()), Requeue::NEVER);
    }
    // A Node that is ready already spares the Machine the write of Pending.
    match snapshot.join_obstacle() {
        Some(obstacle) => Next::Become(Phase::Pending, Reason::Joining(obstacle)),
        None => node::sync(snapshot).unwrap_or_else(|| join::next(snapshot)),
    }
}
