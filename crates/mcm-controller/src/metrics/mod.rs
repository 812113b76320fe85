//! Metrics. What happens is counted here; what exists is read from the caches at each scrape, so that a series goes
//! when its object does.

mod gauges;
mod objects;
mod process;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Method, StatusCode};
use mcm_api::{ErrorCode, Machine, MachineClass, Metadata, keys::label::POOL};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{context::Context, queue::Queue};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// A point in a Machine's life that takes time to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Milestone {
    Create,
    Initialize,
    Join,
    Drain,
    Delete,
}

impl Milestone {
    const ALL: [Self; 5] = [Self::Create, Self::Initialize, Self::Join, Self::Drain, Self::Delete];

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub(crate) struct QueueMetrics {
    pub name: &'static str,
    pub adds: Counter,
    pub retries: Counter,
    pub waited: Histogram,
    pub worked: Histogram,
}

/// Figures by pool, which go with it. The first label is the pool's name.
#[derive(Default)]
struct ByPool {
    last_durations: BTreeMap<(Milestone, Labels), f64>,
    failed_joins: BTreeMap<Labels, u64>,
}

/// What a scrape reads besides the counters.
#[derive(Default)]
struct Sources {
    context: Mutex<Weak<Context>>,
    by_pool: Mutex<ByPool>,
}

pub(crate) struct Metrics {
    registry: Registry,
    sources: Arc<Sources>,
    requests: Counters,
    request_seconds: Histograms,
    provider_calls: Counters,
    provider_failures: Counters,
    provider_seconds: Histograms,
    driver_failures: Counters,
    driver_seconds: Histograms,
    queue_adds: Counters,
    queue_retries: Counters,
    queue_wait_seconds: Histograms,
    queue_work_seconds: Histograms,
    step_seconds: Histograms,
    failures: Counters,
    evictions: Counters,
    taint_evictions: Counters,
    events: Counters,
    stale_machines: Counter,
    deleted_orphans: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let sources = Arc::new(Sources::default());
        registry.register_collector(Box::new(gauges::Collector(Arc::clone(&sources))));
        macro_rules! registered {
            ($metric:expr, $name:literal, $help:literal) => {{
                let metric = $metric;
                registry.register($name, $help, metric.clone());
                metric
            }};
        }
        let counters = Counters::default;
        let short = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 3.0, 10)));
        let long = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.5, 2.0, 16)));
        let metrics = Self {
            requests: registered!(counters(), "rest_client_requests", "Requests to API servers"),
            request_seconds: registered!(
                short(),
                "rest_client_request_latency_seconds",
                "Time until an API server answers"
            ),
            provider_calls: registered!(counters(), "mcm_cloud_api_requests", "Provider calls"),
            provider_failures: registered!(counters(), "mcm_cloud_api_requests_failed", "Provider calls that failed"),
            provider_seconds: registered!(
                short(),
                "mcm_cloud_api_api_request_duration_seconds",
                "Length of provider calls"
            ),
            driver_failures: registered!(
                counters(),
                "mcm_cloud_api_driver_requests_failed",
                "Failed provider calls, by code"
            ),
            driver_seconds: registered!(
                short(),
                "mcm_cloud_api_driver_request_duration_seconds",
                "Length of provider calls"
            ),
            queue_adds: registered!(counters(), "mcm_workqueue_adds", "Keys added to a queue"),
            queue_retries: registered!(counters(), "mcm_workqueue_retries", "Failures that a queue will retry"),
            queue_wait_seconds: registered!(
                short(),
                "mcm_workqueue_queue_duration_seconds",
                "Time that keys wait in a queue"
            ),
            queue_work_seconds: registered!(short(), "mcm_workqueue_work_duration_seconds", "Length of passes"),
            step_seconds: registered!(
                long(),
                "mcm_machine_step_duration_seconds",
                "Length of the steps of a Machine's life"
            ),
            failures: registered!(counters(), "mcm_reconcile_errors", "Failures of background work, each retried"),
            evictions: registered!(counters(), "mcm_evictions", "Requests by drains to remove a pod, by outcome"),
            taint_evictions: registered!(
                counters(),
                "mcm_taint_evictions",
                "Pod deletions for NoExecute taints, by outcome"
            ),
            events: registered!(counters(), "mcm_events", "Kubernetes Events, by outcome"),
            stale_machines: registered!(
                Counter::default(),
                "mcm_machine_stale_machines",
                "Machines deleted for their health"
            ),
            deleted_orphans: registered!(Counter::default(), "mcm_orphan_vms_deleted", "Unowned VMs that were deleted"),
            registry,
            sources,
        };
        // A counter that starts at its first failure has no increase for an alert to see.
        for outcome in ["evicted", "deleted", "force_deleted", "budget", "forbidden", "webhook", "error"] {
            drop(metrics.evictions.get_or_create(&labels([("outcome", outcome)])));
        }
        for outcome in ["deleted", "failed", "mark_failed"] {
            drop(metrics.taint_evictions.get_or_create(&labels([("outcome", outcome)])));
        }
        drop(metrics.failures.get_or_create(&labels([("controller", "orphans")])));
        metrics
    }

    /// Adds the objects of these controllers to each scrape.
    pub fn attach(&self, context: &Arc<Context>) {
        *self.sources.context.lock() = Arc::downgrade(context);
    }

    /// The controllers, while this process leads.
    pub fn context(&self) -> Option<Arc<Context>> {
        self.sources.context.lock().upgrade()
    }

    /// Everything, in Prometheus' text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).map(|()| text)
    }

    pub fn queue(&self, name: &'static str) -> QueueMetrics {
        drop(self.failures.get_or_create(&labels([("controller", name)])));
        let labels = &labels([("name", name)]);
        QueueMetrics {
            name,
            adds: self.queue_adds.get_or_create_owned(labels),
            retries: self.queue_retries.get_or_create_owned(labels),
            waited: self.queue_wait_seconds.get_or_create_owned(labels),
            worked: self.queue_work_seconds.get_or_create_owned(labels),
        }
    }

    pub fn request(&self, host: &str, method: &Method, code: Option<StatusCode>, took: Duration) {
        let code = code.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.get_or_create(&labels([("code", code), ("method", method.as_str()), ("host", host)])).inc();
        self.request_seconds
            .get_or_create(&labels([("verb", method.as_str()), ("url", host)]))
            .observe(took.as_secs_f64());
    }

    pub fn provider_call(&self, provider: &str, operation: &str, failure: Option<&ErrorCode>, took: Duration) {
        let (service, mut driver) = (
            labels([("provider", provider), ("service", operation)]),
            labels([("provider", provider), ("operation", operation)]),
        );
        self.provider_calls.get_or_create(&service).inc();
        self.provider_failures.get_or_create(&service).inc_by(failure.is_some().into());
        self.provider_seconds.get_or_create(&service).observe(took.as_secs_f64());
        self.driver_seconds.get_or_create(&driver).observe(took.as_secs_f64());
        if let Some(code) = failure {
            driver.push(("error_code", if let ErrorCode::Other(_) = code { "Unknown" } else { code.as_str() }.into()));
            self.driver_failures.get_or_create(&driver).inc();
        }
    }

    pub fn milestone(&self, milestone: Milestone, machine: &Machine, class: Option<&MachineClass>, took: Duration) {
        self.step_seconds.get_or_create(&labels([("step", &milestone.name())])).observe(took.as_secs_f64());
        let mut labels = pool_labels(machine, class);
        labels.truncate(if milestone == Milestone::Drain { 2 } else { 4 });
        self.sources.by_pool.lock().last_durations.insert((milestone, labels), took.as_secs_f64());
    }

    pub fn failed_join(&self, machine: &Machine, class: Option<&MachineClass>) {
        *self.sources.by_pool.lock().failed_joins.entry(pool_labels(machine, class)).or_default() += 1;
    }

    /// Counts a failure that the queue will retry.
    pub fn failure(&self, queue: &Queue) {
        queue.count_retry();
        self.failure_of(queue.name());
    }

    pub fn failure_of(&self, controller: &str) {
        self.failures.get_or_create(&labels([("controller", controller)])).inc();
    }

    pub fn eviction(&self, outcome: &str) {
        self.evictions.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub fn taint_eviction(&self, outcome: &str) {
        self.taint_evictions.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub fn event(&self, outcome: &str) {
        self.events.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub fn stale_machine(&self) {
        self.stale_machines.inc();
    }

    pub fn orphan_deleted(&self) {
        self.deleted_orphans.inc();
    }
}

fn pool_labels(machine: &Machine, class: Option<&MachineClass>) -> Labels {
    let shape = class.and_then(|class| class.node_template.as_ref());
    labels([
        ("machine_deployment", machine.label(POOL).unwrap_or("")),
        ("namespace", machine.namespace_name()),
        ("instance_type", shape.map_or("", |shape| &shape.instance_type)),
        ("zone", shape.map_or("", |shape| &shape.zone)),
    ])
}
