//! Drives [`decide`] as the controller does, against a cluster and a cloud that are a few fields.

mod create;
mod delete;
mod health;
mod modes;

use mcm_api::{ErrorCode, OperationState, keys::annotation};
use serde_json::{Value, json};

use super::*;
use crate::{
    class::Usability,
    drain::{Answer, Workload},
    fixtures::{at, condition, machine, node, secs, with},
    settings::Settings,
    sight::Sight,
};

struct Rig {
    machine: Machine,
    class: Usability,
    node: Option<Node>,
    siblings: Vec<Machine>,
    workload: Workload,
    drains_take_turns: bool,
    sight: Sight,
    memory: Memory,
    settings: Settings,
    vm_exists: bool,
    /// The call that fails, and how.
    fault: Option<(Call, TroubleKind)>,
    eviction: Answer,
    /// Whether the CRD is upstream's.
    prunes: bool,
    wake: Wake,
}

impl Rig {
    fn new() -> Self {
        let mut sight = Sight::new(at(0));
        sight.regain(at(0), secs(30));
        Self {
            machine: machine(),
            class: Usability::Full,
            node: None,
            siblings: Vec::new(),
            workload: Workload::default(),
            drains_take_turns: false,
            sight,
            memory: Memory::default(),
            settings: Settings::default(),
            vm_exists: false,
            fault: None,
            eviction: Answer::Accepted,
            prunes: false,
            wake: Wake::NEVER,
        }
    }

    fn running() -> Self {
        let mut rig = Self { node: Some(node()), ..Self::new() };
        rig.run(0);
        assert_eq!(*rig.machine.phase(), Phase::Running);
        rig
    }

    fn edit(&mut self, patch: Value) {
        self.machine = with(&self.machine, patch);
    }

    fn edit_node(&mut self, patch: Value) {
        self.node = Some(with(&self.node.take().unwrap_or_else(node), patch));
    }

    fn set_ready(&mut self, status: &str, since: i64) {
        self.node.as_mut().unwrap().status.conditions[0] = crate::fixtures::parse(condition("Ready", status, since));
    }

    fn delete(&mut self, now: i64) {
        self.edit(json!({ "metadata": { "deletionTimestamp": at(now) } }));
    }

    fn restart(&mut self, now: i64) {
        self.memory = Memory::new(&self.machine, at(now));
    }

    fn description(&self) -> &str {
        &self.machine.status.last_operation.description
    }

    fn state(&self) -> &OperationState {
        &self.machine.status.last_operation.state
    }

    /// Runs one pass to its rest, and gives its steps in a word each.
    fn run(&mut self, now: i64) -> String {
        let (mut steps, mut fresh) = (Vec::new(), Vec::new());
        while steps.len() < 40 {
            let pool = || {
                let machines = self.siblings.iter().chain([&self.machine]).cloned().map(Arc::new).collect();
                Pool { machines, is_short: false }
            };
            let seen = Seen {
                machine: &self.machine,
                class: &self.class,
                virtual_capacity: None,
                named_node: self.node.as_ref().filter(|node| {
                    node_name(&self.machine, &self.memory).is_some()
                        || node.label(mcm_api::keys::label::MACHINE_NAME).is_some()
                }),
                same_vm: &mcm_api::same_vm,
                pool: &pool,
                watch: &Watch::On(self.workload.clone()),
                drains_take_turns: self.drains_take_turns,
                taint_trouble: None,
                sight: &self.sight,
                memory: &self.memory,
                fresh: &fresh,
                settings: &self.settings,
                now: at(now),
            };
            let step = match decide(&seen) {
                Step::Rest(wake) => {
                    self.wake = wake;
                    return steps.join(" ");
                }
                Step::Do(Action::Open) => Action::Update(Box::new(opened(&seen, "abc123"))),
                Step::Do(action) => action,
            };
            steps.push(self.apply(step, now, &mut fresh));
        }
        panic!("the pass does not end: {steps:?}");
    }

    fn apply(&mut self, action: Action, now: i64, fresh: &mut Vec<Source>) -> String {
        action.chore().into_iter().for_each(|chore| self.memory.succeed(chore));
        match action {
            Action::Reread(source) => {
                fresh.push(source);
                format!("Read{source:?}")
            }
            Action::Update(machine) => {
                fresh.push(Source::Machine);
                self.machine = *machine;
                if self.machine.has_finalizer(finalizer::MANAGER) { "Update" } else { "Release" }.into()
            }
            Action::Report(status, _) => {
                self.memory.wrote(&status);
                self.machine.status = *status;
                if self.prunes {
                    self.edit(json!({ "status": { "waitingFor": null, "blockers": null } }));
                }
                format!("[{}]", self.machine.phase())
            }
            Action::Call(call) => {
                self.call(call, now);
                format!("{call:?}")
            }
            Action::UpdateNode(node) => {
                self.node = Some(*node);
                "UpdateNode".into()
            }
            Action::SetNodeCondition(condition) => {
                let conditions = &mut self.node.as_mut().unwrap().status.conditions;
                conditions.retain(|old| old.kind != condition.kind);
                conditions.push(*condition);
                "MarkNode".into()
            }
            Action::Drain(requests) => {
                for request in &requests {
                    self.memory.attempts.begin(request);
                    self.memory.attempts.finish(request, self.eviction.clone(), at(now), |_| secs(1000));
                }
                format!("{:?}Pods", requests[0].verb)
            }
            Action::Free(..) => {
                self.workload = Workload::default();
                "Free".into()
            }
            Action::DeleteNode => {
                self.node = None;
                "DeleteNode".into()
            }
            Action::DeleteMachine => {
                self.delete(now);
                "DeleteMachine".into()
            }
            Action::RemoveToken { .. } => "RemoveToken".into(),
            other => panic!("unexpected: {other:?}"),
        }
    }

    fn call(&mut self, call: Call, now: i64) {
        self.memory.begin(call, at(now));
        if let Some((_, kind)) = self.fault.clone().filter(|(failing, _)| *failing == call) {
            let trouble = Trouble { message: "bad day".into(), kind };
            return self.memory.fail(Chore::Provider(call), trouble, at(now), |_| secs(5));
        }
        self.vm_exists = (self.vm_exists || call == Call::Create) && call != Call::Delete;
        let vm = Vm { provider_id: "cloud:///region/vm".into(), node_name: "n".into(), addresses: Vec::new() };
        let finding = match call {
            Call::Delete | Call::Initialize => Finding::Done,
            _ if self.vm_exists => Finding::Present(vm),
            _ => Finding::Absent,
        };
        self.memory.learn(call, finding, at(now));
    }
}
