//! The answers that come from the caches alone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use mcm_api::{MachineDeployment, Metadata};
use mcm_core::{
    kit::Observed,
    model::membership::{PoolObjects, PoolState},
    node_group::{Instance, NodeGroup, NodeId, Size, Snapshot, TemplateNode},
    settings::Settings,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::Error;
use crate::{
    cluster::{Api, Caches, EventRecorder, Needs, index},
    runtime::Runtime,
};

/// The autoscaler asks for the group of each Node in turn. For this long, that does not count the pool again.
const REUSE: Duration = Duration::from_secs(1);

/// A node group, as the autoscaler lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The name of its deployment.
    pub id: String,
    /// Its size.
    pub size: Size,
    /// The size below which no Node may go now.
    pub floor: i32,
    /// A line for the autoscaler's log.
    pub description: String,
}

struct Counted {
    group: Group,
    /// That of the deployment.
    version: Option<String>,
    at: Instant,
}

/// The node groups of one namespace. Any number of processes may serve them, as each write names a version.
pub struct NodeGroups {
    pub(crate) caches: Arc<Caches>,
    pub(super) runtime: Runtime,
    pub(super) settings: Settings,
    pub(super) events: EventRecorder,
    /// By group: its requests take turns, or they would only conflict.
    pub(super) turns: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>,
    counted: Mutex<BTreeMap<String, Counted>>,
}

impl NodeGroups {
    pub(crate) fn new(runtime: &Runtime, [control, target]: [&Api; 2], namespace: &str, settings: Settings) -> Self {
        let needs = Needs { classes: true, secrets: false, sets: true, deployments: true, policies: true, nodes: true };
        Self {
            caches: Arc::new(Caches::new(control, target, namespace, needs)),
            runtime: runtime.clone(),
            settings,
            events: EventRecorder::new(runtime, control, namespace),
            turns: Mutex::default(),
            counted: Mutex::default(),
        }
    }

    /// Fails while the caches do not follow their servers, so that the autoscaler plans nothing on them.
    pub fn check(&self) -> Result<(), Error> {
        self.caches.problem(true).map(Error::Unavailable).map_or(Ok(()), Err)
    }

    /// All groups.
    pub fn list(&self) -> Result<Vec<Group>, Error> {
        self.ensure_filled()?;
        self.counted.lock().clear();
        Ok(self.caches.deployments.all().iter().filter_map(|deployment| self.group(deployment)).collect())
    }

    /// The group of a Node, if it is in one.
    pub fn of_node(&self, node: &NodeId) -> Result<Option<Group>, Error> {
        self.ensure_filled()?;
        let caches = &*self.caches;
        let deployment = match node.listed_by() {
            Some(name) => caches.deployments.get(name),
            None => node.machine(caches).and_then(|it| caches.set_of(&it)).and_then(|set| caches.deployment_of(&set)),
        };
        Ok(deployment.and_then(|deployment| self.group(&deployment)))
    }

    /// A group's replicas. They show each write of this process at once.
    pub fn target_size(&self, id: &str) -> Result<i32, Error> {
        Ok(self.deployment(id)?.spec.replicas)
    }

    /// A group's instances.
    pub fn instances(&self, id: &str) -> Result<Vec<Instance>, Error> {
        self.ask(&self.deployment(id)?, |group| group.instances())
    }

    /// The Node that a group would get next, or one without room if its class does not say.
    pub fn template(&self, id: &str) -> Result<TemplateNode, Error> {
        Ok(self.template_of(&self.deployment(id)?).unwrap_or_else(|_| TemplateNode::without_room()))
    }

    pub(super) fn template_of(&self, deployment: &Arc<MachineDeployment>) -> Result<TemplateNode, String> {
        let objects = self.pool(deployment);
        let pool = PoolState::new(&objects, &self.settings, self.runtime.now());
        TemplateNode::of(&pool, |name| self.caches.classes.get(name))
    }

    fn ensure_filled(&self) -> Result<(), Error> {
        self.caches.problem(false).map(Error::Unavailable).map_or(Ok(()), Err)
    }

    /// The deployment of a group.
    pub(super) fn deployment(&self, id: &str) -> Result<Arc<MachineDeployment>, Error> {
        self.ensure_filled()?;
        let deployment = self.caches.deployments.get(id);
        match deployment.as_ref().map(|it| Size::of(it, &self.settings)).transpose() {
            Ok(size) => size.flatten().and(deployment).map(|it| it.or_empty()).ok_or_else(|| no_group(id)),
            Err(invalid) => Err(Error::NotFound(format!("{}: {invalid}", no_group(id)))),
        }
    }

    pub(super) fn pool(&self, deployment: &Arc<MachineDeployment>) -> PoolObjects {
        let sets = self.caches.sets.with((index::OWNER, deployment.id()));
        self.caches.pool(Some(Observed::Parsed(Arc::clone(deployment))), &sets)
    }

    /// Counts the pool, and puts a question to it.
    pub(super) fn ask<T>(
        &self,
        deployment: &Arc<MachineDeployment>,
        question: impl FnOnce(&NodeGroup) -> T,
    ) -> Result<T, Error> {
        let (caches, objects) = (&*self.caches, self.pool(deployment));
        let pool = PoolState::new(&objects, &self.settings, self.runtime.now());
        let terms = caches.terms_of(&**deployment);
        let sets: Vec<_> = caches.sets.with((index::OWNER, "")).iter().map(Observed::or_empty).collect();
        let machines: Vec<_> = caches.machines.with((index::OWNER, "")).iter().map(Observed::or_empty).collect();
        let mut snapshot = Snapshot::new(&pool);
        (snapshot.terms, snapshot.unowned_sets, snapshot.unowned) = (terms.as_ref(), &sets, &machines);
        NodeGroup::new(&snapshot, caches).as_ref().map(question).ok_or_else(|| no_group(deployment.name()))
    }

    fn group(&self, deployment: &Observed<MachineDeployment>) -> Option<Group> {
        let deployment = self.deployment(deployment.name()).ok()?;
        let (id, version) = (deployment.name(), &deployment.metadata.resource_version);
        let mut counted = self.counted.lock();
        if counted.get(id).is_none_or(|it| it.version != *version || it.at.elapsed() > REUSE) {
            let group = self.ask(&deployment, |it| Group {
                id: id.into(),
                size: it.size(),
                floor: it.floor(),
                description: it.describe(),
            });
            counted.insert(id.into(), Counted { group: group.ok()?, version: version.clone(), at: Instant::now() });
        }
        counted.get(id).map(|it| it.group.clone())
    }
}

fn no_group(id: &str) -> Error {
    Error::NotFound(format!("no node group is named {id:?}"))
}
