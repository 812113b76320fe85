//! Revisions: numbering them, going back to one, and forgetting old ones.

use std::sync::Arc;

use mcm_api::{
    MachineDeployment, MachineSet, Metadata,
    keys::{
        annotation::{
            CANARY, CHANGE_CAUSE, DESIRED_REPLICAS, MAX_REPLICAS, MAX_SIZE, MIN_SIZE, NODES_TAINTED, REMOVED_BY_USER,
            REVISION, REVISION_HISTORY, SCALED_DOWN_TO, SCALER_TIME, TRIGGER_DELETION, UNFREEZE,
        },
        label::TEMPLATE_HASH,
    },
};

use super::{
    snapshot::Snapshot,
    step::{Action, Operation, Step},
};
use crate::{
    kit::Event,
    model::{
        canary::Canary,
        rollout::{revision, same_template, with_settings},
    },
};

/// Annotations that do not pass between a deployment and its sets.
const PRIVATE: [&str; 13] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    REVISION,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    NODES_TAINTED,
    UNFREEZE,
    TRIGGER_DELETION,
    REMOVED_BY_USER,
    CANARY,
    SCALED_DOWN_TO,
    MIN_SIZE,
    MAX_SIZE,
];
/// How many earlier numbers a set remembers.
const MOST_HISTORY: usize = 100;

fn history(set: &MachineSet) -> impl DoubleEndedIterator<Item = i64> {
    set.annotation(REVISION_HISTORY).unwrap_or("").split(',').filter_map(|number| number.parse().ok())
}

fn shared(object: &impl Metadata) -> impl Iterator<Item = (&String, &String)> {
    object.meta().annotations.iter().flatten().filter(|(key, _)| !PRIVATE.contains(&key.as_str()))
}

/// Gives the current set what it takes from the deployment, and the highest revision.
pub(super) fn make_current(pool: &Snapshot, deployment: &MachineDeployment, set: &mut MachineSet) {
    shared(deployment).for_each(|(key, value)| set.set_annotation(key, Some(value)));
    set.spec.min_ready_seconds = deployment.spec.min_ready_seconds;
    set.spec.auto_preserve_failed_machine_max = deployment.spec.auto_preserve_failed_machine_max;
    set.spec.template.spec = with_settings(&set.spec.template.spec, &deployment.spec.template.spec);

    let (own, highest_old) = (revision(set), pool.old().map(|old| revision(&**old.set)).max().unwrap_or(0));
    if own > highest_old || own == i64::MAX {
        return;
    }
    if own > 0 {
        let mut numbers: Vec<_> = history(set).rev().take(MOST_HISTORY - 1).map(|number| number.to_string()).collect();
        numbers.reverse();
        numbers.push(own.to_string());
        set.set_annotation(REVISION_HISTORY, Some(&numbers.join(",")));
    }
    set.set_annotation(REVISION, Some(&highest_old.max(0).saturating_add(1).to_string()));
}

pub(super) fn roll_back(pool: &Snapshot, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let wanted = deployment.spec.rollback_to.as_ref()?.revision;
    let sets = || pool.sets.iter().map(|member| &**member.set);
    let target = match wanted {
        0 if pool.rejected().is_some() => pool.current().map(|good| &**good.set),
        0 => pool.old().map(|old| &**old.set).max_by_key(|set| revision(*set)),
        _ => {
            sets().find(|set| revision(*set) == wanted).or_else(|| sets().find(|set| history(set).any(|n| n == wanted)))
        }
    };
    let event = match target {
        None => Event::warning(
            "DeploymentRollbackRevisionNotFound",
            format!("There is no revision {wanted} to roll back to"),
        ),
        Some(set) if same_template(&set.spec.template, &deployment.spec.template) => Event::warning(
            "DeploymentRollbackTemplateUnchanged",
            format!("Revision {} has the present template", revision(set)),
        ),
        Some(set) => Event::normal("DeploymentRollback", format!("Rolled back to revision {}", revision(set))),
    };
    let step = Step::update_deployment(deployment, |deployment| {
        deployment.spec.rollback_to = None;
        if let Some(set) = target.filter(|_| !event.is_warning) {
            deployment.spec.template = set.spec.template.clone();
            deployment.spec.template.metadata.labels.remove(TEMPLATE_HASH);
            // It describes the revision that is being left, and would pass to the set that returns.
            deployment.set_annotation(CHANGE_CAUSE, None);
            let restored = shared(set).filter(|(key, _)| *key != SCALER_TIME);
            restored.for_each(|(key, value)| deployment.set_annotation(key, Some(value)));
        }
    });
    Some(step?.with_events([event]).on_live_read())
}

/// Deletes the empty ones among the oldest sets beyond the limit.
pub(super) fn clean_up(pool: &Snapshot, deployment: &MachineDeployment) -> Option<Step> {
    let limit = usize::try_from(deployment.spec.revision_history_limit?).ok()?;
    let mut old: Vec<_> = pool.old().filter(|old| !old.set.is_deleting()).collect();
    old.sort_by_key(|old| revision(&**old.set));
    let beyond = old.iter().take(old.len().saturating_sub(limit));
    // A canary keeps its verdict on its set, and needs the last good one to go back to.
    let rejected = pool.rejected().map(|(rejected, _)| rejected.name());
    let needed = rejected.or(pool.canary().filter(Canary::is_undecided).map(|canary| canary.previous));
    let empty = beyond.filter(|old| old.is_empty() && Some(old.name()) != needed).map(|old| Arc::clone(old.set));
    Step::batch(Operation::Deployment, Action::DeleteSets, empty).map(Step::on_live_read)
}
