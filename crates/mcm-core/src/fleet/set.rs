//! What a set does besides creating and deleting: its finalizer, adoption, and passing settings on.

use std::{cmp::Reverse, sync::Arc};

use mcm_api::{
    Machine, Metadata, Phase,
    keys::{annotation::PRESERVE, finalizer},
};

use super::{
    Action, Edit, Stage, Step, Work,
    census::{Census, Count},
    is_orphaning, ownership,
    template::with_settings,
};
use crate::{
    preserve::{self, Wish},
    time::after,
    unreadable,
};

pub(super) fn tend(census: &Census, count: &Count) -> Option<Step> {
    let set = count.set;
    let work = || Work::Tend(count.name());
    let hold = |held| {
        Step::batch(work(), Action::UpdateSets, Edit::of(set, |set| set.set_finalizer(finalizer::MANAGER, held)))
    };
    if set.is_deleting() {
        return (is_orphaning(&**set) || count.total() == 0).then(|| hold(false))?.map(Step::on_fresh_read);
    }
    if count.problem.is_some() {
        return None;
    }
    let update = |edits: Vec<Edit<Machine>>| Step::batch(work(), Action::UpdateMachines, edits);
    let claims = || ownership::claim(&**set, &set.spec.selector, count.member.machines.iter(), census.strays);
    let settings = || count.live.iter().filter_map(|machine| pass_settings_on(count, machine)).collect();
    census
        .due(Stage::Finalizer, hold(true))
        .or_else(|| census.due(Stage::Claim, update(claims()).map(Step::on_fresh_read)))
        .or_else(|| census.due(Stage::Preserve, update(auto_preserve(census, count))))
        .or_else(|| census.due(Stage::PassOn, update(settings())))
}

fn pass_settings_on(count: &Count, machine: &Arc<Machine>) -> Option<Edit<Machine>> {
    let spec = with_settings(&machine.spec, &count.set.spec.template.spec);
    if spec == machine.spec || unreadable::problem(&**machine).is_some() {
        return None;
    }
    Edit::of(machine, |machine| match machine.phase() {
        Phase::Failed => machine.spec.class = spec.class,
        _ => machine.spec = spec,
    })
}

/// Preserves the newest failures up to the limit, and lets the oldest go when the limit drops.
pub(super) fn auto_preserve(census: &Census, count: &Count) -> Vec<Edit<Machine>> {
    let limit = usize::try_from(count.set.spec.auto_preserve_failed_machine_max).unwrap_or(0);
    // One that failed a whole timeout ago has been preserved already.
    let is_eligible = |machine: &Machine| {
        *machine.phase() == Phase::Failed
            && Wish::of(machine).is_none()
            && preserve::expiry(machine).is_none()
            && census.now < after(machine.phase_since(), preserve::timeout(machine, census.settings))
    };
    let is_kept = |machine: &Machine| Wish::of(machine) == Some(Wish::Auto);
    let mut machines: Vec<_> = count.live.iter().filter(|machine| is_kept(machine) || is_eligible(machine)).collect();
    machines.sort_by_key(|machine| (!is_kept(machine), Reverse(machine.created_at()), machine.name()));
    let edit = |(rank, machine): (usize, &&Arc<Machine>)| match (rank < limit, is_kept(machine)) {
        (true, false) => Edit::of(machine, |machine| machine.set_annotation(PRESERVE, Some(Wish::AUTO))),
        (false, true) => Edit::of(machine, |machine| machine.set_annotation(PRESERVE, None)),
        _ => None,
    };
    machines.into_iter().enumerate().filter_map(edit).collect()
}
