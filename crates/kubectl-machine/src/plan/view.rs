//! A plan as it is shown, and as programs read it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use mcm_api::{GoDuration, MachineDeployment, Metadata};
use mcm_core::{forecast::Verdict, policy::Policy, text::rfc3339};
use serde::Serialize;

use super::schedule::{Inputs, Replacement};
use crate::{
    forecast::{Finding, write_finding},
    output::{
        Page, Report, Row, Tone,
        text::{age, counted, sentence},
    },
    reference::Resource,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    until: Timestamp,
    /// How long one replacement is taken to last.
    each: GoDuration,
    items: Vec<Replacement>,
    /// What would stall their drains.
    findings: Vec<Finding>,
    warnings: Vec<String>,
    #[serde(skip)]
    spans_namespaces: bool,
}

impl Plan {
    /// That of `only` these deployments, or else of all.
    pub fn new(inputs: &Inputs, mut findings: Vec<Finding>, only: &[&MachineDeployment]) -> Self {
        let is_shown = |it: &Replacement| {
            only.is_empty()
                || only.iter().any(|pool| (pool.namespace_name(), pool.name()) == (&it.machine.namespace, &it.pool))
        };
        let items: Vec<_> = inputs.replacements().into_iter().filter(is_shown).collect();
        let nodes: BTreeSet<_> = items.iter().filter_map(|it| it.node.as_ref()).collect();
        findings.retain(|it| it.verdict == Verdict::Stalls && it.nodes.iter().any(|node| nodes.contains(node)));

        let mut warnings = Vec::new();
        for stored in &inputs.policies.0 {
            let (policy, name) = (Policy::new(stored), stored.name());
            let mut pools = inputs.fleet.deployments.iter().filter(|it| it.namespace_name() == stored.namespace_name());
            warnings.extend(policy.problem().map(|problem| format!("MachinePolicy {name} cannot be used: {problem}")));
            if !pools.any(|pool| policy.selects(pool)) {
                warnings.push(format!("MachinePolicy {name} selects no MachineDeployment"));
            }
        }
        let spans_namespaces = inputs.fleet.namespace.is_none();
        Self { until: inputs.horizon, each: inputs.each.into(), items, findings, warnings, spans_namespaces }
    }

    pub fn stalls(&self) -> usize {
        self.items.iter().filter(|it| it.is_held || it.drain_stalls).count()
    }

    fn row(&self, it: &Replacement, now: Timestamp, is_wide: bool) -> Row {
        let (when, left) = match it.begins_at {
            Some(at) if at <= now => ("now".into(), "-".into()),
            Some(at) => (at.strftime("%a %m-%d %H:%M").to_string(), age(now, at)),
            None => (if it.is_held { "never" } else { "later" }.into(), "-".into()),
        };
        let name = if self.spans_namespaces { it.machine.to_string() } else { it.machine.name.clone() };
        let mut cells = vec![when, left, name, it.cause.to_string()];
        cells.extend([it.pool.clone(), it.node.clone().unwrap_or("-".into())].into_iter().filter(|_| is_wide));
        let waits = match (it.begins_at.is_none() || is_wide, it.waits_for.as_ref().zip(it.reason)) {
            (true, Some((what, _))) => Some(format!("waits for {what}")),
            (false, Some((_, reason))) => Some(reason.into()),
            (_, None) => None,
        };
        let stall = it.drain_stalls.then(|| "its drain will stall".to_owned());
        let late = it.overdue_by().map(|time| format!("{time} past maxAge"));
        let note = [stall, waits, late].into_iter().flatten().collect::<Vec<_>>().join("; ");
        let note = if it.is_held || it.drain_stalls { Tone::Bad.on(format!("! {note}")) } else { Tone::Faint.on(note) };
        Row::new(cells.into_iter().map(Into::into), note)
    }
}

impl Report for Plan {
    fn write(&self, page: &mut Page) {
        let look = page.look;
        if !self.items.is_empty() {
            let wide: &[&str] = if look.is_wide { &["POOL", "NODE"] } else { &[] };
            let headings = [&["WHEN (UTC)", "IN", "MACHINE", "CAUSE"], wide, &["WAITS FOR"]].concat();
            page.table(&headings, self.items.iter().map(|it| self.row(it, look.now, look.is_wide)).collect());
        }
        if !look.has_headers {
            return;
        }
        for finding in &self.findings {
            page.gap();
            write_finding(page, finding, true);
        }
        page.gap();
        self.warnings.iter().for_each(|warning| page.paragraph(Tone::Warning.on(sentence(warning))));
        let (until, begun) = (rfc3339(self.until), self.items.iter().filter(|it| it.begins_at.is_some()).count());
        let replaced =
            format!("{begun} of {} that fall due by {until} will be replaced", counted(self.items.len(), "Machine"));
        page.paragraph(match (self.items.len(), self.stalls()) {
            (0, _) => Tone::Good.on(format!("No Machine falls due by {until}.")),
            (_, 0) => Tone::Good.on(format!("{replaced}, if each takes {}.", self.each)),
            (_, stalls) => Tone::Bad.on(format!("{replaced}, if each takes {}. {stalls} will stall (!).", self.each)),
        });
    }

    fn names(&self) -> Vec<String> {
        self.items.iter().map(|it| Resource::Machine.qualify(&it.machine.name)).collect()
    }
}
