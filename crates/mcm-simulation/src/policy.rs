//! The MachinePolicy of a run, and the annotation that protects a Machine from it.

use std::time::Duration;

use mcm_api::keys::annotation::DO_NOT_DISRUPT;
use serde_json::{Value, json};

use crate::{
    cluster::{Kind, Object},
    time::{Time, secs, stamp},
    world::World,
};

pub(crate) const POLICY: &str = "policy";
/// How far the clocks of the windows' zone are ahead. It has no daylight saving, so the checker needs no library.
pub(crate) const ZONE: (&str, Duration) = ("Asia/Kolkata", secs(5 * 3600 + 30 * 60));

/// Where the do-not-disrupt annotation is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Protector {
    Machine,
    Node,
    Pod,
}

/// Windows that are open for the first minutes of each period, for two hours from the start of a run.
pub(crate) fn windows(open: u64, period: usize, first: u64) -> Value {
    let clock = |minute: u64| {
        let minute = minute + ZONE.1.as_secs() / 60;
        format!("{:02}:{:02}", minute / 60, minute % 60)
    };
    let window = |from| json!({ "from": clock(from), "until": clock(from + open), "timeZone": ZONE.0 });
    (first..120).step_by(period).map(window).collect()
}

pub(crate) fn freeze(from: Time, until: Time) -> Value {
    json!([{ "from": stamp(from), "until": stamp(until), "reason": "a test" }])
}

/// The name under which a sabotage keeps a field or key from the controller, and not from the checker.
pub(crate) fn hidden(name: &str) -> String {
    format!("{name}-hidden")
}

impl World {
    pub fn visible(&self, name: &str) -> String {
        if self.sabotage.and_then(crate::Sabotage::overlooks) == Some(name) { hidden(name) } else { name.into() }
    }

    /// Merges into the spec of the policy over every pool, or with `null` deletes it.
    pub fn edit_policy(&mut self, patch: &Value) {
        let Some(fields) = patch.as_object() else { return drop(self.cluster.delete(Kind::Policy, POLICY, None)) };
        let spec: Value = fields.iter().map(|(field, value)| (self.visible(field), value.clone())).collect();
        self.cluster.create(Kind::Policy, POLICY, json!({ "spec": { "selector": {} } }));
        self.cluster.edit(Kind::Policy, POLICY, json!({ "spec": spec }));
    }

    pub fn protect(&mut self, name: &str, protector: Protector) {
        let mut object = json!({ "metadata": { "annotations": { self.visible(DO_NOT_DISRUPT): "true" } } });
        let now = self.now();
        self.history.protected_since.entry(name.into()).or_insert(now);
        match protector {
            Protector::Machine => self.cluster.edit(Kind::Machine, name, object),
            Protector::Node => self.cluster.edit(Kind::Node, name, object),
            Protector::Pod
                if self.cluster.get(Kind::Node, name).is_some_and(|it| it["spec"]["unschedulable"] != true) =>
            {
                (object["spec"]["nodeName"], object["status"]["phase"]) = (json!(name), json!("Pending"));
                self.cluster.create(Kind::Pod, &format!("job-{}", self.cluster.log.len()), object);
            }
            Protector::Pod => {}
        }
    }

    /// Takes off every protection, and whatever else of the policy would hold a pool for ever.
    pub fn open_policy(&mut self) {
        let annotations = json!({ "metadata": { "annotations": { self.visible(DO_NOT_DISRUPT): null } } });
        for kind in [Kind::Machine, Kind::Node, Kind::Pod] {
            let protectors = self.cluster.list(kind).into_iter().filter(Object::protects);
            protectors.for_each(|object| self.cluster.edit(kind, object.name(), annotations.clone()));
        }
        if let Some(policy) = self.cluster.get(Kind::Policy, POLICY) {
            let mut patch = json!({ "windows": null, "freezes": null });
            if *policy.setting("maxDisrupted") == 0 {
                patch["maxDisrupted"] = json!(1);
            }
            self.edit_policy(&patch);
        }
    }
}

impl Object {
    /// Of a policy: a field of its spec, even if the controller is not shown it.
    pub fn setting(&self, field: &str) -> &Value {
        self["spec"].get(field).unwrap_or(&self["spec"][hidden(field)])
    }

    /// Of a policy: a field that is a number of seconds.
    pub fn length(&self, field: &str) -> Option<Duration> {
        seconds(self.setting(field))
    }

    pub fn protects(&self) -> bool {
        self.annotation(DO_NOT_DISRUPT).or(self.annotation(&hidden(DO_NOT_DISRUPT))).is_some()
    }
}

pub(crate) fn seconds(duration: &Value) -> Option<Duration> {
    duration.as_str()?.strip_suffix('s')?.parse().ok().map(secs)
}
