//! The protocol and its faults, as a client sees them.

use std::io;
use std::time::Duration;

use axum::http::Method;
use serde_json::{Value, json};

use super::Call::{CreateMachine, DeleteMachine, GetMachineStatus, GetVolumeIDs, InitializeMachine, ListMachines};
use super::*;
use crate::{http, wait_for};

const PATIENCE: Duration = Duration::from_secs(30);

async fn cloud() -> Cloud {
    Cloud::without_cluster().await.unwrap()
}

fn about(machine: &str) -> Value {
    json!({
        "machine": { "metadata": { "name": machine } },
        "machineClass": { "metadata": { "name": "small" } },
        "secret": { "userData": "Ym9vdA==" },
    })
}

fn about_vm(vm: &Vm) -> Value {
    let mut request = about("any-name");
    request["machine"]["spec"] = json!({ "providerID": vm.provider_id() });
    request
}

async fn send(cloud: &Cloud, call: Call, request: Value) -> io::Result<(u16, String)> {
    http::exchange(Method::POST, &format!("{}/v1/{call:?}", cloud.endpoint()), request.to_string().into()).await
}

/// The reply's body, as `Ok` for status 200.
async fn call(cloud: &Cloud, call: Call, request: Value) -> Result<Value, Value> {
    let (status, body) = send(cloud, call, request).await.unwrap();
    let body = serde_json::from_str(&body).unwrap();
    if status == 200 { Ok(body) } else { Err(body) }
}

fn code(outcome: Result<Value, Value>) -> Value {
    outcome.unwrap_err()["code"].take()
}

#[tokio::test]
async fn a_vm_is_found_from_its_creation_to_its_deletion() {
    let cloud = cloud().await;
    assert_eq!(code(call(&cloud, GetMachineStatus, about("a")).await), "NotFound");

    let created = call(&cloud, CreateMachine, about("a")).await.unwrap();
    let vm = &cloud.vms_of("a")[0];
    assert_eq!(created, json!({ "providerID": vm.provider_id(), "nodeName": vm.node_name() }));
    assert_eq!(vm.user_data(), "boot");
    assert_eq!(call(&cloud, GetMachineStatus, about("a")).await, Ok(created));

    call(&cloud, DeleteMachine, about("a")).await.unwrap();
    assert!(vm.terminated_at().is_some());
    assert_eq!(code(call(&cloud, GetMachineStatus, about("a")).await), "NotFound");
    assert_eq!(code(call(&cloud, DeleteMachine, about("a")).await), "NotFound");
    assert_eq!(cloud.calls_to(DeleteMachine).len(), 2);
}

#[tokio::test]
async fn two_creates_make_two_vms_which_only_a_provider_id_tells_apart() {
    let cloud = cloud().await;
    call(&cloud, CreateMachine, about("a")).await.unwrap();
    call(&cloud, CreateMachine, about("a")).await.unwrap();
    let [first, second] = &cloud.vms_of("a")[..] else { panic!("{:?}", cloud.vms()) };

    call(&cloud, DeleteMachine, about_vm(second)).await.unwrap();
    assert!(first.is_alive() && !second.is_alive());
}

#[tokio::test]
async fn a_list_covers_one_class_unless_told_otherwise() {
    let cloud = cloud().await;
    cloud.launch(Launch::new("a", "small").provider_id("vm-a"));
    cloud.launch(Launch::new("b", "large").provider_id("vm-b"));
    cloud.launch(Launch::new("c", "small")).terminate();
    assert_eq!(call(&cloud, ListMachines, about("")).await, Ok(json!({ "machines": { "vm-a": "a" } })));

    cloud.configure(|behavior| behavior.list_scope = ListScope::AllClasses);
    assert_eq!(call(&cloud, ListMachines, about("")).await, Ok(json!({ "machines": { "vm-a": "a", "vm-b": "b" } })));
}

#[tokio::test]
async fn only_csi_volumes_have_ids() {
    let specs =
        json!([{ "csi": { "driver": "disks", "volumeHandle": "disk-1" } }, { "hostPath": { "path": "/data" } }]);
    let reply = call(&cloud().await, GetVolumeIDs, json!({ "pvSpecs": specs })).await;
    assert_eq!(reply, Ok(json!({ "volumeIDs": ["disk-1"] })));
}

#[tokio::test]
async fn an_uninitialized_vm_is_named_in_the_failure() {
    let cloud = cloud().await;
    cloud.configure(|behavior| behavior.needs_initialization = true);
    let created = call(&cloud, CreateMachine, about("a")).await.unwrap();

    let failure = call(&cloud, GetMachineStatus, about("a")).await.unwrap_err();
    assert_eq!(failure["code"], "Uninitialized");
    assert_eq!((&failure["providerID"], &failure["nodeName"]), (&created["providerID"], &created["nodeName"]));

    call(&cloud, InitializeMachine, about("a")).await.unwrap();
    assert_eq!(call(&cloud, GetMachineStatus, about("a")).await, Ok(created));
}

#[tokio::test]
async fn a_lagging_lookup_hides_a_new_vm_but_its_id_still_deletes_it() {
    let cloud = cloud().await;
    cloud.configure(|behavior| behavior.lookup_lag = Duration::from_secs(3600));
    let vm = cloud.launch(Launch::new("a", "small"));

    assert_eq!(code(call(&cloud, GetMachineStatus, about("a")).await), "NotFound");
    assert_eq!(code(call(&cloud, DeleteMachine, about("a")).await), "NotFound");
    assert_eq!(call(&cloud, ListMachines, about("")).await, Ok(json!({ "machines": {} })));
    call(&cloud, DeleteMachine, about_vm(&vm)).await.unwrap();
}

#[tokio::test]
async fn a_deleted_vm_is_found_until_it_terminates() {
    let cloud = cloud().await;
    let vm = cloud.launch(Launch::new("a", "small"));
    cloud.configure(|behavior| behavior.terminate_after = None);
    call(&cloud, DeleteMachine, about("a")).await.unwrap();
    call(&cloud, GetMachineStatus, about("a")).await.unwrap();

    cloud.configure(|behavior| behavior.terminate_after = Some(Duration::from_millis(1)));
    call(&cloud, DeleteMachine, about("a")).await.unwrap();
    wait_for("the VM terminates", PATIENCE, async || vm.terminated_at()).await.unwrap();

    vm.start_kubelet();
    assert!(!vm.is_alive(), "termination is final");
}

#[tokio::test]
async fn an_error_strikes_only_its_machine_and_only_so_often() {
    let cloud = cloud().await;
    cloud.inject(CreateMachine, Fault::error(Code::ResourceExhausted, "no quota").times(2).for_machine("a"));
    call(&cloud, CreateMachine, about("b")).await.unwrap();

    for _ in 0..2 {
        let failure = json!({ "code": "ResourceExhausted", "message": "no quota" });
        assert_eq!(call(&cloud, CreateMachine, about("a")).await, Err(failure));
    }
    assert!(cloud.vms_of("a").is_empty());
    call(&cloud, CreateMachine, about("a")).await.unwrap();
}

#[tokio::test]
async fn a_gateway_answers_without_a_code_until_cleared() {
    let cloud = cloud().await;
    let gateway = cloud.inject(ListMachines, Fault::gateway());
    let (status, body) = send(&cloud, ListMachines, about("")).await.unwrap();
    assert!(status == 404 && body.starts_with("<html>"), "{status} {body}");

    gateway.clear();
    call(&cloud, ListMachines, about("")).await.unwrap();
    assert_eq!(gateway.hits(), 1);
}

#[tokio::test]
async fn a_lost_reply_and_a_late_error_both_leave_a_vm() {
    let cloud = cloud().await;
    cloud.inject(CreateMachine, Fault::lost_reply().once());
    cloud.inject(CreateMachine, Fault::error_after_acting(Code::Internal, "tagging failed").once());

    send(&cloud, CreateMachine, about("a")).await.unwrap_err();
    assert_eq!(code(call(&cloud, CreateMachine, about("a")).await), "Internal");
    assert_eq!(cloud.live_vms().len(), 2);
}

#[tokio::test]
async fn a_hung_call_acts_on_release_though_its_caller_has_left() {
    let cloud = cloud().await;
    let hang = cloud.inject(CreateMachine, Fault::hang());
    tokio::select! {
        reply = send(&cloud, CreateMachine, about("a")) => panic!("answered: {reply:?}"),
        arrived = wait_for("the call arrives", PATIENCE, async || hang.hits() == 1) => arrived.unwrap(),
    }
    assert!(cloud.vms().is_empty());

    hang.clear();
    wait_for("the VM exists", PATIENCE, async || cloud.vms().len() == 1).await.unwrap();
}

#[tokio::test]
async fn a_withheld_reply_arrives_on_release() {
    let cloud = cloud().await;
    let hang = cloud.inject(CreateMachine, Fault::hang_after_acting());
    let release = async {
        wait_for("the VM exists", PATIENCE, async || cloud.vms().len() == 1).await.unwrap();
        hang.clear();
    };
    let (reply, ()) = tokio::join!(call(&cloud, CreateMachine, about("a")), release);
    reply.unwrap();
}

#[tokio::test]
async fn bad_requests_get_a_code() {
    let cloud = cloud().await;
    assert_eq!(code(call(&cloud, CreateMachine, json!({})).await), "InvalidArgument");

    let url = format!("{}/v1/Reboot", cloud.endpoint());
    let (status, body) = http::exchange(Method::POST, &url, "{}".into()).await.unwrap();
    assert!(status == 501 && body.contains("Unimplemented"), "{status} {body}");
}
