//! Users, the audit log, the CRDs and Kubernetes' own controllers.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use mcm_api::{Machine, Phase};
use mcm_sandbox::{Link, wait_for};
use serde_json::{from_value, json};

use crate::{PATIENCE, REPOSITORY, plane};

#[tokio::test]
async fn the_crds_are_served_without_the_fields_that_were_left_out() {
    let plane = plane().await;
    let machines = Api::<Machine>::namespaced(plane.client().unwrap(), &plane.create_namespace("crds").await.unwrap());
    let machine = from_value(json!({ "metadata": { "name": "a" } })).unwrap();
    machines.create(&PostParams::default(), &machine).await.unwrap();

    let status = json!({ "status": { "currentStatus": { "phase": "Pending" }, "waitingFor": "its Node" } });
    let stored = machines.patch_status("a", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    assert_eq!((stored.phase(), stored.status.waiting_for.as_str()), (&Phase::Pending, ""));
}

#[tokio::test]
async fn the_audit_log_shows_a_users_own_requests_and_refusals() {
    let plane = plane().await;
    let (stranger, other) = (plane.unprivileged_user("stranger").unwrap(), plane.cluster_admin("other").unwrap());
    Api::<Node>::all(other.client().await.unwrap()).list(&ListParams::default()).await.unwrap();
    Api::<Node>::all(stranger.client().await.unwrap()).list(&ListParams::default()).await.unwrap_err();

    let logged = async || stranger.requests().map(|requests| (!requests.is_empty()).then_some(requests)).unwrap();
    let requests = wait_for("the request is logged", PATIENCE, logged).await.unwrap();
    let [request] = &requests[..] else { panic!("{requests:?}") };
    assert!(request.is("list", "nodes") && !request.is_write() && request.code == 403, "{request:?}");
}

#[tokio::test]
async fn the_audit_log_tells_a_force_deletion_from_a_graceful_one() {
    let plane = plane().await;
    let user = plane.cluster_admin("deleter").unwrap();
    let pods = Api::<Pod>::namespaced(user.client().await.unwrap(), &plane.create_namespace("audit").await.unwrap());
    let spec = json!({ "nodeName": "nowhere", "containers": [{ "name": "app", "image": "app" }] });
    let pod = from_value(json!({ "metadata": { "name": "a" }, "spec": spec })).unwrap();
    pods.create(&PostParams::default(), &pod).await.unwrap();
    pods.delete("a", &DeleteParams::default()).await.unwrap();
    pods.delete("a", &DeleteParams::default().grace_period(0)).await.unwrap();

    let logged = async || Some(user.requests().unwrap()).filter(|requests| requests.len() == 3);
    let requests = wait_for("all three are logged", PATIENCE, logged).await.unwrap();
    assert_eq!(requests.iter().map(|request| request.is_force_deletion()).collect::<Vec<_>>(), [false, false, true]);
}

#[tokio::test]
async fn a_service_account_may_do_what_its_role_allows() {
    let plane = plane().await;
    let namespace = plane.create_namespace("rbac").await.unwrap();
    for command in [
        "create serviceaccount reader",
        "create role reader --verb=list --resource=configmaps",
        &format!("create rolebinding reader --role=reader --serviceaccount={namespace}:reader"),
    ] {
        plane.run("kubectl", command.split(' ').chain(["--namespace", &namespace])).await.unwrap();
    }
    let client = plane.service_account(&namespace, "reader").await.unwrap().client().await.unwrap();

    let config_maps = Api::<ConfigMap>::namespaced(client, &namespace);
    wait_for("it may list", PATIENCE, async || config_maps.list(&ListParams::default()).await).await.unwrap();
    let refusal = config_maps.delete("any", &DeleteParams::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 403), "{refusal}");
}

#[tokio::test]
async fn a_kubeconfig_through_a_link_works_until_the_link_is_cut() {
    let plane = plane().await;
    let link = Link::to(plane.port()).await.unwrap();
    let kubeconfig = plane.cluster_admin("remote").unwrap().kubeconfig_through(&link).unwrap();
    let ready = ["get", "--raw=/readyz", "--request-timeout=2s", "--kubeconfig", kubeconfig.to_str().unwrap()];
    wait_for("it answers", PATIENCE, async || plane.run("kubectl", ready).await).await.unwrap();

    link.cut();
    plane.run("kubectl", ready).await.unwrap_err();
}

#[tokio::test]
async fn budgets_are_computed_and_dependents_are_collected() {
    let plane = plane().await;
    let (client, namespace) = (plane.client().unwrap(), plane.create_namespace("controllers").await.unwrap());
    let machines = Api::<Machine>::namespaced(client.clone(), &namespace);
    let owner = from_value(json!({ "metadata": { "name": "owner" } })).unwrap();
    let uid = machines.create(&PostParams::default(), &owner).await.unwrap().metadata.uid;

    let budgets = Api::<PodDisruptionBudget>::namespaced(client, &namespace);
    let owners = json!([{ "apiVersion": mcm_api::API_VERSION, "kind": "Machine", "name": "owner", "uid": uid }]);
    let budget = json!({ "metadata": { "name": "a", "ownerReferences": owners }, "spec": { "minAvailable": 1 } });
    budgets.create(&PostParams::default(), &from_value(budget).unwrap()).await.unwrap();
    let observed = async || budgets.get("a").await.unwrap().status?.observed_generation;
    assert_eq!(wait_for("the budget is computed", PATIENCE, observed).await.unwrap(), 1);

    machines.delete("owner", &DeleteParams::default()).await.unwrap();
    wait_for("it is collected", PATIENCE, async || budgets.get_opt("a").await.unwrap().is_none()).await.unwrap();
}

#[tokio::test]
async fn every_example_is_accepted_with_no_unknown_field() {
    let examples = format!("{REPOSITORY}/examples,{REPOSITORY}/examples/policies");
    let check = ["create", "--dry-run=server", "--validate=strict", "--output=name", "--filename", &examples];
    let accepted = plane().await.run("kubectl", check).await.unwrap();
    assert!(accepted.lines().any(|name| name == "machine.machine.sapcloud.io/solo"), "{accepted}");
}
