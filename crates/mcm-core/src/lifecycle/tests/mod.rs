//! Drives [`decide`] as the controller does, against a cluster and a cloud that are a few fields.

mod capacity;
mod create;
mod delete;
mod evidence;
mod health;
mod modes;
mod outage;
mod slow_clouds;
mod turns;

use std::sync::Arc;

use mcm_api::{
    ErrorCode, Machine, OperationState,
    keys::{annotation, label::MACHINE_NAME},
};
use serde_json::{Value, json};

use super::*;
use crate::{
    class::Usability,
    drain::{Answer, Workload},
    fixtures::{at, condition, machine, node, secs, with},
    kit::{Connectivity, ErrorKind, Observed, OperationError, ParseErrors},
    model::{
        ownership::{Index, Links, Vm, is_released, vm_key},
        pool_health::{PoolHealth, Tally},
    },
    settings::Settings,
};

fn sibling(name: &str, phase: &str) -> Machine {
    let metadata = json!({ "name": name, "uid": name });
    with(&machine(), json!({ "metadata": metadata, "status": { "currentStatus": { "phase": phase } } }))
}

struct Rig {
    machine: Machine,
    class: Usability,
    /// The class to take while the Machine has another.
    fallback: Option<&'static str>,
    node: Option<Node>,
    is_node_unreadable: bool,
    siblings: Vec<Machine>,
    errors: ParseErrors,
    workload: Workload,
    drains_take_turns: bool,
    connectivity: Connectivity,
    state: LocalState,
    settings: Settings,
    vm_exists: bool,
    /// Whether the provider has the credentials of another account, and so finds no VM.
    looks_elsewhere: bool,
    lease: NodeLease,
    /// The name that the provider gives.
    node_name: String,
    /// The call that fails, and how.
    fault: Option<(Call, ErrorKind)>,
    /// The call that must wait for its turn, and how its class fails.
    queue: Option<(Call, Option<ErrorCode>)>,
    eviction: Answer,
    /// Whether the CRD is upstream's.
    prunes: bool,
    requeue: Requeue,
}

impl Index for Rig {
    fn node(&self, name: &str) -> Option<Observed<Node>> {
        let node = self.node.clone().filter(|node| node.name() == name)?;
        Some(if self.is_node_unreadable { Observed::unreadable(node.metadata, "bad time") } else { node.into() })
    }

    fn nodes_on_vm(&self, key: &str) -> Vec<Observed<Node>> {
        self.node
            .iter()
            .filter(|it| vm_key(&it.spec.provider_id) == key)
            .filter_map(|it| self.node(it.name()))
            .collect()
    }

    fn nodes_labelled(&self, machine: &str) -> Vec<Observed<Node>> {
        self.node
            .iter()
            .filter(|it| it.label(MACHINE_NAME) == Some(machine))
            .filter_map(|it| self.node(it.name()))
            .collect()
    }

    fn machines_of_node(&self, name: &str) -> Vec<Observed<Machine>> {
        self.siblings.iter().filter(|it| it.node_name() == Some(name)).cloned().map(Observed::from).collect()
    }

    fn machines_on_vm(&self, _: &str) -> Vec<Observed<Machine>> {
        self.siblings.iter().cloned().map(Observed::from).collect()
    }
}

impl Rig {
    fn new() -> Self {
        let mut connectivity = Connectivity::new(at(0));
        connectivity.regain(at(0), secs(30));
        Self {
            machine: machine(),
            class: Usability::Full,
            fallback: None,
            node: None,
            is_node_unreadable: false,
            siblings: Vec::new(),
            errors: ParseErrors::default(),
            workload: Workload::default(),
            drains_take_turns: false,
            connectivity,
            state: LocalState::default(),
            settings: Settings::default(),
            vm_exists: false,
            looks_elsewhere: false,
            lease: NodeLease::Absent,
            node_name: "n".into(),
            fault: None,
            queue: None,
            eviction: Answer::Accepted,
            prunes: false,
            requeue: Requeue::NEVER,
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

    /// The first second from then on in which a reconcile takes this step.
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
        self.state = LocalState::new(&self.machine, at(now));
    }

    fn description(&self) -> &str {
        &self.machine.status.last_operation.description
    }

    fn state(&self) -> &OperationState {
        &self.machine.status.last_operation.state
    }

    /// Runs one reconcile to its rest, and gives its steps in a word each.
    fn run(&mut self, now: i64) -> String {
        let (mut steps, mut live_reads, mut turn) = (Vec::new(), Vec::new(), Turn::Unasked);
        while steps.len() < 40 {
            self.state.follow_class(&self.machine);
            let mut tally = Tally::default();
            for machine in self.siblings.iter().chain([&self.machine]) {
                tally.add(&Arc::new(machine.clone()), self.errors.of(machine).is_some(), &self.settings);
            }
            let pool = PoolHealth::new(&[&tally], &self.settings, at(now));
            let links = Links::resolve(&self.machine, self.state.vm(), self, &mcm_api::same_vm);
            let Self { machine, class, state, connectivity, settings, .. } = &*self;
            let mut snapshot = Snapshot {
                watch: &Watch::On(self.workload.clone()),
                drains_take_turns: self.drains_take_turns,
                fallback: self.fallback.filter(|class| *class != machine.spec.class.name),
                live_reads: &live_reads,
                turn,
                ..Snapshot::new(machine, &links, class, state, connectivity, settings, at(now))
            };
            snapshot.pool = needs_pool(&snapshot).then_some(&pool);
            let (action, events) = match decide(&snapshot).into_action() {
                Ok((Action::Open, events)) => (Action::Update(Box::new(opened(&snapshot, "abc123"))), events),
                Ok((Action::Schedule(call), _)) => {
                    assert!(turn != Turn::Waiting(call) && turn != Turn::Granted(call), "it asks twice: {steps:?}");
                    turn = self.schedule(call, now);
                    continue;
                }
                Ok(decided) => decided,
                Err(requeue) => {
                    if !matches!(turn, Turn::Waiting(_)) {
                        self.state.dequeue(at(now));
                    }
                    self.requeue = requeue;
                    return steps.join(" ");
                }
            };
            if let Action::Call(call) = action {
                assert!([Turn::Granted(call), Turn::Granted(Call::Create)].contains(&turn), "{call:?} in {turn:?}");
                turn = if turn == Turn::Granted(call) { Turn::Unasked } else { turn };
            }
            steps.push(self.apply(action, &events, now, &mut live_reads));
        }
        panic!("the reconcile does not end: {steps:?}");
    }

    fn schedule(&mut self, call: Call, now: i64) -> Turn {
        let Some((_, code)) = self.queue.clone().filter(|(waiting, _)| *waiting == call) else {
            self.state.dequeue(at(now));
            return Turn::Granted(call);
        };
        let failure =
            code.map(|code| (OperationError { message: "full".into(), kind: ErrorKind::Provider(code) }, at(0)));
        self.state.queue(&self.machine, call, failure, at(now));
        Turn::Waiting(call)
    }

    fn apply(&mut self, action: Action, events: &[Event], now: i64, live_reads: &mut Vec<LiveRead>) -> String {
        action.retry_key().into_iter().for_each(|key| self.state.succeed(key));
        match action {
            Action::LiveRead(read) => {
                live_reads.push(read);
                format!("Read{read:?}")
            }
            Action::ReadLease => {
                self.state.saw_lease(self.lease.clone(), at(now));
                "ReadLease".into()
            }
            Action::ExtendToken { until, .. } => {
                self.state.token_lasts(until);
                format!("ExtendToken({})", until.as_second() - at(0).as_second())
            }
            Action::Update(machine) if is_released(&machine) => {
                self.machine = *machine;
                events.last().map_or("Release".into(), |event| format!("Release({})", event.reason))
            }
            Action::Update(machine) => {
                live_reads.push(LiveRead::Machine);
                self.machine = *machine;
                "Update".into()
            }
            Action::Report(status) => {
                self.state.wrote(&status);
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
                    self.state.attempts.begin(request);
                    self.state.attempts.finish(request, self.eviction.clone(), at(now), |_| secs(1000));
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
        self.state.begin(call, at(now));
        if let Some((_, kind)) = self.fault.clone().filter(|(failing, _)| *failing == call) {
            let error = OperationError { message: "bad day".into(), kind };
            return self.state.fail(RetryKey::Provider(call), error, at(now), |_| secs(5));
        }
        if call == Call::Create {
            self.state.token_lasts(at(now + 1200));
        }
        if self.looks_elsewhere || call == Call::Delete && !self.vm_exists {
            self.state.learn(call, VmStatus::Absent, at(now));
            return;
        }
        self.vm_exists = (self.vm_exists || call == Call::Create) && call != Call::Delete;
        let vm =
            Vm { provider_id: "cloud:///region/vm".into(), node_name: self.node_name.clone(), addresses: Vec::new() };
        let vm_status = match call {
            Call::Delete | Call::Initialize => VmStatus::Done,
            _ if self.vm_exists => VmStatus::Present(vm),
            _ => VmStatus::Absent,
        };
        self.state.learn(call, vm_status, at(now));
    }
}
