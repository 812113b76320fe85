//! The messages of the protocol, and how ours become them.

use std::collections::BTreeMap;

use mcm_api::{ErrorCode, keys::condition::READY};
use mcm_controller::node_groups;
use mcm_core::node_group::{self, CreateError, InstanceState, NodeId, TemplateNode};
use prost::Message;

tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");

impl From<NodeReference> for NodeId {
    fn from(node: NodeReference) -> Self {
        Self::new(node.name, node.provider_id)
    }
}

impl Group {
    /// For the list, from which the autoscaler grows a group to its least size.
    pub fn listed(group: node_groups::Group) -> Self {
        Self { id: group.id, min_size: group.size.min, max_size: group.size.max, debug: group.description }
    }

    /// For a Node, which the autoscaler leaves alone while its group is at the least size given here.
    pub fn of_node(group: node_groups::Group) -> Self {
        Self { min_size: group.floor, max_size: group.size.max.max(group.floor), ..Self::listed(group) }
    }
}

impl From<node_group::Instance> for Instance {
    fn from(instance: node_group::Instance) -> Self {
        let state = match instance.state {
            InstanceState::Creating => instance_status::State::Creating,
            InstanceState::Deleting => instance_status::State::Deleting,
            _ => instance_status::State::Running,
        };
        let status = InstanceStatus { state: state.into(), error: instance.error.map(Into::into) };
        Self { id: instance.id, status: Some(status) }
    }
}

impl From<CreateError> for InstanceError {
    fn from(error: CreateError) -> Self {
        let class = match error.code {
            ErrorCode::ResourceExhausted => instance_error::Class::OutOfResources,
            _ => instance_error::Class::Other,
        };
        Self { code: error.code.into(), message: error.message, class: class.into() }
    }
}

impl Template {
    pub fn new(group: &str, TemplateNode { labels, taints, capacity, .. }: TemplateNode) -> Self {
        let taints = taints.into_iter().map(|it| node::Taint { key: it.key, value: it.value, effect: it.effect });
        let capacity: BTreeMap<_, _> =
            capacity.into_iter().map(|(name, amount)| (name, node::Quantity { text: amount.0 })).collect();
        let conditions = vec![node::Condition { kind: READY.into(), status: "True".into() }];
        let node = Node {
            metadata: Some(node::Metadata { name: format!("{group}-template"), labels }),
            spec: Some(node::Spec { taints: taints.collect() }),
            status: Some(node::Status { allocatable: capacity.clone(), capacity, conditions }),
        };
        Self { encoded_node: node.encode_to_vec(), node: Some(node) }
    }
}
