//! Adds a replica to a Deployment for a drain. The surge controller takes it back.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::PersistentVolumeClaim,
};
use kube::api::PartialObjectMeta;
use mcm_api::{Machine, Metadata};
use mcm_core::{
    drain::surge::{Facts, Request, Verdict},
    kit::Event,
    text::clipped,
    view::Pod,
};
use tracing::{Instrument, info, warn};

use super::MachineController;
use crate::cluster::{Api, Error};

/// A Deployment's status changes often, and each change fails a conditional write.
const TRIES: usize = 4;

pub(super) fn start(controller: &Arc<MachineController>, requests: Vec<Request>, machine: &Arc<Machine>) {
    controller.with_state(machine, |state| requests.iter().for_each(|it| state.attempts.surges.begin(&it.pod)));
    let (controller, machine) = (Arc::clone(controller), Arc::clone(machine));
    let runtime = controller.runtime.clone();
    let task = async move {
        for request in requests {
            let mut result = raise(&controller, &machine, &request).await;
            for _ in 1..TRIES {
                if result.as_ref().is_err_and(|error| !error.is_lasting()) {
                    result = raise(&controller, &machine, &request).await;
                }
            }
            let answer = result.unwrap_or_else(|error| {
                warn!(machine = machine.name(), %error, "cannot add a replica");
                let hint = if error.code() == Some(403) { " (the Helm chart grants that with rbac.surge)" } else { "" };
                Err(format!("a request failed{hint}: {}", clipped(&error.to_string(), 300)))
            });
            controller.with_state(&machine, |state| {
                state.attempts.surges.finish(&request.pod, answer, controller.runtime.now())
            });
            controller.queue.enqueue(machine.name());
        }
    };
    runtime.spawn(task.in_current_span());
}

/// Gives why there is no further replica, if there is none.
async fn raise(
    controller: &MachineController,
    machine: &Machine,
    request: &Request,
) -> Result<Result<(), String>, Error> {
    let facts = read(&controller.target, &request.pod).await?;
    let verdict = facts.judge(request, machine);
    let Some(deployment) = &facts.deployment else {
        return Ok(facts.obstacle(&request.pod, &request.budget).map_or(Ok(()), Err));
    };
    let name = deployment.name();
    if let Some((_, note)) = deployment.note().filter(|(namespace, _)| *namespace == machine.namespace_name()) {
        controller.surges.set(&name.to_string(), Some(note));
    }
    match verdict {
        Verdict::Raise(patch, note) => {
            let written =
                controller.target.merge(&Api::url::<Deployment>(Some(&name.namespace)), &name.name, &patch).await;
            // A write that got no answer may have taken effect.
            if !written.as_ref().is_err_and(|error| error.is_outdated() || error.is_lasting()) {
                controller.surges.set(&name.to_string(), Some(note));
            }
            written?;
            info!(machine = machine.name(), deployment = %name, "added a replica, so that its pod can be evicted");
            let message = format!("Deployment {name} has one more replica until its pod has left the Node.");
            controller.events.record(machine, Event::normal("Surged", message));
            Ok(Ok(()))
        }
        Verdict::Refuse(why) => Ok(Err(why)),
        _ => Ok(Ok(())),
    }
}

async fn read(target: &Api, pod: &Pod) -> Result<Facts, Error> {
    let (namespace, mut facts) = (Some(pod.namespace_name()), Facts::default());
    let Some(owner) = pod.controller() else { return Ok(facts) };
    let set: Option<PartialObjectMeta<ReplicaSet>> =
        target.get(&Api::url::<ReplicaSet>(namespace), &owner.name).await?;
    let owner = set.as_ref().and_then(Metadata::controller);
    let Some(owner) = owner.filter(|it| (&*it.api_version, &*it.kind) == ("apps/v1", "Deployment")) else {
        return Ok(facts);
    };
    facts.autoscalers = target.list(&Api::url::<HorizontalPodAutoscaler>(namespace), "").await?;
    for claim in &pod.claims {
        facts.claims.extend(target.get(&Api::url::<PersistentVolumeClaim>(namespace), claim).await?);
    }
    facts.deployment = target.get(&Api::url::<Deployment>(namespace), &owner.name).await?;
    Ok(facts)
}
