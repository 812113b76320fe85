//! Finds in the caches the objects that bear on one Machine.

use std::sync::Arc;

use mcm_api::{Machine, Metadata, keys::label::SCALE_UP_DISABLED};
use mcm_core::{
    lifecycle::{NodeIndex, Pool},
    ownership::vm_key,
    view::Node,
};

use crate::{context::Context, fleet, index};

impl NodeIndex for Context {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name)
    }

    fn on_vm(&self, key: &str) -> Vec<Arc<Node>> {
        self.nodes.with((index::VM, key))
    }

    fn labelled(&self, machine: &str) -> Vec<Arc<Node>> {
        self.nodes.with((index::MACHINE, machine))
    }

    fn is_claimed(&self, node: &str) -> bool {
        self.machines.read().with((index::NODE, node)).next().is_some()
    }
}

/// The Machines that may name the same VM, this one included.
pub(crate) fn namesakes(context: &Context, machine: &Machine) -> Vec<Arc<Machine>> {
    let by_vm = machine.provider_id().map(|id| context.machines.with((index::VM, &vm_key(id))));
    let by_node = machine.node_name().map(|node| context.machines.with((index::NODE, node)));
    by_vm.into_iter().chain(by_node).flatten().collect()
}

pub(super) fn pool(context: &Context, machine: &Arc<Machine>) -> Pool {
    let machines =
        index::siblings(machine).map_or_else(|| vec![Arc::clone(machine)], |siblings| context.machines.with(siblings));
    let set = machine.controller().and_then(|owner| context.sets.get(&owner.name).filter(|set| set.id() == owner.uid));
    let is_short = set.is_some_and(|set| {
        let lacks = |machines: &[Arc<Machine>], wanted: i32| {
            usize::try_from(wanted).is_ok_and(|wanted| machines.iter().filter(|it| !it.is_deleting()).count() < wanted)
        };
        match set.label(SCALE_UP_DISABLED) {
            None => !set.is_deleting() && lacks(&context.machines.with((index::OWNER, set.id())), set.spec.replicas),
            // In an in-place update, the new set makes up for the losses of the old.
            Some(_) => fleet::deployment_of(context, &set).is_some_and(|deployment| {
                let sets = context.sets.with((index::OWNER, deployment.id()));
                let all: Vec<_> = sets.iter().flat_map(|set| context.machines.with((index::OWNER, set.id()))).collect();
                !deployment.spec.paused && lacks(&all, deployment.spec.replicas)
            }),
        }
    });
    Pool { machines, is_short }
}
