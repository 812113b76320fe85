//! What each Machine is to the autoscaler, and how the autoscaler names it.

use std::sync::Arc;

use mcm_api::{
    Machine, Metadata, Phase,
    keys::label::{MACHINE_NAME, UPDATE_RESULT},
    same_vm,
};

use crate::{
    kit::Observed,
    model::{
        creation::{is_joining, is_new},
        membership::{PoolState, SetState},
        ownership::{Index, Links, NodeLink, vm_key},
        preserve, removal, selector,
    },
    view::Node,
};

/// Begins the ID of an instance that has no Node.
const SCHEME: &str = "machine://";

pub(super) fn instance_id(group: &str, machine: &str) -> String {
    format!("{SCHEME}{group}/{machine}")
}

/// A Node as the autoscaler names it. For an instance that has none, both parts are the instance's ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeId {
    pub(super) name: String,
    provider_id: String,
}

impl NodeId {
    /// The provider ID may be empty.
    pub fn new(name: String, provider_id: String) -> Self {
        Self { name, provider_id }
    }

    /// The deployment that listed it, if it stands for an instance without a Node.
    pub fn listed_by(&self) -> Option<&str> {
        Some(self.instance()?.0)
    }

    /// The Machine whose Node it is.
    pub fn machine(&self, index: &impl Index) -> Option<Arc<Machine>> {
        let node = self.node(index)?;
        let on_vm =
            Some(&node.spec.provider_id).filter(|id| !id.is_empty()).map(|id| index.machines_on_vm(&vm_key(id)));
        let candidates = index.machines_of_node(&self.name).into_iter().chain(on_vm.into_iter().flatten());
        candidates.map(|machine| machine.or_empty()).find(|machine| link(machine, index).name() == Some(&self.name))
    }

    /// The names of the deployment and the Machine.
    pub(super) fn instance(&self) -> Option<(&str, &str)> {
        self.provider_id.strip_prefix(SCHEME)?.split_once('/')
    }

    /// A later VM may have registered under the same name.
    pub(super) fn node(&self, index: &impl Index) -> Option<Arc<Node>> {
        let node = index.node(&self.name).as_ref().map(Observed::or_empty)?;
        let ids = [&self.provider_id, &node.spec.provider_id];
        (ids[0] == ids[1] || ids.iter().any(|id| id.is_empty())).then_some(node)
    }
}

/// A Machine's Node.
#[derive(Clone, Debug)]
pub(super) enum Link {
    None,
    Own(Arc<Node>),
    /// It does not parse. This is its name.
    Unreadable(String),
    /// The Node or the VM that the Machine names is another's.
    Disputed,
}

impl Link {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Own(node) => Some(node.name()),
            Self::Unreadable(name) => Some(name),
            Self::None | Self::Disputed => None,
        }
    }

    pub fn node(&self) -> Option<&Node> {
        if let Self::Own(node) = self { Some(node) } else { None }
    }
}

fn link(machine: &Machine, index: &impl Index) -> Link {
    let links = Links::resolve(machine, None, index, &same_vm);
    match links.node {
        _ if links.vm_owner.is_some() => Link::Disputed,
        NodeLink::Missing => Link::None,
        NodeLink::Own(node) => Link::Own(node),
        // A provider may compare IDs in its own way. The label is its controller's verdict.
        NodeLink::Foreign(node) if node.label(MACHINE_NAME) == Some(machine.name()) && !is_joining(machine) => {
            Link::Own(node)
        }
        NodeLink::Foreign(_) => Link::Disputed,
        NodeLink::Unreadable { name, .. } => Link::Unreadable(name),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is new and has no Node, so it has no pods.
    Waiting,
    /// It has a Node, or has had one.
    Joined,
    /// It holds a place in the pool, and its set would give up another in its stead. This is why.
    Kept(&'static str),
    /// It is going, and no longer counts toward `replicas`.
    Leaving,
}

#[derive(Clone, Debug)]
pub(super) struct Member<'a> {
    pub machine: &'a Arc<Machine>,
    pub link: Link,
    pub state: State,
}

impl<'a> Member<'a> {
    /// The Machines of a set. `is_named` tells whether the deployment has one down for removal.
    pub fn all_of(
        set: &SetState<'a>,
        pool: &PoolState,
        is_named: impl Fn(&str) -> bool,
        index: &impl Index,
    ) -> Vec<Self> {
        let selector = selector::parse(&set.set.spec.selector).unwrap_or_default();
        let member = |machine: &'a Arc<Machine>| {
            let link = link(machine, index);
            let state = if machine.is_deleting() || is_named(machine.name()) || removal::marked_at(machine).is_some() {
                State::Leaving
            } else if pool.errors.of(&**machine).is_some() || matches!(link, Link::Unreadable(_)) {
                State::Kept("or its Node cannot be read")
            } else if preserve::is_preserved(machine, pool.now) {
                State::Kept("is preserved")
            } else if *machine.phase() == Phase::Failed {
                State::Leaving
            } else if machine.label(UPDATE_RESULT).is_some() || !selector::selects(&selector, &**machine) {
                State::Kept("is moving out of its set")
            } else if is_new(machine) && matches!(link, Link::None) {
                State::Waiting
            } else {
                State::Joined
            };
            Self { machine, link, state }
        };
        set.machines.iter().map(member).collect()
    }

    pub fn holds_place(&self) -> bool {
        matches!(self.state, State::Joined | State::Kept(_))
    }
}
