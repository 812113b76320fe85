//! The figures that are read at each scrape: here, those of the controllers themselves.

use std::{collections::BTreeMap, fmt, sync::Arc};

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{annotation::OUTAGE_SINCE, label::FREEZE},
};
use mcm_core::{orphans::Verdict, time::after};
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use super::{Labels, Milestone, Sources, labels, objects, process};
use crate::{context::Context, index};

pub(super) struct Collector(pub Arc<Sources>);

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Collector")
    }
}

/// Writes whole families of series.
pub(super) struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    pub fn gauges(&mut self, name: &str, help: &str, rows: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        rows.into_iter().try_for_each(|(labels, value)| ConstGauge::new(value).encode(family.encode_family(&labels)?))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.gauges(name, help, [(Labels::new(), value)])
    }

    pub fn counters(&mut self, name: &str, help: &str, rows: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        rows.into_iter().try_for_each(|(labels, value)| ConstCounter::new(value).encode(family.encode_family(&labels)?))
    }
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Output(encoder);
        let context = self.0.context.lock().upgrade();
        process::write(out)?;
        out.gauges(
            "mcm_build_info",
            "The version of the controller.",
            [(labels([("version", env!("CARGO_PKG_VERSION"))]), 1.0)],
        )?;
        out.gauge("mcm_leader", "Whether this process runs the controllers.", u8::from(context.is_some()).into())?;
        let Some(context) = context else { return Ok(()) };
        objects::write(out, &context)?;
        holds(out, &context)?;
        queues(out, &context)?;
        by_pool(out, &context, &self.0)
    }
}

fn holds(out: &mut Output, context: &Context) -> fmt::Result {
    let is_blind = context.sight.lock().lost_at().is_some();
    out.gauge("mcm_machine_controller_frozen", "Whether an API server is out of sight.", u8::from(is_blind).into())?;

    let machines = context.machines.all();
    let is_held = |machine: &&Arc<Machine>| {
        let since = machine.annotation(OUTAGE_SINCE).and_then(|since| since.parse().ok());
        *machine.phase() == Phase::Unknown
            && since.is_some_and(|since| context.now() < after(since, context.config.settings.outage_hold))
    };
    let verdicts = context.orphans.verdicts();
    let orphans = |is_it: fn(&Verdict) -> bool| verdicts.iter().filter(|verdict| is_it(verdict)).count();
    let holds = [
        ("outage", machines.iter().filter(is_held).count()),
        ("overshoot", context.sets.read().all().filter(|set| set.label(FREEZE).is_some()).count()),
        ("serving_orphan", orphans(|verdict| matches!(verdict, Verdict::Serving(_)))),
        ("many_orphans", orphans(|verdict| *verdict == Verdict::OneOfMany)),
    ];
    out.gauges(
        "mcm_holds",
        "Objects that a safety rule holds.",
        holds.map(|(kind, n)| (labels([("kind", kind)]), n as f64)),
    )?;
    out.gauge("mcm_orphan_vms", "Unowned VMs in the last sweep.", verdicts.len() as f64)?;

    let mut blocked = BTreeMap::<Labels, f64>::new();
    for machine in &machines {
        let blockers = context.machine_state.blockers(machine);
        let mut kinds: Vec<_> = blockers
            .iter()
            .map(|it| labels([("reason", &it.reason), ("waiting_helps", &it.waiting_helps.to_string())]))
            .collect();
        kinds.dedup();
        kinds.into_iter().for_each(|kind| *blocked.entry(kind).or_default() += 1.0);
    }
    out.gauges("mcm_drain_blockers", "Machines whose drain is held, by reason.", blocked)?;

    let (uncovered, failing) = context.taints.counts();
    let nodes =
        [("uncovered", uncovered), ("failing", failing)].map(|(state, n)| (labels([("state", state)]), n as f64));
    out.gauges("mcm_taint_eviction_nodes", "Nodes with a NoExecute taint whose pods are not evicted.", nodes)?;
    out.gauge("mcm_pod_watches", "Nodes whose pods are watched.", context.workloads.watched().len() as f64)
}

fn queues(out: &mut Output, context: &Context) -> fmt::Result {
    let classes = &context.class_state;
    let queues = [
        &context.machine_state.queue,
        &classes.class_queue,
        &classes.secret_queue,
        &context.pools.queue,
        &context.taints.queue,
        &context.deleted_nodes,
    ];
    let loads = queues.map(|queue| {
        let (waiting, running) = queue.load();
        (labels([("name", queue.name())]), waiting, running.iter().map(|time| time.as_secs_f64()).collect::<Vec<_>>())
    });
    let rows = |figure: fn(usize, &[f64]) -> f64| {
        loads.iter().map(move |(labels, waiting, running)| (labels.clone(), figure(*waiting, running)))
    };
    out.gauges("mcm_workqueue_depth", "Keys that wait in a queue.", rows(|waiting, _| waiting as f64))?;
    out.gauges(
        "mcm_workqueue_unfinished_work_seconds",
        "Summed age of the running passes.",
        rows(|_, running| running.iter().fold(0.0, |a, b| a + b)),
    )?;
    let longest = rows(|_, running| running.iter().copied().fold(0.0, f64::max));
    out.gauges("mcm_workqueue_longest_running_processor_seconds", "Age of the oldest running pass.", longest)
}

fn by_pool(out: &mut Output, context: &Context, sources: &Sources) -> fmt::Result {
    let exists = |labels: &Labels| {
        let pool = labels.first().map_or("", |(_, pool)| pool);
        pool.is_empty()
            || context.deployments.get(pool).is_some()
            || context.machines.read().with((index::POOL, pool)).next().is_some()
    };
    let figures = &mut *sources.by_pool.lock();
    figures.last_durations.retain(|(_, labels), _| exists(labels));
    figures.failed_joins.retain(|labels, _| exists(labels));
    for milestone in Milestone::ALL {
        let rows = figures
            .last_durations
            .iter()
            .filter(|((of, _), _)| *of == milestone)
            .map(|((_, labels), took)| (labels.clone(), *took));
        let step = milestone.name();
        out.gauges(
            &format!("mcm_machine_{step}_duration_seconds"),
            &format!("Length of a pool's last {step} step."),
            rows,
        )?;
    }
    // Upstream's name lacks the suffix of a counter, and so can only be given as a gauge.
    let rows = figures.failed_joins.iter().map(|(labels, count)| (labels.clone(), *count as f64));
    out.gauges("mcm_machine_num_failed_join", "Machines of a pool that failed before they joined.", rows)
}
