//! One set of requests, whose answers must be the same in memory and from a real API server.

use http::Request;
use kube::{Client, client::Body};
use mcm_sandbox::ControlPlane;
use serde_json::{Value, json};

const MACHINES: &str = "/apis/machine.sapcloud.io/v1alpha1/namespaces/default/machines";
const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

struct Server(Client);

impl Server {
    async fn send(&self, verb: &str, collection: &str, path: &str, body: Value) -> (u16, Value) {
        let (method, media_type) = match verb {
            "MERGE" => ("PATCH", "application/merge-patch+json"),
            "STRATEGIC" => ("PATCH", "application/strategic-merge-patch+json"),
            method => (method, "application/json"),
        };
        let uri = format!("{collection}/{path}");
        let request =
            Request::builder().method(method).uri(uri.trim_end_matches('/')).header("content-type", media_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let (head, body) = self.0.send(request.body(Body::from(body)).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap())
    }

    async fn code(&self, verb: &str, collection: &str, path: &str, body: Value) -> u16 {
        self.send(verb, collection, path, body).await.0
    }

    async fn get(&self, collection: &str, name: &str) -> Value {
        self.send("GET", collection, name, Value::Null).await.1
    }

    async fn machine(&self, name: &str, finalizers: &[&str]) -> (u16, Value) {
        let metadata = json!({ "name": name, "finalizers": finalizers });
        let machine = json!({ "apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "Machine", "metadata": metadata });
        self.send("POST", MACHINES, "", machine).await
    }

    /// A pod on a node, with its name as its `app` label.
    async fn pod(&self, name: &str, phase: &str, ready: &str) {
        let spec = json!({ "nodeName": "n", "containers": [{ "name": "c", "image": "none" }] });
        let pod = json!({ "metadata": { "name": name, "labels": { "app": name } }, "spec": spec });
        assert_eq!(self.code("POST", PODS, "", pod).await, 201);
        let status = json!({ "status": { "phase": phase, "conditions": [{ "type": "Ready", "status": ready }] } });
        assert_eq!(self.code("MERGE", PODS, &format!("{name}/status"), status).await, 200);
    }

    /// The figures are the observed generation, and the healthy, desired and allowed pods.
    async fn budget(&self, name: &str, app: &str, [observed, healthy, desired, allowed]: [u8; 4]) {
        let spec = json!({ "selector": { "matchLabels": { "app": app } }, "maxUnavailable": 1 });
        assert_eq!(self.code("POST", BUDGETS, "", json!({ "metadata": { "name": name }, "spec": spec })).await, 201);
        let status = json!({
            "observedGeneration": observed, "currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": allowed,
        });
        assert_eq!(self.code("MERGE", BUDGETS, &format!("{name}/status"), json!({ "status": status })).await, 200);
    }

    async fn evict(&self, name: &str, options: Value) -> (u16, Value) {
        let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name }, "deleteOptions": options });
        self.send("POST", PODS, &format!("{name}/eviction"), eviction).await
    }
}

async fn conflicts(server: &Server) {
    let (_, first) = server.machine("versions", &[]).await;
    let (code, refusal) = server.machine("versions", &[]).await;
    assert_eq!((code, &refusal["reason"]), (409, &json!("AlreadyExists")));

    let version = &first["metadata"]["resourceVersion"];
    let patch = json!({ "metadata": { "resourceVersion": version }, "spec": { "providerID": "a" }, "status": { "lastKnownState": "a" } });
    let (code, second) = server.send("MERGE", MACHINES, "versions", patch.clone()).await;
    assert_eq!((code, &second["metadata"]["generation"], &second["status"]), (200, &json!(2), &Value::Null));
    for path in ["versions", "versions/status"] {
        assert_eq!(server.code("MERGE", MACHINES, path, patch.clone()).await, 409);
    }
    let (_, same) = server.send("MERGE", MACHINES, "versions", json!({ "spec": { "providerID": "a" } })).await;
    assert_eq!(same["metadata"]["resourceVersion"], second["metadata"]["resourceVersion"]);

    let patch = json!({ "spec": { "providerID": "b" }, "status": { "lastKnownState": "b" } });
    let (_, third) = server.send("MERGE", MACHINES, "versions/status", patch.clone()).await;
    assert_eq!(
        json!([third["metadata"]["generation"], third["spec"]["providerID"], third["status"]]),
        json!([2, "a", patch["status"]])
    );
    let (code, refusal) = server.send("MERGE", MACHINES, "none", patch).await;
    assert_eq!((code, &refusal["reason"]), (404, &json!("NotFound")));
}

async fn finalizers(server: &Server) {
    let set = |names: &[&str]| json!({ "metadata": { "finalizers": names } });
    server.machine("held", &["example.com/a"]).await;
    let (code, held) = server.send("DELETE", MACHINES, "held", json!({})).await;
    let metadata = &held["metadata"];
    assert!(code == 200 && metadata["deletionTimestamp"].is_string());
    assert_eq!(json!([metadata["deletionGracePeriodSeconds"], metadata["generation"]]), json!([0, 2]));
    assert_eq!(server.send("DELETE", MACHINES, "held", json!({})).await.1["metadata"], *metadata);
    assert_eq!(server.code("MERGE", MACHINES, "held", set(&["example.com/a", "example.com/b"])).await, 422);
    assert_eq!(server.code("MERGE", MACHINES, "held", set(&[])).await, 200);
    assert_eq!(server.get(MACHINES, "held").await["code"], 404);
}

async fn preconditions(server: &Server) {
    let (_, machine) = server.machine("pinned", &[]).await;
    let delete = async |wanted| server.code("DELETE", MACHINES, "pinned", json!({ "preconditions": wanted })).await;
    assert_eq!(delete(json!({ "uid": "other" })).await, 409);
    assert_eq!(delete(json!({ "resourceVersion": "1" })).await, 409);
    assert_eq!(delete(json!({ "uid": machine["metadata"]["uid"] })).await, 200);
    assert_eq!(delete(json!({})).await, 404);

    server.pod("marked", "Running", "True").await;
    let mark = |uid| json!({ "metadata": { "uid": uid }, "status": { "conditions": [{ "type": "Marked", "status": "True" }] } });
    assert_eq!(server.code("STRATEGIC", PODS, "marked/status", mark(json!("other"))).await, 422);
    let uid = server.get(PODS, "marked").await["metadata"]["uid"].take();
    let (_, pod) = server.send("STRATEGIC", PODS, "marked/status", mark(uid)).await;
    assert_eq!(pod["status"]["conditions"].as_array().unwrap().len(), 2);
}

async fn grace(server: &Server) {
    server.pod("running", "Running", "True").await;
    server.pod("finished", "Failed", "False").await;
    for name in ["running", "finished"] {
        assert_eq!(server.code("DELETE", PODS, name, json!({})).await, 200);
    }
    assert_eq!(server.get(PODS, "running").await["metadata"]["deletionGracePeriodSeconds"], 30);
    assert_eq!(server.get(PODS, "finished").await["code"], 404);
    server.send("DELETE", PODS, "running", json!({ "gracePeriodSeconds": 0 })).await;
    assert_eq!(server.get(PODS, "running").await["code"], 404);
}

async fn evictions(server: &Server) {
    for (name, phase, ready, budgets, want) in [
        ("free", "Running", "True", &[][..], 201),
        ("spare", "Running", "True", &[[1, 2, 1, 1]], 201),
        ("needed", "Running", "True", &[[1, 1, 1, 0]], 429),
        ("lagging", "Running", "True", &[[0, 2, 1, 1]], 429),
        ("pending", "Pending", "False", &[[1, 0, 1, 0]], 201),
        ("unready", "Running", "False", &[[1, 1, 1, 0]], 201),
        ("unready-and-short", "Running", "False", &[[1, 0, 1, 0]], 429),
        ("shared", "Running", "True", &[[1, 2, 1, 1], [1, 2, 1, 1]], 500),
    ] {
        server.pod(name, phase, ready).await;
        for (index, figures) in budgets.iter().enumerate() {
            server.budget(&format!("{name}-{index}"), name, *figures).await;
        }
        let (code, answer) = server.evict(name, json!({})).await;
        let is_deleting = server.get(PODS, name).await["metadata"]["deletionTimestamp"].is_string();
        assert_eq!((code, is_deleting), (want, want == 201), "{name}: {answer}");
        assert_eq!(answer["details"]["causes"][0]["reason"] == "DisruptionBudget", want == 429, "{name}: {answer}");
    }
    assert_eq!(server.get(BUDGETS, "spare-0").await["status"]["disruptionsAllowed"], 0);
    assert_eq!(server.evict("spare", json!({})).await.0, 201);
    assert_eq!(server.evict("none", json!({})).await.0, 404);
    server.pod("successor", "Running", "True").await;
    assert_eq!(server.evict("successor", json!({ "preconditions": { "uid": "other" } })).await.0, 409);
}

async fn all(client: Client) {
    let server = &Server(client);
    conflicts(server).await;
    finalizers(server).await;
    preconditions(server).await;
    grace(server).await;
    evictions(server).await;
}

#[tokio::test]
async fn the_cluster_in_memory_gives_these_answers() {
    all(mcm_simulation::in_memory_cluster()).await;
}

#[tokio::test]
async fn the_real_api_server_gives_these_answers() {
    let plane = ControlPlane::builder().without_controllers().start().await.unwrap();
    all(plane.client().unwrap()).await;
}
