//! The writes that take a Machine out. They use only what upstream acts on too.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use mcm_api::{
    Machine, MachineDeployment, MachineSet, Metadata,
    keys::{
        annotation::{PRIORITY, SCALER_TIME, TRIGGER_DELETION},
        label::{FREEZE, SCALE_UP_DISABLED},
    },
};
use mcm_core::text::rfc3339;
use serde_json::{Value, json};

use crate::fleet::{Fleet, preserved_until};

/// The priority of a Machine that has none.
const USUAL_PRIORITY: i64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Replace,
    Remove,
}

#[derive(Debug)]
pub struct Plan<'a> {
    pub summary: String,
    pub steps: Vec<Step<'a>>,
}

#[derive(Debug)]
pub enum Step<'a> {
    Delete(&'a Machine),
    PatchMachine(&'a Machine, Value),
    PatchSet(&'a MachineSet, Value),
    PatchDeployment(&'a MachineDeployment, Value),
}

impl Intent {
    pub fn plan<'a>(self, fleet: &'a Fleet, machine: &'a Machine, now: Timestamp) -> Result<Plan<'a>> {
        let (name, set) = (machine.name(), fleet.set_of(machine));
        let deployment = set.and_then(|set| fleet.deployment_of(set));
        let problems = [
            fleet.errors.of(machine),
            set.and_then(|it| fleet.errors.of(it)),
            deployment.and_then(|it| fleet.errors.of(it)),
        ];
        if let Some(problem) = problems.into_iter().flatten().next() {
            bail!("Machine {name} or its pool cannot be read: {problem}");
        }
        ensure!(!machine.is_deleting(), "Machine {name} is being deleted already");
        ensure!(!deployment.is_some_and(|it| is_listed(it, name)), "Machine {name} is being removed already");

        let (consequence, steps) = match (self, set) {
            (Self::Replace, None) => bail!("no MachineSet would replace Machine {name}; `remove` deletes it for good"),
            (Self::Replace, Some(set)) => (succession(set), vec![Step::Delete(machine)]),
            (Self::Remove, None) => ("It has no pool to scale down.".into(), vec![Step::Delete(machine)]),
            (Self::Remove, Some(set)) => {
                // A preserved Machine is the last that a set gives up, so another would go in its place.
                ensure!(
                    preserved_until(machine).is_none(),
                    "Machine {name} is preserved; end its preservation first, or `replace` it"
                );
                match deployment {
                    Some(deployment) => shrink_deployment(fleet, deployment, set, name, now)?,
                    None => shrink_set(fleet, set, machine)?,
                }
            }
        };
        let preserved = if preserved_until(machine).is_some() { ", although it is preserved" } else { "" };
        Ok(Plan { summary: format!("Machine {name} will be drained and deleted{preserved}. {consequence}"), steps })
    }
}

fn succession(set: &MachineSet) -> String {
    match [FREEZE, SCALE_UP_DISABLED].into_iter().find(|label| set.label(label).is_some()) {
        Some(label) => format!("MachineSet {} makes no new one while it has the label {label}.", set.name()),
        None => format!("MachineSet {} will make a new one.", set.name()),
    }
}

fn listed(deployment: &MachineDeployment) -> impl Iterator<Item = &str> {
    deployment.annotation(TRIGGER_DELETION).unwrap_or("").split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn is_listed(deployment: &MachineDeployment, name: &str) -> bool {
    listed(deployment).any(|entry| entry.split('~').next() == Some(name))
}

/// As the cluster autoscaler does it: one write, so that the Machine is neither replaced nor mistaken for another.
fn shrink_deployment<'a>(
    fleet: &Fleet,
    deployment: &'a MachineDeployment,
    set: &MachineSet,
    name: &str,
    now: Timestamp,
) -> Result<(String, Vec<Step<'a>>)> {
    // Upstream shares a scale-down among the sets, whichever of them has the named Machine.
    ensure!(
        fleet.sets_of(deployment).all(|other| other.id() == set.id() || other.spec.replicas <= 0),
        "MachineDeployment {} is rolling out, so another Machine could go; wait for the end, or `replace` {name}",
        deployment.name()
    );
    let (words, replicas) = one_less("MachineDeployment", deployment.name(), deployment.spec.replicas)?;
    let entries: Vec<_> = listed(deployment).chain([name]).collect();
    let annotations = json!({ TRIGGER_DELETION: entries.join(","), SCALER_TIME: rfc3339(now) });
    let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": replicas } });
    Ok((words, vec![Step::PatchDeployment(deployment, patch)]))
}

/// A set gives up the Machine of the lowest priority first.
fn shrink_set<'a>(fleet: &Fleet, set: &'a MachineSet, machine: &'a Machine) -> Result<(String, Vec<Step<'a>>)> {
    let (words, replicas) = one_less("MachineSet", set.name(), set.spec.replicas)?;
    let siblings = fleet.machines_of(set).filter(|sibling| sibling.id() != machine.id() && !sibling.is_deleting());
    let lowest = siblings.filter_map(|it| it.annotation(PRIORITY)?.parse().ok()).fold(USUAL_PRIORITY, i64::min);
    let priority = json!({ "metadata": { "annotations": { PRIORITY: lowest.saturating_sub(1).to_string() } } });
    Ok((
        words,
        vec![Step::PatchMachine(machine, priority), Step::PatchSet(set, json!({ "spec": { "replicas": replicas } }))],
    ))
}

fn one_less(kind: &str, name: &str, replicas: i32) -> Result<(String, i32)> {
    ensure!(replicas > 0, "{kind} {name} is scaled to 0 already");
    Ok((format!("{kind} {name} will be scaled from {replicas} to {}.", replicas - 1), replicas - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{at, troubled_fleet},
        reference::Reference,
    };

    fn plan<'a>(fleet: &'a Fleet, intent: Intent, name: &str) -> Result<Plan<'a>> {
        intent.plan(fleet, fleet.machine(&Reference::Bare(name.into()))?, at(0))
    }

    #[test]
    fn a_removal_joins_those_that_the_autoscaler_asked_for() {
        let mut fleet = troubled_fleet();
        fleet.sets[2].spec.replicas = 0;
        fleet.deployments[0].set_annotation(TRIGGER_DELETION, Some("pool-new-b~2026-01-01T00:00:00Z"));
        let steps = plan(&fleet, Intent::Remove, "pool-new-a").unwrap().steps;
        let [Step::PatchDeployment(_, patch)] = &steps[..] else { panic!("{steps:?}") };
        assert_eq!(patch["spec"]["replicas"], 2);
        assert_eq!(patch["metadata"]["annotations"][TRIGGER_DELETION], "pool-new-b~2026-01-01T00:00:00Z,pool-new-a");
        assert!(plan(&fleet, Intent::Remove, "pool-new-b").unwrap_err().to_string().contains("removed already"));
    }

    #[test]
    fn during_a_rollout_a_machine_is_replaced_but_not_removed() {
        for own_replicas in [2, 0] {
            let mut fleet = troubled_fleet();
            fleet.sets[1].spec.replicas = own_replicas;
            let error = plan(&fleet, Intent::Remove, "pool-new-a").unwrap_err().to_string();
            assert!(error.contains("is rolling out") && error.contains("`replace` pool-new-a"), "{error}");
            assert!(matches!(plan(&fleet, Intent::Replace, "pool-new-a").unwrap().steps[..], [Step::Delete(_)]));
        }
    }

    #[test]
    fn a_lone_set_is_made_to_give_up_that_very_machine() {
        let mut fleet = troubled_fleet();
        fleet.deployments.clear();
        fleet.machines.iter_mut().for_each(|machine| machine.set_annotation(PRIORITY, Some("1")));
        let steps = plan(&fleet, Intent::Remove, "pool-new-a").unwrap().steps;
        let [Step::PatchMachine(_, first), Step::PatchSet(_, second)] = &steps[..] else { panic!("{steps:?}") };
        assert_eq!(
            (&first["metadata"]["annotations"][PRIORITY], &second["spec"]["replicas"]),
            (&json!("0"), &json!(1))
        );
    }

    #[test]
    fn what_would_not_do_as_asked_is_refused() {
        for (intent, name, why) in [
            (Intent::Replace, "bastion", "no MachineSet would replace"),
            (Intent::Remove, "pool-old-c", "being deleted already"),
            (Intent::Remove, "pool-old-d", "is preserved"),
            (Intent::Remove, "garbled", "cannot be read"),
        ] {
            let error = plan(&troubled_fleet(), intent, name).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }
}
