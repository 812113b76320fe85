//! The edits that steer a rollout. Apart from a canary's, they use only fields that upstream acts on too.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use mcm_api::keys::annotation::CANARY;
use mcm_core::model::canary::State;
use serde::Serialize;
use serde_json::{Value, json};

use super::History;
use crate::{
    fleet::Fleet,
    output::{Page, Report},
    reference::{Reference, Resource},
};

/// The key that `kubectl rollout restart` uses.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    /// To this revision, or with 0 to the previous one.
    Undo(i64),
    Pause,
    Resume,
    Restart(Timestamp),
    Promote,
    Retry,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// Absent if all is as asked for already.
    pub patch: Option<Value>,
    pub result: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub name: String,
    pub result: String,
    pub dry_run: bool,
}

impl Edit {
    /// Whether it is written to the current set, and not to the deployment.
    pub fn is_for_set(self) -> bool {
        matches!(self, Self::Promote | Self::Retry)
    }

    fn plan_for_canary(self, fleet: &Fleet, pool: &Reference) -> Result<Plan> {
        let name = &pool.name;
        let (_, canary) =
            fleet.canary(fleet.deployment(pool)?).with_context(|| format!("MachineDeployment {name} has no canary"))?;
        let write = |value: String| Some(json!({ "metadata": { "annotations": { CANARY: value } } }));
        let (patch, result) = match (self, &canary.state) {
            (Self::Retry, State::Failed { .. }) => {
                (write(canary.restarted(jiff::Timestamp::now())), "tries its canary again")
            }
            (Self::Retry, _) => (None, "has no failed canary"),
            (_, State::Failed { .. }) => bail!("the canary of {name} has failed; run `rollout retry` first"),
            (_, State::Passed) => (None, "has passed its canary already"),
            _ => (write(canary.annotation(State::Passed)), "promoted"),
        };
        Ok(Plan { patch, result: result.into() })
    }

    pub fn plan(self, fleet: &Fleet, pool: &Reference) -> Result<Plan> {
        let (name, is_paused) = (&pool.name, fleet.deployment(pool)?.spec.paused);
        let change = |spec: Value, result: &str| Plan { patch: Some(json!({ "spec": spec })), result: result.into() };
        let nothing = |result: &str| Plan { patch: None, result: result.into() };
        Ok(match (self, is_paused) {
            (Self::Promote | Self::Retry, _) => self.plan_for_canary(fleet, pool)?,
            (Self::Pause, true) => nothing("is paused already"),
            (Self::Pause, false) => change(json!({ "paused": true }), "paused"),
            (Self::Resume, true) => change(json!({ "paused": null }), "resumed"),
            (Self::Resume, false) => nothing("is not paused"),
            (Self::Undo(_) | Self::Restart(_), true) => bail!("MachineDeployment {name} is paused; resume it first"),
            (Self::Restart(now), false) => {
                let annotations = json!({ RESTARTED_AT: format!("{now:.3}") });
                change(json!({ "template": { "metadata": { "annotations": annotations } } }), "restarted")
            }
            (Self::Undo(number), false) => {
                let history = History::of(fleet, pool)?;
                let target = if number == 0 { history.previous()? } else { history.revision(number)? };
                let number = target.revision;
                ensure!(number > 0, "MachineSet {} has no revision yet", target.set);
                match target.is_current {
                    true => nothing(&format!("is at revision {number} already")),
                    false => change(
                        json!({ "rollbackTo": { "revision": number } }),
                        &format!("rolled back to revision {number}"),
                    ),
                }
            }
        })
    }
}

impl Report for Receipt {
    fn write(&self, page: &mut Page) {
        let dry_run = if self.dry_run { " (dry run)" } else { "" };
        page.line([format!("machinedeployment/{} {}{dry_run}", self.name, self.result).into()]);
    }

    fn names(&self) -> Vec<String> {
        vec![Resource::Deployment.qualify(&self.name)]
    }
}
