//! Why a Machine is as it is. The words for each reason are in `wording`.

use jiff::Timestamp;
use mcm_api::{ErrorCode, OperationState};

use super::local_state::{Call, RetryKey};
use crate::{
    class::ClassProblem,
    drain::{Blocker, Override},
    kit::{Backoff, DeletionStep, ErrorKind, OperationError, Wait, WaitCode},
    model::{health::UnhealthyReason, problem::Problem, validate::Invalid},
};

/// The reason of the Event about a drain that is past its deadline or forced.
pub(super) const BUDGETS_OVERRIDDEN: &str = "BudgetsOverridden";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    Invalid(Invalid),
    Class(ClassProblem),
    /// A cluster is unreachable since then.
    Unreachable(Timestamp),
    /// A call waits for its turn. `failure` is how the last of its kind ended, for this Machine or else for its class.
    Queued {
        call: Call,
        since: Timestamp,
        failure: Option<Box<Reason>>,
    },
    Calling(Call, Timestamp),
    Backoff(RetryKey, Backoff),
    /// A create got no answer, and its VM is looked for until then.
    Settling(Timestamp),
    VmMissing,
    UnusableNodeName(String),
    StaleNode,
    /// Its Node does not parse, for this reason.
    UnreadableNode(String),
    /// Its VM belongs to the Machine of this name.
    Duplicate(String),
    /// The creation timeout passed while this held the Machine.
    NotCreated(Option<Box<Reason>>),
    /// The VM exists, and there is no target cluster.
    Created,
    Joining(Obstacle),
    Joined,
    NotJoined(Obstacle),
    /// It has not joined, and its pool keeps it from failing.
    NotJoinedYet(Option<Obstacle>, Wait),
    /// Its VM went before it joined.
    VmLost,
    Unhealthy(UnhealthyReason, Remediation),
    Recovered,
    /// A user has asked for its replacement.
    Replacing,
    GivenUp {
        unhealthy_reason: UnhealthyReason,
        vm_is_gone: bool,
    },
    /// The node's agent has until then.
    Updating(Option<Timestamp>),
    Updated,
    UpdateFailed(UpdateFailure, Remediation),
    /// The failure stands. If the Machine is preserved: until when, and what holds its drain.
    Kept(Option<(Timestamp, Option<Box<Reason>>)>),
    ForeignPhase,
    NothingToDrain,
    Hooks(Vec<Blocker>),
    Draining {
        blockers: Vec<Blocker>,
        start: Timestamp,
        deadline: Timestamp,
        overridden: Option<Override>,
    },
    Unwatchable(DeletionStep, OperationError),
    /// The provider accepted the deletion at this time.
    VmStopping(Timestamp),
    /// The provider says that there is no such VM, and the cluster shows otherwise.
    VmDenied(SignOfLife),
    /// A delete finds no VM, and a look-up does.
    DeleteMissed,
}

/// What shows that a kubelet lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SignOfLife {
    Lease,
    ReadyNode,
}

/// How an in-place update failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UpdateFailure {
    Reported(String),
    TimedOut(std::time::Duration),
}

/// What keeps a Machine in Pending.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    Node(UnhealthyReason),
    Taint(String),
    /// An interruption notice.
    Notice(String),
}

/// What will become of an unhealthy Machine.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Remediation {
    FailsAt(Timestamp),
    Never,
    /// Its pool holds it.
    Held(Wait),
}

impl Reason {
    /// Gardener aborts on Failed, so it is kept for provider errors and for what waiting will not cure.
    pub(super) fn state(&self) -> OperationState {
        let has_failed = match self {
            Self::Created | Self::Joined | Self::Recovered | Self::Updated => return OperationState::Successful,
            Self::Queued { failure: Some(failure), .. } => return failure.state(),
            Self::Invalid(_) | Self::UnusableNodeName(_) | Self::StaleNode => true,
            Self::Duplicate(_) | Self::VmLost => true,
            Self::NotCreated(_) | Self::NotJoined(_) | Self::GivenUp { .. } | Self::UpdateFailed(..) => true,
            Self::Class(problem) => !problem.waiting_helps(),
            Self::Backoff(_, Backoff { error, .. }) | Self::Unwatchable(_, error) => {
                !matches!(error.kind, ErrorKind::Passing | ErrorKind::TokenUnusable)
            }
            _ => self.blockers().iter().any(|blocker| !blocker.cause.waiting_helps()),
        };
        if has_failed { OperationState::Failed } else { OperationState::Processing }
    }

    /// The provider's code, if this is its error.
    pub(super) fn error_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Backoff(_, backoff) => backoff.error.code(),
            Self::NotCreated(why) | Self::Queued { failure: why, .. } => why.as_ref()?.error_code(),
            _ => None,
        }
    }

    /// Whether only another repair holds the Machine.
    pub(super) fn awaits_repair(&self) -> bool {
        matches!(
            self,
            Self::Unhealthy(_, Remediation::Held(hold)) | Self::UpdateFailed(_, Remediation::Held(hold)) | Self::NotJoinedYet(_, hold)
                if hold.code != WaitCode::Outage
        )
    }

    pub(super) fn blockers(&self) -> &[Blocker] {
        match self {
            Self::Draining { blockers, .. } | Self::Hooks(blockers) => blockers,
            Self::Kept(Some((_, Some(holder)))) => holder.blockers(),
            _ => &[],
        }
    }

    /// What is wrong, unless that is nothing or is told by the blockers of a drain.
    pub(super) fn problem(&self) -> Option<Problem> {
        Some(match self {
            Self::Invalid(_) => Problem::InvalidSpec,
            Self::Class(ClassProblem::Unprotected) => return None,
            Self::Class(ClassProblem::Missing) => Problem::ClassMissing,
            Self::Class(ClassProblem::SecretMissing(_)) => Problem::SecretMissing,
            Self::Class(_) => Problem::ClassUnusable,
            Self::Unreachable(_) => Problem::ClusterUnreachable,
            Self::Backoff(..) | Self::Unwatchable(..) => {
                self.error_code().map_or(Problem::ApiRequestFailed, |code| Problem::of_code(&code))
            }
            Self::Queued { failure, .. } => failure.as_ref()?.problem()?,
            Self::VmMissing | Self::VmLost => Problem::VmMissing,
            Self::VmDenied(_) | Self::DeleteMissed => Problem::VmNotConfirmedGone,
            Self::Duplicate(_) => Problem::VmShared,
            Self::UnusableNodeName(_) => Problem::ProviderFailed,
            Self::UnreadableNode(_) => Problem::NodeUnreadable,
            Self::NotCreated(why) => why.as_ref().and_then(|why| why.problem()).unwrap_or(Problem::ProviderUnavailable),
            Self::Unhealthy(_, Remediation::Held(hold)) | Self::NotJoinedYet(_, hold)
                if hold.code == WaitCode::Outage =>
            {
                Problem::PoolOutage
            }
            Self::NotJoined(_) | Self::NotJoinedYet(..) | Self::StaleNode => Problem::NodeNotJoined,
            Self::Unhealthy(..) | Self::GivenUp { .. } => Problem::NodeUnhealthy,
            Self::UpdateFailed(..) => Problem::UpdateFailed,
            _ => return None,
        })
    }

    /// The reason of the Event that tells of this, if it is worth one.
    pub(super) fn event(&self) -> Option<&'static str> {
        Some(match self {
            Self::Invalid(_) | Self::UnusableNodeName(_) | Self::ForeignPhase | Self::Duplicate(_) => "InvalidMachine",
            Self::UnreadableNode(_) => "UnreadableNode",
            Self::VmDenied(_) | Self::DeleteMissed => "VMNotConfirmedGone",
            Self::VmLost => "MachineFailed",
            Self::Class(ClassProblem::Unprotected) => return None,
            Self::Class(_) => "UnusableClass",
            Self::Backoff(_, backoff) if backoff.error.code().is_some() => "ProviderError",
            Self::Backoff(..) | Self::Unwatchable(..) => "RequestFailed",
            Self::StaleNode | Self::NotCreated(_) | Self::NotJoined(_) | Self::GivenUp { .. } => "MachineFailed",
            Self::Unhealthy(_, Remediation::FailsAt(_) | Remediation::Never) => "MachineUnhealthy",
            Self::Unhealthy(..) | Self::NotJoinedYet(..) => "RepairHeld",
            Self::UpdateFailed(..) => "InPlaceUpdateFailed",
            Self::Unreachable(_) => "ClusterUnreachable",
            Self::Draining { overridden: Some(_), .. } => BUDGETS_OVERRIDDEN,
            _ if self.blockers().iter().any(|blocker| !blocker.cause.is_routine()) => "DrainBlocked",
            _ => return None,
        })
    }
}
