//! Broken decisions, one for each rule, to show that the checker can tell.
//!
//! The controller has no switches for tests. So each is made from outside: by a flag that the checker does not know of,
//! or by bending what the controller is told or what it writes.

use serde_json::{Value, json};

use crate::{
    cluster::{Answer, Kind, Object, Request, Verb, items, text},
    flags::API_KEY,
    world::World,
};

/// A way in which the controller decides wrongly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// After a create that got no answer, it creates again as soon as one look-up finds nothing.
    DoesNotSettle,
    /// It takes a VM for gone once its deletion is accepted.
    TrustsTheDelete,
    /// Its drain deletes pods with no grace.
    ForcesPods,
    /// It overrides budgets after a few refusals.
    CountsRefusals,
    /// It fails a Machine long before the health timeout.
    IsImpatient,
    /// It repairs during an outage.
    IgnoresOutages,
    /// It repairs a Machine while another's repair is under way.
    RepairsInParallel,
    /// It deletes an orphan whose Node is Ready like any other.
    SweepsReadyOrphans,
    /// It counts a Machine as serving before `minReadySeconds`.
    IgnoresMinReady,
    /// It writes only its own taints.
    OverwritesTaints,
    /// It drops a Machine that it cannot read.
    SkipsUnreadable,
    /// It keeps a Machine's description to itself.
    SaysNothing,
    /// It quotes the provider's errors whole.
    QuotesSecrets,
    /// It never takes its finalizer off a Machine.
    KeepsFinalizers,
    /// It disrupts outside a policy's windows.
    IgnoresWindows,
    /// It disrupts more Machines than a policy's budget allows.
    IgnoresMaxDisrupted,
    /// It replaces a Machine that a pod protects.
    IgnoresDoNotDisrupt,
    /// It rolls a whole pool with no canary.
    SkipsTheCanary,
    /// It keeps Machines past their `maxAge`.
    IgnoresMaxAge,
    /// It takes the next class after a create that got no answer.
    FallsBackUnanswered,
    /// It takes advice to rebalance for a notice.
    HeedsAnyNotice,
    /// It evicts a pod that may finish.
    IgnoresDrainLabels,
    /// It leaves a Deployment with the replica that it has added.
    KeepsTheSurge,
    /// It lowers the replicas for the autoscaler, and leaves the choice of a Machine to the set.
    NamesNoMachine,
}

impl Sabotage {
    /// The field of a policy, or the annotation, that the controller is not shown.
    pub(crate) fn overlooks(self) -> Option<&'static str> {
        Some(match self {
            Self::IgnoresWindows => "windows",
            Self::IgnoresMaxDisrupted => "maxDisrupted",
            Self::IgnoresDoNotDisrupt => mcm_api::keys::annotation::DO_NOT_DISRUPT,
            Self::SkipsTheCanary => "canary",
            Self::IgnoresMaxAge => "maxAge",
            Self::IgnoresDrainLabels => mcm_api::keys::label::DRAIN,
            _ => return None,
        })
    }

    pub(crate) fn flag(self) -> Option<&'static str> {
        Some(match self {
            Self::DoesNotSettle => "--machine-create-settling-time=0s",
            Self::CountsRefusals => "--machine-max-evict-retries=1",
            Self::IsImpatient => "--machine-health-timeout=5s",
            Self::IgnoresOutages => "--machine-safety-outage-percent=100",
            Self::SweepsReadyOrphans => "--machine-safety-orphan-ready-node-hold=0s",
            Self::HeedsAnyNotice => "--interruption-taints=aws-node-termination-handler/rebalance-recommendation",
            Self::IgnoresMinReady => "--honor-min-ready-seconds=false",
            _ => return None,
        })
    }
}

/// Whether a watch keeps the object from the controller. To it, the object is gone after its next list.
pub(crate) fn hides(world: &World, object: &Object) -> bool {
    world.sabotage == Some(Sabotage::SkipsUnreadable) && object.is_unreadable()
}

/// The cluster's answer to the request, as a sabotaged controller would have sent it or taken it.
pub(crate) fn answer(world: &mut World, request: &Request) -> Answer {
    let Some(sabotage) = world.sabotage else { return world.answer(request) };
    let mut request = request.clone();
    let is_resize = request.kind == Kind::Deployment && request.body["spec"]["replicas"].is_number();
    let description = request.body.pointer_mut("/status/lastOperation/description");
    match (sabotage, request.verb, description) {
        (Sabotage::SaysNothing, _, Some(description)) => *description = json!(""),
        (Sabotage::QuotesSecrets, _, Some(it)) => *it = json!(text(it).replace("[redacted]", API_KEY)),
        (Sabotage::ForcesPods, Verb::Evict, _) => request.body["deleteOptions"]["gracePeriodSeconds"] = json!(0),
        (Sabotage::RepairsInParallel, _, Some(it)) if text(it).contains("one Machine at a time") => {
            request.body["status"]["currentStatus"]["phase"] = json!("Failed");
        }
        (Sabotage::KeepsFinalizers, Verb::Patch, _) if request.kind == Kind::Machine => {
            request.body["metadata"]["finalizers"] = json!([mcm_api::keys::finalizer::MANAGER]);
        }
        (Sabotage::KeepsTheSurge, Verb::Patch, _) if request.kind == Kind::App => {
            request.body["spec"]["replicas"] = json!(2)
        }
        (Sabotage::NamesNoMachine, Verb::Patch, _) if is_resize => request.body["metadata"]["annotations"] = json!({}),
        (Sabotage::OverwritesTaints, Verb::Patch, _) => {
            if let Some(Value::Array(taints)) = request.body.pointer_mut("/spec/taints") {
                taints.retain(|taint| text(&taint["key"]).contains("sapcloud"));
            }
        }
        (Sabotage::SkipsUnreadable, Verb::List, _) if request.kind == Kind::Machine => {
            let mut list: Value = serde_json::from_str(&world.cluster.answer(&request).1).unwrap_or_default();
            list["items"] =
                items(&list["items"]).iter().filter(|it| !hides(world, &(*it).clone().into())).cloned().collect();
            return (200, list.to_string());
        }
        _ => {}
    }
    world.answer(&request)
}
