//! Leader election, and the end of the process.

use std::time::Duration;

use mcm_sandbox::{Controller, Link, Signal};
use serde_json::{Value, json};

use crate::{
    objects::{name_of, text},
    world::{PATIENCE, World, stays, until},
};

const ELECT: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=250ms",
];

async fn logs(controller: &Controller, words: &str) {
    until(words, async || controller.log().contains(words)).await;
}

#[tokio::test]
async fn sigterm_releases_both_leases_and_exits_cleanly() {
    let world = World::new().await;
    let leader = world.start(&["--leader-elect"]);
    world.running("m", json!({})).await;
    assert_eq!(leader.get("/healthz").await.unwrap(), (200, "OK".into()));
    leader.signal(Signal::Term).unwrap();
    assert!(leader.wait(Duration::from_secs(5)).await.unwrap().success());
    let leases = world.kube.list("Lease").await;
    let holders: Vec<_> = leases.iter().map(|lease| (name_of(lease), text(&lease["spec"]["holderIdentity"]))).collect();
    assert_eq!(holders, [("machine-controller", ""), ("machine-controller-manager", "")]);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_has_stopped_before_the_standby_starts() {
    let world = World::new().await;
    let link = Link::to(world.plane.port()).await.unwrap();
    let leader =
        world.controller(&ELECT).control_kubeconfig(world.identity.kubeconfig_through(&link).unwrap()).start().unwrap();
    logs(&leader, "this process leads").await;
    let standby = world.start(&ELECT);
    logs(&standby, "standing by").await;
    link.black_hole();
    logs(&standby, "this process leads").await;
    assert!(leader.ensure_running().is_err() && leader.log().contains("could not be renewed"));
    world.running("m", json!({})).await;
}

#[tokio::test]
async fn a_leader_outlives_a_dead_connection_even_if_its_kubeconfig_is_unreadable() {
    let world = World::new().await;
    let link = Link::to(world.plane.port()).await.unwrap();
    let kubeconfig = world.identity.kubeconfig_through(&link).unwrap();
    let leader = world.controller(&["--leader-elect"]).control_kubeconfig(&kubeconfig).start().unwrap();
    logs(&leader, "caches are filled").await;
    std::fs::remove_file(kubeconfig).unwrap();
    link.black_hole();
    link.heal();
    logs(&leader, "cannot take or renew the Lease").await;
    let noticed_at = jiff::Timestamp::now();
    until("it renews", async || world.requests("update", "leases").iter().any(|it| it.at > noticed_at)).await;
    leader.ensure_running().unwrap();
}

#[tokio::test]
async fn a_leader_that_was_paused_writes_nothing_when_it_wakes() {
    let world = World::new().await;
    let leader = world.start(&ELECT);
    logs(&leader, "caches are filled").await;
    let successor = world.plane.cluster_admin("successor").unwrap().kubeconfig().unwrap();
    let standby =
        world.controller(&ELECT).control_kubeconfig(&successor).target_kubeconfig(&successor).start().unwrap();
    leader.signal(Signal::Stop).unwrap();
    world.pool("MachineSet", 2, json!({})).await;
    world.settles(2, "small").await;
    let woken_at = jiff::Timestamp::now();
    leader.signal(Signal::Cont).unwrap();
    assert!(!leader.wait(PATIENCE).await.unwrap().success() && standby.ensure_running().is_ok());
    let requests = world.identity.requests().unwrap();
    assert!(!requests.iter().any(|it| it.at > woken_at && it.is_write() && it.resource() != "leases"));
}

#[tokio::test]
async fn controllers_that_were_asked_for_by_name_wait_for_all_of_their_leases() {
    let world = World::new().await;
    let held = json!({ "spec": { "holderIdentity": "upstream", "leaseDurationSeconds": 3600 } });
    world.kube.create("Lease", "machine-controller-manager", held).await;
    world.machine("m", json!({})).await;
    let controller = world.controller(&ELECT).flag("--controllers=*").start().unwrap();
    logs(&controller, "standing by").await;
    stays("the Machine is untouched", async || world.kube.get("Machine", "m").await["status"] == Value::Null).await;
    world.kube.patch("Lease", "machine-controller-manager", json!({ "spec": { "holderIdentity": "" } })).await;
    world.reaches("m", "Running").await;
}

#[tokio::test]
async fn a_bad_start_gives_one_line_that_names_the_cause() {
    let world = World::new().await;
    let nobody = world.plane.unprivileged_user("nobody").unwrap().kubeconfig().unwrap();
    for (flag, cause) in [
        ("--target-kubeconfig=/no/such/file".to_owned(), "--target-kubeconfig: cannot use /no/such/file"),
        ("--provider-endpoint=http://provider.invalid".to_owned(), "--provider-endpoint must use https"),
        ("--machine-health-timeout=10".to_owned(), "--machine-health-timeout"),
        (format!("--control-kubeconfig={}", nobody.display()), "list machines (API group machine.sapcloud.io)"),
    ] {
        let controller = world.start(&[&flag]);
        assert!(!controller.wait(PATIENCE).await.unwrap().success());
        assert_eq!(controller.log().lines().filter(|line| line.contains(cause)).count(), 1, "{}", controller.log());
    }
}
