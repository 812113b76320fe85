//! The forecast against what the eviction API then does, on a cluster without our CRDs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::EvictParams};
use mcm_sandbox::{ControlPlane, holds_for};
use serde_json::{Value, json};

use crate::{
    manifests::{budget, deployment, merged, node, object, pod},
    site::{Site, plain, pruning, until},
};

/// Two nodes to drain, and a third that stays.
struct Trial {
    site: Site,
    here: String,
    there: String,
    elsewhere: String,
    /// The pods that have yet to be evicted.
    left: Vec<String>,
}

fn least(amount: impl Into<Value>) -> Value {
    budget("guard", json!({ "minAvailable": amount.into() }))
}

fn most(amount: i32) -> Value {
    budget("guard", json!({ "maxUnavailable": amount }))
}

impl Trial {
    async fn new() -> Self {
        Self::on(plain().await).await
    }

    async fn on(plane: &'static ControlPlane) -> Self {
        let site = Site::on(plane).await;
        let [here, there, elsewhere] = ["a", "b", "c"].map(|letter| format!("{}-{letter}", site.namespace));
        site.create([node(&here), node(&there)]).await;
        Self { site, here, there, elsewhere, left: Vec::new() }
    }

    /// Creates the objects, and starts their pods. Those whose name starts with `sick` do not get ready.
    async fn run(&mut self, objects: impl IntoIterator<Item = Value>, pods: usize) {
        self.site.create(objects).await;
        until("the pods exist", async || self.site.pods().await.len() == pods).await;
        self.site.run_pods(|name| !name.starts_with("sick")).await;
        let must_leave = |pod: &&Pod| pod.spec.as_ref().unwrap().node_name.as_ref() != Some(&self.elsewhere);
        self.left = self.site.pods().await.iter().filter(must_leave).map(ResourceExt::name_any).collect();
    }

    /// As [`Self::run`], until the budgets count so many expected and healthy pods.
    async fn settle(&mut self, objects: impl IntoIterator<Item = Value>, pods: usize, counts: [i32; 2]) {
        self.run(objects, pods).await;
        self.site.budgets_count(counts).await;
    }

    fn question(&self) -> String {
        format!("forecast node/{} no/{} -o json", self.here, self.there)
    }

    async fn forecast(&self, verdict: &str, reasons: &[&str]) -> Value {
        let ran = self.site.plugin(&self.question()).await;
        let forecast = ran.json();
        let found: Vec<_> = forecast["findings"].as_array().unwrap().iter().map(|it| &it["reason"]).collect();
        let code = if verdict == "Stalls" { 3 } else { 0 };
        assert_eq!(json!([ran.code, forecast["verdict"], found]), json!([code, verdict, reasons]), "{}", ran.out);
        forecast
    }

    /// Asks once for each pod that is left. `Err` has the server's refusals.
    async fn evict(&mut self) -> Result<(), String> {
        let (api, mut refusals) = (self.site.api::<Pod>(), String::new());
        for name in std::mem::take(&mut self.left) {
            match api.evict(&name, &EvictParams::default()).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) if [429, 500].contains(&status.code) => {
                    refusals += &status.message;
                    self.left.push(name);
                }
                Err(error) => panic!("{error}"),
            }
        }
        if self.left.is_empty() { Ok(()) } else { Err(refusals) }
    }

    /// Lets happen all that can happen by itself, and asks again.
    async fn wait_and_evict(&mut self) -> Result<(), String> {
        self.site.run_pods(|_| true).await;
        self.evict().await
    }

    async fn is_clear(&mut self) -> Value {
        let forecast = self.forecast("Clear", &[]).await;
        assert_eq!(self.evict().await, Ok(()));
        forecast
    }

    async fn is_delayed(&mut self, reason: &str) {
        self.forecast("Delayed", &[reason]).await;
        assert!(self.evict().await.unwrap_err().contains("disruption budget"));
        until("waiting ends the drain", async || self.wait_and_evict().await).await;
    }

    /// Waiting does not end the drain, and the printed commands under `way_out` do.
    async fn stalls(&mut self, reason: &str, way_out: &str) {
        let forecast = self.forecast("Stalls", &[reason]).await;
        let is_refused = async || self.wait_and_evict().await.is_err();
        holds_for("evictions are refused", Duration::from_secs(2), is_refused).await.unwrap();

        let commands = &forecast["findings"][0][way_out];
        for command in commands.as_array().map_or(std::slice::from_ref(commands), Vec::as_slice) {
            self.site.sh(command.as_str().unwrap()).await.succeeds();
        }
        until("the printed change ends the drain", async || self.wait_and_evict().await).await;
    }
}

#[tokio::test]
async fn a_budget_with_room_is_clear() {
    let mut trial = Trial::new().await;
    trial.settle([deployment("a", 1, &trial.here), deployment("b", 2, &trial.elsewhere), most(1)], 3, [3, 3]).await;
    trial.is_clear().await;
}

#[tokio::test]
async fn a_budget_that_allows_nothing_stalls_until_it_is_patched_or_its_workload_scaled() {
    for (budget, way_out) in
        [(most(0), "fix"), (least("100%"), "fix"), (least(2), "alternative"), (least("67%"), "alternative")]
    {
        let mut trial = Trial::new().await;
        trial.settle([deployment("web", 2, &trial.here), budget], 2, [2, 2]).await;
        trial.stalls("BudgetAllowsNoEvictions", way_out).await;
    }
}

#[tokio::test]
async fn a_budget_over_the_primary_of_a_workload_stalls_until_it_is_patched() {
    for (budget, expected) in [(least(1), 1), (most(1), 3), (least("50%"), 3)] {
        let mut trial = Trial::new().await;
        let spec = deployment("db", 3, "")["spec"].take();
        trial.site.create([object("apps/v1", "StatefulSet", "db", json!({ "spec": spec }))]).await;
        let uid = trial.site.kubectl("get statefulset db -o jsonpath={.metadata.uid}").await;
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid, "controller": true });
        let member = |name, node, role| {
            pod(name, node, json!({ "metadata": { "labels": { "role": role }, "ownerReferences": [owner] } }))
        };
        let objects = [
            member("db-0", &trial.here, "primary"),
            member("db-1", &trial.elsewhere, "standby"),
            member("db-2", &trial.elsewhere, "standby"),
            merged(budget, json!({ "spec": { "selector": { "matchLabels": { "role": "primary" } } } })),
        ];
        trial.settle(objects, 3, [expected, 1]).await;
        trial.stalls("BudgetAllowsNoEvictions", "fix").await;
    }
}

#[tokio::test]
async fn overlapping_budgets_stall_although_each_has_room() {
    let mut trial = Trial::new().await;
    let other = budget("other", json!({ "maxUnavailable": 1 }));
    trial.settle([deployment("web", 1, &trial.here), most(1)], 1, [1, 1]).await;
    // When a pod changes, the disruption controller brings only one of its budgets up to date.
    trial.settle([other], 1, [1, 1]).await;
    trial.stalls("SeveralBudgets", "fix").await;
}

#[tokio::test]
async fn a_budget_that_counts_the_replicas_of_bare_pods_stalls() {
    let mut trial = Trial::new().await;
    trial.settle([pod("a", &trial.here, json!({})), pod("b", &trial.elsewhere, json!({})), most(1)], 2, [0, 2]).await;
    trial.stalls("BudgetOverUnmanagedPods", "fix").await;
}

#[tokio::test]
async fn a_budget_over_an_owner_that_cannot_be_scaled_stalls() {
    let mut trial = Trial::new().await;
    let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1", "controller": true });
    trial
        .settle([pod("a", &trial.here, json!({ "metadata": { "ownerReferences": [owner] } })), most(1)], 1, [0, 0])
        .await;
    trial.stalls("BudgetSyncFailed", "fix").await;
}

#[tokio::test]
async fn a_budget_that_bare_pods_on_two_nodes_would_spend_stalls_although_each_node_is_clear() {
    let mut trial = Trial::new().await;
    trial.settle([pod("a", &trial.here, json!({})), pod("b", &trial.there, json!({})), least(1)], 2, [2, 2]).await;
    assert!(trial.site.plugin(&format!("forecast node/{}", trial.here)).await.succeeds().contains("is clear"));
    trial.stalls("BudgetRunsDry", "fix").await;
}

#[tokio::test]
async fn a_budget_that_two_nodes_share_delays() {
    let mut trial = Trial::new().await;
    // Not `maxUnavailable`: between an eviction and its replacement, that would lose sight of a whole Deployment.
    trial.settle([deployment("a", 1, &trial.here), deployment("b", 1, &trial.there), least(1)], 2, [2, 2]).await;
    trial.is_delayed("BudgetShared").await;
}

#[tokio::test]
async fn a_budget_that_is_used_up_elsewhere_delays() {
    let mut trial = Trial::new().await;
    trial.settle([deployment("a", 1, &trial.here), deployment("sick", 1, &trial.elsewhere), most(1)], 2, [2, 1]).await;
    trial.is_delayed("BudgetUsedUp").await;
}

#[tokio::test]
async fn unready_pods_are_held_unless_their_budget_lets_them_go() {
    let mut trial = Trial::new().await;
    trial.settle([deployment("sick", 2, &trial.here), most(1)], 2, [2, 0]).await;
    trial.is_delayed("UnreadyPodHeld").await;

    let mut trial = Trial::new().await;
    let lenient = budget("guard", json!({ "maxUnavailable": 0, "unhealthyPodEvictionPolicy": "AlwaysAllow" }));
    trial.settle([deployment("sick", 2, &trial.here), lenient], 2, [2, 0]).await;
    trial.is_clear().await;
}

#[tokio::test]
async fn a_budget_without_a_status_delays_until_it_has_one() {
    let mut trial = Trial::on(pruning().await).await;
    trial.run([pod("a", &trial.here, json!({})), least(0)], 1).await;
    trial.forecast("Delayed", &["BudgetStatusLagging"]).await;
    assert!(trial.evict().await.is_err());

    let counts = json!({ "observedGeneration": 1, "expectedPods": 1, "currentHealthy": 1, "disruptionsAllowed": 1 });
    trial.site.kubectl(&format!("patch pdb guard --subresource status -p '{}'", json!({ "status": counts }))).await;
    trial.is_clear().await;
}

#[tokio::test]
async fn pods_that_linger_after_their_eviction_delay() {
    let mut trial = Trial::new().await;
    let kept = pod("kept", &trial.here, json!({ "metadata": { "finalizers": ["example.com/keep"] } }));
    let slow = pod("slow", &trial.here, json!({ "spec": { "terminationGracePeriodSeconds": 1 } }));
    trial.run([kept, slow], 2).await;
    let warnings = trial.is_clear().await["warnings"].to_string();
    assert!(warnings.contains("a finalizer may keep"), "{warnings}");

    trial.site.shows(&trial.question(), &["PodFinalizer", "PodStuckTerminating"]).await;
    trial.forecast("Delayed", &["PodFinalizer", "PodStuckTerminating"]).await;
    assert_eq!(trial.site.pods().await.len(), 2);
}

#[tokio::test]
async fn a_forecast_only_reads_and_warns_of_what_would_be_lost() {
    let mut trial = Trial::new().await;
    let scratch = json!({ "spec": { "volumes": [{ "name": "scratch", "emptyDir": {} }] } });
    trial.run([pod("debug", &trial.here, scratch)], 1).await;
    let user = trial.site.plane.cluster_admin("reader").unwrap();
    let asked = format!("{} --kubeconfig {}", trial.question(), user.kubeconfig().unwrap().display());
    let warnings = trial.site.plugin(&asked).await.json()["warnings"].take();
    assert_eq!([&warnings[0]["reason"], &warnings[1]["reason"]], ["NotRecreated", "LocalData"]);

    let last = async || {
        Some(user.requests().unwrap()).filter(|all| all.iter().any(|it| it.is("list", "poddisruptionbudgets")))
    };
    assert!(until("the audit log is written", last).await.iter().all(|request| request.verb == "list"));
    trial.is_clear().await;
    assert_eq!(trial.site.pods().await, []);
}
