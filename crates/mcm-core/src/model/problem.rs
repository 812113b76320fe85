//! What can be wrong with a Machine apart from its drain, and what cures it.

use mcm_api::{BlockerStatus, ErrorCode, Machine};

use crate::text::clipped;

/// Declares each problem once. Its name is its `reason` in `status.blockers`.
macro_rules! problems {
    ($($name:ident { waiting_helps: $helps:literal, remedy: $remedy:literal $(,)? },)*) => {
        /// What holds a Machine, other than the blockers of a drain. Each is documented by its remedy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Problem {
            $(#[doc = $remedy] $name,)*
        }

        impl Problem {
            const ALL: &[Self] = &[$(Self::$name),*];

            /// Its name, whether it can clear with nobody stepping in, and what would clear it.
            fn facts(self) -> (&'static str, bool, &'static str) {
                match self {
                    $(Self::$name => (stringify!($name), $helps, $remedy),)*
                }
            }
        }
    };
}

problems! {
    NoCapacity {
        waiting_helps: true,
        remedy: "Raise the cloud's quota, or move the pool to a class with another size or zone.",
    },
    CredentialsRefused { waiting_helps: false, remedy: "Renew the credentials in the class's Secret." },
    PermissionDenied {
        waiting_helps: false,
        remedy: "Grant the missing right to the credentials in the class's Secret.",
    },
    ClassRejected {
        waiting_helps: false,
        remedy: "Correct the class's providerSpec, or create what it names in the cloud.",
    },
    NameInUse {
        waiting_helps: false,
        remedy: "Find what else has the Machine's name in the cloud, and delete it if it is left over.",
    },
    ProviderUnavailable { waiting_helps: true, remedy: "Wait. If it lasts, check the provider and the cloud's status." },
    ProviderFailed { waiting_helps: true, remedy: "Wait. If it lasts, read the provider's log." },
    ClassMissing { waiting_helps: true, remedy: "Create the MachineClass, or correct its name in the template." },
    SecretMissing { waiting_helps: true, remedy: "Create the Secret, or correct its name in the MachineClass." },
    ClassUnusable { waiting_helps: false, remedy: "Correct the MachineClass or its Secret, or use another class." },
    InvalidSpec { waiting_helps: false, remedy: "Correct the field that the message names." },
    ClusterUnreachable {
        waiting_helps: true,
        remedy: "Check the API server, the network and the controller's credentials. No restart is needed.",
    },
    ApiRequestFailed {
        waiting_helps: true,
        remedy: "Wait. If it lasts, check the controller's role and the admission webhooks.",
    },
    VmMissing {
        waiting_helps: false,
        remedy: "Check the class's credentials and region. If the VM is gone, delete the Machine.",
    },
    VmNotConfirmedGone {
        waiting_helps: true,
        remedy: "Check the class's credentials and region. If you have seen that the VM is gone, annotate the Machine \
                 machine.sapcloud.io/vm-confirmed-gone=true.",
    },
    VmShared { waiting_helps: false, remedy: "Delete this Machine, which leaves the VM alone." },
    NodeNotJoined {
        waiting_helps: false,
        remedy: "Read the VM's boot log, and check its way to the API server and its Node's taints.",
    },
    NodeUnhealthy {
        waiting_helps: true,
        remedy: "Check the Node's conditions and its kubelet, or delete the Machine to replace it now.",
    },
    NodeUnreadable { waiting_helps: false, remedy: "Correct the Node's field that the message names, and report the error." },
    PoolOutage {
        waiting_helps: true,
        remedy: "Look for a shared cause: the network, the zone or a DaemonSet. Deleting a Machine replaces it now.",
    },
    UpdateFailed { waiting_helps: false, remedy: "Check the update agent on the Node, or delete the Machine." },
}

impl Problem {
    /// The problem that this error of a provider shows.
    pub fn of_code(code: &ErrorCode) -> Self {
        use ErrorCode::*;
        match code {
            ResourceExhausted => Self::NoCapacity,
            Unauthenticated => Self::CredentialsRefused,
            PermissionDenied => Self::PermissionDenied,
            InvalidArgument | NotFound | FailedPrecondition => Self::ClassRejected,
            AlreadyExists | OutOfRange => Self::NameInUse,
            Unavailable | DeadlineExceeded | Canceled | Aborted => Self::ProviderUnavailable,
            _ => Self::ProviderFailed,
        }
    }

    /// The problem that a blocker stands for. That of a drain stands for none.
    pub fn of_blocker(blocker: &BlockerStatus) -> Option<Self> {
        Self::of_reason(&blocker.reason)
    }

    pub(crate) fn of_reason(reason: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|problem| problem.reason() == reason)
    }

    pub(crate) fn reason(self) -> &'static str {
        self.facts().0
    }

    pub(crate) fn waiting_helps(self) -> bool {
        self.facts().1
    }

    pub(crate) fn remedy(self) -> &'static str {
        self.facts().2
    }

    /// Its entry for `status.blockers`, without a time.
    pub(crate) fn blocker(self, message: &str) -> BlockerStatus {
        let (reason, waiting_helps, remedy) = self.facts();
        let message = clipped(message, 400);
        BlockerStatus { reason: reason.into(), message, waiting_helps, remedy: remedy.into(), ..Default::default() }
    }
}

/// What a Machine waits for whose provider answered with this code, in a few words.
pub fn waiting_for(code: &ErrorCode) -> &'static str {
    match Problem::of_code(code) {
        Problem::NoCapacity => "the cloud: no capacity",
        Problem::CredentialsRefused => "the cloud: credentials refused",
        Problem::PermissionDenied => "the cloud: credentials lack a permission",
        Problem::ClassRejected => "the cloud: class rejected",
        Problem::NameInUse => "the cloud: name in use",
        Problem::ProviderUnavailable => "the provider: unavailable",
        _ => "the provider: internal error",
    }
}

/// The Machine's first blocker, unless that is only a pod which takes its time or its turn. Upstream's CRD prunes blockers,
/// and a provider's error is then known by its code.
pub fn first_blocker(machine: &Machine) -> Option<BlockerStatus> {
    let operation = &machine.status.last_operation;
    let by_code = || {
        let code = Some(ErrorCode::from(operation.error_code.clone())).filter(|code| *code != ErrorCode::Unset)?;
        Some(Problem::of_code(&code).blocker(&operation.description))
    };
    machine
        .status
        .blockers
        .iter()
        .find(|it| !["PodStopping", "DrainOrder", "Surging"].contains(&it.reason.as_str()))
        .cloned()
        .or_else(by_code)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{machine, with};

    #[test]
    fn each_problem_is_read_back_from_its_blocker_and_is_in_the_runbook() {
        let runbook = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/runbook.md")).unwrap();
        for problem in Problem::ALL {
            let blocker = problem.blocker("");
            assert_eq!(Problem::of_blocker(&blocker), Some(*problem));
            assert!(runbook.contains(&format!("`{}`", blocker.reason)), "{problem:?}");
        }
    }

    #[test]
    fn a_pruned_blocker_is_known_by_the_error_code() {
        for (status, want) in [
            (json!({}), None),
            (json!({ "blockers": [{ "reason": "PodStopping" }] }), None),
            (json!({ "blockers": [{ "reason": "Hook" }], "lastOperation": { "errorCode": "Internal" } }), Some("Hook")),
            (json!({ "lastOperation": { "errorCode": "ResourceExhausted" } }), Some("NoCapacity")),
            (json!({ "lastOperation": { "errorCode": "FromTheFuture" } }), Some("ProviderFailed")),
        ] {
            let blocker = first_blocker(&with(&machine(), json!({ "status": status })));
            assert_eq!(blocker.as_ref().map(|it| &*it.reason), want, "{status}");
        }
    }
}
