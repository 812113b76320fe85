//! Which pool is reconciled after which change. A pool's key is the kind and name of its deployment, or else of its set.

use std::{sync::Arc, time::Duration};

use mcm_api::{Machine, MachineClass, MachineDeployment, MachinePolicy, MachineSet, Metadata, OperationType, Phase};
use mcm_core::{model::membership::PoolObjects, view::Node};
use tokio::time::Instant;

use super::PoolController;
use super::keys::{deployment_key, deployment_name};
use crate::{
    cluster::{Change, index},
    runtime::{Controller, TEN_MINUTES},
};

const SET: &str = "MachineSet/";
/// For how long changes are gathered before a reconcile.
pub(super) const GATHER: Duration = Duration::from_millis(20);
/// Each repair waits for the one before it, so a pool takes it up sooner. Not at once: many VMs may vanish together.
const REPAIR_SPEED_UP: u32 = 8;

impl PoolController {
    pub(super) fn watch(self: &Arc<Self>) -> Controller<'_, Self> {
        Controller::new(self, &self.queue)
            .watches(&self.caches.deployments, Self::deployment_changed)
            .watches(&self.caches.policies, Self::policy_changed)
            .watches(&self.caches.sets, Self::set_changed)
            .watches(&self.caches.machines, Self::note_removal)
            .watches(&self.caches.machines, Self::machine_changed)
            .watches(&self.caches.nodes, Self::node_changed)
            .watches(&self.caches.classes, Self::class_changed)
            .watches(&*self.connectivity, |it, ()| it.deployment_keys().iter().for_each(|key| it.queue.enqueue(key)))
            .resync(&self.runtime, TEN_MINUTES, |it| {
                it.caches.sets.all().iter().map(|set| it.key_of(set)).chain(it.deployment_keys()).collect()
            })
    }

    /// The pool with this key, as the caches hold it.
    pub(super) fn find(&self, key: &str) -> Option<PoolObjects> {
        let caches = &self.caches;
        let Some(name) = deployment_name(key) else {
            let set = caches.sets.get(key.strip_prefix(SET)?).filter(|set| caches.deployment_of(set).is_none())?;
            return Some(caches.pool(None, &[set]));
        };
        let deployment = caches.deployments.get(name)?;
        let sets = caches.sets.with((index::OWNER, deployment.id()));
        Some(caches.pool(Some(deployment), &sets))
    }

    pub(super) fn key_of(&self, set: &impl Metadata) -> String {
        match self.caches.deployment_of(set) {
            Some(deployment) => deployment_key(deployment.name()),
            None => format!("{SET}{}", set.name()),
        }
    }

    fn deployment_keys(&self) -> Vec<String> {
        self.caches.deployments.names().iter().map(|name| deployment_key(name)).collect()
    }

    /// How long the pool still gathers changes.
    fn gathers_for(&self, key: &str) -> Duration {
        let until = self.tracked.lock().get(key).and_then(|tracked| tracked.gathers_until);
        until.map_or(Duration::ZERO, |until| until - Instant::now())
    }

    /// A user's edit is acted on at once. Other changes are gathered.
    fn enqueue(&self, key: &str, is_edit: bool) {
        if is_edit {
            return self.queue.enqueue(key);
        }
        self.queue.enqueue_after(key, GATHER + self.gathers_for(key));
    }

    fn key_for(&self, machine: &impl Metadata) -> Option<String> {
        Some(self.key_of(&self.caches.sets.get(&machine.controller()?.name)?))
    }

    fn enqueue_for(&self, machine: &impl Metadata) {
        if let Some(key) = self.key_for(machine) {
            self.enqueue(&key, false);
        }
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        change.versions().for_each(|machine| self.enqueue_for(machine));
        let needs_repair = |machine: &&Machine| {
            *machine.phase() == Phase::Failed && machine.status.last_operation.kind == OperationType::HealthCheck
        };
        let given_up = change.new.as_deref().filter(needs_repair).filter(|_| change.touches(Machine::phase));
        if let Some(key) = given_up.and_then(|machine| self.key_for(machine)) {
            self.queue.enqueue_after(&key, GATHER + self.gathers_for(&key) / REPAIR_SPEED_UP);
        }
        // Any set may adopt a Machine that has no controller.
        let is_free = change.versions().any(|machine| machine.controller().is_none());
        if is_free
            && (change.touches_readability()
                || change.touches(|it| (it.id(), &it.metadata.labels, it.controller(), it.is_deleting())))
        {
            self.caches.sets.all().iter().for_each(|set| self.enqueue(&self.key_of(set), false));
        }
    }

    fn deployment_changed(&self, change: &Change<MachineDeployment>) {
        self.enqueue(&deployment_key(change.name()), change.is_edit());
        // Its sets stand alone from the moment that it is gone.
        if let Some(old) = change.old.as_ref().filter(|_| change.touches(Metadata::id)) {
            self.caches
                .sets
                .with((index::OWNER, old.id()))
                .iter()
                .for_each(|set| self.queue.enqueue(&self.key_of(set)));
        }
    }

    fn policy_changed(&self, change: &Change<MachinePolicy>) {
        if change.is_edit() {
            self.recount(&self.policies(), "");
            self.deployment_keys().iter().for_each(|key| self.queue.enqueue(key));
        }
    }

    fn set_changed(&self, change: &Change<MachineSet>) {
        let is_edit = change.is_edit();
        change.versions().for_each(|set| self.enqueue(&self.key_of(set), is_edit));
        if is_edit && change.versions().any(|set| set.controller().is_none()) {
            self.deployment_keys().iter().for_each(|key| self.queue.enqueue(key));
        }
    }

    fn node_changed(&self, change: &Change<Node>) {
        let has_new_marks = change.touches(|node| (&node.metadata.labels, &node.metadata.annotations));
        if self.config.controllers.machine_deployment && (has_new_marks || change.touches_readability()) {
            self.caches
                .machines
                .with((index::NODE, change.name()))
                .iter()
                .for_each(|machine| self.enqueue_for(machine));
        }
    }

    /// An edit of a class may be the cure for Machines that kept failing.
    fn class_changed(&self, change: &Change<MachineClass>) {
        if !change.touches(|class| class.metadata.generation) {
            return;
        }
        for set in
            self.caches.sets.all_or_empty().iter().filter(|set| set.spec.template.spec.class.name == change.name())
        {
            let key = self.key_of(&**set);
            if let Some(tracked) = self.tracked.lock().get_mut(&key) {
                tracked.state.retry_now(self.runtime.now());
                self.queue.enqueue(&key);
            }
        }
    }
}
