//! Deleting a Machine: drain, fence, then free.
//!
//! No step is stored. Each pass finds the first that is still needed, so any of them may be repeated.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    ConditionStatus, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX},
        condition::TERMINATING,
        finalizer,
        label::EXCLUDE_FROM_LOAD_BALANCERS,
    },
};

use super::{
    Action, Call, Next, Reason, RetryKey, Snapshot, Source, TroubleKind, Watch,
    create::attempt,
    evacuate::{self, Evacuation},
    fence::{self, is_vouched_for},
    health,
    kubelet::{self, Kubelet},
    link,
    reason::Stage,
    token,
    wording::{is_past_drain, vouched},
};
use crate::{
    drain::{self, Blocker, Cause, Hooks, Override, Record},
    time::{Wake, after, whole},
    view::Node,
};

/// For how long failing look-ups keep the delete from being sent. They may yet name a Node to drain.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn next(seen: &Snapshot) -> Next {
    let machine = seen.machine;
    let never_tried = machine.provider_id().is_none() && machine.annotation(CREATE_ATTEMPT) == Some(attempt::NEVER);
    // Upstream may have had the Machine since that was noted, so a provider that can be asked is asked.
    let cannot_ask =
        seen.class_problem().is_some() || seen.memory.setbacks.keys().any(|key| matches!(key, RetryKey::Provider(_)));
    if never_tried && cannot_ask && seen.memory.vm().is_none() {
        return release(seen);
    }
    if seen.other_owner().is_some() {
        return token::remove(seen).unwrap_or_else(|| release(seen));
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
    if let Some(removal) = token::remove(seen).filter(|removal| can_see && seen.is_due(removal)) {
        return removal;
    }
    let until_fenced = [identify, await_pre_drain_hooks, drain, await_pre_terminate_hooks, delete_vm];
    if let Some(next) = until_fenced.into_iter().find_map(|stage| stage(seen)) {
        return next;
    }
    // An operator who forces the deletion and vouches for it gives up on a cluster that is gone for good.
    let is_abandoned = drain::is_forced(machine) && is_vouched_for(seen);
    if is_abandoned && (!can_see || seen.await_readable_node().is_some()) {
        return release(seen);
    }
    free(seen).or_else(|| token::remove(seen)).unwrap_or_else(|| release(seen))
}

fn release(seen: &Snapshot) -> Next {
    let mut released = Box::new(seen.machine.clone());
    released.set_finalizer(finalizer::MANAGER, false);
    Next::Do(Action::Release(released, is_vouched_for(seen).then(|| vouched(seen.machine))))
}

/// The name under which pods may be bound to this Machine's VM.
fn node_name<'a>(seen: &Snapshot<'a>) -> Option<&'a str> {
    seen.machine.node_name().filter(|_| seen.settings.has_target && seen.foreign_node().is_none())
}

fn deadline(seen: &Snapshot) -> Timestamp {
    let start = seen.machine.deleted_at().unwrap_or(seen.now);
    drain::deadline(seen.machine, start, &Record::of(seen.machine), seen.settings)
}

fn overridden(seen: &Snapshot) -> Option<Override> {
    let is_late = || (seen.now >= deadline(seen)).then_some(Override::Deadline);
    drain::is_forced(seen.machine).then_some(Override::Force).or_else(is_late)
}

fn draining(seen: &Snapshot, blockers: Vec<Blocker>) -> Reason {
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
fn identify(seen: &Snapshot) -> Option<Next> {
    let (machine, memory) = (seen.machine, seen.memory);
    let look_up_failure = memory.setbacks.get(&RetryKey::Provider(Call::LookUp));
    let cannot_look = look_up_failure.is_some_and(|failure| seen.now >= after(failure.since, LOOK_UP_PATIENCE));
    if let Some(relink) = link::relink(seen).filter(|_| machine.provider_id().is_some() || cannot_look) {
        return Some(relink);
    }
    if link::is_complete(seen) || is_vouched_for(seen) {
        return None;
    }
    match (&memory.vm, memory.vm()) {
        (_, Some(vm)) => link::record(seen, vm),
        _ if cannot_look || memory.has_sent_delete() || matches!(memory.in_flight, Some((Call::Delete, _))) => None,
        (Some((_, looked_at)), None) => seen.settle(*looked_at),
        (None, None) => Some(seen.call(Call::LookUp, &[])),
    }
}

/// The hooks with this prefix that still count.
fn hooks(seen: &Snapshot, prefix: &str) -> Vec<Blocker> {
    let counts = !drain::is_forced(seen.machine) && seen.memory.deleted.is_none();
    let keys = drain::hooks(seen.machine, prefix).filter(|_| counts);
    keys.map(|key| Blocker { cause: Cause::Hook(key.clone()), pods: Vec::new() }).collect()
}

fn await_pre_drain_hooks(seen: &Snapshot) -> Option<Next> {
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

fn await_pre_terminate_hooks(seen: &Snapshot) -> Option<Next> {
    let hooks = hooks(seen, PRE_TERMINATE_HOOK_PREFIX);
    (!hooks.is_empty()).then_some(Next::Wait(Reason::Hooks(hooks), Wake::NEVER))
}

fn is_dead(seen: &Snapshot) -> bool {
    seen.node().and_then(drain::dead_at).is_some_and(|dead_at| seen.now >= dead_at)
}

/// Whether nothing has ended or overridden the drain.
pub(super) fn is_orderly(seen: &Snapshot) -> bool {
    seen.memory.deleted.is_none() && !is_vouched_for(seen) && !is_dead(seen) && overridden(seen).is_none()
}

fn drain(seen: &Snapshot) -> Option<Next> {
    let (node_name, memory) = (node_name(seen)?, seen.memory);
    if memory.deleted.is_some() || matches!(memory.in_flight, Some((Call::Delete, _))) {
        return None;
    }
    let overridden = overridden(seen);
    if let Some(since) = seen.sight.lost_at() {
        // One failed list is no reason to leave the pods unasked.
        let gives_up_at = (overridden == Some(Override::Force)).then(|| after(since, Override::Force.patience()));
        return gives_up_at
            .is_none_or(|time| seen.now < time)
            .then_some(Next::Wait(Reason::Blind(since), Wake(gives_up_at)));
    }
    if let Some(wait) = seen.await_readable_node().filter(|_| overridden != Some(Override::Force)) {
        return Some(wait);
    }
    let is_reported_gone = kubelet::is_reported_gone(seen, seen.machine.deleted_at().unwrap_or(seen.now));
    let (vm_is_gone, next_heartbeat) = match is_reported_gone.then(|| kubelet::observe(seen)) {
        Some(Kubelet::Unknown(read @ Next::Do(_))) if seen.is_due(&read) => return Some(read),
        Some(Kubelet::Silent) => (true, Wake::NEVER),
        Some(Kubelet::Alive(_, wake)) => (false, wake),
        Some(Kubelet::Unknown(_)) | None => (false, Wake::NEVER),
    };
    let is_pointless = is_dead(seen) || is_vouched_for(seen) || vm_is_gone;
    if let Some(action) = seen.node().and_then(|node| close(seen, node, is_pointless || overridden.is_some())) {
        return Some(Next::Do(action));
    }
    if is_pointless {
        return None;
    }

    // A process that has just started tries for as long, so that one failed list costs no pod its notice.
    let last_chance = match overridden {
        Some(Override::Force) => seen.sight.deadline(seen.machine.created_at(), Override::Force.patience()),
        _ => seen.sight.deadline(deadline(seen), Override::Deadline.patience()),
    };
    let turns = [Some(deadline(seen)), Some(last_chance), seen.node().and_then(drain::dead_at)];
    let wake = Wake::earliest(turns.into_iter().flatten(), seen.now).or(next_heartbeat);
    let next = match evacuate::step(seen, node_name, overridden) {
        Evacuation::Done { .. } => return None,
        Evacuation::Unwatchable(_) if seen.now >= last_chance => return None,
        Evacuation::Unwatchable(trouble)
            if overridden == Some(Override::Force) && trouble.kind == TroubleKind::Refused =>
        {
            return None;
        }
        Evacuation::Unwatchable(trouble) => Next::Wait(Reason::Unwatchable(Stage::Drain, trouble), Wake::NEVER),
        Evacuation::Held(blockers, wake) => await_drain(seen, blockers).wake_by(wake),
        Evacuation::Next(next) => next,
    };
    Some(next.wake_by(wake))
}

/// Reports the blockers. If there is a hint that the VM is gone and the wait in vain, it asks the provider.
fn await_drain(seen: &Snapshot, blockers: Vec<Blocker>) -> Next {
    let is_suspect = !seen.node().is_some_and(Node::is_ready)
        || is_past_drain(&seen.machine.status.last_operation.description)
        || blockers.iter().any(|blocker| blocker.cause == Cause::StuckTerminating);
    let wait = Next::Wait(draining(seen, blockers), Wake::NEVER);
    if is_suspect { seen.looking_up(seen.machine.deleted_at().unwrap_or(seen.now), wait) } else { wait }
}

/// Closes the Node to new pods and to traffic. Only the cordon of an orderly drain is worth waiting for.
fn close(seen: &Snapshot, node: &Node, is_optional: bool) -> Option<Action> {
    let exclusion = node.label(EXCLUDE_FROM_LOAD_BALANCERS);
    let is_open = !node.spec.unschedulable || exclusion.is_none();
    if is_open && !(is_optional && seen.setback(RetryKey::Node).is_some()) {
        let mut closed = Box::new(node.clone());
        closed.spec.unschedulable = true;
        closed.set_label(EXCLUDE_FROM_LOAD_BALANCERS, exclusion.or(Some("true")));
        return Some(Action::UpdateNode(closed));
    }
    let present = node.condition(TERMINATING);
    if present.is_some_and(|it| it.status == ConditionStatus::True) || seen.setback(RetryKey::NodeStatus).is_some() {
        return None;
    }
    let (reason, message) = match (present.filter(|it| !it.reason.is_empty()), health::symptom(seen)) {
        (Some(present), _) => (present.reason.as_str(), present.message.as_str()),
        (None, Some(_)) => ("Unhealthy", "The node is unhealthy, and its Machine is being deleted"),
        (None, None) => ("ScaleDown", "Machine Controller is scaling down machine"),
    };
    Some(seen.set_condition(TERMINATING, ConditionStatus::True, reason, message))
}

fn delete_vm(seen: &Snapshot) -> Option<Next> {
    fence::next(seen, evidence(seen))
}

/// What the end of the drain rested on, and so must be read afresh before the VM goes.
fn evidence(seen: &Snapshot) -> &'static [Source] {
    match seen.watch {
        _ if seen.sight.lost_at().is_some() => &[Source::Machine],
        _ if is_dead(seen) || seen.foreign_node().is_some() => &[Source::Machine, Source::Node],
        _ if node_name(seen).is_none() => &[Source::Machine],
        // Pods may have been left for the Node's ill health.
        Watch::On(workload) if workload.pods.iter().any(|pod| !pod.stays()) => {
            &[Source::Machine, Source::Pods, Source::Node]
        }
        Watch::On(_) => &[Source::Machine, Source::Pods],
        _ => &[Source::Machine],
    }
}

/// The VM is gone, so nothing that was bound to it can still be running or mounted.
fn free(seen: &Snapshot) -> Option<Next> {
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
    let Some(node) = seen.node() else { return seen.await_readable_node() };
    if node.has_finalizer(finalizer::NODE) {
        let mut released = Box::new(node.clone());
        released.set_finalizer(finalizer::NODE, false);
        return Some(Next::Do(Action::UpdateNode(released)));
    }
    (!node.is_deleting()).then_some(Next::Do(Action::DeleteNode))
}
