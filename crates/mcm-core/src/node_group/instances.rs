//! The instances that a node group lists.

use mcm_api::{ErrorCode, Machine, Metadata};

use super::{
    group::NodeGroup,
    member::{Link, Member, State, instance_id},
};
use crate::{
    model::{
        creation::{is_joining, is_out_of_capacity},
        problem::Problem,
    },
    text::clipped,
};

/// A Machine, as the autoscaler sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// The provider ID of its Node, which may be spelt otherwise than the Machine's. With no Node, an ID of our own.
    pub id: String,
    /// How it stands.
    pub state: InstanceState,
    /// Why it has no VM, if the autoscaler is to give it up.
    pub error: Option<CreateError>,
}

/// How an [`Instance`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstanceState {
    /// It has yet to run.
    Creating,
    /// It runs, or has run.
    Running,
    /// It is going.
    Deleting,
}

/// A failed create that is not worth waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CreateError {
    /// The provider's code.
    pub code: ErrorCode,
    /// The Machine's description.
    pub message: String,
}

impl CreateError {
    pub(super) fn of(machine: &Machine) -> Option<Self> {
        let operation = &machine.status.last_operation;
        let code = ErrorCode::from(operation.error_code.clone());
        let is_lasting = machine.provider_id().is_none() && !Problem::of_code(&code).waiting_helps();
        (is_lasting || is_out_of_capacity(machine))
            .then(|| Self { code, message: clipped(&operation.description, 400) })
    }
}

impl NodeGroup<'_> {
    /// Its instances. A successor that has no Node is left out, as the autoscaler would lower the replicas for it.
    pub fn instances(&self) -> Vec<Instance> {
        let present = self.members.iter().filter(|member| member.state != State::Waiting);
        let mut instances: Vec<_> = present.filter_map(|member| self.instance(member)).collect();

        let mut waiting: Vec<_> = self.waiting().map(|member| (member, CreateError::of(member.machine))).collect();
        waiting.sort_by_key(|(member, error)| (error.is_some(), member.machine.created_at(), member.machine.name()));
        let mut given_up = 0;
        for (member, error) in waiting.into_iter().take(self.open) {
            let error = error.filter(|_| self.can_give_up(member.machine, given_up));
            given_up += usize::from(error.is_some());
            instances.extend(self.instance(member).map(|instance| Instance { error, ..instance }));
        }

        // The autoscaler scales no group at all while it fails to lower one that lists too few.
        let placeholders = (0..self.missing().saturating_sub(self.spare - given_up)).map(|number| Instance {
            id: instance_id(self.deployment.name(), &format!("~{number}")),
            state: InstanceState::Creating,
            error: None,
        });
        instances.extend(placeholders);
        instances
    }

    /// A Node without a provider ID matches no instance, so its Machine would look as if it had never joined.
    fn instance(&self, Member { machine, link, state }: &Member) -> Option<Instance> {
        let id = match link {
            Link::Own(node) => Some(node.spec.provider_id.clone()).filter(|id| !id.is_empty())?,
            Link::Unreadable(_) => return None,
            Link::None | Link::Disputed => instance_id(self.deployment.name(), machine.name()),
        };
        let state = match state {
            State::Leaving => InstanceState::Deleting,
            _ if is_joining(machine) => InstanceState::Creating,
            _ => InstanceState::Running,
        };
        Some(Instance { id, state, error: None })
    }
}
