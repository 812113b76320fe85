//! Carries out one step.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::api::{DeleteParams, PartialObjectMeta};
use mcm_api::{Machine, MachineStatus, Metadata, Phase, keys::finalizer};
use mcm_core::{
    kit::Event,
    lifecycle::{Action, LiveRead, NodeLease, Turn},
    model::interruption::notice,
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Basis, Reconcile, STALE_AFTER, calls, milestones::Milestone, pods, surge, token};
use crate::cluster::{Api, Error, Result};

impl Reconcile<'_> {
    /// Starts work that goes on in the background, and wakes the Machine when it ends.
    pub(super) fn start(&mut self, action: Action, basis: Basis) {
        let controller = self.controller;
        match (action, &basis.node_name) {
            (Action::Schedule(call), _) => self.turn = calls::schedule(controller, call, &basis),
            (Action::Call(call), _) => {
                self.turn = Turn::Unasked;
                calls::start(controller, call, basis);
            }
            (Action::Drain(requests), _) => pods::start(controller, requests, basis),
            (Action::Surge(requests), _) => surge::start(controller, requests, &basis.machine),
            (Action::Watch, Some(node)) => {
                let subscription = Some(controller.pod_watches.subscribe(node));
                let mut tracked = controller.state.tracked.lock();
                tracked.entry(basis.machine.name().into()).and_modify(|tracked| tracked.subscription = subscription);
            }
            _ => {}
        }
    }

    pub(super) async fn execute(&mut self, action: Action, events: Vec<Event>, basis: &Basis) -> Result<()> {
        let (controller, machine) = (self.controller, &*basis.machine);
        let node = || basis.node.as_deref().ok_or_else(|| Error::NotSent("the Node is gone".into()));
        let is_update = matches!(action, Action::Update(_));
        match action {
            Action::LiveRead(read) => self.read_live(read, basis).await?,
            Action::Update(new) => self.update(basis, &new).await?,
            Action::ReadLease => {
                let lease = self.read_lease(basis.node_name.as_deref().unwrap_or_default()).await?;
                controller.with_state(machine, |state| state.saw_lease(lease, controller.runtime.now()));
            }
            Action::ReadNamespaces(names) => {
                for name in names {
                    let read = controller
                        .target
                        .get::<PartialObjectMeta<Namespace>>(&Api::url::<Namespace>(None), &name)
                        .await?;
                    let labels = read.and_then(|namespace| namespace.metadata.labels).unwrap_or_default();
                    controller.with_state(machine, |state| state.attempts.namespaces.insert(name, labels));
                }
            }
            Action::ExtendToken { id, until } => {
                token::extend(controller, machine, &id, until).await?;
                controller.with_state(machine, |state| state.token_lasts(until));
            }
            Action::Report(status) => self.report(basis, &status).await?,
            Action::DeleteMachine => {
                controller.caches.machines.delete_unchanged(machine).await?;
                let why =
                    if notice(machine).is_some() { "its VM is about to be taken" } else { "its Node is being deleted" };
                info!(machine = machine.name(), node = basis.node_name, "deleted, because {why}");
            }
            Action::RemoveToken { id, may_be_shared } => token::remove(controller, machine, &id, may_be_shared).await?,
            Action::UpdateNode(new) => {
                // Before the write, whose answer may be lost.
                if new.spec.unschedulable && !node()?.spec.unschedulable {
                    controller.with_state(machine, |state| state.attempts.cordoned());
                }
                controller.caches.nodes.update(node()?, &new).await?
            }
            Action::SetCapacity(change) => {
                controller.caches.nodes.merge_status(node()?, json!({ "capacity": change })).await?
            }
            Action::SetNodeCondition(condition) => {
                let mut condition = json!(condition);
                // A merge would keep the old text where the new one is empty, and so left out.
                for field in ["reason", "message"] {
                    condition[field] = condition[field].take();
                }
                controller.caches.nodes.merge_status(node()?, json!({ "conditions": [condition] })).await?;
            }
            Action::Free(pods, attachments) => pods::free(controller, basis, &pods, &attachments).await?,
            Action::DeleteNode => {
                controller.caches.nodes.delete(node()?, DeleteParams::default()).await?;
                info!(machine = machine.name(), node = basis.node_name, "Node deleted");
            }
            other => return Err(Error::NotSent(format!("{other:?} is not a request"))),
        }
        for event in events {
            // A status is logged as it is written.
            if is_update {
                warn!(machine = machine.name(), "{}", event.message);
            }
            controller.events.record(machine, event);
        }
        Ok(())
    }

    async fn read_lease(&self, node: &str) -> Result<NodeLease> {
        let url = Api::url::<Lease>(Some("kube-node-lease"));
        let spec = match self.controller.target.get::<Value>(&url, node).await {
            Err(error) if error.code() == Some(403) => return Ok(NodeLease::Forbidden),
            lease => lease?.map(|mut lease| lease["spec"].take()).unwrap_or_default(),
        };
        let renewed_at = mcm_api::any_time(&spec["renewTime"]).map_err(|error| Error::NoAnswer(error.to_string()))?;
        // A kubelet's default.
        let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(40));
        Ok(renewed_at.map_or(NodeLease::Absent, |at| NodeLease::Renewed { at: at.0, duration }))
    }

    async fn read_live(&mut self, read: LiveRead, basis: &Basis) -> Result<()> {
        let (controller, machine) = (self.controller, &*basis.machine);
        match (read, &basis.node_name, &basis.subscription) {
            (LiveRead::Machine, ..) => controller.caches.machines.refresh(machine).await?,
            (LiveRead::Node, Some(name), _) => controller.caches.nodes.fetch(name).await?,
            (LiveRead::Pods, _, Some(subscription)) => {
                let began = Instant::now();
                subscription.pods.store.relist().await?;
                if began.elapsed() > STALE_AFTER {
                    self.live_reads.clear();
                }
            }
            (LiveRead::Node | LiveRead::Pods, ..) => {}
            (LiveRead::Pool, ..) => {
                self.live_reads.retain(|read| *read != LiveRead::Node);
                controller.caches.read_pool_live(machine).await?;
            }
        }
        self.live_reads.push(read);
        Ok(())
    }

    async fn update(&mut self, basis: &Basis, new: &Machine) -> Result<()> {
        let (controller, old) = (self.controller, &*basis.machine);
        controller.caches.machines.update(old, new).await?;
        self.live_reads.push(LiveRead::Machine);
        controller.note_override(old, new);
        if let (None, Some(id)) = (old.provider_id(), new.provider_id()) {
            info!(machine = old.name(), provider_id = id, node = new.node_name(), "VM recorded");
        }
        if let Some(deleted_at) = old.deleted_at().filter(|_| !new.has_finalizer(finalizer::MANAGER)) {
            info!(machine = old.name(), "released; nothing is left of it");
            if old.provider_id().is_some() {
                controller.offer_capacity(old);
            }
            controller.reach(Milestone::Delete, basis, deleted_at, controller.runtime.now());
        }
        Ok(())
    }

    async fn report(&mut self, basis: &Basis, status: &MachineStatus) -> Result<()> {
        let (controller, machine) = (self.controller, &basis.machine);
        controller.caches.machines.report(&**machine, &machine.status, status).await?;
        self.live_reads.push(LiveRead::Machine);
        controller.with_state(machine, |state| state.wrote(status));
        let (phase, operation) = (&status.current_status.phase, &status.last_operation);
        if phase != machine.phase() || *operation != machine.status.last_operation {
            info!(machine = machine.name(), %phase, state = %operation.state, "{}", operation.description);
        }
        if matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending) {
            match phase {
                Phase::Running => {
                    controller.reach(Milestone::Join, basis, machine.created_at(), controller.runtime.now())
                }
                Phase::Failed => controller.count_failed_join(basis),
                _ => {}
            }
        }
        Ok(())
    }
}
