//! Classes and Secrets, from the files that one would give to kubectl.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use mcm_api::{MachineClass, Metadata, SecretReference};
use serde_json::Value;

#[derive(Default)]
pub struct Manifests {
    classes: Vec<MachineClass>,
    secrets: Vec<Secret>,
}

impl Manifests {
    pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Self> {
        let mut manifests = Self::default();
        mcm_manifests::for_each(paths, recursive, |object| manifests.add(object))?;
        Ok(manifests)
    }

    fn add(&mut self, object: Value) -> Result<()> {
        let name = object["metadata"]["name"].to_string();
        match object["kind"].as_str() {
            Some("MachineClass") => {
                self.classes.push(serde_json::from_value(object).with_context(|| format!("MachineClass {name}"))?)
            }
            Some("Secret") => {
                let unreadable =
                    |_| anyhow!("Secret {name} must have apiVersion v1, text in stringData and base64 in data");
                self.secrets.push(serde_json::from_value(object).map_err(unreadable)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// The class of that name, or else the first.
    pub fn class(&self, name: Option<&str>) -> Result<&MachineClass> {
        let found = self.classes.iter().find(|class| name.is_none_or(|name| class.name() == name));
        found.ok_or_else(|| anyhow!("the files hold no MachineClass {}", name.unwrap_or("at all")))
    }

    /// The class's Secrets, merged as the controller does.
    pub fn secret_of(&self, class: &MachineClass) -> Result<mcm_provider::Secret> {
        let mut merged = mcm_provider::Secret::default();
        for SecretReference { name, namespace } in class.secrets() {
            let namespace = if namespace.is_empty() { class.namespace_name() } else { namespace };
            // What names no namespace could be applied in any.
            let is_there = |secret: &Secret| namespace.is_empty() || ["", namespace].contains(&secret.namespace_name());
            let secret = self.secrets.iter().find(|secret| secret.name() == name && is_there(secret));
            let secret = secret
                .ok_or_else(|| anyhow!("the files hold no Secret {name}, which MachineClass {} names", class.name()))?;
            secret.data.iter().flatten().for_each(|(key, value)| merged.insert(key, value.0.as_slice()));
            secret.string_data.iter().flatten().for_each(|(key, value)| merged.insert(key, value.as_bytes()));
        }
        Ok(merged)
    }
}
