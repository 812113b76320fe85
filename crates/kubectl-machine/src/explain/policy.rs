//! Which policies a Machine or a pool is under, and what they will do to it next.

use anyhow::Result;
use mcm_api::{Machine, MachineDeployment};
use serde::Serialize;

use super::view::field;
use crate::{
    cluster::Clusters,
    fleet::Fleet,
    output::Page,
    plan::{self, Replacement},
    policies::Policies,
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnderPolicy {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    policies: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_replacement: Option<Replacement>,
}

impl UnderPolicy {
    /// That of these Machines of the deployment.
    pub async fn read(
        clusters: &Clusters<'_>,
        (fleet, policies): (&Fleet, &Policies),
        deployment: Option<&MachineDeployment>,
        machines: &[&Machine],
    ) -> Result<Self> {
        let names = deployment.map(|deployment| policies.names_for(deployment)).unwrap_or_default();
        if names.is_empty() {
            return Ok(Self::default());
        }
        let next_replacement = plan::outline(clusters, fleet, policies, machines).await?.into_iter().next();
        Ok(Self { policies: names, next_replacement })
    }

    pub fn write(&self, page: &mut Page, is_pool: bool) {
        if !self.policies.is_empty() {
            field(page, "Policies:", self.policies.join(", "));
        }
        match self.next_replacement.as_ref().map(|next| (&next.machine.name, next.summary(page.look.now))) {
            Some((machine, summary)) if is_pool => {
                field(page, "Next:", format!("Machine {machine} is replaced {summary}"))
            }
            Some((_, summary)) => field(page, "Replaced:", summary),
            None => {}
        }
    }
}
