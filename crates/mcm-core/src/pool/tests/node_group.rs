//! The autoscaler's requests, followed through the pool's own decisions.

use annotation::{MAX_SIZE, MIN_SIZE};
use mcm_api::MachineClass;

use super::*;
use crate::{
    model::ownership::Index,
    node_group::{self, InstanceState, NodeGroup, NodeId, Refusal, Request, Size, TemplateNode},
};

/// A Machine's Node has its name, and counts as registered once the Machine names it.
impl Index for World {
    fn node(&self, name: &str) -> Option<Observed<Node>> {
        let mut node = Node::clone(self.nodes.iter().find(|node| node.name() == name)?);
        node.spec.provider_id = node.spec.provider_id.replace("/vm", &format!("/{name}"));
        Some(node.into())
    }

    fn nodes_on_vm(&self, _: &str) -> Vec<Observed<Node>> {
        Vec::new()
    }

    fn nodes_labelled(&self, _: &str) -> Vec<Observed<Node>> {
        Vec::new()
    }

    fn machines_of_node(&self, name: &str) -> Vec<Observed<Machine>> {
        self.machines.iter().filter(|it| it.node_name() == Some(name)).cloned().map(Observed::Parsed).collect()
    }

    fn machines_on_vm(&self, _: &str) -> Vec<Observed<Machine>> {
        Vec::new()
    }
}

pub(super) fn nodes(names: &[&str]) -> Request {
    Request::Delete(names.iter().map(|name| NodeId::new((*name).into(), format!("cloud:///zone/{name}"))).collect())
}

pub(super) fn instances<T: AsRef<str>>(ids: &[T]) -> Request {
    Request::Delete(ids.iter().map(|id| NodeId::new(id.as_ref().into(), id.as_ref().into())).collect())
}

impl World {
    pub(super) fn with_group(replicas: i32, strategy: Value, min: i32) -> Self {
        let mut world = Self::with_deployment(replicas, strategy);
        world.edit(json!({ "metadata": { "annotations": { MIN_SIZE: min.to_string(), MAX_SIZE: "9" } } }));
        world
    }

    fn objects(&self) -> PoolObjects {
        PoolObjects { deployment: self.deployment.clone(), members: self.members().0, errors: self.errors.clone() }
    }

    pub(super) fn group<T>(&self, question: impl FnOnce(&NodeGroup) -> T) -> T {
        let (objects, terms) = (self.objects(), Terms::of(self.deployment(), &self.policies));
        let unowned: Vec<_> = self.machines.iter().filter(|machine| machine.controller().is_none()).cloned().collect();
        let pool = PoolState::new(&objects, &self.settings, at(self.now));
        let snapshot =
            node_group::Snapshot { terms: terms.as_ref(), unowned: &unowned, ..node_group::Snapshot::new(&pool) };
        question(&NodeGroup::new(&snapshot, self).unwrap())
    }

    /// Carries the request out, and tells whether that took a write.
    pub(super) fn resize(&mut self, request: &Request) -> Result<bool, Refusal> {
        let resize = self.group(|group| group.resize(request, self))?;
        Ok(resize.map(|resize| self.deployment = Some(Arc::new(resize.deployment))).is_some())
    }

    fn refusal(&mut self, request: &Request) -> String {
        self.resize(request).unwrap_err().to_string()
    }

    fn fail_create(&mut self, index: usize, code: &str) {
        self.set_phase(index, "CrashLoopBackOff");
        self.edit_machine(index, json!({ "status": { "lastOperation": { "type": "Create", "errorCode": code } } }));
    }

    /// Runs the pool to its rest while deleted Machines go, and each new one gets this error.
    pub(super) fn settle_failing(&mut self, code: &str) {
        for _ in 0..40 {
            let steps = self.run();
            let new: Vec<_> =
                (0..self.machines.len()).filter(|it| *self.machines[*it].phase() == Phase::Unset).collect();
            new.into_iter().for_each(|index| self.fail_create(index, code));
            if steps == 0 && self.machines.iter().all(|machine| !machine.is_deleting()) {
                return;
            }
            self.machines.retain(|machine| !machine.is_deleting());
        }
        panic!("the pool does not settle");
    }

    /// The IDs of the instances that are listed with an error.
    pub(super) fn failed_instances(&self) -> Vec<String> {
        self.group(|group| group.instances()).into_iter().filter(|it| it.error.is_some()).map(|it| it.id).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.machines.iter().map(|machine| machine.name()).collect()
    }
}

#[test]
fn a_deployment_is_a_group_with_two_good_annotations() {
    let world = World::with_deployment(2, rolling(1, 0));
    for (min, max, patch, want) in [
        (None, None, json!({}), Ok(None)),
        (Some("0"), Some(" 5\n"), json!({}), Ok(Some((0, 5)))),
        (Some("3"), Some("3"), json!({}), Ok(Some((3, 3)))),
        (Some("1"), None, json!({}), Err("max-size: must be set too")),
        (None, Some("1"), json!({}), Err("min-size: must be set too")),
        (Some("-1"), Some("5"), json!({}), Err("min-size: must be a whole number")),
        (Some(""), Some("5"), json!({}), Err("min-size: must be a whole number")),
        (Some("1"), Some("2.5"), json!({}), Err("and is \"2.5\"")),
        (Some("1"), Some("10001"), json!({}), Err("from 0 to 10000")),
        (Some("4"), Some("3"), json!({}), Err("must not be below the least size, 4")),
        (Some("0"), Some("5"), json!({ "spec": { "strategy": null } }), Err("spec.strategy.type")),
        (Some("0"), Some("5"), json!({ "metadata": { "deletionTimestamp": at(0) } }), Ok(None)),
    ] {
        let annotated =
            with(world.deployment(), json!({ "metadata": { "annotations": { MIN_SIZE: min, MAX_SIZE: max } } }));
        match (Size::of(&with(&annotated, patch).into(), &world.settings), want) {
            (Ok(size), Ok(want)) => assert_eq!(size.map(|size| (size.min, size.max)), want),
            (Err(invalid), Err(words)) => assert!(invalid.to_string().contains(words), "{invalid}"),
            (got, _) => panic!("{min:?} {max:?}: {got:?}"),
        }
    }
}

#[test]
fn a_rollback_does_not_bring_back_earlier_sizes() {
    let mut world = World::with_group(1, rolling(1, 0), 0);
    world.settle();
    world.roll("v2");
    world.settle();
    world.edit(json!({ "metadata": { "annotations": { MIN_SIZE: "1" } }, "spec": { "rollbackTo": {} } }));
    world.settle();
    assert_eq!((world.classes(), world.group(|it| it.size().min)), ("v1".into(), 1));
}

#[test]
fn exactly_the_named_machines_go_and_a_repeat_at_any_time_changes_nothing() {
    let mut world = World::with_group(4, rolling(1, 0), 1);
    // The second call comes before the pool has seen the first.
    let calls = [nodes(&["m1", "m1"]), nodes(&["m3", "m1"])];
    assert_eq!(calls.each_ref().map(|call| world.resize(call)), [Ok(true), Ok(true)]);
    for _ in 0..2 {
        while world.step().is_some() {
            assert_eq!(calls.each_ref().map(|call| world.resize(call)), [Ok(false), Ok(false)]);
        }
        world.advance();
    }
    assert_eq!((world.names(), world.deployment().spec.replicas), (vec!["m0", "m2"], 2));
    assert_eq!(world.causes, [RemovalCause::Autoscaler, RemovalCause::Autoscaler]);
}

#[test]
fn a_request_beyond_the_limits_or_without_sense_is_refused_whole() {
    let mut world = World::with_group(3, rolling(1, 0), 2);
    world.nodes.push(Arc::new(node()));
    for (request, words) in [
        (Request::Increase(0), "must be above 0"),
        (Request::Increase(7), "10 replicas are more than the greatest size, 9"),
        (Request::Increase(i32::MAX), "greatest size"),
        (Request::Decrease(1), "must be below 0"),
        (Request::Decrease(-1), "too few for 3 Nodes"),
        (Request::Decrease(i32::MIN), "too few for 3 Nodes"),
        (nodes(&["m0", "m1"]), "1 replicas are fewer than the least size, 2"),
        (nodes(&["m0", "n"]), "Node n is not in this group"),
        (instances(&["machine://other/m0"]), "not in this group"),
    ] {
        let why = world.refusal(&request);
        assert!(why.contains(words), "{request:?}: {why}");
    }
    let earlier = Request::Delete(vec![NodeId::new("m0".into(), "cloud:///zone/earlier".into())]);
    assert_eq!([earlier, Request::Increase(6)].map(|request| world.resize(&request)), [Ok(false), Ok(true)]);
}

#[test]
fn no_node_goes_where_another_would_go_with_it_or_in_its_place() {
    type Scene = fn(&mut World);
    let scenes: [(Scene, &str, i32); 7] = [
        (
            |it| it.edit_machine(0, json!({ "metadata": { "annotations": { annotation::PRESERVE: "now" } } })),
            "m0 is preserved",
            0,
        ),
        (
            |it| drop(it.errors.note::<Machine>(&Observed::unreadable(it.machines[0].metadata.clone(), "bad"))),
            "cannot be read",
            0,
        ),
        (
            |it| it.edit_node(0, json!({ "metadata": { "annotations": { annotation::SCALE_DOWN_DISABLED: "true" } } })),
            "has the annotation",
            0,
        ),
        (|it| it.ask_to_replace(1), "more Machines than replicas", 4),
        (|it| it.roll("v2"), "more Machines than replicas", 4),
        (|it| (0..3).for_each(|index| it.set_phase(index, "Unknown")), "outage", 4),
        (
            |it| it.edit_machine(1, json!({ "metadata": { "ownerReferences": null, "deletionTimestamp": null } })),
            "adopt",
            4,
        ),
    ];
    for (scene, words, min) in scenes {
        let mut world = World::with_group(4, rolling(1, 0), 0);
        scene(&mut world);
        if words != "adopt" {
            world.run();
        }
        let why = world.refusal(&nodes(&["m0"]));
        assert!(why.contains(words), "{words}: {why}");
        assert_eq!(world.group(|group| group.floor()), min, "{words}");
    }
}

#[test]
fn an_error_is_listed_only_if_waiting_does_not_cure_it() {
    for (code, listed) in [
        ("ResourceExhausted", 3),
        ("InvalidArgument", 1),
        ("Unauthenticated", 1),
        ("Unavailable", 0),
        ("Internal", 0),
        ("DeadlineExceeded", 0),
        ("", 0),
    ] {
        let mut world = World::with_group(0, rolling(1, 0), 2);
        world.resize(&Request::Increase(3)).unwrap();
        world.settle_failing(code);
        let failed = world.failed_instances();
        assert_eq!((failed.len(), world.group(|it| it.instances().len())), (listed, 3), "{code}");
        world.resize(&instances(&failed)).unwrap();
        world.settle_failing(code);
        assert_eq!((world.machines.len(), world.made), (3 - listed, 3), "{code}");

        // Nor does a decrease take the others below the least size.
        let _ = world.resize(&Request::Decrease(listed as i32 - 3));
        assert_eq!(world.deployment().spec.replicas, if listed == 3 { 0 } else { 2 }, "{code}");
    }
}

#[test]
fn a_replacement_that_finds_no_capacity_does_not_wear_the_pool_away() {
    type Start = fn(&mut World);
    let starts: [Start; 3] = [
        |it| it.roll("v2"),
        |it| (0..3).for_each(|index| it.ask_to_replace(index)),
        |it| {
            it.set_policy(json!({ "maxAge": "1h" }));
            it.now += 7200;
        },
    ];
    for (number, start) in starts.iter().enumerate() {
        for (surge, unavailable) in [(1, 0), (0, 1), (1, 1)] {
            let mut world = World::with_group(3, rolling(surge, unavailable), 0);
            start(&mut world);
            world.settle_failing("ResourceExhausted");
            let (gone, case) = (world.deleted.len(), format!("{number}: {surge} {unavailable}"));
            assert_eq!(world.failed_instances(), [""; 0], "{case}");
            let all: Vec<_> = world.names().iter().map(|name| format!("machine://pool/{name}")).collect();
            assert!(world.resize(&instances(&all)).is_err() && world.resize(&Request::Decrease(-1)).is_err(), "{case}");

            // A scale-up meanwhile is taken back, and no more than that.
            world.resize(&Request::Increase(2)).unwrap();
            world.settle_failing("ResourceExhausted");
            world.resize(&instances(&world.failed_instances())).unwrap();
            world.settle_failing("ResourceExhausted");
            let running = world.machines.iter().filter(|it| *it.phase() == Phase::Running).count();
            assert!((3..=4).contains(&world.deployment().spec.replicas) && running == 3 - gone, "{case}");
        }
    }
}

#[test]
fn a_surge_in_percent_shrinks_at_the_cost_of_machines_that_have_not_joined() {
    // One that is Pending and came with its VM was restored, and may have pods.
    for phase in ["Unknown", "Pending"] {
        let mut world = World::with_group(2, rolling("26%", 0), 0);
        world.set_phase(0, phase);
        world.edit_machine(0, json!({ "spec": { "providerID": "cloud:///zone/m0" } }));
        world.roll("v2");
        world.resize(&Request::Increase(2)).unwrap();
        world.settle_failing("ResourceExhausted");
        world.resize(&instances(&world.failed_instances())).unwrap();
        world.settle_failing("ResourceExhausted");
        assert_eq!((world.classes(), world.sizes()), ("v1 v1 v2".into(), vec![2, 1]), "{phase}");
    }
}

#[test]
fn under_a_policy_the_named_machine_goes_and_not_one_of_a_lower_priority_in_another_set() {
    let mut world = World::with_group(3, rolling(0, 1), 0);
    world.settings.guards_rollouts = false;
    world.set_policy(json!({}));
    world.roll("v2");
    while !world.classes().contains("v2") {
        world.advance();
        world.run();
    }
    world.set_policy(json!({ "maxDisrupted": 0 }));
    world.settle();
    world.edit_machine(0, json!({ "metadata": { "annotations": { annotation::PRIORITY: "0" } } }));
    assert_eq!((world.classes(), world.resize(&nodes(&["m3"]))), ("v1 v1 v2".into(), Ok(true)));
    world.settle();
    assert_eq!(world.names(), ["m1", "m2"]);
}

#[test]
fn an_instance_that_has_joined_since_it_was_listed_stays() {
    let mut world = World::with_group(0, rolling(1, 0), 0);
    world.resize(&Request::Increase(2)).unwrap();
    world.settle_failing("ResourceExhausted");
    let failed = world.failed_instances();
    world.set_phase(0, "");
    world.advance();
    world.resize(&instances(&failed)).unwrap();
    world.settle();
    assert_eq!(world.names(), ["m0"]);
}

#[test]
fn a_decrease_takes_a_machine_that_boots_and_not_one_that_is_unhealthy() {
    let mut world = World::with_group(2, rolling(1, 0), 0);
    world.resize(&Request::Increase(1)).unwrap();
    world.run();
    world.set_phase(0, "Unknown");
    world.set_phase(2, "Pending");
    world.resize(&Request::Increase(1)).unwrap();
    assert_eq!(world.resize(&Request::Decrease(-2)), Ok(true));
    world.settle();
    assert_eq!(world.names(), ["m0", "m1"]);
}

#[test]
fn an_instance_has_its_nodes_id_and_none_if_that_has_none() {
    let mut world = World::with_group(4, rolling(1, 0), 0);
    world.edit_machine(0, json!({ "spec": { "providerID": "cloud:///region/M0" } }));
    world.edit_node(1, json!({ "spec": { "providerID": "" } }));
    world.edit_machine(2, json!({ "metadata": { "deletionTimestamp": at(0) } }));
    world.nodes.remove(3);
    world.run();
    let listed: Vec<_> = world.group(|it| it.instances()).into_iter().map(|it| (it.id, it.state)).collect();
    let want = [
        ("cloud:///zone/m0", InstanceState::Running),
        ("cloud:///zone/m2", InstanceState::Deleting),
        ("machine://pool/m3", InstanceState::Running),
        ("machine://pool/m4", InstanceState::Creating),
    ];
    assert_eq!(listed, want.map(|(id, state)| (id.to_owned(), state)));
    assert_eq!(NodeId::new("m1".into(), String::new()).machine(&world).unwrap().name(), "m1");
    assert!(world.refusal(&instances(&["machine://pool/m3"])).contains("has run"));
}

#[test]
fn a_template_has_what_the_next_node_will_have() {
    let mut world = World::with_group(0, rolling(1, 0), 0);
    let taints = [("gpu", "NoSchedule"), ("node.kubernetes.io/not-ready", "NoSchedule")];
    let taints = taints.map(|(key, effect)| json!({ "key": key, "effect": effect }));
    let own = json!({ "metadata": { "labels": { "team": "ml", "kubernetes.io/os": "windows" } }, "spec": { "taints": taints } });
    world.edit(json!({ "spec": { "template": { "spec": { "nodeTemplate": own } } } }));
    let shape = json!({
        "capacity": { "cpu": 4, "memory": "16Gi", "gpu": "0" },
        "virtualCapacity": { "example.com/slots": "2", "cpu": "64" },
        "instanceType": "big", "region": "north", "zone": "n1",
    });
    let template = |patch: Value| {
        let class: MachineClass = parse(json!({ "metadata": { "name": "v1" }, "nodeTemplate": shape }));
        let (class, objects) = (with(&class, json!({ "nodeTemplate": patch })), world.objects());
        TemplateNode::of(&PoolState::new(&objects, &world.settings, at(0)), |_| Some(class.clone().into()))
    };

    let node = template(json!({})).unwrap();
    let labels = json!({
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "windows", "team": "ml",
        "node.kubernetes.io/instance-type": "big", "topology.kubernetes.io/region": "north",
        "topology.kubernetes.io/zone": "n1",
    });
    assert_eq!((json!(node.labels), json!(node.taints)), (labels, json!([taints[0]])));
    assert_eq!(json!(node.capacity), json!({ "cpu": "4", "memory": "16Gi", "pods": "110", "example.com/slots": "2" }));

    let node = template(json!({ "capacity": { "gpu": 2, "pods": 30 }, "architecture": "arm64" })).unwrap();
    let got = [&node.capacity["nvidia.com/gpu"].0, &node.capacity["pods"].0, &node.labels["kubernetes.io/arch"]];
    assert_eq!(got, ["2", "30", "arm64"]);
    assert_eq!(template(Value::Null).unwrap_err(), "MachineClass v1 has no nodeTemplate");
    assert!(template(json!({ "capacity": { "memory": 0 } })).unwrap_err().contains("no memory"));
    assert!(template(json!({ "zone": "" })).unwrap_err().contains("zone: must be set"), "the class would make no VM");
}
