//! Upstream's series about Machines, sets and deployments.

use std::{fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcm_api::{ConditionStatus, FailedMachine, MachineDeployment, MachineSet, Metadata, Phase, PoolCondition};

use super::{Labels, gauges::Output, labels};
use crate::context::Context;

/// The end of a metric's name, and how to read its value.
type Figure<K> = (&'static str, fn(&K) -> Option<i64>);

const SET_FIGURES: [Figure<MachineSet>; 6] = [
    ("info_spec_replicas", |it| Some(it.spec.replicas.into())),
    ("info_spec_min_ready_seconds", |it| Some(it.spec.min_ready_seconds.into())),
    ("status_replicas", |it| Some(it.status.replicas.into())),
    ("status_available_replicas", |it| Some(it.status.available_replicas.into())),
    ("status_ready_replicas", |it| Some(it.status.ready_replicas.into())),
    ("status_fully_labelled_replicas", |it| Some(it.status.fully_labeled_replicas.into())),
];

const DEPLOYMENT_FIGURES: [Figure<MachineDeployment>; 14] = [
    ("info_spec_paused", |it| Some(it.spec.paused.into())),
    ("info_spec_replicas", |it| Some(it.spec.replicas.into())),
    ("info_spec_min_ready_seconds", |it| Some(it.spec.min_ready_seconds.into())),
    ("info_spec_rolling_update_max_surge", |it| number(it.spec.strategy.rolling_update.as_ref()?.max_surge.as_ref()?)),
    ("info_spec_rolling_update_max_unavailable", |it| {
        number(it.spec.strategy.rolling_update.as_ref()?.max_unavailable.as_ref()?)
    }),
    ("info_spec_revision_history_limit", |it| it.spec.revision_history_limit.map(Into::into)),
    ("info_spec_progress_deadline_seconds", |it| it.spec.progress_deadline_seconds.map(Into::into)),
    ("info_spec_rollback_to_revision", |it| Some(it.spec.rollback_to.as_ref()?.revision)),
    ("status_replicas", |it| Some(it.status.replicas.into())),
    ("status_available_replicas", |it| Some(it.status.available_replicas.into())),
    ("status_unavailable_replicas", |it| Some(it.status.unavailable_replicas.into())),
    ("status_ready_replicas", |it| Some(it.status.ready_replicas.into())),
    ("status_updated_replicas", |it| Some(it.status.updated_replicas.into())),
    ("status_collision_count", |it| Some(it.status.collision_count.unwrap_or(0).into())),
];

fn number(amount: &IntOrString) -> Option<i64> {
    match amount {
        IntOrString::Int(number) => Some((*number).into()),
        IntOrString::String(percent) => percent.strip_suffix('%')?.parse().ok(),
    }
}

fn id<const N: usize>(object: &impl Metadata, more: [(&'static str, &str); N]) -> Labels {
    [labels([("name", object.name()), ("namespace", object.namespace_name())]), labels(more)].concat()
}

fn info<const N: usize>(object: &impl Metadata, more: [(&'static str, &str); N]) -> (Labels, f64) {
    ([id(object, [("createdAt", &object.created_at().as_second().to_string())]), labels(more)].concat(), 1.0)
}

/// One row per type, even if somebody has written a type twice.
fn conditions<'a>(
    object: &impl Metadata,
    all: impl Iterator<Item = (&'a String, &'a ConditionStatus)>,
) -> Vec<(Labels, f64)> {
    let value = |status: &ConditionStatus| match status {
        ConditionStatus::True => 1.0,
        ConditionStatus::False => 0.0,
        _ => 2.0,
    };
    let by_type: std::collections::BTreeMap<_, _> = all.collect();
    by_type.into_iter().map(|(kind, status)| (id(object, [("condition", kind)]), value(status))).collect()
}

pub(super) fn write(out: &mut Output, context: &Context) -> fmt::Result {
    let on = context.config.controllers;
    if on.machine {
        machines(out, context)?;
    }
    if !on.fleet() {
        return Ok(());
    }
    let sets = context.sets.all();
    let infos = sets.iter().map(|set| {
        let class = &set.spec.template.spec.class;
        info(
            &**set,
            [
                ("spec_machine_class_api_group", &class.api_group),
                ("spec_machine_class_kind", &class.kind),
                ("spec_machine_class_name", &class.name),
            ],
        )
    });
    out.gauges("mcm_machine_set_info", "A set's class.", infos)?;
    pools(out, "set", &sets, &SET_FIGURES, |set| (&set.status.conditions, &set.status.failed_machines))?;

    let deployments = context.deployments.all();
    let infos = deployments.iter().map(|it| info(&**it, [("spec_strategy_type", it.spec.strategy.kind.as_str())]));
    out.gauges("mcm_machine_deployment_info", "A deployment's strategy.", infos)?;
    pools(out, "deployment", &deployments, &DEPLOYMENT_FIGURES, |it| {
        (&it.status.conditions, &it.status.failed_machines)
    })
}

fn machines(out: &mut Output, context: &Context) -> fmt::Result {
    let machines = context.machines.all();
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
    out.gauges("mcm_machine_current_status_phase", help, all().map(|it| (id(it, []), code(it.phase()))))?;
    let infos = all().map(|machine| {
        let (spec, class) = (&machine.spec, &machine.spec.class);
        let labels = [
            ("spec_provider_id", &*spec.provider_id),
            ("spec_class_api_group", &class.api_group),
            ("spec_class_kind", &class.kind),
            ("spec_class_name", &class.name),
            ("node_name", machine.node_name().unwrap_or("")),
        ];
        info(machine, labels)
    });
    out.gauges("mcm_machine_info", "A Machine's VM, class and Node.", infos)?;
    let rows = all().flat_map(|it| conditions(it, it.status.conditions.iter().map(|c| (&c.kind, &c.status))));
    out.gauges("mcm_machine_status_condition", "The conditions of a Machine's Node: False 0, True 1, Unknown 2.", rows)
}

fn pools<K: Metadata>(
    out: &mut Output,
    kind: &str,
    pools: &[Arc<K>],
    figures: &[Figure<K>],
    lists: fn(&K) -> (&[PoolCondition], &[FailedMachine]),
) -> fmt::Result {
    let (all, name) = (|| pools.iter().map(Arc::as_ref), |end: &str| format!("mcm_machine_{kind}_{end}"));
    out.gauge(&name("items_total"), &format!("Machine {kind}s."), pools.len() as f64)?;
    for (end, read) in figures {
        let help = format!("A {kind}'s {}.", end.trim_start_matches("info_").replace('_', " "));
        out.gauges(&name(end), &help, all().filter_map(|pool| Some((id(pool, []), read(pool)? as f64))))?;
    }
    let rows = all().flat_map(|pool| conditions(pool, lists(pool).0.iter().map(|c| (&c.kind, &c.status))));
    out.gauges(&name("status_condition"), &format!("A {kind}'s conditions: False 0, True 1, Unknown 2."), rows)?;
    let row = |pool: &K, failed: &FailedMachine| {
        let labels = [
            ("failed_machine_name", &*failed.name),
            ("failed_machine_provider_id", &failed.provider_id),
            ("failed_machine_owner_ref", &failed.owner_ref),
            ("failed_machine_last_operation_state", failed.last_operation.state.as_str()),
            ("failed_machine_last_operation_machine_operation_type", failed.last_operation.kind.as_str()),
        ];
        (id(pool, labels), 1.0)
    };
    let rows = all().flat_map(|pool| lists(pool).1.iter().map(move |failed| row(pool, failed)));
    out.gauges(&name("failed_machines"), &format!("A {kind}'s Machines whose last operation failed."), rows)
}
