use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::bounds::Bounds;

#[derive(Clone, Debug)]
pub(super) enum Event {
    Scale(i32),
    Roll(u8),
    RollBack,
    Pause(bool),
    Strategy(Value),
    /// These name a Machine by its place, modulo the number of Machines.
    Phase(usize, &'static str),
    Vanish(usize),
    Autoscale(usize),
    Replace(usize),
    Steps(usize),
    Wait(i64),
    Restart,
}

pub(super) fn strategy() -> impl Strategy<Value = Value> {
    let amount = || prop_oneof![(0..4).prop_map(Value::from), (0..60).prop_map(|n| Value::from(format!("{n}%")))];
    prop_oneof![5 => (amount(), amount()).prop_map(|(surge, unavailable)| rolling(surge, unavailable)), 1 => Just(json!({ "type": "Recreate" }))]
}

pub(super) fn event() -> impl Strategy<Value = Event> {
    let phases = prop::sample::select(vec!["Running", "Running", "Running", "Unknown", "Failed"]);
    prop_oneof![
        2 => (0..9).prop_map(Event::Scale),
        2 => (1..4u8).prop_map(Event::Roll),
        1 => Just(Event::RollBack),
        1 => prop::bool::weighted(0.3).prop_map(Event::Pause),
        1 => strategy().prop_map(Event::Strategy),
        8 => (0..99usize, phases).prop_map(|(index, phase)| Event::Phase(index, phase)),
        4 => (0..99usize).prop_map(Event::Vanish),
        1 => (0..99usize).prop_map(Event::Autoscale),
        2 => (0..99usize).prop_map(Event::Replace),
        10 => (1..12usize).prop_map(Event::Steps),
        2 => (1..9i64).prop_map(Event::Wait),
        1 => Just(Event::Restart),
    ]
}

impl World {
    pub(super) fn happen(&mut self, event: Event) {
        let count = self.machines.len();
        match event {
            Event::Scale(replicas) => self.edit(json!({ "spec": { "replicas": replicas } })),
            Event::Roll(version) => self.roll(&format!("v{version}")),
            Event::RollBack => self.edit(json!({ "spec": { "rollbackTo": {} } })),
            Event::Pause(paused) => self.edit(json!({ "spec": { "paused": paused } })),
            Event::Strategy(strategy) => self.edit(json!({ "spec": { "strategy": strategy } })),
            Event::Phase(..) | Event::Vanish(_) | Event::Autoscale(_) | Event::Replace(_) if count == 0 => {}
            Event::Phase(index, phase) => self.set_phase(index % count, phase),
            Event::Vanish(index) if self.machines[index % count].is_deleting() => {
                self.machines.remove(index % count);
                self.nodes.remove(index % count);
            }
            Event::Vanish(_) => {}
            Event::Autoscale(index) => {
                let request = json!({ annotation::TRIGGER_DELETION: self.machines[index % count].name() });
                let replicas = (self.deployment().spec.replicas - 1).max(0);
                self.edit(json!({ "metadata": { "annotations": request }, "spec": { "replicas": replicas } }));
            }
            Event::Replace(index) => self.ask_to_replace(index % count),
            Event::Steps(steps) => (0..steps).for_each(|_| drop(self.checked_step())),
            Event::Wait(seconds) => self.now += seconds,
            Event::Restart => self.state = LocalState::default(),
        }
    }

    /// Counts as rule 8 does, without the planner's help.
    fn serving(&self) -> usize {
        let min_ready = i64::from(self.deployment().spec.min_ready_seconds);
        let serves = |it: &Machine| {
            *it.phase() == Phase::Running && (min_ready == 0 || it.phase_since() < at(self.now - min_ready))
        };
        self.machines.iter().filter(|machine| !machine.is_deleting() && serves(machine)).count()
    }

    fn checked_step(&mut self) -> Option<Action> {
        let spec = self.deployment().spec.clone();
        let bounds = Bounds::of(&spec).unwrap();
        let (served, has_old) =
            (self.serving(), self.machines.iter().any(|it| it.spec.class != spec.template.spec.class));
        let action = self.step()?;
        let is_mixed = self.machines.iter().any(|machine| machine.spec.class != self.machines[0].spec.class);
        let is_rolling_update = spec.strategy.kind == mcm_api::StrategyType::RollingUpdate;
        match &action {
            Action::CreateMachines(..) if is_mixed => {
                assert!(self.machines.len() <= bounds.most, "{} Machines exist, {bounds:?}", self.machines.len());
                assert!(is_rolling_update || spec.paused, "Recreate mixes templates");
            }
            Action::DeleteMachines(_, gone) if has_old && is_rolling_update => {
                let named = gone
                    .iter()
                    .filter(|(machine, _)| machine.annotation(annotation::MARKED_FOR_DELETION).is_some())
                    .count();
                assert!(
                    self.serving() + named >= bounds.fewest.min(served),
                    "{} of {served} serve, {bounds:?}",
                    self.serving()
                );
            }
            Action::ReportDeployment(_, status) => {
                let holds = |kind| status.conditions.iter().any(|it| it.kind == kind && it.status.as_str() == "True");
                let is_fit = |it: &Arc<Machine>| {
                    !it.is_deleting()
                        && *it.phase() == Phase::Running
                        && it.spec.class == spec.template.spec.class
                        && it.annotation(annotation::REPLACE).is_none()
                };
                let is_whole = self.machines.len() == bounds.replicas && self.machines.iter().all(is_fit);
                assert!(!holds("Ready") || is_whole, "{status:?}");
                let held = ["Ready", "Reconciling", "Stalled"].into_iter().filter(|kind| holds(kind)).count();
                assert!(held == 1 || held == 0 && spec.paused, "{status:?}");
            }
            _ => {}
        }
        Some(action)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_pool_keeps_its_bounds_converges_and_then_rests(
        (replicas, strategy, min_ready) in (0..9, strategy(), 0..4),
        events in prop::collection::vec(event(), 0..60),
    ) {
        let mut world = World::with_deployment(replicas, strategy);
        world.edit(json!({ "spec": { "minReadySeconds": min_ready } }));
        events.into_iter().for_each(|event| world.happen(event));

        world.edit(json!({ "spec": { "paused": false } }));
        for _ in 0..200 {
            let sick: Vec<_> = (0..world.machines.len()).filter(|index| *world.machines[*index].phase() == Phase::Unknown).collect();
            sick.into_iter().for_each(|index| world.set_phase(index, "Running"));
            let steps = std::iter::from_fn(|| world.checked_step()).take(200).count();
            prop_assert!(steps < 200);
            if steps == 0 && world.requeue == Requeue::NEVER && world.machines.iter().all(|it| !it.is_deleting() && *it.phase() == Phase::Running) {
                break;
            }
            world.advance();
        }

        let spec = &world.deployment().spec;
        prop_assert_eq!(world.machines.len(), spec.replicas as usize);
        prop_assert!(world.machines.iter().all(|machine| machine.spec.class == spec.template.spec.class));
        prop_assert_eq!(world.condition("Progressing").0, "NewMachineSetAvailable");
        prop_assert_eq!(world.condition("Ready").0, "MachinesAvailable");
        prop_assert!(world.nodes.iter().all(|node| node.annotation(annotation::SCALE_DOWN_DISABLED).is_none()));
        world.state = LocalState::default();
        prop_assert_eq!(world.run(), 0);
    }
}
