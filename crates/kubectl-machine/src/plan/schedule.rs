//! Puts what was read to the controller's own decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, Metadata, RemovalCause};
use mcm_core::{
    model::{deadlines::Timeout, membership::PoolState},
    policy::{Policy, Terms},
    pool::{self, Enabled, LocalState, Outlook, Planned, Snapshot},
    settings::Settings,
    view::{Name, Node, PodHealth},
};
use serde::Serialize;

use crate::{
    fleet::{Fleet, is_node_of},
    output::text::{age, moment},
    policies::Policies,
};

pub struct Inputs<'a> {
    pub fleet: &'a Fleet,
    pub policies: &'a Policies,
    /// By name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub pods: Vec<Arc<PodHealth>>,
    /// The Machines whose drain would stall until its deadline.
    pub stalling: BTreeSet<Name>,
    pub each: Duration,
    pub now: Timestamp,
    pub horizon: Timestamp,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub machine: Name,
    pub node: Option<String>,
    pub pool: String,
    pub cause: RemovalCause,
    /// Absent if it is due already.
    pub due_at: Option<Timestamp>,
    /// Absent if its turn does not come in the time that was asked about.
    pub begins_at: Option<Timestamp>,
    pub reaches_max_age_at: Option<Timestamp>,
    /// What it waits for, as one word,
    pub reason: Option<&'static str>,
    /// and in full.
    pub waits_for: Option<String>,
    /// Whether time alone will not bring its turn.
    pub is_held: bool,
    pub drain_stalls: bool,
}

impl Replacement {
    /// How far it will be past its `maxAge`, if it will.
    pub fn overdue_by(&self) -> Option<String> {
        let (limit, begins_at) = self.reaches_max_age_at.zip(self.begins_at)?;
        (limit < begins_at).then(|| age(limit, begins_at))
    }

    /// When and why, as a sentence.
    pub fn summary(&self, now: Timestamp) -> String {
        let when = match self.begins_at {
            Some(at) if at <= now => "now".into(),
            Some(at) => format!("at about {}", moment(at, now)),
            None => "at no time that can be told".into(),
        };
        let waits = self.waits_for.as_ref().map(|what| format!(" It waits for {what}.")).unwrap_or_default();
        format!("{when}, for the cause {}.{waits}", self.cause)
    }
}

impl Inputs<'_> {
    /// The Machines that fall due.
    pub fn due(&self) -> Vec<Arc<Machine>> {
        let outlooks = self.by_namespace().flat_map(|(_, outlooks)| outlooks);
        outlooks.flat_map(|outlook| outlook.machines().cloned().collect::<Vec<_>>()).collect()
    }

    /// The first first.
    pub fn replacements(&self) -> Vec<Replacement> {
        let stalls = |machine: &Machine| self.stalling.contains(&Name::of(machine));
        let takes = |machine: &Machine| match stalls(machine) {
            true => self.each.saturating_add(Timeout::Drain.of(machine, &Settings::default())),
            false => self.each,
        };
        let replacement = |planned: Planned| {
            let (reason, waits_for) = planned.waits_for().unzip();
            Replacement {
                machine: Name::of(&*planned.machine),
                node: planned.machine.node_name().map(Into::into),
                due_at: planned.due_at,
                begins_at: planned.begins_at,
                reaches_max_age_at: planned.too_old_at,
                reason,
                waits_for,
                is_held: planned.is_stalled(),
                drain_stalls: stalls(&planned.machine),
                pool: planned.pool,
                cause: planned.cause,
            }
        };
        let plan = |(policies, outlooks): (Vec<_>, _)| pool::plan(outlooks, &policies, &takes, self.now, self.horizon);
        let mut all: Vec<_> = self.by_namespace().flat_map(plan).map(replacement).collect();
        all.sort_by_key(|it| it.begins_at.unwrap_or(Timestamp::MAX));
        all
    }

    fn by_namespace(&self) -> impl Iterator<Item = (Vec<Policy>, Vec<Outlook>)> {
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        self.pods.iter().for_each(|pod| pods.entry(pod.node()).or_default().push(Arc::clone(pod)));
        self.fleet.deployments.chunk_by(|one, other| one.namespace_name() == other.namespace_name()).map(move |all| {
            let policies = self.policies.within(all[0].namespace_name());
            let outlooks = all.iter().filter_map(|deployment| self.outlook(deployment, &policies, &pods)).collect();
            (policies, outlooks)
        })
    }

    fn outlook(
        &self,
        deployment: &MachineDeployment,
        policies: &[Policy],
        pods: &BTreeMap<&str, Vec<Arc<PodHealth>>>,
    ) -> Option<Outlook> {
        let (objects, mut state, mut nodes) = (self.fleet.pool_of(deployment), LocalState::default(), BTreeMap::new());
        for machine in objects.members.iter().flat_map(|member| &member.machines) {
            let node = machine.node_name().and_then(|name| self.nodes.get(name));
            if let Some(node) = node.filter(|node| is_node_of(node, machine)) {
                state.read_pods(machine, None, pods.get(node.name()).map_or(&[], Vec::as_slice), self.now);
                nodes.insert(machine.name(), Arc::clone(node));
            }
        }
        let (settings, done, terms) = (Settings::default(), BTreeSet::new(), Terms::of(deployment, policies));
        let counts = PoolState::new(&objects, &settings, self.now);
        let mut snapshot =
            Snapshot::new(&counts, &state, &done, Enabled { deployments: true, sets: true, overshoot: true });
        (snapshot.nodes, snapshot.terms) = (Some(&nodes), terms.as_ref());
        Outlook::of(&snapshot, self.horizon, self.each)
    }
}
