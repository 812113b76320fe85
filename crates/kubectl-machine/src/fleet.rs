//! Deployments, sets and Machines, and who owns which.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::Resource;
use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, Phase, same_vm};
use mcm_core::{
    kit::{Observed, ParseErrors},
    model::{
        canary::Canary,
        membership::{Member, PoolObjects, PoolState},
        preserve,
        readiness::{self, Readiness},
        rollout,
    },
    settings::Settings,
    text::some_of,
    view::Node,
};

use crate::{
    cluster::{Clusters, Failure, Filter, Kind},
    reference::{self, Reference},
};

/// How often an edit is worked out again because its object changed meanwhile.
const CONFLICT_RETRIES: usize = 8;

/// The objects of one namespace or of all, sorted by namespace and name.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// Where they were looked for. `None` is everywhere.
    pub namespace: Option<String>,
    pub deployments: Vec<MachineDeployment>,
    pub sets: Vec<MachineSet>,
    pub machines: Vec<Machine>,
    /// Which of them do not parse, and so have only their metadata here.
    pub errors: ParseErrors,
}

/// How much of the fleet a command needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Machines,
    Pools,
    All,
}

impl Fleet {
    pub fn new<'a>(
        namespace: Option<String>,
        deployments: impl IntoIterator<Item = &'a Observed<MachineDeployment>>,
        sets: impl IntoIterator<Item = &'a Observed<MachineSet>>,
        machines: impl IntoIterator<Item = &'a Observed<Machine>>,
    ) -> Self {
        let mut errors = ParseErrors::default();
        let deployments = deployments.into_iter().map(|it| Arc::unwrap_or_clone(errors.note(it))).collect();
        let sets = sets.into_iter().map(|it| Arc::unwrap_or_clone(errors.note(it))).collect();
        let machines = machines.into_iter().map(|it| Arc::unwrap_or_clone(errors.note(it))).collect();
        Self { namespace, deployments, sets, machines, errors }
    }

    pub async fn read(clusters: &Clusters<'_>, extent: Extent) -> Result<Self> {
        let (control, namespace) = (clusters.control().await?, clusters.namespace().await?);
        let (mut deployments, mut sets, mut machines) = (Vec::new(), Vec::new(), Vec::new());
        if extent != Extent::Pools {
            machines = control.list_leniently(Filter::within(namespace)).await?;
        }
        if extent != Extent::Machines {
            deployments = control.list_leniently(Filter::within(namespace)).await?;
            sets = control.list_leniently(Filter::within(namespace)).await?;
        }
        Ok(Self::new(namespace.map(Into::into), &deployments, &sets, &machines))
    }

    pub fn deployment(&self, reference: &Reference) -> Result<&MachineDeployment> {
        let deployment = self.named(&self.deployments, reference)?;
        match self.errors.of(deployment) {
            Some(problem) => bail!("MachineDeployment {} cannot be read: {problem}", reference.name),
            None => Ok(deployment),
        }
    }

    pub fn set(&self, reference: &Reference) -> Result<&MachineSet> {
        self.named(&self.sets, reference)
    }

    /// The one Machine that has this name, or whose Node has.
    pub fn machine(&self, reference: &Reference) -> Result<&Machine> {
        let (all, name) = (&self.machines, reference.name.as_str());
        let of_node = |what: String| self.only(all, |it| it.node_name() == Some(name), &what);
        match reference.resource {
            Some(reference::Resource::Node) => of_node(format!("Machine with the Node {name}")),
            None if self.has_deployment(name)
                && all.iter().all(|it| it.name() != name && it.node_name() != Some(name)) =>
            {
                bail!("there is no Machine {name} {}; that is the name of a MachineDeployment", self.place())
            }
            None if all.iter().all(|it| it.name() != name) => {
                of_node(format!("Machine {name}, nor one with a Node of that name,"))
            }
            _ => self.named(all, reference),
        }
    }

    fn has_deployment(&self, name: &str) -> bool {
        self.deployments.iter().any(|deployment| deployment.name() == name)
    }

    /// The Machines that these name or own, each once and in order.
    pub fn machines_under(&self, references: &[Reference]) -> Result<Vec<&Machine>> {
        let mut machines = Vec::new();
        for reference in references {
            match reference.resource {
                Some(reference::Resource::Deployment) => machines.extend(self.machines_in(self.deployment(reference)?)),
                Some(reference::Resource::Set) => machines.extend(self.machines_of(self.set(reference)?)),
                _ => machines.push(self.machine(reference)?),
            }
        }
        machines.sort_by_key(|machine| (machine.namespace_name(), machine.name()));
        machines.dedup_by_key(|machine| machine.id());
        Ok(machines)
    }

    pub fn machines_in<'a>(&'a self, deployment: &'a MachineDeployment) -> impl Iterator<Item = &'a Machine> {
        self.sets_of(deployment).flat_map(|set| self.machines_of(set))
    }

    pub fn sets_of<'a>(&'a self, deployment: &'a MachineDeployment) -> impl Iterator<Item = &'a MachineSet> {
        self.sets.iter().filter(move |set| controls(deployment, *set))
    }

    pub fn machines_of<'a>(&'a self, set: &'a MachineSet) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().filter(move |machine| controls(set, *machine))
    }

    pub fn set_of(&self, machine: &Machine) -> Option<&MachineSet> {
        self.sets.iter().find(|set| controls(*set, machine))
    }

    pub fn deployment_of(&self, set: &MachineSet) -> Option<&MachineDeployment> {
        self.deployments.iter().find(|deployment| controls(*deployment, set))
    }

    pub fn current_set<'a>(&'a self, deployment: &'a MachineDeployment) -> Option<&'a MachineSet> {
        rollout::current_set(deployment, self.sets_of(deployment).map(|set| (set, self.machines_of(set).count())))
    }

    /// The deployment's health, as the controller would report it. So it is right even if no controller of ours runs.
    pub fn readiness(&self, deployment: &MachineDeployment, now: Timestamp) -> Option<Readiness> {
        let (pool, status) = (self.pool_of(deployment), &deployment.status);
        let conditions = if is_observed(deployment, status.observed_generation) { &status.conditions[..] } else { &[] };
        readiness::of_deployment(&PoolState::new(&pool, &Settings::default(), now), conditions)
    }

    /// The same of a set.
    pub fn readiness_of_set(&self, set: &MachineSet, now: Timestamp) -> Option<Readiness> {
        let conditions =
            if is_observed(set, set.status.observed_generation) { &set.status.conditions[..] } else { &[] };
        readiness::of_set(&PoolState::new(&self.pool([set]), &Settings::default(), now), set.name(), conditions)
    }

    /// The canary of the deployment's present template, and the set that it is kept on.
    pub fn canary<'a>(&'a self, deployment: &'a MachineDeployment) -> Option<(&'a MachineSet, Canary)> {
        let set = self.current_set(deployment)?;
        Some((set, Canary::of_latest(set, self.sets_of(deployment))?))
    }

    pub fn pool_of(&self, deployment: &MachineDeployment) -> PoolObjects {
        let mut pool = self.pool(self.sets_of(deployment));
        pool.deployment = Some(Arc::new(deployment.clone()));
        pool
    }

    fn pool<'a>(&self, sets: impl IntoIterator<Item = &'a MachineSet>) -> PoolObjects {
        let machines = |set| self.machines_of(set).cloned().map(Arc::new).collect();
        let mut pool = PoolObjects::default();
        pool.members =
            sets.into_iter().map(|set| Member { set: Arc::new(set.clone()), machines: machines(set) }).collect();
        pool.errors = self.errors.clone();
        pool
    }

    pub fn place(&self) -> String {
        place(self.namespace.as_deref())
    }

    fn named<'a, K: Kind>(&self, all: &'a [K], reference: &Reference) -> Result<&'a K> {
        let is_it = |it: &K| it.name() == reference.name && reference.may_be_in(it.namespace_name());
        self.only(all, is_it, &format!("{} {}", K::kind(&()), reference.name))
    }

    fn only<'a, K: Kind>(&self, all: &'a [K], is_it: impl Fn(&K) -> bool, what: &str) -> Result<&'a K> {
        match all.iter().filter(|it| is_it(it)).collect::<Vec<_>>()[..] {
            [] => bail!("there is no {what} {}", self.place()),
            [only] => Ok(only),
            ref several => {
                let names = several.iter().map(|it| format!("{}/{}", it.namespace_name(), it.name()));
                bail!("more than one {} fits: {}; name it, with -n", K::kind(&()), some_of(names, 5))
            }
        }
    }
}

/// Completes "There are no Machines ...".
pub fn place(namespace: Option<&str>) -> String {
    namespace.map_or("in any namespace".into(), |namespace| format!("in namespace {namespace}"))
}

/// Whether a status is about the object's present spec.
pub fn is_observed(object: &impl Resource, observed_generation: i64) -> bool {
    observed_generation >= object.meta().generation.unwrap_or(0)
}

fn controls(owner: &impl Resource, child: &impl Resource) -> bool {
    child.controller().is_some_and(|controller| controller.uid == owner.id())
}

/// When the Machine's preservation ends, if it is preserved.
pub fn preserved_until(machine: &Machine) -> Option<Timestamp> {
    preserve::expiry(machine).filter(|_| !machine.is_deleting())
}

/// The phase as the user should see it, even before a controller has written it.
pub fn phase_name<'a>(machine: &'a Machine, errors: &ParseErrors) -> &'a str {
    match machine.phase() {
        _ if machine.is_deleting() => "Terminating",
        _ if errors.of(machine).is_some() => "Unreadable",
        Phase::Unset => "Creating",
        phase => phase.as_str(),
    }
}

/// Whether the Node of that name is the Machine's, and not another VM's.
pub fn is_node_of(node: &Node, machine: &Machine) -> bool {
    mcm_core::model::ownership::is_node_of(node, machine.provider_id(), &same_vm)
}

/// Runs an edit that reads its objects and then writes one, again while that has changed in between.
pub async fn despite_conflicts<T>(edit: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 0..CONFLICT_RETRIES {
        match edit().await {
            Err(error) if error.downcast_ref().is_some_and(Failure::is_conflict) => {}
            outcome => return outcome,
        }
    }
    edit().await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::fixtures::{at, troubled_fleet};

    #[test]
    fn of_equal_sets_the_current_one_stays_is_in_use_and_is_oldest() {
        fn both_in_use(fleet: &mut Fleet) {
            fleet.sets[0].spec.replicas = 1;
        }
        type Change = fn(&mut Fleet);
        let cases: [(Change, &str); 5] = [
            (|_| {}, "pool-new"),
            (|fleet| fleet.sets[1].spec.replicas = 0, "pool-new"),
            (|fleet| fleet.sets[1].metadata.deletion_timestamp = Some(Time(at(0))), "pool-first"),
            (both_in_use, "pool-first"),
            (
                |fleet| {
                    both_in_use(fleet);
                    fleet.sets[1].metadata.creation_timestamp = Some(Time(at(-900)));
                },
                "pool-new",
            ),
        ];
        for (index, (change, want)) in cases.into_iter().enumerate() {
            let mut fleet = troubled_fleet();
            fleet.sets[0].spec.template = fleet.sets[1].spec.template.clone();
            change(&mut fleet);
            assert_eq!(fleet.current_set(&fleet.deployments[0]).unwrap().name(), want, "case {index}");
        }
    }
}
