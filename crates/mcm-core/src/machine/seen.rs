//! Everything that a decision about one Machine may look at.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use mcm_api::{
    ConditionStatus, GoDuration, Machine, Metadata, NodeCondition, keys::annotation::EFFECTIVE_CREATION_TIMEOUT,
};

use super::{Action, Call, Chore, Finding, Memory, Next, Reason, Setback, Trouble};
use crate::{
    class::{ClassProblem, Usability},
    drain::Workload,
    settings::Settings,
    sight::Sight,
    time::{Wake, after, whole},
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
pub struct Seen<'a> {
    /// The Machine.
    pub machine: &'a Machine,
    /// What its class is good for.
    pub class: &'a Usability,
    /// The class's `virtualCapacity`, if the class can be read.
    pub virtual_capacity: Option<&'a BTreeMap<String, Quantity>>,
    /// The Node of the name that [`node_name`] gives. It may be another VM's.
    pub named_node: Option<&'a Node>,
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
}

/// The name of the Machine's Node, as far as it is known.
pub fn node_name<'a>(machine: &'a Machine, memory: &'a Memory) -> Option<&'a str> {
    machine.node_name().or(memory.vm().map(|vm| vm.node_name.as_str()))
}

impl<'a> Seen<'a> {
    /// The Node, if it is this Machine's.
    pub(super) fn node(&self) -> Option<&'a Node> {
        let own_id = self.machine.provider_id().or(self.memory.vm().map(|vm| vm.provider_id.as_str()));
        let is_own = |id: &str| id.is_empty() || own_id.is_some_and(|own| (self.same_vm)(own, id));
        self.named_node.filter(|node| is_own(&node.spec.provider_id))
    }

    /// The Node that has the name of this Machine's, and is another VM's.
    pub(super) fn foreign_node(&self) -> Option<&'a Node> {
        self.named_node.filter(|_| self.node().is_none())
    }

    pub(super) fn creation_timeout(&self) -> Duration {
        let annotated = self.machine.annotation(EFFECTIVE_CREATION_TIMEOUT).map(GoDuration::from);
        let own = [annotated.as_ref(), self.machine.spec.creation_timeout.as_ref()];
        own.into_iter().flatten().find_map(|timeout| timeout.get().ok()).unwrap_or(self.settings.creation_timeout)
    }

    pub(super) fn creation_deadline(&self) -> Timestamp {
        after(self.machine.created_at(), self.creation_timeout())
    }

    /// The chore's setback, while its retry is not due.
    pub(super) fn setback(&self, chore: Chore) -> Option<&'a Setback> {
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
        let chore = Chore::Provider(call);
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
        let chore = Chore::Provider(call);
        match self.memory.setbacks.get(&chore) {
            Some(setback) => Next::Wait(Reason::Setback(chore, setback.clone()), Wake::NEVER),
            None if self.now < after(since, QUIET) => Next::Stay(Wake::at(after(since, QUIET))),
            None => Next::Wait(Reason::Calling(call, since), Wake::NEVER),
        }
    }

    /// A look-up that the present wait does not depend on: due at `first`, and then every minute.
    pub(super) fn side_look_up(&self, first: Timestamp) -> Result<Action, Wake> {
        if self.memory.in_flight.is_some() || self.class_problem().is_some() {
            return Err(Wake::NEVER);
        }
        let due = match &self.memory.vm {
            Some((Finding::Unknowable, _)) => return Err(Wake::NEVER),
            Some((_, at)) if *at >= first => after(*at, Duration::from_mins(1)),
            _ => first,
        };
        let due = self.setback(Chore::Provider(Call::LookUp)).map_or(due, |setback| due.max(setback.retry_at));
        if due <= self.now { Ok(Action::Call(Call::LookUp)) } else { Err(Wake::at(due)) }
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
