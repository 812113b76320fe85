//! Roles, taken apart into single verbs.

use mcm_sandbox::control_plane::AuditEvent;

use super::helm::Manifest;
use crate::objects::{items, text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    /// Empty for the whole cluster.
    pub namespace: String,
    pub group: String,
    pub resource: String,
    pub verb: String,
    /// Empty for any object.
    pub name: String,
}

impl Grant {
    pub fn covers(&self, request: &AuditEvent) -> bool {
        let object = &request.object;
        request.is(&self.verb, &self.resource)
            && object.api_group == self.group
            && ["", &object.namespace].contains(&&*self.namespace)
            && ["", &object.name].contains(&&*self.name)
    }
}

pub fn grants(manifest: &Manifest) -> Vec<Grant> {
    let mut grants = Vec::new();
    for role in manifest.all("Role").chain(manifest.all("ClusterRole")) {
        let namespace = text(&role["metadata"]["namespace"]);
        for rule in items(&role["rules"]) {
            let list = |field: &str| match &rule[field] {
                serde_json::Value::Null => vec![String::new()],
                list => items(list).iter().map(|it| text(it).to_owned()).collect(),
            };
            let [group] = &list("apiGroups")[..] else { panic!("a rule with several groups: {rule}") };
            for resource in list("resources") {
                for verb in list("verbs") {
                    grants.extend(list("resourceNames").into_iter().map(|name| Grant {
                        namespace: namespace.into(),
                        group: group.clone(),
                        resource: resource.clone(),
                        verb: verb.clone(),
                        name,
                    }));
                }
            }
        }
    }
    grants
}

/// The requests that were refused, as `VERB RESOURCE`, each once.
pub fn refused(requests: &[AuditEvent]) -> Vec<String> {
    let refused = requests.iter().filter(|request| request.code == 403);
    let names: std::collections::BTreeSet<_> = refused.map(|it| format!("{} {}", it.verb, it.resource())).collect();
    names.into_iter().collect()
}
