//! A client of the `externalgrpc` protocol. Its messages are declared apart from the server's proto, as a check on it.

use std::collections::BTreeMap;

use prost::Message;
use tonic::{Result, client::Grpc, transport::Channel};

#[derive(Clone, PartialEq, Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min: i32,
    #[prost(int32, tag = "3")]
    pub max: i32,
    #[prost(string, tag = "4")]
    pub debug: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeRef {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
}

impl NodeRef {
    pub fn new(name: &str, provider_id: &str) -> Self {
        Self { name: name.into(), provider_id: provider_id.into(), labels: [("a".into(), "b".into())].into() }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub status: InstanceStatus,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<ErrorInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ErrorInfo {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(int32, tag = "3")]
    pub class: i32,
}

/// Any message whose first field holds messages. Each is decoded by itself.
#[derive(Clone, PartialEq, Message)]
struct Wrapper {
    #[prost(bytes, repeated, tag = "1")]
    items: Vec<Vec<u8>>,
    #[prost(string, tag = "2")]
    id: String,
}

impl Wrapper {
    fn of(nodes: &[NodeRef], id: &str) -> Self {
        Self { items: nodes.iter().map(Message::encode_to_vec).collect(), id: id.into() }
    }

    fn items<M: Message + Default>(self) -> Vec<M> {
        self.items.iter().map(|item| M::decode(&item[..]).unwrap()).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
struct Change {
    #[prost(int32, tag = "1")]
    delta: i32,
    #[prost(string, tag = "2")]
    id: String,
}

/// What the older autoscalers read, and what the newer ones do.
#[derive(Clone, PartialEq, Message)]
pub struct Template {
    #[prost(bytes, tag = "1")]
    pub node_info: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub node_bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Client(Grpc<Channel>);

impl Client {
    /// Each call gets the autoscaler's own deadline.
    pub async fn connect(address: &str) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        Self(Grpc::new(endpoint.timeout(std::time::Duration::from_secs(5)).connect().await.unwrap()))
    }

    /// A bare string or number encodes as a message with that as its first field.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let path = format!("/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/{method}");
        let mut grpc = self.0.clone();
        grpc.ready().await.unwrap();
        let reply = grpc.unary(tonic::Request::new(request), path.parse().unwrap(), tonic_prost::ProstCodec::default());
        reply.await.map(tonic::Response::into_inner)
    }

    pub async fn refresh(&self) -> Result<()> {
        self.call("Refresh", ()).await
    }

    pub async fn groups(&self) -> Vec<Group> {
        self.call::<Wrapper>("NodeGroups", ()).await.unwrap().items()
    }

    pub async fn group_of(&self, node: &NodeRef) -> Group {
        let query = Wrapper::of(std::slice::from_ref(node), "");
        self.call::<Wrapper>("NodeGroupForNode", query).await.unwrap().items().remove(0)
    }

    pub async fn target(&self, id: &str) -> Result<i32> {
        self.call("NodeGroupTargetSize", id.to_owned()).await
    }

    pub async fn instances(&self, id: &str) -> Vec<Instance> {
        self.call::<Wrapper>("NodeGroupNodes", id.to_owned()).await.unwrap().items()
    }

    pub async fn template(&self, id: &str) -> Result<Template> {
        self.call("NodeGroupTemplateNodeInfo", id.to_owned()).await
    }

    pub async fn increase(&self, id: &str, delta: i32) -> Result<()> {
        self.call("NodeGroupIncreaseSize", Change { delta, id: id.into() }).await
    }

    pub async fn decrease(&self, id: &str, delta: i32) -> Result<()> {
        self.call("NodeGroupDecreaseTargetSize", Change { delta, id: id.into() }).await
    }

    pub async fn delete(&self, id: &str, nodes: &[NodeRef]) -> Result<()> {
        self.call("NodeGroupDeleteNodes", Wrapper::of(nodes, id)).await
    }
}
