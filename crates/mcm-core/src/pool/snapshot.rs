//! Everything that a decision about one pool may look at.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, StrategyType};

use super::{
    local_state::LocalState,
    step::{LiveRead, Operation, Stage, Step},
};
use crate::{
    disruption::Limits,
    model::{bounds::Bounds, membership::PoolState},
    policy::{Grant, Terms},
    view::Node,
};

/// Which controllers run.
#[derive(Clone, Copy, Debug)]
pub struct Enabled {
    /// Deployments are rolled and scaled.
    pub deployments: bool,
    /// Sets create and delete Machines.
    pub sets: bool,
    /// Sets that overshoot are frozen.
    pub overshoot: bool,
}

/// What was observed. It dereferences to the pool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// The pool.
    pub pool: &'a PoolState<'a>,
    /// The namespace's other sets.
    pub other_sets: &'a [Arc<MachineSet>],
    /// The namespace's Machines that have no controller.
    pub unowned: &'a [Arc<Machine>],
    /// The Nodes of the pool's Machines, by Machine name, if there is a target cluster and it can be reached. Unless
    /// the pool [needs them all](super::needs_all_nodes), those without [marks](super::has_rollout_marks) may be left out.
    pub nodes: Option<&'a BTreeMap<&'a str, Arc<Node>>>,
    /// What was learnt so far.
    pub state: &'a LocalState,
    /// What was read live in this reconcile.
    pub live_read: Option<LiveRead>,
    /// The work that has had its turn in this reconcile.
    pub done: &'a BTreeSet<Operation>,
    /// Which controllers run.
    pub enabled: Enabled,
    /// The policies that select the deployment. With them, all of its Nodes must be given.
    pub terms: Option<&'a Terms>,
    /// Its share of their budgets, for its present [`demand`](super::demand).
    pub grant: &'a Grant,
    /// The Machines, by UID, whose pods were read in this reconcile, with no other step since.
    pub pods_read: &'a BTreeSet<String>,
}

impl<'a> Deref for Snapshot<'a> {
    type Target = PoolState<'a>;

    fn deref(&self) -> &PoolState<'a> {
        self.pool
    }
}

impl<'a> Snapshot<'a> {
    /// A pool that is alone in its namespace, and whose Nodes are not known. The other fields are for the caller to set.
    pub fn new(
        pool: &'a PoolState<'a>,
        state: &'a LocalState,
        done: &'a BTreeSet<Operation>,
        enabled: Enabled,
    ) -> Self {
        const NONE: &BTreeSet<String> = &BTreeSet::new();
        const UNLIMITED: &Grant = &Grant::UNLIMITED;
        let (terms, grant, pods_read) = (None, UNLIMITED, NONE);
        Self {
            pool,
            other_sets: &[],
            unowned: &[],
            nodes: None,
            state,
            live_read: None,
            done,
            enabled,
            terms,
            grant,
            pods_read,
        }
    }

    pub(super) fn node_of(&self, machine: &Machine) -> Option<Arc<Node>> {
        self.nodes?.get(machine.name()).cloned()
    }

    /// Whether its Nodes should be known, and are not.
    pub(super) fn is_out_of_sight(&self) -> bool {
        self.settings.has_target && self.nodes.is_none()
    }

    /// The deployment and its bounds, if it is ours to sync, valid, and there to stay.
    pub(super) fn synced_deployment(&self) -> Option<(&'a Arc<MachineDeployment>, Bounds)> {
        let bounds = *self.bounds.as_ref()?.as_ref().ok()?;
        Some((self.deployment.filter(|it| self.enabled.deployments && !it.is_deleting())?, bounds))
    }

    /// Whether the [queue](super::queue) sizes the sets. A pool that is paused, or lacks its new set, scales as it would
    /// without a policy.
    pub(super) fn has_queue(&self) -> bool {
        self.terms.is_some()
            && self.synced_deployment().is_some_and(|(deployment, _)| !deployment.spec.paused)
            && self.current().is_some_and(|current| !current.set.is_deleting())
    }

    /// The limits on its disruptions. Only a rollout must keep Machines available.
    pub(super) fn limits(&self) -> Limits<'a> {
        let rollout = self.synced_deployment().filter(|_| self.is_rolling() && !self.uses(StrategyType::Recreate));
        Limits {
            min_available: rollout.map_or(0, |(_, bounds)| bounds.fewest),
            marks_outages: false,
            ..Limits::new(self.settings)
        }
    }

    pub(super) fn may_try(&self, step: &Step) -> bool {
        !self.done.contains(&step.operation) && !self.state.is_backing_off(&step.retry_key(), self.now)
    }

    /// The step of this stage, unless it waits for a retry. The later stages then go on without it.
    pub(super) fn due(&self, stage: Stage, step: Option<Step>) -> Option<Step> {
        let step = Step { stage: Some(stage), ..step? };
        (!self.state.is_backing_off(&step.retry_key(), self.now)).then_some(step)
    }
}
