//! Drives [`decide`] as the controller does, against a cluster that is a few vectors.

mod canary;
mod deployments;
mod in_place;
mod node_group;
mod node_group_properties;
mod plan;
mod policy;
mod properties;
mod readiness;
mod replace;
mod sets;

use std::{collections::BTreeSet, sync::Arc};

use mcm_api::{Machine, MachineSet, Phase, RemovalCause, keys::annotation};
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{at, node, parse, secs, with},
    kit::{Observed, ParseErrors},
    model::membership::{Member, PoolObjects, PoolState},
    policy::{Budgets, Demand, Policy, PoolReport, Terms},
    settings::Settings,
    view::{Node, PodHealth},
};

#[derive(Clone, Debug, Default)]
struct World {
    deployment: Option<Arc<MachineDeployment>>,
    sets: Vec<Arc<MachineSet>>,
    machines: Vec<Arc<Machine>>,
    nodes: Vec<Arc<Node>>,
    errors: ParseErrors,
    state: LocalState,
    settings: Settings,
    now: i64,
    made: usize,
    deleted: Vec<String>,
    causes: Vec<RemovalCause>,
    events: Vec<&'static str>,
    requeue: Requeue,
    /// Writes to the objects of these names are refused.
    refused: Vec<String>,
    undeletable: Vec<String>,
    policies: Vec<Policy>,
    pods: Vec<Arc<PodHealth>>,
    /// The Machines whose pods were read, in order, and those of them since any other step.
    reads: Vec<String>,
    pods_read: BTreeSet<String>,
    is_out_of_sight: bool,
    report: Option<PoolReport>,
    demand: Option<Demand>,
}

fn pool_spec(replicas: i32) -> Value {
    let labels = json!({ "name": "pool" });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "class": { "kind": "MachineClass", "name": "v1" } } });
    json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template })
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge.into(), "maxUnavailable": unavailable.into() } })
}

/// Stores an object as the API server would: one that is deleted and has no finalizer is gone.
fn store<K: Metadata>(objects: &mut Vec<Arc<K>>, new: K) {
    let index = objects.iter().position(|old| old.name() == new.name()).unwrap();
    match new.is_deleting() && new.meta().finalizers.as_ref().is_none_or(Vec::is_empty) {
        true => drop(objects.remove(index)),
        false => objects[index] = Arc::new(new),
    }
}

impl World {
    fn with_deployment(replicas: i32, strategy: Value) -> Self {
        let deployment = parse(json!({ "metadata": { "name": "pool", "uid": "pool" }, "spec": pool_spec(replicas) }));
        let deployment = with(&deployment, json!({ "spec": { "strategy": strategy } }));
        let mut world = Self { deployment: Some(Arc::new(deployment)), ..Self::default() };
        world.settle();
        world
    }

    fn with_set(replicas: i32) -> Self {
        let set = parse(json!({ "metadata": { "name": "set", "uid": "set" }, "spec": pool_spec(replicas) }));
        let mut world = Self { sets: vec![Arc::new(set)], ..Self::default() };
        world.settle();
        world
    }

    fn deployment(&self) -> &MachineDeployment {
        self.deployment.as_ref().unwrap()
    }

    fn edit(&mut self, patch: Value) {
        self.deployment = Some(Arc::new(with(self.deployment(), patch)));
    }

    fn roll(&mut self, class: &str) {
        self.edit(json!({ "spec": { "template": { "spec": { "class": { "name": class } } } } }));
    }

    fn edit_set(&mut self, index: usize, patch: Value) {
        self.sets[index] = Arc::new(with(&*self.sets[index], patch));
    }

    fn edit_machine(&mut self, index: usize, patch: Value) {
        self.machines[index] = Arc::new(with(&*self.machines[index], patch));
    }

    fn edit_node(&mut self, index: usize, patch: Value) {
        self.nodes[index] = Arc::new(with(&*self.nodes[index], patch));
    }

    fn set_phase(&mut self, index: usize, phase: &str) {
        self.edit_machine(
            index,
            json!({ "status": { "currentStatus": { "phase": phase, "lastUpdateTime": at(self.now) } } }),
        );
    }

    fn set_policy(&mut self, spec: Value) {
        self.policies = vec![crate::fixtures::policy("p", spec)];
    }

    /// Adds a ready pod of the ReplicaSet `web`.
    fn add_pod(&mut self, name: &str, node: &str, patch: Value) {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "rs", "controller": true });
        let pod = json!({
            "metadata": { "name": name, "namespace": "app", "ownerReferences": [owner] },
            "spec": { "nodeName": node },
            "status": { "conditions": [crate::fixtures::condition("Ready", "True", 0)] },
        });
        self.pods.push(Arc::new(parse(with(&pod, patch))));
    }

    fn pods_on(&self, nodes: &[String]) -> Vec<Arc<PodHealth>> {
        self.pods.iter().filter(|pod| nodes.iter().any(|node| node == pod.node())).cloned().collect()
    }

    /// The class of each Machine that is not being deleted, the oldest first.
    fn classes(&self) -> String {
        let live = self.machines.iter().filter(|machine| !machine.is_deleting());
        live.map(|machine| &*machine.spec.class.name).collect::<Vec<_>>().join(" ")
    }

    fn sizes(&self) -> Vec<i32> {
        self.sets.iter().map(|set| set.spec.replicas).collect()
    }

    fn condition(&self, kind: &str) -> (&str, &str) {
        let found = self.deployment().status.conditions.iter().find(|condition| condition.kind == kind);
        found.map_or(("", ""), |condition| (&condition.reason, &condition.message))
    }

    /// The message of a condition of the first set.
    fn of_set(&self, kind: &str) -> Option<&str> {
        self.sets[0].status.conditions.iter().find(|it| it.kind == kind).map(|it| it.message.as_str())
    }

    fn members(&self) -> (Vec<Member>, Vec<Arc<MachineSet>>) {
        let is_owned_by = |owner: Option<&str>, uid: &str| owner == Some(uid);
        let is_member = |set: &&Arc<MachineSet>| {
            self.deployment.as_ref().is_none_or(|it| is_owned_by(set.controller().map(|owner| &*owner.uid), it.id()))
        };
        let (own, others): (Vec<_>, Vec<_>) = self.sets.iter().partition(is_member);
        let member = |set: &Arc<MachineSet>| {
            let machines =
                self.machines.iter().filter(|it| is_owned_by(it.controller().map(|owner| &*owner.uid), set.id()));
            Member { set: Arc::clone(set), machines: machines.cloned().collect() }
        };
        (own.into_iter().map(member).collect(), others.into_iter().cloned().collect())
    }

    /// Takes one step, and gives it. `None` means that the pool is at rest.
    fn step(&mut self) -> Option<Action> {
        let (members, other_sets) = self.members();
        let unowned: Vec<_> = self.machines.iter().filter(|machine| machine.controller().is_none()).cloned().collect();
        let objects = PoolObjects { deployment: self.deployment.clone(), members, errors: self.errors.clone() };
        let (pool, done) = (PoolState::new(&objects, &self.settings, at(self.now)), BTreeSet::new());
        let terms = self.deployment.as_deref().and_then(|deployment| Terms::of(deployment, &self.policies));
        let nodes =
            self.nodes.iter().filter(|node| terms.is_some() || needs_all_nodes(&pool) || has_rollout_marks(node));
        let nodes = nodes.map(|node| (node.name(), Arc::clone(node))).collect();
        let snapshot = Snapshot {
            other_sets: &other_sets,
            unowned: &unowned,
            nodes: (!self.is_out_of_sight).then_some(&nodes),
            live_read: Some(LiveRead::Budget),
            terms: terms.as_ref(),
            pods_read: &self.pods_read,
            ..Snapshot::new(&pool, &self.state, &done, Enabled { deployments: true, sets: true, overshoot: true })
        };
        let mut budgets = Budgets::default();
        self.demand = demand(&snapshot);
        budgets.update(&self.policies, [(String::new(), self.demand.clone())]);
        let snapshot = Snapshot { grant: &budgets.grant(""), ..snapshot };
        let decision = decide(&snapshot);
        self.report = report(&snapshot);
        if !matches!(&decision, Decision::Act { action, .. } if action.operation == Operation::Pods) {
            self.pods_read.clear();
        }
        match decision.into_action() {
            Ok((step, events)) => {
                let is_destructive = matches!(step.action, Action::DeleteMachines(..) | Action::DeleteSets(_));
                assert!(step.live_read.is_some() || !is_destructive, "{step:?}");
                let (key, mut step) = (step.retry_key(), step);
                if self.refuse(&mut step.action) {
                    self.state.fail(key, "denied", at(self.now), |_| secs(30));
                }
                self.events.extend(events.iter().map(|event| event.reason));
                self.apply(step.action.clone());
                Some(step.action)
            }
            Err(requeue) => {
                self.requeue = requeue;
                self.state.rest(&objects.members, &BTreeSet::new(), &self.settings, at(self.now));
                None
            }
        }
    }

    /// Takes the refused writes out of the action, and tells whether there were any.
    fn refuse(&self, action: &mut Action) -> bool {
        fn remove<K: Metadata>(edits: &mut Vec<Edit<K>>, names: &[String]) -> bool {
            edits.extract_if(.., |edit| names.iter().any(|name| name == edit.old.name())).count() > 0
        }
        match action {
            Action::UpdateSets(edits) => remove(edits, &self.refused),
            Action::UpdateMachines(edits) => remove(edits, &self.refused),
            Action::DeleteMachines(_, all) => {
                all.extract_if(.., |(machine, _)| self.undeletable.iter().any(|name| name == machine.name())).count()
                    > 0
            }
            _ => false,
        }
    }

    fn apply(&mut self, action: Action) {
        let born = |name: &str| json!({ "metadata": { "uid": name, "creationTimestamp": at(self.now) } });
        let deleted = json!({ "metadata": { "deletionTimestamp": at(self.now) } });
        match action {
            Action::LiveRead(_) => unreachable!(),
            Action::ReadPods(machines) => {
                for machine in machines {
                    let pods = self.pods_on(&[machine.name().into()]);
                    self.state.read_pods(&machine, None, &pods, at(self.now));
                    self.pods_read.insert(machine.id().into());
                    self.reads.push(machine.name().into());
                }
            }
            Action::ReviewCanaries(mut review) => {
                Review::suspects(&self.pods_on(&review.nodes)).iter().for_each(|pod| review.compare(pod, &self.pods));
                self.state.reviewed(*review, at(self.now));
            }
            Action::UpdateDeployment(edit) => {
                let mut stored = vec![edit.old];
                store(&mut stored, edit.new);
                self.deployment = stored.pop();
            }
            Action::ReportDeployment(old, status) => {
                self.deployment = Some(Arc::new(MachineDeployment { status, ..(*old).clone() }))
            }
            Action::CreateSet(set) => self.sets.push(Arc::new(with(&*set, born(set.name())))),
            Action::UpdateSets(edits) => edits.into_iter().for_each(|edit| store(&mut self.sets, edit.new)),
            Action::ReportSet(old, status) => store(&mut self.sets, MachineSet { status, ..(*old).clone() }),
            Action::DeleteSets(sets) => {
                sets.iter().for_each(|set| store(&mut self.sets, with(&**set, deleted.clone())))
            }
            Action::CreateMachines(set, number) => {
                for name in (self.made..self.made + number).map(|n| format!("m{n}")) {
                    let mut machine = with(&new_machine(&set, name.clone()), born(&name));
                    machine.set_finalizer("vm", true);
                    self.machines.push(Arc::new(machine));
                    self.nodes
                        .push(Arc::new(with(&with(&node(), born(&name)), json!({ "metadata": { "name": name } }))));
                }
                self.made += number;
            }
            Action::UpdateMachines(edits) => edits.into_iter().for_each(|edit| store(&mut self.machines, edit.new)),
            Action::DeleteMachines(set, machines) => {
                for (machine, removal) in machines {
                    self.causes.push(removal.cause);
                    self.state.deleted(set.name(), &machine, at(self.now), |failures| secs(10 << failures));
                    self.deleted.push(machine.name().into());
                    store(&mut self.machines, with(&*machine, deleted.clone()));
                }
            }
            Action::UpdateNodes(edits) => edits.into_iter().for_each(|edit| store(&mut self.nodes, edit.new)),
        }
    }

    /// Runs a reconcile to its rest, and counts its steps.
    fn run(&mut self) -> usize {
        let steps: Vec<_> = std::iter::from_fn(|| self.step()).take(200).collect();
        assert!(steps.len() < 200, "the reconcile does not end: {:#?}", &steps[196..]);
        steps.len()
    }

    /// Lets a second pass, in which new Machines join and deleted ones go.
    fn advance(&mut self) {
        self.now += 1;
        self.machines.retain(|machine| !machine.is_deleting());
        self.nodes.retain(|node| self.machines.iter().any(|machine| machine.name() == node.name()));
        for index in 0..self.machines.len() {
            if *self.machines[index].phase() == Phase::Unset {
                self.set_phase(index, "Running");
                let node = self.deployment.as_ref().map(|_| self.machines[index].name());
                self.edit_machine(index, json!({ "metadata": { "labels": { "node": node } } }));
            }
        }
    }

    fn settle(&mut self) {
        self.run();
        self.advance();
        while self.run() > 0 {
            self.advance();
            assert!(self.now < 100_000, "the pool does not settle");
        }
    }
}
