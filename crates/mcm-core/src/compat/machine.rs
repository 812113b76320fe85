//! The decisions about one Machine, in the types of release 0.1.0. New code uses [`crate::lifecycle`].

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::{Machine, MachineStatus, NodeCondition};

use super::{
    Notice,
    sight::Sight,
    time::Wake,
    unreadable::{observed, problem},
};
use crate::{
    class::Usability,
    drain::Request,
    kit::{Decision, ParseErrors},
    lifecycle::{self, RetryKey, Snapshot},
    model::{
        ownership::{self, Links},
        pool_health::{PoolHealth, Tally},
    },
    settings::Settings,
    view::{Attachment, Node, Pod},
};

pub use crate::{
    kit::ErrorKind as TroubleKind,
    lifecycle::{Call, CapacityChange, LiveRead as Source, VmStatus as Finding, Watch},
    model::ownership::Vm,
};

#[deprecated = "use lifecycle::LocalState"]
pub type Memory = lifecycle::LocalState;
#[deprecated = "use kit::OperationError"]
pub type Trouble = crate::kit::OperationError;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Setback {
    pub trouble: Trouble,
    pub since: Timestamp,
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub machines: Vec<Arc<Machine>>,
    pub is_short: bool,
}

pub fn node_name<'a>(machine: &'a Machine, memory: &'a Memory) -> Option<&'a str> {
    ownership::node_name(machine, memory.vm())
}

/// The fields of a [`Snapshot`] that 0.1.0 had.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub machine: &'a Machine,
    pub class: &'a Usability,
    pub virtual_capacity: Option<&'a BTreeMap<String, Quantity>>,
    pub named_node: Option<&'a Node>,
    pub same_vm: &'a dyn Fn(&str, &str) -> bool,
    pub pool: &'a dyn Fn() -> Pool,
    pub watch: &'a Watch,
    pub drains_take_turns: bool,
    pub taint_trouble: Option<&'a str>,
    pub sight: &'a Sight,
    pub memory: &'a Memory,
    pub fresh: &'a [Source],
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Seen<'_> {
    fn with_snapshot<T>(&self, decide: impl FnOnce(&Snapshot) -> T) -> T {
        let node = self.named_node.map(|node| observed(&Arc::new(node.clone())));
        let links = Links::judge(self.machine, self.memory.vm(), node, &[], self.same_vm);
        let mut errors = ParseErrors::default();
        if let Watch::On(workload) = self.watch {
            workload.pods.iter().for_each(|pod| drop(errors.note(&observed(pod))));
            workload.budgets.iter().for_each(|budget| drop(errors.note(&observed(budget))));
        }
        let snapshot = Snapshot {
            virtual_capacity: self.virtual_capacity,
            errors: &errors,
            watch: self.watch,
            drains_take_turns: self.drains_take_turns,
            taint_error: self.taint_trouble,
            live_reads: self.fresh,
            has_released_actions_only: true,
            ..Snapshot::new(self.machine, &links, self.class, self.memory, self.sight, self.settings, self.now)
        };
        let Pool { machines, is_short } =
            if lifecycle::needs_pool(&snapshot) { (self.pool)() } else { Pool::default() };
        let mut tally = Tally::default();
        machines.iter().for_each(|machine| tally.add(machine, problem(&**machine).is_some(), self.settings));
        let mut pool = PoolHealth::new(&[&tally], self.settings, self.now);
        pool.lacking = is_short.into();
        decide(&Snapshot { pool: Some(&pool), ..snapshot })
    }
}

/// As [`Decision`].
#[derive(Clone, Debug)]
pub enum Step {
    Do(Action),
    Rest(Wake),
}

/// The variants of [`lifecycle::Action`] that 0.1.0 had.
#[derive(Clone, Debug)]
pub enum Action {
    Reread(Source),
    Watch,
    Update(Box<Machine>),
    Open,
    Report(Box<MachineStatus>, Option<Notice>),
    DeleteMachine,
    Call(Call),
    RemoveToken { id: String, may_be_shared: bool },
    UpdateNode(Box<Node>),
    SetCapacity(CapacityChange),
    SetNodeCondition(Box<NodeCondition>),
    Drain(Vec<Request>),
    Free(Vec<Arc<Pod>>, Vec<Arc<Attachment>>),
    DeleteNode,
}

impl Action {
    /// The kind of work, by which failures are counted. What only starts background work has none.
    pub fn chore(&self) -> Option<Chore> {
        Some(match self {
            Self::Watch | Self::Drain(_) | Self::Call(_) => return None,
            Self::Reread(_) => Chore::Read,
            Self::Update(_) | Self::Open | Self::DeleteMachine => Chore::Machine,
            Self::Report(..) => Chore::Status,
            Self::RemoveToken { .. } => Chore::Token,
            Self::UpdateNode(_) | Self::DeleteNode => Chore::Node,
            Self::SetCapacity(_) | Self::SetNodeCondition(_) => Chore::NodeStatus,
            Self::Free(..) => Chore::CleanUp,
        })
    }
}

/// The variants of [`RetryKey`] that 0.1.0 had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    Provider(Call),
    Read,
    Machine,
    Status,
    Node,
    NodeStatus,
    Token,
    CleanUp,
}

impl Chore {
    /// Completes "Cannot ...".
    pub fn task(self) -> &'static str {
        RetryKey::from(self).task()
    }
}

impl From<Chore> for RetryKey {
    fn from(chore: Chore) -> Self {
        match chore {
            Chore::Provider(call) => Self::Provider(call),
            Chore::Read => Self::Read,
            Chore::Machine => Self::Machine,
            Chore::Status => Self::Status,
            Chore::Node => Self::Node,
            Chore::NodeStatus => Self::NodeStatus,
            Chore::Token => Self::Token,
            Chore::CleanUp => Self::CleanUp,
        }
    }
}

/// As [`lifecycle::decide`]. It reads no Lease and extends no token.
pub fn decide(seen: &Seen) -> Step {
    use lifecycle::Action as New;
    let decision = match problem(seen.machine) {
        Some(error) => lifecycle::report_unreadable(error, seen.memory, seen.now),
        None => seen.with_snapshot(lifecycle::decide),
    };
    let (action, mut events) = match decision {
        Decision::Idle(requeue) => return Step::Rest(requeue),
        Decision::Act { action, events } => (action, events),
    };
    Step::Do(match action {
        New::LiveRead(source) => Action::Reread(source),
        New::Watch => Action::Watch,
        New::Update(machine) => Action::Update(machine),
        New::Open => Action::Open,
        New::Report(status) => Action::Report(status, events.pop()),
        New::DeleteMachine => Action::DeleteMachine,
        New::Call(call) => Action::Call(call),
        New::RemoveToken { id, may_be_shared } => Action::RemoveToken { id, may_be_shared },
        New::UpdateNode(node) => Action::UpdateNode(node),
        New::SetCapacity(change) => Action::SetCapacity(change),
        New::SetNodeCondition(condition) => Action::SetNodeCondition(condition),
        New::Drain(requests) => Action::Drain(requests),
        New::Free(pods, attachments) => Action::Free(pods, attachments),
        New::DeleteNode => Action::DeleteNode,
        New::ReadLease | New::Schedule(_) | New::ExtendToken { .. } | New::ReadNamespaces(_) | New::Surge(..) => {
            unreachable!("the snapshot rules these out")
        }
    })
}

/// As [`lifecycle::opened`].
pub fn opened(seen: &Seen, new_token_id: &str) -> Machine {
    seen.with_snapshot(|snapshot| lifecycle::opened(snapshot, new_token_id))
}

/// As [`lifecycle::token_expiry`].
pub fn token_expiry(seen: &Seen) -> Timestamp {
    seen.with_snapshot(lifecycle::token_expiry)
}

/// As [`lifecycle::needs_watch`].
pub fn needs_watch(seen: &Seen) -> bool {
    seen.with_snapshot(lifecycle::needs_watch)
}

/// As [`lifecycle::is_paced`].
pub fn is_paced(seen: &Seen) -> bool {
    seen.with_snapshot(lifecycle::is_paced)
}
