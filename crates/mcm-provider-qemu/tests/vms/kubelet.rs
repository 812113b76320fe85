//! The controller against real kubelets. The steps share their VMs, because each boot takes long.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{Node, Pod, Secret},
};
use mcm_provider::api::{
    Machine, Metadata, Phase,
    keys::{annotation::BOOTSTRAP_TOKEN_ID, taint::CRITICAL_COMPONENTS},
};
use mcm_sandbox::holds_for;

use crate::{
    cluster::Cluster,
    host::{no_relay_is_left, relays_to},
    pods::{PodHistory, ending, has_condition, is_serving, node_of},
    until,
};

const A_WHILE: Duration = Duration::from_secs(3);

#[tokio::test]
#[ignore = "boots VMs: run `make test-vms`"]
async fn real_nodes_join_roll_and_are_repaired() {
    let mut cluster = Cluster::start().await;
    let history = PodHistory::record(cluster.client.clone());

    let machines = two_vms_join_with_our_tokens(&cluster).await;
    the_critical_components_taint_holds_them_pending(&cluster, &machines).await;
    vms_outlive_the_controller(&mut cluster).await;
    pods_move_within_their_budget_and_get_sigterm(&cluster, &history).await;
    a_killed_vm_is_fenced_and_replaced(&cluster, &history).await;
    the_only_replica_moves_with_no_downtime(&cluster, &history).await;
    deleting_the_pool_leaves_nothing(&cluster).await;
}

async fn two_vms_join_with_our_tokens(cluster: &Cluster) -> Vec<Machine> {
    cluster.apply("qemu/node-bootstrap.yaml").await;
    cluster.apply_classes(&format!("--register-with-taints={CRITICAL_COMPONENTS}:NoSchedule")).await;
    cluster.apply("qemu/machine-deployment.yaml").await;

    let is_held = |machine: &Machine| machine.status.last_operation.description.contains(CRITICAL_COMPONENTS);
    let what = "two VMs have joined, and wait for the taint";
    let machines = cluster.machines(what, |all| all.len() == 2 && all.iter().all(is_held)).await;

    let users = |it: &Machine| format!("system:bootstrap:{}", it.annotation(BOOTSTRAP_TOKEN_ID).unwrap());
    let requests = cluster.list::<CertificateSigningRequest>().await;
    let requesters: BTreeSet<_> = requests.into_iter().filter_map(|request| request.spec.username).collect();
    assert_eq!(requesters, machines.iter().map(users).collect());
    assert_one_vm_and_node_each(cluster, &machines).await;
    machines
}

async fn the_critical_components_taint_holds_them_pending(cluster: &Cluster, machines: &[Machine]) {
    cluster.kubectl("wait nodes --all --for=condition=Ready --timeout=100s").await;
    let are_pending = async || cluster.list::<Machine>().await.iter().all(|it| *it.phase() == Phase::Pending);
    holds_for("the Machines are Pending", A_WHILE, are_pending).await.unwrap();
    assert_eq!(tokens(cluster).await, 2);

    for machine in machines {
        cluster.kubectl(&format!("taint node {} {CRITICAL_COMPONENTS}-", machine.name())).await;
    }
    cluster.two_machines_run("small").await;
    until("the tokens are removed", async || tokens(cluster).await == 0).await;
    cluster.apply_classes("").await; // later VMs join without the taint
}

async fn vms_outlive_the_controller(cluster: &mut Cluster) {
    let is_selected = |node: &Node| node.label("pool") == Some("qemu");
    until("the Nodes have the workload's label", async || cluster.list::<Node>().await.iter().all(is_selected)).await;
    let before = cluster.host.processes();
    cluster.kill_controller().await;
    cluster.apply("qemu/workload.yaml").await;
    two_pods_serve(cluster).await;
    cluster.start_controller();
    assert_eq!(cluster.host.processes(), before);
}

async fn pods_move_within_their_budget_and_get_sigterm(cluster: &Cluster, history: &PodHistory) {
    let old_pods = two_pods_serve(cluster).await;
    cluster.kubectl(r#"patch pdb web --type=merge --patch={"spec":{"minAvailable":2}}"#).await;
    let large = r#"{"spec":{"template":{"spec":{"class":{"name":"large"}}}}}"#;
    cluster.kubectl(&format!("patch machinedeployment pool --type=merge --patch={large}")).await;

    let is_blocked = |it: &Machine| it.status.blockers.iter().any(|it| it.reason == "BudgetAllowsNoEvictions");
    cluster.machines("the budget blocks a drain", |all| all.iter().any(is_blocked)).await;
    let are_untouched = async || old_pods.iter().all(|pod| history.last_state(pod).is_some_and(|it| !it.is_deleting()));
    holds_for("the pods stay", A_WHILE, are_untouched).await.unwrap();

    cluster.kubectl(r#"patch pdb web --type=merge --patch={"spec":{"minAvailable":1}}"#).await;
    let machines = cluster.two_machines_run("large").await;
    assert_one_vm_and_node_each(cluster, &machines).await;
    two_pods_serve(cluster).await;

    for pod in &old_pods {
        let end = until("an old pod's end is on record", async || ending(&history.last_state(pod)?)).await;
        assert_eq!((end.exit_code, end.message.as_deref()), (0, Some("got SIGTERM")));
    }
    let serving = history.serving();
    assert_eq!(serving.iter().skip_while(|count| **count < 2).min(), Some(&1), "{serving:?}");
    assert_eq!(force_deleted(cluster), BTreeSet::new());
}

/// The health timeout is at its default of ten minutes, so it is the provider's word that fails the Machine.
async fn a_killed_vm_is_fenced_and_replaced(cluster: &Cluster, history: &PodHistory) {
    let pods = two_pods_serve(cluster).await;
    let victim = node_of(&pods[0]);
    let stranded: Vec<_> = pods.iter().filter(|pod| node_of(pod) == victim).collect();
    let survivor = cluster.host.processes().into_iter().find(|(name, _)| name != victim).unwrap();
    cluster.host.kill(victim);

    cluster.machines("the killed VM's Machine is gone", |all| all.iter().all(|it| it.name() != victim)).await;
    assert_eq!(force_deleted(cluster), stranded.iter().map(|pod| pod.name().to_owned()).collect());
    for pod in stranded {
        let is_marked = async || history.last_state(pod).is_some_and(|it| has_condition(&it, "DisruptionTarget"));
        until("a stranded pod was marked as disrupted", is_marked).await;
    }

    let machines = cluster.two_machines_run("large").await;
    assert_one_vm_and_node_each(cluster, &machines).await;
    assert_eq!(cluster.host.processes().get(&survivor.0), Some(&survivor.1));
    assert!(two_pods_serve(cluster).await.iter().all(|pod| node_of(pod) != victim));
}

async fn the_only_replica_moves_with_no_downtime(cluster: &Cluster, history: &PodHistory) {
    cluster.apply("policies/drain.yaml").await;
    cluster.kubectl("scale deployment/web --replicas=1").await;
    let the_only_pod = async || {
        let [pod] = <[Pod; 1]>::try_from(cluster.list::<Pod>().await).ok()?;
        is_serving(&pod).then_some(pod)
    };
    let old = until("one pod serves", the_only_pod).await;
    let (before, victim) = (history.serving().len(), node_of(&old));
    cluster.kubectl(&format!("delete machine {victim} --wait=false")).await;

    cluster.machines("its Machine is gone", |all| all.iter().all(|it| it.name() != victim)).await;
    assert_ne!(node_of(&until("one pod serves again", the_only_pod).await), victim);
    assert_eq!(cluster.kubectl("get deployment/web --output=jsonpath={.spec.replicas}").await, "1");
    assert_eq!(history.serving()[before..].iter().min(), Some(&1));
}

async fn deleting_the_pool_leaves_nothing(cluster: &Cluster) {
    assert!(relays_to(&cluster.api_server()) > 0);
    cluster.kubectl("delete pdb/web machinedeployment/pool --wait=false").await;
    cluster.machines("the Machines are gone", <[_]>::is_empty).await;
    cluster.host.assert_empty();
    assert_eq!((cluster.list::<Node>().await.len(), tokens(cluster).await), (0, 0));
    no_relay_is_left(&cluster.api_server()).await;
}

async fn assert_one_vm_and_node_each(cluster: &Cluster, machines: &[Machine]) {
    let wanted: BTreeSet<_> = machines.iter().map(|it| (it.name().to_owned(), it.spec.provider_id.clone())).collect();
    let identify = |node: Node| (node.name().to_owned(), node.spec.unwrap().provider_id.unwrap());
    assert_eq!(cluster.list::<Node>().await.into_iter().map(identify).collect::<BTreeSet<_>>(), wanted);
    assert_eq!(Vec::from_iter(cluster.host.processes().keys()), Vec::from_iter(wanted.iter().map(|(name, _)| name)));
    assert_eq!(cluster.host.folders().len(), machines.len());
}

async fn two_pods_serve(cluster: &Cluster) -> Vec<Pod> {
    until("two pods serve", async || {
        let pods = cluster.list::<Pod>().await;
        let seen = format!("{:?}", pods.iter().map(|pod| &pod.status).collect::<Vec<_>>());
        if pods.len() == 2 && pods.iter().all(is_serving) { Ok(pods) } else { Err(seen) }
    })
    .await
}

async fn tokens(cluster: &Cluster) -> usize {
    cluster.list::<Secret>().await.iter().filter(|secret| secret.name().starts_with("bootstrap-token-")).count()
}

/// The pods that our controller removed without their kubelet.
fn force_deleted(cluster: &Cluster) -> BTreeSet<String> {
    let requests = cluster.identity.requests().unwrap().into_iter();
    requests.filter(|request| request.is_force_deletion()).map(|request| request.object.name).collect()
}
