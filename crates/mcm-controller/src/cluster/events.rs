//! Kubernetes Events: sent in the background, and at a bounded rate.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, core::ObjectMeta};
use mcm_api::Metadata;
use mcm_core::{kit, text::clipped};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;

use super::api::Api;
use crate::runtime::{Policy, Rate, Runtime};

const COMPONENT: &str = "machine-controller-manager";
const MOST_WAITING: usize = 1000;
const TRIES: u32 = 3;

pub(crate) struct EventRecorder {
    runtime: Runtime,
    api: Api,
    namespace: String,
    waiting: Mutex<VecDeque<Event>>,
    /// By object and reason, so that one noisy reason does not silence another.
    rates: Mutex<BTreeMap<(String, &'static str), Rate>>,
    arrived: Notify,
}

impl EventRecorder {
    pub fn new(runtime: &Runtime, api: &Api, namespace: &str) -> Self {
        let (waiting, rates, arrived) = Default::default();
        Self { runtime: runtime.clone(), api: api.clone(), namespace: namespace.into(), waiting, rates, arrived }
    }

    /// Queues an Event on the object, unless it has had too many of that reason.
    pub fn record(&self, object: &impl Resource<DynamicType = ()>, event: kit::Event) {
        let mut rates = self.rates.lock();
        let rate = rates
            .entry((object.id().to_owned(), event.reason))
            .or_insert_with(|| Rate::new(Duration::from_mins(1), 10));
        let mut waiting = self.waiting.lock();
        if !rate.allow() || waiting.len() >= MOST_WAITING {
            return self.runtime.metrics.event("dropped");
        }
        let stem = object.name()[..object.name().floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let now = Some(Time(self.runtime.now()));
        waiting.push_back(Event {
            metadata: ObjectMeta {
                name: Some(format!("{stem}.{}", self.runtime.rng.suffix(16))),
                ..ObjectMeta::default()
            },
            involved_object: object.object_ref(&()),
            type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.into()),
            message: Some(clipped(&event.message, 1024)),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            reporting_component: Some(COMPONENT.into()),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        });
        self.arrived.notify_one();
    }

    pub async fn run(&self) {
        let mut rate = Rate::new(Duration::from_millis(100), 50);
        loop {
            let next = self.waiting.lock().pop_front();
            match next {
                Some(event) => {
                    sleep(rate.reserve()).await;
                    self.send(&event).await;
                }
                None => {
                    self.rates.lock().retain(|_, rate| !rate.is_full());
                    self.arrived.notified().await;
                }
            }
        }
    }

    async fn send(&self, event: &Event) {
        let url = Api::url::<Event>(Some(&self.namespace));
        for tries in 1..=TRIES {
            match self.api.create(&url, event).await {
                Err(error) if error.code() == Some(409) => break,
                Err(error) if error.is_lasting() || tries == TRIES => {
                    warn!(object = event.involved_object.name, %error, "cannot record an Event");
                    return self.runtime.metrics.event("failed");
                }
                Err(_) => sleep(Policy::REQUEST.delay(tries, &self.runtime.rng)).await,
                Ok(_) => break,
            }
        }
        self.runtime.metrics.event("sent");
    }
}
