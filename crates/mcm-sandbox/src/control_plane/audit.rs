//! The API server's record of who asked for what.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::error::IoContext;

pub(super) const LOG_FILE: &str = "audit.log";

/// The user of the sandbox itself and of Kubernetes' own controllers, whose requests are not logged.
pub(super) const ADMIN: &str = "admin";

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            { "level": "None", "users": [ADMIN, "system:apiserver"] },
            { "level": "Request", "verbs": ["delete"], "resources": [{ "resources": ["pods"] }] },
            { "level": "Request", "verbs": ["create"], "resources": [{ "resources": ["pods/eviction"] }] },
            { "level": "Metadata" },
        ],
    })
}

/// One request to the API server.
#[derive(Clone, Debug)]
pub struct AuditEvent {
    /// When the request arrived.
    pub at: Timestamp,
    /// The verb as RBAC knows it, such as `list` or `patch`.
    pub verb: String,
    /// The path and the query.
    pub uri: String,
    /// What the request was about. Empty for a path such as `/version`.
    pub object: ObjectRef,
    /// The status code of the answer.
    pub code: u16,
    /// The request's body. Only deletes and evictions of pods have one; it is null otherwise.
    pub body: Value,
}

/// The subject of a request. Parts that do not apply are empty.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectRef {
    /// The API group.
    pub api_group: String,
    /// The plural name, such as `pods`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl AuditEvent {
    /// The resource as a role names it: `pods`, or `pods/eviction`.
    pub fn resource(&self) -> String {
        match &self.object {
            ObjectRef { resource, subresource, .. } if subresource.is_empty() => resource.clone(),
            ObjectRef { resource, subresource, .. } => format!("{resource}/{subresource}"),
        }
    }

    /// Whether this is `verb` on that [`resource`](Self::resource).
    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource() == resource
    }

    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    /// Whether it removes a pod with no grace period, that is, without waiting for its kubelet.
    pub fn is_force_deletion(&self) -> bool {
        let options = self.body.get("deleteOptions").unwrap_or(&self.body);
        let no_grace =
            options["gracePeriodSeconds"] == 0 || self.uri.split(['?', '&']).any(|part| part == "gracePeriodSeconds=0");
        no_grace && (self.is("delete", "pods") || self.is("create", "pods/eviction"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    request_received_timestamp: Timestamp,
    #[serde(default)]
    object_ref: ObjectRef,
    response_status: ResponseStatus,
    #[serde(default)]
    request_object: Value,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: u16,
}

pub(super) fn read(path: &Path, user: &str) -> Result<Vec<AuditEvent>> {
    parse(&String::from_utf8_lossy(&fs::read(path).trying_to("read the audit log")?), user)
}

fn parse(log: &str, user: &str) -> Result<Vec<AuditEvent>> {
    // The log is shared and can be large, so only this user's lines are parsed. The last may be half written.
    let marker = format!(r#""user":{{"username":"{user}""#);
    let mut events = Vec::new();
    for text in log.split_inclusive('\n').filter(|text| text.ends_with('\n') && text.contains(&marker)) {
        let line: Line = serde_json::from_str(text)?;
        // A watch is logged when it starts, and again when it ends.
        if line.verb == "watch" && line.stage != "ResponseStarted" {
            continue;
        }
        events.push(AuditEvent {
            at: line.request_received_timestamp,
            verb: line.verb,
            uri: line.request_uri,
            object: line.object_ref,
            code: line.response_status.code,
            body: line.request_object,
        });
    }
    events.sort_by_key(|event| event.at);
    Ok(events)
}
