//! How a request to an API server fails.

use std::time::Duration;

use kube::core::Status;
use mcm_core::{
    kit::{ErrorKind, OperationError},
    text::clipped,
};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The server answered with a failure.
    #[error("{} (HTTP {})", .0.message, .0.code)]
    Status(Box<Status>),
    /// No answer came, or none that can be read. A write may have taken effect.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
    /// The request was not sent.
    #[error("{0}")]
    NotSent(String),
}

impl Error {
    /// A failure that is not a `Status` comes from a proxy or from the server's overload protection. Its code must not
    /// be taken for the server's word on the object.
    pub(super) fn from_response(code: u16, retry_after: Option<u32>, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| status.code == code);
        let text = || clipped(&String::from_utf8_lossy(body), 200);
        let mut status = match (status, code) {
            (Some(status), _) => status,
            (None, 429) => Status { code, message: "the API server is busy".into(), ..Status::default() },
            (None, _) => return Self::NoAnswer(format!("HTTP {code}: {}", text())),
        };
        if let Some(seconds) = retry_after {
            let details = serde_json::from_str("{}").ok();
            status.details = status
                .details
                .or(details)
                .map(|it| kube::core::response::StatusDetails { retry_after_seconds: seconds, ..it });
        }
        Self::Status(Box::new(status))
    }

    pub(super) fn no_answer(error: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::NoAnswer(root.to_string())
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            Self::NoAnswer(_) | Self::NotSent(_) => None,
        }
    }

    /// The server's own word on the object. A webhook may use any code for anything.
    fn own_status(&self) -> Option<&Status> {
        let Self::Status(status) = self else { return None };
        // No name can supply these words, as none has a space.
        Some(&**status).filter(|status| !status.message.starts_with("admission webhook \""))
    }

    /// Whether the server says that the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.own_status().is_some_and(|status| status.code == 404 && status.reason == "NotFound")
    }

    /// Of a list or a watch: whether the server has no such kind. It may say so without a `Status`.
    pub fn is_unknown_kind(&self) -> bool {
        self.is_not_found() || matches!(self, Self::NoAnswer(text) if text.starts_with("HTTP 404: 404 page not found"))
    }

    /// Whether the object is not as the request assumed, so that reading it again is the cure.
    pub fn is_outdated(&self) -> bool {
        self.is_not_found() || self.own_status().is_some_and(|status| status.code == 409)
    }

    /// Whether the server has not come as far as the version that was asked for.
    pub fn is_version_too_large(&self) -> bool {
        let mut causes = self.own_status().into_iter().flat_map(|it| &it.details).flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
    }

    /// Whether the same request will fail again.
    pub fn is_lasting(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 405 | 413 | 415 | 422))
    }

    /// How long the server asks us to wait.
    pub fn retry_after(&self) -> Duration {
        let Self::Status(status) = self else { return Duration::ZERO };
        Duration::from_secs(status.details.as_ref().map_or(0, |details| details.retry_after_seconds.min(300)).into())
    }

    pub fn to_operation_error(&self) -> OperationError {
        let kind = if self.is_lasting() { ErrorKind::Refused } else { ErrorKind::Passing };
        OperationError { message: clipped(&self.to_string(), 400), kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_404_means_that_an_object_is_gone() {
        let own = br#"{"kind":"Status","code":404,"reason":"NotFound","message":"nodes \"n\" not found"}"#;
        assert!(Error::from_response(404, None, own).is_not_found());
        for body in [&b"404 page not found"[..], b"{}", b""] {
            assert!(!Error::from_response(404, None, body).is_outdated());
        }
    }

    #[test]
    fn a_webhook_is_told_by_its_opening_words_and_not_by_a_name() {
        for (code, reason, message, is_outdated) in [
            (404, "NotFound", r#"nodes "webhook-1" not found"#, true),
            (409, "Conflict", r#"Operation cannot be fulfilled on nodes "webhook-1""#, true),
            (404, "NotFound", r#"admission webhook "guard" denied the request: no such team"#, false),
            (409, "Conflict", r#"admission webhook "guard" denied the request: frozen"#, false),
        ] {
            let body = serde_json::json!({ "code": code, "reason": reason, "message": message }).to_string();
            assert_eq!(Error::from_response(code, None, body.as_bytes()).is_outdated(), is_outdated, "{message}");
        }
    }

    #[test]
    fn a_plain_429_keeps_its_delay() {
        let error = Error::from_response(429, Some(7), b"Too many requests, please try again later.");
        assert_eq!((error.code(), error.retry_after()), (Some(429), Duration::from_secs(7)));
    }
}
