//! A cluster's surroundings in the emulator that hack/test-aws.sh starts.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use aws_sdk_ec2::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{Filter, Instance},
};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};

use crate::example;

pub struct Moto {
    pub endpoint: String,
    pub ec2: Client,
    /// The example, with real IDs in place of its placeholders.
    pub manifests: String,
    cluster: String,
}

impl Moto {
    /// Makes a network and an instance profile. Each test names a cluster of its own.
    pub async fn with_cluster(cluster: &str) -> Self {
        let endpoint = std::env::var("MOTO_ENDPOINT").expect("moto must be running: use `make test-aws`");
        let address: SocketAddr = endpoint.strip_prefix("http://").unwrap().parse().unwrap();
        assert!(address.ip().is_loopback(), "MOTO_ENDPOINT must be on loopback");
        let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("eu-west-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"))
            .http_client(http.build_https())
            .endpoint_url(&endpoint);
        let ec2 = Client::from_conf(config.build());

        let vpc = ec2.create_vpc().cidr_block("10.0.0.0/16").send().await.unwrap().vpc.unwrap().vpc_id.unwrap();
        let subnet = ec2.create_subnet().vpc_id(&vpc).cidr_block("10.0.0.0/20").send().await.unwrap().subnet.unwrap();
        let group = ec2.create_security_group().vpc_id(vpc).group_name(cluster).description("nodes");
        let group = group.send().await.unwrap();
        let images = ec2.describe_images().owners("amazon").send().await.unwrap();
        create_instance_profile(address, &format!("nodes-{cluster}"));
        let manifests = example::MANIFESTS
            .replace("ami-EXAMPLE", images.images()[0].image_id().unwrap())
            .replace("subnet-EXAMPLE", subnet.subnet_id().unwrap())
            .replace("sg-EXAMPLE", group.group_id().unwrap())
            .replace("EXAMPLE", cluster);
        Self { endpoint, ec2, manifests, cluster: cluster.into() }
    }

    /// The cluster's instances that are in this state.
    pub async fn instances(&self, state: &str) -> Vec<Instance> {
        let filter = |name, value: &str| Filter::builder().name(name).values(value).build();
        let request = self.ec2.describe_instances().filters(filter("instance-state-name", state));
        let reply = request.filters(filter("tag-key", &format!("kubernetes.io/cluster/{}", self.cluster))).send().await;
        reply.unwrap().reservations().iter().flat_map(|reservation| reservation.instances()).cloned().collect()
    }
}

/// One request is not worth compiling IAM's SDK. Moto reads only the service's name from the signature.
fn create_instance_profile(moto: SocketAddr, name: &str) {
    let body = format!("Action=CreateInstanceProfile&Version=2010-05-08&InstanceProfileName={name}");
    let head = [
        "POST / HTTP/1.0",
        &format!("Host: {moto}"),
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/iam/aws4_request",
        "Content-Type: application/x-www-form-urlencoded",
        &format!("Content-Length: {}", body.len()),
    ]
    .join("\r\n");
    let (mut stream, mut reply) = (TcpStream::connect(moto).unwrap(), String::new());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert_eq!(reply.split(' ').nth(1), Some("200"), "{reply}");
}
