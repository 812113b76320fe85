//! Carries out one step for a pool.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, future::join_all, stream};
use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata, OperationType, Phase, Removal};
use mcm_core::{
    kit::Event,
    model::{
        membership::{Member, PoolObjects},
        rollout::same_template,
    },
    pool::{Action, Edit, LiveRead, machine_name, new_machine},
    text::some_of,
};
use serde::Serialize;
use serde_json::json;
use tracing::info;

use super::Reconcile;
use crate::{
    cluster::{Error, Kind, Result, Store, index},
    runtime::Policy,
};

/// How many writes of one step are in flight at a time.
const PARALLEL: usize = 16;

impl Reconcile<'_> {
    pub(super) async fn execute(&mut self, action: Action, pool: &PoolObjects) -> Result<()> {
        let controller = self.controller;
        match action {
            Action::LiveRead(read) => {
                self.read_live(read, pool).await?;
                self.live_read = Some(read);
            }
            Action::ReadPods(machines) => self.read_pods(&machines).await?,
            Action::ReviewCanaries(review) => self.review(*review).await?,
            Action::UpdateDeployment(edit) => controller.caches.deployments.update(&edit.old, &edit.new).await?,
            Action::ReportDeployment(deployment, status) => {
                self.report_with_history(&deployment, json!(status), pool).await?;
                self.with_state(|tracked| tracked.state.reported(deployment.id(), &status.selector));
            }
            Action::ReportSet(set, status) => {
                let mut new = json!(status);
                // kstatus and `kubectl wait` do not know upstream's name for the field.
                new["conditions"] = json!(status.conditions);
                controller.caches.sets.report(&set, &json!(set.status), &new).await?;
                self.with_state(|tracked| tracked.state.reported(set.id(), &status.selector));
            }
            Action::CreateSet(set) => {
                controller.caches.sets.create(&set).await?;
                info!(pool = self.key, set = set.name(), "set created");
            }
            Action::UpdateSets(edits) => {
                // The later edits may rest on a set that has changed. They do not rest on one that is refused.
                let mut answers = Vec::new();
                for edit in edits {
                    match controller.caches.sets.update(&edit.old, &edit.new).await {
                        Err(error) if error.is_outdated() || error.code().is_none() => {
                            return gravest(answers).and(Err(error));
                        }
                        answer => answers.push(answer),
                    }
                }
                gravest(answers)?;
            }
            Action::DeleteSets(sets) => {
                let mut answers = Vec::new();
                for set in sets {
                    let answer = controller.caches.sets.delete_unchanged(&set).await;
                    answers.push(answer.inspect(|()| info!(pool = self.key, set = set.name(), "set deleted")));
                }
                gravest(answers)?;
            }
            Action::UpdateMachines(edits) => update_all(&controller.caches.machines, &edits).await?,
            Action::UpdateNodes(edits) => update_all(&controller.caches.nodes, &edits).await?,
            Action::CreateMachines(set, count) => self.create_machines(&set, count).await?,
            Action::DeleteMachines(set, machines) => self.delete_machines(&set, &machines).await?,
            other => return Err(Error::NotSent(format!("{other:?} is not a request"))),
        }
        Ok(())
    }

    async fn read_live(&self, read: LiveRead, pool: &PoolObjects) -> Result<()> {
        let caches = &self.controller.caches;
        if read == LiveRead::Owners {
            return self.read_owners(pool).await;
        }
        // A policy that has just been applied holds a rollout, so it must not be missed either. This read may come
        // before the rollout's set is made.
        let is_rolling = |deployment: &MachineDeployment| {
            let is_old = |member: &Member| !same_template(&member.set.spec.template, &deployment.spec.template);
            pool.members.len() > 1 || pool.members.iter().any(is_old)
        };
        if pool.deployment.as_deref().is_some_and(|it| is_rolling(it) || caches.terms_of(it).is_some()) {
            caches.read_policies_live().await?;
        }
        if read == LiveRead::Budget {
            self.read_all_pools().await?;
        } else {
            self.read_owners(pool).await?;
            let expected = || caches.machines_of(pool.members.iter().map(|member| member.set.id()));
            caches.machines.read_live(&pool.selector(), expected).await?;
        }
        self.with_state(|tracked| tracked.state.listed(self.controller.runtime.now()));
        Ok(())
    }

    async fn read_owners(&self, pool: &PoolObjects) -> Result<()> {
        let controller = self.controller;
        let owner = pool
            .members
            .first()
            .and_then(|member| member.set.controller())
            .filter(|owner| owner.kind == "MachineDeployment");
        if let Some(name) = pool.deployment.as_ref().map(|it| it.name()).or(owner.map(|owner| &*owner.name)) {
            controller.caches.deployments.fetch(name).await?;
        }
        let (caches, sets) = (&controller.caches, || pool.members.iter().map(|member| &member.set));
        match (&pool.deployment, &pool.members[..]) {
            (None, [alone]) => caches.sets.refresh(&alone.set).await,
            _ => {
                let expected = || sets().filter_map(|set| caches.sets.get(set.name())).collect();
                caches.sets.read_live(&pool.selector(), expected).await
            }
        }
    }

    /// Creates 1, then 2, then 4 at a time, so that a refusal costs few requests.
    async fn create_machines(&self, set: &MachineSet, count: usize) -> Result<()> {
        let controller = self.controller;
        let (mut made, mut batch, mut result) = (Vec::new(), 1, Ok(()));
        while made.len() < count && result.is_ok() {
            let names: Vec<_> = (0..batch.min(count - made.len())).map(|_| self.next_name(set)).collect();
            let answers = join_all(
                names.iter().map(async |name| controller.caches.machines.create(&new_machine(set, name.clone())).await),
            )
            .await;
            for (name, answer) in names.into_iter().zip(answers) {
                let exists = controller.caches.machines.get(&name).is_some_and(|it| index::owner(&it).1 == set.id());
                match answer {
                    Err(error) if !exists => {
                        if !error.is_lasting() && controller.caches.machines.get(&name).is_none() {
                            self.with_state(|tracked| {
                                tracked.unanswered.entry(set.name().into()).or_default().push(name)
                            });
                        }
                        result = Err(error);
                    }
                    // The wait for its answer was long enough for the plan to be out of date.
                    Err(error) if error.code().is_none() => {
                        made.push(name);
                        result = Err(error);
                    }
                    _ => made.push(name),
                }
            }
            batch = (batch * 2).min(PARALLEL);
        }
        self.record(set, "SuccessfulCreate", "Created", &made, "");
        result
    }

    fn next_name(&self, set: &MachineSet) -> String {
        let machines = &self.controller.caches.machines;
        let unanswered = self.with_state(|tracked| {
            let names = tracked.unanswered.get_mut(set.name())?;
            std::iter::from_fn(|| names.pop()).find(|name| machines.get(name).is_none())
        });
        let mut random = std::iter::repeat_with(|| machine_name(set, &self.controller.runtime.rng.suffix(5)));
        unanswered.or_else(|| random.find(|name| machines.get(name).is_none())).unwrap_or_default()
    }

    async fn delete_machines(&self, set: &MachineSet, machines: &[(Arc<Machine>, Removal)]) -> Result<()> {
        let controller = self.controller;
        for (_, removal) in machines {
            self.with_state(|tracked| tracked.state.history.will_delete(removal.clone(), controller.runtime.now()));
        }
        let deletions = stream::iter(0..machines.len())
            .map(|index| controller.caches.machines.delete_unchanged(&machines[index].0));
        let answers: Vec<_> = deletions.buffered(PARALLEL).collect().await;
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for ((machine, removal), _) in machines.iter().zip(&answers).filter(|(_, answer)| answer.is_ok()) {
            let backoff = |failures| controller.runtime.delay(Policy::REPLACEMENT, failures);
            self.with_state(|tracked| tracked.state.deleted(set.name(), machine, controller.runtime.now(), backoff));
            if *machine.phase() == Phase::Failed && machine.status.last_operation.kind == OperationType::HealthCheck {
                controller.runtime.metrics.stale_machine();
            }
            by_cause.entry(removal.cause.as_str()).or_default().push(machine.name().to_owned());
        }
        for (cause, names) in by_cause {
            self.record(set, "SuccessfulDelete", "Deleted", &names, &format!(" (cause: {cause})"));
        }
        gravest(answers)
    }

    /// One Event and one line for the whole batch.
    fn record(&self, set: &MachineSet, reason: &'static str, verb: &str, names: &[String], aside: &str) {
        if !names.is_empty() {
            let message =
                format!("{verb} machine{}: {}{aside}", if names.len() == 1 { "" } else { "s" }, some_of(names, 10));
            info!(pool = self.key, set = set.name(), "{message}");
            self.controller.events.record(set, Event::normal(reason, message));
        }
    }
}

async fn update_all<K: Kind + Serialize>(store: &Store<K>, edits: &[Edit<K>]) -> Result<()> {
    let updates =
        stream::iter(0..edits.len()).map(async |index| store.update(&edits[index].old, &edits[index].new).await);
    gravest(updates.buffered(PARALLEL).collect().await)
}

/// A write that may have taken effect outweighs a refusal, and that an object which had merely changed.
fn gravest(answers: Vec<Result<()>>) -> Result<()> {
    answers
        .into_iter()
        .filter_map(Result::err)
        .min_by_key(|error| (error.is_outdated(), error.code().is_some()))
        .map_or(Ok(()), Err)
}
