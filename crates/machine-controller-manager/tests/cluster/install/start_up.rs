//! What the process checks, says and serves when it starts.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    process::{Child, Command, Stdio},
};

use mcm_sandbox::{Cloud, Controller, Link};
use serde_json::{Value, json};

use super::{
    helm,
    probes::until_ready,
    roles::{self, Grant},
};
use crate::{
    objects::text,
    world::{BINARY, PATIENCE, World, plane, until},
};

fn in_words(Grant { namespace, group, resource, verb, name }: &Grant) -> String {
    let group = if group.is_empty() { String::new() } else { format!(" (API group {group})") };
    let name = if name.is_empty() { String::new() } else { format!(" named {name}") };
    let place = match namespace.as_str() {
        "" => "the target cluster",
        "kube-system" => "namespace kube-system of the target cluster",
        "kube-node-lease" => "namespace kube-node-lease of the target cluster",
        _ => "namespace unprivileged of the control cluster",
    };
    format!("{verb} {resource}{group}{name} in {place}")
}

#[tokio::test]
async fn without_roles_the_controller_names_just_what_the_chart_would_grant() {
    const CONTROLLERS: [&str; 5] = ["machine", "machineSet", "machineDeployment", "overshoot", "taintEviction"];
    let (plane, cloud) = (plane().await, Cloud::without_cluster().await.unwrap());
    let kubeconfig = plane.unprivileged_user("nobody").unwrap().kubeconfig().unwrap();
    let only = |name| CONTROLLERS.map(|it| format!("controllers.{it}={}", it == name)).join(",");
    let others =
        ["controllers.taintEviction=true", "controllers.machine=false", "target.enabled=false", "leaderElection=false"];

    for values in CONTROLLERS.map(only).into_iter().chain(others.map(String::from)) {
        let manifest = helm::template(&["--set", &values, "--set=provider.builtIn=true,crds.install=false"]).unwrap();
        let controller = Controller::builder(BINARY, &kubeconfig).flags(manifest.arguments()).cloud(&cloud);
        let controller = controller.control_kubeconfig(&kubeconfig).namespace("unprivileged").start().unwrap();
        assert_eq!(controller.wait(PATIENCE).await.unwrap().code(), Some(1), "{values}");

        let log = controller.log();
        let (list, _) = log.split_once("permissions are missing: ").unwrap().1.split_once(". Grant").unwrap();
        let granted: BTreeSet<_> = roles::grants(&manifest).iter().map(in_words).collect();
        assert_eq!(list.split("; ").map(String::from).collect::<BTreeSet<_>>(), granted, "{values}");
    }
}

#[tokio::test]
async fn a_json_log_names_objects_tells_of_an_ignored_flag_once_and_holds_no_token() {
    let world = World::new().await;
    let flags = ["--logging-format=json", "--v=4", "--profiling=false", "--machine-drain-timeout=1h30m"];
    let controller = world.start(&flags);
    let vm = world.running("logged", json!({})).await;
    world.kube.delete("Machine", "logged").await;
    until("the Machine's end is logged", async || controller.log().contains("released")).await;

    let log = controller.log();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines: Vec<Value> = whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string())));
    let saying = |words: &str| lines.iter().filter(|it| text(&it["message"]).contains(words)).collect::<Vec<_>>();
    assert_eq!(saying("--profiling has no effect").len(), 1);
    for change in ["VM recorded", "Node deleted", "released"] {
        assert_eq!(saying(change).iter().map(|line| &line["machine"]).collect::<Vec<_>>(), ["logged"], "{change}");
    }
    let (_, token_secret) = vm.user_data().split_once('.').unwrap();
    assert!(!log.contains(token_secret));
}

#[tokio::test]
async fn the_controller_is_alive_but_not_ready_while_it_cannot_reach_its_cluster() {
    let world = World::new().await;
    let link = Link::to(world.plane.port()).await.unwrap();
    link.cut();
    let kubeconfig = world.identity.kubeconfig_through(&link).unwrap();
    let controller = Controller::builder(BINARY, kubeconfig).namespace(&world.kube.namespace).start().unwrap();
    until("it has tried", async || controller.log().contains("cannot reach")).await;
    assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
    assert_eq!(controller.get("/readyz").await.unwrap().0, 503);

    link.heal();
    until("the caches are filled", async || controller.log().contains("caches are filled")).await;
    until_ready(&controller).await;

    link.cut();
    let is_behind = async || controller.get("/readyz").await.unwrap() == (503, "the caches are not in sync".into());
    until("the controller is not ready", is_behind).await;
    assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
    link.heal();
    until_ready(&controller).await;
}

/// The sandbox always chooses a controller's port, so a test of the default ones runs its own process.
struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn fetch(address: Ipv4Addr, port: u16, path: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect((address, port))?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

#[tokio::test]
async fn one_process_serves_both_of_upstreams_ports() {
    let world = World::new().await;
    // A loopback address of this run's own, on which the fixed ports are free.
    let [.., high, low] = std::process::id().to_be_bytes();
    let address = Ipv4Addr::new(127, 2, high, low);
    let flags = [
        format!("--address={address}"),
        format!("--namespace={}", world.kube.namespace),
        format!("--target-kubeconfig={}", world.plane.admin_kubeconfig().display()),
        format!("--provider-endpoint={}", world.cloud.endpoint()),
    ];
    let _process = KilledOnDrop(Command::new(BINARY).args(flags).stderr(Stdio::null()).spawn().unwrap());

    for (port, metric) in [(10258, "mcm_machine_set_items_total"), (10259, "mcm_machine_items_total")] {
        let is_served = async || fetch(address, port, "/metrics").is_ok_and(|reply| reply.contains(metric));
        until(&format!("{port} serves {metric}"), is_served).await;
        assert!(fetch(address, port, "/healthz").unwrap().starts_with("HTTP/1.0 200"));
    }
}
