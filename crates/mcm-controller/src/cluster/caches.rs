//! The caches that the controllers share, and how to find related objects in them.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mcm_api::{Machine, MachineClass, MachineDeployment, MachinePolicy, MachineSet, Metadata, keys::label};
use mcm_core::{
    drain::Rules,
    kit::Observed,
    model::{
        membership::{PoolKey, PoolObjects},
        ownership::Index,
    },
    policy::{Policy, Terms},
    view::{Node, Secret},
};
use tokio::{sync::watch, time::timeout};

use super::{
    api::Api,
    cache::Kind,
    error::Result,
    index,
    store::{Health, Scope, Store},
    watch::Pace,
};
use crate::runtime::Rng;

/// How long the controllers wait for the first list of Nodes. Starting without it costs a write for each Pending Machine.
const TARGET_PATIENCE: Duration = Duration::from_secs(10);

/// Which caches are filled, besides that of Machines.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    pub classes: bool,
    pub secrets: bool,
    pub sets: bool,
    pub deployments: bool,
    pub policies: bool,
    pub nodes: bool,
}

pub(crate) struct Caches {
    pub machines: Store<Machine>,
    pub classes: Store<MachineClass>,
    pub secrets: Store<Secret>,
    pub sets: Store<MachineSet>,
    pub deployments: Store<MachineDeployment>,
    pub policies: Store<MachinePolicy>,
    pub nodes: Store<Node>,
    needs: Needs,
}

impl Caches {
    pub fn new(control: &Api, target: &Api, namespace: &str, needs: Needs) -> Self {
        let local = || Scope::Namespace(namespace.into());
        Self {
            machines: Store::new(control, local(), index::of_machine),
            classes: Store::new(control, local(), index::of_class),
            secrets: Store::new(control, local(), index::none),
            sets: Store::new(control, local(), index::of_set),
            deployments: Store::new(control, local(), index::none),
            policies: Store::new(control, local(), index::none),
            nodes: Store::new(target, Scope::Cluster, index::of_node),
            needs,
        }
    }

    /// Those that are needed.
    fn followed(&self) -> impl Iterator<Item = &dyn Follow> {
        let Needs { classes, secrets, sets, deployments, policies, nodes } = self.needs;
        let all: [&dyn Follow; 7] =
            [&self.machines, &self.classes, &self.secrets, &self.sets, &self.deployments, &self.policies, &self.nodes];
        all.into_iter()
            .zip([true, classes, secrets, sets, deployments, policies, nodes])
            .filter_map(|(it, is_needed)| is_needed.then_some(it))
    }

    /// Follows the servers for ever.
    pub async fn run(&self, pace: Pace, rng: &Rng) {
        let watches: FuturesUnordered<_> = self.followed().map(|store| store.run(pace, rng)).collect();
        watches.collect::<()>().await;
    }

    pub(super) fn healths(&self) -> Vec<watch::Receiver<Health>> {
        self.followed().map(Follow::status).collect()
    }

    /// Whether every cache has had its first list, and follows its server.
    pub fn is_ready(&self) -> bool {
        self.problem(true).is_none()
    }

    /// What keeps a cache from being [ready](Self::is_ready). A failed watch counts only if `must_follow`.
    pub fn problem(&self, must_follow: bool) -> Option<String> {
        self.followed().find_map(|store| match &*store.status().borrow() {
            Health { failure: Some((error, _)), is_synced, .. } if must_follow || !is_synced => {
                Some(format!("cannot watch the kind {}: {error}", store.kind()))
            }
            Health { is_synced, .. } => {
                (!is_synced).then(|| format!("the kind {} is still being listed", store.kind()))
            }
        })
    }

    /// Waits until the controllers may start.
    pub async fn filled(&self) {
        let mut of_nodes = self.nodes.health();
        for health in self.healths().iter_mut().filter(|health| !health.same_channel(&of_nodes)) {
            let _ = health.wait_for(|health| health.is_synced).await;
        }
        // Without the target cluster, statuses can still say so, and a forced deletion can still end a VM.
        if self.needs.nodes {
            let _ = timeout(TARGET_PATIENCE, of_nodes.wait_for(|it| it.is_synced || it.failure.is_some())).await;
        }
    }

    pub fn deployment_of(&self, set: &impl Metadata) -> Option<Observed<MachineDeployment>> {
        owner(set, &self.deployments)
    }

    pub fn set_of(&self, machine: &Machine) -> Option<Observed<MachineSet>> {
        owner(machine, &self.sets)
    }

    /// All policies, checked.
    pub fn policies(&self) -> Vec<Policy> {
        self.policies.all().iter().map(Policy::new).collect()
    }

    /// Those that select the deployment, if any does.
    pub fn terms_of(&self, deployment: &impl Metadata) -> Option<Terms> {
        Terms::of(deployment, &self.policies())
    }

    /// How the Machine's Node is drained.
    pub fn drain_rules(&self, machine: &Machine) -> Rules {
        let deployment = self.set_of(machine).and_then(|set| self.deployment_of(&set));
        deployment.and_then(|it| self.terms_of(&it)).map(|terms| terms.drain_rules()).unwrap_or_default()
    }

    /// Reads the policies past the cache, if the cluster has them.
    pub async fn read_policies_live(&self) -> Result<()> {
        if self.policies.health().borrow().is_absent {
            return Ok(());
        }
        match self.policies.read_live("", || self.policies.all()).await {
            // The watch finds that out by itself.
            Err(error) if error.is_unknown_kind() || error.code() == Some(403) => Ok(()),
            read => read,
        }
    }

    /// The name of the Machine's deployment, or else of its set.
    pub fn pool_name(&self, machine: &Machine) -> String {
        let set = self.set_of(machine);
        let owner = set.as_ref().and_then(Metadata::controller).or(machine.controller());
        owner.map(|owner| owner.name.clone()).unwrap_or_default()
    }

    /// A pool of these sets.
    pub fn pool(&self, deployment: Option<Observed<MachineDeployment>>, sets: &[Observed<MachineSet>]) -> PoolObjects {
        let mut pool = PoolObjects::default();
        pool.deployment = deployment.map(|deployment| pool.errors.note(&deployment));
        sets.iter().for_each(|set| pool.add(set, &self.machines.with((index::OWNER, set.id()))));
        pool
    }

    /// The Machines that these sets control.
    pub fn machines_of<'a>(&self, sets: impl IntoIterator<Item = &'a str>) -> Vec<Observed<Machine>> {
        sets.into_iter().flat_map(|uid| self.machines.with((index::OWNER, uid))).collect()
    }

    /// Tells the Machine's pool from every other.
    pub fn pool_id(&self, machine: &Machine) -> String {
        match PoolKey::of(machine, owner(machine, &self.sets).as_ref()) {
            Some(key) => format!("{key:?}"),
            None => machine.id().into(),
        }
    }

    /// Reads the Machines of its pool past the cache.
    pub async fn read_pool_live(&self, machine: &Machine) -> Result<()> {
        let set = self.set_of(machine);
        let sets = match set.as_ref().and_then(Metadata::controller) {
            Some(deployment) => self.sets.with((index::OWNER, &deployment.uid)),
            None => Vec::from_iter(set.clone()),
        };
        let mut pool = PoolObjects::default();
        pool.deployment = set.and_then(|set| self.deployment_of(&set)).map(|deployment| deployment.or_empty());
        sets.iter().for_each(|set| pool.add(set, &[]));
        let by_label = machine.label(label::POOL).map(|name| format!("{}={name}", label::POOL));
        let selector = Some(pool.selector()).filter(|selector| !selector.is_empty()).or(by_label).unwrap_or_default();
        // A member that the list misses is read by itself, if the cache knows it.
        let members = || match (machine.controller(), machine.label(label::POOL)) {
            (Some(owner), _) => {
                self.machines_of(sets.iter().map(Metadata::id).filter(|uid| *uid != owner.uid).chain([&*owner.uid]))
            }
            (None, name) => self.machines.with((index::POOL, name.unwrap_or_default())),
        };
        match machine.controller().is_some() || machine.label(label::POOL).is_some() {
            true => self.machines.read_live(&selector, members).await,
            false => self.machines.refresh(machine).await,
        }
    }
}

fn owner<K: Kind>(object: &impl Metadata, owners: &Store<K>) -> Option<Observed<K>> {
    let reference = object.controller()?;
    owners.get(&reference.name).filter(|owner| owner.id() == reference.uid)
}

impl Index for Caches {
    fn node(&self, name: &str) -> Option<Observed<Node>> {
        self.nodes.get(name)
    }

    fn nodes_on_vm(&self, key: &str) -> Vec<Observed<Node>> {
        self.nodes.with((index::VM, key))
    }

    fn nodes_labelled(&self, machine: &str) -> Vec<Observed<Node>> {
        self.nodes.with((index::MACHINE, machine))
    }

    fn machines_of_node(&self, name: &str) -> Vec<Observed<Machine>> {
        self.machines.with((index::NODE, name))
    }

    fn machines_on_vm(&self, key: &str) -> Vec<Observed<Machine>> {
        self.machines.with((index::VM, key))
    }
}

/// A store of any kind.
trait Follow: Sync {
    fn run<'a>(&'a self, pace: Pace, rng: &'a Rng) -> BoxFuture<'a, ()>;
    fn status(&self) -> watch::Receiver<Health>;
    fn kind(&self) -> String;
}

impl<K: Kind> Follow for Store<K> {
    fn run<'a>(&'a self, pace: Pace, rng: &'a Rng) -> BoxFuture<'a, ()> {
        self.follow(pace, rng, ()).boxed()
    }

    fn status(&self) -> watch::Receiver<Health> {
        self.health()
    }

    fn kind(&self) -> String {
        K::kind(&()).into()
    }
}
