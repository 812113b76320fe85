//! What an emulator does not show: the exact requests, errors, lag and paging.

mod create;
mod credentials;
mod find;
mod initialize;
mod parameters;

use std::sync::Arc;

use mcm_provider::{ClassRequest, MachineRequest, Vm, api::Machine};
use serde_json::{Value, json};

use crate::{example, script::Step};

const DESCRIBE: &str = "DescribeInstances";
const RUN: &str = "RunInstances";
const TERMINATE: &str = "TerminateInstances";
const UID: &str = "0b7e5f0c-52d1-4d0e-9c57-3f6f1c2a8e44";
const OUR_KEYS: [&str; 2] = ["kubernetes.io/cluster/EXAMPLE", "kubernetes.io/role/node"];

/// About the Machine `m`, which has no provider ID, with these changes to the example's class.
fn by_name_with(changes: Value) -> MachineRequest {
    let (class, secret) = example::parse(example::MANIFESTS);
    let mut machine = Machine::default();
    (machine.metadata.name, machine.metadata.uid) = (Some("m".into()), Some(UID.into()));
    MachineRequest::new(machine, example::edited(&class, changes), secret)
}

fn by_name() -> MachineRequest {
    by_name_with(json!({}))
}

/// About a Machine of long standing, whose instance is `i-1`.
fn by_id_with(changes: Value) -> MachineRequest {
    let mut request = by_name_with(changes);
    Arc::make_mut(&mut request.machine).spec.provider_id = vm("i-1").provider_id;
    request
}

fn by_id() -> MachineRequest {
    by_id_with(json!({}))
}

fn whole_class() -> ClassRequest {
    let request = by_name();
    ClassRequest::new(request.class, request.secret)
}

fn vm(id: &str) -> Vm {
    Vm::new(format!("aws:///eu-west-1/{id}"), format!("{id}.internal"))
}

fn element(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn list(name: &str, items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    element(name, items.into_iter().map(|item| element("item", item)).collect::<String>())
}

/// An instance with no name and no tags.
fn bare(id: &str, state: &str) -> String {
    element("instanceId", id) + &element("instanceState", element("name", state))
}

fn tagged(id: &str, state: &str, machine: &str, keys: &[&str]) -> String {
    let tags = keys.iter().map(|key| (*key, "1")).chain([("Name", machine)]);
    let tags = list("tagSet", tags.map(|(key, value)| element("key", key) + &element("value", value)));
    bare(id, state) + &element("privateDnsName", vm(id).node_name) + &tags
}

/// An instance of the Machine `m`.
fn ours(id: &str, state: &str) -> String {
    tagged(id, state, "m", &OUR_KEYS)
}

fn page(instances: &[String], next: &str) -> Step {
    let reservations = list("reservationSet", instances.iter().map(|instance| list("instancesSet", [instance])));
    Step::ok(DESCRIBE, &(reservations + &element("nextToken", next)))
}

fn described(instances: &[String]) -> Step {
    page(instances, "")
}

fn unknown(action: &'static str) -> Step {
    Step::error(action, 400, "InvalidInstanceID.NotFound")
}

fn image() -> Step {
    Step::ok("DescribeImages", &list("imagesSet", [element("rootDeviceName", "/dev/xvda")]))
}

fn launched(instance: String) -> Step {
    Step::ok(RUN, &list("instancesSet", [instance]))
}

fn terminated() -> Step {
    Step::ok(TERMINATE, "")
}
