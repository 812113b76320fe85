//! What a forecast is made from.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata,
    keys::{
        annotation::{PRE_DRAIN_HOOK_PREFIX, PRE_TERMINATE_HOOK_PREFIX},
        label::FORCE_DRAIN,
    },
};

use super::scalable::Scalable;
use crate::{
    drain::{self, Behavior, Cause, Namespaces, Rules, surge},
    text::is_true,
    view::{Name, Node, Pdb, Pod},
};

/// A node that would be drained.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    /// The node's name.
    pub node: String,
    /// Why its drain would not wait for budgets.
    pub exemption: Option<Exemption>,
    /// The hook annotations that would hold its Machine.
    pub hooks: Vec<String>,
}

/// Why a drain would not wait for budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// The Machine has the force label.
    Forced,
    /// The node has not been Ready for five minutes.
    DeadNode,
}

impl Subject {
    /// The drain that deleting the Machine would start.
    pub fn of_machine(machine: &Machine, node: &Node, now: Timestamp) -> Self {
        let is_forced = drain::is_forced(machine);
        let hooks =
            drain::hooks(machine, PRE_DRAIN_HOOK_PREFIX).chain(drain::hooks(machine, PRE_TERMINATE_HOOK_PREFIX));
        Self { hooks: hooks.filter(|_| !is_forced).cloned().collect(), ..Self::unhooked(node, is_forced, now) }
    }

    /// The drain for an in-place update or a preservation, which has its own force label and no hooks.
    pub fn keeping_vm(machine: &Machine, node: &Node, now: Timestamp) -> Self {
        Self::unhooked(node, is_true(machine.label(FORCE_DRAIN)), now)
    }

    fn unhooked(node: &Node, is_forced: bool, now: Timestamp) -> Self {
        let is_dead = drain::dead_at(node).is_some_and(|dead_at| dead_at <= now);
        let exemption = is_forced.then_some(Exemption::Forced).or(is_dead.then_some(Exemption::DeadNode));
        Self { node: node.name().to_owned(), exemption, hooks: Vec::new() }
    }
}

/// What was observed.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    /// The nodes that would all be drained, in any order.
    pub subjects: &'a [Subject],
    /// Their pods, and all others of the namespaces in which a budget selects one of them.
    pub pods: &'a [Arc<Pod>],
    /// The budgets.
    pub budgets: &'a [Arc<Pdb>],
    /// The scalable workloads of those namespaces.
    pub scalables: &'a [Scalable],
    /// The time.
    pub now: Timestamp,
}

/// What policies say of the drains, and what was read for that.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policies {
    /// By node.
    pub rules: BTreeMap<String, Rules>,
    /// Those that the rules [ask about](Rules::unread).
    pub namespaces: Namespaces,
    /// By pod, for those that [may get a replica](Self::may_surge).
    pub facts: BTreeMap<Name, surge::Facts>,
}

impl Policies {
    fn rules_for(&self, pod: &Pod) -> &Rules {
        self.rules.get(&pod.node).unwrap_or(Rules::NONE)
    }

    pub(super) fn behavior(&self, pod: &Pod) -> Behavior {
        self.rules_for(pod).of(pod, &self.namespaces).0
    }

    /// Whether it depends on the pod's Deployment if the drain adds a replica for it.
    pub fn may_surge(&self, pod: &Pod, budgets: &[Arc<Pdb>]) -> bool {
        let is_held = drain::diagnose(pod, budgets, None).is_some();
        self.rules_for(pod).surges && is_held && surge::obstacle(pod, budgets).is_none()
    }

    /// What holds the pod, once a surge is taken into account.
    pub(super) fn with_surge(&self, cause: Cause, pod: &Pod, budget: &Arc<Pdb>) -> Vec<Cause> {
        let Cause::NoEvictionsAllowed(name) = &cause else { return vec![cause] };
        if !self.rules_for(pod).surges {
            return vec![cause];
        }
        let of_workload = || self.facts.get(&Name::of(pod)).cloned().unwrap_or_default().obstacle(pod, budget);
        surge::causes(name, surge::obstacle(pod, std::slice::from_ref(budget)).map(Into::into).or_else(of_workload))
    }
}
