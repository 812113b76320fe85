//! Planning under a policy, and steering a canary.

use serde_json::{Value, json};

use crate::{
    manifests::{ROLL, merged, object, pod, pool},
    operating::Managed,
};

fn policy(spec: Value) -> Value {
    let spec = merged(json!({ "selector": {} }), spec);
    object(mcm_api::API_VERSION, "MachinePolicy", "nights", json!({ "spec": spec }))
}

#[tokio::test]
async fn a_policy_is_planned_before_it_is_applied_and_explained_after() {
    let managed = Managed::with(pool("MachineDeployment", 2, json!({}))).await;
    let (site, (name, node)) = (&managed.site, managed.first());
    assert!(site.plugin("plan").await.succeeds().starts_with("No Machine falls due"));

    let nights =
        policy(json!({ "maxAge": "240h", "maxDisrupted": 1, "windows": [{ "from": "02:00", "until": "02:05" }] }));
    std::fs::write(site.home.path().join("nights.json"), nights.to_string()).unwrap();
    let plan = site.plugin("plan -f nights.json -o json").await;
    let times: Vec<_> = plan.json()["items"].as_array().unwrap().iter().map(|it| it["beginsAt"].to_string()).collect();
    assert!(plan.code == Some(0) && times.len() == 2 && times.iter().all(|time| time.contains("T02:0")), "{plan:?}");

    site.block(node).await;
    let plan = site.plugin("plan -f - < nights.json").await;
    assert!(
        plan.code == Some(3) && plan.out.contains("its drain will stall") && plan.out.contains("pdb/web"),
        "{plan:?}"
    );

    let protected = json!({ "metadata": { "labels": null, "annotations": { "karpenter.sh/do-not-disrupt": "true" } } });
    site.create([nights, pod("training", node, protected)]).await;
    site.shows(&format!("explain {name}"), &["Policies:    nights", "training"]).await;
    site.shows("explain mcd/pool", &["Policies:    nights", "Next:        Machine", "Age"]).await;
    site.shows("status", &["nights (policy)", "0 disrupted"]).await;
}

#[tokio::test]
async fn a_canary_fails_is_retried_and_is_promoted() {
    let template = json!({ "template": { "spec": { "creationTimeout": "3s" } } });
    let Managed { site, cloud, .. } = &Managed::with(pool("MachineDeployment", 2, json!({}))).await;
    site.create([policy(json!({ "canary": { "soak": "1h" } }))]).await;
    site.plugin("rollout promote pool").await.fails_in_one_line("has no canary");
    let patch = |spec: &Value| format!("patch mcd pool --type merge -p '{}'", json!({ "spec": spec }));
    site.kubectl(&patch(&template)).await;
    cloud.configure(|behavior| behavior.join_after = None);
    site.kubectl(ROLL).await;
    let followed = site.plugin("rollout status pool").await;
    assert!(followed.out.contains("never joined"), "{followed:?}");
    followed.fails_in_one_line("the canary of pool has failed");
    site.settles(2).await;

    cloud.configure(|behavior| behavior.join_after = Some(std::time::Duration::ZERO));
    site.kubectl(&patch(&json!({ "template": { "spec": { "creationTimeout": null } } }))).await;
    site.plugin("rollout retry pool").await.succeeds();
    site.shows("rollout status pool --watch=false", &["waits for its policy", "is watched until"]).await;
    assert_eq!(site.plugin("rollout promote pool").await.succeeds(), "machinedeployment/pool promoted\n");
    site.plugin("rollout status pool").await.succeeds();
}

#[tokio::test]
async fn a_forecast_follows_the_drain_rules_and_knows_where_surge_works() {
    let managed = Managed::with(pool("MachineDeployment", 1, json!({}))).await;
    let (site, (_, node)) = (&managed.site, managed.first());
    site.block(node).await;
    site.create([policy(json!({}))]).await;
    let reasons = async |drain: Value| {
        site.kubectl(&format!("patch mcp nights --type merge -p '{}'", json!({ "spec": { "drain": drain } }))).await;
        let forecast = site.plugin("forecast -o json").await.json();
        Value::from_iter(forecast["findings"].as_array().unwrap().iter().map(|finding| finding["reason"].clone()))
    };
    assert_eq!(reasons(json!({ "surge": true })).await, json!(["Surging"]));
    site.kubectl(
        r#"patch deployment web --type merge -p '{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}'"#,
    )
    .await;
    assert_eq!(reasons(json!({})).await, json!(["BudgetAllowsNoEvictions", "SurgeNotPossible"]));
    let unlabelled = json!({ "matchExpressions": [{ "key": "team", "operator": "DoesNotExist" }] });
    let rules = json!([{ "namespaces": unlabelled, "behavior": "WaitCompleted" }]);
    assert_eq!(reasons(json!({ "rules": rules })).await, json!(["PodNotCompleted"]));
}
