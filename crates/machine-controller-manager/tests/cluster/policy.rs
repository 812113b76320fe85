//! MachinePolicies, on the real API server.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use mcm_sandbox::{ControlPlane, Signal, holds_for};
use serde_json::{Value, json};

use crate::{
    objects::{items, name_of, text},
    world::{PATIENCE, World, merged, stays, until},
};

const DEPLOYMENT: &str = "MachineDeployment";
const POLICY: &str = "MachinePolicy";
const HOOK: &str = "pre-drain.hook.machine.sapcloud.io/test";

fn frozen() -> Value {
    let in_hours = |hours| format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(hours));
    json!({ "freezes": [{ "from": in_hours(-1), "until": in_hours(1), "reason": "stocktaking" }] })
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

impl World<'_> {
    pub async fn policy(&self, spec: Value) {
        self.kube.create(POLICY, "p", json!({ "spec": merged(json!({ "selector": {} }), spec) })).await;
    }

    async fn progress_says(&self, words: &str) -> Value {
        let says = |pool: &Value| condition(pool, "Progressing").to_string().contains(words);
        self.becomes(DEPLOYMENT, "pool", &format!("says {words:?}"), says).await
    }

    async fn terminating(&self) -> Vec<String> {
        let machines = self.kube.list("Machine").await;
        machines
            .iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_string())
            .map(|it| name_of(it).into())
            .collect()
    }
}

#[tokio::test]
async fn the_api_server_refuses_a_mistake_and_takes_the_examples() {
    let world = World::new().await;
    let window = |patch| json!({ "windows": [merged(json!({ "from": "22:00", "until": "04:00" }), patch)] });
    for (spec, field) in [
        (json!({ "selector": null }), "spec.selector"),
        (json!({ "maxAge": "30d" }), "spec.maxAge"),
        (json!({ "maxAge": "0s" }), "spec.maxAge"),
        (json!({ "maxDisrupted": "110%" }), "spec.maxDisrupted"),
        (json!({ "maxDisrupted": "10" }), "spec.maxDisrupted"),
        (json!({ "maxRepairs": -1 }), "spec.maxRepairs"),
        (json!({ "doNotDisruptTimeout": "-1h" }), "spec.doNotDisruptTimeout"),
        (json!({ "canary": { "machines": 0 } }), "spec.canary.machines"),
        (window(json!({ "from": "25:00" })), "spec.windows[0].from"),
        (window(json!({ "until": "4am" })), "spec.windows[0].until"),
        (window(json!({ "days": ["Saturday"] })), "spec.windows[0].days[0]"),
        (window(json!({ "timeZone": "Europe/Bern" })), "spec.windows[0].timeZone"),
        (window(json!({ "timeZone": "Local" })), "spec.windows[0].timeZone"),
        (window(json!({ "timeZone": "+02:00" })), "spec.windows[0].timeZone"),
        (json!({ "freezes": [{ "from": "2027-01-01", "until": "2027-01-02T00:00:00Z" }] }), "spec.freezes[0].from"),
        (
            json!({ "freezes": [{ "from": "2027-01-03T00:00:00Z", "until": "2027-01-02T00:00:00Z" }] }),
            "spec.freezes[0]",
        ),
    ] {
        let policy = json!({ "spec": merged(json!({ "selector": {} }), spec) });
        let error = world.kube.try_create(POLICY, "p", policy).await.unwrap_err().to_string();
        assert!(error.contains(field), "{field}: {error}");
    }
    world.policy(window(json!({ "timeZone": "America/Argentina/Buenos_Aires" }))).await;
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/policies");
    world.plane.run("kubectl", ["apply", "--dry-run=server", "-f", examples]).await.unwrap();
}

#[tokio::test]
async fn a_wait_shows_in_the_policy_and_the_metrics_and_costs_no_request() {
    let world = World::new().await;
    let controller = world.start(&[]);
    world.policy(merged(frozen(), json!({ "maxDisrupted": "10%", "maxAge": "720h" }))).await;
    world.pool(DEPLOYMENT, 2, json!({})).await;
    world.settles(2, "small").await;
    world.roll("large").await;
    world.progress_says("stocktaking").await;
    let is_queued = |policy: &Value| policy["status"]["queue"][1]["cause"] == "Rollout";
    let policy = world.becomes(POLICY, "p", "has its queue", is_queued).await;
    let (status, thaw) = (&policy["status"], &policy["spec"]["freezes"][0]["until"]);
    assert_eq!([&status["pools"], &status["disrupted"], &status["allowed"]], [1, 0, 1]);
    assert_eq!([&status["nextWindow"]["from"], &status["queue"][0]["notBefore"]], [thaw, thaw]);
    assert_eq!(condition(&policy, "DisruptionAllowed")["reason"], "Freeze");

    let scrape = controller.get("/metrics").await.unwrap().1;
    for (metric, end) in [
        ("mcm_pool_queued_machines", "reason=\"Freeze\"} 2.0"),
        ("mcm_pool_max_age_seconds", " 2592000.0"),
        ("mcm_policy_disruptions_allowed", " 1.0"),
        ("mcm_policy_open", " 0.0"),
    ] {
        assert!(scrape.lines().any(|line| line.starts_with(metric) && line.ends_with(end)), "{metric}: {scrape}");
    }
    let requests = || {
        let all = world.identity.requests().unwrap().into_iter();
        all.filter(|it| !["leases", "events"].contains(&&*it.object.resource) && it.verb != "watch").count()
    };
    until("no request is made for three seconds", async || {
        let before = requests();
        holds_for("quiet", Duration::from_secs(3), async || requests() == before).await
    })
    .await;
    world.kube.delete(POLICY, "p").await;
    world.settles(2, "large").await;
}

#[tokio::test]
async fn one_budget_holds_across_a_crash_and_goes_to_each_pool_in_turn() {
    let world = World::new().await;
    let controller = world.start(&[]);
    world.policy(json!({ "maxDisrupted": 1 })).await;
    let strategy = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 2 } });
    world.pool(DEPLOYMENT, 2, json!({ "strategy": strategy })).await;
    let labels = json!({ "name": "other" });
    let own = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } });
    let spec = merged(world.kube.get(DEPLOYMENT, "pool").await["spec"].take(), own);
    world.kube.create(DEPLOYMENT, "other", json!({ "spec": spec })).await;
    let hook = |value: Option<&str>| json!({ "metadata": { "annotations": { HOOK: value } } });
    for machine in world.settles(4, "small").await {
        world.kube.patch("Machine", &machine, hook(Some(""))).await;
    }
    world.roll("large").await;
    let large = json!({ "spec": { "template": { "spec": { "class": { "name": "large" } } } } });
    world.kube.patch(DEPLOYMENT, "other", large).await;
    until("one is being deleted", async || world.terminating().await.len() == 1).await;
    controller.signal(Signal::Kill).unwrap();
    controller.wait(PATIENCE).await.unwrap();

    let (_controller, mut pools) = (world.start(&[]), Vec::new());
    world.becomes(POLICY, "p", "names it", |policy| policy["status"]["disruptedMachines"][0].is_string()).await;
    for _ in 0..4 {
        let machine = until("one is being deleted", async || world.terminating().await.pop()).await;
        stays("and no other", async || world.terminating().await.len() == 1).await;
        world.kube.patch("Machine", &machine, hook(None)).await;
        world.gone("Machine", &machine).await;
        pools.push(machine.starts_with("pool"));
    }
    assert_ne!(pools[1], pools[2], "{pools:?}");
    world.settles(4, "large").await;
}

#[tokio::test]
async fn a_pod_that_crash_loops_only_on_the_canary_takes_the_rollout_back() {
    let world = World::new().await;
    let _controller = world.start(&[]);
    world.policy(json!({ "canary": { "soak": "100s" } })).await;
    world.pool(DEPLOYMENT, 2, json!({})).await;
    world.settles(2, "small").await;
    world.roll("large").await;
    world.progress_says("CanarySoaking").await;

    let web = world.owner("ReplicaSet", "web", 2).await;
    for vm in world.cloud.live_vms() {
        world.pod(vm.class(), vm.node_name(), web.clone()).await;
    }
    let state = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
    let container =
        json!({ "name": "c", "image": "app", "imageID": "", "ready": false, "restartCount": 4, "state": state });
    world.kube.patch_status("Pod", "large", json!({ "containerStatuses": [container] })).await;
    world.set_ready("large", false).await;
    let pool = world.progress_says("large crash-loops").await;
    assert_eq!(pool["spec"]["template"]["spec"]["class"]["name"], "large");
    world.settles(2, "small").await;
    assert!(world.event("pool", "CanaryFailed").await.contains("1 of 1 pods"));
    let has_entry = |pool: &Value| items(&pool["status"]["history"]).iter().any(|it| it["cause"] == "CanaryFailed");
    world.becomes(DEPLOYMENT, "pool", "has it in its history", has_entry).await;
}

#[tokio::test]
async fn a_crd_that_comes_later_is_noticed_and_its_absence_is_logged_once() {
    let (late, early): (Vec<_>, Vec<_>) =
        mcm_api::crds().into_iter().partition(|it| it["spec"]["names"]["kind"] == POLICY);
    let plane = ControlPlane::builder().crds(early).without_controllers().start().await.unwrap();
    let world = World::on(&plane).await;
    let controller = world.start(&[]);
    world.pool(DEPLOYMENT, 1, json!({})).await;
    world.settles(1, "small").await;
    world.roll("large").await;
    world.settles(1, "large").await;
    until("it has asked again", async || world.requests("list", "machinepolicies").len() > 1).await;

    let crd: CustomResourceDefinition = serde_json::from_value(late[0].clone()).unwrap();
    kube::Api::all(plane.client().unwrap()).create(&Default::default(), &crd).await.unwrap();
    until("the kind is served", async || {
        world.kube.try_create(POLICY, "p", json!({ "spec": { "selector": {} } })).await
    })
    .await;
    let is_in_force = |policy: &Value| text(&condition(policy, "Ready")["status"]) == "True";
    world.becomes(POLICY, "p", "is in force", is_in_force).await;
    let log = controller.log();
    assert_eq!(log.lines().filter(|line| line.contains("going on without")).count(), 1, "{log}");
    assert!(!log.contains("WARN"), "{log}");
}
