//! Deleting a Machine: drain, fence, then free.
//!
//! No step is stored. Each pass finds the first that is still needed, so any of them may be repeated.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX, VM_CONFIRMED_GONE},
        condition::TERMINATING,
        finalizer,
        label::EXCLUDE_FROM_LOAD_BALANCERS,
    },
};

use super::{
    Action, Call, Chore, Finding, Next, Reason, Seen, Source, Watch,
    create::{self, attempt},
    evacuate::{self, Evacuation},
    health,
    reason::Stage,
    wording::is_past_drain,
};
use crate::{
    drain::{self, Blocker, Cause, Hooks, Override, Record},
    text::is_true,
    time::{Wake, after, between, whole},
    view::Node,
};

pub(super) fn next(seen: &Seen) -> Next {
    let machine = seen.machine;
    let release = || Next::update(machine, |machine| machine.set_finalizer(finalizer::MANAGER, false));
    let never_tried = machine.provider_id().is_none() && machine.annotation(CREATE_ATTEMPT) == Some(attempt::NEVER);
    // Upstream may have had the Machine since that was noted, so a provider that can be asked is asked.
    let cannot_ask =
        seen.class_problem().is_some() || seen.memory.setbacks.keys().any(|chore| matches!(chore, Chore::Provider(_)));
    if never_tried && cannot_ask && seen.memory.vm().is_none() {
        return release();
    }
    if *machine.phase() != Phase::Terminating {
        // A record from before the deletion is that of another drain.
        return evacuate::forget(seen).unwrap_or_else(|| Next::Become(Phase::Terminating, draining(seen, Vec::new())));
    }
    // The call may yet make a token and a VM, after we have found none.
    if let Some((Call::Create, since)) = seen.memory.in_flight {
        return seen.await_call(Call::Create, since);
    }
    let can_see = seen.sight.lost_at().is_none();
    if let Some(action) = create::remove_token(seen).filter(|_| can_see && seen.setback(Chore::Token).is_none()) {
        return Next::Do(action);
    }
    let stages = [create::relink, identify, await_pre_drain_hooks, drain, await_pre_terminate_hooks, fence, free];
    let pending = stages.into_iter().find_map(|stage| stage(seen));
    pending.or_else(|| create::remove_token(seen).map(Next::Do)).unwrap_or_else(release)
}

fn is_vouched_for(seen: &Seen) -> bool {
    is_true(seen.machine.annotation(VM_CONFIRMED_GONE))
}

/// The name under which pods may be bound to this Machine's VM.
fn node_name<'a>(seen: &Seen<'a>) -> Option<&'a str> {
    seen.machine.node_name().filter(|_| seen.settings.has_target && seen.foreign_node().is_none())
}

fn deadline(seen: &Seen) -> Timestamp {
    let start = seen.machine.deleted_at().unwrap_or(seen.now);
    drain::deadline(seen.machine, start, &Record::of(seen.machine), seen.settings)
}

fn overridden(seen: &Seen) -> Option<Override> {
    let is_late = || (seen.now >= deadline(seen)).then_some(Override::Deadline);
    drain::is_forced(seen.machine).then_some(Override::Force).or_else(is_late)
}

fn draining(seen: &Seen, blockers: Vec<Blocker>) -> Reason {
    match node_name(seen) {
        Some(_) => Reason::Draining {
            blockers,
            start: seen.machine.deleted_at().unwrap_or(seen.now),
            deadline: deadline(seen),
            overridden: overridden(seen),
        },
        None => Reason::NothingToDrain,
    }
}

/// Finds the VM of a Machine that was deleted before its ID or its node name was written down.
fn identify(seen: &Seen) -> Option<Next> {
    let (machine, memory) = (seen.machine, seen.memory);
    let is_known = machine.provider_id().is_some() && (machine.node_name().is_some() || !seen.settings.has_target);
    if is_known || is_vouched_for(seen) || memory.deleted.is_some() {
        return None;
    }
    match (&memory.vm, memory.vm()) {
        (_, Some(vm)) => create::record(seen, vm),
        (Some((_, looked_at)), None) => seen.settle(*looked_at),
        (None, None) => Some(seen.call(Call::LookUp, &[])),
    }
}

/// The hooks with this prefix that still count.
fn hooks(seen: &Seen, prefix: &str) -> Vec<Blocker> {
    let counts = !drain::is_forced(seen.machine) && seen.memory.deleted.is_none();
    let keys = drain::hooks(seen.machine, prefix).filter(|_| counts);
    keys.map(|key| Blocker { cause: Cause::Hook(key.clone()), pods: Vec::new() }).collect()
}

fn await_pre_drain_hooks(seen: &Seen) -> Option<Next> {
    let hooks = hooks(seen, PRE_DRAIN_HOOK_PREFIX);
    let mut record = Record::of(seen.machine);
    record.hooks = Some(match (hooks.is_empty(), record.hooks == Some(Hooks::Holding)) {
        (true, false) => return None,
        (false, true) => return Some(Next::Wait(Reason::Hooks(hooks), Wake::NEVER)),
        (true, true) => Hooks::ReleasedAt(whole(seen.now)),
        (false, false) => Hooks::Holding,
    });
    Some(Next::Do(Action::Update(Box::new(record.stored_in(seen.machine)))))
}

fn await_pre_terminate_hooks(seen: &Seen) -> Option<Next> {
    let hooks = hooks(seen, PRE_TERMINATE_HOOK_PREFIX);
    (!hooks.is_empty()).then_some(Next::Wait(Reason::Hooks(hooks), Wake::NEVER))
}

fn is_dead(seen: &Seen) -> bool {
    seen.node().and_then(drain::dead_at).is_some_and(|dead_at| seen.now >= dead_at)
}

/// Whether nothing has ended or overridden the drain.
pub(super) fn is_orderly(seen: &Seen) -> bool {
    seen.memory.deleted.is_none() && !is_vouched_for(seen) && !is_dead(seen) && overridden(seen).is_none()
}

fn drain(seen: &Seen) -> Option<Next> {
    let (node_name, memory) = (node_name(seen)?, seen.memory);
    if memory.deleted.is_some() || matches!(memory.in_flight, Some((Call::Delete, _))) {
        return None;
    }
    let overridden = overridden(seen);
    if let Some(since) = seen.sight.lost_at() {
        return (overridden != Some(Override::Force)).then_some(Next::Wait(Reason::Blind(since), Wake::NEVER));
    }
    let vm_is_gone = matches!(memory.vm, Some((Finding::Absent, at)) if Some(at) >= seen.machine.deleted_at());
    let is_pointless = is_dead(seen) || is_vouched_for(seen) || vm_is_gone;
    if let Some(action) = seen.node().and_then(|node| close(seen, node, is_pointless || overridden.is_some())) {
        return Some(Next::Do(action));
    }
    if is_pointless {
        return None;
    }

    let last_chance = after(deadline(seen), Override::Deadline.patience());
    let turns = [Some(deadline(seen)), Some(last_chance), seen.node().and_then(drain::dead_at)];
    let wake = Wake::earliest(turns.into_iter().flatten(), seen.now);
    let next = match evacuate::step(seen, node_name, overridden) {
        Evacuation::Done { .. } => return None,
        Evacuation::Unwatchable(_) if overridden == Some(Override::Force) || seen.now >= last_chance => return None,
        Evacuation::Unwatchable(trouble) => Next::Wait(Reason::Unwatchable(Stage::Drain, trouble), Wake::NEVER),
        Evacuation::Held(blockers, wake) => await_drain(seen, blockers).wake_by(wake),
        Evacuation::Next(next) => next,
    };
    Some(next.wake_by(wake))
}

/// Reports the blockers. If there is a hint that the VM is gone and the wait in vain, it asks the provider.
fn await_drain(seen: &Seen, blockers: Vec<Blocker>) -> Next {
    let is_suspect = !seen.node().is_some_and(Node::is_ready)
        || is_past_drain(&seen.machine.status.last_operation.description)
        || blockers.iter().any(|blocker| blocker.cause == Cause::StuckTerminating);
    match is_suspect.then(|| seen.side_look_up(seen.machine.deleted_at().unwrap_or(seen.now))) {
        Some(Ok(look_up)) => Next::Do(look_up),
        Some(Err(wake)) => Next::Wait(draining(seen, blockers), wake),
        None => Next::Wait(draining(seen, blockers), Wake::NEVER),
    }
}

/// Closes the Node to new pods and to traffic. Only the cordon of an orderly drain is worth waiting for.
fn close(seen: &Seen, node: &Node, is_optional: bool) -> Option<Action> {
    let exclusion = node.label(EXCLUDE_FROM_LOAD_BALANCERS);
    let is_open = !node.spec.unschedulable || exclusion.is_none();
    if is_open && !(is_optional && seen.setback(Chore::Node).is_some()) {
        let mut closed = Box::new(node.clone());
        closed.spec.unschedulable = true;
        closed.set_label(EXCLUDE_FROM_LOAD_BALANCERS, exclusion.or(Some("true")));
        return Some(Action::UpdateNode(closed));
    }
    let present = node.condition(TERMINATING);
    if present.is_some_and(|it| it.status == ConditionStatus::True) || seen.setback(Chore::NodeStatus).is_some() {
        return None;
    }
    let (reason, message) = match (present.filter(|it| !it.reason.is_empty()), health::symptom(seen)) {
        (Some(present), _) => (present.reason.as_str(), present.message.as_str()),
        (None, Some(_)) => ("Unhealthy", "The node is unhealthy, and its Machine is being deleted"),
        (None, None) => ("ScaleDown", "Machine Controller is scaling down machine"),
    };
    Some(seen.set_condition(TERMINATING, ConditionStatus::True, reason, message))
}

/// Deletes the VM, and waits until the provider confirms that it cannot run again.
fn fence(seen: &Seen) -> Option<Next> {
    let memory = seen.memory;
    if is_vouched_for(seen) {
        let is_untried = memory.deleted.is_none() && !memory.setbacks.contains_key(&Chore::Provider(Call::Delete));
        return match seen.call(Call::Delete, &[Source::Machine]) {
            next @ Next::Do(_) if is_untried => Some(next),
            _ => seen.reread(&[Source::Machine]),
        };
    }
    let Some((first, last)) = memory.deleted else { return Some(seen.call(Call::Delete, evidence(seen))) };
    match &memory.vm {
        None => Some(seen.call(Call::LookUp, &[])),
        Some((Finding::Absent | Finding::Unknowable | Finding::Done, looked_at)) => seen.settle(*looked_at),
        Some((Finding::Present(_) | Finding::Uninitialized(_), looked_at)) => {
            let pause = (between(first, *looked_at) / 2).clamp(Duration::from_millis(250), Duration::from_secs(10));
            let next = match seen.now >= after(*looked_at, pause) {
                true if seen.now >= after(last, Duration::from_mins(1)) => seen.call(Call::Delete, &[]),
                true => seen.call(Call::LookUp, &[]),
                false => Next::Wait(Reason::VmStopping(first), Wake::at(after(*looked_at, pause))),
            };
            Some(next)
        }
    }
}

/// What the end of the drain rested on, and so must be read afresh before the VM goes.
fn evidence(seen: &Seen) -> &'static [Source] {
    match seen.watch {
        _ if node_name(seen).is_none() || seen.sight.lost_at().is_some() => &[Source::Machine],
        _ if is_dead(seen) => &[Source::Machine, Source::Node],
        Watch::On(_) => &[Source::Machine, Source::Pods],
        _ => &[Source::Machine],
    }
}

/// The VM is gone, so nothing that was bound to it can still be running or mounted.
fn free(seen: &Seen) -> Option<Next> {
    let node_name = node_name(seen)?;
    if let Some(since) = seen.sight.lost_at() {
        return Some(Next::Wait(Reason::Blind(since), Wake::NEVER));
    }
    let workload = match seen.watch {
        Watch::On(workload) => workload,
        Watch::Off => return Some(Next::Do(Action::Watch)),
        Watch::Starting => return Some(Next::Stay(Wake::NEVER)),
        Watch::Failed(trouble) => {
            return Some(Next::Wait(Reason::Unwatchable(Stage::Node, trouble.clone()), Wake::NEVER));
        }
    };
    let pods: Vec<_> = workload.pods.iter().filter(|pod| !pod.is_released()).cloned().collect();
    let attached = workload.attachments.iter().filter(|it| it.node() == node_name && !it.is_deleting());
    let attachments: Vec<_> = attached.cloned().collect();
    if !pods.is_empty() || !attachments.is_empty() {
        // A new VM may have taken the Node's name since the cache saw it, and these would be its pods.
        return Some(seen.reread(&[Source::Node]).unwrap_or(Next::Do(Action::Free(pods, attachments))));
    }
    let node = seen.node()?;
    if node.has_finalizer(finalizer::NODE) {
        let mut released = Box::new(node.clone());
        released.set_finalizer(finalizer::NODE, false);
        return Some(Next::Do(Action::UpdateNode(released)));
    }
    (!node.is_deleting()).then_some(Next::Do(Action::DeleteNode))
}
