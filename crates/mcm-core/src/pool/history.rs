//! Which Machines a pool has removed, and why.
//!
//! A removal is entered when it begins. Its entry in the deployment's status is what carries the cause across a restart,
//! since a note on each Machine would cost a write.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::{
    Machine, MachineDeployment, MachineSet, Metadata, Removal, RemovalCause,
    keys::annotation::{MARKED_FOR_DELETION, REPLACE},
};

use crate::{
    drain::Record,
    model::{health, interruption::notice, membership::PoolObjects, rollout::same_template},
    settings::Settings,
    text::clipped,
    time::{after, to_seconds},
};

const MOST_ENTRIES: usize = 50;
/// A delete that has had no effect after this time never will. Whoever deletes the Machine later has another cause.
const DELETE_LASTS: Duration = Duration::from_mins(2);
const INFERRED: &str = "This cause is inferred, because the deletion began before this controller started.";

/// The entry for a Machine that goes for this cause.
pub(super) fn entry(machine: &Machine, cause: RemovalCause, message: &str) -> Removal {
    let mut entry = Removal::default();
    (entry.name, entry.cause, entry.message) = (machine.name().into(), cause, clipped(message, 300));
    entry
}

fn interrupted(machine: &Machine) -> Option<Removal> {
    notice(machine).map(|notice| entry(machine, RemovalCause::Interruption, notice))
}

/// The removals of one pool.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// By Machine name, the entries for deletes that the pool has sent, and when.
    sent: BTreeMap<String, (Removal, Timestamp)>,
    /// By Machine name.
    under_way: BTreeMap<String, Removal>,
    ended: Vec<Removal>,
    is_loaded: bool,
    /// How often it has changed, and how often it had when it was last written.
    changes: (u64, u64),
    /// Whether all that have ended since then had failed, and at least one has. Their going is no progress.
    pub(super) has_only_lost_failures: Option<bool>,
}

impl History {
    /// Records that the pool is about to delete a Machine.
    pub fn will_delete(&mut self, entry: Removal, now: Timestamp) {
        self.sent.retain(|_, (_, sent_at)| now < after(*sent_at, DELETE_LASTS));
        self.sent.insert(entry.name.clone(), (entry, now));
    }

    /// Records that a Machine's deletion has begun. Gives its entry, and whether the pool itself deleted it.
    pub fn begin(&mut self, machine: &Machine, is_node_deleted: bool, now: Timestamp) -> (Removal, bool) {
        let own = self.sent.remove(machine.name()).filter(|(_, sent_at)| now < after(*sent_at, DELETE_LASTS));
        let is_own = own.is_some();
        let cause = if is_node_deleted { RemovalCause::NodeDeleted } else { RemovalCause::User };
        let entry = own.map(|(entry, _)| entry).or(interrupted(machine)).unwrap_or_else(|| entry(machine, cause, ""));
        (self.open(entry, machine, now), is_own)
    }

    /// Records a deletion whose beginning was not seen. The stored entry, if there is one, will correct its cause.
    pub fn resume(
        &mut self,
        machine: &Machine,
        (set, deployment): (&MachineSet, Option<&MachineDeployment>),
        settings: &Settings,
        now: Timestamp,
    ) -> RemovalCause {
        let (conditions, is_surplus) = (&machine.status.conditions, set.status.replicas > set.spec.replicas);
        let cause = if set.is_deleting() || machine.annotation(REPLACE).is_some() {
            RemovalCause::User
        } else if machine.annotation(MARKED_FOR_DELETION).is_some() {
            RemovalCause::Autoscaler
        } else if settings.has_target && conditions.is_empty() {
            RemovalCause::NeverJoined
        } else if settings.has_target && health::judge(conditions, machine, settings).is_some() {
            RemovalCause::Repair
        } else if !is_surplus {
            RemovalCause::User
        } else if deployment.is_none_or(|it| same_template(&set.spec.template, &it.spec.template)) {
            RemovalCause::ScaleDown
        } else {
            RemovalCause::Rollout
        };
        self.open(interrupted(machine).unwrap_or_else(|| entry(machine, cause, INFERRED)), machine, now).cause
    }

    fn open(&mut self, mut entry: Removal, machine: &Machine, now: Timestamp) -> Removal {
        entry.began_at = Some(Time(machine.deleted_at().unwrap_or(to_seconds(now))));
        describe(&mut entry, machine);
        self.under_way.insert(entry.name.clone(), entry.clone());
        self.changes.0 += 1;
        entry
    }

    /// Records that a Machine is gone. It is given as it last was.
    pub fn end(&mut self, machine: &Machine, now: Timestamp) {
        let Some(mut entry) = self.under_way.remove(machine.name()) else { return };
        describe(&mut entry, machine);
        entry.ended_at = Some(Time(to_seconds(now)));
        let had_failed = matches!(entry.cause, RemovalCause::Repair | RemovalCause::NeverJoined);
        self.has_only_lost_failures = Some(had_failed && self.has_only_lost_failures != Some(false));
        self.ended.push(entry);
        self.ended.drain(..self.ended.len().saturating_sub(MOST_ENTRIES));
        self.changes.0 += 1;
    }

    /// Whether it knows what the status holds.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// Takes in what an earlier process stored.
    pub fn load(&mut self, stored: Vec<Removal>, pool: &PoolObjects, now: Timestamp) {
        let exists = |name: &str| pool.members.iter().flat_map(|member| &member.machines).any(|it| it.name() == name);
        let mut earlier = Vec::new();
        for mut entry in stored {
            let mut known = self.under_way.get_mut(&entry.name).into_iter().chain(&mut self.ended);
            match known.find(|it| (&it.name, &it.began_at) == (&entry.name, &entry.began_at)) {
                Some(known) => (known.cause, known.message) = (entry.cause, entry.message),
                None if entry.ended_at.is_some() => earlier.push(entry),
                // A Machine that is no longer being deleted was restored.
                None if exists(&entry.name) => self.changes.0 += 1,
                None => {
                    entry.ended_at = Some(Time(to_seconds(now)));
                    earlier.push(entry);
                    self.changes.0 += 1;
                }
            }
        }
        self.ended.splice(..0, earlier);
        self.is_loaded = true;
    }

    /// The entries for the status if they have changed, and the number to give to [`written`](Self::written).
    pub fn unwritten(&self) -> Option<(Vec<Removal>, u64)> {
        let (changes, written) = self.changes;
        if changes == written {
            return None;
        }
        let mut under_way: Vec<_> = self.under_way.values().collect();
        under_way.sort_by_key(|entry| entry.began_at.as_ref().map(|time| time.0));
        let excess = (self.ended.len() + under_way.len()).saturating_sub(MOST_ENTRIES);
        Some((self.ended.iter().chain(under_way).skip(excess).cloned().collect(), changes))
    }

    /// Records that the status holds those entries.
    pub fn written(&mut self, changes: u64) {
        self.changes.1 = changes;
        self.has_only_lost_failures.take_if(|_| changes == self.changes.0);
    }
}

/// Fills in what may become known only during the deletion.
fn describe(entry: &mut Removal, machine: &Machine) {
    entry.node = machine.node_name().unwrap_or_default().into();
    entry.provider_id = clipped(&machine.spec.provider_id, 300);
    entry.overridden_pods = Record::of(machine).overridden_pods.iter().map(ToString::to_string).collect();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{RemovalCause::*, *};
    use crate::fixtures::{at, condition, machine, parse, with};

    fn deleted(name: &str, seconds: i64) -> Machine {
        with(&machine(), json!({ "metadata": { "name": name, "deletionTimestamp": at(seconds) } }))
    }

    fn entries(history: &History) -> Vec<Removal> {
        history.unwritten().unwrap().0
    }

    #[test]
    fn a_deletion_is_the_pools_own_only_soon_after_it_sent_one() {
        for (sent, is_node_deleted, began, want) in [
            (true, true, 5, (Rollout, true)),
            (true, false, 500, (User, false)),
            (false, true, 5, (NodeDeleted, false)),
        ] {
            let (mut history, machine) = (History::default(), deleted("m", began));
            if sent {
                history.will_delete(entry(&machine, Rollout, ""), at(0));
            }
            let (entry, is_own) = history.begin(&machine, is_node_deleted, at(began));
            assert_eq!((entry.cause, is_own), want);
        }
    }

    #[test]
    fn a_restart_keeps_the_stored_causes_and_closes_what_ended_meanwhile() {
        let machines = [deleted("went", 1), deleted("goes", 2)];
        let mut first = History::default();
        for machine in &machines {
            first.will_delete(entry(machine, Autoscaler, "why"), at(0));
            first.begin(machine, false, at(2));
        }
        let mut second = History::default();
        second.resume(&machines[1], (&MachineSet::default(), None), &Settings::default(), at(9));
        second.load(entries(&first), &PoolObjects::default(), at(10));
        second.end(&machines[1], at(11));
        let told = entries(&second).into_iter().map(|it| (it.name, it.cause, it.message, it.ended_at.unwrap().0));
        let want = [("went", 10), ("goes", 11)].map(|(name, end)| (name.into(), Autoscaler, "why".into(), at(end)));
        assert_eq!(Vec::from_iter(told), want);
    }

    #[test]
    fn a_cause_that_nobody_stored_is_inferred() {
        let ready = |status| json!({ "status": { "conditions": [condition("Ready", status, 0)] } });
        let shrunk = |class| json!({ "spec": { "template": { "spec": { "class": { "name": class } } } }, "status": { "replicas": 1 } });
        for (machine, set, want) in [
            (ready("True"), json!({}), User),
            (ready("True"), shrunk(""), ScaleDown),
            (ready("True"), shrunk("old"), Rollout),
            (ready("False"), json!({}), Repair),
            (
                json!({ "metadata": { "annotations": { mcm_api::keys::annotation::INTERRUPTED: "" } } }),
                json!({}),
                Interruption,
            ),
            (json!({}), json!({}), NeverJoined),
            (json!({ "metadata": { "annotations": { MARKED_FOR_DELETION: "" } } }), shrunk(""), Autoscaler),
        ] {
            let (mut history, owners) = (History::default(), (&parse(set), Some(&MachineDeployment::default())));
            history.resume(&with(&deleted("m", 0), machine), owners, &Settings::default(), at(1));
            assert_eq!(entries(&history)[0].cause, want);
        }
    }

    proptest! {
        #[test]
        fn the_last_fifty_to_end_are_kept_in_their_order(order in Just(Vec::from_iter(0..80)).prop_shuffle()) {
            let (mut history, machine) = (History::default(), |number: &i64| deleted(&number.to_string(), *number));
            (0..80).for_each(|number| drop(history.begin(&machine(&number), false, at(number))));
            for number in &order {
                history.end(&machine(number), at(100));
                prop_assert_eq!(entries(&history).len(), MOST_ENTRIES);
            }
            let names: Vec<i64> = entries(&history).iter().map(|entry| entry.name.parse().unwrap()).collect();
            prop_assert_eq!(&names, &order[30..]);
            history.written(history.unwritten().unwrap().1);
            prop_assert!(history.unwritten().is_none());
        }
    }
}
