//! The conformance suite, and the real binary on a real control plane, with moto as EC2.

use std::time::Duration;

use aws_sdk_ec2::types::{InstanceAttributeName, ResourceType, Tag, TagSpecification};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use mcm_provider::{
    api::{Machine, MachineClass, Phase},
    conformance::{Outcome, Suite},
};
use mcm_provider_aws::Aws;
use mcm_sandbox::{ControlPlane, Controller, ControllerBuilder, wait_for};
use serde_json::json;

use crate::{example, moto::Moto};

const PATIENCE: Duration = Duration::from_secs(120);
const MACHINE: &str = include_str!("../../../../examples/machine.yaml");

#[tokio::test]
async fn the_provider_passes_every_conformance_check() {
    let moto = Moto::with_cluster("conformance").await;
    let (class, secret) = example::parse(&moto.manifests);
    let bad = example::edited(&class, json!({"networkInterfaces": []}));
    let tags = json!({"kubernetes.io/cluster/conformance-2": "1", "kubernetes.io/role/node": "1"});
    let foreign = example::edited(&class, json!({"tags": tags}));
    let provider = Aws::default().with_endpoint(&moto.endpoint);

    let report = Suite::new(class, secret).bad_class(bad).foreign_class(foreign).run(&provider).await;
    assert!(report.checks().iter().all(|check| check.outcome == Outcome::Passed), "{report}");
    assert!(moto.instances("running").await.is_empty());
}

/// A control plane that holds the example's class and Machine.
struct Cluster {
    plane: ControlPlane,
    machines: Api<Machine>,
    controller: ControllerBuilder,
}

impl Cluster {
    async fn start(moto: &Moto) -> Self {
        let plane = ControlPlane::builder().without_controllers().start().await.unwrap();
        let manifests = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&manifests, format!("{}---\n{MACHINE}", moto.manifests)).unwrap();
        plane.run("kubectl", ["apply", "--filename", manifests.path().to_str().unwrap()]).await.unwrap();
        let controller = Controller::builder(env!("CARGO_BIN_EXE_mcm-provider-aws"), plane.admin_kubeconfig())
            .env("AWS_ENDPOINT_URL", &moto.endpoint)
            .env("AWS_ENDPOINT_URL_EC2", &moto.endpoint)
            .env("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        Self { machines: Api::default_namespaced(plane.client().unwrap()), plane, controller }
    }

    async fn machine_in(&self, phase: Phase) -> Machine {
        let probe = async || match self.machines.get("solo").await.unwrap() {
            machine if *machine.phase() == phase => Ok(machine),
            machine => Err(format!("{:?}", machine.status)),
        };
        wait_for(format!("the Machine is {phase}"), PATIENCE, probe).await.unwrap()
    }

    async fn delete_machine(&self) {
        self.machines.delete("solo", &DeleteParams::default()).await.unwrap();
        let is_gone = async || match self.machines.get_opt("solo").await.unwrap() {
            Some(machine) => Err(format!("{:?}", machine.status)),
            None => Ok(()),
        };
        wait_for("the Machine is gone", PATIENCE, is_gone).await.unwrap();
    }

    async fn bootstrap_token(&self) -> String {
        let secrets = Api::<Secret>::namespaced(self.plane.client().unwrap(), "kube-system");
        let tokens = secrets.list(&ListParams::default().fields("type=bootstrap.kubernetes.io/token")).await.unwrap();
        let data = tokens.items[0].data.as_ref().unwrap();
        ["token-id", "token-secret"].map(|key| str::from_utf8(&data[key].0).unwrap()).join(".")
    }
}

#[tokio::test]
async fn a_machine_is_launched_joins_and_is_deleted_after_a_restart_although_its_class_broke() {
    let moto = Moto::with_cluster("lifecycle").await;
    let cluster = Cluster::start(&moto).await;
    let controller = cluster.controller.start().unwrap();

    let machine = cluster.machine_in(Phase::Pending).await;
    let [instance] = &moto.instances("running").await[..] else { panic!("there must be one instance") };
    let (id, node_name) = (instance.instance_id().unwrap(), instance.private_dns_name().unwrap());
    assert_eq!(machine.spec.provider_id, format!("aws:///eu-west-1/{id}"));
    assert_eq!(machine.node_name(), Some(node_name));
    assert_eq!(instance.network_interfaces()[0].source_dest_check(), Some(false));
    let script = moto.ec2.describe_instance_attribute().instance_id(id).attribute(InstanceAttributeName::UserData);
    let script = BASE64_STANDARD.decode(script.send().await.unwrap().user_data.unwrap().value.unwrap()).unwrap();
    assert!(String::from_utf8(script).unwrap().contains(&format!("--token '{}'", cluster.bootstrap_token().await)));

    // Nothing boots in moto, so the test registers the Node. As on AWS, its ID has the zone for the region.
    let nodes = Api::<Node>::all(cluster.plane.client().unwrap());
    let node = json!({
        "metadata": {"name": node_name},
        "spec": {"providerID": format!("aws:///eu-west-1a/{id}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    nodes.create(&PostParams::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    cluster.machine_in(Phase::Running).await;
    assert!(controller.get("/metrics").await.unwrap().1.contains(r#"provider="aws""#));

    drop(controller);
    let classes = Api::<MachineClass>::default_namespaced(cluster.plane.client().unwrap());
    let damage = Patch::Merge(json!({"providerSpec": {"ami": null, "region": null, "tags": null, "blockDevices": 7}}));
    classes.patch("small", &PatchParams::default(), &damage).await.unwrap();
    let _controller = cluster.controller.start().unwrap();
    cluster.delete_machine().await;
    assert_eq!((moto.instances("running").await.len(), moto.instances("terminated").await.len()), (0, 1));
    assert!(nodes.get_opt(node_name).await.unwrap().is_none());
}

#[tokio::test]
async fn an_instance_with_upstreams_tags_is_adopted_and_an_orphan_is_terminated() {
    let moto = Moto::with_cluster("takeover").await;
    let (class, _) = example::parse(&moto.manifests);
    let launch = async |name: &str, cluster_key: &str| {
        let tags = [("Name", name), (cluster_key, "1"), ("kubernetes.io/role/node", "1")];
        let tags = tags.map(|(key, value)| Tag::builder().key(key).value(value).build());
        let tags = TagSpecification::builder().resource_type(ResourceType::Instance).set_tags(Some(tags.into()));
        let request = moto.ec2.run_instances().image_id(class.provider_spec["ami"].as_str().unwrap());
        let reply = request.min_count(1).max_count(1).tag_specifications(tags.build()).send().await.unwrap();
        reply.instances()[0].instance_id.clone().unwrap()
    };
    let adopted = launch("solo", "kubernetes.io/cluster/takeover").await;
    let orphan = launch("forgotten", "kubernetes.io/cluster/takeover").await;
    let stranger = launch("solo", "kubernetes.io/cluster/takeover-2").await;

    let cluster = Cluster::start(&moto).await;
    let _controller = cluster.controller.clone().flag("--machine-safety-orphan-vms-period=1s").start().unwrap();
    assert_eq!(cluster.machine_in(Phase::Pending).await.spec.provider_id, format!("aws:///eu-west-1/{adopted}"));
    let ids = async |state| moto.instances(state).await.into_iter().filter_map(|it| it.instance_id).collect::<Vec<_>>();
    wait_for("the orphan is terminated", PATIENCE, async || ids("terminated").await == [&*orphan]).await.unwrap();
    assert_eq!(ids("running").await, [adopted]);

    cluster.delete_machine().await;
    assert!(ids("running").await.is_empty());
    let stranger = moto.ec2.describe_instances().instance_ids(stranger).send().await.unwrap();
    assert_eq!(stranger.reservations()[0].instances()[0].state().unwrap().name().unwrap().as_str(), "running");
}
