//! The words of a Machine's status.
//!
//! Other programs match parts of them: upstream's openings and step markers stay as they are. Gardener also searches
//! them for a cloud's error names, so ours avoid such words as "conflict", "unauthorized" and "invalid value".

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata,
    keys::annotation::{REPLACE, VM_CONFIRMED_GONE},
};

use super::{
    local_state::{Call, RetryKey},
    reason::{Obstacle, Reason, Remediation, SignOfLife, UpdateFailure},
    snapshot::Snapshot,
};
use crate::{
    class::ClassProblem,
    drain::{Blocker, Cause, Override},
    kit::{Backoff, DeletionStep, OperationError, Phrase, Wait, WaitCode},
    model::{creation::is_joining, deadlines::Timeout, health::UnhealthyReason, problem},
    text::{clipped, go_duration, rfc3339, some_of},
    time::{between, to_seconds},
};

/// The step at which upstream would take the deletion over.
fn deletion_step(snapshot: &Snapshot, reason: &Reason) -> DeletionStep {
    match reason {
        Reason::Unwatchable(step, _) => *step,
        Reason::Backoff(RetryKey::CleanUp, _) => DeletionStep::Node,
        Reason::Backoff(RetryKey::Provider(Call::Delete), _) | Reason::Calling(Call::Delete, _) => DeletionStep::Vm,
        Reason::Queued { call: Call::Delete, .. } => DeletionStep::Vm,
        // Upstream does not wait for a VM to be gone, so it must not be sent past this step early.
        _ if snapshot.state.deleted.is_some() => DeletionStep::Vm,
        _ if snapshot.machine.node_name().is_some() => DeletionStep::Drain,
        _ => DeletionStep::Start,
    }
}

/// The whole description. `aside` is empty, or starts with [`Phrase::ASIDE`].
pub(super) fn describe(snapshot: &Snapshot, reason: &Reason, aside: &str) -> String {
    if !snapshot.machine.is_deleting() {
        return sentences(snapshot, reason) + aside;
    }
    let text = zero_evictions(reason.blockers()).unwrap_or_else(|| sentences(snapshot, reason) + aside);
    format!("{text} {}", deletion_step(snapshot, reason).marker())
}

pub(super) fn sentences(snapshot: &Snapshot, reason: &Reason) -> String {
    let machine = snapshot.machine;
    let name = machine.name();
    let node = machine.node_name().unwrap_or("(unnamed)");
    let began = machine.deleted_at().unwrap_or(machine.created_at());
    let since = rfc3339(began);
    let limit = match machine.is_deleting() || machine.provider_id().is_some() && !is_joining(machine) {
        true => String::new(),
        false if snapshot.state.is_timeout_paused() => format!(" {}", Wait::new(WaitCode::Turn)),
        false => format!(" {}", Wait::new(WaitCode::Timeout).until(snapshot.creation_deadline())),
    };
    match reason {
        Reason::Invalid(invalid) => format!("No VM is created until the spec is corrected: {invalid}."),
        Reason::Class(problem) => {
            let way_out = match machine.is_deleting() {
                true => {
                    format!(" Restore it, or delete the VM yourself and annotate the Machine {VM_CONFIRMED_GONE}=true.")
                }
                false => limit,
            };
            format!("MachineClass {} {problem}.{way_out}", clipped(&machine.spec.class.name, 253))
        }
        Reason::Unreachable(lost) if machine.is_deleting() && snapshot.state.has_sent_delete() => format!(
            "An API server is out of sight since {}, so the Node cannot be removed. If that cluster is gone for good, \
             label the Machine force-deletion=True and annotate it {VM_CONFIRMED_GONE}=true.",
            rfc3339(*lost)
        ),
        Reason::Unreachable(lost) => format!(
            "An API server is out of sight since {}. Nothing is given up or deleted until it is back.",
            rfc3339(*lost)
        ),
        Reason::Queued { call, since, failure } => {
            let failure = failure.as_ref().map(|failure| sentences(snapshot, failure).replace(&limit, "") + " ");
            let wait = format!("Waiting since {} for its turn with the provider, to {}.", rfc3339(*since), verb(*call));
            failure.unwrap_or_default() + &wait + &limit
        }
        Reason::Calling(call, began) => {
            let progress = snapshot.state.progress.as_ref().map(|it| it.message.trim_end_matches('.'));
            let progress = progress.filter(|it| !it.is_empty()).map(|it| format!(": {it}")).unwrap_or_default();
            format!("Waiting since {} for the provider to {}{progress}.{limit}", rfc3339(*began), verb(*call))
        }
        Reason::Backoff(key, backoff) => failure(snapshot, *key, backoff) + &limit,
        Reason::Settling(until) if snapshot.state.vm().is_some() => format!(
            "An earlier create may have been sent and got no answer. It could still make a VM until {}.",
            rfc3339(*until)
        ),
        Reason::Settling(until) => format!(
            "An earlier create may have been sent and got no answer. Looking for its VM until {}.",
            rfc3339(*until)
        ),
        Reason::VmMissing => format!(
            "The provider has no VM {}, and none is created for a Machine that has a providerID.{limit}",
            clipped(&machine.spec.provider_id, 200)
        ),
        Reason::UnusableNodeName(node) => format!(
            "The provider's node name {:?} cannot be that of a Node, and no Node has the VM's provider ID.{limit}",
            clipped(node, 100)
        ),
        Reason::StaleNode => "VM using old node obj".into(),
        Reason::UnreadableNode(problem) => {
            format!("Node {node} cannot be read, so it is neither judged nor changed, and its VM stays: {problem}.")
        }
        Reason::Duplicate(owner) => format!(
            "VM {} belongs to Machine {owner}. Delete this Machine, which leaves the VM and its Node alone.",
            clipped(&machine.spec.provider_id, 200)
        ),
        Reason::NotCreated(why) => {
            let ended = format!(
                "Machine {name} was not created within {}.",
                go_duration(Timeout::Creation.of(machine, snapshot.settings))
            );
            let why = why.as_ref().map(|why| sentences(snapshot, why).replace(&limit, "") + " ");
            why.unwrap_or_default() + &ended
        }
        Reason::Created => "Created machine on cloud provider".into(),
        Reason::Joining(obstacle) => {
            format!("Creating machine on cloud provider. Waiting since {since}: {}.{limit}", hindrance(node, obstacle))
        }
        Reason::Joined => format!(
            "Machine {name} successfully joined the cluster in {}",
            go_duration(between(machine.created_at(), to_seconds(snapshot.now)))
        ),
        Reason::NotJoined(obstacle) => {
            format!(
                "Machine {name} failed to join the cluster in {}: {}.",
                go_duration(Timeout::Creation.of(machine, snapshot.settings)),
                hindrance(node, obstacle)
            )
        }
        Reason::NotJoinedYet(obstacle, hold) => {
            let why = obstacle.as_ref().map(|obstacle| format!(": {}", hindrance(node, obstacle))).unwrap_or_default();
            format!("Machine {name} has not joined the cluster since {since}{why}. {hold}")
        }
        Reason::VmLost => format!("Machine {name} failed to join the cluster: its VM is gone."),
        Reason::Unhealthy(unhealthy_reason, remediation) => {
            let opening = if *unhealthy_reason == UnhealthyReason::Missing { "Node object went missing. " } else { "" };
            format!(
                "{opening}Machine {name} is unhealthy - changing MachinePhase to Unknown. {}. {}",
                illness(node, unhealthy_reason),
                prospect(remediation)
            )
        }
        Reason::Recovered => format!("Machine {name} successfully re-joined the cluster"),
        Reason::Replacing => match machine.controller() {
            Some(set) => format!(
                "It has the annotation {REPLACE}, and serves until MachineSet {} can spare it. That has no deadline.",
                set.name
            ),
            None => format!("It has the annotation {REPLACE}, but no MachineSet that would replace it."),
        },
        Reason::GivenUp { unhealthy_reason, vm_is_gone } => format!(
            "Machine {name} health checks failing since {}{}. Updating machine phase to Failed. {}.",
            rfc3339(machine.phase_since()),
            if *vm_is_gone { ", and its VM is gone" } else { "" },
            illness(node, unhealthy_reason),
        ),
        Reason::Updating(None) => format!("Machine {name} is undergoing an in-place update"),
        Reason::Updating(Some(deadline)) => {
            format!(
                "Machine {name} is undergoing an in-place update. {}",
                Wait::new(WaitCode::InPlaceUpdate).until(*deadline)
            )
        }
        Reason::Updated => format!("Machine {name} successfully updated dependencies"),
        Reason::UpdateFailed(UpdateFailure::Reported(why), remediation) => {
            format!("Machine {name} failed to update dependencies: {why}. {}", prospect(remediation))
        }
        Reason::UpdateFailed(UpdateFailure::TimedOut(timeout), remediation) => {
            format!("Machine {name} failed to in-place update in {}. {}", go_duration(*timeout), prospect(remediation))
        }
        Reason::Kept(preservation) => {
            let failure = Phrase::ASIDE.cut(Phrase::PRESERVED.cut(&machine.status.last_operation.description));
            let Some((until, holder)) = preservation else { return failure.into() };
            let drain = holder.as_ref().map(|holder| format!(" {}", sentences(snapshot, holder)));
            format!("{failure}{}{}.{}", Phrase::PRESERVED, rfc3339(*until), drain.unwrap_or_default())
        }
        Reason::ForeignPhase => format!(
            "Phase {:?} is not one that this controller acts on. The VM is left alone.",
            clipped(machine.phase().as_str(), 60)
        ),
        Reason::NothingToDrain => format!("Deleting since {since}. No node is known to need a drain."),
        Reason::Hooks(hooks) => format!("{}{}.", Wait::new(WaitCode::Hook).since(began), listed(hooks)),
        Reason::Draining { blockers, start, deadline, overridden } => {
            let may_queue =
                snapshot.drains_take_turns && machine.is_deleting() && blockers.is_empty() && overridden.is_none();
            let turn = if may_queue { " Many Machines are being deleted, so their drains start in turn." } else { "" };
            format!(
                "{}{}.{turn} {}",
                Wait::new(WaitCode::Drain).about(node).since(*start),
                listed(blockers),
                terms(*deadline, *overridden)
            )
        }
        Reason::Unwatchable(_, error) => format!("Cannot see what runs on node {node}: {}.", error.message),
        Reason::VmStopping(asked) => {
            format!("The provider accepted the VM's deletion at {}. Waiting until it is gone.", rfc3339(*asked))
        }
        Reason::VmDenied(sign) => {
            let sign = match sign {
                SignOfLife::Lease => format!("the kubelet of Node {node} still renews its Lease"),
                SignOfLife::ReadyNode => format!("Node {node} is still Ready, and its Lease may not be read"),
            };
            format!(
                "Deleting since {since}, with no deadline. The provider says that there is no such VM, but {sign}. \
                 Check the credentials and the region of MachineClass {}, or make sure that the VM is gone and \
                 annotate the Machine {VM_CONFIRMED_GONE}=true.",
                clipped(&machine.spec.class.name, 253)
            )
        }
        Reason::DeleteMissed => format!(
            "Deleting since {since}, with no deadline. The provider's delete finds no such VM, but its look-up does."
        ),
    }
}

/// Upstream's exact text for budgets that require zero voluntary evictions. Other obstacles join its list.
fn zero_evictions(blockers: &[Blocker]) -> Option<String> {
    let is_zero = |blocker: &&Blocker| matches!(blocker.cause, Cause::NoEvictionsAllowed(_));
    blockers.iter().find(is_zero)?;
    let errors = blockers.iter().filter(is_zero).flat_map(|blocker| {
        let budget = some_of(blocker.cause.budgets(), 1);
        blocker.pods.iter().map(move |pod| {
            let problem = "is misconfigured and requires zero voluntary evictions";
            format!("error while evicting pod {:?}: pod disruption budget {budget} {problem}", pod.name)
        })
    });
    let others = blockers.iter().filter(|blocker| !is_zero(blocker) && !blocker.cause.is_routine());
    let errors: Vec<_> = errors.collect();
    let mut parts = vec![some_of(&errors, 10)];
    parts.extend(others.take(3).map(Blocker::message));
    let list = parts.join(", ");
    let list = if errors.len() > 1 || parts.len() > 1 { format!("[{list}]") } else { list };
    Some(format!("Drain failed due to - {list}. Will retry in next sync."))
}

fn listed(blockers: &[Blocker]) -> String {
    let named: Vec<_> = blockers.iter().take(4).map(Blocker::message).collect();
    match blockers.len() - named.len() {
        _ if named.is_empty() => String::new(),
        0 => format!(": {}", named.join("; ")),
        rest => format!(": {}; and {rest} more", named.join("; ")),
    }
}

fn terms(deadline: Timestamp, overridden: Option<Override>) -> String {
    let patience = overridden.map(|why| go_duration(why.patience()));
    match overridden.zip(patience) {
        None => Wait::new(WaitCode::Budgets).until(deadline).to_string(),
        Some((Override::Deadline, time)) => {
            format!("The deadline passed at {}, so pods are deleted and get {time} to stop.", rfc3339(deadline))
        }
        Some((Override::Force, time)) => format!("The drain is forced, so pods are deleted and get {time} to stop."),
    }
}

fn failure(snapshot: &Snapshot, key: RetryKey, backoff: &Backoff) -> String {
    let since = format!("Failing since {}.", rfc3339(backoff.since));
    let Some(error) = provider_error(&backoff.error) else {
        return format!("Cannot {}: {}. {since}", key.task(), backoff.error.message);
    };
    match key {
        RetryKey::Provider(Call::Initialize) => format!("Provider error: {error}. {}. {since}", Phrase::INITIALIZE),
        RetryKey::Provider(Call::Delete) => {
            format!("VM deletion failed due to - {error}. However, will re-try in the next resync. {since}")
        }
        _ if snapshot.machine.is_deleting() => format!("Cannot tell whether the VM is gone - {error}. {since}"),
        _ => format!("Cloud provider message - {error}. {since}"),
    }
}

fn provider_error(error: &OperationError) -> Option<String> {
    Some(format!("machine codes error: code = [{}] message = [{}]", error.code()?, error.message))
}

impl RetryKey {
    /// Completes "Cannot ...".
    pub fn task(self) -> &'static str {
        match self {
            RetryKey::Provider(call) => verb(call),
            RetryKey::Read => "read the present state",
            RetryKey::Machine | RetryKey::Status => "update the Machine",
            RetryKey::Node | RetryKey::NodeStatus => "update the Node",
            RetryKey::Token => "remove the bootstrap token",
            RetryKey::TokenExpiry => "extend the bootstrap token",
            RetryKey::Lease => "read the Node's Lease",
            RetryKey::Namespaces => "read the namespaces that the drain rules select by",
            RetryKey::CleanUp => "remove the node's pods and VolumeAttachments",
        }
    }
}

fn verb(call: Call) -> &'static str {
    match call {
        Call::LookUp => "look the VM up",
        Call::Create => "create the VM",
        Call::Initialize => "initialize the VM",
        Call::Delete => "delete the VM",
    }
}

fn illness(node: &str, unhealthy_reason: &UnhealthyReason) -> String {
    match unhealthy_reason {
        UnhealthyReason::Missing => format!("Node {node} does not exist"),
        UnhealthyReason::Foreign => format!("Node {node} belongs to another VM"),
        UnhealthyReason::Deleted => format!("Node {node} is being deleted"),
        UnhealthyReason::UpdateFailed => format!("Node {node} failed its in-place update"),
        UnhealthyReason::Silent => format!("Node {node} has reported no conditions"),
        UnhealthyReason::Conditions(bad) => format!("Node {node} has {}", clipped(&some_of(bad, 5), 300)),
    }
}

fn hindrance(node: &str, obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Node(UnhealthyReason::Missing) => format!("Node {node} has not registered"),
        Obstacle::Node(unhealthy_reason) => illness(node, unhealthy_reason),
        Obstacle::Taint(key) => format!("Node {node} still has the taint {key}"),
        Obstacle::Notice(notice) => format!("Node {node} has the {notice}, which counts as an interruption notice"),
    }
}

fn prospect(remediation: &Remediation) -> String {
    match remediation {
        Remediation::FailsAt(deadline) => Wait::new(WaitCode::Timeout).until(*deadline).to_string(),
        Remediation::Never => "It has no health timeout, and is not replaced.".into(),
        Remediation::Held(hold) => hold.to_string(),
    }
}

/// What the Machine waits for, in a few words, for `kubectl get machines`.
pub(super) fn headline(machine: &Machine, reason: &Reason) -> String {
    let first_blocker = |blocker: &Blocker| match (&blocker.cause, blocker.cause.budgets()) {
        (Cause::Hook(key), _) => format!("hook {}", key.rsplit('/').next().unwrap_or(key)),
        (Cause::VolumeAttached { volume, .. } | Cause::VolumeMoving { volume, .. }, _) => format!("volume {volume}"),
        (_, []) => format!("pod {}", some_of(&blocker.pods, 1)),
        (_, budgets) => format!("budget {}", some_of(budgets, 1)),
    };
    match reason {
        Reason::Invalid(invalid) => format!("a valid {}", invalid.field),
        Reason::Class(problem) => match problem {
            ClassProblem::Missing => format!("its class: {} missing", clipped(&machine.spec.class.name, 253)),
            ClassProblem::Unreadable(_) => "its class: unreadable".into(),
            ClassProblem::Invalid(invalid) => format!("its class: invalid {}", invalid.field),
            ClassProblem::Leaving => "its class: being deleted".into(),
            ClassProblem::SecretMissing(name) => format!("its class: Secret {name} missing"),
            ClassProblem::SecretLeaving(name) => format!("its class: Secret {name} being deleted"),
            ClassProblem::NoUserData => "its class: no userData".into(),
            ClassProblem::Unprotected => "its class".into(),
        },
        Reason::Unreachable(_) | Reason::Unwatchable(..) => "the API server".into(),
        Reason::Queued { failure: Some(failure), .. } => headline(machine, failure),
        Reason::Queued { call, .. } => format!("its turn to {}", verb(*call)),
        Reason::Calling(call, _) => format!("the provider to {}", verb(*call)),
        Reason::Backoff(key, backoff) => match backoff.error.code() {
            Some(code) => problem::waiting_for(&code).into(),
            None => format!("the API server: cannot {}", key.task()),
        },
        Reason::Replacing if machine.controller().is_some() => "its successor".into(),
        Reason::Replacing => "a set to replace it".into(),
        Reason::Settling(_) | Reason::VmMissing | Reason::UnusableNodeName(_) => "its VM".into(),
        Reason::Joining(Obstacle::Taint(key)) => format!("taint {}", key.rsplit('/').next().unwrap_or(key)),
        Reason::Joining(Obstacle::Node(UnhealthyReason::Missing)) => "its Node to register".into(),
        Reason::Unhealthy(_, Remediation::Held(hold)) | Reason::NotJoinedYet(_, hold) => {
            if hold.code == WaitCode::Outage { "an outage to end" } else { "another repair" }.into()
        }
        Reason::UnreadableNode(_) => "a readable Node".into(),
        Reason::Duplicate(_) => "a VM of its own".into(),
        Reason::VmDenied(_) | Reason::DeleteMissed => "proof that its VM is gone".into(),
        Reason::Joining(_) | Reason::Unhealthy(..) => "a healthy Node".into(),
        Reason::Draining { blockers, .. } | Reason::Hooks(blockers) => {
            blockers.first().map_or("its drain".into(), first_blocker)
        }
        Reason::Updating(_) => "its node's agent".into(),
        Reason::Kept(Some(_)) => "its preservation to end".into(),
        Reason::NothingToDrain | Reason::VmStopping(_) => "its VM to go".into(),
        _ => String::new(),
    }
}
