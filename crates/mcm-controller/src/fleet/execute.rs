//! Carries out one step for a pool.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream};
use mcm_api::{Machine, MachineSet, Metadata, OperationType, Phase};
use mcm_core::{
    Notice,
    fleet::{Action, Edit, machine_name, new_machine, selector_text, selects_all},
    text::some_of,
};
use serde::Serialize;
use tracing::info;

use super::{Pass, Pool};
use crate::{
    cluster::{Error, Kind, Result, Store},
    index,
    retry::Policy,
};

/// How many writes of one step are in flight at a time.
const PARALLEL: usize = 16;

impl Pass<'_> {
    pub(super) async fn execute(&mut self, action: Action, pool: &Pool) -> Result<()> {
        let context = self.context;
        match action {
            Action::Reread => {
                self.reread(pool).await?;
                self.is_fresh = true;
            }
            Action::UpdateDeployment(edit) => drop(context.deployments.update(&edit.old, &edit.new).await?),
            Action::ReportDeployment(deployment, status) => {
                context.deployments.report(&deployment, &deployment.status, &status).await?;
                self.remember(|tracked| tracked.memory.reported(deployment.id(), &status.selector));
            }
            Action::ReportSet(set, status) => {
                context.sets.report(&set, &set.status, &status).await?;
                self.remember(|tracked| tracked.memory.reported(set.id(), &status.selector));
            }
            Action::CreateSet(set) => {
                context.sets.create(&set).await?;
                info!(pool = self.key, set = set.name(), "set created");
            }
            Action::UpdateSets(edits) => {
                // The later edits may rest on a set that has changed. They do not rest on one that is refused.
                let mut answers = Vec::new();
                for edit in edits {
                    match context.sets.update(&edit.old, &edit.new).await {
                        Err(error) if error.is_outdated() || error.code().is_none() => {
                            return gravest(answers).and(Err(error));
                        }
                        answer => answers.push(answer.map(drop)),
                    }
                }
                gravest(answers)?;
            }
            Action::DeleteSets(sets) => {
                let mut answers = Vec::new();
                for set in sets {
                    let answer = context.sets.delete_unchanged(&set).await;
                    answers.push(answer.inspect(|()| info!(pool = self.key, set = set.name(), "set deleted")));
                }
                gravest(answers)?;
            }
            Action::UpdateMachines(edits) => update_all(&context.machines, &edits).await?,
            Action::UpdateNodes(edits) => update_all(&context.nodes, &edits).await?,
            Action::CreateMachines(set, count) => self.create_machines(&set, count).await?,
            Action::DeleteMachines(set, machines) => self.delete_machines(&set, &machines).await?,
        }
        Ok(())
    }

    async fn reread(&self, pool: &Pool) -> Result<()> {
        let context = self.context;
        let owner = pool
            .members
            .first()
            .and_then(|member| member.set.controller())
            .filter(|owner| owner.kind == "MachineDeployment");
        if let Some(name) = pool.deployment.as_ref().map(|it| it.name()).or(owner.map(|owner| &*owner.name)) {
            context.deployments.fetch(name).await?;
        }
        let is_member = |uid: &str| pool.members.iter().any(|member| member.set.id() == uid);
        let selector = match &pool.deployment {
            Some(deployment) if selects_all(&deployment.spec.selector, pool.members.iter().map(|it| &*it.set)) => {
                selector_text(&deployment.spec.selector)
            }
            Some(_) => String::new(),
            None => pool.members.first().map(|member| selector_text(&member.set.spec.selector)).unwrap_or_default(),
        };
        match (&pool.deployment, &pool.members[..]) {
            (None, [alone]) => context.sets.refresh(&alone.set).await?,
            _ => context.sets.reread(&selector, |set| is_member(set.id())).await?,
        }
        context.machines.reread(&selector, |machine| is_member(index::owner(machine).1)).await
    }

    /// Creates 1, then 2, then 4 at a time, so that a refusal costs few requests.
    async fn create_machines(&self, set: &MachineSet, count: usize) -> Result<()> {
        let context = self.context;
        let (mut made, mut batch, mut result) = (Vec::new(), 1, Ok(()));
        while made.len() < count && result.is_ok() {
            let names: Vec<_> = (0..batch.min(count - made.len())).map(|_| self.next_name(set)).collect();
            let answers =
                join_all(names.iter().map(async |name| context.machines.create(&new_machine(set, name.clone())).await))
                    .await;
            for (name, answer) in names.into_iter().zip(answers) {
                let exists = context.machines.get(&name).is_some_and(|it| index::owner(&*it).1 == set.id());
                match answer {
                    Err(error) if !exists => {
                        if !error.is_lasting() && context.machines.get(&name).is_none() {
                            self.remember(|tracked| {
                                tracked.unanswered.entry(set.name().into()).or_default().push(name)
                            });
                        }
                        result = Err(error);
                    }
                    _ => made.push(name),
                }
            }
            batch = (batch * 2).min(PARALLEL);
        }
        self.tell(set, "SuccessfulCreate", "Created", &made);
        result
    }

    fn next_name(&self, set: &MachineSet) -> String {
        let machines = &self.context.machines;
        let unanswered = self.remember(|tracked| {
            let names = tracked.unanswered.get_mut(set.name())?;
            std::iter::from_fn(|| names.pop()).find(|name| machines.get(name).is_none())
        });
        let mut random = std::iter::repeat_with(|| machine_name(set, &self.context.seams.dice.suffix(5)));
        unanswered.or_else(|| random.find(|name| machines.get(name).is_none())).unwrap_or_default()
    }

    async fn delete_machines(&self, set: &MachineSet, machines: &[Arc<Machine>]) -> Result<()> {
        let context = self.context;
        let deletions =
            stream::iter(0..machines.len()).map(|index| context.machines.delete_unchanged(&machines[index]));
        let answers: Vec<_> = deletions.buffered(PARALLEL).collect().await;
        let mut deleted = Vec::new();
        for (machine, _) in machines.iter().zip(&answers).filter(|(_, answer)| answer.is_ok()) {
            let backoff = |failures| Policy::REPLACEMENT.delay(failures, &context.seams.dice);
            self.remember(|tracked| tracked.memory.deleted(set.name(), machine, context.now(), backoff));
            if *machine.phase() == Phase::Failed && machine.status.last_operation.kind == OperationType::HealthCheck {
                context.seams.metrics.stale_machine();
            }
            deleted.push(machine.name().to_owned());
        }
        self.tell(set, "SuccessfulDelete", "Deleted", &deleted);
        gravest(answers)
    }

    /// One Event and one line for the whole batch.
    fn tell(&self, set: &MachineSet, reason: &'static str, verb: &str, names: &[String]) {
        if !names.is_empty() {
            let message = format!("{verb} machine{}: {}", if names.len() == 1 { "" } else { "s" }, some_of(names, 10));
            info!(pool = self.key, set = set.name(), "{message}");
            self.context.events.tell(self.context, set, Notice::normal(reason, message));
        }
    }
}

async fn update_all<K: Kind + Serialize>(store: &Store<K>, edits: &[Edit<K>]) -> Result<()> {
    let updates = stream::iter(0..edits.len())
        .map(async |index| store.update(&edits[index].old, &edits[index].new).await.map(drop));
    gravest(updates.buffered(PARALLEL).collect().await)
}

/// A real failure outweighs an object that had merely changed.
fn gravest(answers: Vec<Result<()>>) -> Result<()> {
    answers.into_iter().filter_map(Result::err).min_by_key(Error::is_outdated).map_or(Ok(()), Err)
}
