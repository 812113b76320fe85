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
use mcm_core::{Notice, text::clipped};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;

use crate::{cluster::Api, context::Context, rate::Rate, retry::Policy};

const COMPONENT: &str = "machine-controller-manager";
const MOST_WAITING: usize = 1000;
const TRIES: u32 = 3;

#[derive(Default)]
pub(crate) struct Events {
    waiting: Mutex<VecDeque<Event>>,
    /// By object and reason, so that one noisy reason does not silence another.
    rates: Mutex<BTreeMap<(String, &'static str), Rate>>,
    arrived: Notify,
}

impl Events {
    /// Queues an Event on the object, unless it has had too many of that reason.
    pub fn tell(&self, context: &Context, object: &impl Resource<DynamicType = ()>, notice: Notice) {
        let mut rates = self.rates.lock();
        let rate = rates
            .entry((object.id().to_owned(), notice.reason))
            .or_insert_with(|| Rate::new(Duration::from_mins(1), 10));
        let mut waiting = self.waiting.lock();
        if !rate.allow() || waiting.len() >= MOST_WAITING {
            return context.seams.metrics.event("dropped");
        }
        let stem = object.name()[..object.name().floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let now = Some(Time(context.now()));
        waiting.push_back(Event {
            metadata: ObjectMeta {
                name: Some(format!("{stem}.{}", context.seams.dice.suffix(16))),
                ..ObjectMeta::default()
            },
            involved_object: object.object_ref(&()),
            type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(notice.reason.into()),
            message: Some(clipped(&notice.message, 1024)),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            reporting_component: Some(COMPONENT.into()),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        });
        self.arrived.notify_one();
    }

    pub async fn run(&self, context: &Context) {
        let mut rate = Rate::new(Duration::from_millis(100), 50);
        loop {
            let next = self.waiting.lock().pop_front();
            match next {
                Some(event) => {
                    sleep(rate.reserve()).await;
                    send(context, &event).await;
                }
                None => {
                    self.rates.lock().retain(|_, rate| !rate.is_full());
                    self.arrived.notified().await;
                }
            }
        }
    }
}

async fn send(context: &Context, event: &Event) {
    let url = Api::url::<Event>(Some(&context.config.namespace));
    for tries in 1..=TRIES {
        match context.seams.control.create(&url, event).await {
            Err(error) if error.code() == Some(409) => break,
            Err(error) if error.is_lasting() || tries == TRIES => {
                warn!(object = event.involved_object.name, %error, "cannot record an Event");
                return context.seams.metrics.event("failed");
            }
            Err(_) => sleep(Policy::REQUEST.delay(tries, &context.seams.dice)).await,
            Ok(_) => break,
        }
    }
    context.seams.metrics.event("sent");
}
