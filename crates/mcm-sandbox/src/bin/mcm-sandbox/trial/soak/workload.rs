//! Applications under budgets, a daemon on every node, and a record of how they fared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use mcm_sandbox::wait_for;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::PATIENCE;
use crate::trial::Rig;
use crate::trial::mirror::Mirror;
use crate::trial::rest::{BUDGETS, DAEMON_SETS, REPLICA_SETS};

pub(super) const DAEMON: &str = "daemon";
const REPLICAS: usize = 5;
const MAX_UNAVAILABLE: usize = 1;

#[derive(Default)]
pub(super) struct Record {
    /// The node of every pod that was seen bound.
    pub nodes: BTreeMap<String, String>,
    /// The applications that have had all their pods ready.
    whole: BTreeSet<String>,
    /// Those that had fewer than their budget asks for after that.
    pub broken: BTreeSet<String>,
}

pub(super) struct Workload {
    pub record: Arc<Mutex<Record>>,
    _pods: Mirror<Pod>,
}

impl Workload {
    /// Starts about one pod per Machine, and waits until all are ready.
    pub async fn start(rig: &Rig, machines: usize) -> Result<Self> {
        let (record, apps) = (Arc::new(Mutex::new(Record::default())), machines / REPLICAS);
        let kept = Arc::clone(&record);
        let pods = Mirror::start(&rig.rest.0, move |pod, all| kept.lock().observe(pod, all));
        rig.rest.create(DAEMON_SETS, DAEMON, json!({ "spec": spec(DAEMON) })).await?;
        for app in (0..apps).map(|number| format!("app-{number}")) {
            let mut spec = spec(&app);
            let budget = json!({ "selector": spec["selector"], "maxUnavailable": MAX_UNAVAILABLE });
            spec["replicas"] = json!(REPLICAS);
            rig.rest.create(REPLICA_SETS, &app, json!({ "spec": spec })).await?;
            rig.rest.create(BUDGETS, &app, json!({ "spec": budget })).await?;
        }
        wait_for("all applications are ready", PATIENCE, async || record.lock().whole.len() == apps).await?;
        Ok(Self { record, _pods: pods })
    }
}

fn spec(app: &str) -> Value {
    let (labels, container) = (json!({ "app": app }), json!({ "name": "main", "image": "images.example/app:1" }));
    let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
    json!({ "selector": { "matchLabels": labels }, "template": template })
}

impl Record {
    fn observe(&mut self, pod: &Pod, all: &Store<Pod>) {
        self.nodes.extend(pod.spec.as_ref().and_then(|spec| Some((pod.name_any(), spec.node_name.clone()?))));
        let Some(app) = pod.labels().get("app").filter(|app| *app != DAEMON) else { return };
        let ready = all.state().iter().filter(|other| other.labels().get("app") == Some(app) && serves(other)).count();
        if ready >= REPLICAS {
            self.whole.insert(app.clone());
        } else if ready < REPLICAS - MAX_UNAVAILABLE && self.whole.contains(app) {
            self.broken.insert(app.clone());
        }
    }
}

fn serves(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
