//! The metrics about sets and deployments. Most have upstream's names.

use std::{fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcm_api::{
    ConditionStatus, FailedMachine, MachineDeployment, MachineSet, Metadata, PoolCondition, RemovalCause,
    keys::{condition::READY, label::FREEZE},
};

use super::PoolController;
use crate::telemetry::{Collect, Output, condition_rows, labels, object_info, object_labels};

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

impl Collect for PoolController {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        let sets = self.caches.sets.all_or_empty();
        out.holds("overshoot", sets.iter().filter(|set| set.label(FREEZE).is_some()).count());
        if !self.config.controllers.pools() {
            return Ok(());
        }
        let infos = sets.iter().map(|set| {
            let class = &set.spec.template.spec.class;
            object_info(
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

        let deployments = self.caches.deployments.all_or_empty();
        self.by_pool(out, &deployments, &sets)?;
        let infos =
            deployments.iter().map(|it| object_info(&**it, [("spec_strategy_type", it.spec.strategy.kind.as_str())]));
        out.gauges("mcm_machine_deployment_info", "A deployment's strategy.", infos)?;
        pools(out, "deployment", &deployments, &DEPLOYMENT_FIGURES, |it| {
            (&it.status.conditions, &it.status.failed_machines)
        })
    }
}

impl PoolController {
    /// Whether each pool is ready, and what it has removed.
    fn by_pool(
        &self,
        out: &mut Output,
        deployments: &[Arc<MachineDeployment>],
        sets: &[Arc<MachineSet>],
    ) -> fmt::Result {
        use RemovalCause::*;
        let lone_sets = sets.iter().filter(|set| self.caches.deployment_of(&***set).is_none());
        let pools = deployments
            .iter()
            .map(|it| ("MachineDeployment", it.name(), &it.status.conditions, it.status.observed_generation));
        let lone_sets =
            lone_sets.map(|it| ("MachineSet", it.name(), &it.status.conditions, it.status.observed_generation));
        let pools: Vec<_> = pools.chain(lone_sets).collect();
        let of_pool = |kind: &str, pool: &str, label, value: &str| {
            labels([("namespace", &self.config.namespace), ("kind", kind), ("pool", pool), (label, value)])
        };

        let rows = pools.iter().filter_map(|&(kind, pool, conditions, observed_generation)| {
            let ready = conditions.iter().find(|condition| condition.kind == READY);
            let is_ready = ready.is_some_and(|condition| condition.status == ConditionStatus::True);
            // A status without the condition is that of upstream's manager, which runs beside this process.
            let reason = ready.map(|it| it.reason.as_str()).or((observed_generation <= 0).then_some("NoStatus"))?;
            Some((of_pool(kind, pool, "reason", reason), is_ready.into()))
        });
        out.gauges("mcm_pool_ready", "Whether a deployment, or a set that stands alone, is Ready.", rows)?;

        // Each series begins at zero, or an alert would not see its first increase.
        let (tracked, mut rows) = (self.tracked.lock(), Vec::new());
        for (kind, pool) in pools.iter().map(|&(kind, pool, ..)| (kind, pool)).chain([("", "")]) {
            let counts = tracked.get(&if pool.is_empty() { String::new() } else { format!("{kind}/{pool}") });
            for cause in &[Rollout, Repair, ScaleDown, Autoscaler, User, NeverJoined, NodeDeleted, Age, CanaryFailed] {
                let count = counts.and_then(|it| it.removed.get(cause.as_str())).copied().unwrap_or(0);
                rows.push((of_pool(kind, pool, "cause", cause.as_str()), count as f64));
            }
        }
        out.counters("mcm_machine_removals", "Machines whose deletion has begun, by cause.", rows)
    }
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
        out.gauges(&name(end), &help, all().filter_map(|pool| Some((object_labels(pool, []), read(pool)? as f64))))?;
    }
    let rows = all().flat_map(|pool| condition_rows(pool, lists(pool).0.iter().map(|c| (&c.kind, &c.status))));
    out.gauges(&name("status_condition"), &format!("A {kind}'s conditions: False 0, True 1, Unknown 2."), rows)?;
    let row = |pool: &K, failed: &FailedMachine| {
        let labels = [
            ("failed_machine_name", &*failed.name),
            ("failed_machine_provider_id", &failed.provider_id),
            ("failed_machine_owner_ref", &failed.owner_ref),
            ("failed_machine_last_operation_state", failed.last_operation.state.as_str()),
            ("failed_machine_last_operation_machine_operation_type", failed.last_operation.kind.as_str()),
        ];
        (object_labels(pool, labels), 1.0)
    };
    let rows = all().flat_map(|pool| lists(pool).1.iter().map(move |failed| row(pool, failed)));
    out.gauges(&name("failed_machines"), &format!("A {kind}'s Machines whose last operation failed."), rows)
}
