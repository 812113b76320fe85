//! An HTTP request, as the API server understands it.

use std::{collections::BTreeMap, fmt};

use http::{Method, request::Parts};
use serde_json::Value;

use super::{Kind, Object, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Evict,
    Patch,
    Delete,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub verb: Verb,
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    pub is_status: bool,
    pub is_strategic: bool,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    pub fn parse(head: &Parts, body: &[u8]) -> Self {
        let prefix = if head.uri.path().starts_with("/apis/") { 4 } else { 3 };
        let path: Vec<_> = head.uri.path().split('/').skip(prefix).collect();
        let (namespace, path) = match &path[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).to_owned()), rest),
            path => (None, path),
        };
        let part = |index: usize| path.get(index).copied().unwrap_or_default();
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let verb = match head.method {
            Method::POST if part(2) == "eviction" => Verb::Evict,
            Method::POST => Verb::Create,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if query.contains_key("watch") => Verb::Watch,
            _ if part(1).is_empty() => Verb::List,
            _ => Verb::Get,
        };
        let media_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
        Self {
            verb,
            kind: Kind::of(part(0)),
            namespace,
            name: if verb == Verb::Create { text(&body["metadata"]["name"]) } else { part(1) }.to_owned(),
            is_status: part(2) == "status",
            is_strategic: media_type.is_some_and(|it| it.contains("strategic")),
            query,
            body,
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && self.kind != Kind::AccessReview
    }

    /// The options of a delete or an eviction.
    pub fn delete_options(&self) -> &Value {
        if self.verb == Verb::Evict { &self.body["deleteOptions"] } else { &self.body }
    }

    /// Whether the object is in the request's namespace, and matches its selectors. They compare only for equality.
    pub fn covers(&self, object: &Object) -> bool {
        let terms = |selector| {
            self.query.get(selector).into_iter().flat_map(|it| it.split(',')).filter_map(|term| term.split_once('='))
        };
        self.namespace.as_ref().is_none_or(|namespace| object["metadata"]["namespace"] == **namespace)
            && terms("labelSelector").all(|(key, value)| object.label(key) == Some(value))
            && terms("fieldSelector").all(|(path, value)| path.split('.').fold(&**object, |it, key| &it[key]) == value)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} {}", self.verb, self.kind, self.name)?;
        match self.verb {
            Verb::Patch if self.is_status => write!(f, " status {}", self.body["status"]),
            Verb::Patch | Verb::Delete => write!(f, " {}", self.body),
            _ => Ok(()),
        }
    }
}
