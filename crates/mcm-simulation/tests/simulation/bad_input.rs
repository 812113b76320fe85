//! The real controllers, given odd objects and odd providers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use mcm_api::{
    Metadata,
    keys::{annotation, finalizer},
};
use mcm_controller::Environment;
use mcm_provider::{Deletion, Error, ErrorCode, MachineRequest, Provider, Result, Vm, async_trait};
use parking_lot::Mutex;
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// The Machine that is always in order, and must not be held up by the odd one.
const NEIGHBOUR: &str = "neighbour";
/// No description is longer, whatever it quotes.
const LONGEST_DESCRIPTION: usize = 3000;

/// How the provider answers for any Machine but the neighbour.
#[derive(Clone, Debug, Default)]
enum Temper {
    #[default]
    Sound,
    Silent,
    Panics,
    Fails(String),
    Names(String, String),
}

#[derive(Default)]
struct Cloud {
    temper: Temper,
    /// The length of each VM's boot script.
    vms: Mutex<BTreeMap<String, usize>>,
}

impl Cloud {
    async fn answer(&self, name: &str) -> Result<Vm> {
        match if name == NEIGHBOUR { &Temper::Sound } else { &self.temper } {
            Temper::Sound => Ok(Vm::new(format!("cloud:///{name}"), &name[..name.len().min(20)])),
            Temper::Silent => std::future::pending().await,
            Temper::Panics => std::panic::resume_unwind(Box::new("a bug")),
            Temper::Fails(text) => Err(Error::new(ErrorCode::Internal, text).with_last_known_state(text)),
            Temper::Names(id, node) => Ok(Vm::new(id, node)),
        }
    }
}

#[async_trait]
impl Provider for Cloud {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm> {
        let vm = self.answer(request.machine.name()).await?;
        self.vms.lock().insert(request.machine.name().into(), request.secret.get("userData").unwrap().len());
        Ok(vm)
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm> {
        let exists = self.vms.lock().contains_key(request.machine.name());
        if exists { self.answer(request.machine.name()).await } else { Err(Error::not_found("no VM")) }
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<Deletion> {
        self.vms.lock().remove(request.machine.name());
        Ok(Deletion::default())
    }
}

struct Bench {
    client: Client,
    cloud: Arc<Cloud>,
}

impl Bench {
    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let (group, version) = if kind == "Secret" { ("", "v1") } else { (mcm_api::GROUP, mcm_api::VERSION) };
        Api::default_namespaced_with(
            self.client.clone(),
            &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
        )
    }

    async fn create(&self, kind: &str, name: &str, mut object: Value) {
        object["metadata"]["name"] = json!(name);
        self.api(kind).create(&Default::default(), &serde_json::from_value(object.clone()).unwrap()).await.unwrap();
        let status = Patch::Merge(json!({ "status": object.get("status").unwrap_or(&json!({})) }));
        self.api(kind).patch_status(name, &PatchParams::default(), &status).await.unwrap();
    }

    async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(kind).get_opt(name).await.unwrap())
    }

    /// Requires that a new neighbour gets its VM at once, and that after five minutes writes have all but ceased.
    async fn settle(&self) {
        sleep(Duration::from_secs(5)).await;
        if self.get("Machine", NEIGHBOUR).await.is_null() {
            self.create("Machine", NEIGHBOUR, machine(json!({}))).await;
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(self.get("Machine", NEIGHBOUR).await["status"]["currentStatus"]["phase"], "Pending");
        let version = async || -> usize {
            self.api("Secret")
                .list(&Default::default())
                .await
                .unwrap()
                .metadata
                .resource_version
                .unwrap()
                .parse()
                .unwrap()
        };
        sleep(Duration::from_mins(5)).await;
        let before = version().await;
        sleep(Duration::from_mins(1)).await;
        let writes = version().await - before;
        assert!(writes < 12, "{writes} writes in a minute");
    }
}

fn machine(patch: Value) -> Value {
    let mut machine = json!({ "spec": { "class": { "kind": "MachineClass", "name": "small" }, "unknown": "kept" } });
    json_patch::merge(&mut machine, &patch);
    machine
}

/// Runs the controllers beside the test. A panic of theirs fails it.
fn with_controllers(temper: Temper, user_data: usize, test: impl AsyncFnOnce(&Bench)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (client, began) = (mcm_simulation::in_memory_cluster(), Instant::now());
        let bench = Bench { client: client.clone(), cloud: Arc::new(Cloud { temper, ..Cloud::default() }) };
        bench.create("Secret", "boot", json!({ "stringData": { "userData": "x".repeat(user_data) } })).await;
        bench.create("MachineClass", "small", json!({ "providerSpec": {}, "secretRef": { "name": "boot" } })).await;
        let clock = Arc::new(move || mcm_simulation::time_of_day(began.elapsed()));
        let controllers = Environment::new(client.clone(), client, bench.cloud.clone(), clock, 1);
        tokio::select! {
            Err(error) = controllers.run(&[]) => panic!("{error}"),
            () = test(&bench) => {}
        }
    });
}

fn assert_explained(machine: &Value) {
    let description = machine["status"]["lastOperation"]["description"].as_str().unwrap_or_default();
    assert!(
        (1..LONGEST_DESCRIPTION).contains(&description.len()) && !description.contains('\n'),
        "{:.500}",
        machine["status"].to_string()
    );
    assert!(machine["status"]["lastKnownState"].as_str().unwrap_or_default().len() <= 64 << 10);
    assert_eq!(machine["spec"]["unknown"], "kept");
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof![Just("a".into()), Just("0".into()), Just("a".repeat(253)), Just("a.".repeat(126) + "a")]
}

fn odd_text() -> impl Strategy<Value = String> {
    let known =
        ["", "0", "-1", "0s", "-5m", "9999999h", "1e9s", "100%", "4294967296%", "null", "{}", "[]", "true", "a~b,~"];
    let times = ["0001-01-01T00:00:00Z", "9999-12-30T00:00:00Z", r#"{"hooks":{"releasedAt":"9999-12-30T00:00:00Z"}}"#];
    let fixed = select([&known[..], &times[..]].concat()).prop_map(String::from);
    prop_oneof![4 => fixed, 2 => ".{0,12}", 1 => Just("é\n".repeat(40_000))]
}

fn odd_value() -> impl Strategy<Value = Value> {
    let numbers = select(vec![0, -1, 1, i64::from(i32::MIN), i64::from(i32::MAX), i64::MAX]).prop_map(Value::from);
    prop_oneof![4 => odd_text().prop_map(Value::from), 3 => numbers, 1 => select(vec![Value::Null, json!({}), json!([1])])]
}

/// Up to two of these fields, each with an odd value. A path's parts are separated by spaces.
fn odd_fields(paths: &'static [&str]) -> impl Strategy<Value = Value> {
    prop::collection::vec((select(paths), odd_value()), 0..3).prop_map(|fields| {
        let mut patch = json!({});
        for (path, value) in fields {
            *path.split(' ').fold(&mut patch, |object, key| &mut object[key]) = value;
        }
        patch
    })
}

fn damaged_annotations() -> impl Strategy<Value = BTreeMap<&'static str, String>> {
    use annotation::*;
    let keys = vec![
        PRIORITY,
        EFFECTIVE_CREATION_TIMEOUT,
        MARKED_FOR_DELETION,
        CREATE_ATTEMPT,
        BOOTSTRAP_TOKEN_ID,
        DRAIN_RECORD,
        OUTAGE_SINCE,
        OUTAGE_ENDED,
        PRESERVE,
        LAST_NODE_PRESERVE,
        TRIGGER_DELETION,
        SCALER_TIME,
        REVISION,
        REVISION_HISTORY,
        DESIRED_REPLICAS,
        MAX_REPLICAS,
    ];
    prop::collection::btree_map(select(keys), odd_text(), 0..4)
}

const MACHINE_FIELDS: &[&str] = &[
    "spec class",
    "spec providerID",
    "spec drainTimeout",
    "spec healthTimeout",
    "spec creationTimeout",
    "spec maxEvictRetries",
    "spec nodeConditions",
    "spec nodeTemplate",
    "spec machinePreserveTimeout",
    "status currentStatus phase",
    "status currentStatus lastUpdateTime",
    "status conditions",
    "status lastOperation type",
];
const POOL_FIELDS: &[&str] = &[
    "replicas",
    "selector",
    "minReadySeconds",
    "revisionHistoryLimit",
    "progressDeadlineSeconds",
    "rollbackTo revision",
    "strategy type",
    "strategy rollingUpdate maxSurge",
    "strategy rollingUpdate maxUnavailable",
    "template spec drainTimeout",
];

fn pool(patch: &Value) -> Value {
    let labels = json!({ "name": "pool" });
    let mut spec = json!({
        "replicas": 1,
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": machine(json!({}))["spec"] },
        "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } },
    });
    json_patch::merge(&mut spec, patch);
    spec
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(std::env::var("PROPTEST_CASES").map_or(20, |cases| cases.parse().unwrap())))]

    #[test]
    fn an_odd_machine_is_explained_kept_and_leaks_no_vm(
        name in name(),
        mut patch in odd_fields(MACHINE_FIELDS),
        annotations in damaged_annotations(),
        is_held in any::<bool>(),
    ) {
        patch["metadata"] = json!({ "annotations": annotations, "finalizers": is_held.then_some([finalizer::MANAGER]) });
        with_controllers(Temper::Sound, 10, async |bench| {
            bench.create("Machine", &name, machine(patch)).await;
            bench.settle().await;
            assert_explained(&bench.get("Machine", &name).await);

            bench.api("Machine").delete(&name, &DeleteParams::default()).await.unwrap();
            bench.settle().await;
            match bench.get("Machine", &name).await {
                Value::Null => assert!(!bench.cloud.vms.lock().contains_key(&name)),
                held => assert_explained(&held),
            }
        });
    }

    #[test]
    fn an_odd_pool_gets_its_machines_or_says_why_not(
        kind in select(vec!["MachineSet", "MachineDeployment"]),
        name in name(),
        patch in odd_fields(POOL_FIELDS),
        annotations in damaged_annotations(),
    ) {
        with_controllers(Temper::Sound, 10, async |bench| {
            let spec = pool(&patch);
            bench.create(kind, &name, json!({ "metadata": { "annotations": annotations }, "spec": spec })).await;
            bench.settle().await;
            let made = bench.cloud.vms.lock().len() - 1;
            let status = bench.get(kind, &name).await["status"].take();
            let complains = status.to_string().contains("ReplicaFailure");
            assert!(made == spec["replicas"].as_u64().unwrap_or(0) as usize || made == 0 && complains, "{made}: {status}");
            assert!(status.to_string().len() < 2 * LONGEST_DESCRIPTION, "{status}");
        });
    }

    #[test]
    fn a_provider_that_answers_garbage_or_never_holds_up_only_that_machine(
        temper in prop_oneof![
            Just(Temper::Silent),
            Just(Temper::Panics),
            odd_text().prop_map(Temper::Fails),
            (odd_text(), odd_text()).prop_map(|(id, node)| Temper::Names(id, node)),
        ],
    ) {
        with_controllers(temper, 10, async |bench| {
            bench.create("Machine", "odd", machine(json!({}))).await;
            bench.settle().await;
            assert_explained(&bench.get("Machine", "odd").await);
        });
    }
}

#[test]
fn replicas_beyond_any_cluster_are_refused_by_name() {
    for kind in ["MachineSet", "MachineDeployment"] {
        with_controllers(Temper::Sound, 10, async |bench| {
            bench.create(kind, "pool", json!({ "spec": pool(&json!({ "replicas": i32::MAX })) })).await;
            bench.settle().await;
            assert!(bench.get(kind, "pool").await["status"].to_string().contains("spec.replicas"));
            assert_eq!(bench.cloud.vms.lock().len(), 1);
        });
    }
}

#[test]
fn the_largest_boot_script_that_a_secret_holds_arrives_whole() {
    with_controllers(Temper::Sound, 1 << 20, async |bench| {
        bench.settle().await;
        assert_eq!(bench.cloud.vms.lock()[NEIGHBOUR], 1 << 20);
    });
}
