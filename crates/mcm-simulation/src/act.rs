//! What users do, and what breaks.

use std::time::Duration;

use k8s_openapi::ByteString;
use mcm_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::{
    cluster::{Kind, Object},
    terms::API_KEY,
    time::{secs, stamp},
    wire::{Mishap, Side},
    world::World,
};

pub(crate) const CLASSES: [&str; 3] = ["v1", "v2", "v3"];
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
    To(usize, Deed),
    /// Every node is cut off.
    Outage(Duration),
    Crash,
    /// This befalls the next create of a VM.
    Jinx(Mishap),
    Away(Side, Duration),
    Lag(Kind, Duration),
    SkipEvents(Kind, usize),
    ExpireWatches,
}

/// Something that happens to one Machine, its Node or its VM.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deed {
    Delete,
    ForceDelete,
    DeleteNode,
    Hook(bool),
    Preserve,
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
}

impl World {
    pub fn perform(&mut self, act: &Act) {
        let now = self.now();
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
            Act::To(place, deed) => {
                let machines = self.cluster.list(Kind::Machine);
                machines.iter().cycle().nth(place).into_iter().for_each(|machine| self.befall(machine, deed));
            }
            Act::Outage(length) => self.vms.iter_mut().for_each(|vm| vm.silence = Some((now, now + length))),
            Act::Crash => self.crash(),
            Act::Jinx(mishap) => self.conditions.jinx = Some(mishap),
            Act::Away(side, length) => {
                self.conditions.absences.push((side, now, now + length));
                self.cloud_over(length);
            }
            Act::Lag(kind, lag) => drop(self.conditions.lags.insert(kind, lag)),
            Act::SkipEvents(kind, events) => drop(self.conditions.skips.insert(kind, events)),
            Act::ExpireWatches => self.conditions.compacted = self.cluster.log.len(),
        }
        self.cluster.rouse();
    }

    fn befall(&mut self, machine: &Object, deed: Deed) {
        let (name, now) = (machine.name(), self.now());
        self.note("act", format_args!("{deed:?} {name}"));
        match deed {
            Deed::Delete => drop(self.cluster.delete(Kind::Machine, name, None)),
            Deed::ForceDelete => {
                let labels = json!({ "metadata": { "labels": { label::FORCE_DELETION: "True" } } });
                self.cluster.edit(Kind::Machine, name, labels);
                self.cluster.delete(Kind::Machine, name, None);
            }
            Deed::DeleteNode => drop(self.cluster.delete(Kind::Node, name, None)),
            Deed::Hook(is_set) => self.annotate(name, HOOKS[now.as_secs() as usize % 2], is_set.then_some("")),
            Deed::Preserve => self.annotate(name, annotation::PRESERVE, Some("when-failed")),
            Deed::Autoscale => self.autoscale(name),
            Deed::NoExecute(is_set) => self.taint(name, "example.com/evict", is_set.then_some("NoExecute")),
            Deed::Cordon => self.cordon(name),
            Deed::Decorate => {
                let theirs = json!({ THEIRS: "1" });
                let metadata = json!({ "labels": theirs, "annotations": theirs });
                self.cluster.edit(Kind::Node, name, json!({ "metadata": metadata }));
                self.cluster.edit(Kind::Machine, name, json!({ "metadata": metadata, "spec": theirs }));
                self.taint(name, THEIRS, Some("PreferNoSchedule"));
                self.hold(machine, !machine.is_deleting());
            }
            Deed::Damage => {
                if let Some(class) = machine["spec"]["class"]["name"].as_str() {
                    self.annotate(name, TRUE_CLASS, Some(class));
                    self.cluster.edit(Kind::Machine, name, json!({ "spec": { "class": 5 } }));
                }
            }
            Deed::Die => self.change_vm(name, |vm| vm.ends_at = Some(now)),
            Deed::Partition(length) => self.change_vm(name, |vm| vm.silence = Some((now, now + length))),
            Deed::Hang => self.change_vm(name, |vm| vm.hangs = true),
            Deed::FailUpdate => self.change_vm(name, |vm| vm.fails_update = true),
        }
    }

    /// Ends every fault, and takes back all that would hold the pool for ever.
    pub fn relent(&mut self) {
        let conditions = &mut self.conditions;
        (conditions.weather.crash, conditions.weather.mishap) = (0.0, 0.0);
        (conditions.lags, conditions.skips) = Default::default();
        self.vms.iter_mut().for_each(|vm| vm.hangs = false);
        self.cloud_over(secs(30));
        self.perform(&Act::Pause(false));
        for machine in self.cluster.list(Kind::Machine) {
            HOOKS.iter().for_each(|hook| self.annotate(machine.name(), hook, None));
            if let Some(class) = machine.annotation(TRUE_CLASS).filter(|_| machine.is_unreadable()) {
                let class = json!({ "kind": "MachineClass", "name": class });
                self.cluster.edit(Kind::Machine, machine.name(), json!({ "spec": { "class": class } }));
            }
            self.taint(machine.name(), "example.com/evict", None);
            self.hold(&machine, false);
        }
    }

    pub fn provide_classes(&mut self) {
        let bytes = |text: &str| ByteString(text.into());
        let data = json!({ "userData": bytes("<<BOOTSTRAP_TOKEN>>"), "apiKey": bytes(API_KEY) });
        self.cluster.create(Kind::Secret, "boot", json!({ "data": data }));
        for class in CLASSES {
            self.cluster.create(Kind::Class, class, json!({ "providerSpec": {}, "secretRef": { "name": "boot" } }));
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

    fn taint(&mut self, name: &str, key: &str, effect: Option<&str>) {
        let Some(node) = self.cluster.get(Kind::Node, name) else { return };
        let others = node.taints().iter().filter(|taint| taint["key"] != key).cloned();
        let taints: Vec<_> = others.chain(effect.map(|effect| json!({ "key": key, "effect": effect }))).collect();
        self.cluster.edit(Kind::Node, name, json!({ "spec": { "taints": taints } }));
    }

    fn cordon(&mut self, name: &str) {
        if self.cluster.get(Kind::Node, name).is_some_and(|node| node["spec"]["unschedulable"] != true) {
            self.ledger.cordons.insert(name.into());
            self.cluster.edit(Kind::Node, name, json!({ "spec": { "unschedulable": true } }));
        }
    }

    fn autoscale(&mut self, name: &str) {
        let Some(pool) = self.cluster.get(Kind::Deployment, "pool").filter(|pool| pool.replicas() > 0) else { return };
        let (now, earlier) = (stamp(self.now()), pool.annotation(annotation::TRIGGER_DELETION));
        let entries: Vec<_> = earlier.map(String::from).into_iter().chain([format!("{name}~{now}")]).collect();
        let annotations = json!({ annotation::TRIGGER_DELETION: entries.join(","), annotation::SCALER_TIME: now });
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "replicas": pool.replicas() - 1 } });
        self.cluster.edit(Kind::Deployment, "pool", patch);
    }
}
