//! A forecast as it is shown, and as programs read it.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{BlockerStatus, Metadata};
use mcm_core::{
    forecast::{self, Change, Exemption, Limit, Risk, Snapshot, Verdict},
    view::{Name, Pdb, Pod},
};
use serde::Serialize;
use serde_json::json;

use super::{Drain, Workload};
use crate::{Outcome, cluster::Source, output::text::command};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Forecast {
    pub verdict: Verdict,
    pub drains: Vec<Outlook>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outlook {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub verdict: Verdict,
    /// How many pods must leave.
    pub pods: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    pub budgets: Vec<Name>,
    pub pods: Vec<PlacedPod>,
    pub nodes: Vec<String>,
    pub remedy: String,
    /// The commands that together clear it.
    pub fix: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub reason: Risk,
    pub message: String,
    pub pods: Vec<PlacedPod>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlacedPod {
    #[serde(flatten)]
    pub name: Name,
    pub node: String,
}

impl Forecast {
    /// The commands that it offers are for the cluster `target`.
    pub fn new(drains: &[Drain], workload: &Workload, target: &Source, now: Timestamp) -> Self {
        let subjects: Vec<_> = drains.iter().filter_map(Drain::subject).cloned().collect();
        let Workload { pods, budgets, scalables, policies } = workload;
        let forecast =
            forecast::forecast_under(&Snapshot { subjects: &subjects, pods, budgets, scalables, now }, policies);

        let outlook = |drain: &Drain| {
            let own = drain.node().and_then(|node| forecast.nodes.get(node)).copied().unwrap_or_default();
            let (machine, node) = (drain.machine().cloned(), drain.node().map(Into::into));
            Outlook { machine, node, verdict: own.verdict, pods: own.pods, note: note(drain) }
        };
        let warning =
            |(risk, pods): (&Risk, &Vec<_>)| Warning { reason: *risk, message: risk.message(pods), pods: placed(pods) };
        Self {
            verdict: forecast.verdict(),
            drains: drains.iter().map(outlook).collect(),
            findings: forecast.findings.iter().map(|finding| Finding::new(finding, budgets, target)).collect(),
            warnings: forecast.risks.iter().map(warning).collect(),
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.verdict == Verdict::Stalls { Outcome::WouldStall } else { Outcome::Done }
    }
}

impl Finding {
    fn new(finding: &forecast::Finding, budgets: &[Arc<Pdb>], target: &Source) -> Self {
        let kubectl = |change| kubectl(change, budgets, target);
        Self {
            verdict: finding.verdict(),
            reason: finding.obstacle.reason().into(),
            message: finding.message(),
            since: None,
            budgets: finding.obstacle.budgets().to_vec(),
            pods: placed(&finding.pods),
            nodes: finding.nodes.clone(),
            remedy: finding.remedy(),
            fix: finding.fix.iter().map(kubectl).collect(),
            alternative: finding.alternative.as_ref().map(kubectl),
        }
    }

    /// What the controller reports of a drain that is under way.
    pub fn reported(blocker: &BlockerStatus, node: &str) -> Self {
        let named = |kind: &'static str| {
            let objects = blocker.objects.iter().filter(move |object| object.kind == kind);
            objects.map(|object| Name { namespace: object.namespace.clone(), name: object.name.clone() })
        };
        Self {
            verdict: if blocker.waiting_helps { Verdict::Delayed } else { Verdict::Stalls },
            reason: blocker.reason.clone(),
            message: blocker.message.clone(),
            since: blocker.since.as_ref().map(|time| time.0),
            budgets: named("PodDisruptionBudget").collect(),
            pods: named("Pod").map(|name| PlacedPod { name, node: node.into() }).collect(),
            nodes: vec![node.into()],
            remedy: blocker.remedy.clone(),
            ..Self::default()
        }
    }
}

fn note(drain: &Drain) -> Option<String> {
    Some(match drain {
        Drain::MachineWithoutNode(_) => "it has no Node to drain".into(),
        Drain::NodeNotFound { host, .. } => {
            format!("it has no Node to drain at {host}; if Nodes are in another cluster, give --target-kubeconfig")
        }
        Drain::Machine(_, subject) | Drain::Node(subject) => match subject.exemption? {
            Exemption::Forced => "the force label overrides budgets".into(),
            Exemption::DeadNode => "its Node is dead, so no pod is waited for".into(),
        },
    })
}

fn placed(pods: &[Arc<Pod>]) -> Vec<PlacedPod> {
    pods.iter().map(|pod| PlacedPod { name: Name::of(&**pod), node: pod.node.clone() }).collect()
}

/// Names are joined to their kind, because a budget's may start with a dash.
fn kubectl(change: &Change, budgets: &[Arc<Pdb>], target: &Source) -> String {
    let (object, words): (_, Vec<String>) = match change {
        Change::EditBudget { budget, limit, releases_unready } => {
            // A budget may have only one of the two limits, so the other goes if it is there.
            let old = budgets.iter().find(|it| it.namespace_name() == budget.namespace && it.name() == budget.name);
            let mut spec = match limit {
                Some(Limit::MaxUnavailable(most)) if old.is_some_and(|old| old.min_available.is_none()) => {
                    json!({ "maxUnavailable": most })
                }
                Some(Limit::MinAvailable(least)) if old.is_some_and(|old| old.max_unavailable.is_none()) => {
                    json!({ "minAvailable": least })
                }
                Some(Limit::MaxUnavailable(most)) => json!({ "maxUnavailable": most, "minAvailable": null }),
                Some(Limit::MinAvailable(least)) => json!({ "maxUnavailable": null, "minAvailable": least }),
                None => json!({}),
            };
            if *releases_unready {
                spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow".into();
            }
            let patch = json!({ "spec": spec }).to_string();
            (budget, vec!["patch".into(), format!("pdb/{}", budget.name), "-p".into(), patch])
        }
        Change::DeleteBudget(budget) => (budget, vec!["delete".into(), format!("pdb/{}", budget.name)]),
        Change::Scale { kind, workload, replicas } => {
            let object = format!("{}/{}", kind.to_lowercase(), workload.name);
            (workload, vec!["scale".into(), object, "--replicas".into(), replicas.to_string()])
        }
    };
    command(target.kubectl().into_iter().chain(["-n".into(), object.namespace.clone()]).chain(words))
}
