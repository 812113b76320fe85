//! Reads what a forecast needs, and no more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet, StatefulSet},
    core::v1::ReplicationController,
};
use mcm_api::{Machine, Metadata, Phase};
use mcm_core::{
    forecast::{Policies, Scalable, Subject},
    model::validate::is_object_name,
    view::{Name, Node, Pdb, Pod},
};

use super::Forecast;
use crate::{
    cluster::{Cluster, Clusters, Filter},
    fleet::{Fleet, is_node_of},
};

/// For more nodes or namespaces than this, one list of the whole cluster is quicker than one of each.
const FEW: usize = 8;

/// One drain that is asked about.
#[derive(Clone, Debug, PartialEq)]
pub enum Drain {
    Machine(Name, Subject),
    MachineWithoutNode(Name),
    /// The Machine names a Node that the cluster at `host` does not have.
    NodeNotFound {
        machine: Name,
        host: String,
    },
    Node(Subject),
}

impl Drain {
    pub fn of(machine: &Machine, named_node: Option<&Node>, now: Timestamp) -> Self {
        match named_node.filter(|node| is_node_of(node, machine)) {
            Some(node) => Self::Machine(Name::of(machine), Subject::of_machine(machine, node, now)),
            None => Self::MachineWithoutNode(Name::of(machine)),
        }
    }

    pub fn machine(&self) -> Option<&Name> {
        match self {
            Self::Machine(name, _) | Self::MachineWithoutNode(name) | Self::NodeNotFound { machine: name, .. } => {
                Some(name)
            }
            Self::Node(_) => None,
        }
    }

    pub fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Machine(_, subject) | Self::Node(subject) => Some(subject),
            Self::MachineWithoutNode(_) | Self::NodeNotFound { .. } => None,
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.subject().map(|subject| subject.node.as_str())
    }
}

/// What runs on some nodes, and what guards it.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<Arc<Pdb>>,
    pub scalables: Vec<Scalable>,
    pub policies: Policies,
}

impl Workload {
    pub async fn read(target: &Cluster, nodes: &BTreeSet<&str>) -> Result<Self> {
        let has_all_pods = nodes.len() > FEW;
        let mut pods: Vec<Pod> = Vec::new();
        for filter in pods_on(nodes) {
            pods.extend(target.list(filter).await?);
        }
        let mut leaving = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in pods.iter().filter(|pod| !pod.stays() && nodes.contains(&*pod.node)) {
            leaving.entry(pod.namespace_name()).or_default().push(pod);
        }

        let mut budgets: Vec<Pdb> = Vec::new();
        for filter in covering(leaving.keys().copied().collect()) {
            budgets.extend(target.list(filter).await?);
        }
        budgets
            .retain(|it| leaving.get(it.namespace_name()).is_some_and(|pods| pods.iter().any(|pod| it.selects(pod))));

        let mut scalables = Vec::new();
        for filter in covering(budgets.iter().map(Metadata::namespace_name).collect()) {
            if !has_all_pods {
                let neighbours: Vec<Pod> = target.list(filter.clone()).await?;
                pods.extend(neighbours.into_iter().filter(|pod| !nodes.contains(&*pod.node)));
            }
            scalables.extend(target.list_as::<Deployment, Scalable>(filter.clone()).await?);
            scalables.extend(target.list_as::<ReplicaSet, Scalable>(filter.clone()).await?);
            scalables.extend(target.list_as::<StatefulSet, Scalable>(filter.clone()).await?);
            if pods.iter().filter_map(Metadata::controller).any(|owner| owner.kind == "ReplicationController") {
                scalables.extend(target.list_as::<ReplicationController, Scalable>(filter).await?);
            }
        }
        let (pods, budgets) = (pods.into_iter().map(Arc::new).collect(), budgets.into_iter().map(Arc::new).collect());
        Ok(Self { pods, budgets, scalables, policies: Policies::default() })
    }
}

/// The lists that together hold the pods of these nodes.
pub fn pods_on(nodes: &BTreeSet<&str>) -> Vec<Filter<'static>> {
    match nodes.len() > FEW {
        true => vec![Filter::default()],
        false => nodes.iter().map(|node| Filter::default().fields(&format!("spec.nodeName={node}"))).collect(),
    }
}

/// The lists that together hold the objects of these namespaces.
fn covering(namespaces: BTreeSet<&str>) -> Vec<Filter<'_>> {
    match namespaces.len() > FEW {
        true => vec![Filter::default()],
        false => namespaces.into_iter().map(|namespace| Filter::within(Some(namespace))).collect(),
    }
}

pub async fn of_machines(clusters: &Clusters<'_>, fleet: &Fleet, machines: &[&Machine]) -> Result<Forecast> {
    forecast(clusters, &drains_of(clusters, fleet, machines).await?).await
}

pub(super) async fn forecast(clusters: &Clusters<'_>, drains: &[Drain]) -> Result<Forecast> {
    let nodes: BTreeSet<_> = drains.iter().filter_map(Drain::node).collect();
    let mut workload = match nodes.is_empty() {
        true => Workload::default(),
        false => Workload::read(clusters.target().await?, &nodes).await?,
    };
    let drained = drains.iter().filter(|drain| drain.node().is_some()).filter_map(Drain::machine);
    workload.read_rules(clusters, &drained.cloned().collect()).await?;
    Ok(Forecast::new(drains, &workload, &clusters.target_source(), Timestamp::now()))
}

pub(super) async fn drain_of_node(clusters: &Clusters<'_>, name: &str) -> Result<Drain> {
    let target = clusters.target().await?;
    if target.list::<Node>(Filter::default().named(name)).await?.is_empty() {
        bail!("there is no Node {name} in the cluster at {}", target.host);
    }
    Ok(Drain::Node(Subject { node: name.to_owned(), ..Subject::default() }))
}

pub(super) async fn drains_of(clusters: &Clusters<'_>, fleet: &Fleet, machines: &[&Machine]) -> Result<Vec<Drain>> {
    let (nodes, now) = (nodes_of(clusters, machines).await?, Timestamp::now());
    let (mut drains, mut found, mut missed) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for machine in machines {
        let mut drain = Drain::of(machine, machine.node_name().and_then(|name| nodes.get(name)), now);
        if drain.node().is_some() {
            found.insert(machine.namespace_name());
        } else if machine.node_name().is_some() {
            missed.insert(machine.namespace_name());
            drain = Drain::NodeNotFound { machine: Name::of(*machine), host: clusters.target().await?.host.clone() };
        }
        drains.push(drain);
    }

    // In the wrong cluster all would look clear. A Machine that must have a Node tells whether this is the right one.
    for namespace in missed.difference(&found) {
        let mut candidates = machines.iter().copied().chain(fleet.machines.iter().filter(|it| !it.is_deleting()));
        if let Some(witness) = candidates.find(|it| it.namespace_name() == *namespace && has_joined(it)) {
            ensure_node_exists(clusters, witness).await?;
        }
    }
    Ok(drains)
}

async fn nodes_of(clusters: &Clusters<'_>, machines: &[&Machine]) -> Result<BTreeMap<String, Node>> {
    let names: Vec<_> = machines.iter().filter_map(|it| it.node_name()).filter(|name| is_object_name(name)).collect();
    let named = |name: &&str| Filter::default().named(name);
    let mut nodes = BTreeMap::new();
    for filter in if names.len() > FEW { vec![Filter::default()] } else { names.iter().map(named).collect() } {
        let listed: Vec<Node> = clusters.target().await?.list(filter).await?;
        nodes.extend(listed.into_iter().map(|node| (node.name().to_owned(), node)));
    }
    Ok(nodes)
}

async fn ensure_node_exists(clusters: &Clusters<'_>, machine: &Machine) -> Result<()> {
    if !nodes_of(clusters, &[machine]).await?.values().any(|node| is_node_of(node, machine)) {
        bail!(
            "Machine {} is {}, but its Node {} is not in the cluster at {}; name the Nodes' cluster with \
             --target-kubeconfig",
            Name::of(machine),
            machine.phase(),
            machine.node_name().unwrap_or_default(),
            clusters.target().await?.host,
        );
    }
    Ok(())
}

fn has_joined(machine: &Machine) -> bool {
    matches!(machine.phase(), Phase::Running | Phase::InPlaceUpdating | Phase::InPlaceUpdateSuccessful)
        && machine.node_name().is_some()
}
