//! Reads what policies say of the drains, and what that asks about.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{Namespace, PersistentVolumeClaim},
};
use kube::api::PartialObjectMeta;
use mcm_api::Metadata;
use mcm_core::{
    drain::surge::Facts,
    forecast,
    policy::Terms,
    view::{Name, Pod},
};

use super::Workload;
use crate::{
    cluster::{Cluster, Clusters, Filter},
    fleet::{Extent, Fleet},
    policies::Policies,
};

impl Workload {
    /// Adds the rules for the Nodes of these Machines.
    pub async fn read_rules(&mut self, clusters: &Clusters<'_>, machines: &BTreeSet<Name>) -> Result<()> {
        if machines.is_empty() {
            return Ok(());
        }
        let policies = Policies::read_if_allowed(clusters).await?;
        if policies.0.iter().all(|policy| policy.or_empty().spec.drain == Default::default()) {
            return Ok(());
        }
        let (fleet, target) = (Fleet::read(clusters, Extent::All).await?, clusters.target().await?);
        let forecast::Policies { rules, namespaces, .. } = &mut self.policies;
        for deployment in &fleet.deployments {
            let Some(terms) = Terms::of(deployment, &policies.within(deployment.namespace_name())) else { continue };
            let nodes = fleet
                .machines_in(deployment)
                .filter(|it| machines.contains(&Name::of(*it)))
                .filter_map(|it| it.node_name());
            rules.extend(nodes.map(|node| (node.to_owned(), terms.drain_rules())));
        }
        let asks = |pod: &Pod| rules.get(&pod.node).is_some_and(|rules| !rules.unread([pod], namespaces).is_empty());
        if self.pods.iter().any(|pod| asks(pod)) {
            let all = target.list_as::<Namespace, PartialObjectMeta<Namespace>>(Filter::default()).await?;
            namespaces.extend(all.into_iter().map(|it| (it.name().to_owned(), it.metadata.labels.unwrap_or_default())));
        }
        for pod in &self.pods {
            if self.policies.may_surge(pod, &self.budgets) {
                self.policies.facts.insert(Name::of(&**pod), facts(target, pod).await?);
            }
        }
        Ok(())
    }
}

async fn facts(target: &Cluster, pod: &Pod) -> Result<Facts> {
    let (within, mut facts) = (|| Filter::within(Some(pod.namespace_name())), Facts::default());
    let Some(owner) = pod.controller() else { return Ok(facts) };
    let sets = target.list_as::<ReplicaSet, PartialObjectMeta<ReplicaSet>>(within().named(&owner.name)).await?;
    let Some(owner) = sets.first().and_then(Metadata::controller).filter(|it| it.kind == "Deployment") else {
        return Ok(facts);
    };
    facts.deployment = target.list_as::<Deployment, _>(within().named(&owner.name)).await?.pop();
    facts.autoscalers = target.list_as::<HorizontalPodAutoscaler, _>(within()).await?;
    for claim in &pod.claims {
        facts.claims.extend(target.list_as::<PersistentVolumeClaim, _>(within().named(claim)).await?);
    }
    Ok(facts)
}
