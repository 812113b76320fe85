//! Keeps the budgets that pools share up to date, and lets one pool at a time take from them.

use std::{sync::Arc, time::Duration};

use mcm_api::{Machine, MachineDeployment, Metadata, StrategyType, keys::label::UPDATE_SELECTED};
use mcm_core::policy::{Demand, Grant, Policy, Terms, count_disrupted};
use tokio::time::sleep;

use super::{PoolController, Reconcile, keys::deployment_key, watches::GATHER};
use crate::cluster::{Result, index};

/// A write that got no answer takes effect within this time, or never.
const WRITE_SETTLES_WITHIN: Duration = Duration::from_secs(40);

impl PoolController {
    /// Records a pool's demand, and gives its share.
    pub(super) fn ask(&self, key: &str, policies: &[Policy], demand: Option<Demand>) -> Grant {
        self.update_budgets(policies, vec![(key.into(), demand)], key);
        self.budgets.budgets.lock().grant(key)
    }

    /// Counts every pool from the caches, so that no share rests on a reconcile that is yet to come.
    pub(super) fn recount(&self, policies: &[Policy], asking: &str) {
        let caches = &self.caches;
        let node_of = |machine: &Machine| Some(caches.nodes.get(machine.node_name()?)?.or_empty());
        let demands = caches.deployments.all_or_empty().into_iter().map(|deployment| {
            let key = deployment_key(deployment.name());
            let demand = Terms::of(&*deployment, policies).map(|terms| {
                let sets = caches.sets.with((index::OWNER, deployment.id()));
                let machines = caches.machines_of(sets.iter().map(Metadata::id));
                let mut demand = Demand::new(&terms, &deployment, count_disrupted(&machines, node_of));
                if let Some(last) = self.budgets.budgets.lock().demand(&key) {
                    (demand.wanted, demand.surged) = (last.wanted, last.surged);
                }
                demand
            });
            (key, demand)
        });
        self.update_budgets(policies, demands.collect(), asking);
    }

    fn update_budgets(&self, policies: &[Policy], demands: Vec<(String, Option<Demand>)>, asking: &str) {
        let changed = self.budgets.budgets.lock().update(policies, demands);
        changed.iter().filter(|key| *key != asking).for_each(|key| self.queue.enqueue_after(key, GATHER));
    }
}

impl Reconcile<'_> {
    /// Tells whether it has the lock. Nothing waits for that, so a slow pool takes up no worker but its own.
    pub(super) fn lock_budgets(&mut self) -> bool {
        self.budget_lock = self.budget_lock.take().or_else(|| self.controller.budgets.locks.try_lock(String::new()));
        self.budget_lock.is_some()
    }

    /// After a write that may yet take effect, nobody can count what is disrupted.
    pub(super) fn unlock_budgets(&mut self, is_unanswered: bool) {
        if let Some(lock) = self.budget_lock.take().filter(|_| is_unanswered) {
            self.controller.runtime.spawn(async move {
                sleep(WRITE_SETTLES_WITHIN).await;
                drop(lock);
            });
        }
    }

    /// Reads all that a budget is counted from.
    pub(super) async fn read_all_pools(&self) -> Result<()> {
        let caches = &self.controller.caches;
        caches.deployments.read_live("", || caches.deployments.all()).await?;
        caches.sets.read_live("", || caches.sets.all()).await?;
        caches.machines.read_live("", || caches.machines.all()).await?;
        let is_in_place = |it: &Arc<MachineDeployment>| it.spec.strategy.kind == StrategyType::InPlaceUpdate;
        if self.controller.config.settings.has_target && caches.deployments.all_or_empty().iter().any(is_in_place) {
            caches.nodes.read_live(&format!("{UPDATE_SELECTED}=true"), Vec::new).await?;
        }
        Ok(())
    }
}
