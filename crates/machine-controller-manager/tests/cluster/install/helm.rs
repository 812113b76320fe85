//! What the chart renders.

use std::process::Command;

use mcm_sandbox::find_tool;
use serde_json::Value;

use super::{CHART, in_repository};
use crate::objects::{items, text};

pub const NAME: &str = "machine-controller-manager";

pub struct Manifest(pub Vec<Value>);

/// Runs `helm template` for the namespace `machines`. The error is what Helm says.
pub fn template(arguments: &[&str]) -> Result<Manifest, String> {
    let mut helm = Command::new(find_tool("helm").unwrap());
    helm.current_dir(in_repository(CHART)).args(["template", "mcm", ".", "--namespace=machines"]).args(arguments);
    let output = helm.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(Manifest::parse(&out)) } else { Err(error) }
}

impl Manifest {
    pub fn parse(yaml: &str) -> Self {
        let documents = yaml.split("\n---\n").map(|document| serde_saphyr::from_str::<Value>(document).unwrap());
        Self(documents.filter(Value::is_object).collect())
    }

    pub fn kinds(&self) -> Vec<&str> {
        let mut kinds: Vec<_> = self.0.iter().map(|object| text(&object["kind"])).collect();
        kinds.sort_unstable();
        kinds
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn first(&self, kind: &str) -> &Value {
        self.all(kind).next().unwrap_or_else(|| panic!("no {kind} among {:?}", self.kinds()))
    }

    pub fn pod(&self) -> &Value {
        &self.first("Deployment")["spec"]["template"]
    }

    pub fn arguments(&self) -> Vec<&str> {
        items(&self.pod()["spec"]["containers"][0]["args"]).iter().map(text).collect()
    }
}
