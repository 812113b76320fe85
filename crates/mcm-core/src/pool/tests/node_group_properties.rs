//! Whatever state a pool is in, the autoscaler's requests cost only what they name.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    node_group::{instances, nodes},
    properties::{Event, event, strategy},
    *,
};
use crate::node_group::{InstanceState, Request};

#[derive(Clone, Debug)]
enum Call {
    Node(usize),
    /// All that have no Node, whether or not they are listed.
    Instances,
    Decrease(i32),
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![3 => (0..99usize).prop_map(Call::Node), 2 => Just(Call::Instances), 1 => (-3..0).prop_map(Call::Decrease)]
}

/// How a pool came to be as it is.
#[derive(Clone, Debug)]
struct Past {
    replicas: i32,
    strategy: Value,
    policy: Option<Value>,
    guards_rollouts: bool,
    events: Vec<Event>,
    /// An annotation for the Machine at this place.
    mark: (usize, (&'static str, &'static str)),
    /// So many replicas were added last, and found no capacity.
    added: i32,
}

fn past() -> impl Strategy<Value = Past> {
    let policy = prop::sample::select(vec![None, None, Some(json!({})), Some(json!({ "maxDisrupted": 0 }))]);
    let mark = prop::sample::select(vec![("a", "b"), (annotation::PRESERVE, "now"), (annotation::PRIORITY, "0")]);
    let events = prop::collection::vec(event(), 0..25);
    (1..7, strategy(), policy, any::<bool>(), events, (0..99usize, mark), 0..3).prop_map(
        |(replicas, strategy, policy, guards_rollouts, events, mark, added)| Past {
            replicas,
            strategy,
            policy,
            guards_rollouts,
            events,
            mark,
            added,
        },
    )
}

impl Past {
    /// The pool once nothing more happens by itself, as no new Machine joins.
    fn world(self) -> World {
        let mut world = World::with_group(self.replicas, self.strategy, 0);
        world.settings.guards_rollouts = self.guards_rollouts;
        self.policy.into_iter().for_each(|policy| world.set_policy(policy));
        self.events.into_iter().filter(|it| !matches!(it, Event::Autoscale(_))).for_each(|it| world.happen(it));
        for index in 0..world.machines.len() {
            let (machine, (place, (key, value))) = (Arc::clone(&world.machines[index]), self.mark);
            let labels = json!({ "node": (*machine.phase() != Phase::Unset).then(|| machine.name()) });
            let annotations = json!({ key: (index == place % world.machines.len()).then_some(value) });
            world.edit_machine(index, json!({ "metadata": { "labels": labels, "annotations": annotations } }));
        }
        world.edit(json!({ "spec": { "replicas": world.deployment().spec.replicas + self.added } }));
        world.settle_failing("ResourceExhausted");
        world
    }
}

fn summary(world: &World) -> String {
    let machines =
        world.machines.iter().map(|it| format!("{} {} {}", it.name(), it.spec.class.name, it.phase().as_str()));
    format!("{} replicas, sets {:?}, {:?}", world.deployment().spec.replicas, world.sizes(), Vec::from_iter(machines))
}

fn with_nodes(world: &World) -> BTreeSet<String> {
    world.machines.iter().filter_map(|machine| machine.node_name()).map(String::from).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_node_goes_but_those_that_are_named(past in past(), calls in prop::collection::vec((call(), 0..4), 1..4)) {
        let mut world = past.world();
        let (mut staying, machines, before) = (with_nodes(&world), world.machines.clone(), summary(&world));
        // A scale-down may also end successors, and a Machine that its user has put first then goes first.
        let has_successors = world.machines.len() > world.deployment().spec.replicas as usize;
        prop_assume!(!has_successors || world.machines.iter().all(|it| it.annotation(annotation::PRIORITY) != Some("0")));
        for (call, steps) in calls {
            let names: Vec<_> = world.machines.iter().map(|machine| machine.name().to_owned()).collect();
            let (request, node) = match call {
                Call::Node(_) if staying.is_empty() => continue,
                Call::Node(place) => {
                    let name = staying.iter().cycle().nth(place).unwrap().clone();
                    (nodes(&[&name]), Some(name))
                }
                Call::Instances => (instances(&Vec::from_iter(names.iter().map(|it| format!("machine://pool/{it}")))), None),
                Call::Decrease(delta) => (Request::Decrease(delta), None),
            };
            let is_done = world.resize(&request) == Ok(true);
            staying.retain(|name| !is_done || Some(name) != node.as_ref());
            (0..steps).for_each(|_| drop(world.step()));
            prop_assert!(node.is_none() || !is_done || world.resize(&request) == Ok(false));
        }
        world.settle_failing("ResourceExhausted");
        let (left, wanted) = (with_nodes(&world), world.deployment().spec.template.spec.class.clone());
        // A rollout takes an unhealthy Machine of an earlier template whenever it can. A Recreate that waits for its
        // budget takes one whose replacement was asked for as soon as any other Machine is being deleted.
        let is_recreated = world.deployment().spec.strategy.kind == mcm_api::StrategyType::Recreate;
        let is_doomed = |it: &Machine| it.spec.class != wanted && (*it.phase() == Phase::Unknown || is_recreated && it.annotation(annotation::REPLACE).is_some());
        staying.retain(|name| left.contains(name) || !machines.iter().any(|it| it.name() == name && is_doomed(it)));
        prop_assert_eq!(left, staying, "from {} to {}", before, summary(&world));
    }

    /// The autoscaler scales no group at all while it fails to lower one that has too few instances.
    #[test]
    fn what_the_autoscaler_must_ask_for_is_granted(past in past(), lost in 0..3usize) {
        let mut world = past.world();
        let uncreated: Vec<_> = world.machines.iter().filter(|it| it.node_name().is_none()).take(lost).cloned().collect();
        world.machines.retain(|machine| !uncreated.contains(machine));
        loop {
            let (failed, replicas) = (world.failed_instances(), world.deployment().spec.replicas);
            let listed = world.group(|group| group.instances());
            let request = match listed.iter().filter(|it| it.state != InstanceState::Deleting).count() {
                _ if !failed.is_empty() => instances(&failed),
                count if count < replicas as usize => Request::Decrease(with_nodes(&world).len() as i32 - replicas),
                _ => break,
            };
            prop_assert_eq!(world.resize(&request), Ok(true), "{}", summary(&world));
            prop_assert!(world.deployment().spec.replicas < replicas);
        }
    }
}
