//! The controller as Gardener runs it: its flags, its roles, and CRDs that prune our extra status fields.

use std::time::Duration;

use mcm_sandbox::{
    ControlPlane, Controller,
    control_plane::{Identity, crds_without_status_fields},
    holds_for, wait_for,
};
use serde_json::{Value, json};

use super::{probes::until_ready, roles, scenario::Scenario};
use crate::{
    objects::Kube,
    world::{BINARY, World},
};

/// Those for upstream's manager, without the kubeconfigs, the namespace and the port.
const MANAGER_FLAGS: &str = "--machine-safety-overshooting-period=1m --safety-up=2 --safety-down=1 \
    --concurrent-syncs=30 --kube-api-qps=150 --kube-api-burst=200 --v=3";
/// Those for its provider sidecar.
const SIDECAR_FLAGS: &str = "--kube-api-qps=100 --kube-api-burst=200 --machine-creation-timeout=20m \
    --machine-drain-timeout=2h --machine-health-timeout=10m --machine-safety-apiserver-statuscheck-timeout=30s \
    --machine-safety-apiserver-statuscheck-period=1m --machine-safety-orphan-vms-period=30m --v=3";

const USUAL_VERBS: &str = "create delete deletecollection get list patch update watch";

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|list| list.split_whitespace().collect::<Vec<_>>());
    json!({ "apiGroups": [group], "resources": resources, "verbs": verbs })
}

async fn grant(kube: &Kube, kind: &str, user: &Identity, rules: Value) {
    kube.create(kind, user.user(), json!({ "rules": rules })).await;
    let role = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": user.user() });
    let binding = json!({ "roleRef": role, "subjects": [{ "kind": "User", "name": user.user() }] });
    kube.create(&format!("{kind}Binding"), user.user(), binding).await;
}

async fn control_user(World { plane, kube, .. }: &World<'_>) -> Identity {
    let user = plane.unprivileged_user("seed").unwrap();
    let kinds = ["machines", "machineclasses", "machinesets", "machinedeployments"];
    let mut leases = rule("coordination.k8s.io", "leases", "get watch update");
    leases["resourceNames"] = json!(["machine-controller", "machine-controller-manager"]);
    let rules = json!([
        rule(mcm_api::GROUP, &kinds.map(|kind| format!("{kind} {kind}/status")).join(" "), USUAL_VERBS),
        rule("", "secrets", USUAL_VERBS),
        rule("", "events", "get list create patch update"),
        rule("coordination.k8s.io", "leases", "create"),
        leases,
    ]);
    grant(kube, "Role", &user, rules).await;
    user
}

async fn target_user(World { plane, kube, .. }: &World<'_>) -> Identity {
    let (user, kube) = (plane.unprivileged_user("shoot").unwrap(), kube.within("kube-system"));
    let core = "nodes nodes/status endpoints replicationcontrollers pods persistentvolumes persistentvolumeclaims";
    let rules = json!([
        rule("", core, USUAL_VERBS),
        rule("apps", "replicasets statefulsets daemonsets deployments", USUAL_VERBS),
        rule("batch", "jobs cronjobs", USUAL_VERBS),
        rule("", "pods/eviction", "create"),
        rule("policy", "poddisruptionbudgets", "list watch"),
        rule("storage.k8s.io", "volumeattachments", "get list watch delete"),
    ]);
    grant(&kube, "ClusterRole", &user, rules).await;
    grant(&kube, "Role", &user, json!([rule("", "secrets", "create get list delete")])).await;
    user
}

#[tokio::test]
async fn gardeners_flags_roles_and_crds_are_enough() {
    let crds = crds_without_status_fields(&["waitingFor", "blockers", "selector"]);
    let plane = ControlPlane::builder().crds(crds).start().await.unwrap();
    let world = World::on(&plane).await;
    let scenario = Scenario { control: &world, target: &world };
    let (seed, shoot) = (control_user(&world).await, target_user(&world).await);
    let container = Controller::builder(BINARY, seed.kubeconfig().unwrap())
        .target_kubeconfig(shoot.kubeconfig().unwrap())
        .namespace(&world.kube.namespace)
        .flag("--leader-elect");
    let manager = container.clone().flags(MANAGER_FLAGS.split_whitespace()).start().unwrap();
    let sidecar = container.flags(SIDECAR_FLAGS.split_whitespace()).cloud(&world.cloud);
    let sidecar = sidecar.flag("--controllers=machine").start().unwrap();
    tokio::join!(until_ready(&manager), until_ready(&sidecar));

    world.pool("MachineDeployment", 2, json!({})).await;
    tokio::join!(scenario.block_a_drain(), scenario.roll_out(), scenario.repair_in_a_standalone_set());

    let is_rolled = |it: &Value| it["status"]["replicas"] == 2 && it["status"]["availableReplicas"] == 2;
    let deployment = world.becomes("MachineDeployment", "pool", "is rolled", is_rolled).await;
    let blocked = world.kube.get("Machine", "solo").await;
    assert_eq!([&blocked["status"]["blockers"], &deployment["status"]["selector"]], [&Value::Null; 2]);
    // A write that the server prunes to nothing changes no version, so only the audit log shows it.
    let writes = || {
        let requests = seed.requests().unwrap();
        requests.iter().filter(|it| it.is_write() && it.object.api_group == mcm_api::GROUP).count()
    };
    let rests = async || {
        let before = writes();
        holds_for("nothing is written", Duration::from_secs(3), async || writes() == before).await
    };
    wait_for("the controllers come to rest", Duration::from_secs(15), rests).await.unwrap();

    scenario.finish_the_drain().await;
    assert_eq!(roles::refused(&seed.requests().unwrap()), [""; 0]);
    assert_eq!(roles::refused(&shoot.requests().unwrap()), ["get leases", "patch pods/status"]);
    assert!(sidecar.log().contains("permissions are missing: patch pods/status in the target cluster."));
    for log in [manager.log(), sidecar.log()] {
        assert!(!log.contains("has no effect"), "{log}");
        assert!(log.lines().all(|line| line.starts_with(['I', 'W', 'E']) && line.contains("] \"")), "{log}");
    }
}
