//! The one write that each of the autoscaler's requests comes to.

use std::{cmp::Reverse, collections::BTreeSet, fmt, sync::Arc};

use mcm_api::{
    Machine, MachineDeployment, Metadata,
    keys::annotation::{SCALE_DOWN_DISABLED, SCALER_TIME},
};

use super::{
    group::{Hold, NodeGroup},
    instances::CreateError,
    member::{Member, NodeId, State},
};
use crate::{
    kit::Event,
    model::{ownership::Index, removal},
    text::{rfc3339, some_of},
};

/// How many Machines without a Node one write names, as annotations are limited in size. The autoscaler asks again.
const MOST_NAMED: usize = 500;

/// What the autoscaler asks of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Request {
    /// So many more replicas.
    Increase(i32),
    /// So many fewer, as a negative number, and at the cost of no Node.
    Decrease(i32),
    /// Fewer replicas, at the cost of just these.
    Delete(Vec<NodeId>),
}

/// Why a [`Request`] is not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It makes no sense.
    Invalid(String),
    /// The group's state does not allow it.
    NotNow(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Invalid(why) | Self::NotNow(why)) = self;
        out.write_str(why)
    }
}

impl std::error::Error for Refusal {}

/// A write to the deployment. It must be conditional on the version that was decided on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resize {
    /// The deployment as it is to be.
    pub deployment: MachineDeployment,
    /// The Machines that it names for removal. They, their Nodes and the sets must have been read live.
    pub machines: Vec<Arc<Machine>>,
    /// Whether it rests on a count of the pool's Machines, so that all must have been.
    pub counts_machines: bool,
    /// What to record on the deployment afterwards.
    pub event: Event,
}

impl NodeGroup<'_> {
    /// The write for this request, or `None` if nothing is left to do.
    pub fn resize(&self, request: &Request, index: &impl Index) -> Result<Option<Resize>, Refusal> {
        match request {
            Request::Increase(delta) => self.increase(*delta).map(Some),
            Request::Decrease(delta) => self.decrease(*delta).map(Some),
            Request::Delete(nodes) => self.delete(nodes, index),
        }
    }

    fn increase(&self, delta: i32) -> Result<Resize, Refusal> {
        let (replicas, max) = (self.size.target.saturating_add(delta), self.size.max);
        if delta <= 0 {
            return Err(Refusal::Invalid(format!("an increase must be above 0, and is {delta}")));
        } else if replicas > max {
            return Err(Refusal::NotNow(format!("{replicas} replicas are more than the greatest size, {max}")));
        }
        let mut deployment = MachineDeployment::clone(self.deployment);
        deployment.spec.replicas = replicas;
        let message = format!("The autoscaler raised the replicas from {} to {replicas}.", self.size.target);
        let event = Event::normal("NodeGroupScaledUp", message);
        Ok(Resize { deployment, machines: Vec::new(), counts_machines: false, event })
    }

    fn decrease(&self, delta: i32) -> Result<Resize, Refusal> {
        let count = delta.unsigned_abs() as usize;
        let nodes = self.members.iter().filter(|it| it.holds_place() && it.link.name().is_some()).count();
        if delta >= 0 {
            return Err(Refusal::Invalid(format!("a decrease must be below 0, and is {delta}")));
        } else if self.without(count + nodes) < 0 {
            let target = self.size.target;
            return Err(Refusal::NotNow(format!("{count} fewer than {target} replicas are too few for {nodes} Nodes")));
        }
        // Left to itself, a set would sooner give up an unhealthy Machine with pods than one that is booting.
        let mut waiting: Vec<_> = self.waiting().collect();
        waiting.sort_by_key(|it| (it.machine.provider_id().is_some(), Reverse(it.machine.created_at())));
        let (unnamed, mut going) = (count.min(self.spare).min(self.missing()), Vec::new());
        for member in waiting {
            let taken = unnamed + going.len();
            if taken < count && going.len() < MOST_NAMED && self.can_give_up(member.machine, taken) {
                going.push(member);
            }
        }
        if unnamed + going.len() == 0 { Err(self.nothing_to_spare()) } else { Ok(self.shrink(&going, unnamed)) }
    }

    fn delete(&self, asked: &[NodeId], index: &impl Index) -> Result<Option<Resize>, Refusal> {
        let (mut nodes, mut instances) = (BTreeSet::new(), BTreeSet::new());
        for id in asked {
            match (id.instance(), id.node(index)) {
                (Some((group, machine)), _) if group == self.deployment.name() => drop(instances.insert(machine)),
                (None, Some(node)) if self.members.iter().any(|it| it.link.name() == Some(node.name())) => {
                    nodes.insert(&*id.name);
                }
                // It is gone, as when the call is repeated.
                (None, node) if node.as_ref().is_none_or(|node| node.is_deleting()) => {}
                _ => return Err(Refusal::Invalid(format!("Node {} is not in this group", id.name))),
            }
        }
        let staying = || self.members.iter().filter(|member| member.state != State::Leaving);
        let mut going: Vec<_> = staying().filter(|it| it.link.name().is_some_and(|it| nodes.contains(it))).collect();
        self.check_nodes(&going)?;

        // The autoscaler's list of instances may be minutes old. One that has joined since may have pods.
        let is_meant = |member: &&Member| instances.contains(member.machine.name()) && member.link.name().is_none();
        going.extend(self.waiting().filter(is_meant).take(self.spare.min(MOST_NAMED)));
        match staying().find(is_meant) {
            _ if !going.is_empty() => Ok(Some(self.shrink(&going, 0))),
            None => Ok(None),
            Some(Member { state: State::Waiting, .. }) => Err(self.nothing_to_spare()),
            Some(Member { machine, .. }) => {
                Err(Refusal::NotNow(format!("Machine {} has no Node, but is preserved or has run", machine.name())))
            }
        }
    }

    /// Machines without a Node may go below the least size, or the autoscaler would wait for them for ever.
    fn check_nodes(&self, going: &[&Member]) -> Result<(), Refusal> {
        let objection = |Member { machine, link, state }: &&Member| {
            let guarded = link.node().filter(|node| node.annotation(SCALE_DOWN_DISABLED) == Some("true"));
            match (state, self.hold) {
                (State::Kept(why), _) => Some(format!("Machine {} {why}", machine.name())),
                (_, Some(hold)) => Some(hold.to_string()),
                _ => guarded.map(|node| format!("Node {} has the annotation {SCALE_DOWN_DISABLED}", node.name())),
            }
        };
        let (replicas, min) = (self.without(going.len()), self.size.min);
        match going.iter().find_map(objection) {
            Some(why) => Err(Refusal::NotNow(why)),
            None if replicas < min && !going.is_empty() => {
                Err(Refusal::NotNow(format!("{replicas} replicas are fewer than the least size, {min}")))
            }
            None => Ok(()),
        }
    }

    fn nothing_to_spare(&self) -> Refusal {
        Refusal::NotNow(
            self.hold
                .as_ref()
                .map_or("each Machine has joined, or is needed for the least size".into(), Hold::to_string),
        )
    }

    /// Names these Machines, and lowers the replicas for them and for so many that were never made.
    fn shrink(&self, going: &[&Member], unnamed: usize) -> Resize {
        let mut deployment = MachineDeployment::clone(self.deployment);
        deployment.spec.replicas = self.without(going.len() + unnamed);
        let names = going.iter().map(|member| member.machine.name());
        let mut message =
            format!("The autoscaler lowered the replicas from {} to {}.", self.size.target, deployment.spec.replicas);
        if !going.is_empty() {
            // A set keeps a Machine that was named after its last scale-down, so this time must never go back.
            let now = removal::scaled_at(&deployment).map_or(self.pool.now, |last| last.max(self.pool.now));
            let requests = removal::requests(self.deployment, now).chain(names.clone().map(|name| (name, now)));
            removal::set_requests(&mut deployment, requests);
            deployment.set_annotation(SCALER_TIME, Some(&rfc3339(now)));
            message += &format!(" It removes {}.", some_of(names, 5));
        }
        // The error would otherwise go with the Machine.
        let event = match going.iter().find_map(|member| CreateError::of(member.machine)) {
            Some(error) => Event::warning("NodeGroupScaleUpFailed", format!("{message} {}", error.message)),
            None => Event::normal("NodeGroupScaledDown", message),
        };
        let counts_machines = unnamed > 0 || going.iter().any(|member| member.state == State::Waiting);
        let machines = going.iter().map(|member| Arc::clone(member.machine)).collect();
        Resize { deployment, machines, counts_machines, event }
    }
}
