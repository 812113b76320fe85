//! Notices that a cloud is about to take a VM.

use mcm_api::{ConditionStatus, Machine, Metadata, NodeCondition, keys::annotation::INTERRUPTED};

use crate::view::Node;

/// Those after which the VM surely ends. Advice to rebalance, and maintenance that may be a reboot, are not among them.
const TAINTS: [&str; 3] = [
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
];

/// Azure's condition is True for a harmless freeze too, so only its message tells.
const AZURE_CONDITION: &str = "VMEventScheduled";
const AZURE_MESSAGES: [&str; 4] = ["Preempt Scheduled", "Preempt Started", "Terminate Scheduled", "Terminate Started"];

/// The notices that count besides the well-known ones.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Notices {
    /// Keys of taints.
    pub taints: Vec<String>,
    /// Types of Node conditions, which count when they are True.
    pub conditions: Vec<String>,
}

impl Notices {
    pub(crate) const NONE: &Self = &Self { taints: Vec::new(), conditions: Vec::new() };

    /// The notice on the Machine's Node, such as `taint KEY`.
    pub(crate) fn on(&self, node: &Node, machine: &Machine) -> Option<String> {
        // A taint from the template would be on every successor too.
        let is_own = |key: &str| machine.spec.node_template.spec.taints.iter().any(|taint| taint.key == key);
        let is_notice = |key: &&String| (TAINTS.contains(&key.as_str()) || self.taints.contains(key)) && !is_own(key);
        let taint = node.spec.taints.iter().map(|taint| &taint.key).find(is_notice);
        let is_sure = |it: &NodeCondition| {
            it.kind == AZURE_CONDITION && AZURE_MESSAGES.iter().any(|start| it.message.starts_with(start))
        };
        let mut holding = node.status.conditions.iter().filter(|it| it.status == ConditionStatus::True);
        let condition = holding.find(|it| is_sure(it) || self.conditions.contains(&it.kind));
        taint.map(|key| format!("taint {key}")).or(condition.map(|it| format!("condition {}", it.kind)))
    }
}

/// What the Machine's annotation says, if it is interrupted.
pub fn notice(machine: &Machine) -> Option<&str> {
    machine.annotation(INTERRUPTED).filter(|value| !value.eq_ignore_ascii_case("false"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{machine, node, with};

    #[test]
    fn only_a_notice_that_surely_ends_the_vm_counts_unless_a_flag_names_it() {
        let tainted = |key: &str| json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } });
        let with_condition = |kind: &str, status: &str, message: &str| json!({ "status": { "conditions": [{ "type": kind, "status": status, "message": message }] } });
        let flags = Notices { taints: vec!["example.com/gone".into()], conditions: vec!["Doomed".into()] };
        for (patch, want) in [
            (json!({}), [false, false]),
            (tainted("aws-node-termination-handler/spot-itn"), [true, true]),
            (tainted("aws-node-termination-handler/asg-lifecycle-termination"), [true, true]),
            (tainted("aws-node-termination-handler/rebalance-recommendation"), [false, false]),
            (tainted("aws-node-termination-handler/scheduled-maintenance"), [false, false]),
            (tainted("cloud.google.com/impending-node-termination"), [true, true]),
            (tainted("remediator.kubernetes.azure.com/unschedulable"), [false, false]),
            (tainted("example.com/gone"), [false, true]),
            (with_condition("VMEventScheduled", "True", "Preempt Scheduled: Sat, 02 Jan 2027"), [true, true]),
            (with_condition("VMEventScheduled", "False", "Preempt Scheduled: Sat, 02 Jan 2027"), [false, false]),
            (with_condition("VMEventScheduled", "True", "Freeze Scheduled: Sat, 02 Jan 2027"), [false, false]),
            (with_condition("Doomed", "True", ""), [false, true]),
            (with_condition("Doomed", "Unknown", ""), [false, false]),
        ] {
            let node = with(&node(), patch.clone());
            assert_eq!([Notices::NONE, &flags].map(|it| it.on(&node, &machine()).is_some()), want, "{patch}");
        }
        let taint = tainted(TAINTS[0]);
        let templated = with(&machine(), json!({ "spec": { "nodeTemplate": taint } }));
        assert_eq!(Notices::NONE.on(&with(&node(), taint), &templated), None);
    }
}
