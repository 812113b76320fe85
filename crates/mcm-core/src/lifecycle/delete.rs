//! Deleting a Machine: drain, fence, then free.
//!
//! Each decision finds the first step that is still needed, so any of them may be repeated.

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
    action::{Action, LiveRead, Next},
    local_state::{Call, RetryKey},
    reason::Reason,
    snapshot::{Snapshot, Watch},
    steps::{
        evacuate::{self, Evacuation},
        fence::{self, is_vouched_for},
        kubelet::{self, Kubelet},
        link, token,
    },
};
use crate::{
    drain::{self, Blocker, Cause, Hooks, Override, Record},
    kit::{DeletionStep, ErrorKind, Requeue},
    model::{creation::attempt, interruption::notice},
    time::{after, to_seconds},
    view::Node,
};

/// For how long failing look-ups keep the delete from being sent. They may yet name a Node to drain.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn next(snapshot: &Snapshot) -> Next {
    let machine = snapshot.machine;
    let never_tried = machine.provider_id().is_none() && machine.annotation(CREATE_ATTEMPT) == Some(attempt::NEVER);
    // Upstream may have had the Machine since that was noted, so a provider that can be asked is asked.
    let cannot_ask = snapshot.class_problem().is_some()
        || snapshot.state.retries.iter().any(|(key, _)| matches!(key, RetryKey::Provider(_)));
    if never_tried && cannot_ask && snapshot.state.vm().is_none() {
        return release(snapshot);
    }
    if snapshot.links.vm_owner.is_some() {
        return token::remove(snapshot).unwrap_or_else(|| release(snapshot));
    }
    if *machine.phase() != Phase::Terminating {
        // A record from before the deletion is that of another drain.
        return evacuate::forget(snapshot)
            .unwrap_or_else(|| Next::Become(Phase::Terminating, draining(snapshot, Vec::new())));
    }
    // The call may yet make a token and a VM, after we have found none.
    if let Some((Call::Create, since)) = snapshot.state.in_flight {
        return snapshot.await_call(Call::Create, since);
    }
    let can_see = snapshot.connectivity.lost_at().is_none();
    if let Some(removal) = token::remove(snapshot).filter(|removal| can_see && snapshot.is_due(removal)) {
        return removal;
    }
    let until_fenced = [identify, await_pre_drain_hooks, drain, await_pre_terminate_hooks, delete_vm];
    if let Some(next) = until_fenced.into_iter().find_map(|stage| stage(snapshot)) {
        return next;
    }
    // An operator who forces the deletion and vouches for it gives up on a cluster that is gone for good.
    let is_abandoned = drain::is_forced(machine) && is_vouched_for(snapshot);
    if is_abandoned && (!can_see || snapshot.await_readable_node().is_some()) {
        return release(snapshot);
    }
    free(snapshot).or_else(|| token::remove(snapshot)).unwrap_or_else(|| release(snapshot))
}

fn release(snapshot: &Snapshot) -> Next {
    Next::update(snapshot.machine, |machine| machine.set_finalizer(finalizer::MANAGER, false))
}

/// The name under which pods may be bound to this Machine's VM.
fn node_name<'a>(snapshot: &Snapshot<'a>) -> Option<&'a str> {
    snapshot.machine.node_name().filter(|_| snapshot.settings.has_target && snapshot.foreign_node().is_none())
}

fn deadline(snapshot: &Snapshot) -> Timestamp {
    let start = snapshot.machine.deleted_at().unwrap_or(snapshot.now);
    drain::deadline(snapshot.machine, start, &Record::of(snapshot.machine), snapshot.settings)
}

fn overridden(snapshot: &Snapshot) -> Option<Override> {
    Override::of(drain::is_forced(snapshot.machine), deadline(snapshot), snapshot.now)
}

fn draining(snapshot: &Snapshot, blockers: Vec<Blocker>) -> Reason {
    match node_name(snapshot) {
        Some(_) => Reason::Draining {
            blockers,
            start: snapshot.machine.deleted_at().unwrap_or(snapshot.now),
            deadline: deadline(snapshot),
            overridden: overridden(snapshot),
        },
        None => Reason::NothingToDrain,
    }
}

/// Finds the VM of a Machine that was deleted before its ID or its node name was written down.
fn identify(snapshot: &Snapshot) -> Option<Next> {
    let (machine, state) = (snapshot.machine, snapshot.state);
    let look_up_failure = state.retries.get(&RetryKey::Provider(Call::LookUp));
    let cannot_look = look_up_failure.is_some_and(|failure| snapshot.now >= after(failure.since, LOOK_UP_PATIENCE));
    if let Some(relink) = link::relink(snapshot).filter(|_| machine.provider_id().is_some() || cannot_look) {
        return Some(relink);
    }
    if link::is_complete(snapshot) || is_vouched_for(snapshot) {
        return None;
    }
    match (&state.vm, state.vm()) {
        (_, Some(vm)) => link::record(snapshot, vm),
        _ if cannot_look || state.has_sent_delete() || matches!(state.in_flight, Some((Call::Delete, _))) => None,
        (Some((_, looked_at)), None) => snapshot.settle(*looked_at),
        (None, None) => Some(snapshot.call(Call::LookUp, &[])),
    }
}

/// The hooks with this prefix that still count.
fn hooks(snapshot: &Snapshot, prefix: &str) -> Vec<Blocker> {
    let counts = !drain::is_forced(snapshot.machine) && snapshot.state.deleted.is_none();
    let keys = drain::hooks(snapshot.machine, prefix).filter(|_| counts);
    keys.map(|key| Blocker { cause: Cause::Hook(key.clone()), pods: Vec::new() }).collect()
}

fn await_pre_drain_hooks(snapshot: &Snapshot) -> Option<Next> {
    let hooks = hooks(snapshot, PRE_DRAIN_HOOK_PREFIX);
    let mut record = Record::of(snapshot.machine);
    let was_holding = record.hooks == Some(Hooks::Holding);
    record.hooks = Some(match hooks.is_empty() {
        true if was_holding => Hooks::ReleasedAt(to_seconds(snapshot.now)),
        true => return None,
        false if was_holding => return Some(Next::Wait(Reason::Hooks(hooks), Requeue::NEVER)),
        false => Hooks::Holding,
    });
    Some(Next::Do(Action::Update(Box::new(record.stored_in(snapshot.machine)))))
}

fn await_pre_terminate_hooks(snapshot: &Snapshot) -> Option<Next> {
    let hooks = hooks(snapshot, PRE_TERMINATE_HOOK_PREFIX);
    (!hooks.is_empty()).then_some(Next::Wait(Reason::Hooks(hooks), Requeue::NEVER))
}

fn is_dead(snapshot: &Snapshot) -> bool {
    snapshot.node().and_then(drain::dead_at).is_some_and(|dead_at| snapshot.now >= dead_at)
}

/// Whether nothing has ended or overridden the drain.
pub(super) fn is_orderly(snapshot: &Snapshot) -> bool {
    snapshot.state.deleted.is_none()
        && !is_vouched_for(snapshot)
        && !is_dead(snapshot)
        && overridden(snapshot).is_none()
}

fn drain(snapshot: &Snapshot) -> Option<Next> {
    let (node_name, state) = (node_name(snapshot)?, snapshot.state);
    if state.deleted.is_some() || matches!(state.in_flight, Some((Call::Delete, _))) {
        return None;
    }
    let overridden = overridden(snapshot);
    if let Some(since) = snapshot.connectivity.lost_at() {
        // One failed list is no reason to leave the pods unasked.
        let gives_up_at = (overridden == Some(Override::Force)).then(|| after(since, Override::Force.patience()));
        return gives_up_at
            .is_none_or(|time| snapshot.now < time)
            .then_some(Next::Wait(Reason::Unreachable(since), Requeue(gives_up_at)));
    }
    if let Some(wait) = snapshot.await_readable_node().filter(|_| overridden != Some(Override::Force)) {
        return Some(wait);
    }
    let is_reported_gone = kubelet::is_reported_gone(snapshot, snapshot.machine.deleted_at().unwrap_or(snapshot.now));
    let (vm_is_gone, next_heartbeat) = match is_reported_gone.then(|| kubelet::observe(snapshot)) {
        Some(Kubelet::Unknown(read @ Next::Do(_))) if snapshot.is_due(&read) => return Some(read),
        Some(Kubelet::Silent) => (true, Requeue::NEVER),
        Some(Kubelet::Alive(_, requeue)) => (false, requeue),
        Some(Kubelet::Unknown(_)) | None => (false, Requeue::NEVER),
    };
    let is_pointless = is_dead(snapshot) || is_vouched_for(snapshot) || vm_is_gone;
    if let Some(action) = snapshot.node().and_then(|node| close(snapshot, node, is_pointless || overridden.is_some())) {
        return Some(Next::Do(action));
    }
    if is_pointless {
        return None;
    }

    // A process that has just started tries for as long, so that one failed list costs no pod its notice.
    let last_chance = match overridden {
        Some(Override::Force) => {
            snapshot.connectivity.deadline(snapshot.machine.created_at(), Override::Force.patience())
        }
        _ => snapshot.connectivity.deadline(deadline(snapshot), Override::Deadline.patience()),
    };
    let turns = [Some(deadline(snapshot)), Some(last_chance), snapshot.node().and_then(drain::dead_at)];
    let requeue = Requeue::earliest(turns.into_iter().flatten(), snapshot.now).or(next_heartbeat);
    let next = match evacuate::step(snapshot, node_name, deadline(snapshot), overridden) {
        Evacuation::Done { .. } => return None,
        Evacuation::Unwatchable(_) if snapshot.now >= last_chance => return None,
        Evacuation::Unwatchable(error) if overridden == Some(Override::Force) && error.kind == ErrorKind::Refused => {
            return None;
        }
        Evacuation::Unwatchable(error) => Next::Wait(Reason::Unwatchable(DeletionStep::Drain, error), Requeue::NEVER),
        Evacuation::Held(blockers, requeue) => await_drain(snapshot, blockers).requeue_by(requeue),
        Evacuation::Next(next) => next,
    };
    let is_blind = matches!(next, Next::Wait(Reason::Unwatchable(..), _)) || !snapshot.is_due(&next);
    if is_blind && notice(snapshot.machine).is_some() {
        let since = snapshot.machine.deleted_at().unwrap_or(snapshot.now);
        return Some(snapshot.looking_up(since, next.requeue_by(requeue)));
    }
    Some(next.requeue_by(requeue))
}

/// Reports the blockers. If there is a hint that the VM is gone and the wait in vain, it asks the provider.
fn await_drain(snapshot: &Snapshot, blockers: Vec<Blocker>) -> Next {
    let is_suspect = !snapshot.node().is_some_and(Node::is_ready)
        || notice(snapshot.machine).is_some()
        || DeletionStep::is_past_drain(&snapshot.machine.status.last_operation.description)
        || blockers.iter().any(|blocker| blocker.cause == Cause::StuckTerminating);
    let wait = Next::Wait(draining(snapshot, blockers), Requeue::NEVER);
    if is_suspect { snapshot.looking_up(snapshot.machine.deleted_at().unwrap_or(snapshot.now), wait) } else { wait }
}

/// Closes the Node to new pods and to traffic. Only the cordon of an orderly drain is worth waiting for.
fn close(snapshot: &Snapshot, node: &Node, is_optional: bool) -> Option<Action> {
    let exclusion = node.label(EXCLUDE_FROM_LOAD_BALANCERS);
    let is_open = !node.spec.unschedulable || exclusion.is_none();
    if is_open && !(is_optional && snapshot.backoff(RetryKey::Node).is_some()) {
        let mut closed = Box::new(node.clone());
        closed.spec.unschedulable = true;
        closed.set_label(EXCLUDE_FROM_LOAD_BALANCERS, exclusion.or(Some("true")));
        return Some(Action::UpdateNode(closed));
    }
    let present = node.condition(TERMINATING);
    if present.is_some_and(|it| it.status == ConditionStatus::True) || snapshot.backoff(RetryKey::NodeStatus).is_some()
    {
        return None;
    }
    let (reason, message) = match (present.filter(|it| !it.reason.is_empty()), snapshot.unhealthy_reason()) {
        (Some(present), _) => (present.reason.as_str(), present.message.as_str()),
        (None, Some(_)) => ("Unhealthy", "The node is unhealthy, and its Machine is being deleted"),
        (None, None) => ("ScaleDown", "Machine Controller is scaling down machine"),
    };
    Some(snapshot.set_condition(TERMINATING, ConditionStatus::True, reason, message))
}

fn delete_vm(snapshot: &Snapshot) -> Option<Next> {
    fence::next(snapshot, evidence(snapshot))
}

/// What the end of the drain rested on, and so must be read afresh before the VM goes.
fn evidence(snapshot: &Snapshot) -> &'static [LiveRead] {
    match snapshot.watch {
        _ if snapshot.connectivity.lost_at().is_some() => &[LiveRead::Machine],
        _ if is_dead(snapshot) || snapshot.foreign_node().is_some() => &[LiveRead::Machine, LiveRead::Node],
        _ if node_name(snapshot).is_none() => &[LiveRead::Machine],
        // Pods may have been left for the Node's ill health.
        Watch::On(workload) if workload.pods.iter().any(|pod| !pod.stays()) => {
            &[LiveRead::Machine, LiveRead::Pods, LiveRead::Node]
        }
        Watch::On(_) => &[LiveRead::Machine, LiveRead::Pods],
        _ => &[LiveRead::Machine],
    }
}

/// The VM is gone, so nothing that was bound to it can still be running or mounted.
fn free(snapshot: &Snapshot) -> Option<Next> {
    let node_name = node_name(snapshot)?;
    if let Some(since) = snapshot.connectivity.lost_at() {
        return Some(Next::Wait(Reason::Unreachable(since), Requeue::NEVER));
    }
    let workload = match snapshot.watch {
        Watch::On(workload) => workload,
        Watch::Off => return Some(Next::Do(Action::Watch)),
        Watch::Starting => return Some(Next::Stay(Requeue::NEVER)),
        Watch::Failed(error) => {
            return Some(Next::Wait(Reason::Unwatchable(DeletionStep::Node, error.clone()), Requeue::NEVER));
        }
    };
    let pods: Vec<_> = workload.pods.iter().filter(|pod| !pod.is_released()).cloned().collect();
    let attached = workload.attachments.iter().filter(|it| it.node() == node_name && !it.is_deleting());
    let attachments: Vec<_> = attached.cloned().collect();
    if !pods.is_empty() || !attachments.is_empty() {
        // A new VM may have taken the Node's name since the cache saw it, and these would be its pods.
        return Some(snapshot.live_read(&[LiveRead::Node]).unwrap_or(Next::Do(Action::Free(pods, attachments))));
    }
    let Some(node) = snapshot.node() else { return snapshot.await_readable_node() };
    let release = Next::update_node(node, |node| node.set_finalizer(finalizer::NODE, false));
    release.or((!node.is_deleting()).then_some(Next::Do(Action::DeleteNode)))
}
