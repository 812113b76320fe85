//! The background work: the watches, and Events on the deployments that cannot be scaled as their annotations ask.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcm_api::{MachineDeployment, Metadata};
use mcm_core::{
    kit::{Event, Observed},
    node_group::Size,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use super::groups::NodeGroups;
use crate::{
    cluster::Pace,
    runtime::{Controller, Queue},
};

/// An Event is kept for an hour, and a mistake stays until someone finds it.
const REPEAT: Duration = Duration::from_mins(30);

struct Reporter {
    groups: Arc<NodeGroups>,
    queue: Arc<Queue>,
    /// By deployment: its UID, its last Event, and when that was.
    reported: Mutex<BTreeMap<String, (String, Event, Instant)>>,
}

impl NodeGroups {
    /// Follows the API servers and reports mistakes, for ever.
    pub(crate) async fn run(self: Arc<Self>, pace: Pace) {
        let (caches, queue) = (&self.caches, self.runtime.queue("nodegroup"));
        let reporter = Arc::new(Reporter { groups: Arc::clone(&self), queue, reported: Mutex::default() });
        let report = async {
            caches.filled().await;
            info!(machines = caches.machines.read().all().count(), "caches are filled");
            Controller::new(&reporter, &reporter.queue)
                .watches(&caches.deployments, |it, change| {
                    if change.is_edit() {
                        it.queue.enqueue(change.name());
                    }
                })
                .watches(&caches.classes, |it, _| {
                    it.groups.caches.deployments.names().iter().for_each(|name| it.queue.enqueue(name));
                })
                .run(1, Reporter::reconcile)
                .await;
        };
        futures::join!(caches.run(pace, &self.runtime.rng), self.events.run(), report);
    }
}

impl Reporter {
    async fn reconcile(self: &Arc<Self>, name: String) -> Option<Duration> {
        let mut reported = self.reported.lock();
        let last = reported.remove(&name);
        let deployment = self.groups.caches.deployments.get(&name)?;
        let event = self.mistake(&deployment)?;
        let last = last.filter(|(uid, last, at)| uid == deployment.id() && *last == event && at.elapsed() < REPEAT);
        let at = last.map(|(.., at)| at).unwrap_or_else(|| {
            warn!("{}", event.message);
            self.groups.events.record(&deployment, event.clone());
            Instant::now()
        });
        reported.insert(name, (deployment.id().into(), event, at));
        Some(REPEAT.saturating_sub(at.elapsed()))
    }

    fn mistake(&self, deployment: &Observed<MachineDeployment>) -> Option<Event> {
        match Size::of(deployment, &self.groups.settings) {
            Err(invalid) => {
                Some(Event::warning("InvalidNodeGroup", format!("The autoscaler leaves this pool alone: {invalid}.")))
            }
            Ok(size) => {
                size.filter(|size| size.min == 0 || size.target == 0)?;
                let lack = self.groups.template_of(&deployment.or_empty()).err()?;
                Some(Event::warning(
                    "NoNodeTemplate",
                    format!("The autoscaler cannot grow this pool from zero: {lack}."),
                ))
            }
        }
    }
}
