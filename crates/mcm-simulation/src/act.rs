//! What users do, and what breaks.

use std::time::Duration;

use k8s_openapi::ByteString;
use mcm_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::{
    autoscaler::Call,
    cluster::{Kind, Object},
    flags::API_KEY,
    policy::Protector,
    time::{secs, stamp},
    wire::{Fault, Side},
    world::{Vm, World},
};

/// The deployments. Acts on a whole pool are meant for the first.
pub(crate) const POOLS: [&str; 3] = ["pool", "second", HEALTHY];
/// The name of a pool, and of its class, that no act harms.
pub(crate) const HEALTHY: &str = "healthy";
pub(crate) const CLASSES: [&str; 3] = ["v1", "v2", "v3"];
pub(crate) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NOTICE: &str = "aws-node-termination-handler/spot-itn";
const REBALANCE: &str = "aws-node-termination-handler/rebalance-recommendation";
const HOOKS: [&str; 2] = ["pre-drain.hook.machine.sapcloud.io/backup", "pre-terminate.hook.machine.sapcloud.io/backup"];
const THEIRS: &str = "example.com/theirs";
/// Where a damaged Machine's class is noted, for its repair.
const TRUE_CLASS: &str = "example.com/class";

/// Something that happens to the pool, the cluster or the controller.
#[derive(Clone, Debug)]
pub(crate) enum Act {
    Scale(usize),
    Roll(&'static str),
    RollBack,
    Pause(bool),
    DeletePool,
    DeleteClass(&'static str),
    DeleteSecret,
    /// Sets the budget's `maxUnavailable`.
    Budget(usize),
    /// A VM appears that no Machine owns.
    Orphan,
    /// This happens to the Machine at this place in the list, counted round.
    To(usize, MachineAct),
    /// Every node is cut off.
    Outage(Duration),
    Crash,
    /// This happens to the next create of a VM.
    FailNextCreate(Fault),
    /// This happens to every create in the class, or no longer.
    BreakClass(&'static str, Option<Fault>),
    ScaleHealthy(usize),
    Away(Side, Duration),
    Lag(Kind, Duration),
    SkipEvents(Kind, usize),
    ExpireWatches,
    RestoreEtcd,
    /// The Machines that have joined are made again from a backup, with no status, while the controller is down.
    RestoreMachines,
    DeleteUnreadyNodes,
    DeleteCopies,
    /// The autoscaler names a Machine that is being deleted, and lowers the replicas.
    AutoscaleDying,
    /// This is merged into the spec of the policy over every pool. `null` deletes that.
    Policy(Value),
    RollSecond(&'static str),
    /// The nodes of this class are cut off for good.
    CutOffClass(&'static str),
    /// The class gets this list of fallbacks.
    FallBack(&'static str, &'static str),
    /// The Deployment with no replica to spare is made, or scaled by its user.
    ScaleSolo(usize),
    /// The standard autoscaler calls the node groups.
    Autoscaler(Call),
}

/// Something that happens to one Machine, its Node or its VM.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MachineAct {
    Delete,
    ForceDelete,
    DeleteNode,
    Hook(bool),
    Preserve,
    /// It is annotated to be replaced, or that is taken back.
    Replace(bool),
    /// The autoscaler removes it, and lowers the replicas.
    Autoscale,
    NoExecute(bool),
    Cordon,
    /// Somebody else puts labels, annotations, a taint, a finalizer and a field on it.
    Decorate,
    /// Its spec can no longer be read.
    Damage,
    Die,
    Partition(Duration),
    Hang,
    FailUpdate,
    /// Its Node gets a provider ID as k3s gives them.
    OtherScheme,
    /// Its Node can no longer be read.
    DamageNode,
    /// The cloud denies its VM for so long.
    Deny(Duration),
    /// Its manifest is applied again under another name.
    Copy,
    /// Somebody else cordons its Node, and deletes its pods.
    Drain,
    /// A pod is bound to its Node.
    AddPod,
    /// Its Node gets the taint of an unreachable one, for a moment.
    StaleTaint,
    Protect(Protector),
    /// Its Node gets a notice, and its VM is taken so much later.
    Interrupt(Duration),
    /// Its Node gets the advice to rebalance, or loses it.
    Rebalance(bool),
    /// A pod that may finish, and never does, is bound to its Node.
    AddJob,
}

impl World {
    pub fn perform(&mut self, act: &Act) {
        let now = self.now();
        self.history.replaced_since = None;
        if !matches!(act, Act::To(..)) {
            self.note("act", format_args!("{act:?}"));
        }
        match *act {
            Act::Scale(replicas) => self.edit_pool(json!({ "replicas": replicas })),
            Act::Roll(class) => self.edit_pool(json!({ "template": { "spec": { "class": { "name": class } } } })),
            Act::RollBack => self.edit_pool(json!({ "rollbackTo": { "revision": 0 } })),
            Act::Pause(paused) => self.edit_pool(json!({ "paused": paused })),
            Act::DeletePool => drop(self.cluster.delete(Kind::Deployment, "pool", None)),
            Act::DeleteClass(class) => drop(self.cluster.delete(Kind::Class, class, None)),
            Act::DeleteSecret => drop(self.cluster.delete(Kind::Secret, "boot", None)),
            Act::Budget(most) => self.cluster.edit(Kind::Budget, "web", json!({ "spec": { "maxUnavailable": most } })),
            Act::Orphan => drop(self.start_vm(&format!("stray-{}", self.vms.len()))),
            Act::To(place, machine_act) => {
                let machines: Vec<_> = self.machines().filter(|it| it.pool() != HEALTHY).cloned().collect();
                machines
                    .iter()
                    .cycle()
                    .nth(place)
                    .into_iter()
                    .for_each(|machine| self.perform_on(machine, machine_act));
            }
            Act::Outage(length) => self.vms.iter_mut().for_each(|vm| vm.silence(now, now + length)),
            Act::Crash => self.crash(),
            Act::FailNextCreate(fault) => self.conditions.next_create_fault = Some(fault),
            Act::BreakClass(class, fault) => drop(self.conditions.create_faults.insert(class, fault)),
            Act::ScaleHealthy(replicas) => {
                self.cluster.edit(Kind::Deployment, HEALTHY, json!({ "spec": { "replicas": replicas } }));
                self.history.healthy_scaled_at = Some(now);
            }
            Act::Away(side, length) => {
                self.conditions.absences.push((side, now, now + length));
                self.excuse_for(length);
            }
            Act::Lag(kind, lag) => drop(self.conditions.lags.insert(kind, lag)),
            Act::SkipEvents(kind, events) => drop(self.conditions.skips.insert(kind, events)),
            Act::ExpireWatches => self.conditions.compacted = self.cluster.log.len(),
            Act::RestoreEtcd => {
                self.cluster.restore();
                self.excuse_for(Duration::ZERO);
            }
            Act::RestoreMachines => self.restore_machines(),
            Act::DeleteUnreadyNodes => self.delete_all(Kind::Node, |node| !node.is_ready()),
            Act::DeleteCopies => self.delete_all(Kind::Machine, Object::is_copy),
            Act::Policy(ref patch) => self.edit_policy(patch),
            Act::RollSecond(class) => {
                let template = json!({ "spec": { "class": { "name": class } } });
                self.cluster.edit(Kind::Deployment, POOLS[1], json!({ "spec": { "template": template } }));
            }
            Act::CutOffClass(class) => {
                let machines =
                    self.cluster.list(Kind::Machine).into_iter().filter(|it| it["spec"]["class"]["name"] == class);
                machines.for_each(|machine| self.perform_on(&machine, MachineAct::Partition(secs(9000))));
            }
            Act::FallBack(class, list) => {
                let annotations = json!({ annotation::FALLBACK_CLASSES: list });
                self.cluster.edit(Kind::Class, class, json!({ "metadata": { "annotations": annotations } }));
            }
            Act::ScaleSolo(replicas) => self.scale_solo(replicas),
            Act::Autoscaler(call) => self.autoscaler_calls.push_back(call),
            Act::AutoscaleDying => {
                let dying = self.machines().find(|machine| machine.is_deleting()).cloned();
                dying.into_iter().for_each(|machine| self.autoscale(&machine));
            }
        }
        self.cluster.rouse();
    }

    fn perform_on(&mut self, machine: &Object, machine_act: MachineAct) {
        let (name, now) = (machine.name(), self.now());
        self.note("act", format_args!("{machine_act:?} {name}"));
        match machine_act {
            MachineAct::Delete => drop(self.cluster.delete(Kind::Machine, name, None)),
            MachineAct::ForceDelete => {
                let labels = json!({ "metadata": { "labels": { label::FORCE_DELETION: "True" } } });
                self.cluster.edit(Kind::Machine, name, labels);
                self.cluster.delete(Kind::Machine, name, None);
            }
            MachineAct::DeleteNode => drop(self.cluster.delete(Kind::Node, name, None)),
            MachineAct::Hook(is_set) => self.annotate(name, HOOKS[now.as_secs() as usize % 2], is_set.then_some("")),
            MachineAct::Preserve => self.annotate(name, annotation::PRESERVE, Some("when-failed")),
            MachineAct::Replace(is_set) => self.annotate(name, annotation::REPLACE, is_set.then_some("")),
            MachineAct::Autoscale => self.autoscale(machine),
            MachineAct::NoExecute(is_set) => self.taint(name, "example.com/evict", is_set.then_some("NoExecute")),
            MachineAct::Cordon => self.cordon(name),
            MachineAct::Decorate => {
                let theirs = json!({ THEIRS: "1" });
                let metadata = json!({ "labels": theirs, "annotations": theirs });
                self.cluster.edit(Kind::Node, name, json!({ "metadata": metadata }));
                self.cluster.edit(Kind::Machine, name, json!({ "metadata": metadata, "spec": theirs }));
                self.taint(name, THEIRS, Some("PreferNoSchedule"));
                self.hold(machine, !machine.is_deleting());
            }
            MachineAct::Damage => {
                if let Some(class) = machine["spec"]["class"]["name"].as_str() {
                    self.annotate(name, TRUE_CLASS, Some(class));
                    self.cluster.edit(Kind::Machine, name, json!({ "spec": { "class": 5 } }));
                }
            }
            MachineAct::Die => self.change_vm(name, |vm| vm.ends_at = Some(now)),
            MachineAct::Partition(length) => self.change_vm(name, |vm| vm.silence(now, now + length)),
            MachineAct::Hang => self.change_vm(name, |vm| vm.hangs = true),
            MachineAct::FailUpdate => self.change_vm(name, |vm| vm.fails_update = true),
            MachineAct::OtherScheme => {
                self.cluster.edit(Kind::Node, name, json!({ "spec": { "providerID": format!("k3s://{name}") } }));
            }
            MachineAct::DamageNode => self.cluster.edit(Kind::Node, name, json!({ "status": { "capacity": 5 } })),
            // Only a kubelet that the controller knows of can contradict the cloud, and only until it accepts a delete.
            MachineAct::Deny(length) if machine.phase() == "Running" => {
                let is_heard = self.cluster.get(Kind::Node, name).is_some_and(Object::is_ready);
                let can_be_denied = |vm: &Vm| is_heard && vm.silence.is_none() && vm.ends_at.is_none();
                self.change_vm(name, |vm| {
                    vm.denied_until = can_be_denied(vm).then_some(now + length).or(vm.denied_until)
                });
            }
            MachineAct::Copy if machine.phase() == "Running" => {
                let copy = json!({ "metadata": { "labels": { label::NODE: name } }, "spec": machine["spec"] });
                self.cluster.create(Kind::Machine, &format!("copy-{name}"), copy);
            }
            MachineAct::Drain => {
                self.cordon(name);
                self.delete_all(Kind::Pod, |pod| pod.node() == name);
            }
            MachineAct::AddPod | MachineAct::AddJob
                if self.cluster.get(Kind::Node, name).is_some_and(|it| it["spec"]["unschedulable"] != true) =>
            {
                let mut pod = json!({ "spec": { "nodeName": name }, "status": { "phase": "Pending" } });
                if matches!(machine_act, MachineAct::AddJob) {
                    pod["metadata"]["labels"] = json!({ self.visible(label::DRAIN): "wait-completed", "app": "job" });
                }
                self.cluster.create(Kind::Pod, &format!("extra-{}", self.cluster.log.len()), pod);
            }
            MachineAct::StaleTaint => self.taint(name, UNREACHABLE, Some("NoExecute")),
            MachineAct::Protect(protector) => self.protect(name, protector),
            MachineAct::Interrupt(notice) => {
                self.history.notices.insert(name.into());
                self.taint(name, NOTICE, Some("NoSchedule"));
                self.change_vm(name, |vm| vm.taken_at = vm.taken_at.or(Some(now + notice)));
            }
            MachineAct::Rebalance(is_set) => self.taint(name, REBALANCE, is_set.then_some("NoSchedule")),
            MachineAct::Deny(_) | MachineAct::Copy | MachineAct::AddPod | MachineAct::AddJob => {}
        }
    }

    /// Ends every fault, and takes back all that would hold the pool for ever.
    pub fn relent(&mut self) {
        let conditions = &mut self.conditions;
        (conditions.profile.crash, conditions.profile.fault) = (0.0, 0.0);
        (conditions.lags, conditions.skips, conditions.create_faults) = Default::default();
        self.vms.iter_mut().for_each(|vm| vm.hangs = false);
        self.autoscaler_calls.clear();
        self.excuse_for(secs(30));
        self.perform(&Act::Pause(false));
        self.perform(&Act::DeleteCopies);
        self.open_policy();
        for node in self.cluster.list(Kind::Node).iter().filter(|node| node.is_unreadable()) {
            self.cluster.edit(Kind::Node, node.name(), json!({ "status": { "capacity": null } }));
        }
        for machine in self.cluster.list(Kind::Machine) {
            HOOKS.iter().for_each(|hook| self.annotate(machine.name(), hook, None));
            if let Some(class) = machine.annotation(TRUE_CLASS).filter(|_| machine.is_unreadable()) {
                let class = json!({ "kind": "MachineClass", "name": class });
                self.cluster.edit(Kind::Machine, machine.name(), json!({ "spec": { "class": class } }));
            }
            ["example.com/evict", REBALANCE].iter().for_each(|key| self.taint(machine.name(), key, None));
            self.hold(&machine, false);
        }
    }

    pub fn provide_classes(&mut self) {
        let bytes = |text: &str| ByteString(text.into());
        let data = json!({ "userData": bytes("<<BOOTSTRAP_TOKEN>>"), "apiKey": bytes(API_KEY) });
        self.cluster.create(Kind::Secret, "boot", json!({ "data": data }));
        for class in CLASSES.into_iter().chain([HEALTHY]) {
            self.cluster.create(Kind::Class, class, json!({ "providerSpec": {}, "secretRef": { "name": "boot" } }));
        }
    }

    /// The Machines of all pools.
    pub fn machines(&self) -> impl Iterator<Item = &Object> {
        self.cluster.all(Kind::Machine).filter(|machine| !machine.is_copy())
    }

    pub fn machines_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Object> {
        self.machines().filter(move |machine| machine.pool() == pool)
    }

    fn delete_all(&mut self, kind: Kind, is_meant: impl Fn(&Object) -> bool) {
        for object in self.cluster.list(kind).iter().filter(|object| is_meant(object)) {
            self.cluster.delete(kind, object.name(), None);
        }
    }

    fn restore_machines(&mut self) {
        self.crash();
        // A copy that is older than its original would have the better claim.
        self.cluster
            .list(Kind::Machine)
            .iter()
            .filter(|it| it.is_copy())
            .for_each(|it| self.cluster.remove(Kind::Machine, it));
        let has_joined = |it: &&Object| matches!(it.phase(), "Running" | "Unknown") && !it.is_deleting();
        for machine in self.cluster.list(Kind::Machine).iter().filter(has_joined) {
            self.cluster.remove(Kind::Machine, machine);
            let saved = json!({ "metadata": machine["metadata"], "spec": machine["spec"] });
            let restored = self.cluster.create(Kind::Machine, machine.name(), saved);
            self.history.restored.extend(restored.map(|machine| machine.uid().to_owned()));
        }
    }

    fn edit_pool(&mut self, spec: Value) {
        self.cluster.edit(Kind::Deployment, "pool", json!({ "spec": spec }));
    }

    fn annotate(&mut self, machine: &str, key: &str, value: Option<&str>) {
        self.cluster.edit(Kind::Machine, machine, json!({ "metadata": { "annotations": { key: value } } }));
    }

    /// Adds or removes somebody else's finalizer.
    fn hold(&mut self, machine: &Object, is_held: bool) {
        let others = machine.finalizers().iter().filter(|name| *name != THEIRS).cloned();
        let finalizers: Vec<_> = others.chain(is_held.then(|| json!(THEIRS))).collect();
        self.cluster.edit(Kind::Machine, machine.name(), json!({ "metadata": { "finalizers": finalizers } }));
    }

    pub fn taint(&mut self, name: &str, key: &str, effect: Option<&str>) {
        let Some(node) = self.cluster.get(Kind::Node, name) else { return };
        let others = node.taints().iter().filter(|taint| taint["key"] != key).cloned();
        // Kubernetes dates its own taints, and people do not.
        let added = (key == UNREACHABLE).then(|| stamp(self.now()));
        let new = effect.map(|effect| json!({ "key": key, "effect": effect, "timeAdded": added }));
        let taints: Vec<_> = others.chain(new).collect();
        self.cluster.edit(Kind::Node, name, json!({ "spec": { "taints": taints } }));
    }

    fn cordon(&mut self, name: &str) {
        if self.cluster.get(Kind::Node, name).is_some_and(|node| node["spec"]["unschedulable"] != true) {
            self.history.cordons.insert(name.into());
            self.cluster.edit(Kind::Node, name, json!({ "spec": { "unschedulable": true } }));
        }
    }

    fn autoscale(&mut self, machine: &Object) {
        let name = machine.name();
        let Some(pool) = self.cluster.get(Kind::Deployment, machine.pool()).filter(|pool| pool.replicas() > 0) else {
            return;
        };
        let (now, earlier) = (stamp(self.now()), pool.annotation(annotation::TRIGGER_DELETION));
        let entries: Vec<_> = earlier.map(String::from).into_iter().chain([format!("{name}~{now}")]).collect();
        let annotations = json!({ annotation::TRIGGER_DELETION: entries.join(","), annotation::SCALER_TIME: now });
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": pool.replicas() - 1 } });
        let others = || self.machines_of(machine.pool()).filter(|other| other.name() != name);
        let is_settled = |set: &Object| {
            set.replicas() == pool.replicas() && set["spec"]["template"]["spec"] == pool["spec"]["template"]["spec"]
        };
        let is_whole = others().all(|it| it.phase() == "Running" && !it.is_deleting() && it.owner() == machine.owner())
            && others().count() == pool.replicas()
            && self.cluster.get(Kind::Set, machine.owner()).is_some_and(is_settled);
        let is_replaced = is_whole && others().any(|other| other.created_at() >= machine.deleted_at());
        let is_unmarked = machine.annotation(annotation::MARKED_FOR_DELETION).is_none() && earlier.is_none();
        self.history.replaced_since =
            machine.deleted_at().filter(|_| is_replaced && is_unmarked).map(|at| (machine.pool().into(), at));
        self.cluster.edit(Kind::Deployment, machine.pool(), patch);
    }
}
