//! The calls of the protocol.

use std::sync::Arc;

use mcm_controller::node_groups::{Error, NodeGroups};
use mcm_core::node_group::{Refusal, Request as Resize};
use tonic::{Request, Response, Status};

use crate::wire::{self, Empty, GroupId, SizeChange, cloud_provider_server::CloudProvider};

type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    pub groups: Arc<NodeGroups>,
    pub gpu_label: String,
}

fn reply<T, M>(answer: Result<T, Error>, message: impl FnOnce(T) -> M) -> Reply<M> {
    answer.map(message).map(Response::new).map_err(|error| match &error {
        Error::NotFound(why) => Status::not_found(why),
        Error::Refused(Refusal::Invalid(why)) => Status::invalid_argument(why),
        Error::Refused(why) => Status::failed_precondition(why.to_string()),
        _ => Status::unavailable(error.to_string()),
    })
}

impl Service {
    async fn resize(&self, id: &str, request: Resize) -> Reply<Empty> {
        reply(self.groups.resize(id, &request).await, |()| Empty {})
    }
}

#[tonic::async_trait]
impl CloudProvider for Service {
    async fn refresh(&self, _: Request<Empty>) -> Reply<Empty> {
        reply(self.groups.check(), |()| Empty {})
    }

    async fn cleanup(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn gpu_label(&self, _: Request<Empty>) -> Reply<wire::GpuLabel> {
        Ok(Response::new(wire::GpuLabel { label: self.gpu_label.clone() }))
    }

    async fn get_available_gpu_types(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn node_groups(&self, _: Request<Empty>) -> Reply<wire::GroupList> {
        reply(self.groups.list(), |groups| wire::GroupList {
            groups: groups.into_iter().map(wire::Group::listed).collect(),
        })
    }

    async fn node_group_for_node(&self, request: Request<wire::NodeQuery>) -> Reply<wire::GroupOfNode> {
        let group = self.groups.of_node(&request.into_inner().node.unwrap_or_default().into());
        reply(group, |group| wire::GroupOfNode { group: Some(group.map(wire::Group::of_node).unwrap_or_default()) })
    }

    async fn node_group_target_size(&self, request: Request<GroupId>) -> Reply<wire::TargetSize> {
        reply(self.groups.target_size(&request.get_ref().id), |size| wire::TargetSize { size })
    }

    async fn node_group_nodes(&self, request: Request<GroupId>) -> Reply<wire::InstanceList> {
        let instances = self.groups.instances(&request.get_ref().id);
        reply(instances, |all| wire::InstanceList { instances: all.into_iter().map(Into::into).collect() })
    }

    async fn node_group_template_node_info(&self, request: Request<GroupId>) -> Reply<wire::Template> {
        let id = &request.get_ref().id;
        reply(self.groups.template(id), |node| wire::Template::new(id, node))
    }

    async fn node_group_increase_size(&self, request: Request<SizeChange>) -> Reply<Empty> {
        let SizeChange { id, delta } = request.into_inner();
        self.resize(&id, Resize::Increase(delta)).await
    }

    async fn node_group_decrease_target_size(&self, request: Request<SizeChange>) -> Reply<Empty> {
        let SizeChange { id, delta } = request.into_inner();
        self.resize(&id, Resize::Decrease(delta)).await
    }

    async fn node_group_delete_nodes(&self, request: Request<wire::Deletion>) -> Reply<Empty> {
        let wire::Deletion { id, nodes } = request.into_inner();
        self.resize(&id, Resize::Delete(nodes.into_iter().map(Into::into).collect())).await
    }
}
