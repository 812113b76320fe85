//! The registry, with the counters of what has happened.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use mcm_api::ErrorCode;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{
    collector::{Collect, Collectors, Labels},
    labels, process,
};

type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct QueueMetrics {
    pub name: &'static str,
    pub adds: Counter,
    pub retries: Counter,
    pub failures: Counter,
    pub waited: Histogram,
    pub worked: Histogram,
}

pub(crate) struct Metrics {
    registry: Registry,
    collectors: Collectors,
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
        let collectors = Collectors { process: process::write, registered: Arc::default() };
        registry.register_collector(Box::new(collectors.clone()));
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
            queue_work_seconds: registered!(short(), "mcm_workqueue_work_duration_seconds", "Length of reconciles"),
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
            collectors,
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

    /// Adds the collector's gauges to each scrape, for as long as it lives.
    pub fn register(&self, collector: &Arc<impl Collect + 'static>) {
        self.collectors.registered.lock().push(Arc::downgrade(collector) as _);
    }

    /// Everything, in Prometheus' text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).map(|()| text)
    }

    pub fn queue(&self, name: &'static str) -> QueueMetrics {
        let failures = self.failures.get_or_create_owned(&labels([("controller", name)]));
        let labels = &labels([("name", name)]);
        QueueMetrics {
            name,
            failures,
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

    pub fn machine_step(&self, step: &str, took: Duration) {
        self.step_seconds.get_or_create(&labels([("step", step)])).observe(took.as_secs_f64());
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
