//! Drives [`decide`] as the controller does, against a cluster and a cloud that are a few fields.

mod create;
mod delete;
mod evidence;
mod health;
mod modes;
mod outage;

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

fn sibling(name: &str, phase: &str) -> Machine {
    let metadata = json!({ "name": name, "uid": name });
    with(&machine(), json!({ "metadata": metadata, "status": { "currentStatus": { "phase": phase } } }))
}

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
    /// Whether the provider has the credentials of another account, and so finds no VM.
    looks_elsewhere: bool,
    lease: NodeLease,
    /// The name that the provider gives.
    node_name: String,
    /// The call that fails, and how.
    fault: Option<(Call, TroubleKind)>,
    eviction: Answer,
    /// Whether the CRD is upstream's.
    prunes: bool,
    wake: Wake,
}

impl NodeIndex for Option<Node> {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.clone().filter(|node| node.name() == name).map(Arc::new)
    }

    fn on_vm(&self, key: &str) -> Vec<Arc<Node>> {
        Vec::from_iter(
            self.clone().filter(|node| crate::ownership::vm_key(&node.spec.provider_id) == key).map(Arc::new),
        )
    }

    fn labelled(&self, machine: &str) -> Vec<Arc<Node>> {
        let label = mcm_api::keys::label::MACHINE_NAME;
        Vec::from_iter(self.clone().filter(|node| node.label(label) == Some(machine)).map(Arc::new))
    }

    fn is_claimed(&self, _: &str) -> bool {
        false
    }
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
            looks_elsewhere: false,
            lease: NodeLease::Absent,
            node_name: "n".into(),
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

    /// A Machine that is Unknown since 100.
    fn sick() -> Self {
        let mut rig = Self::running();
        rig.set_ready("Unknown", 100);
        assert_eq!(rig.run(100), "[Unknown]");
        rig
    }

    /// The first second from then on in which a pass takes this step.
    fn first(&mut self, step: &str, from: i64) -> Option<i64> {
        (from..6000).find(|now| self.run(*now).split(' ').any(|taken| taken == step))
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
            let node = find_node(&self.machine, &self.memory, &self.node, &mcm_api::same_vm);
            let namesakes: Vec<_> = self.siblings.iter().cloned().map(Arc::new).collect();
            let seen = Snapshot {
                machine: &self.machine,
                class: &self.class,
                virtual_capacity: None,
                named_node: node.as_deref(),
                namesakes: &namesakes,
                has_released_actions_only: false,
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
        action.retry_key().into_iter().for_each(|chore| self.memory.succeed(chore));
        match action {
            Action::Reread(source) => {
                fresh.push(source);
                format!("Read{source:?}")
            }
            Action::ReadLease => {
                self.memory.saw_lease(self.lease.clone(), at(now));
                "ReadLease".into()
            }
            Action::ExtendToken { until, .. } => {
                self.memory.token_lasts(until);
                format!("ExtendToken({})", until.as_second() - at(0).as_second())
            }
            Action::Release(machine, notice) => {
                self.machine = *machine;
                notice.map_or("Release".into(), |notice| format!("Release({})", notice.reason))
            }
            Action::Update(machine) => {
                fresh.push(Source::Machine);
                self.machine = *machine;
                "Update".into()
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
            return self.memory.fail(RetryKey::Provider(call), trouble, at(now), |_| secs(5));
        }
        if call == Call::Create {
            self.memory.token_lasts(at(now + 1200));
        }
        if self.looks_elsewhere || call == Call::Delete && !self.vm_exists {
            self.memory.learn(call, Finding::Absent, at(now));
            return;
        }
        self.vm_exists = (self.vm_exists || call == Call::Create) && call != Call::Delete;
        let vm =
            Vm { provider_id: "cloud:///region/vm".into(), node_name: self.node_name.clone(), addresses: Vec::new() };
        let finding = match call {
            Call::Delete | Call::Initialize => Finding::Done,
            _ if self.vm_exists => Finding::Present(vm),
            _ => Finding::Absent,
        };
        self.memory.learn(call, finding, at(now));
    }
}
