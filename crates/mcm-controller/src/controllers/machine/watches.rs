//! Which Machines are reconciled after which change.

use std::{sync::Arc, time::Duration};

use mcm_api::{Machine, Metadata, keys::finalizer};
use mcm_core::{kit::Observed, model::ownership, view::Node};

use super::MachineController;
use crate::{
    cluster::{Change, GATHER, WorkloadChange, index},
    runtime::{Controller, TEN_MINUTES},
};

/// How long a Machine that waits on its pool lets changes gather, so that an outage is judged as one.
const GATHER_POOL: Duration = Duration::from_millis(200);

impl MachineController {
    pub(super) fn watch(self: &Arc<Self>) -> Controller<'_, Self> {
        Controller::new(self, &self.queue)
            .watches(&self.caches.machines, Self::machine_changed)
            .watches(&self.caches.nodes, Self::node_changed)
            .watches(&self.caches.classes, |it, change| it.enqueue_all((index::CLASS, change.name())))
            .watches(&self.caches.secrets, |it, change| it.secret_changed(change.name()))
            .watches(&self.classes.releasing_classes, |it, class| it.enqueue_all((index::CLASS, class)))
            .watches(&self.classes.releasing_secrets, |it, secret| it.secret_changed(secret))
            .watches(&self.caches.sets, |it, change| it.enqueue_waiting_on_owner(change.is_edit()))
            .watches(&self.caches.deployments, |it, change| {
                it.enqueue_waiting_on_owner(
                    change.touches(|deployment| (deployment.spec.replicas, deployment.spec.paused)),
                );
            })
            .watches(&*self.pod_watches, Self::workload_changed)
            .watches(&*self.taint_errors, |it, node| it.enqueue_all((index::NODE, node)))
            .watches(&*self.connectivity, |it, ()| {
                it.caches.machines.names().iter().for_each(|name| it.queue.enqueue(name))
            })
            .resync(&self.runtime, TEN_MINUTES, |it| it.caches.machines.names())
    }

    fn enqueue_all(&self, term: (&'static str, &str)) {
        self.caches.machines.with(term).iter().for_each(|machine| self.queue.enqueue(machine.name()));
    }

    fn enqueue_waiting(&self, is_concerned: impl Fn(&Observed<Machine>) -> bool) {
        for name in self.state.waiting_on_pool.lock().iter() {
            if self.caches.machines.get(name).is_some_and(|machine| is_concerned(&machine)) {
                self.queue.enqueue_after(name, GATHER_POOL);
            }
        }
    }

    /// A repair may be waiting for a set to be whole.
    fn enqueue_waiting_on_owner(&self, has_changed: bool) {
        if has_changed {
            self.enqueue_waiting(|machine| machine.controller().is_some());
        }
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        self.queue.enqueue(change.name());
        // All that a repair reads of the other Machines of its pool.
        if change.is_edit()
            || change.touches(|it| (it.phase(), &it.status.current_status.preserve_expiry_time, &it.status.conditions))
        {
            self.enqueue_waiting(|other| change.versions().any(|machine| self.caches.are_in_one_pool(machine, other)));
        }
        if change
            .touches(|it| (it.node_name(), it.provider_id(), it.is_deleting() && it.has_finalizer(finalizer::MANAGER)))
        {
            let namesakes = change.versions().flat_map(|machine| ownership::namesakes(machine, &*self.caches));
            namesakes.for_each(|other| self.queue.enqueue(other.name()));
        }
    }

    fn node_changed(&self, change: &Change<Node>) {
        self.enqueue_all((index::NODE, change.name()));
        // It may have registered under another name than its Machine expects.
        if let Some(node) = change.new.as_ref().filter(|_| change.touches(|node| &node.spec.provider_id)) {
            self.enqueue_all((index::VM, &ownership::vm_key(&node.spec.provider_id)));
        }
    }

    fn secret_changed(&self, name: &str) {
        let classes = self.caches.classes.with((index::SECRET, name));
        classes.iter().for_each(|class| self.enqueue_all((index::CLASS, class.name())));
    }

    fn workload_changed(&self, change: &WorkloadChange) {
        for machine in self.caches.machines.with((index::NODE, &change.node)) {
            match change.is_routine {
                true => self.queue.enqueue_after(machine.name(), GATHER),
                false => self.queue.enqueue_urgent(machine.name()),
            }
        }
    }
}
