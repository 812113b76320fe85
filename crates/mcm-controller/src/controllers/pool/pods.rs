//! Reads the pods that a policy asks about. None is kept.

use std::sync::Arc;

use futures::{StreamExt, stream};
use mcm_api::{Machine, Metadata};
use mcm_core::{pool::Review, view::PodHealth};

use super::Reconcile;
use crate::cluster::{Result, Store};

const PARALLEL: usize = 4;

impl Reconcile<'_> {
    pub(super) async fn read_pods(&mut self, machines: &[Arc<Machine>]) -> Result<()> {
        let reads = stream::iter(0..machines.len()).map(|index| self.read_pods_of(&machines[index]));
        let answers: Vec<_> = reads.buffered(PARALLEL).collect().await;
        let read = machines.iter().zip(&answers).filter(|(_, answer)| answer.is_ok());
        self.pods_read.extend(read.map(|(machine, _)| machine.id().to_owned()));
        answers.into_iter().collect()
    }

    async fn read_pods_of(&self, machine: &Machine) -> Result<()> {
        let (controller, name) = (self.controller, machine.node_name().unwrap_or_default());
        let pods = Store::<PodHealth>::read_node(&controller.target, name).await?;
        if let Some(node) = controller.caches.nodes.get(name) {
            controller.caches.nodes.catch_up(&node.or_empty()).await?;
        }
        let unreadable =
            controller.caches.nodes.get(name).filter(|node| node.error().is_some()).map(|it| it.or_empty());
        self.with_state(|it| it.state.read_pods(machine, unreadable.as_deref(), &pods, controller.runtime.now()));
        Ok(())
    }

    pub(super) async fn review(&self, mut review: Review) -> Result<()> {
        let (target, mut pods) = (&self.controller.target, Vec::new());
        for node in &review.nodes {
            pods.extend(Store::<PodHealth>::read_node(target, node).await?);
        }
        for suspect in Review::suspects(&pods) {
            let (namespace, labels) = (suspect.namespace_name(), Review::selector(&suspect));
            let others = Store::read_matching(target, namespace, &labels, |pod| review.is_on_old_machine(pod)).await?;
            review.compare(&suspect, &others);
        }
        self.with_state(|tracked| tracked.state.reviewed(review, self.controller.runtime.now()));
        Ok(())
    }
}
