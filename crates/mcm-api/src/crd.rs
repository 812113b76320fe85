//! The CustomResourceDefinitions, generated from the types.

use k8s_openapi::Resource;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::{
    GROUP, Machine, MachineClass, MachineDeployment, MachinePolicy, MachineSet, PoolCondition, Removal, VERSION,
};

/// The CustomResourceDefinitions of upstream's four kinds, and then that of MachinePolicy.
pub fn crds() -> Vec<Value> {
    let column = |name: &str, kind: &str, path: &str| json!({ "name": name, "type": kind, "jsonPath": path });
    let wide = |name: &str, path: &str| json!({ "name": name, "type": "string", "jsonPath": path, "priority": 1 });
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let desired = column("Desired", "integer", ".spec.replicas");
    let ready = column("Ready", "integer", ".status.readyReplicas");
    let scalable = json!({
        "status": {},
        "scale": {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        },
    });

    let machine_columns = json!([
        column("Status", "string", ".status.currentStatus.phase"),
        age,
        column("Node", "string", ".metadata.labels.node"),
        column("Waiting for", "string", ".status.waitingFor"),
        column("Fallback for", "string", r".metadata.annotations.machine\.sapcloud\.io/fallback-for"),
        wide("ProviderID", ".spec.providerID"),
        wide("Remedy", ".status.blockers[0].remedy"),
        wide("Class", ".spec.class.name"),
    ]);
    let class_columns = json!([column("Provider", "string", ".provider"), age]);
    let reason = column("Status", "string", r#".status.conditions[?(@.type=="Ready")].reason"#);
    let message = wide("Message", r#".status.conditions[?(@.type=="Ready")].message"#);
    let set_columns = json!([desired, column("Current", "integer", ".status.replicas"), ready, age, reason, message]);
    let deployment_columns = json!([
        ready,
        desired,
        column("Up-to-date", "integer", ".status.updatedReplicas"),
        column("Available", "integer", ".status.availableReplicas"),
        age,
        reason,
        wide("Progress", r#".status.conditions[?(@.type=="Progressing")].message"#),
        message,
    ]);
    let allowed = r#".status.conditions[?(@.type=="DisruptionAllowed")]"#;
    let policy_columns = json!([
        column("Pools", "integer", ".status.pools"),
        column("Disrupted", "integer", ".status.disrupted"),
        column("Allowed", "integer", ".status.allowed"),
        column("Status", "string", &format!("{allowed}.reason")),
        column("Next window", "string", ".status.nextWindow.from"),
        age,
        wide("Max age", ".spec.maxAge"),
        wide("Next machine", ".status.queue[0].machine"),
        wide("Message", &format!("{allowed}.message")),
    ]);
    let conditions = list::<PoolCondition>("A copy of machineSetCondition, under the name that other tools read.");
    let history = list::<Removal>("The last 50 Machines that were removed, the oldest first. It is for readers only.");
    vec![
        crd::<Machine>("mc", machine_columns, json!({ "status": {} })),
        crd::<MachineClass>("mcc", class_columns, json!({})),
        pool(crd::<MachineSet>("mcs", set_columns, scalable.clone()), "conditions", conditions),
        pool(crd::<MachineDeployment>("mcd", deployment_columns, scalable), "history", history),
        crd::<MachinePolicy>("mcp", policy_columns, json!({ "status": {} })),
    ]
}

/// Completes the status of a set or deployment with a field that its type lacks.
fn pool(mut crd: Value, field: &str, schema: Value) -> Value {
    let status = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"][field] = schema;
    // kstatus takes an object with no status for healthy.
    status["default"] = json!({ "observedGeneration": -1 });
    crd
}

fn list<T: JsonSchema>(description: &str) -> Value {
    json!({ "description": description, "items": structural::<T>(), "type": "array" })
}

fn crd<K: Resource + JsonSchema>(short_name: &str, columns: Value, subresources: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{}.{GROUP}", K::URL_PATH_SEGMENT) },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": K::KIND,
                "listKind": format!("{}List", K::KIND),
                "plural": K::URL_PATH_SEGMENT,
                "singular": K::KIND.to_lowercase(),
                "shortNames": [short_name],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "subresources": subresources,
                "schema": { "openAPIV3Schema": schema::<K>() },
            }],
        },
    })
}

fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(make_structural)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

fn schema<K: JsonSchema>() -> Value {
    let mut schema = structural::<K>();
    schema["properties"]["apiVersion"] = json!({ "type": "string", "description": crate::API_VERSION });
    schema["properties"]["kind"] = json!({ "type": "string", "description": "The kind of this object." });
    schema["properties"]["metadata"] = json!({ "type": "object" });
    schema
}

/// Leaves out defaults and nulls, so that the API server stores an object exactly as upstream's CRDs would.
fn make_structural(schema: &mut Schema) {
    // An `Option` is "this or null".
    if let Some(Value::Array(choices)) = schema.remove("anyOf")
        && let Some(Value::Object(present)) = choices.into_iter().next()
    {
        for (key, value) in present {
            schema.ensure_object().entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.insert("type".into(), types.into_iter().find(|kind| kind != "null").unwrap_or_default());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ").replace('`', "");
    }
    schema.remove("default");
    schema.remove("title");
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_files_in_crds_match_the_types() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../crds");
        assert_eq!(fs::read_dir(folder).unwrap().count(), crds().len());
        for crd in crds() {
            let file = format!("{folder}/{GROUP}_{}.yaml", crd["spec"]["names"]["plural"].as_str().unwrap());
            let stored: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
            assert!(stored == crd, "{file} is out of date: run `make crds`");
        }
    }

    #[test]
    fn every_field_has_a_description() {
        fn check(schema: &Value, path: &str) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                assert!(field["description"].is_string() || path == ".metadata", "{path} has no description");
                check(field, &path);
                check(&field["items"], &path);
            }
        }
        for crd in crds() {
            check(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "");
        }
    }

    #[test]
    fn odd_values_and_unknown_nested_fields_survive_a_round_trip() {
        let written = json!({
            "apiVersion": crate::API_VERSION,
            "kind": "Machine",
            "metadata": { "name": "m" },
            "spec": {
                "drainTimeout": "two hours",
                "healthTimeout": "10m0s",
                "nodeTemplate": { "metadata": { "unknown": "kept", "labels": { "a": "b" } } },
            },
            "status": { "currentStatus": { "phase": "FromTheFuture" } },
        });
        let machine: Machine = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(serde_json::to_value(machine).unwrap(), written);
    }
}
