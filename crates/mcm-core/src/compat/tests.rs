//! A program of release 0.1.0, which uses its names, builds its structs and keeps its own state.

use std::{collections::BTreeSet, sync::Arc};

use mcm_api::{Machine, MachineSet, Phase};
use serde_json::json;

use crate::{
    Notice,
    class::Usability,
    fixtures::{at, condition, machine, node, parse, secs, with},
    fleet::{self, Duties, Member, Work},
    machine::{self, Action, Call, Chore, Memory, Pool, Seen, Step, Trouble, TroubleKind, Watch},
    settings::Settings,
    sight::Sight,
    time::Wake,
    unreadable,
    view::Node,
};

fn step(machine: &Machine, node: Option<&Node>, memory: &Memory) -> Step {
    let mut sight = Sight::new(at(0));
    sight.regain(at(0), secs(30));
    machine::decide(&Seen {
        machine,
        class: &Usability::Full,
        virtual_capacity: None,
        named_node: node,
        same_vm: &mcm_api::same_vm,
        pool: &|| Pool { machines: vec![Arc::new(machine.clone())], is_short: false },
        watch: &Watch::Off,
        drains_take_turns: false,
        taint_trouble: None,
        sight: &sight,
        memory,
        fresh: &[],
        settings: &Settings::default(),
        now: at(10),
    })
}

/// Stores what is asked for, up to the first step of another kind.
fn settle(machine: &mut Machine, node: &mut Option<Node>, memory: &mut Memory) -> Step {
    for _ in 0..10 {
        match step(machine, node.as_ref(), memory) {
            Step::Do(Action::Update(new)) => *machine = *new,
            Step::Do(Action::UpdateNode(new)) => *node = Some(*new),
            Step::Do(Action::Report(status, _)) => {
                memory.wrote(&status);
                machine.status = *status;
            }
            other => return other,
        }
    }
    panic!("it does not settle: {machine:?}");
}

#[test]
fn a_failed_look_up_is_retried_when_its_backoff_ends() {
    let mut memory = Memory::default();
    assert!(matches!(step(&machine(), None, &memory), Step::Do(Action::Call(Call::LookUp))));
    let trouble = Trouble { message: "down".into(), kind: TroubleKind::NoAnswer };
    memory.fail(Chore::Provider(Call::LookUp), trouble, at(10), |_| secs(5));
    assert!(matches!(settle(&mut machine(), &mut None, &mut memory), Step::Rest(Wake(Some(time))) if time == at(15)));
}

#[test]
fn an_unready_node_makes_its_machine_unknown_and_a_stand_in_does_not() {
    let unready = with(&node(), json!({ "status": { "conditions": [condition("Ready", "False", 5)] } }));
    let stand_in = unreadable::stand_in(node().metadata, "bad");
    for (node, want) in [(unready, Phase::Unknown), (stand_in, Phase::Running)] {
        let (metadata, spec) = (json!({ "labels": { "node": "n" } }), json!({ "providerID": "cloud:///region/vm" }));
        let status = json!({ "currentStatus": { "phase": "Running" } });
        let mut machine = with(&machine(), json!({ "metadata": metadata, "spec": spec, "status": status }));
        let mut memory = Memory::new(&machine, at(0));
        settle(&mut machine, &mut Some(node), &mut memory);
        assert_eq!(*machine.phase(), want);
    }
}

#[test]
fn a_stand_in_for_a_machine_is_only_reported() {
    let step = step(&unreadable::stand_in(machine().metadata, "bad"), None, &Memory::default());
    assert!(matches!(step, Step::Do(Action::Report(_, Some(Notice { reason: "InvalidMachine", .. })))), "{step:?}");
}

#[test]
fn work_that_has_failed_steps_aside_until_its_retry() {
    let labels = json!({ "name": "pool" });
    let template = json!({ "metadata": { "labels": labels }, "spec": machine().spec });
    let spec = json!({ "replicas": 0, "selector": { "matchLabels": labels }, "template": template });
    let set: MachineSet = parse(json!({ "metadata": { "name": "set", "uid": "set" }, "spec": spec }));
    let work = |memory: &fleet::Memory, now| {
        let seen = fleet::Seen {
            deployment: None,
            members: &[Member { set: Arc::new(set.clone()), machines: Vec::new() }],
            other_sets: &[],
            strays: &[],
            sees_nodes: true,
            node_of: &|_| None,
            memory,
            is_fresh: false,
            done: &BTreeSet::new(),
            duties: Duties { deployments: true, sets: true, overshoot: true },
            settings: &Settings::default(),
            now: at(now),
        };
        fleet::decide(&seen).map(|step| step.work)
    };
    let (mut memory, tend) = (fleet::Memory::default(), Work::Tend("set".into()));
    assert_eq!(work(&memory, 0), Ok(tend.clone()));
    memory.fail(tend.clone(), "denied", at(0), |_| secs(5));
    assert_eq!([work(&memory, 4), work(&memory, 5)], [Ok(Work::Status(Some("set".into()))), Ok(tend)]);
}
