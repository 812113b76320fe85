//! Which Machines are reconciled after which change.

use std::{sync::Arc, time::Duration};

use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, Phase, keys::finalizer};
use mcm_core::{kit::Observed, model::ownership, view::Node};

use super::{MachineController, repairs::sets_of};
use crate::{
    cluster::{Caches, Change, GATHER, WorkloadChange, index},
    runtime::{Controller, TEN_MINUTES},
};

/// How long a Machine that waits on its pool lets changes gather, so that an outage is judged as one.
const GATHER_POOL: Duration = Duration::from_millis(200);

/// The Machines of one set and stage share their turns in the queue. So a thousand that cannot be created delay neither
/// another pool, nor a deletion or a dead Node in their own.
pub(crate) fn flows(caches: &Arc<Caches>) -> impl Fn(&str) -> String + Send + Sync + 'static {
    let caches = Arc::clone(caches);
    move |name| {
        let Some(machine) = caches.machines.parsed(name) else { return String::new() };
        let stage = match machine.phase() {
            _ if machine.is_deleting() => "deleting/",
            Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending => "joining/",
            _ => "joined/",
        };
        [stage, machine.controller().map_or(&machine.spec.class.name, |set| &set.name)].concat()
    }
}

impl MachineController {
    pub(super) fn watch(self: &Arc<Self>) -> Controller<'_, Self> {
        Controller::new(self, &self.queue)
            .watches(&self.caches.machines, Self::machine_changed)
            .watches(&self.caches.nodes, Self::node_changed)
            .watches(&self.caches.classes, |it, change| {
                if change.touches(|class| class.metadata.generation) {
                    it.classes.exhaustion.lock().forget(change.name());
                }
                it.class_changed(change.name());
            })
            .watches(&self.caches.secrets, |it, change| it.secret_changed(change.name()))
            .watches(&self.classes.releasing_classes, |it, class| it.enqueue_all((index::CLASS, class)))
            .watches(&self.classes.releasing_secrets, |it, secret| it.secret_changed(secret))
            .watches(&self.caches.sets, Self::set_changed)
            .watches(&self.caches.deployments, Self::deployment_changed)
            .watches(&self.caches.policies, |it, change| {
                if change.is_edit() {
                    it.enqueue_for_pool(it.state.repairs.lock().all_firsts());
                    it.enqueue_drains();
                }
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

    pub(super) fn enqueue_for_pool(&self, names: impl IntoIterator<Item = String>) {
        names.into_iter().for_each(|name| self.queue.enqueue_after(&name, GATHER_POOL));
    }

    /// A set may have joined or left a pool, or a repair may be waiting for it to be whole.
    fn set_changed(&self, change: &Change<MachineSet>) {
        let has_moved = change.touches(|set| (set.id(), set.controller()));
        for set in change.versions().filter(|_| has_moved || change.is_edit()) {
            let sets = set.controller().map(|deployment| sets_of(&deployment.uid, &self.caches)).unwrap_or_default();
            let (repairs, sets) = (self.state.repairs.lock(), [sets, vec![set.id().into()]].concat());
            self.enqueue_for_pool(if has_moved { repairs.all_waiting(&sets) } else { repairs.firsts(&sets) });
        }
    }

    /// Their rules may have changed.
    fn enqueue_drains(&self) {
        for node in self.pod_watches.nodes() {
            self.enqueue_all((index::NODE, &node));
        }
    }

    /// The VM of this Machine is gone. One of its pool that the cloud had no room for tries again at once.
    pub(super) fn offer_capacity(&self, gone: &Machine) {
        let Some(deployment) = self.caches.set_of(gone).and_then(|set| set.controller().cloned()) else { return };
        let machines = self.caches.machines_of(sets_of(&deployment.uid, &self.caches).iter().map(String::as_str));
        let mut waiting =
            machines.iter().filter_map(Observed::parsed).filter(|it| *it.phase() == Phase::CrashLoopBackOff);
        let retries = |machine: &&Arc<Machine>| {
            self.with_state(machine, |state| state.retry_exhausted(self.runtime.now())) == Some(true)
        };
        waiting.find(retries).into_iter().for_each(|machine| self.queue.enqueue(machine.name()));
    }

    fn deployment_changed(&self, change: &Change<MachineDeployment>) {
        if change.old.is_some() && change.touches(|it| &it.metadata.labels) {
            self.enqueue_drains();
        }
        if change.touches(|it| (it.spec.replicas, it.spec.paused, &it.metadata.labels)) {
            let sets: Vec<_> =
                change.versions().flat_map(|deployment| sets_of(deployment.id(), &self.caches)).collect();
            self.enqueue_for_pool(self.state.repairs.lock().firsts(&sets));
        }
    }

    fn class_changed(&self, name: &str) {
        self.cloud.scheduler.retry_now(name);
        self.enqueue_all((index::CLASS, name));
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        self.queue.enqueue(change.name());
        let concerned =
            self.state.repairs.lock().apply(change, &self.caches, &self.config.settings, self.runtime.now());
        self.enqueue_for_pool(concerned);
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
        classes.iter().for_each(|class| self.class_changed(class.name()));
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
