//! The order in which a deployment attends to its business.

use std::sync::Arc;

use mcm_api::{
    MachineDeployment, MachineDeploymentStatus, MachineSet, Metadata, StrategyType,
    keys::{
        annotation::{REVISION, SCALER_TIME},
        finalizer,
    },
};

use super::{
    adoption, autoscaler, canary, held, in_place, progress,
    queue::Queue,
    revision, rollout, scaling, sizes,
    snapshot::Snapshot,
    step::{Action, Edit, Operation, Stage, Step},
    template::new_set,
};
use crate::model::{
    bounds::Bounds,
    membership::SetState,
    rollout::{is_orphaning, same_template},
};

pub(super) fn sync_deployment(
    pool: &Snapshot,
    queue: Option<&Queue>,
    deployment: &Arc<MachineDeployment>,
) -> Option<Step> {
    let hold = |held| Step::update_deployment(deployment, |it| it.set_finalizer(finalizer::MANAGER, held));
    let sets = || pool.sets.iter().map(|member| member.set);
    if deployment.is_deleting() {
        let step = match is_orphaning(&**deployment) || pool.sets.is_empty() {
            true => hold(false),
            false => {
                Step::batch(Operation::Deployment, Action::DeleteSets, sets().filter(|set| !set.is_deleting()).cloned())
            }
        };
        return step.map(Step::on_live_read);
    }
    let (_, bounds) = pool.synced_deployment()?;
    // After an edit of the selector, the earlier sets stay. They are rolled out like any other.
    let releasable = sets().filter(|set| !adoption::predates(&deployment.spec.selector, set));
    let claims = adoption::claim(&**deployment, &deployment.spec.selector, releasable, pool.other_sets);
    let claiming = Step::batch(Operation::Deployment, Action::UpdateSets, claims).map(Step::on_live_read);
    if let Some(step) = pool.due(Stage::Finalizer, hold(true)).or_else(|| pool.due(Stage::Claim, claiming)) {
        return Some(step);
    }
    // Until a set is adopted, its Machines are not counted, and the other sets would make up for them.
    let may_matter =
        |set: &Arc<MachineSet>| set.spec.replicas > 0 || same_template(&set.spec.template, &deployment.spec.template);
    if adoption::adoptable(&deployment.spec.selector, pool.other_sets).any(may_matter) {
        return None;
    }
    // The set that cannot be read may be the current one, and nobody knows its size.
    if sets().any(|set| pool.errors.of(&**set).is_some()) {
        return None;
    }
    // After a restore, sets look empty until they have adopted their Machines.
    let is_adopting = |member: &SetState| {
        let can_adopt = member.problem.is_none() && !member.set.is_deleting();
        can_adopt && adoption::adoptable(&member.set.spec.selector, pool.unowned).next().is_some()
    };
    // A set that is full is not worth waiting for, once an adoption was refused.
    let is_refused = |member: &SetState| {
        member.live.len() >= member.wanted && pool.state.failure(&Operation::Set(member.name())).is_some()
    };
    if pool.sets.iter().any(|member| is_adopting(member) && !is_refused(member)) {
        return None;
    }
    let is_paused = deployment.spec.paused;
    let scale = || match queue.filter(|_| pool.has_queue()) {
        Some(_) if in_place::is_moving(pool) => None,
        Some(queue) => {
            in_place::close_old_sets(pool).or_else(|| pool.due(Stage::Resize, sizes::next(pool, queue, bounds)))
        }
        None => scaling::apply(pool, scaling::next(pool, bounds, is_paused)?, bounds),
    };
    let advance = || match revision::roll_back(pool, deployment) {
        // The rollout is about to be taken back, so it does not go on meanwhile.
        Some(roll_back) => pool.due(Stage::RollBack, Some(roll_back)),
        None => roll(pool, queue, deployment, bounds),
    };
    let clean_up = || pool.due(Stage::CleanUp, revision::clean_up(pool, deployment));
    autoscaler::next(pool, deployment)
        .or_else(|| pool.due(Stage::PassOn, pass_on(pool, deployment)))
        .or_else(|| in_place::account_for_moves(pool, bounds))
        .or_else(|| canary::next(pool, bounds))
        .or_else(scale)
        .or_else(|| held::note(pool, queue))
        .or_else(|| (!is_paused).then(advance)?)
        .or_else(|| (is_paused || progress::is_complete(pool, bounds)).then(clean_up)?)
}

/// Keeps the sets in step with the deployment, and the deployment with the current set's revision.
fn pass_on(pool: &Snapshot, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let edits = pool.sets.iter().filter(|member| !member.set.is_deleting()).filter_map(|member| {
        Edit::of(member.set, |set| {
            // The last good set takes nothing from a template whose canary has failed.
            if pool.is_current(member) && pool.rejected().is_none() {
                revision::make_current(pool, deployment, set);
            } else if let Some(time) = deployment.annotation(SCALER_TIME).filter(|_| !member.is_empty()) {
                set.set_annotation(SCALER_TIME, Some(time));
            }
        })
    });
    Step::batch(Operation::Deployment, Action::UpdateSets, edits).or_else(|| {
        let number = pool.latest()?.set.annotation(REVISION)?;
        Step::update_deployment(deployment, |deployment| deployment.set_annotation(REVISION, Some(number)))
    })
}

fn roll(pool: &Snapshot, queue: Option<&Queue>, deployment: &Arc<MachineDeployment>, bounds: Bounds) -> Option<Step> {
    let is_recreated = pool.uses(StrategyType::Recreate) && queue.is_none();
    match pool.current() {
        _ if is_recreated && (pool.is_rolling() || pool.current().is_some()) => {
            scaling::apply(pool, rollout::recreate(pool, bounds), bounds)
        }
        None => Some(create_set(pool, deployment, bounds)),
        Some(current) if current.set.is_deleting() => None,
        Some(current) if pool.uses(StrategyType::InPlaceUpdate) => in_place::roll(pool, queue, current, bounds),
        // The sets delete what the queue admits, and their sizes follow.
        Some(_) if queue.is_some() => None,
        Some(current) => scaling::apply(pool, rollout::rolling(pool, current, bounds), bounds),
    }
}

/// The fresh read makes sure that no set with this template is waiting to be adopted.
fn create_set(pool: &Snapshot, deployment: &Arc<MachineDeployment>, bounds: Bounds) -> Step {
    let mut set = new_set(deployment);
    let mut all = pool.sets.iter().map(|member| member.set).chain(pool.other_sets);
    if all.any(|other| other.name() == set.name()) {
        let collision_count = Some(deployment.status.collision_count.unwrap_or(0).wrapping_add(1));
        let status = MachineDeploymentStatus { collision_count, ..deployment.status.clone() };
        return Step::new(Operation::Deployment, Action::ReportDeployment(Arc::clone(deployment), status))
            .on_live_read();
    }
    let size = if pool.terms.is_some() && pool.is_rolling() { 0 } else { rollout::grown(pool, bounds) };
    revision::make_current(pool, deployment, &mut set);
    scaling::resize(&mut set, size, bounds);
    let event = scaling::scaled_event(&set, 0, size);
    Step::new(Operation::Deployment, Action::CreateSet(Box::new(set))).with_events(event).on_live_read()
}
