//! The gauges about Machines. Most have upstream's names.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, Phase, keys::label::POOL};
use mcm_core::{class::preferred, model::outage, time::between};

use super::{Basis, MachineController, milestones::Milestone};
use crate::{
    cluster::index,
    telemetry::{Collect, Labels, Output, condition_rows, labels, object_info, object_labels},
};

impl Collect for MachineController {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        let machines = self.caches.machines.all_or_empty();
        if self.config.controllers.machine {
            objects(out, &machines)?;
        }
        let (settings, now) = (&self.config.settings, self.runtime.now());
        out.holds("outage", machines.iter().filter(|machine| outage::holds(machine, settings, now)).count());
        self.blockers(out, &machines)?;
        self.by_pool(out)
    }
}

impl MachineController {
    pub(super) fn reach(&self, milestone: Milestone, basis: &Basis, since: Timestamp, until: Timestamp) {
        let took = between(since, until);
        self.runtime.metrics.machine_step(&milestone.name(), took);
        let mut labels = pool_labels(basis);
        labels.truncate(if milestone == Milestone::Drain { 2 } else { 4 });
        self.state.by_pool.lock().last_durations.insert((milestone, labels), took.as_secs_f64());
    }

    pub(super) fn count_failed_join(&self, basis: &Basis) {
        *self.state.by_pool.lock().failed_joins.entry(pool_labels(basis)).or_default() += 1;
    }

    fn by_pool(&self, out: &mut Output) -> fmt::Result {
        let exists = |labels: &Labels| {
            let pool = labels.first().map_or("", |(_, pool)| pool);
            pool.is_empty()
                || self.caches.deployments.get(pool).is_some()
                || self.caches.machines.has_any((index::POOL, pool))
        };
        let figures = &mut *self.state.by_pool.lock();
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
}

fn pool_labels(Basis { machine, class, .. }: &Basis) -> Labels {
    let shape = class.class.as_ref().and_then(|class| class.node_template.as_ref());
    labels([
        ("machine_deployment", machine.label(POOL).unwrap_or("")),
        ("namespace", machine.namespace_name()),
        ("instance_type", shape.map_or("", |shape| &shape.instance_type)),
        ("zone", shape.map_or("", |shape| &shape.zone)),
    ])
}

fn objects(out: &mut Output, machines: &[Arc<Machine>]) -> fmt::Result {
    let all = || machines.iter().map(Arc::as_ref);
    out.gauge("mcm_machine_items_total", "Machines.", machines.len() as f64)?;
    let code = |phase: &Phase| match phase {
        Phase::Terminating => -4.0,
        Phase::Failed => -3.0,
        Phase::CrashLoopBackOff => -2.0,
        Phase::Unknown => -1.0,
        Phase::Running => 1.0,
        _ => 0.0,
    };
    let help = "Running 1, Unknown -1, CrashLoopBackOff -2, Failed -3, Terminating -4, any other phase 0.";
    out.gauges("mcm_machine_current_status_phase", help, all().map(|it| (object_labels(it, []), code(it.phase()))))?;
    let infos = all().map(|machine| {
        let (spec, class) = (&machine.spec, &machine.spec.class);
        let labels = [
            ("spec_provider_id", &*spec.provider_id),
            ("spec_class_api_group", &class.api_group),
            ("spec_class_kind", &class.kind),
            ("spec_class_name", &class.name),
            ("node_name", machine.node_name().unwrap_or("")),
        ];
        object_info(machine, labels)
    });
    let on_fallback = all().filter_map(|it| {
        Some((object_labels(it, [("class", &*it.spec.class.name), ("fallback_for", preferred(it)?)]), 1.0))
    });
    out.gauges("mcm_machine_fallback", "Machines that took another class, as their own had no capacity.", on_fallback)?;
    out.gauges("mcm_machine_info", "A Machine's VM, class and Node.", infos)?;
    let rows = all().flat_map(|it| condition_rows(it, it.status.conditions.iter().map(|c| (&c.kind, &c.status))));
    out.gauges("mcm_machine_status_condition", "The conditions of a Machine's Node: False 0, True 1, Unknown 2.", rows)
}
