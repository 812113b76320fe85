//! Why a Machine is as it is. The words for each reason are in `wording`.

use jiff::Timestamp;
use mcm_api::{ErrorCode, OperationState};

use super::{Call, RetryKey, Setback, Trouble, TroubleKind};
use crate::{
    class::ClassProblem,
    drain::{Blocker, Override},
    validate::Invalid,
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reason {
    Invalid(Invalid),
    Class(ClassProblem),
    /// A cluster is out of sight since then.
    Blind(Timestamp),
    Calling(Call, Timestamp),
    Setback(RetryKey, Setback),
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
    NotJoinedYet(Option<Obstacle>, Outlook),
    /// Its VM went before it joined.
    VmLost,
    Unhealthy(Symptom, Outlook),
    Recovered,
    GivenUp {
        symptom: Symptom,
        vm_is_gone: bool,
    },
    /// The node's agent has until then.
    Updating(Option<Timestamp>),
    Updated,
    UpdateFailed(UpdateFailure, Outlook),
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
    Unwatchable(Stage, Trouble),
    /// The provider accepted the deletion at this time.
    VmStopping(Timestamp),
    /// The provider says that there is no such VM, and the cluster shows otherwise.
    VmDenied(SignOfLife),
    /// A delete finds no VM, and a look-up does.
    DeleteMissed,
}

/// What shows that a kubelet lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SignOfLife {
    Lease,
    ReadyNode,
}

/// What is wrong with a Machine's Node.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Symptom {
    Missing,
    /// The Node of that name is another VM's.
    Foreign,
    /// It has no conditions.
    Silent,
    Conditions(Vec<String>),
    /// It is being deleted.
    Deleted,
    UpdateFailed,
}

/// How an in-place update failed.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum UpdateFailure {
    Reported(String),
    TimedOut(std::time::Duration),
}

/// What keeps a Machine in Pending.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Obstacle {
    Node(Symptom),
    Taint(String),
}

/// What will become of an unhealthy Machine.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outlook {
    FailsAt(Timestamp),
    Never,
    Outage {
        since: Timestamp,
        until: Timestamp,
    },
    /// Its turn comes after this Machine's.
    Behind(String),
    /// Its turn comes once its set has made up for an earlier loss.
    BehindReplacement,
}

/// The step at which upstream would take a deletion over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Start,
    Drain,
    Vm,
    Node,
}

impl Reason {
    /// Gardener aborts on Failed, so it is kept for provider errors and for what waiting will not cure.
    pub(super) fn state(&self) -> OperationState {
        let has_failed = match self {
            Self::Created | Self::Joined | Self::Recovered | Self::Updated => return OperationState::Successful,
            Self::Invalid(_) | Self::UnusableNodeName(_) | Self::StaleNode => true,
            Self::Duplicate(_) | Self::VmLost => true,
            Self::NotCreated(_) | Self::NotJoined(_) | Self::GivenUp { .. } | Self::UpdateFailed(..) => true,
            Self::Class(problem) => !problem.waiting_helps(),
            Self::Setback(_, Setback { trouble, .. }) | Self::Unwatchable(_, trouble) => {
                !matches!(trouble.kind, TroubleKind::Passing | TroubleKind::TokenUnusable)
            }
            _ => self.blockers().iter().any(|blocker| !blocker.cause.waiting_helps()),
        };
        if has_failed { OperationState::Failed } else { OperationState::Processing }
    }

    /// The provider's code, if this is its error.
    pub(super) fn error_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Setback(_, setback) => setback.trouble.code(),
            Self::NotCreated(why) => why.as_ref()?.error_code(),
            _ => None,
        }
    }

    pub(super) fn blockers(&self) -> &[Blocker] {
        match self {
            Self::Draining { blockers, .. } | Self::Hooks(blockers) => blockers,
            Self::Kept(Some((_, Some(holder)))) => holder.blockers(),
            _ => &[],
        }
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
            Self::Setback(_, setback) if setback.trouble.code().is_some() => "ProviderError",
            Self::Setback(..) | Self::Unwatchable(..) => "RequestFailed",
            Self::StaleNode | Self::NotCreated(_) | Self::NotJoined(_) | Self::GivenUp { .. } => "MachineFailed",
            Self::Unhealthy(_, Outlook::FailsAt(_) | Outlook::Never) => "MachineUnhealthy",
            Self::Unhealthy(..) | Self::NotJoinedYet(..) => "RepairHeld",
            Self::UpdateFailed(..) => "InPlaceUpdateFailed",
            Self::Blind(_) => "ClusterUnreachable",
            Self::Draining { overridden: Some(_), .. } => "BudgetsOverridden",
            _ if self.blockers().iter().any(|blocker| !blocker.cause.is_routine()) => "DrainBlocked",
            _ => return None,
        })
    }
}

impl Trouble {
    /// The code under which a provider's failure is shown.
    pub fn code(&self) -> Option<ErrorCode> {
        match &self.kind {
            TroubleKind::Provider(code) => Some(code.clone()),
            TroubleKind::NoAnswer => Some(ErrorCode::Unavailable),
            TroubleKind::Refused | TroubleKind::Passing | TroubleKind::TokenUnusable => None,
        }
    }
}
