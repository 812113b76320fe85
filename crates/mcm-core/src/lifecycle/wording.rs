//! The words of a Machine's status.
//!
//! Other programs match parts of them: upstream's openings and step markers stay as they are. Gardener also searches
//! them for a cloud's error names, so ours avoid such words as "conflict", "unauthorized" and "invalid value".

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::annotation::VM_CONFIRMED_GONE};

use super::{
    Call, Reason, RetryKey, Setback, Snapshot, Trouble,
    reason::{Obstacle, Outlook, SignOfLife, Stage, Symptom, UpdateFailure},
};
use crate::{
    Notice,
    drain::{Blocker, Cause, Override},
    text::{clipped, clock, some_of, span},
    time::{between, whole},
};

/// Opens the part of a description that tells of trouble beside the main wait.
pub(super) const ASIDE: &str = " Meanwhile: ";
const PRESERVED: &str = " Preserved until ";
/// Says that a VM's set-up has failed.
pub(super) const INITIALIZE_MARKER: &str = "Initialize VM Instance";

impl Stage {
    fn marker(self) -> &'static str {
        match self {
            Self::Start => "Set machine status to termination. Now, getting VM Status",
            Self::Drain => "Initiate node drain",
            Self::Vm => "Initiate VM deletion",
            Self::Node => "Initiate node object deletion",
        }
    }

    fn of(seen: &Snapshot, reason: &Reason) -> Self {
        let has_node = seen.machine.node_name().is_some();
        match reason {
            Reason::Unwatchable(stage, _) => *stage,
            Reason::Setback(RetryKey::CleanUp, _) => Self::Node,
            Reason::Setback(RetryKey::Provider(Call::Delete), _) | Reason::Calling(Call::Delete, _) => Self::Vm,
            // Upstream does not wait for a VM to be gone, so it must not be sent past this step early.
            _ if seen.memory.deleted.is_some() => Self::Vm,
            _ if has_node => Self::Drain,
            _ => Self::Start,
        }
    }
}

/// Whether the description says that a drain had ended, perhaps before a restart or a takeover.
pub(super) fn is_past_drain(description: &str) -> bool {
    let later = [Stage::Vm.marker(), Stage::Node.marker(), "Initiate machine object finalizer removal"];
    later.into_iter().any(|marker| description.ends_with(marker))
}

/// The whole description. `aside` is empty, or starts with [`ASIDE`].
pub(super) fn describe(seen: &Snapshot, reason: &Reason, aside: &str) -> String {
    if !seen.machine.is_deleting() {
        return sentences(seen, reason) + aside;
    }
    let text = zero_evictions(reason.blockers()).unwrap_or_else(|| sentences(seen, reason) + aside);
    format!("{text} {}", Stage::of(seen, reason).marker())
}

fn sentences(seen: &Snapshot, reason: &Reason) -> String {
    let machine = seen.machine;
    let name = machine.name();
    let node = machine.node_name().unwrap_or("(unnamed)");
    let since = clock(machine.deleted_at().unwrap_or(machine.created_at()));
    let limit = match machine.is_deleting() || machine.provider_id().is_some() && !is_creating(seen) {
        true => String::new(),
        false => format!(" The Machine fails at {}.", clock(seen.creation_deadline())),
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
        Reason::Blind(lost) if machine.is_deleting() && seen.memory.has_sent_delete() => format!(
            "An API server is out of sight since {}, so the Node cannot be removed. If that cluster is gone for good, \
             label the Machine force-deletion=True and annotate it {VM_CONFIRMED_GONE}=true.",
            clock(*lost)
        ),
        Reason::Blind(lost) => format!(
            "An API server is out of sight since {}. Nothing is given up or deleted until it is back.",
            clock(*lost)
        ),
        Reason::Calling(call, began) => {
            format!("Waiting since {} for the provider to {}.{limit}", clock(*began), verb(*call))
        }
        Reason::Setback(chore, setback) => failure(seen, *chore, setback) + &limit,
        Reason::Settling(until) => format!(
            "An earlier create may have been sent and got no answer. Looking for its VM until {}.",
            clock(*until)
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
            let ended = format!("Machine {name} was not created within {}.", span(seen.creation_timeout()));
            let why = why.as_ref().map(|why| sentences(seen, why).replace(&limit, "") + " ");
            why.unwrap_or_default() + &ended
        }
        Reason::Created => "Created machine on cloud provider".into(),
        Reason::Joining(obstacle) => {
            format!("Creating machine on cloud provider. Waiting since {since}: {}.{limit}", hindrance(node, obstacle))
        }
        Reason::Joined => format!(
            "Machine {name} successfully joined the cluster in {}",
            span(between(machine.created_at(), whole(seen.now)))
        ),
        Reason::NotJoined(obstacle) => {
            format!(
                "Machine {name} failed to join the cluster in {}: {}.",
                span(seen.creation_timeout()),
                hindrance(node, obstacle)
            )
        }
        Reason::NotJoinedYet(obstacle, outlook) => {
            let why = obstacle.as_ref().map(|obstacle| format!(": {}", hindrance(node, obstacle))).unwrap_or_default();
            format!("Machine {name} has not joined the cluster since {since}{why}. {}", prospect(outlook))
        }
        Reason::VmLost => format!("Machine {name} failed to join the cluster: its VM is gone."),
        Reason::Unhealthy(symptom, outlook) => {
            let opening = if *symptom == Symptom::Missing { "Node object went missing. " } else { "" };
            format!(
                "{opening}Machine {name} is unhealthy - changing MachinePhase to Unknown. {}. {}",
                illness(node, symptom),
                prospect(outlook)
            )
        }
        Reason::Recovered => format!("Machine {name} successfully re-joined the cluster"),
        Reason::GivenUp { symptom, vm_is_gone } => format!(
            "Machine {name} health checks failing since {}{}. Updating machine phase to Failed. {}.",
            clock(machine.phase_since()),
            if *vm_is_gone { ", and its VM is gone" } else { "" },
            illness(node, symptom),
        ),
        Reason::Updating(None) => format!("Machine {name} is undergoing an in-place update"),
        Reason::Updating(Some(deadline)) => {
            format!("Machine {name} is undergoing an in-place update. Its agent has until {}.", clock(*deadline))
        }
        Reason::Updated => format!("Machine {name} successfully updated dependencies"),
        Reason::UpdateFailed(UpdateFailure::Reported(why), outlook) => {
            format!("Machine {name} failed to update dependencies: {why}. {}", prospect(outlook))
        }
        Reason::UpdateFailed(UpdateFailure::TimedOut(timeout), outlook) => {
            format!("Machine {name} failed to in-place update in {}. {}", span(*timeout), prospect(outlook))
        }
        Reason::Kept(preservation) => {
            let stored = &machine.status.last_operation.description;
            let failure =
                [PRESERVED, ASIDE].into_iter().fold(&**stored, |text, end| text.split(end).next().unwrap_or(text));
            let Some((until, holder)) = preservation else { return failure.into() };
            let drain = holder.as_ref().map(|holder| format!(" {}", sentences(seen, holder)));
            format!("{failure}{PRESERVED}{}.{}", clock(*until), drain.unwrap_or_default())
        }
        Reason::ForeignPhase => format!(
            "Phase {:?} is not one that this controller acts on. The VM is left alone.",
            clipped(machine.phase().as_str(), 60)
        ),
        Reason::NothingToDrain => format!("Deleting since {since}. No node is known to need a drain."),
        Reason::Hooks(hooks) => format!("Deletion is held since {since}, with no deadline{}.", listed(hooks)),
        Reason::Draining { blockers, start, deadline, overridden } => {
            let may_queue =
                seen.drains_take_turns && machine.is_deleting() && blockers.is_empty() && overridden.is_none();
            let turn = if may_queue { " Many Machines are being deleted, so their drains start in turn." } else { "" };
            format!(
                "Draining node {node} since {}{}.{turn} {}",
                clock(*start),
                listed(blockers),
                terms(*deadline, *overridden)
            )
        }
        Reason::Unwatchable(_, trouble) => format!("Cannot see what runs on node {node}: {}.", trouble.message),
        Reason::VmStopping(asked) => {
            format!("The provider accepted the VM's deletion at {}. Waiting until it is gone.", clock(*asked))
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

/// The Warning that an operator's word leaves.
pub(super) fn vouched(machine: &Machine) -> Notice {
    let vm = clipped(machine.provider_id().unwrap_or("(unknown)"), 200);
    Notice::warning(
        "VMConfirmedByOperator",
        format!("The Machine goes because {VM_CONFIRMED_GONE} vouches for VM {vm}."),
    )
}

fn is_creating(seen: &Snapshot) -> bool {
    use mcm_api::Phase::{CrashLoopBackOff, Pending, Unset};
    matches!(seen.machine.phase(), Unset | CrashLoopBackOff | Pending)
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
    let patience = overridden.map(|why| span(why.patience()));
    match overridden.zip(patience) {
        None => format!("Budgets hold until {}.", clock(deadline)),
        Some((Override::Deadline, time)) => {
            format!("The deadline passed at {}, so pods are deleted and get {time} to stop.", clock(deadline))
        }
        Some((Override::Force, time)) => format!("The drain is forced, so pods are deleted and get {time} to stop."),
    }
}

fn failure(seen: &Snapshot, chore: RetryKey, setback: &Setback) -> String {
    let since = format!("Failing since {}.", clock(setback.since));
    let Some(error) = provider_error(&setback.trouble) else {
        return format!("Cannot {}: {}. {since}", chore.task(), setback.trouble.message);
    };
    match chore {
        RetryKey::Provider(Call::Initialize) => format!("Provider error: {error}. {INITIALIZE_MARKER}. {since}"),
        RetryKey::Provider(Call::Delete) => {
            format!("VM deletion failed due to - {error}. However, will re-try in the next resync. {since}")
        }
        _ if seen.machine.is_deleting() => format!("Cannot tell whether the VM is gone - {error}. {since}"),
        _ => format!("Cloud provider message - {error}. {since}"),
    }
}

fn provider_error(trouble: &Trouble) -> Option<String> {
    Some(format!("machine codes error: code = [{}] message = [{}]", trouble.code()?, trouble.message))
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

fn illness(node: &str, symptom: &Symptom) -> String {
    match symptom {
        Symptom::Missing => format!("Node {node} does not exist"),
        Symptom::Foreign => format!("Node {node} belongs to another VM"),
        Symptom::Deleted => format!("Node {node} is being deleted"),
        Symptom::UpdateFailed => format!("Node {node} failed its in-place update"),
        Symptom::Silent => format!("Node {node} has reported no conditions"),
        Symptom::Conditions(bad) => format!("Node {node} has {}", clipped(&some_of(bad, 5), 300)),
    }
}

fn hindrance(node: &str, obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Node(Symptom::Missing) => format!("Node {node} has not registered"),
        Obstacle::Node(symptom) => illness(node, symptom),
        Obstacle::Taint(key) => format!("Node {node} still has the taint {key}"),
    }
}

fn prospect(outlook: &Outlook) -> String {
    let one_at_a_time = "Its timeout has passed, but a pool repairs one Machine at a time";
    match outlook {
        Outlook::FailsAt(deadline) => format!("The Machine fails at {}.", clock(*deadline)),
        Outlook::Never => "It has no health timeout, and is not replaced.".into(),
        Outlook::Outage { since, until } => format!(
            "Most of its pool is unhealthy since {}, which is an outage: repairs hold until {}.",
            clock(*since),
            clock(*until)
        ),
        Outlook::Behind(sibling) => format!("{one_at_a_time}: waiting for Machine {sibling}."),
        Outlook::BehindReplacement => format!("{one_at_a_time}: waiting for its set to replace the last."),
    }
}

/// What the Machine waits for, in a few words, for `kubectl get machines`.
pub(super) fn headline(reason: &Reason) -> String {
    let first_blocker = |blocker: &Blocker| match (&blocker.cause, blocker.cause.budgets()) {
        (Cause::Hook(key), _) => format!("hook {}", key.rsplit('/').next().unwrap_or(key)),
        (Cause::VolumeAttached { volume, .. } | Cause::VolumeMoving { volume, .. }, _) => format!("volume {volume}"),
        (_, []) => format!("pod {}", some_of(&blocker.pods, 1)),
        (_, budgets) => format!("budget {}", some_of(budgets, 1)),
    };
    match reason {
        Reason::Invalid(invalid) => format!("a valid {}", invalid.field),
        Reason::Class(_) => "its class".into(),
        Reason::Blind(_) | Reason::Unwatchable(..) => "the API server".into(),
        Reason::Calling(call, _) => format!("the provider to {}", verb(*call)),
        Reason::Setback(chore, _) => format!("a retry to {}", chore.task()),
        Reason::Settling(_) | Reason::VmMissing | Reason::UnusableNodeName(_) => "its VM".into(),
        Reason::Joining(Obstacle::Taint(key)) => format!("taint {}", key.rsplit('/').next().unwrap_or(key)),
        Reason::Joining(Obstacle::Node(Symptom::Missing)) => "its Node to register".into(),
        Reason::Unhealthy(_, Outlook::Outage { .. }) | Reason::NotJoinedYet(_, Outlook::Outage { .. }) => {
            "an outage to end".into()
        }
        Reason::NotJoinedYet(..) => "another repair".into(),
        Reason::UnreadableNode(_) => "a readable Node".into(),
        Reason::Duplicate(_) => "a VM of its own".into(),
        Reason::VmDenied(_) | Reason::DeleteMissed => "proof that its VM is gone".into(),
        Reason::Unhealthy(_, Outlook::Behind(_) | Outlook::BehindReplacement) => "another repair".into(),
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
