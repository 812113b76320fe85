//! The answers to single requests.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{Cluster, Kind, Object, Request, Verb, items, text};

/// A status code and a body.
pub(crate) type Answer = (u16, String);

pub(crate) fn failure(code: u16, reason: &str, message: &str) -> Answer {
    (code, status(code, reason, message).to_string())
}

pub(super) fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message })
}

impl Cluster {
    pub fn answer(&mut self, request: &Request) -> Answer {
        let stored = self.get(request.kind, &request.name).cloned();
        match (request.verb, stored) {
            (Verb::List | Verb::Watch, _) => self.answer_list(request, self.log.len()),
            (Verb::Create, _) => self.answer_create(request),
            (_, None) => failure(404, "NotFound", &format!("{:?} not found", request.name)),
            (Verb::Get, Some(stored)) => (200, stored.to_string()),
            (Verb::Patch, Some(stored)) => self.answer_patch(request, stored),
            (Verb::Evict, Some(pod)) => self.answer_eviction(request, &pod),
            (Verb::Delete, Some(stored)) => self.answer_delete(request, &stored),
        }
    }

    /// The list as it was when the log had this length.
    pub fn answer_list(&self, request: &Request, length: usize) -> Answer {
        let mut body = format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":["#, self.version(length));
        for (index, object) in
            self.as_of(request.kind, length).iter().filter(|object| request.covers(object)).enumerate()
        {
            let _ = write!(body, "{}{}", if index > 0 { "," } else { "" }, **object);
        }
        (200, body + "]}")
    }

    fn answer_create(&mut self, request: &Request) -> Answer {
        let mut object = request.body.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
            if let Some(Value::Object(plain)) = fields.remove("stringData") {
                let encoded = |value| json!(k8s_openapi::ByteString(text(value).into()));
                fields.insert("data".into(), plain.iter().map(|(key, value)| (key, encoded(value))).collect());
            }
        }
        if let Some(namespace) = &request.namespace {
            object["metadata"]["namespace"] = json!(namespace);
        }
        if request.kind == Kind::Pod {
            object["status"]["phase"] = json!("Pending");
        }
        match self.create(request.kind, &request.name, object) {
            Some(created) => (201, created.to_string()),
            None => failure(409, "AlreadyExists", &format!("{:?} already exists", request.name)),
        }
    }

    fn answer_patch(&mut self, request: &Request, old: Object) -> Answer {
        let mut patch = request.body.clone();
        let differs = |field| patch["metadata"].get(field).is_some_and(|wanted| *wanted != old["metadata"][field]);
        if differs("resourceVersion") {
            return failure(409, "Conflict", "the object has been modified");
        } else if differs("uid") {
            return failure(422, "Invalid", "metadata.uid: field is immutable");
        }
        if request.is_strategic && patch["status"]["conditions"].is_array() {
            patch["status"]["conditions"] =
                merged_by_type(&old["status"]["conditions"], &patch["status"]["conditions"]);
        }
        if let Some(fields) = patch.as_object_mut() {
            fields.retain(|field, _| (field == "status") == request.is_status);
        }
        if old.is_deleting() && items(&patch["metadata"]["finalizers"]).iter().any(|it| !old.finalizers().contains(it))
        {
            return failure(422, "Invalid", "no new finalizers can be added if the object is being deleted");
        }
        let mut new = old.json();
        json_patch::merge(&mut new, &patch);
        (200, self.replace(request.kind, old, new).to_string())
    }

    pub(super) fn answer_delete(&mut self, request: &Request, stored: &Object) -> Answer {
        let options = request.delete_options();
        let wanted = options["preconditions"].as_object().into_iter().flatten();
        if wanted.filter(|(_, value)| !value.is_null()).any(|(field, value)| stored["metadata"][field] != *value) {
            return failure(409, "Conflict", "a precondition failed");
        }
        let left = self.delete(request.kind, &request.name, options["gracePeriodSeconds"].as_u64());
        (200, left.as_ref().unwrap_or(stored).to_string())
    }
}

fn merged_by_type(old: &Value, patches: &Value) -> Value {
    let mut conditions = items(old).to_vec();
    for patch in items(patches) {
        let index = conditions.iter().position(|condition| condition["type"] == patch["type"]).unwrap_or_else(|| {
            conditions.push(json!({}));
            conditions.len() - 1
        });
        json_patch::merge(&mut conditions[index], patch);
    }
    conditions.into()
}
