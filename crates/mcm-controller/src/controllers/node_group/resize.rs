//! Carries out a request: decides from the caches, reads live what a scale-down rests on, and decides again.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use mcm_api::{MachineDeployment, Metadata};
use mcm_core::{
    kit::Event,
    node_group::{Request, Resize},
};
use tracing::{info, warn};

use super::{error::Error, groups::NodeGroups};
use crate::cluster::{self, index};

/// Each write of the deployment's status is a conflict.
const TRIES: usize = 20;
const READS_AT_ONCE: usize = 16;

/// What was read live. It holds until the deployment's spec changes, as it does whenever a Machine is named.
#[derive(Default)]
struct Read {
    generation: Option<i64>,
    machines: BTreeSet<String>,
    has_pool: bool,
}

impl Read {
    fn covers(&self, resize: &Resize) -> bool {
        let is_current = self.generation == resize.deployment.metadata.generation;
        (!resize.counts_machines || is_current && self.has_pool)
            && resize.machines.iter().all(|machine| is_current && self.machines.contains(machine.id()))
    }
}

impl NodeGroups {
    /// Carries out a request in one write, or in none if nothing is left to do.
    pub async fn resize(&self, id: &str, request: &Request) -> Result<(), Error> {
        let turn = self.turn(id);
        let _turn = turn.lock().await;
        let outcome = self.try_resize(id, request).await;
        if let Err(error) = &outcome {
            warn!(group = id, %error, "cannot resize the node group");
            self.runtime.metrics.failure_of("nodegroup");
            let event = Event::warning("NodeGroupNotScaled", format!("The autoscaler's request failed: {error}."));
            self.caches.deployments.get(id).into_iter().for_each(|it| self.events.record(&it, event.clone()));
        }
        outcome
    }

    fn turn(&self, id: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(id).and_then(|turn| turn.upgrade()).unwrap_or_default();
        turns.insert(id.into(), Arc::downgrade(&turn));
        turn
    }

    async fn try_resize(&self, id: &str, request: &Request) -> Result<(), Error> {
        let mut read = Read::default();
        for _ in 0..TRIES {
            self.check()?;
            let deployment = self.deployment(id)?;
            let Some(resize) = self.ask(&deployment, |group| group.resize(request, &*self.caches))?? else {
                return Ok(());
            };
            if !read.covers(&resize) {
                read = self.read_live(&deployment, &resize).await?;
                continue;
            }
            match self.caches.deployments.update(&deployment, &resize.deployment).await {
                Err(error) if error.is_outdated() => {}
                // A write that got no answer is not repeated, as it may have counted.
                Err(error) => return Err(error.into()),
                Ok(()) => {
                    info!(group = id, "{}", resize.event.message);
                    self.events.record(&*deployment, resize.event);
                    return Ok(());
                }
            }
        }
        Err(Error::Unavailable(format!("MachineDeployment {id} keeps changing")))
    }

    async fn read_live(&self, deployment: &Arc<MachineDeployment>, resize: &Resize) -> cluster::Result<Read> {
        let (caches, selector) = (&*self.caches, self.pool(deployment).selector());
        let sets = || caches.sets.with((index::OWNER, deployment.id()));
        caches.sets.read_live(&selector, sets).await?;
        if resize.counts_machines {
            caches.machines.read_live(&selector, || caches.machines_of(sets().iter().map(Metadata::id))).await?;
        }
        let reads = stream::iter(resize.machines.clone()).map(Ok);
        let read = |machine: Arc<mcm_api::Machine>| async move {
            if !resize.counts_machines {
                caches.machines.refresh(&machine).await?;
            }
            match caches.machines.parsed(machine.name()).as_ref().and_then(|machine| machine.node_name()) {
                Some(node) => caches.nodes.fetch(node).await,
                None => Ok(()),
            }
        };
        reads.try_for_each_concurrent(READS_AT_ONCE, read).await?;
        Ok(Read {
            generation: deployment.metadata.generation,
            machines: resize.machines.iter().map(|machine| machine.id().into()).collect(),
            has_pool: resize.counts_machines,
        })
    }
}
