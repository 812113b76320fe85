//! Which pod goes next, and what holds the rest.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use mcm_api::Metadata;

use super::{
    Behavior, Rules,
    attempts::{Request, Verb, charged},
    blocker::{Blocker, Cause},
    diagnosis::{diagnose, with_lost_evictions},
    input::{Drain, Progress},
    pods::{Drainer, QUIET},
    record::Departure,
    refusal::Refusal,
    terms::Override,
};
use crate::{
    kit::{ParseErrors, Requeue},
    time::after,
    view::{Name, Pdb, Pod},
};

/// How many pods are recorded as deleted in spite of a budget.
const MOST_OVERRIDDEN: usize = 20;

/// The findings of one look at the pods.
#[derive(Default)]
struct Round {
    requests: Vec<Request>,
    held: Vec<(Cause, Name)>,
    deadlines: Vec<Timestamp>,
    /// How many more pods with volumes may start to leave.
    slots: usize,
    /// By budget: how many of the requests would take its room.
    charges: BTreeMap<String, i32>,
    /// Whether a pod or volume is leaving unhindered, or is about to.
    is_moving: bool,
}

impl Drain<'_> {
    /// Decides the next step.
    pub fn next(&self) -> Progress {
        self.next_under(Rules::NONE, ParseErrors::NONE)
    }

    /// The same under a policy's rules, and where some of the pods and budgets do not parse.
    pub(crate) fn next_under(&self, rules: &Rules, errors: &ParseErrors) -> Progress {
        Drainer { drain: self, errors, rules }.next()
    }
}

impl Drainer<'_> {
    fn next(&self) -> Progress {
        let mut record = self.record.clone();
        record.departures = self.departures();
        record.overridden_at = self.overridden_at();
        record.overridden_pods = self.overridden_pods();
        record.emptied_at = self.emptied_at(&record.departures);
        if record != *self.record {
            return Progress::Record(record);
        }

        let mut round = Round { slots: self.free_slots(), ..Round::default() };
        for departure in &record.departures {
            if let Some((cause, until)) = self.awaited(departure) {
                round.is_moving |= cause.is_routine();
                round.held.push((cause, departure.pod.clone()));
                round.deadlines.push(until);
            }
        }
        let patience_ends = self.overridden.zip(record.overridden_at).map(|(why, since)| after(since, why.patience()));
        round.deadlines.extend(patience_ends);
        let is_patient = patience_ends.is_none_or(|end| self.now < end);

        // However late it is, no pod goes with its VM before it was asked to stop.
        let is_unasked = |pod: &Pod| !pod.is_deleting() && !self.attempts.is_answered(pod, Verb::Delete);
        let mut pods: Vec<_> = self.leaving().filter(|pod| is_patient || is_unasked(pod)).collect();
        pods.sort_by_key(|pod| (Reverse(pod.priority), pod.namespace_name(), pod.name()));
        let (later, due) = self.split_by_order(&pods, &round);
        let (critical, ordinary): (Vec<_>, Vec<_>) = due.into_iter().partition(|pod| pod.is_system_critical());
        ordinary.into_iter().for_each(|pod| self.consider(pod, true, &mut round));
        let has_turn = !round.is_moving || self.overridden.is_some();
        critical.into_iter().for_each(|pod| self.consider(pod, has_turn, &mut round));

        later.iter().for_each(|pod| self.find_volumes(pod, &mut round));
        // As long as the earlier pods are not worth a word, nor are those that wait for them.
        if !round.held.is_empty() {
            round.held.extend(later.into_iter().map(|pod| (Cause::LaterOrder(self.order(pod)), Name::of(&**pod))));
        }

        if !round.requests.is_empty() {
            Progress::Send(round.requests)
        } else if pods.is_empty() && round.held.is_empty() {
            self.await_detaching()
        } else {
            Progress::Wait(Blocker::group(round.held), Requeue::earliest(round.deadlines, self.now))
        }
    }

    /// The pods that wait for others of a lower order, and the rest. An ordinary pod never waits for a critical one.
    fn split_by_order<'p>(&self, pods: &[&'p Arc<Pod>], round: &Round) -> (Vec<&'p Arc<Pod>>, Vec<&'p Arc<Pod>>) {
        let lowest = |with_critical: bool| {
            let running = pods.iter().filter(|pod| !pod.is_finished && !pod.is_released());
            running.filter(|pod| with_critical || !pod.is_system_critical()).map(|pod| self.order(pod)).min()
        };
        let lowest = [lowest(false), lowest(true)];
        // A pod has not gone while its volume is attached, and a later one may be what serves that.
        let is_detaching = round.held.iter().any(|(cause, _)| matches!(cause, Cause::VolumeAttached { .. }));
        pods.iter().copied().partition(|pod| {
            let (behavior, order) = self.rules.of(pod, &self.attempts.namespaces);
            let is_waiting = behavior == Behavior::Evict && !pod.is_deleting() && !pod.is_finished;
            let is_later = lowest[usize::from(pod.is_system_critical())].is_some_and(|lowest| lowest < order);
            self.overridden.is_none() && is_waiting && (is_later || is_detaching && order > self.rules.lowest_order())
        })
    }

    /// When the pods' time to stop began, if budgets are overridden.
    fn overridden_at(&self) -> Option<Timestamp> {
        let why = self.overridden?;
        let Some(since) = self.record.overridden_at else { return self.leaving().next().map(|_| self.now) };
        // A restart may have come between the record and the deletes. The pods then get their time afresh.
        let is_unasked = !self.attempts.has_deleted && self.leaving().any(|pod| !pod.is_deleting());
        Some(if is_unasked && self.now >= after(since, why.patience() / 2) { self.now } else { since })
    }

    /// The pods that were or are about to be deleted, although their budget has too little to spare.
    fn overridden_pods(&self) -> Vec<Name> {
        let mut names = self.record.overridden_pods.clone();
        for budget in self.workload.budgets.iter().filter(|_| self.overridden.is_some()) {
            let is_guarded = |pod: &&Arc<Pod>| !pod.is_deleting() && !pod.is_finished && budget.selects(pod);
            let pods: Vec<_> = self.leaving().filter(is_guarded).map(|pod| Name::of(&**pod)).collect();
            if pods.len() > usize::try_from(budget.allowed).unwrap_or(0) {
                names.extend(pods.into_iter().filter(|pod| !names.contains(pod)).collect::<Vec<_>>());
            }
        }
        names.truncate(MOST_OVERRIDDEN);
        names
    }

    fn free_slots(&self) -> usize {
        if self.overridden.is_some() {
            return usize::MAX;
        }
        let is_under_way = |departure: &&Departure| match self.leaving().find(|pod| pod.id() == departure.uid) {
            // A pod that is stuck gives up its slot, or it would hold all the others until the deadline.
            Some(pod) if pod.is_deleting() => self.stuck(pod).is_none(),
            Some(pod) => self.attempts.may_be_stopping(pod),
            None => !self.workload.pods.iter().any(|pod| pod.id() == departure.uid && !pod.is_finished),
        };
        self.settings
            .volume_eviction_concurrency
            .saturating_sub(self.record.departures.iter().filter(is_under_way).count())
    }

    fn consider(&self, pod: &Arc<Pod>, has_turn: bool, round: &mut Round) {
        if self.behavior(pod) == Behavior::WaitCompleted && !pod.is_deleting() && self.overridden.is_none() {
            round.is_moving = true;
            self.find_volumes(pod, round);
            return round.held.push((Cause::NotCompleted, Name::of(&**pod)));
        }
        let Some(verb) = self.verb(pod) else { return self.await_stop(pod, round) };
        // It may be a mirror pod, or have volumes. Only a VM that goes in any case is a reason to touch it.
        if let Some(problem) = self.errors.of(&**pod).filter(|_| self.overridden.is_none()) {
            return round.held.push((Cause::Unreadable(problem.into()), Name::of(&**pod)));
        }
        let budgets = &self.workload.budgets;
        let request = Request::new(verb, pod, budgets);
        let cause = self.attempts.refusal(pod, verb).map(|(refusal, replicas)| match refusal {
            Refusal::Budget(_) => diagnose(pod, budgets, replicas).unwrap_or_else(|| refusal.cause()),
            _ => refusal.cause(),
        });
        let budget = request.budget().and_then(|_| charged(pod, budgets));
        let cause = cause.or_else(|| {
            let replicas = self.attempts.refusal_by(budget?).filter(|_| !self.attempts.may_be_stopping(pod))?;
            diagnose(pod, budgets, replicas)
        });
        let allowed_at = budget.map_or(Some(Timestamp::MIN), |budget| self.may_ask_at(budget, round));
        let due_at = self.attempts.due_at(&request, budgets).zip(allowed_at).map(|(own, allowed)| own.max(allowed));
        round.deadlines.extend(due_at);
        if due_at.is_some_and(|due| due <= self.now) && (has_turn || verb == Verb::FindVolumes) {
            let needs_slot = self.departure(pod).is_some() && !self.attempts.may_be_stopping(pod);
            // With some volumes still unknown, a pod of lower priority might take the slot.
            if !needs_slot || round.slots > 0 && !self.is_finding_volumes() {
                round.slots -= usize::from(needs_slot);
                budget.iter().for_each(|budget| *round.charges.entry(budget.id().into()).or_default() += 1);
                round.requests.push(request);
            }
        }
        match cause {
            Some(cause) => {
                let (cause, changes_at) = with_lost_evictions(cause, budgets, self.now);
                round.deadlines.extend(changes_at);
                round.held.push((cause, Name::of(&**pod)));
            }
            None => round.is_moving = true,
        }
    }

    /// Follows the claims of a pod that is not to go yet. No pod with a volume goes before all of them are known.
    fn find_volumes(&self, pod: &Arc<Pod>, round: &mut Round) {
        if self.has_unknown_volumes(pod) && !self.attempts.is_answered(pod, Verb::FindVolumes) {
            let request = Request::new(Verb::FindVolumes, pod, &[]);
            round.requests.extend(self.attempts.due_at(&request, &[]).map(|_| request));
        }
    }

    /// A budget is asked for as many pods as it has room for. With none, it is asked for one, as only its answer is sure.
    fn may_ask_at(&self, budget: &Pdb, round: &Round) -> Option<Timestamp> {
        match round.charges.get(budget.id()).copied().unwrap_or(0) {
            charges if budget.is_observed && charges < budget.allowed => Some(Timestamp::MIN),
            0 => self.attempts.probe_at(budget),
            _ => None,
        }
    }

    fn is_finding_volumes(&self) -> bool {
        let is_awaited =
            |pod: &Pod| self.has_unknown_volumes(pod) && self.attempts.refusal(pod, Verb::FindVolumes).is_none();
        self.overridden != Some(Override::Force) && self.leaving().any(|pod| is_awaited(pod))
    }

    /// What to ask for the pod next, unless it is stopping already.
    fn verb(&self, pod: &Pod) -> Option<Verb> {
        let minds_volumes = match self.overridden {
            None => true,
            Some(Override::Deadline) => self.attempts.refusal(pod, Verb::FindVolumes).is_none(),
            Some(Override::Force) => false,
        };
        let cannot_be_evicted =
            matches!(self.attempts.refusal(pod, Verb::Evict), Some((Refusal::NamespaceTerminating, _)));
        if minds_volumes && self.has_unknown_volumes(pod) {
            Some(Verb::FindVolumes)
        } else if pod.is_deleting() {
            None
        } else if self.overridden.is_some() || cannot_be_evicted && !self.may_have_budget(pod) {
            Some(Verb::Delete)
        } else {
            Some(Verb::Evict)
        }
    }

    fn await_stop(&self, pod: &Pod, round: &mut Round) {
        let named_at = after(pod.asked_to_stop_at().unwrap_or(self.now), QUIET);
        let stuck = self.stuck(pod);
        round.is_moving |= stuck.is_none();
        round.deadlines.extend([named_at, Self::stuck_at(pod)]);
        round
            .held
            .extend(stuck.or((self.now >= named_at).then_some(Cause::Stopping)).map(|cause| (cause, Name::of(pod))));
    }

    fn stuck(&self, pod: &Pod) -> Option<Cause> {
        let finalizers = pod.metadata.finalizers.clone().filter(|names| !names.is_empty() && pod.is_released());
        (self.now >= Self::stuck_at(pod)).then(|| finalizers.map_or(Cause::StuckTerminating, Cause::Finalizers))
    }
}
