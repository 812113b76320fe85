//! Checks on specs that the schema lets through.

use std::{fmt, time::Duration};

use mcm_api::{GoDuration, MachineSpec, NodeTemplate, TemplateMeta};

use crate::text::clipped;

/// A field whose value cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    /// The path of the field.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self { field: field.into(), problem: clipped(&problem.to_string(), 400) }
    }

    pub(crate) fn under(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.problem)
    }
}

pub(crate) fn require(holds: bool, field: &str, problem: impl fmt::Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, problem)) }
}

pub(crate) fn duration(field: &str, value: Option<&GoDuration>) -> Result<Option<Duration>, Invalid> {
    value.map(GoDuration::get).transpose().map_err(|error| Invalid::new(field, error))
}

/// Checks the spec of a Machine, or of a template. Field paths start at `spec`.
pub fn machine_spec(spec: &MachineSpec) -> Result<(), Invalid> {
    require(!spec.class.name.is_empty(), "spec.class.name", "must be set")?;
    require(!spec.class.kind.is_empty(), "spec.class.kind", "must be set, to MachineClass")?;
    for (field, value) in [
        ("spec.creationTimeout", &spec.creation_timeout),
        ("spec.healthTimeout", &spec.health_timeout),
        ("spec.drainTimeout", &spec.drain_timeout),
        ("spec.inPlaceUpdateTimeout", &spec.in_place_update_timeout),
        ("spec.machinePreserveTimeout", &spec.machine_preserve_timeout),
    ] {
        duration(field, value.as_ref())?;
    }
    require(spec.max_evict_retries.unwrap_or(0) >= 0, "spec.maxEvictRetries", "must not be negative")?;
    node_template(&spec.node_template).map_err(|invalid| invalid.under("spec.nodeTemplate"))
}

/// Finds what the API server would refuse on a Node, before a VM is paid for.
pub(crate) fn node_template(template: &NodeTemplate) -> Result<(), Invalid> {
    template_meta(&template.metadata)?;
    for (index, taint) in template.spec.taints.iter().enumerate() {
        let check = |holds: bool, name: &str, problem: &str| match holds {
            true => Ok(()),
            false => Err(Invalid::new(format!("spec.taints[{index}].{name}"), problem)),
        };
        check(is_key(&taint.key), "key", "must have the syntax of a label key")?;
        check(is_label_value(&taint.value), "value", "must have the syntax of a label value")?;
        let known = matches!(&*taint.effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute");
        check(known, "effect", "must be NoSchedule, PreferNoSchedule or NoExecute")?;
    }
    Ok(())
}

pub(crate) fn template_meta(meta: &TemplateMeta) -> Result<(), Invalid> {
    for (key, value) in &meta.labels {
        require(is_key(key), "metadata.labels", format_args!("{key:?} is not a valid key"))?;
        require(is_label_value(value), "metadata.labels", format_args!("{value:?} is not a valid value for {key}"))?;
    }
    meta.annotations.keys().try_for_each(|key| {
        require(is_key(&key.to_lowercase()), "metadata.annotations", format_args!("{key:?} is not a valid key"))
    })
}

/// Whether Kubernetes takes the text as a label's value.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether Kubernetes takes the text as the name of a Node, or of most other kinds.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, |c| matches!(c, 'a'..='z' | '0'..='9'), "-"))
}

fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

fn is_word(text: &str, letter: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(letter) && text.ends_with(letter) && text.chars().all(|c| letter(c) || inside.contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{machine, with};

    #[test]
    fn an_invalid_spec_names_its_field() {
        let taint = |key: &str, effect: &str| json!({ "nodeTemplate": { "spec": { "taints": [{ "key": key, "effect": effect }] } } });
        for (spec, field) in [
            (json!({}), None),
            (taint("example.com/pool", "NoExecute"), None),
            (json!({ "class": { "name": "" } }), Some("spec.class.name")),
            (json!({ "drainTimeout": "two hours" }), Some("spec.drainTimeout")),
            (json!({ "healthTimeout": "-1m" }), Some("spec.healthTimeout")),
            (json!({ "maxEvictRetries": -1 }), Some("spec.maxEvictRetries")),
            (taint("a/b/c", "NoSchedule"), Some("spec.nodeTemplate.spec.taints[0].key")),
            (taint("pool", "Never"), Some("spec.nodeTemplate.spec.taints[0].effect")),
            (
                json!({ "nodeTemplate": { "metadata": { "labels": { "a": "b c" } } } }),
                Some("spec.nodeTemplate.metadata.labels"),
            ),
        ] {
            let found = machine_spec(&with(&machine(), json!({ "spec": spec })).spec).err();
            assert_eq!(found.map(|invalid| invalid.field).as_deref(), field, "{spec}");
        }
    }
}
