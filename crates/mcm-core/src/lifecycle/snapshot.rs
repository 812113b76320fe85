//! Everything that a decision about one Machine may look at.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use mcm_api::{ConditionStatus, Machine, Metadata, NodeCondition};

use super::{
    action::{Action, LiveRead, Next, Turn},
    local_state::{Call, LocalState, RetryKey, VmStatus},
    reason::{Obstacle, Reason, Remediation},
};
use crate::{
    class::{ClassProblem, Usability},
    drain::{Rules, Workload},
    kit::{Backoff, Connectivity, OperationError, ParseErrors, Requeue},
    model::{
        deadlines,
        health::{self, UnhealthyReason},
        interruption::{Notices, notice},
        ownership::{Links, NodeLink},
        pool_health::PoolHealth,
        update,
    },
    settings::Settings,
    time::{after, between, to_seconds},
    view::Node,
};

/// Most calls get their turn and return within this time, and are not worth a status write.
pub(super) const QUIET: Duration = Duration::from_secs(3);

/// How much is known of what runs on the Node.
#[derive(Clone, Debug)]
pub enum Watch {
    /// Nobody has asked for it.
    Off,
    /// The first answer has not come yet.
    Starting,
    /// It cannot be read.
    Failed(OperationError),
    /// It is known.
    On(Workload),
}

/// What was observed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// The Machine.
    pub machine: &'a Machine,
    /// What its class is good for.
    pub class: &'a Usability,
    /// The class's `virtualCapacity`, if the class can be read.
    pub virtual_capacity: Option<&'a BTreeMap<String, Quantity>>,
    /// The class to take in its place, if it has no capacity.
    pub fallback: Option<&'a str>,
    /// What is wrong with the list of such classes.
    pub fallback_problem: Option<&'a str>,
    /// The interruption notices that flags name.
    pub notices: &'a Notices,
    /// What its policies say of drains.
    pub rules: &'a Rules,
    /// Whether a policy could apply to its drain, so that it is worth suggesting one.
    pub may_have_policy: bool,
    /// Its Node, and whether its VM is its own.
    pub links: &'a Links,
    /// Its pool. The caller need count it only if [`needs_pool`](super::needs_pool) says so.
    pub pool: Option<&'a PoolHealth>,
    /// Which of the pods and budgets in `watch` do not parse.
    pub errors: &'a ParseErrors,
    /// What runs on its Node.
    pub watch: &'a Watch,
    /// Whether more Machines are being deleted than may start to drain at once.
    pub drains_take_turns: bool,
    /// Why taint eviction fails on its Node, if it does.
    pub taint_error: Option<&'a str>,
    /// When the clusters could be reached.
    pub connectivity: &'a Connectivity,
    /// What was learnt so far.
    pub state: &'a LocalState,
    /// What was read live in this reconcile.
    pub live_reads: &'a [LiveRead],
    /// Whether it is the Machine's turn with the provider.
    pub turn: Turn,
    /// The flags.
    pub settings: &'a Settings,
    /// The time.
    pub now: Timestamp,
    /// Whether the caller knows only the actions of release 0.1.0.
    pub(crate) has_released_actions_only: bool,
}

impl<'a> Snapshot<'a> {
    /// A Machine whose pool and pods are not known. The other fields are for the caller to set.
    pub fn new(
        machine: &'a Machine,
        links: &'a Links,
        class: &'a Usability,
        state: &'a LocalState,
        connectivity: &'a Connectivity,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        Self {
            machine,
            class,
            virtual_capacity: None,
            fallback: None,
            fallback_problem: None,
            notices: Notices::NONE,
            rules: Rules::NONE,
            may_have_policy: false,
            links,
            pool: None,
            errors: ParseErrors::NONE,
            watch: &Watch::Off,
            drains_take_turns: false,
            taint_error: None,
            connectivity,
            state,
            live_reads: &[],
            turn: Turn::Any,
            settings,
            now,
            has_released_actions_only: false,
        }
    }

    /// The Node, if it is this Machine's and can be read.
    pub(super) fn node(&self) -> Option<&'a Node> {
        self.links.own_node().map(AsRef::as_ref)
    }

    /// The Node that has the name of this Machine's, and is another VM's.
    pub(super) fn foreign_node(&self) -> Option<&'a Node> {
        if let NodeLink::Foreign(node) = &self.links.node { Some(node) } else { None }
    }

    /// The wait for a Node that may be this Machine's, and cannot be read. Nothing is concluded from such a Node.
    pub(super) fn await_readable_node(&self) -> Option<Next> {
        let NodeLink::Unreadable { error, .. } = &self.links.node else { return None };
        Some(Next::Wait(Reason::UnreadableNode(error.clone()), Requeue::NEVER))
    }

    pub(super) fn unhealthy_reason(&self) -> Option<UnhealthyReason> {
        health::unhealthy_reason(self.machine, &self.links.node, self.settings)
    }

    /// What keeps the Machine from its first entry to Running.
    pub(super) fn join_obstacle(&self) -> Option<Obstacle> {
        if self.connectivity.lost_at().is_some() {
            return Some(Obstacle::Node(UnhealthyReason::Missing));
        }
        let mut taints = self.node().into_iter().flat_map(|node| &node.spec.taints);
        let taint = taints.find(|taint| self.settings.startup_taints.contains(&taint.key));
        let notice = || self.notices.on(self.node()?, self.machine).map(Obstacle::Notice);
        self.unhealthy_reason()
            .map(Obstacle::Node)
            .or(taint.map(|taint| Obstacle::Taint(taint.key.clone())))
            .or_else(notice)
    }

    pub(super) fn is_draining_for_update(&self) -> bool {
        self.node().is_some_and(|node| update::draining_since(self.machine, &node.status.conditions).is_some())
    }

    pub(super) fn creation_deadline(&self) -> Timestamp {
        let stored = deadlines::creation(self.machine, self.connectivity, self.settings);
        after(stored, self.state.time_queued(self.machine, self.now))
    }

    /// What becomes of a Machine that is unhealthy since `since`, if nothing holds it.
    pub(super) fn remediation(&self, since: Timestamp) -> Remediation {
        deadlines::health(self.machine, since, self.connectivity, self.settings)
            .map_or(Remediation::Never, Remediation::FailsAt)
    }

    /// Whether the step is not waiting for its retry. A step that must hold up no other is taken only then.
    pub(super) fn is_due(&self, next: &Next) -> bool {
        let Next::Do(action) = next else { return true };
        action.retry_key().is_none_or(|key| self.backoff(key).is_none())
    }

    /// The backoff of this work, while its retry is not due.
    pub(super) fn backoff(&self, key: RetryKey) -> Option<&'a Backoff> {
        self.state.retries.pending(&key, self.now)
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
        let now = Some(Time(to_seconds(self.now)));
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
    pub(super) fn live_read(&self, reads: &[LiveRead]) -> Option<Next> {
        reads.iter().find(|read| !self.live_reads.contains(read)).map(|stale| Next::Do(Action::LiveRead(*stale)))
    }

    /// Makes a provider call once `reads` have been made, or says why it cannot be made now.
    pub(super) fn call(&self, call: Call, reads: &[LiveRead]) -> Next {
        let key = RetryKey::Provider(call);
        if let Some((call, since)) = self.state.in_flight {
            self.await_call(call, since)
        } else if let Some(problem) = self.class_problem() {
            Next::Wait(Reason::Class(problem.clone()), Requeue::NEVER)
        } else if let Some(backoff) = self.backoff(key) {
            Next::Wait(Reason::Backoff(key, backoff.clone()), Requeue::at(backoff.retry_at))
        } else if call == Call::LookUp && self.now < self.next_look_up() {
            Next::Stay(Requeue::at(self.next_look_up()))
        } else {
            // The turn comes first, so that what is read is still fresh when the call is made.
            self.await_turn(call).or_else(|| self.live_read(reads)).unwrap_or(Next::Do(Action::Call(call)))
        }
    }

    /// When the provider allows the next look-up.
    fn next_look_up(&self) -> Timestamp {
        self.state.looked_up_at.map_or(Timestamp::MIN, |last| after(last, self.state.capabilities.look_up_interval))
    }

    /// What must happen before the call may be made, if anything.
    pub(super) fn await_turn(&self, call: Call) -> Option<Next> {
        let queued = match (self.turn, &self.state.queued) {
            (Turn::Any, _) => return None,
            (Turn::Granted(granted), _) if granted == call || (granted, call) == (Call::Create, Call::LookUp) => {
                return None;
            }
            (Turn::Waiting(waiting), Some(queued)) if waiting == call => queued,
            _ => return Some(Next::Do(Action::Schedule(call))),
        };
        if self.now < after(queued.since, QUIET) {
            return Some(Next::Stay(Requeue::at(after(queued.since, QUIET))));
        }
        let key = RetryKey::Provider(call);
        let of_class = queued.class_failure.as_ref().filter(|_| !self.machine.is_deleting());
        let failure = self.state.retries.get(&key).or(of_class).map(|it| Box::new(Reason::Backoff(key, it.clone())));
        Some(Next::Wait(Reason::Queued { call, since: queued.since, failure }, Requeue::NEVER))
    }

    pub(super) fn await_call(&self, call: Call, since: Timestamp) -> Next {
        let key = RetryKey::Provider(call);
        match self.state.retries.get(&key).filter(|_| self.state.progress.is_none()) {
            Some(backoff) => Next::Wait(Reason::Backoff(key, backoff.clone()), Requeue::NEVER),
            None if self.now < after(since, QUIET) => Next::Stay(Requeue::at(after(since, QUIET))),
            None => Next::Wait(Reason::Calling(call, since), Requeue::NEVER),
        }
    }

    /// The time between two look-ups on the side. An interrupted VM ends within minutes, or has if its Node is silent.
    fn look_up_pause(&self) -> Duration {
        let is_recent = self.machine.deleted_at().is_some_and(|at| self.now < after(at, Duration::from_mins(5)));
        let is_ending = notice(self.machine).is_some() && (is_recent || !self.node().is_some_and(Node::is_ready));
        Duration::from_secs(if is_ending { 5 } else { 60 })
    }

    /// A look-up that the present wait does not depend on: due at `first`, and then again and again.
    fn side_look_up(&self, first: Timestamp) -> Result<Action, Requeue> {
        if self.state.is_calling() || matches!(self.turn, Turn::Waiting(_)) || self.class_problem().is_some() {
            return Err(Requeue::NEVER);
        }
        let due = match &self.state.vm {
            Some((VmStatus::Unknowable, _)) => return Err(Requeue::NEVER),
            Some((_, at)) if *at >= first => after(*at, self.look_up_pause()),
            _ => first,
        };
        let due = self.backoff(RetryKey::Provider(Call::LookUp)).map_or(due, |backoff| due.max(backoff.retry_at));
        let due = due.max(self.next_look_up());
        match self.await_turn(Call::LookUp) {
            _ if self.now < due => Err(Requeue::at(due)),
            Some(Next::Do(schedule)) => Ok(schedule),
            _ => Ok(Action::Call(Call::LookUp)),
        }
    }

    /// `wait`, with a look-up on the side that is first due at `first`.
    pub(super) fn looking_up(&self, first: Timestamp, wait: Next) -> Next {
        match self.side_look_up(first) {
            Ok(look_up) => Next::Do(look_up),
            Err(requeue) => wait.requeue_by(requeue),
        }
    }

    /// Until when a create that got no answer may yet take effect.
    pub(super) fn settles_at(&self) -> Option<Timestamp> {
        Some(after(
            self.state.create_lost_at?,
            self.settings.create_settling.max(self.state.capabilities.settling_time),
        ))
    }

    /// Keeps looking for the VM of a create that got no answer, until a look-up after the settling time finds none.
    pub(super) fn settle(&self, looked_at: Timestamp) -> Option<Next> {
        let (lost_at, until) = self.state.create_lost_at.zip(self.settles_at())?;
        let pause = (between(lost_at, looked_at) / 2).clamp(Duration::from_secs(2), Duration::from_mins(1));
        let next_look = after(looked_at, pause).min(until).max(self.next_look_up());
        (looked_at < until).then(|| match self.now >= next_look {
            true => self.call(Call::LookUp, &[]),
            false => Next::Wait(Reason::Settling(until), Requeue::at(next_look)),
        })
    }
}
