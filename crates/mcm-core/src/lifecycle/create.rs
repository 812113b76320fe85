//! From a new Machine to a VM, and never to two.

use std::time::Duration;

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{
        annotation::{BOOTSTRAP_TOKEN_ID, CREATE_ATTEMPT},
        finalizer,
    },
};

use super::{
    Action, Call, Finding, Next, Reason, RetryKey, Snapshot, Source, TroubleKind, Vm, health, link, live, repair,
};
use crate::{
    class::Usability,
    time::{Wake, after},
    token, validate,
};

/// The values of the create-attempt annotation.
pub(super) mod attempt {
    /// No create was ever sent.
    pub const NEVER: &str = "never";
    /// One may be in flight.
    pub const OPEN: &str = "open";
    /// The last one failed, and said so.
    pub const ANSWERED: &str = "answered";
}

/// The Machine with our finalizer.
pub(super) fn held(machine: &Machine) -> Machine {
    let mut held = machine.clone();
    held.set_finalizer(finalizer::MANAGER, true);
    let may_have_tried = machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN);
    if machine.provider_id().is_none() && *machine.phase() == Phase::Unset && !may_have_tried {
        held.set_annotation(CREATE_ATTEMPT, Some(attempt::NEVER));
    }
    held
}

/// The Machine as it must be stored before a create is sent. `new_token_id` is used unless its token can serve again.
pub fn opened(seen: &Snapshot, new_token_id: &str) -> Machine {
    let mut machine = held(seen.machine);
    machine.set_annotation(CREATE_ATTEMPT, Some(attempt::OPEN));
    if needs_token_id(seen) {
        machine.set_annotation(BOOTSTRAP_TOKEN_ID, Some(new_token_id));
    }
    machine
}

fn needs_token_id(seen: &Snapshot) -> bool {
    let machine = seen.machine;
    let failure = seen.memory.setbacks.get(&RetryKey::Provider(Call::Create));
    // An ID on a Machine that never tried came with a copied manifest, and is another Machine's.
    let has_tried =
        machine.has_finalizer(finalizer::MANAGER) && machine.annotation(CREATE_ATTEMPT) != Some(attempt::NEVER);
    let is_usable = has_tried
        && machine.annotation(BOOTSTRAP_TOKEN_ID).is_some_and(token::is_id)
        && failure.is_none_or(|setback| setback.trouble.kind != TroubleKind::TokenUnusable);
    seen.settings.has_target && !is_usable
}

/// The next step in phase Unset or CrashLoopBackOff.
pub(super) fn next(seen: &Snapshot) -> Next {
    let deadline = seen.creation_deadline();
    let next = advance(seen);
    let is_late = seen.now >= deadline && seen.sight.lost_at().is_none();
    let give_up = |why: Option<Reason>| {
        let reason = Reason::NotCreated(why.map(Box::new));
        repair::fail_creation(seen, seen.reread(&[Source::Machine]).unwrap_or(Next::Become(Phase::Failed, reason)))
    };
    match next {
        // A Machine with an invalid spec stays, because its replacement would be as invalid.
        Next::Wait(Reason::Invalid(_) | Reason::UnreadableNode(_), _) => next,
        Next::Wait(reason, _) if is_late && (!is_serving(seen) || seen.memory.needs_initializing) => {
            give_up(Some(reason))
        }
        Next::Do(Action::Open | Action::Call(Call::Create)) if is_late => give_up(create_failure(seen)),
        Next::Wait(reason @ Reason::Setback(RetryKey::Provider(_), _), _) if *seen.machine.phase() == Phase::Unset => {
            Next::Become(Phase::CrashLoopBackOff, reason)
        }
        Next::Wait(Reason::VmMissing | Reason::Setback(RetryKey::Provider(Call::Initialize), _), _) => {
            health::unless_vm_is_lost(seen, next.wake_by(Wake::earliest([deadline], seen.now)))
        }
        _ => next.wake_by(Wake::earliest([deadline], seen.now)),
    }
}

fn is_serving(seen: &Snapshot) -> bool {
    seen.machine.provider_id().is_some() && seen.node().is_some_and(|node| node.is_ready())
}

fn create_failure(seen: &Snapshot) -> Option<Reason> {
    let chore = RetryKey::Provider(Call::Create);
    seen.memory.setbacks.get(&chore).map(|setback| Reason::Setback(chore, setback.clone()))
}

fn advance(seen: &Snapshot) -> Next {
    let (machine, memory) = (seen.machine, seen.memory);
    if let Some((call, since)) = memory.in_flight {
        return seen.await_call(call, since);
    }
    if machine.provider_id().is_some() {
        return finish(seen);
    }
    match (memory.vm(), validate::machine_spec(&machine.spec)) {
        (Some(vm), _) => adopt(seen, vm),
        // The VM that was deleted for its stale Node is not replaced by another of the same name.
        (None, _) if memory.has_sent_delete() => Next::Become(Phase::Failed, Reason::StaleNode),
        (None, Err(invalid)) => Next::Wait(Reason::Invalid(invalid), Wake::NEVER),
        (None, Ok(())) => create(seen),
    }
}

fn create(seen: &Snapshot) -> Next {
    let (machine, memory) = (seen.machine, seen.memory);
    let is_open =
        machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN) && machine.has_finalizer(finalizer::MANAGER);
    let backoff = seen.setback(RetryKey::Provider(Call::Create));
    if let Some(setback) = backoff.filter(|_| memory.create_lost_at.is_none()) {
        return match is_open {
            true => Next::update(machine, |machine| machine.set_annotation(CREATE_ATTEMPT, Some(attempt::ANSWERED))),
            false => Next::Wait(
                Reason::Setback(RetryKey::Provider(Call::Create), setback.clone()),
                Wake::at(setback.retry_at),
            ),
        };
    }
    if let (Usability::NoCreate(problem), None) = (seen.class, memory.create_lost_at) {
        return Next::Wait(Reason::Class(problem.clone()), Wake::NEVER);
    }
    let Some((_, looked_at)) = memory.vm else { return seen.call(Call::LookUp, &[]) };
    match (seen.settle(looked_at), create_failure(seen)) {
        // The autoscaler reads the error code, so the failure stays in the status while we look.
        (Some(Next::Wait(Reason::Settling(_), wake)), Some(failure)) => return Next::Wait(failure, wake),
        (Some(next), _) => return next,
        (None, _) => {}
    }
    if let Usability::NoCreate(problem) | Usability::None(problem) = seen.class {
        return Next::Wait(Reason::Class(problem.clone()), Wake::NEVER);
    }
    if let Some(since) = seen.sight.lost_at() {
        return Next::Wait(Reason::Blind(since), Wake::NEVER);
    }
    if backoff.is_none() {
        if seen.now > after(looked_at, Duration::from_mins(1)) {
            return seen.call(Call::LookUp, &[]);
        }
        let is_prepared = is_open && (!needs_token_id(seen) || seen.fresh.contains(&Source::Machine));
        if !is_prepared {
            return Next::Do(Action::Open);
        }
    }
    seen.call(Call::Create, &[Source::Machine])
}

/// Takes a VM that was found or made as the Machine's, unless a stale Node would keep it from joining.
fn adopt(seen: &Snapshot, vm: &Vm) -> Next {
    // A VM that was there before our first try may hold data, and is never deleted for this.
    let is_ours = seen.machine.has_finalizer(finalizer::MANAGER) && seen.memory.needs_initializing;
    match seen.foreign_node() {
        Some(node) if is_ours && node.name() != seen.machine.name() => seen.call(Call::Delete, &[Source::Node]),
        _ => link::record(seen, vm).unwrap_or(Next::Stay(Wake::NEVER)),
    }
}

/// The Machine has a provider ID. It may be new, or restored from a backup with a VM that has long served.
fn finish(seen: &Snapshot) -> Next {
    let (machine, memory) = (seen.machine, seen.memory);
    if let Some(next) = memory.vm().and_then(|vm| link::record(seen, vm)).or_else(|| link::relink(seen)) {
        return next;
    }
    if memory.needs_initializing {
        return seen.call(Call::Initialize, &[]);
    }
    if let Some(wait) = seen.await_readable_node() {
        return wait;
    }
    let cannot_look = seen.class_problem().is_some() || memory.setbacks.contains_key(&RetryKey::Provider(Call::LookUp));
    match &memory.vm {
        None if cannot_look && is_serving(seen) => {}
        None => return seen.call(Call::LookUp, &[]),
        Some((Finding::Absent, at)) if !is_serving(seen) => {
            let again = after(*at, Duration::from_secs(10));
            return if seen.now < again {
                Next::Wait(Reason::VmMissing, Wake::at(again))
            } else {
                seen.call(Call::LookUp, &[])
            };
        }
        Some(_) => {}
    }
    if !seen.settings.has_target {
        return Next::Become(Phase::Available, Reason::Created);
    }
    if let (None, Some(vm)) = (machine.node_name(), memory.vm()) {
        return Next::Wait(Reason::UnusableNodeName(vm.node_name.clone()), Wake::NEVER);
    }
    // A Node that is ready already spares the Machine the write of Pending.
    match health::join_obstacle(seen) {
        Some(obstacle) => Next::Become(Phase::Pending, Reason::Joining(obstacle)),
        None => live::tend_node(seen).unwrap_or_else(|| health::join(seen)),
    }
}
