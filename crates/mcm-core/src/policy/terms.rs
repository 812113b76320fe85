//! What all the policies that select one pool come to.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{Machine, Metadata};

use super::{
    drain_rules,
    schedule::{self, Closure, Schedule},
    validate::{CanaryTerms, Policy, Rules},
};
use crate::{
    model::validate::Invalid,
    text::hash,
    time::{after, to_seconds},
    view::Node,
};

/// The policies of one pool, by name.
#[derive(Clone, Debug, Default)]
pub struct Terms(Vec<Policy>);

impl Terms {
    /// Those of `policies` that select the deployment, if any does.
    pub fn of(deployment: &impl Metadata, policies: &[Policy]) -> Option<Self> {
        let mut own: Vec<_> = policies.iter().filter(|policy| policy.selects(deployment)).cloned().collect();
        own.sort_by(|one, other| one.name().cmp(other.name()));
        (!own.is_empty()).then_some(Self(own))
    }

    pub(super) fn only(policy: &Policy) -> Self {
        Self(vec![policy.clone()])
    }

    /// Their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(Policy::name)
    }

    /// The names of those that have a budget.
    pub fn budgets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|policy| policy.max_disrupted().is_some()).map(Policy::name)
    }

    fn rules(&self) -> impl Iterator<Item = &Rules> {
        self.0.iter().filter_map(|policy| policy.rules.as_ref().ok())
    }

    fn schedules(&self) -> Vec<&Schedule> {
        self.rules().map(|rules| &rules.schedule).collect()
    }

    /// The first that cannot be understood, and why.
    pub(crate) fn invalid(&self) -> Option<(&str, &Invalid)> {
        self.0.iter().find_map(|policy| Some((policy.name(), policy.problem()?)))
    }

    /// The window or freeze that forbids a disruption at this time.
    pub fn closure(&self, at: Timestamp) -> Option<Closure> {
        schedule::closure(&self.schedules(), at)
    }

    /// When a window or freeze next does, from this time on.
    pub(crate) fn closes_at(&self, at: Timestamp) -> Option<Timestamp> {
        schedule::closes_at(&self.schedules(), at)
    }

    /// The next moment at which that may change.
    pub fn next_edge(&self, at: Timestamp) -> Option<Timestamp> {
        schedule::next_edge(&self.schedules(), at)
    }

    /// The shortest `maxAge`.
    pub fn max_age(&self) -> Option<Duration> {
        self.rules().filter_map(|rules| rules.max_age).min()
    }

    /// When the Machine is due for its age: at a point in the last tenth of `maxAge` that follows from its name.
    pub(crate) fn expiry(&self, machine: &Machine, node: Option<&Node>) -> Option<Timestamp> {
        let max_age = self.max_age()?;
        let early = max_age / 10_000 * (hash(&machine.name()) % 1000);
        // Stored times are rounded down, so one second more keeps the Machine from going too young.
        let earliest = after(Self::born_at(machine, node), max_age - early + Duration::from_secs(1));
        Some(to_seconds(earliest).min(after(Self::born_at(machine, node), max_age)))
    }

    /// From when a Machine's age counts. A migration makes Machines anew, and leaves their Nodes.
    pub(crate) fn born_at(machine: &Machine, node: Option<&Node>) -> Timestamp {
        let of_node = node.and_then(|node| node.metadata.creation_timestamp.as_ref());
        of_node.map_or(machine.created_at(), |time| time.0.min(machine.created_at()))
    }

    /// How many Machines a pool of this size repairs at a time, and the policy that says so.
    pub fn max_repairs(&self, replicas: usize) -> Option<(usize, &str)> {
        self.rules().find_map(|rules| Some((rules.max_repairs.as_ref()?.of(replicas.max(1)), &*rules.schedule.policy)))
    }

    /// How the pool's Nodes are drained.
    pub fn drain_rules(&self) -> drain_rules::Rules {
        let rules = self.0.iter().map(|policy| &policy.drain_rules).find(|rules| !rules.is_empty());
        let surges = self.0.iter().find_map(|policy| policy.surges).unwrap_or(false);
        drain_rules::Rules { rules: rules.cloned().unwrap_or_default(), surges }
    }

    pub(crate) fn protection_timeout(&self) -> Option<Duration> {
        self.rules().find_map(|rules| rules.protection_timeout)
    }

    pub(crate) fn canary(&self) -> Option<CanaryTerms> {
        self.rules().find_map(|rules| rules.canary)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use mcm_api::MachineDeployment;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, machine, node, policy, secs, with};

    fn terms(policies: &[Policy]) -> Terms {
        Terms::of(&MachineDeployment::default(), policies).unwrap()
    }

    #[test]
    fn the_shortest_age_applies_and_any_other_setting_comes_from_the_first_name_that_has_it() {
        let terms = terms(&[
            policy("c", json!({ "maxAge": "1h", "maxRepairs": 9, "canary": { "machines": 3 } })),
            policy("b", json!({ "maxAge": "2h", "maxRepairs": "20%" })),
            policy("a", json!({})),
            policy("0", json!({ "selector": { "matchLabels": { "not": "this" } }, "maxAge": "1s", "maxRepairs": 7 })),
        ]);
        assert_eq!(terms.max_age(), Some(secs(3600)));
        assert_eq!([3, 11].map(|replicas| terms.max_repairs(replicas).unwrap()), [(1, "b"), (3, "b")]);
        assert_eq!(terms.canary().map(|it| (it.machines, it.soak)), Some((3, secs(600))));
    }

    #[test]
    fn a_pool_that_was_made_at_once_expires_over_days() {
        let terms = terms(&[policy("p", json!({ "maxAge": "720h" }))]);
        let named = |number| with(&machine(), json!({ "metadata": { "name": format!("pool-5d9f7-{number:05}") } }));
        let hours = (0..100).map(|number| terms.expiry(&named(number), None).unwrap().as_second() / 3600);
        assert!(BTreeSet::from_iter(hours).len() > 45);
    }

    proptest! {
        #[test]
        fn a_machine_expires_in_the_last_tenth_counted_from_the_older_of_it_and_its_node(
            name in "[a-z]{1,20}", max_age in 1..10_000_000_i64, node_made in -1000..1000_i64,
        ) {
            let terms = terms(&[policy("p", json!({ "maxAge": format!("{max_age}s") }))]);
            let machine = with(&machine(), json!({ "metadata": { "name": name } }));
            let node = with(&node(), json!({ "metadata": { "creationTimestamp": at(node_made) } }));
            let age = terms.expiry(&machine, Some(&node)).unwrap().as_second() - at(node_made.min(0)).as_second();
            prop_assert!(age * 10 >= max_age * 9 && age <= max_age, "{age}");
        }
    }
}
