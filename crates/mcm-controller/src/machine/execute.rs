//! Carries out one step.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DeleteParams;
use mcm_api::{Machine, MachineStatus, Metadata, Phase, keys::finalizer};
use mcm_core::{
    Notice,
    drain::Record,
    lifecycle::{Action, NodeLease, Source},
    time::between,
};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{Basis, Pass, calls, pods, token};
use crate::{
    cluster::{Api, Error, Result},
    index,
    metrics::Milestone,
};

impl Pass<'_> {
    /// Starts work that goes on in the background, and wakes the Machine when it ends.
    pub(super) fn start(&mut self, action: Action, basis: Basis) {
        let context = self.context;
        match (action, &basis.node_name) {
            (Action::Call(call), _) => calls::start(context, call, basis),
            (Action::Drain(requests), _) => pods::start(context, requests, basis),
            (Action::Watch, Some(node)) => {
                let subscription = Some(context.workloads.subscribe(context, node));
                let mut tracked = context.machine_state.tracked.lock();
                tracked.entry(basis.machine.name().into()).and_modify(|tracked| tracked.subscription = subscription);
            }
            _ => {}
        }
    }

    pub(super) async fn execute(&mut self, action: Action, basis: &Basis) -> Result<()> {
        let (context, machine) = (self.context, &*basis.machine);
        let node = || basis.node.as_deref().ok_or_else(|| Error::NotSent("the Node is gone".into()));
        match action {
            Action::Reread(source) => self.reread(source, basis).await?,
            Action::Update(new) => self.update(basis, &new).await?,
            Action::Release(released, notice) => {
                self.update(basis, &released).await?;
                if let Some(notice) = notice {
                    warn!(machine = machine.name(), "{}", notice.message);
                    context.events.tell(context, machine, notice);
                }
            }
            Action::ReadLease => {
                let lease = self.read_lease(basis.node_name.as_deref().unwrap_or_default()).await?;
                context.machine_state.remember(machine, |memory| memory.saw_lease(lease, context.now()));
            }
            Action::ExtendToken { id, until } => {
                token::extend(context, machine, &id, until).await?;
                context.machine_state.remember(machine, |memory| memory.token_lasts(until));
            }
            Action::Report(status, notice) => self.report(basis, &status, notice).await?,
            Action::DeleteMachine => {
                context.machines.delete_unchanged(machine).await?;
                info!(machine = machine.name(), node = basis.node_name, "deleted, because its Node is being deleted");
            }
            Action::RemoveToken { id, may_be_shared } => token::remove(context, machine, &id, may_be_shared).await?,
            Action::UpdateNode(new) => drop(context.nodes.update(node()?, &new).await?),
            Action::SetCapacity(change) => {
                drop(context.nodes.merge_status(node()?, json!({ "capacity": change })).await?)
            }
            Action::SetNodeCondition(condition) => {
                let mut condition = json!(condition);
                // A merge would keep the old text where the new one is empty, and so left out.
                for field in ["reason", "message"] {
                    condition[field] = condition[field].take();
                }
                context.nodes.merge_status(node()?, json!({ "conditions": [condition] })).await?;
            }
            Action::Free(pods, attachments) => pods::free(context, basis, &pods, &attachments).await?,
            Action::DeleteNode => {
                context.nodes.delete(node()?, DeleteParams::default()).await?;
                info!(machine = machine.name(), node = basis.node_name, "Node deleted");
            }
            other => return Err(Error::NotSent(format!("{other:?} is not a request"))),
        }
        Ok(())
    }

    async fn read_lease(&self, node: &str) -> Result<NodeLease> {
        let url = Api::url::<Lease>(Some("kube-node-lease"));
        let spec = match self.context.seams.target.get::<Value>(&url, node).await {
            Err(error) if error.code() == Some(403) => return Ok(NodeLease::Forbidden),
            lease => lease?.map(|mut lease| lease["spec"].take()).unwrap_or_default(),
        };
        let renewed_at = mcm_api::any_time(&spec["renewTime"]).map_err(|error| Error::NoAnswer(error.to_string()))?;
        // A kubelet's default.
        let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(40));
        Ok(renewed_at.map_or(NodeLease::Absent, |at| NodeLease::Renewed { at: at.0, duration }))
    }

    async fn reread(&mut self, source: Source, basis: &Basis) -> Result<()> {
        let (context, machine) = (self.context, &*basis.machine);
        match (source, &basis.node_name, &basis.subscription) {
            (Source::Machine, ..) => context.machines.refresh(machine).await?,
            (Source::Node, Some(name), _) => context.nodes.fetch(name).await?,
            (Source::Pods, _, Some(subscription)) => drop(subscription.pods.store.relist().await?),
            (Source::Node | Source::Pods, ..) => {}
            (Source::Pool, ..) => {
                if self.repair_turn.is_none() {
                    self.repair_turn = Some(context.machine_state.repair.lock().await);
                }
                self.fresh.retain(|source| *source != Source::Node);
                match index::siblings(machine) {
                    None => context.machines.refresh(machine).await?,
                    Some(siblings @ (by, value)) => {
                        let labels = if by == index::POOL {
                            format!("{}={value}", mcm_api::keys::label::POOL)
                        } else {
                            String::new()
                        };
                        context.machines.reread(&labels, |other| index::siblings(other) == Some(siblings)).await?;
                    }
                }
            }
        }
        self.fresh.push(source);
        Ok(())
    }

    async fn update(&mut self, basis: &Basis, new: &Machine) -> Result<()> {
        let (context, old) = (self.context, &*basis.machine);
        context.machines.update(old, new).await?;
        self.fresh.push(Source::Machine);
        for notice in Record::of(old).timeouts(&Record::of(new), &context.config.settings, context.now()) {
            warn!(machine = old.name(), "{}", notice.message);
            context.events.tell(context, old, notice);
        }
        if let (None, Some(id)) = (old.provider_id(), new.provider_id()) {
            info!(machine = old.name(), provider_id = id, node = new.node_name(), "VM recorded");
        }
        if let Some(deleted_at) = old.deleted_at().filter(|_| !new.has_finalizer(finalizer::MANAGER)) {
            info!(machine = old.name(), "released; nothing is left of it");
            self.reach(Milestone::Delete, basis, deleted_at);
        }
        Ok(())
    }

    async fn report(&mut self, basis: &Basis, status: &MachineStatus, notice: Option<Notice>) -> Result<()> {
        let (context, machine) = (self.context, &basis.machine);
        context.machines.report(&**machine, &machine.status, status).await?;
        self.fresh.push(Source::Machine);
        context.machine_state.remember(machine, |memory| memory.wrote(status));
        let (phase, operation) = (&status.current_status.phase, &status.last_operation);
        if phase != machine.phase() || *operation != machine.status.last_operation {
            info!(machine = machine.name(), %phase, state = %operation.state, "{}", operation.description);
        }
        notice.into_iter().for_each(|notice| context.events.tell(context, &**machine, notice));
        if matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending) {
            match phase {
                Phase::Running => self.reach(Milestone::Join, basis, machine.created_at()),
                Phase::Failed => context.seams.metrics.failed_join(machine, basis.class.class.as_deref()),
                _ => {}
            }
        }
        Ok(())
    }

    fn reach(&self, milestone: Milestone, basis: &Basis, since: jiff::Timestamp) {
        let took = between(since, self.context.now());
        self.context.seams.metrics.milestone(
            milestone,
            &basis.machine,
            basis.class.class.as_ref().map(Arc::as_ref),
            took,
        );
    }
}
