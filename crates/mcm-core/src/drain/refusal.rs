//! What the API server means when it refuses a request about a pod.

use kube_core::Status;

use super::blocker::Cause;
use crate::text::clipped;

/// A refused eviction, deletion or read.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// Budgets hold the pod. The server's words are for when ours cannot explain it.
    Budget(Cause),
    /// The pod's namespace is being deleted, so it takes no evictions. A plain delete works.
    NamespaceTerminating,
    /// The pod may be gone or replaced. Only reading it again tells.
    Outdated,
    /// The server is busy. A change to the pod is no reason to ask again sooner.
    Throttled,
    /// Anything else.
    Other(Cause),
}

impl Refusal {
    /// Classifies the server's answer.
    pub fn of(status: &Status) -> Self {
        let causes = || status.details.iter().flat_map(|details| &details.causes);
        let has_cause = |reason| causes().any(|cause| cause.reason == reason);
        let says = |fragment| status.message.contains(fragment);
        let message = clipped(&status.message, 300);
        match status.code {
            // A webhook picks its own code and causes, so it is ruled out first.
            code if says("admission webhook") && says("denied the request") || says("ValidatingAdmissionPolicy") => {
                Self::Other(Cause::Webhook { message, lasting: code != 429 && code < 500 })
            }
            _ if has_cause("DisruptionBudget") => Self::Budget(Cause::RequestFailed(message)),
            500 if says("more than one PodDisruptionBudget") => Self::Budget(Cause::RequestFailed(message)),
            403 if has_cause("NamespaceTerminating") => Self::NamespaceTerminating,
            403 if says("DisruptedPods map too big") || says("disruptions allowed is negative") => {
                Self::Other(Cause::RequestFailed(message))
            }
            403 => Self::Other(Cause::Forbidden(without_object(&message).into())),
            404 | 409 => Self::Outdated,
            429 => Self::Throttled,
            _ => Self::Other(Cause::RequestFailed(message)),
        }
    }

    /// The request got no answer.
    pub fn unanswered(error: &str) -> Self {
        Self::Other(Cause::RequestFailed(clipped(error, 300)))
    }

    /// The outcome as one word, for metrics.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Budget(_) => "budget",
            Self::NamespaceTerminating => "namespace_terminating",
            Self::Outdated => "outdated",
            Self::Throttled => "throttled",
            Self::Other(Cause::Forbidden(_)) => "forbidden",
            Self::Other(Cause::Webhook { .. }) => "webhook",
            Self::Other(_) => "error",
        }
    }

    /// What to report. Our own words avoid those that Gardener takes for a cloud's errors.
    pub fn cause(&self) -> Cause {
        match self {
            Self::Budget(cause) | Self::Other(cause) => cause.clone(),
            Self::NamespaceTerminating => Cause::RequestFailed("the namespace is being deleted".into()),
            Self::Outdated => Cause::RequestFailed("the pod or its budget changed meanwhile".into()),
            Self::Throttled => Cause::RequestFailed("the API server is busy".into()),
        }
    }
}

/// Drops `pods "NAME" is forbidden: `, so that one missing permission is one blocker for all pods.
fn without_object(message: &str) -> &str {
    message.split_once(" is forbidden: ").map_or(message, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    #[test]
    fn each_answer_of_the_eviction_api_is_understood() {
        let denied = r#"admission webhook "guard" denied the request: no"#;
        for (code, cause, message, outcome, waiting_helps) in [
            (
                429,
                "DisruptionBudget",
                "Cannot evict pod as it would violate the pod's disruption budget.",
                "budget",
                true,
            ),
            (429, "", "Too many requests, please try again later.", "throttled", true),
            (500, "", "This pod has more than one PodDisruptionBudget, which is not supported.", "budget", true),
            (403, "", "DisruptedPods map too big - too many evictions not confirmed", "error", true),
            (403, "DisruptionBudget", "pdb disruptions allowed is negative", "budget", true),
            (403, "NamespaceTerminating", "because it is being terminated", "namespace_terminating", true),
            (403, "", r#"pods "p" is forbidden: User "u" cannot create resource "pods/eviction""#, "forbidden", false),
            (404, "", r#"pods "p" not found"#, "outdated", true),
            (409, "", "the UID in the precondition does not match", "outdated", true),
            (504, "", "couldn't update PDB due to conflicts", "error", true),
            (403, "", denied, "webhook", false),
            (404, "", denied, "webhook", false),
            (429, "DisruptionBudget", denied, "webhook", true),
            (500, "", r#"failed calling webhook "guard": connection refused"#, "error", true),
        ] {
            let status = json!({ "code": code, "message": message, "details": { "causes": [{ "reason": cause }] } });
            let refusal = Refusal::of(&parse(status));
            assert_eq!((refusal.outcome(), refusal.cause().waiting_helps()), (outcome, waiting_helps), "{message}");
        }
    }
}
