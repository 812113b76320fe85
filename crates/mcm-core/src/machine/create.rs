//! From a new Machine to a VM, and never to two.

use std::time::Duration;

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{
        annotation::{BOOTSTRAP_TOKEN_ID, CREATE_ATTEMPT, PRIORITY},
        finalizer, label,
    },
};

use super::{Action, Call, Chore, Finding, Next, Reason, Seen, Source, TroubleKind, Vm, health, live};
use crate::{
    class::Usability,
    time::{Wake, after},
    token,
    validate::{self, is_label_value, is_object_name},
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
pub fn opened(seen: &Seen, new_token_id: &str) -> Machine {
    let mut machine = held(seen.machine);
    machine.set_annotation(CREATE_ATTEMPT, Some(attempt::OPEN));
    if needs_token_id(seen) {
        machine.set_annotation(BOOTSTRAP_TOKEN_ID, Some(new_token_id));
    }
    machine
}

fn needs_token_id(seen: &Seen) -> bool {
    let machine = seen.machine;
    let failure = seen.memory.setbacks.get(&Chore::Provider(Call::Create));
    // An ID on a Machine that never tried came with a copied manifest, and is another Machine's.
    let has_tried =
        machine.has_finalizer(finalizer::MANAGER) && machine.annotation(CREATE_ATTEMPT) != Some(attempt::NEVER);
    let is_usable = has_tried
        && machine.annotation(BOOTSTRAP_TOKEN_ID).is_some_and(token::is_id)
        && failure.is_none_or(|setback| setback.trouble.kind != TroubleKind::TokenUnusable);
    seen.settings.has_target && !is_usable
}

/// The next step in phase Unset or CrashLoopBackOff.
pub(super) fn next(seen: &Seen) -> Next {
    let deadline = seen.creation_deadline();
    let next = advance(seen);
    let is_late = seen.now >= deadline && seen.sight.lost_at().is_none();
    let give_up = |why: Option<Reason>| {
        seen.reread(&[Source::Machine]).unwrap_or(Next::Become(Phase::Failed, Reason::NotCreated(why.map(Box::new))))
    };
    match next {
        // A Machine with an invalid spec stays, because its replacement would be as invalid.
        Next::Wait(Reason::Invalid(_), _) => next,
        Next::Wait(reason, _) if is_late && (!is_serving(seen) || seen.memory.needs_initializing) => {
            give_up(Some(reason))
        }
        Next::Do(Action::Open | Action::Call(Call::Create)) if is_late => give_up(create_failure(seen)),
        Next::Wait(reason @ Reason::Setback(Chore::Provider(_), _), _) if *seen.machine.phase() == Phase::Unset => {
            Next::Become(Phase::CrashLoopBackOff, reason)
        }
        _ => next.wake_by(Wake::earliest([deadline], seen.now)),
    }
}

fn is_serving(seen: &Seen) -> bool {
    seen.machine.provider_id().is_some() && seen.node().is_some_and(|node| node.is_ready())
}

fn create_failure(seen: &Seen) -> Option<Reason> {
    let chore = Chore::Provider(Call::Create);
    seen.memory.setbacks.get(&chore).map(|setback| Reason::Setback(chore, setback.clone()))
}

fn advance(seen: &Seen) -> Next {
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
        (None, _) if memory.deleted.is_some() => Next::Become(Phase::Failed, Reason::StaleNode),
        (None, Err(invalid)) => Next::Wait(Reason::Invalid(invalid), Wake::NEVER),
        (None, Ok(())) => create(seen),
    }
}

fn create(seen: &Seen) -> Next {
    let (machine, memory) = (seen.machine, seen.memory);
    let is_open =
        machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN) && machine.has_finalizer(finalizer::MANAGER);
    let backoff = seen.setback(Chore::Provider(Call::Create));
    if let Some(setback) = backoff.filter(|_| memory.create_lost_at.is_none()) {
        return match is_open {
            true => Next::update(machine, |machine| machine.set_annotation(CREATE_ATTEMPT, Some(attempt::ANSWERED))),
            false => {
                Next::Wait(Reason::Setback(Chore::Provider(Call::Create), setback.clone()), Wake::at(setback.retry_at))
            }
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
fn adopt(seen: &Seen, vm: &Vm) -> Next {
    // A VM that was there before our first try may hold data, and is never deleted for this.
    let is_ours = seen.machine.has_finalizer(finalizer::MANAGER) && seen.memory.needs_initializing;
    match seen.foreign_node() {
        Some(node) if is_ours && node.name() != seen.machine.name() => seen.call(Call::Delete, &[Source::Node]),
        _ => record(seen, vm).unwrap_or(Next::Stay(Wake::NEVER)),
    }
}

/// Writes down what is missing of the VM's ID and node name.
pub(super) fn record(seen: &Seen, vm: &Vm) -> Option<Next> {
    let machine = seen.machine;
    let name_fits = is_label_value(&vm.node_name) && is_object_name(&vm.node_name);
    let lacks_name = seen.settings.has_target && machine.node_name().is_none() && name_fits;
    (machine.provider_id().is_none() || lacks_name).then(|| {
        Next::update(machine, |machine| {
            if machine.provider_id().is_none() {
                machine.spec.provider_id = vm.provider_id.clone();
            }
            if lacks_name {
                machine.set_label(label::NODE, Some(&vm.node_name));
            }
            if machine.annotation(PRIORITY).is_none() {
                machine.set_annotation(PRIORITY, Some("3"));
            }
            machine.set_annotation(CREATE_ATTEMPT, None);
            machine.set_finalizer(finalizer::MANAGER, true);
        })
    })
}

/// Gives a Machine that has lost its node label the name of the Node that still points to it.
pub(super) fn relink(seen: &Seen) -> Option<Next> {
    let is_unlinked = seen.machine.provider_id().is_some() && seen.machine.node_name().is_none();
    let name = seen.node().map(Metadata::name).filter(|name| is_unlinked && is_label_value(name))?;
    Some(Next::update(seen.machine, |machine| machine.set_label(label::NODE, Some(name))))
}

/// The Machine has a provider ID. It may be new, or restored from a backup with a VM that has long served.
fn finish(seen: &Seen) -> Next {
    let (machine, memory) = (seen.machine, seen.memory);
    if let Some(next) = memory.vm().and_then(|vm| record(seen, vm)) {
        return next;
    }
    if memory.needs_initializing {
        return seen.call(Call::Initialize, &[]);
    }
    let cannot_look = seen.class_problem().is_some() || memory.setbacks.contains_key(&Chore::Provider(Call::LookUp));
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

/// Removes the Machine's bootstrap token, unless that was done.
pub(super) fn remove_token(seen: &Seen) -> Option<Action> {
    let machine = seen.machine;
    if seen.memory.token_is_gone || !seen.settings.has_target {
        return None;
    }
    let (id, may_be_shared) = match machine.annotation(BOOTSTRAP_TOKEN_ID).filter(|id| token::is_id(id)) {
        Some(id) => (id.to_owned(), false),
        None => (token::upstream_id(machine.name())?, true),
    };
    Some(Action::RemoveToken { id, may_be_shared })
}
