//! The decisions about one Machine, in the types of release 0.1.0. New code uses [`crate::lifecycle`].

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::{Machine, MachineStatus, NodeCondition};

pub use crate::lifecycle::{
    Call, CapacityChange, Finding, Memory, Pool, Setback, Source, Trouble, TroubleKind, Vm, Watch, node_name,
};
use crate::{
    Notice,
    class::Usability,
    drain::Request,
    lifecycle::{self, RetryKey, Snapshot},
    settings::Settings,
    sight::Sight,
    time::Wake,
    view::{Attachment, Node, Pod},
};

/// The fields of a [`Snapshot`] that 0.1.0 had.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "as in Snapshot")]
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

impl<'a> Seen<'a> {
    fn snapshot(&self) -> Snapshot<'a> {
        Snapshot {
            virtual_capacity: self.virtual_capacity,
            named_node: self.named_node,
            same_vm: self.same_vm,
            pool: self.pool,
            watch: self.watch,
            drains_take_turns: self.drains_take_turns,
            taint_trouble: self.taint_trouble,
            fresh: self.fresh,
            has_released_actions_only: true,
            ..Snapshot::new(self.machine, self.class, self.memory, self.sight, self.settings, self.now)
        }
    }
}

/// As [`lifecycle::Step`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "as in lifecycle::Step")]
pub enum Step {
    Do(Action),
    Rest(Wake),
}

/// The variants of [`lifecycle::Action`] that 0.1.0 had.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "as in lifecycle::Action")]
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
#[expect(missing_docs, reason = "as in RetryKey")]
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
    let action = match lifecycle::decide(&seen.snapshot()) {
        lifecycle::Step::Rest(wake) => return Step::Rest(wake),
        lifecycle::Step::Do(action) => action,
    };
    Step::Do(match action {
        New::Reread(source) => Action::Reread(source),
        New::Watch => Action::Watch,
        New::Update(machine) | New::Release(machine, _) => Action::Update(machine),
        New::Open => Action::Open,
        New::Report(status, notice) => Action::Report(status, notice),
        New::DeleteMachine => Action::DeleteMachine,
        New::Call(call) => Action::Call(call),
        New::RemoveToken { id, may_be_shared } => Action::RemoveToken { id, may_be_shared },
        New::UpdateNode(node) => Action::UpdateNode(node),
        New::SetCapacity(change) => Action::SetCapacity(change),
        New::SetNodeCondition(condition) => Action::SetNodeCondition(condition),
        New::Drain(requests) => Action::Drain(requests),
        New::Free(pods, attachments) => Action::Free(pods, attachments),
        New::DeleteNode => Action::DeleteNode,
        New::ReadLease | New::ExtendToken { .. } => unreachable!("the snapshot rules these out"),
    })
}

/// As [`lifecycle::opened`].
pub fn opened(seen: &Seen, new_token_id: &str) -> Machine {
    lifecycle::opened(&seen.snapshot(), new_token_id)
}

/// As [`lifecycle::token_expiry`].
pub fn token_expiry(seen: &Seen) -> Timestamp {
    lifecycle::token_expiry(&seen.snapshot())
}

/// As [`lifecycle::needs_watch`].
pub fn needs_watch(seen: &Seen) -> bool {
    lifecycle::needs_watch(&seen.snapshot())
}

/// As [`lifecycle::is_paced`].
pub fn is_paced(seen: &Seen) -> bool {
    lifecycle::is_paced(&seen.snapshot())
}
