//! MachinePolicies, from the cluster and from files.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use mcm_api::{MachinePolicy, Metadata};
use mcm_core::{
    kit::Observed,
    model::validate::is_object_name,
    policy::{Policy, Terms},
};
use serde_json::{Value, json};

use crate::cluster::{Clusters, Failure, Filter};

#[derive(Clone, Debug, Default)]
pub struct Policies(pub Vec<Observed<MachinePolicy>>);

impl Policies {
    /// A cluster without the CRD has none.
    pub async fn read(clusters: &Clusters<'_>) -> Result<Self> {
        match clusters.control().await?.list_leniently(Filter::within(clusters.namespace().await?)).await {
            Err(failure) if failure.code == Some(404) => Ok(Self::default()),
            listed => Ok(Self(listed?)),
        }
    }

    /// The same for a command that only mentions them. A role from before they existed must not cause it a complaint.
    pub async fn read_if_allowed(clusters: &Clusters<'_>) -> Result<Self> {
        match Self::read(clusters).await {
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| it.code == Some(403)) => Ok(Self::default()),
            read => read,
        }
    }

    /// Those of one namespace, checked.
    pub fn within(&self, namespace: &str) -> Vec<Policy> {
        self.0.iter().filter(|policy| policy.namespace_name() == namespace).map(Policy::new).collect()
    }

    /// The names of those that select the deployment.
    pub fn names_for(&self, deployment: &impl Metadata) -> Vec<String> {
        let terms = Terms::of(deployment, &self.within(deployment.namespace_name()));
        terms.iter().flat_map(Terms::names).map(Into::into).collect()
    }

    /// Adds those in the files, as `kubectl apply` would. They must be for `only`, if that namespace is given.
    pub fn apply(&mut self, files: &[PathBuf], only: Option<&str>, default: &str) -> Result<()> {
        let mut found = false;
        mcm_manifests::for_each(files, false, |object| {
            if object["kind"] != "MachinePolicy" {
                return Ok(());
            }
            let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            ensure!(is_object_name(&name), "a MachinePolicy needs a metadata.name that Kubernetes accepts");
            let policy = parse(object, only, default).with_context(|| format!("MachinePolicy {name}"))?;
            self.0.retain(|old| (old.namespace_name(), old.name()) != (policy.namespace_name(), policy.name()));
            self.0.push(policy);
            found = true;
            Ok(())
        })?;
        ensure!(found || files.is_empty(), "the files hold no MachinePolicy");
        Ok(())
    }
}

fn parse(mut object: Value, only: Option<&str>, default: &str) -> Result<Observed<MachinePolicy>> {
    drop_nulls(&mut object);
    let mut policy: MachinePolicy = serde_json::from_value(object.clone())?;
    if let Some(field) = unknown_field(&object["spec"], &json!(policy.spec)) {
        bail!("spec{field}: there is no such field");
    }
    let namespace = policy.metadata.namespace.get_or_insert_with(|| only.unwrap_or(default).into());
    ensure!(only.is_none_or(|only| only == namespace), "it is for namespace {namespace}; give that with -n");
    let policy = Observed::from(policy);
    Policy::new(&policy).problem().map_or(Ok(()), |problem| Err(anyhow::anyhow!("{problem}")))?;
    Ok(policy)
}

/// The API server takes a key with no value for one that is not there.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The path of something that was written and did not survive being read. A misspelt limit must not pass for none.
fn unknown_field(written: &Value, kept: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let is_empty = [json!([]), json!({}), json!("")].contains(value);
            let below = kept.get(key).map_or((!is_empty).then(String::new), |kept| unknown_field(value, kept));
            Some(format!(".{key}{}", below?))
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", unknown_field(item, &kept[at])?)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(text: &str) -> Result<Vec<String>, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("p.yaml"), text).unwrap();
        let stored = crate::fixtures::policy("nights", json!({ "maxAge": "1h" }));
        let mut policies = Policies(vec![stored]);
        policies.apply(&[folder.path().into()], Some("default"), "other").map_err(|error| format!("{error:#}"))?;
        Ok(policies.0.iter().map(|it| format!("{} {}", it.name(), json!(it.or_empty().spec))).collect())
    }

    #[test]
    fn a_file_replaces_the_policy_of_its_name_however_it_was_saved() {
        let text = "kind: Job\n---\nkind: MachinePolicy\nmetadata: {name: nights}\nspec:\n  selector: {}\n  freezes:\n  \
                    windows:\n  - {from: 22:00, until: 04:00, days: []}\n";
        let want = r#"nights {"selector":{},"windows":[{"from":"22:00","until":"04:00"}]}"#;
        for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(applied(&text).unwrap(), [want]);
        }
    }

    #[test]
    fn a_mistake_in_a_file_is_named() {
        for (metadata, spec, want) in [
            ("name: p", "maxage: 1h", "p.yaml: MachinePolicy p: spec.maxage: there is no such field"),
            ("name: p", "windows: [{from: '01:00', until: '02:00', timezone: UTC}]", "spec.windows[0].timezone: there"),
            ("name: p", "maxAge: 30d", "spec.maxAge: \"30d\" is not a duration"),
            ("name: p, namespace: prod", "", "for namespace prod"),
            ("", "", "needs a metadata.name"),
        ] {
            let text = format!("kind: MachinePolicy\nmetadata: {{{metadata}}}\nspec:\n  selector: {{}}\n  {spec}\n");
            let error = applied(&text).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
        assert_eq!(applied("kind: Job").unwrap_err(), "the files hold no MachinePolicy");
    }
}
