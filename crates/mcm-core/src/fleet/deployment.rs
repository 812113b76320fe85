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
    Action, Edit, Stage, Step, Work, autoscaler,
    bounds::Bounds,
    census::{Census, Count},
    in_place, is_orphaning, ownership, progress, revision, rollout, same_template, scaling,
    template::new_set,
};
use crate::unreadable;

pub(super) fn steer(census: &Census, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let hold = |held| Step::update_deployment(deployment, |it| it.set_finalizer(finalizer::MANAGER, held));
    let sets = || census.sets.iter().map(|count| count.set);
    if deployment.is_deleting() {
        let step = match is_orphaning(&**deployment) || census.sets.is_empty() {
            true => hold(false),
            false => Step::batch(Work::Steer, Action::DeleteSets, sets().filter(|set| !set.is_deleting()).cloned()),
        };
        return step.map(Step::on_fresh_read);
    }
    let (_, bounds) = census.steered()?;
    // After an edit of the selector, the earlier sets stay. They are rolled out like any other.
    let releasable = sets().filter(|set| !ownership::predates(&deployment.spec.selector, set));
    let claims = ownership::claim(&**deployment, &deployment.spec.selector, releasable, census.other_sets);
    let claiming = Step::batch(Work::Steer, Action::UpdateSets, claims).map(Step::on_fresh_read);
    if let Some(step) = census.due(Stage::Finalizer, hold(true)).or_else(|| census.due(Stage::Claim, claiming)) {
        return Some(step);
    }
    // Until a set is adopted, its Machines are not counted, and the other sets would make up for them.
    let may_matter =
        |set: &Arc<MachineSet>| set.spec.replicas > 0 || same_template(&set.spec.template, &deployment.spec.template);
    if ownership::adoptable(&deployment.spec.selector, census.other_sets).any(may_matter) {
        return None;
    }
    // The set that cannot be read may be the current one, and nobody knows its size.
    if sets().any(|set| unreadable::problem(&**set).is_some()) {
        return None;
    }
    // After a restore, sets look empty until they have adopted their Machines.
    let is_adopting = |count: &Count| {
        let can_adopt = count.problem.is_none() && !count.set.is_deleting();
        can_adopt && ownership::adoptable(&count.set.spec.selector, census.strays).next().is_some()
    };
    // A set that is full is not worth waiting for, once an adoption was refused.
    let is_refused =
        |count: &Count| count.live.len() >= count.wanted && census.memory.failure(&Work::Tend(count.name())).is_some();
    if census.sets.iter().any(|count| is_adopting(count) && !is_refused(count)) {
        return None;
    }
    let is_paused = deployment.spec.paused;
    let scale = || scaling::apply(scaling::next(census, bounds, is_paused)?, bounds);
    let advance = || match revision::roll_back(census, deployment) {
        // The rollout is about to be taken back, so it does not go on meanwhile.
        Some(roll_back) => census.due(Stage::RollBack, Some(roll_back)),
        None => roll(census, deployment, bounds),
    };
    let clean_up = || census.due(Stage::CleanUp, revision::clean_up(census, deployment));
    autoscaler::next(census, deployment)
        .or_else(|| census.due(Stage::PassOn, pass_on(census, deployment)))
        .or_else(|| in_place::account_for_moves(census, bounds))
        .or_else(scale)
        .or_else(|| (!is_paused).then(advance)?)
        .or_else(|| (is_paused || progress::is_complete(census, bounds)).then(clean_up)?)
}

/// Keeps the sets in step with the deployment, and the deployment with the current set's revision.
fn pass_on(census: &Census, deployment: &Arc<MachineDeployment>) -> Option<Step> {
    let edits = census.sets.iter().filter(|count| !count.set.is_deleting()).filter_map(|count| {
        Edit::of(count.set, |set| {
            if census.is_current(count) {
                revision::make_current(census, deployment, set);
            } else if let Some(time) = deployment.annotation(SCALER_TIME).filter(|_| !count.is_empty()) {
                set.set_annotation(SCALER_TIME, Some(time));
            }
        })
    });
    Step::batch(Work::Steer, Action::UpdateSets, edits).or_else(|| {
        let number = census.current()?.set.annotation(REVISION)?;
        Step::update_deployment(deployment, |deployment| deployment.set_annotation(REVISION, Some(number)))
    })
}

fn roll(census: &Census, deployment: &Arc<MachineDeployment>, bounds: Bounds) -> Option<Step> {
    let strategy = &deployment.spec.strategy.kind;
    match (census.current(), strategy) {
        (_, StrategyType::Recreate) if census.is_rolling() || census.current().is_some() => {
            scaling::apply(rollout::recreate(census, bounds), bounds)
        }
        (None, _) => Some(create_set(census, deployment, bounds)),
        (Some(current), _) if current.set.is_deleting() => None,
        (Some(current), StrategyType::InPlaceUpdate) => in_place::roll(census, current, bounds),
        (Some(current), _) => scaling::apply(rollout::rolling(census, current, bounds), bounds),
    }
}

/// The fresh read makes sure that no set with this template is waiting to be adopted.
fn create_set(census: &Census, deployment: &Arc<MachineDeployment>, bounds: Bounds) -> Step {
    let mut set = new_set(deployment);
    let mut all = census.sets.iter().map(|count| count.set).chain(census.other_sets);
    if all.any(|other| other.name() == set.name()) {
        let collision_count = Some(deployment.status.collision_count.unwrap_or(0).wrapping_add(1));
        let status = MachineDeploymentStatus { collision_count, ..deployment.status.clone() };
        return Step::new(Work::Steer, Action::ReportDeployment(Arc::clone(deployment), status)).on_fresh_read();
    }
    let size = rollout::grown(census, bounds);
    revision::make_current(census, deployment, &mut set);
    scaling::resize(&mut set, size, bounds);
    let notice = scaling::scaled_notice(&set, 0, size);
    Step::new(Work::Steer, Action::CreateSet(Box::new(set))).telling(notice).on_fresh_read()
}
