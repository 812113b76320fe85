//! What the controllers must be allowed to do, and the check at start-up that they are.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceRule, SelfSubjectAccessReview, SelfSubjectRulesReview};
use serde_json::json;

use crate::{
    cluster::{Api, Error, Result},
    controllers::config::Config,
};

const LEASES: &str = "leases.coordination.k8s.io";
const POLICIES: &str = "machinepolicies.machine.sapcloud.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The control cluster's namespace.
    Control,
    /// The whole target cluster.
    Target,
    /// Its `kube-system`.
    Tokens,
    /// Its `kube-node-lease`.
    NodeLeases,
}

/// One verb on one resource.
#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    pub place: Place,
    verb: &'static str,
    /// As `resource.group/subresource`.
    resource: &'static str,
    /// The one object that it is needed for. `None` is any.
    name: Option<&'static str>,
    /// Whether nothing at all works without it.
    pub is_essential: bool,
}

/// `leases` are those that the process stands for, so none without leader election.
pub(super) fn needs(config: &Config, leases: &[&'static str]) -> Vec<Need> {
    use Place::{Control, NodeLeases, Target, Tokens};
    let on = config.controllers;
    let (machine, set, deployment, taints) = (on.machine, on.machine_set, on.machine_deployment, on.taint_eviction);
    let table = [
        (Control, "machines.machine.sapcloud.io", "list watch", true),
        (Control, "machines.machine.sapcloud.io", "get patch delete", machine || set || deployment),
        (Control, "machines.machine.sapcloud.io", "create", set),
        (Control, "machines.machine.sapcloud.io/status", "patch", machine),
        (Control, "machineclasses.machine.sapcloud.io", "list watch patch", machine),
        (Control, "secrets", "list watch get patch", machine),
        (Control, "machinesets.machine.sapcloud.io", "list watch", machine || on.pools()),
        (Control, "machinesets.machine.sapcloud.io", "get patch", on.pools()),
        (Control, "machinesets.machine.sapcloud.io", "create delete", deployment),
        (Control, "machinesets.machine.sapcloud.io/status", "patch", set),
        (Control, "machinedeployments.machine.sapcloud.io", "list watch get patch", on.pools()),
        (Control, "machinedeployments.machine.sapcloud.io/status", "patch", deployment),
        (Control, POLICIES, "list watch get", on.policies()),
        (Control, "machinepolicies.machine.sapcloud.io/status", "patch", on.policies()),
        (Control, "events", "create", true),
        (Control, LEASES, "create", !leases.is_empty()),
        (Target, "nodes", "list watch patch", machine || deployment || taints),
        (Target, "nodes", "get", machine || taints),
        (Target, "nodes", "delete", machine),
        (Target, "nodes/status", "patch", machine),
        (Target, "pods", "list", machine || taints || on.policies()),
        (Target, "pods", "watch delete", machine || taints),
        (Target, "pods/status", "patch", machine || taints),
        (Target, "pods/eviction", "create", machine),
        (Target, "poddisruptionbudgets.policy", "list watch", machine),
        (Target, "volumeattachments.storage.k8s.io", "list watch delete", machine),
        (Target, "persistentvolumeclaims", "get", machine),
        (Target, "persistentvolumes", "get", machine),
        (Target, "namespaces", "get", machine && on.policies()),
        (Target, "replicasets.apps", "get", machine),
        (Target, "statefulsets.apps", "get", machine),
        (Tokens, "secrets", "create get update delete", machine),
        (NodeLeases, LEASES, "get", machine),
    ];
    let needed = table
        .into_iter()
        .filter(|(place, .., is_needed)| *is_needed && (*place == Control || config.settings.has_target));
    let one_per_verb = |(place, resource, verbs, _): (Place, &'static str, &'static str, bool)| {
        let is_cached = place == Control && resource != POLICIES || resource == "nodes";
        verbs.split(' ').map(move |verb| Need {
            place,
            verb,
            resource,
            name: None,
            is_essential: is_cached && ["list", "watch"].contains(&verb),
        })
    };
    // A standby only reads, so it would otherwise learn that it cannot write when it has to take over.
    let to_hold = |lease: &&'static str| {
        let name = Some(*lease);
        ["get", "update"].map(|verb| Need { place: Control, verb, resource: LEASES, name, is_essential: true })
    };
    needed.flat_map(one_per_verb).chain(leases.iter().flat_map(to_hold)).collect()
}

impl Need {
    /// Whether there is a way to do without it, as under Gardener's roles.
    pub fn is_optional(&self) -> bool {
        matches!((self.place, self.verb), (Place::NodeLeases, _) | (Place::Tokens, "update"))
            || self.resource.starts_with(POLICIES)
            || self.resource == "namespaces"
    }

    /// The group, the resource and the subresource.
    fn parts(&self) -> (&'static str, &'static str, &'static str) {
        let (qualified, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = qualified.split_once('.').unwrap_or((qualified, ""));
        (group, resource, subresource)
    }

    /// The resource as a role names it.
    fn role_name(&self) -> String {
        let (_, resource, subresource) = self.parts();
        format!("{resource}/{subresource}").trim_end_matches('/').into()
    }

    fn is_granted_by(&self, rule: &ResourceRule) -> bool {
        let lists =
            |list: Option<&Vec<String>>, wanted: &str| list.into_iter().flatten().any(|it| it == "*" || it == wanted);
        let names = rule.resource_names.as_deref().unwrap_or_default();
        lists(Some(&rule.verbs), self.verb)
            && lists(rule.api_groups.as_ref(), self.parts().0)
            && lists(rule.resources.as_ref(), &self.role_name())
            && (names.is_empty() || names.iter().any(|name| Some(&**name) == self.name))
    }

    pub fn describe(&self, namespace: &str) -> String {
        let place = match self.place {
            Place::Control => format!("in namespace {namespace} of the control cluster"),
            Place::Target => "in the target cluster".into(),
            Place::Tokens => "in namespace kube-system of the target cluster".into(),
            Place::NodeLeases => "in namespace kube-node-lease of the target cluster".into(),
        };
        let group = Some(self.parts().0).filter(|group| !group.is_empty()).map(|group| format!(" (API group {group})"));
        let name = self.name.map(|name| format!(" named {name}")).unwrap_or_default();
        format!("{} {}{}{name} {place}", self.verb, self.role_name(), group.unwrap_or_default())
    }
}

/// Those of `needs` that are not granted. `namespace` is `None` for the whole cluster.
pub(super) async fn missing(api: &Api, namespace: Option<&str>, mut needs: Vec<Need>) -> Result<Vec<Need>> {
    let unreadable = |error: serde_json::Error| Error::NoAnswer(error.to_string());
    if needs.is_empty() {
        return Ok(needs);
    }
    // One request settles most. Asked for a namespace that does not exist, it gives the cluster-wide rules alone.
    let review = json!({ "spec": { "namespace": namespace.unwrap_or("mcm-cluster-wide-check") } });
    let answer = api.create(&Api::url::<SelfSubjectRulesReview>(None), &review).await?;
    let review: SelfSubjectRulesReview = serde_json::from_slice(&answer).map_err(unreadable)?;
    let rules = review.status.map(|status| status.resource_rules).unwrap_or_default();
    needs.retain(|need| !rules.iter().any(|rule| need.is_granted_by(rule)));

    // Not every authorizer can list its rules, so the rest is asked one by one.
    let ask = async |need: Need| {
        let (group, resource, subresource) = need.parts();
        let attributes = json!({
            "namespace": namespace,
            "verb": need.verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "name": need.name,
        });
        let answer = api
            .create(
                &Api::url::<SelfSubjectAccessReview>(None),
                &json!({ "spec": { "resourceAttributes": attributes } }),
            )
            .await?;
        let review: SelfSubjectAccessReview = serde_json::from_slice(&answer).map_err(unreadable)?;
        Ok::<_, Error>(review.status.is_none_or(|status| !status.allowed).then_some(need))
    };
    Ok(try_join_all(needs.into_iter().map(ask)).await?.into_iter().flatten().collect())
}
