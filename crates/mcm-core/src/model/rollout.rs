//! When a template needs a rollout, and when a rollout is complete.

use mcm_api::{
    ClassReference, Machine, MachineDeployment, MachineSet, MachineSpec, MachineTemplate, Metadata, Phase,
    PoolCondition,
    keys::{annotation::REVISION, label::TEMPLATE_HASH},
};

use super::preserve;
use crate::kit::Phrase;

/// The part of a template that only a new Machine can take on.
pub(crate) fn identity(template: &MachineTemplate) -> MachineTemplate {
    let mut metadata = template.metadata.clone();
    metadata.labels.remove(TEMPLATE_HASH);
    MachineTemplate { metadata, spec: with_settings(&template.spec, &MachineSpec::default()) }
}

/// Whether a change from one template to the other needs no rollout.
pub fn same_template(one: &MachineTemplate, other: &MachineTemplate) -> bool {
    identity(one) == identity(other)
}

/// The set that has the deployment's template. Each of its sets is given with the number of its Machines.
pub fn current_set<'a>(
    deployment: &MachineDeployment,
    sets: impl IntoIterator<Item = (&'a MachineSet, usize)>,
) -> Option<&'a MachineSet> {
    // A set that is being deleted gets a successor, unless that would fail to adopt its Machines.
    let may_be_current = |&(set, machines): &(&MachineSet, usize)| {
        let is_dying = set.is_deleting() && !is_orphaning(set) && machines > 0;
        !is_dying && same_template(&set.spec.template, &deployment.spec.template)
    };
    // Sets that are restored together lose their ages. Of equal ones, a set in use comes first.
    let rank = |&(set, machines): &(&'a MachineSet, usize)| {
        let is_empty = machines == 0 && (set.is_deleting() || set.spec.replicas <= 0);
        (set.is_deleting(), is_empty, set.created_at(), set.name())
    };
    sets.into_iter().filter(may_be_current).min_by_key(rank).map(|(set, _)| set)
}

/// The revision of a set or deployment, or 0.
pub fn revision(object: &impl Metadata) -> i64 {
    object.annotation(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Whether the object is being deleted with `--cascade=orphan`.
pub(crate) fn is_orphaning(object: &impl Metadata) -> bool {
    object.is_deleting() && object.has_finalizer("orphan")
}

/// `spec` with the timeouts, the node template and the class kind of `source`.
pub(crate) fn with_settings(spec: &MachineSpec, source: &MachineSpec) -> MachineSpec {
    let class = ClassReference { kind: source.class.kind.clone(), ..spec.class.clone() };
    MachineSpec { class, provider_id: spec.provider_id.clone(), ..source.clone() }
}

/// Whether [`with_settings`] would change nothing. It copies nothing, as each Machine is asked in each reconcile of its pool.
pub(crate) fn has_settings(spec: &MachineSpec, source: &MachineSpec) -> bool {
    // No `..`, so that a new field cannot be forgotten.
    fn settings(spec: &MachineSpec) -> impl PartialEq {
        let MachineSpec {
            class,
            provider_id: _,
            node_template,
            creation_timeout,
            health_timeout,
            disable_health_timeout,
            drain_timeout,
            max_evict_retries,
            node_conditions,
            in_place_update_timeout,
            machine_preserve_timeout,
        } = spec;
        let timeouts =
            [creation_timeout, health_timeout, drain_timeout, in_place_update_timeout, machine_preserve_timeout];
        (&class.kind, node_template, timeouts, disable_health_timeout, max_evict_retries, node_conditions)
    }
    settings(spec) == settings(source)
}

/// The reason of the Progressing condition of a rollout that has stalled.
pub const STALLED: &str = "ProgressDeadlineExceeded";

/// Whether this Progressing condition is that of a rollout which waits for a policy.
pub fn waits_for_policy(progressing: &PoolCondition) -> bool {
    Phrase::ROLLOUT_WAITS.is_in(&progressing.message)
}

/// Whether the Machine counts as available.
pub fn is_available(machine: &Machine) -> bool {
    !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
}

/// Whether a rollout is complete. `updated` are the Machines of the present template, out of `all`. One that has failed
/// and is preserved counts, as nothing will replace it.
pub fn is_complete<'a>(replicas: usize, all: usize, updated: impl IntoIterator<Item = &'a Machine>) -> bool {
    let settled = updated.into_iter().filter(|machine| is_available(machine) || preserve::is_failed_and_kept(machine));
    all == replicas && settled.count() == replicas
}
