//! What there is to say about a deployment or a set.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use mcm_api::{ConditionStatus, Machine, MachineSet, Metadata, PoolCondition, keys::condition::READY};
use mcm_core::{
    model::readiness::{Readiness, State},
    view::Name,
};
use serde::Serialize;

use super::{
    events::{self, EventSummary},
    policy::UnderPolicy,
    view::{field, heading, write_gaps},
    waiting_for,
};
use crate::{
    cluster::Clusters,
    fleet::{Fleet, phase_name},
    output::{
        Page, Report, Row, Tone,
        text::{age, moment},
    },
    reference::{Reference, Resource},
};

/// Without `-o wide`, the list of Machines ends after so many.
const MOST_MACHINES: usize = 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolExplanation {
    #[serde(skip)]
    resource: Resource,
    kind: &'static str,
    pool: Name,
    class: String,
    is_ready: bool,
    reason: String,
    /// Since when it is or is not ready, if a controller has noted that.
    since: Option<Timestamp>,
    summary: String,
    cause: Option<String>,
    remedy: Option<String>,
    /// The longest wait first.
    waiting: Vec<Waiting>,
    events: Vec<EventSummary>,
    #[serde(flatten)]
    pub under_policy: UnderPolicy,
    pub gaps: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Waiting {
    machine: String,
    phase: String,
    since: Timestamp,
    waiting_for: String,
}

pub async fn explain(clusters: &Clusters<'_>, fleet: &Fleet, reference: &Reference) -> Result<PoolExplanation> {
    let (mut explanation, control) =
        (PoolExplanation::of(fleet, reference, Timestamp::now())?, clusters.control().await?);
    let read = async || -> Result<Vec<Event>> {
        let (mut all, sets) = match explanation.resource {
            Resource::Set => (Vec::new(), vec![fleet.set(reference)?]),
            _ => {
                let deployment = fleet.deployment(reference)?;
                let is_in_use = |set: &&MachineSet| set.spec.replicas > 0 || fleet.machines_of(set).next().is_some();
                (events::about(control, deployment).await?, fleet.sets_of(deployment).filter(is_in_use).collect())
            }
        };
        for set in sets {
            all.extend(events::about(control, set).await?);
        }
        Ok(all)
    };
    match read().await {
        Ok(all) => explanation.events = events::recent(&all),
        Err(error) => explanation.gaps.push(error.to_string()),
    }
    Ok(explanation)
}

impl PoolExplanation {
    pub fn of(fleet: &Fleet, reference: &Reference, now: Timestamp) -> Result<Self> {
        let (resource, pool, template, conditions, readiness) = if reference.resource == Some(Resource::Set) {
            let set = fleet.set(reference)?;
            (Resource::Set, Name::of(set), &set.spec.template, &set.status.conditions, fleet.readiness_of_set(set, now))
        } else {
            let it = fleet.deployment(reference)?;
            (Resource::Deployment, Name::of(it), &it.spec.template, &it.status.conditions, fleet.readiness(it, now))
        };
        let Readiness { state, reason, summary, cause, remedy, .. } = readiness.context("the pool cannot be judged")?;
        let wait = |machine: &Machine| {
            Some(Waiting {
                machine: machine.name().into(),
                phase: phase_name(machine, &fleet.errors).into(),
                since: machine.deleted_at().unwrap_or(machine.phase_since()),
                waiting_for: waiting_for(machine, &fleet.errors)?,
            })
        };
        let mut waiting: Vec<_> =
            fleet.machines_under(std::slice::from_ref(reference))?.into_iter().filter_map(wait).collect();
        waiting.sort_by_key(|it| it.since);
        let is_ready = state == State::Ready;
        Ok(Self {
            resource,
            kind: resource.kind(),
            pool,
            class: template.spec.class.name.clone(),
            is_ready,
            reason,
            since: since(conditions, is_ready),
            summary,
            cause,
            remedy,
            waiting,
            events: Vec::new(),
            under_policy: UnderPolicy::default(),
            gaps: Vec::new(),
        })
    }

    fn write_waiting(&self, page: &mut Page) {
        if self.waiting.is_empty() {
            return;
        }
        let (now, most) = (page.look.now, if page.look.is_wide { usize::MAX } else { MOST_MACHINES });
        let row =
            |it: &Waiting| Row::new([&it.machine, &it.phase, &age(it.since, now)].map(Into::into), &it.waiting_for);
        heading(page, "Machines that wait:");
        page.table(&["MACHINE", "PHASE", "FOR", "WAITS FOR"], self.waiting.iter().take(most).map(row).collect());
        if self.waiting.len() > most {
            page.paragraph(Tone::Faint.on(format!("... and {} more; -o wide lists all.", self.waiting.len() - most)));
        }
    }
}

fn since(conditions: &[PoolCondition], is_ready: bool) -> Option<Timestamp> {
    let agrees = |it: &&PoolCondition| it.kind == READY && (it.status == ConditionStatus::True) == is_ready;
    Some(conditions.iter().find(agrees)?.last_transition_time.as_ref()?.0)
}

impl Report for PoolExplanation {
    fn write(&self, page: &mut Page) {
        field(page, "Pool:", Tone::Strong.on(format!("{} {}", self.kind, self.pool)));
        field(page, "Made from:", format!("class {}", self.class));
        field(
            page,
            "Ready:",
            if self.is_ready { Tone::Good.on("yes") } else { Tone::Bad.on(format!("no ({})", self.reason)) },
        );
        let since = self.since.map(|since| moment(since, page.look.now));
        for (label, tone, text) in [
            ("Since:", Tone::Plain, since.as_ref()),
            ("Status:", Tone::Plain, Some(&self.summary)),
            ("Cause:", Tone::Warning, self.cause.as_ref()),
            ("Remedy:", Tone::Strong, self.remedy.as_ref()),
        ] {
            text.into_iter().for_each(|text| field(page, label, tone.on(text)));
        }
        self.under_policy.write(page, true);
        self.write_waiting(page);
        events::write(page, &self.events);
        write_gaps(page, &self.gaps);
    }

    fn names(&self) -> Vec<String> {
        vec![self.resource.qualify(&self.pool.name)]
    }
}
