//! Writes each policy's status from what its pools report. The pool controller is what enforces a policy.

mod metrics;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcm_api::{ConditionStatus, Metadata, keys::condition::READY};
use mcm_core::{
    kit::Event,
    model::readiness::INVALID_SPEC,
    policy::{self, Policy, PoolReport},
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::warn;

use super::config::Config;
use crate::{
    cluster::{Caches, EventRecorder, LocalStore},
    runtime::{self, Controller, Queue, Runtime, TEN_MINUTES},
};

/// For how long the news of its pools is gathered before a status is written.
const GATHER: Duration = Duration::from_secs(1);

pub(crate) struct PolicyController {
    pub runtime: Runtime,
    pub config: Arc<Config>,
    pub caches: Arc<Caches>,
    pub events: Arc<EventRecorder>,
    pub reports: Arc<LocalStore<PoolReport>>,
    pub queue: Arc<Queue>,
    /// By policy: how many writes in a row have failed.
    pub failures: Mutex<BTreeMap<String, u32>>,
}

impl PolicyController {
    /// Starts once `leads` says that sets and deployments are this process's to control.
    pub async fn run(self: &Arc<Self>, mut leads: watch::Receiver<bool>) {
        let _ = leads.wait_for(|leads| *leads).await;
        Controller::new(self, &self.queue)
            .watches(&self.caches.policies, |it, change| it.queue.enqueue_after(change.name(), GATHER))
            .watches(&*self.reports, |it, _| it.enqueue_all())
            .watches(&self.caches.deployments, |it, change| {
                if change.touches(|deployment| &deployment.metadata.labels) {
                    it.enqueue_all();
                }
            })
            .resync(&self.runtime, TEN_MINUTES, |it| it.caches.policies.names())
            .run(1, Self::reconcile)
            .await;
    }

    fn enqueue_all(&self) {
        self.caches.policies.names().iter().for_each(|name| self.queue.enqueue_after(name, GATHER));
    }

    /// The reports of the policy's pools, once each has made one under it.
    fn reports_of(&self, policy: &Policy) -> Option<Vec<PoolReport>> {
        let (pools, is_under_it) = (self.caches.deployments.all(), |name: &String| name == policy.name());
        let report = |name| self.reports.get(name).filter(|report| report.demand.policies.iter().any(is_under_it));
        pools.iter().filter(|pool| policy.selects(*pool)).map(|pool| report(pool.name())).collect()
    }

    async fn reconcile(self: &Arc<Self>, name: String) -> Option<Duration> {
        let failures = self.failures.lock().remove(&name).unwrap_or(0);
        let observed = self.caches.policies.get(&name)?;
        let (stored, policy) = (observed.or_empty(), Policy::new(&observed));
        let (status, requeue) = policy::status(&stored, &policy, &self.reports_of(&policy)?, self.runtime.now());
        // One that cannot be read hides its status too. Its pools and the log tell of it.
        if status == stored.status || observed.error().is_some() {
            return self.runtime.until(requeue);
        }
        match self.caches.policies.report(&stored, &stored.status, &status).await {
            Ok(()) => {
                let ready = status.conditions.iter().find(|it| it.kind == READY && it.status != ConditionStatus::True);
                if let Some(ready) = ready.filter(|ready| !stored.status.conditions.contains(ready)) {
                    warn!(policy = name, "{}", ready.message);
                    self.events.record(&*stored, Event::warning(INVALID_SPEC, ready.message.clone()));
                }
                self.runtime.until(requeue)
            }
            Err(error) if error.is_outdated() => Some(GATHER),
            Err(error) => {
                if (failures + 1).is_power_of_two() {
                    warn!(policy = name, %error, "cannot write the policy's status; retrying");
                }
                self.queue.count_failure();
                self.failures.lock().insert(name, failures + 1);
                Some(self.runtime.delay(runtime::Policy::REQUEST, failures + 1).max(error.retry_after()))
            }
        }
    }
}
