//! Gauges that are read at each scrape, so that a series goes when its object does.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use mcm_api::{ConditionStatus, Metadata};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

pub(crate) type Labels = Vec<(&'static str, String)>;

pub(crate) fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// Something that has gauges.
pub(crate) trait Collect: Send + Sync {
    fn collect(&self, out: &mut Output) -> fmt::Result;
}

#[derive(Clone, Debug)]
pub(super) struct Collectors {
    /// Writes what a standby has too.
    pub process: fn(&mut Output) -> fmt::Result,
    pub registered: Arc<Mutex<Vec<Weak<dyn Collect>>>>,
}

/// Writes families of series.
pub(crate) struct Output<'a> {
    encoder: DescriptorEncoder<'a>,
    /// By name and help text.
    shared: BTreeMap<(&'static str, &'static str), Vec<(Labels, f64)>>,
}

impl Output<'_> {
    pub fn gauges(&mut self, name: &str, help: &str, rows: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        rows.into_iter().try_for_each(|(labels, value)| ConstGauge::new(value).encode(family.encode_family(&labels)?))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.gauges(name, help, [(Labels::new(), value)])
    }

    /// Adds a series to a family that several collectors have a part in.
    pub fn share(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        self.shared.entry((name, help)).or_default().push((labels, value));
    }

    pub fn holds(&mut self, kind: &str, objects: usize) {
        self.share("mcm_holds", "Objects that a safety rule holds.", labels([("kind", kind)]), objects as f64);
    }

    pub fn counters(&mut self, name: &str, help: &str, rows: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        rows.into_iter().try_for_each(|(labels, value)| ConstCounter::new(value).encode(family.encode_family(&labels)?))
    }
}

impl prometheus_client::collector::Collector for Collectors {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Output { encoder, shared: BTreeMap::new() };
        let collectors: Vec<_> = self.registered.lock().iter().filter_map(Weak::upgrade).collect();
        let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
        (self.process)(out)?;
        out.gauges("mcm_build_info", "The version of the controller.", [(version, 1.0)])?;
        out.gauge("mcm_leader", "Whether this process runs the controllers.", (!collectors.is_empty()).into())?;
        collectors.iter().try_for_each(|collector| collector.collect(out))?;
        std::mem::take(&mut out.shared).into_iter().try_for_each(|((name, help), rows)| out.gauges(name, help, rows))
    }
}

pub(crate) fn object_labels<const N: usize>(object: &impl Metadata, more: [(&'static str, &str); N]) -> Labels {
    [labels([("name", object.name()), ("namespace", object.namespace_name())]), labels(more)].concat()
}

pub(crate) fn object_info<const N: usize>(object: &impl Metadata, more: [(&'static str, &str); N]) -> (Labels, f64) {
    ([object_labels(object, [("createdAt", &object.created_at().as_second().to_string())]), labels(more)].concat(), 1.0)
}

/// One row per type, even if somebody has written a type twice.
pub(crate) fn condition_rows<'a>(
    object: &impl Metadata,
    all: impl Iterator<Item = (&'a String, &'a ConditionStatus)>,
) -> Vec<(Labels, f64)> {
    let value = |status: &ConditionStatus| match status {
        ConditionStatus::True => 1.0,
        ConditionStatus::False => 0.0,
        _ => 2.0,
    };
    let by_type: BTreeMap<_, _> = all.collect();
    by_type.into_iter().map(|(kind, status)| (object_labels(object, [("condition", kind)]), value(status))).collect()
}
