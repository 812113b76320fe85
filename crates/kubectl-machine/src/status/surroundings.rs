//! What `status` reads beside the fleet. A role that lacks some of it must not cost its user the rest.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use mcm_api::{Machine, MachineClass, Metadata};
use mcm_core::{
    class::was_edited_since,
    taints,
    view::{Node, Pod},
};
use tokio::time::timeout;

use super::findings::{self, Finding};
use crate::{
    cluster::{Clusters, Filter},
    fleet::{Fleet, is_node_of},
    history,
    policies::Policies,
};

/// The status is needed most when the cluster of the Nodes does not answer.
const WAIT_FOR_NODES: Duration = Duration::from_secs(5);
/// Each takes a request, and an outage taints them all.
const MOST_TAINTED_NODES: usize = 20;

#[derive(Debug, Default)]
pub struct Surroundings {
    pub classes: Vec<MachineClass>,
    pub policies: Policies,
    pub findings: Vec<Finding>,
    /// What was not checked, and why.
    pub gaps: Vec<String>,
}

impl Surroundings {
    pub async fn read(clusters: &Clusters<'_>, fleet: &Fleet) -> Result<Self> {
        let (control, filter) = (clusters.control().await?, Filter::within(fleet.namespace.as_deref()));
        let (classes, policies, leases, removals, taints) = tokio::join!(
            control.list_leniently::<MachineClass>(filter.clone()),
            Policies::read_if_allowed(clusters),
            control.list::<Lease>(filter),
            history::removals(clusters),
            timeout(WAIT_FOR_NODES, unenforced_taints(clusters, fleet)),
        );
        let (mut this, now) = (Self::default(), Timestamp::now());
        let classes = this.unless_failed("classes", classes);
        this.classes = classes.iter().filter_map(|it| Some(MachineClass::clone(it.parsed()?))).collect();
        this.policies = Policies(this.unless_failed("policies", policies.map(|policies| policies.0)));
        let leases = this.unless_failed("Leases", leases);
        let removals = this.unless_failed("removals", removals);
        let taints =
            this.unless_failed("taints", taints.unwrap_or_else(|_| Err(anyhow!("the Nodes took too long to read"))));

        this.findings.extend(leases.iter().filter_map(|lease| findings::lapsed_lease(lease, now)));
        this.findings.extend(this.classes.iter().filter_map(findings::orphans));
        this.findings.extend(removals.iter().filter_map(|removal| findings::overridden_budget(removal, now)));
        this.findings.extend(taints);
        Ok(this)
    }

    pub fn was_class_edited(&self, machine: &Machine) -> bool {
        let own = (machine.namespace_name(), machine.spec.class.name.as_str());
        let class = self.classes.iter().find(|class| (class.namespace_name(), class.name()) == own);
        !machine.is_deleting() && class.is_some_and(|class| was_edited_since(class, machine))
    }

    fn unless_failed<T>(&mut self, what: &str, read: Result<Vec<T>, impl std::fmt::Display>) -> Vec<T> {
        read.inspect_err(|error| self.gaps.push(format!("{what} were not checked: {error:#}"))).unwrap_or_default()
    }
}

async fn unenforced_taints(clusters: &Clusters<'_>, fleet: &Fleet) -> Result<Vec<Finding>> {
    let target = clusters.target().await?;
    let nodes = target.list_leniently::<Node>(Filter::default()).await?;
    let nodes: Vec<_> = nodes.iter().filter_map(|node| node.parsed()).collect();
    // Without --target-kubeconfig, these may be the Nodes of the cluster that only stores the Machines.
    if !nodes.iter().any(|node| fleet.machines.iter().any(|machine| is_node_of(node, machine))) {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for node in nodes.iter().filter(|node| taints::evicting(node).next().is_some()).take(MOST_TAINTED_NODES) {
        let pods =
            target.list_leniently::<Pod>(Filter::default().fields(&format!("spec.nodeName={}", node.name()))).await?;
        let pods: Vec<Arc<Pod>> = pods.iter().filter_map(|pod| pod.parsed().cloned()).collect();
        found.extend(findings::unenforced_taint(node, &pods, Timestamp::now()));
    }
    Ok(found)
}
