//! What a pod's label, or else its pool's policy, tells a drain to do with it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube_core::{Selector, SelectorExt};
use mcm_api::{DrainRule, LabelSelector, Labels, Metadata};

use crate::{
    model::{selector::selects, validate::Invalid},
    view::Pod,
};

/// Every namespace has its name under this label, so a rule that asks for no other needs no read.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The labels of the namespaces that were read, by name.
pub type Namespaces = BTreeMap<String, Labels>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behavior {
    Evict,
    WaitCompleted,
    Skip,
}

/// A drain rule, checked.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pods: Selector,
    namespaces: Selector,
    needs_labels: bool,
    behavior: Behavior,
    order: i32,
}

impl Rule {
    pub fn new(rule: &DrainRule) -> Result<Self, Invalid> {
        let selector = |field, labels: &LabelSelector| {
            Selector::try_from(meta::LabelSelector::from(labels)).map_err(|error| Invalid::new(field, error))
        };
        let behavior = match rule.behavior.as_str() {
            "" | "Evict" => Behavior::Evict,
            "WaitCompleted" => Behavior::WaitCompleted,
            "Skip" => Behavior::Skip,
            other => return Err(Invalid::new("behavior", format!("{other:?} is none of Evict, WaitCompleted, Skip"))),
        };
        let expressions = rule.namespaces.match_expressions.iter().map(|expression| &expression.key);
        Ok(Self {
            pods: selector("pods", &rule.pods)?,
            namespaces: selector("namespaces", &rule.namespaces)?,
            needs_labels: rule.namespaces.match_labels.keys().chain(expressions).any(|key| key != NAME_LABEL),
            behavior,
            order: rule.order,
        })
    }

    /// `None` if that depends on a namespace that has not been read.
    fn matches(&self, pod: &Pod, namespaces: &Namespaces) -> Option<bool> {
        Some(match self.needs_labels {
            _ if !selects(&self.pods, pod) => false,
            true => self.namespaces.matches(namespaces.get(pod.namespace_name())?),
            false => self.namespaces.matches(&[(NAME_LABEL.into(), pod.namespace_name().into())].into()),
        })
    }
}

/// What the policies of a pool say of its drains.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    pub(crate) surges: bool,
}

impl Rules {
    pub(crate) const NONE: &Self = &Self { rules: Vec::new(), surges: false };

    /// The namespaces that must be read before it is known what becomes of these pods.
    pub fn unread<'a>(&self, pods: impl IntoIterator<Item = &'a Pod>, namespaces: &Namespaces) -> BTreeSet<String> {
        let is_unknown = |pod: &&Pod| {
            let mut answers = self.rules.iter().map(|rule| rule.matches(pod, namespaces));
            !pod.stays() && !pod.asks_to_complete() && answers.find(|answer| *answer != Some(false)) == Some(None)
        };
        pods.into_iter().filter(is_unknown).map(|pod| pod.namespace_name().to_owned()).collect()
    }

    /// The lowest order that any pod can have.
    pub(crate) fn lowest_order(&self) -> i32 {
        self.rules.iter().map(|rule| rule.order).fold(0, i32::min)
    }

    /// What becomes of the pod, and its order.
    pub(crate) fn of(&self, pod: &Pod, namespaces: &Namespaces) -> (Behavior, i32) {
        if pod.stays() {
            (Behavior::Skip, 0)
        } else if pod.asks_to_complete() {
            (Behavior::WaitCompleted, 0)
        } else {
            let rule = self.rules.iter().find(|rule| rule.matches(pod, namespaces) == Some(true));
            rule.map_or((Behavior::Evict, 0), |rule| (rule.behavior, rule.order))
        }
    }
}

#[cfg(test)]
mod tests {
    use mcm_api::keys::label::{CLUSTER_API_DRAIN, DRAIN};
    use serde_json::json;

    use super::{Behavior::*, *};
    use crate::fixtures::{drain_rules, pod};

    #[test]
    fn a_label_wins_over_the_rules_and_the_first_rule_over_the_rest() {
        let rules = drain_rules(json!({ "rules": [
            { "pods": { "matchLabels": { "app": "db" } }, "order": 5 },
            { "namespaces": { "matchLabels": { NAME_LABEL: "other" } }, "behavior": "Skip" },
            { "pods": { "matchLabels": { "app": "job" } }, "namespaces": { "matchLabels": { "team": "a" } }, "behavior": "WaitCompleted" },
            { "order": -1 },
        ] }));
        let known = Namespaces::from([("app".into(), [("team".into(), "a".into())].into())]);
        for (namespace, labels, want, is_unread) in [
            ("app", json!({}), (Evict, -1), false),
            ("other", json!({ "app": "db" }), (Evict, 5), false),
            ("other", json!({ "app": "job" }), (Skip, 0), false),
            ("app", json!({ "app": "job" }), (WaitCompleted, 0), false),
            ("third", json!({ "app": "job" }), (Evict, -1), true),
            ("third", json!({ "app": "job", DRAIN: "skip" }), (Skip, 0), false),
            ("other", json!({ CLUSTER_API_DRAIN: "wait-completed" }), (WaitCompleted, 0), false),
            ("app", json!({ DRAIN: "wait-completed", CLUSTER_API_DRAIN: "skip" }), (WaitCompleted, 0), false),
            ("app", json!({ DRAIN: "sikp" }), (Evict, -1), false),
        ] {
            let pod = pod("p", json!({ "metadata": { "namespace": namespace, "labels": labels } }));
            assert_eq!(
                (rules.of(&pod, &known), !rules.unread([&*pod], &known).is_empty()),
                (want, is_unread),
                "{labels}"
            );
        }
    }
}
