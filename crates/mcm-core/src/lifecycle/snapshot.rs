//! Everything that a decision about one Machine may look at.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use mcm_api::{
    ConditionStatus, GoDuration, Machine, Metadata, NodeCondition, Phase,
    keys::annotation::{CREATE_ATTEMPT, EFFECTIVE_CREATION_TIMEOUT},
};

use super::{Action, Call, Finding, Memory, Next, Reason, RetryKey, Setback, Trouble, outage};
use crate::{
    class::{ClassProblem, Usability},
    drain::Workload,
    ownership,
    settings::Settings,
    sight::Sight,
    time::{Wake, after, whole},
    unreadable,
    view::Node,
};

/// Something that can be read again from its API server, past the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The Machine.
    Machine,
    /// Its Node.
    Node,
    /// The pods of its Node.
    Pods,
    /// The Machines of its pool. No other Machine is given up between this read and the end of the pass.
    Pool,
}

/// How much is known of what runs on the Node.
#[derive(Clone, Debug)]
pub enum Watch {
    /// Nobody has asked for it.
    Off,
    /// The first answer has not come yet.
    Starting,
    /// It cannot be read.
    Failed(Trouble),
    /// It is known.
    On(Workload),
}

/// The Machines that share a `name` label, or else an owner.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// All of them, this one included.
    pub machines: Vec<Arc<Machine>>,
    /// Whether a replacement for one of them has yet to be created.
    pub is_short: bool,
}

/// What was observed.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// The Machine.
    pub machine: &'a Machine,
    /// What its class is good for.
    pub class: &'a Usability,
    /// The class's `virtualCapacity`, if the class can be read.
    pub virtual_capacity: Option<&'a BTreeMap<String, Quantity>>,
    /// The Node that [`find_node`](super::find_node) gives. It may be another VM's, or unreadable.
    pub named_node: Option<&'a Node>,
    /// The Machines that have its Node's name, or whose provider ID has the same [key](ownership::vm_key).
    pub namesakes: &'a [Arc<Machine>],
    /// Whether a Machine's provider ID and a Node's name one VM.
    pub same_vm: &'a dyn Fn(&str, &str) -> bool,
    /// Its pool. Few decisions need it, so it is gathered on demand.
    pub pool: &'a dyn Fn() -> Pool,
    /// What runs on its Node.
    pub watch: &'a Watch,
    /// Whether more Machines are being deleted than may start to drain at once.
    pub drains_take_turns: bool,
    /// Why taint eviction fails on its Node, if it does.
    pub taint_trouble: Option<&'a str>,
    /// When the clusters were in sight.
    pub sight: &'a Sight,
    /// What was learnt so far.
    pub memory: &'a Memory,
    /// What was read afresh in this pass.
    pub fresh: &'a [Source],
    /// The flags.
    pub settings: &'a Settings,
    /// The time.
    pub now: Timestamp,
    /// Whether the caller knows only the actions of release 0.1.0.
    pub(crate) has_released_actions_only: bool,
}

/// The name of the Machine's Node, as far as it is known.
pub fn node_name<'a>(machine: &'a Machine, memory: &'a Memory) -> Option<&'a str> {
    let from_provider = memory.vm().map(|vm| vm.node_name.as_str());
    // Until the VM is written down, the label may have come with a copied manifest.
    if machine.provider_id().is_some() {
        machine.node_name().or(from_provider)
    } else {
        from_provider.or(machine.node_name())
    }
}

impl<'a> Snapshot<'a> {
    /// A Machine that stands alone and has no Node. The other fields are for the caller to set.
    pub fn new(
        machine: &'a Machine,
        class: &'a Usability,
        memory: &'a Memory,
        sight: &'a Sight,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        Self {
            machine,
            class,
            virtual_capacity: None,
            named_node: None,
            namesakes: &[],
            same_vm: &mcm_api::same_vm,
            pool: &Pool::default,
            watch: &Watch::Off,
            drains_take_turns: false,
            taint_trouble: None,
            sight,
            memory,
            fresh: &[],
            settings,
            now,
            has_released_actions_only: false,
        }
    }

    fn owns(&self, node: &Node) -> bool {
        let machine = self.machine;
        let own_id = machine.provider_id().or(self.memory.vm().map(|vm| vm.provider_id.as_str()));
        // Before a Machine has had a VM, its node label came with its manifest, and may name anybody's Node.
        let never_had_vm = machine.annotation(CREATE_ATTEMPT).is_some() || *machine.phase() == Phase::Unset;
        match own_id {
            None if never_had_vm => machine.is_deleting() && node.name() == machine.name(),
            _ if ownership::has_lost_node(machine, self.namesakes, node, self.same_vm) => false,
            _ => ownership::is_node_of(node, own_id, self.same_vm),
        }
    }

    /// The Node, if it is this Machine's and can be read.
    pub(super) fn node(&self) -> Option<&'a Node> {
        self.named_node.filter(|node| self.owns(node) && unreadable::problem(*node).is_none())
    }

    /// The Node that has the name of this Machine's, and is another VM's.
    pub(super) fn foreign_node(&self) -> Option<&'a Node> {
        self.named_node.filter(|node| !self.owns(node))
    }

    /// The wait for a Node that may be this Machine's, and cannot be read. Nothing is concluded from such a Node.
    pub(super) fn await_readable_node(&self) -> Option<Next> {
        let problem = unreadable::problem(self.named_node.filter(|node| self.owns(node))?)?;
        Some(Next::Wait(Reason::UnreadableNode(problem.into()), Wake::NEVER))
    }

    /// The Machine that its VM belongs to, if that is another.
    pub(super) fn other_owner(&self) -> Option<&'a Machine> {
        ownership::other_owner(self.machine, self.namesakes, self.named_node, self.same_vm)
    }

    pub(super) fn creation_timeout(&self) -> Duration {
        let annotated = self.machine.annotation(EFFECTIVE_CREATION_TIMEOUT).map(GoDuration::from);
        let own = [annotated.as_ref(), self.machine.spec.creation_timeout.as_ref()];
        own.into_iter().flatten().find_map(|timeout| timeout.get().ok()).unwrap_or(self.settings.creation_timeout)
    }

    pub(super) fn creation_deadline(&self) -> Timestamp {
        let (start, timeout) = (self.machine.created_at(), self.creation_timeout());
        match outage::is_restored(self.machine) {
            // Its VM may have long served, so this is a health timeout in all but name.
            true => self.sight.deadline(outage::timeout_start(self.machine, start), timeout),
            false => after(start, timeout),
        }
    }

    /// Whether the step is not waiting for its retry. A step that must hold up no other is taken only then.
    pub(super) fn is_due(&self, next: &Next) -> bool {
        let Next::Do(action) = next else { return true };
        action.retry_key().is_none_or(|key| self.setback(key).is_none())
    }

    /// The chore's setback, while its retry is not due.
    pub(super) fn setback(&self, chore: RetryKey) -> Option<&'a Setback> {
        self.memory.setbacks.get(&chore).filter(|setback| setback.retry_at > self.now)
    }

    /// Why no provider call at all can be made.
    pub(super) fn class_problem(&self) -> Option<&'a ClassProblem> {
        match self.class {
            Usability::None(problem) => Some(problem),
            Usability::Full | Usability::NoCreate(_) => None,
        }
    }

    /// Sets a condition on the Node, as of now.
    pub(super) fn set_condition(&self, kind: &str, status: ConditionStatus, reason: &str, message: &str) -> Action {
        let now = Some(Time(whole(self.now)));
        let (kind, reason, message) = (kind.into(), reason.into(), message.into());
        Action::SetNodeCondition(Box::new(NodeCondition {
            kind,
            status,
            reason,
            message,
            last_heartbeat_time: now.clone(),
            last_transition_time: now,
        }))
    }

    /// The first of these that has yet to be read afresh.
    pub(super) fn reread(&self, sources: &[Source]) -> Option<Next> {
        sources.iter().find(|source| !self.fresh.contains(source)).map(|stale| Next::Do(Action::Reread(*stale)))
    }

    /// Makes a provider call once `sources` are fresh, or says why it cannot be made now.
    pub(super) fn call(&self, call: Call, sources: &[Source]) -> Next {
        let chore = RetryKey::Provider(call);
        if let Some((call, since)) = self.memory.in_flight {
            self.await_call(call, since)
        } else if let Some(problem) = self.class_problem() {
            Next::Wait(Reason::Class(problem.clone()), Wake::NEVER)
        } else if let Some(setback) = self.setback(chore) {
            Next::Wait(Reason::Setback(chore, setback.clone()), Wake::at(setback.retry_at))
        } else {
            self.reread(sources).unwrap_or(Next::Do(Action::Call(call)))
        }
    }

    pub(super) fn await_call(&self, call: Call, since: Timestamp) -> Next {
        /// Most calls return within this time, and are not worth a status write.
        const QUIET: Duration = Duration::from_secs(3);
        let chore = RetryKey::Provider(call);
        match self.memory.setbacks.get(&chore) {
            Some(setback) => Next::Wait(Reason::Setback(chore, setback.clone()), Wake::NEVER),
            None if self.now < after(since, QUIET) => Next::Stay(Wake::at(after(since, QUIET))),
            None => Next::Wait(Reason::Calling(call, since), Wake::NEVER),
        }
    }

    /// A look-up that the present wait does not depend on: due at `first`, and then every minute.
    fn side_look_up(&self, first: Timestamp) -> Result<Action, Wake> {
        if self.memory.in_flight.is_some() || self.class_problem().is_some() {
            return Err(Wake::NEVER);
        }
        let due = match &self.memory.vm {
            Some((Finding::Unknowable, _)) => return Err(Wake::NEVER),
            Some((_, at)) if *at >= first => after(*at, Duration::from_mins(1)),
            _ => first,
        };
        let due = self.setback(RetryKey::Provider(Call::LookUp)).map_or(due, |setback| due.max(setback.retry_at));
        if due <= self.now { Ok(Action::Call(Call::LookUp)) } else { Err(Wake::at(due)) }
    }

    /// `wait`, with a look-up on the side that is first due at `first`.
    pub(super) fn looking_up(&self, first: Timestamp, wait: Next) -> Next {
        match self.side_look_up(first) {
            Ok(look_up) => Next::Do(look_up),
            Err(wake) => wait.wake_by(wake),
        }
    }

    /// Keeps looking for the VM of a create that got no answer, until a look-up after the settling time finds none.
    pub(super) fn settle(&self, looked_at: Timestamp) -> Option<Next> {
        let until = after(self.memory.create_lost_at?, self.settings.create_settling);
        let next_look = after(looked_at, Duration::from_secs(2)).min(until);
        (looked_at < until).then(|| match self.now >= next_look {
            true => self.call(Call::LookUp, &[]),
            false => Next::Wait(Reason::Settling(until), Wake::at(next_look)),
        })
    }
}
