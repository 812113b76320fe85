//! The MachinePolicy kind.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube_core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    GoDuration, LabelSelector, MachinePolicyStatus,
    wire::{is_zero, kind},
};

/// A MachinePolicy says when, and how many at a time, the Machines of some MachineDeployments may be replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(!remote, extend("required" = ["spec"]))]
#[non_exhaustive]
pub struct MachinePolicy {
    /// Name, labels and the other standard metadata, except for `managedFields`.
    #[serde(deserialize_with = "crate::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The pools, and the limits on their disruption.
    pub spec: MachinePolicySpec,
    /// What is disrupted now, and what is next.
    #[serde(skip_serializing_if = "is_zero")]
    pub status: MachinePolicyStatus,
}

kind!(MachinePolicy, "machinepolicies");

/// Some pools, and the limits on their disruption. Where several policies select a pool, all their windows, freezes and
/// budgets apply, and the shortest maxAge. Any other setting comes from the first policy, by name, that has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["selector"]))]
#[non_exhaustive]
pub struct MachinePolicySpec {
    /// Selects MachineDeployments of this namespace by their own labels. `{}` selects all.
    #[serde(skip_serializing_if = "is_zero")]
    pub selector: Option<LabelSelector>,
    /// A Machine is replaced when it is between 90% and 100% of this old, such as `720h` for 30 days.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("maxLength" = 64, "x-kubernetes-validations" = rule("duration(self) > duration('0s')", "must be longer than zero")))]
    pub max_age: Option<GoDuration>,
    /// How many Machines of all selected pools may be disrupted at a time: being deleted, updated in place, Unknown or
    /// Failed. A number, or a percentage of the pools' replicas that is rounded up.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("pattern" = PERCENTAGE, "minimum" = 0, "maximum" = MOST))]
    pub max_disrupted: Option<IntOrString>,
    /// How many unhealthy Machines each pool repairs at a time. A number, or a percentage of its replicas that is
    /// rounded up. Absent means 1.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("pattern" = PERCENTAGE, "minimum" = 0, "maximum" = MOST))]
    pub max_repairs: Option<IntOrString>,
    /// When rollouts and replacements for age may begin to drain a Node. None means always.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(length(max = 64))]
    pub windows: Vec<Window>,
    /// When they may not, whatever the windows say.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(length(max = 256))]
    pub freezes: Vec<Freeze>,
    /// For how long the annotation `machine.sapcloud.io/do-not-disrupt` may hold a Machine, from when it first did.
    /// Absent means for ever.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("maxLength" = 64, "x-kubernetes-validations" = not_negative()))]
    pub do_not_disrupt_timeout: Option<GoDuration>,
    /// Tries each new template on a few Machines first, and goes back to the last good one if they fail.
    #[serde(skip_serializing_if = "is_zero")]
    pub canary: Option<Canary>,
    /// How the Nodes of the selected pools are drained.
    #[serde(skip_serializing_if = "is_zero")]
    pub drain: Drain,
}

const PERCENTAGE: &str = "^(100|[0-9]{1,2})%$";
const MOST: i32 = 1_000_000;
const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";

fn rule(rule: &str, message: &str) -> Value {
    json!([{ "message": message, "rule": rule }])
}

fn not_negative() -> Value {
    rule("duration(self) >= duration('0s')", "must not be negative")
}

/// CEL cannot ask whether a zone exists, but reading a clock in one that does not is an error.
fn known_zone() -> Value {
    let known = "self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0";
    rule(known, "must be an IANA time zone, such as Europe/Berlin")
}

/// A time of the week, by the clocks of one zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["from", "until"]))]
#[non_exhaustive]
pub struct Window {
    /// The days on which it opens: Mon, Tue, Wed, Thu, Fri, Sat or Sun. None means all.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("items" = { "enum": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], "type": "string" }))]
    pub days: Vec<String>,
    /// When it opens, such as `"22:00"`. Quote it, or YAML may read a number.
    #[schemars(extend("pattern" = TIME_OF_DAY))]
    pub from: String,
    /// When it closes, such as `"04:00"`. A time at or before `from` is on the next day.
    #[schemars(extend("pattern" = TIME_OF_DAY))]
    pub until: String,
    /// An IANA time zone, such as Europe/Berlin. Absent means UTC.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("maxLength" = 64, "pattern" = "^[A-Za-z][-+_/A-Za-z0-9]*$", "x-kubernetes-validations" = known_zone()))]
    pub time_zone: String,
}

/// A time in which no rollout and no replacement for age begins to drain a Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["from", "until"]))]
#[schemars(extend("x-kubernetes-validations" = rule("self.from < self.until", "until must be later than from")))]
#[non_exhaustive]
pub struct Freeze {
    /// When it begins, such as `2026-12-20T00:00:00Z`.
    #[schemars(extend("format" = "date-time"))]
    pub from: String,
    /// When it ends.
    #[schemars(extend("format" = "date-time"))]
    pub until: String,
    /// What a pool that waits for it says.
    #[serde(skip_serializing_if = "is_zero")]
    pub reason: String,
}

/// How a new template is tried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Canary {
    /// How many Machines of each pool are replaced first. Absent means 1.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(range(min = 1, max = 10_000))]
    pub machines: Option<i32>,
    /// For how long they are watched once their predecessors have gone. Absent means 10m.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("maxLength" = 64, "x-kubernetes-validations" = not_negative()))]
    pub soak: Option<GoDuration>,
}

/// How Nodes are drained, whatever the cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Drain {
    /// Whether a Deployment whose PodDisruptionBudget has no replica to spare gets one more until its pod has moved.
    #[serde(skip_serializing_if = "is_zero")]
    pub surge: Option<bool>,
    /// The first that matches a pod applies. The pod's label `machine.sapcloud.io/drain` wins over them.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(length(max = 64))]
    pub rules: Vec<DrainRule>,
}

/// What a drain does with some pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DrainRule {
    /// Selects pods by their labels. Absent selects all.
    #[serde(skip_serializing_if = "is_zero")]
    pub pods: LabelSelector,
    /// Selects them by the labels of their namespace too. Absent selects all.
    #[serde(skip_serializing_if = "is_zero")]
    pub namespaces: LabelSelector,
    /// Evict, WaitCompleted (until the pod has finished, or the drain's deadline) or Skip. Absent means Evict.
    #[serde(skip_serializing_if = "is_zero")]
    #[schemars(extend("enum" = ["Evict", "WaitCompleted", "Skip"]))]
    pub behavior: String,
    /// A pod is evicted after every pod of a lower order has gone. Absent means 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub order: i32,
}
