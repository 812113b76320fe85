//! Whether a Deployment can take one more replica, and the writes that add it and take it back.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::ObjectMeta;
use mcm_api::{
    Labels, Machine, Metadata,
    keys::{
        annotation::SURGE,
        label::{SURGED_BY, SURGED_FROM},
        taint::PRESERVED,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::requests::{Request, replica_set};
use crate::{
    time::{after, to_seconds},
    view::{Name, Node, Pdb, Pod},
};

pub(super) const NO_DEPLOYMENT: &str = "no Deployment manages it";
/// By then, counted from a drain's deadline, its pods have been deleted.
const LONGEST_OVERRIDE: Duration = Duration::from_mins(2);

/// A Deployment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: i32,
    strategy: Strategy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Autoscaler {
    spec: AutoscalerSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Target,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: String,
    name: String,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    metadata: ObjectMeta,
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: Vec<String>,
}

/// What a Deployment's labels and annotation say of the replica that a drain has added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Note {
    /// The name of the Machine that is drained.
    pub machine: String,
    /// The UID of the ReplicaSet whose pods are to leave it.
    replica_set: String,
    /// The replicas before.
    #[serde(skip)]
    from: i32,
    /// When the replica is taken back at the latest.
    pub until: Timestamp,
}

impl Note {
    /// Whether the replica is still of use. `pods` are those on the Machine's Node, once they are known.
    pub fn is_needed(&self, machine: &Machine, node: Option<&Node>, pods: Option<&[Arc<Pod>]>, now: Timestamp) -> bool {
        let is_closed = |node: &Node| node.spec.unschedulable || node.spec.taints.iter().any(|it| it.key == PRESERVED);
        let is_drained = machine.is_deleting() || node.is_some_and(is_closed);
        let is_waiting =
            |pod: &Arc<Pod>| replica_set(pod) == Some(&self.replica_set) && !pod.is_deleting() && !pod.is_finished;
        now < self.until && is_drained && pods.is_none_or(|pods| pods.iter().any(is_waiting))
    }
}

impl Deployment {
    /// Its namespace and name.
    pub fn name(&self) -> Name {
        let ObjectMeta { namespace, name, .. } = self.metadata.clone();
        Name { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() }
    }

    /// Its note, and the namespace of the Machine that this names. A rollback replaces a Deployment's annotations, so what
    /// it takes to undo the surge is in its labels.
    pub fn note(&self) -> Option<(&str, Note)> {
        fn get<'a>(entries: Option<&'a Labels>, key: &str) -> Option<&'a str> {
            entries?.get(key).map(String::as_str)
        }
        let label = |key| get(self.metadata.labels.as_ref(), key);
        let note = get(self.metadata.annotations.as_ref(), SURGE).and_then(|text| serde_json::from_str(text).ok());
        Some((label(SURGED_BY)?, Note { from: label(SURGED_FROM)?.parse().ok()?, ..note.unwrap_or_default() }))
    }

    /// Whether its replicas are still the drain's. Somebody who has set the same number is known by `managedFields`.
    fn is_raised(&self, note: &Note) -> bool {
        let has = |entry: &ManagedFieldsEntry, path: &[&str]| {
            let fields = entry.fields_v1.as_ref().map(|fields| &fields.0);
            path.iter().try_fold(fields.unwrap_or(&Value::Null), |it, key| it.get(format!("f:{key}"))).is_some()
        };
        let is_anothers = |entry| has(entry, &["spec", "replicas"]) && !has(entry, &["metadata", "labels", SURGED_BY]);
        Some(self.spec.replicas) == note.from.checked_add(1)
            && !self.metadata.managed_fields.iter().flatten().any(is_anothers)
    }

    fn patch(&self, replicas: Option<i32>, note: Option<(&str, &Note)>) -> Value {
        let from = note.map(|(_, note)| note.from.to_string());
        let (namespace, note) = note.map(|(namespace, note)| (namespace, json!(note).to_string())).unzip();
        let mut patch = json!({ "metadata": {
            "resourceVersion": self.metadata.resource_version,
            "labels": { SURGED_BY: namespace, SURGED_FROM: from },
            "annotations": { SURGE: note },
        } });
        replicas.into_iter().for_each(|replicas| patch["spec"] = json!({ "replicas": replicas }));
        patch
    }

    /// The merge patch that removes its note, and the replica too unless somebody else has scaled it since.
    pub fn undo(&self) -> Value {
        self.patch(self.note().filter(|(_, note)| self.is_raised(note)).map(|(_, note)| note.from), None)
    }
}

/// What was read about the workload of one pod.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// The Deployment that controls its ReplicaSet.
    pub deployment: Option<Deployment>,
    /// The autoscalers of its namespace.
    pub autoscalers: Vec<Autoscaler>,
    /// Its claims, and perhaps others of its namespace.
    pub claims: Vec<Claim>,
}

/// What to do for a pod whose budget has no replica to spare.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// Send this merge patch to its Deployment, which then has this note.
    Raise(Value, Note),
    /// Nothing: this drain or another has added a replica.
    Wait,
    /// Nothing, for this reason.
    Refuse(String),
}

impl Facts {
    /// Why the pod's Deployment must not get one more replica.
    pub fn obstacle(&self, pod: &Pod, budget: &Pdb) -> Option<String> {
        let Some(deployment) = &self.deployment else { return Some(NO_DEPLOYMENT.into()) };
        let name = deployment.name().name;
        let scales_it =
            |it: &Autoscaler| it.spec.scale_target_ref.kind == "Deployment" && it.spec.scale_target_ref.name == name;
        let is_shared = |claim: &Claim| claim.spec.access_modes.iter().any(|mode| mode.ends_with("Many"));
        let mut exclusive =
            self.claims.iter().filter(|claim| !is_shared(claim)).filter_map(|claim| claim.metadata.name.as_ref());
        if deployment.spec.strategy.r#type == "Recreate" {
            Some(format!("Deployment {name} has the strategy Recreate, so two of its pods must not run at once"))
        } else if self.autoscalers.iter().any(scales_it) {
            Some(format!("Deployment {name} is under an autoscaler (a HorizontalPodAutoscaler sets its replicas)"))
        } else if budget.healthy > deployment.spec.replicas {
            // Another workload's new pod would open the budget before this one's is ready.
            Some(format!("its budget also covers pods that are not of Deployment {name}"))
        } else if let Some(claim) = exclusive.find(|claim| pod.claims.contains(claim) && !pod.is_ephemeral(claim)) {
            Some(format!("its claim {claim} is ReadWriteOnce, so no pod could start on another node"))
        } else {
            let is_overruled = deployment.note().is_some_and(|(_, note)| !deployment.is_raised(&note));
            is_overruled
                .then(|| format!("somebody else has set the replicas of Deployment {name} since they were raised"))
        }
    }

    /// Decides a request of this Machine's drain.
    pub fn judge(&self, Request { pod, budget, deadline }: &Request, machine: &Machine) -> Verdict {
        match (self.obstacle(pod, budget), &self.deployment) {
            (Some(why), _) => Verdict::Refuse(why),
            (None, Some(deployment)) if deployment.note().is_none() => {
                let note = Note {
                    machine: machine.name().into(),
                    replica_set: replica_set(pod).unwrap_or_default().into(),
                    from: deployment.spec.replicas,
                    until: to_seconds(after(*deadline, LONGEST_OVERRIDE)),
                };
                let patch =
                    deployment.patch(Some(note.from.saturating_add(1)), Some((machine.namespace_name(), &note)));
                Verdict::Raise(patch, note)
            }
            (None, _) => Verdict::Wait,
        }
    }
}
