//! All that needs no QEMU. `tests/vms` has the rest.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use clap::{Args, FromArgMatches};
use mcm_provider::{
    ClassRequest, Error, ErrorCode, MachineRequest, Secret, Vm,
    api::{Machine, MachineClass},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Options, OptionsError, command,
    host::Host,
    instance::{Instance, PID_FILE, Reservation},
    inventory::Inventory,
    options::Settings,
    spec::Spec,
};

const FAILING_QEMU: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/failing-qemu");
const SHORT: Duration = Duration::from_millis(50);
const LONG: Duration = Duration::from_secs(60);

/// The images `node` and `a,b`, an incomplete one, and one outside the images' folder.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        let folders = Self(tempfile::tempdir().unwrap());
        for image in ["images/node", "images/a,b", "images/half", "outside"].map(|image| folders.path(image)) {
            fs::create_dir_all(&image).unwrap();
            ["vmlinuz", "root.img"].iter().try_for_each(|file| fs::write(image.join(file), "")).unwrap();
        }
        fs::remove_file(folders.path("images/half/root.img")).unwrap();
        folders
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn settings(&self, flags: &[&str]) -> Result<Settings, OptionsError> {
        let [images, state] = ["images", "state"].map(|name| self.path(name).display().to_string());
        let defaults = ["test", "--qemu-image-dir", &images, "--qemu-state-dir", &state, "--qemu-binary", FAILING_QEMU];
        let parser = Options::augment_args(clap::Command::new("test")).args_override_self(true);
        let matches = parser.try_get_matches_from(defaults.iter().chain(flags)).unwrap();
        Options::from_arg_matches(&matches).unwrap().check(Path::new("/opt/my tools/provider,1"))
    }

    fn host(&self, flags: &[&str]) -> Host {
        Host::new(self.settings(flags).unwrap())
    }

    /// A VM that is alive for as long as the reservation is.
    fn starting(&self, name: &str) -> (Instance, Reservation) {
        let instance = Inventory::lock(&self.path("state"), "ours").unwrap().fresh(name).unwrap();
        let reservation = instance.reserve().unwrap();
        (instance, reservation)
    }

    fn ended(&self, name: &str) -> Instance {
        let instance = Inventory::lock(&self.path("state"), "ours").unwrap().fresh(name).unwrap();
        fs::create_dir(&instance.folder).unwrap();
        instance
    }
}

fn class(changes: Value) -> MachineClass {
    let mut class = MachineClass::default();
    class.metadata.namespace = Some("ours".into());
    for fields in [json!({ "image": "node", "cpus": 2, "memoryMiB": 512 }), changes] {
        class.provider_spec.extend(fields.as_object().unwrap().clone());
    }
    class
}

fn request(name: &str, id: &str) -> MachineRequest {
    let mut machine = Machine::default();
    (machine.metadata.name, machine.spec.provider_id) = (Some(name.into()), id.into());
    MachineRequest::new(machine, class(json!({})), Secret::from_iter([(Secret::USER_DATA, "#!/bin/sh")]))
}

fn listed(host: &Host) -> Vec<String> {
    host.list(&ClassRequest::new(class(json!({})), Secret::default())).unwrap().into_values().collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, code: ErrorCode, words: &str) {
    let error = result.unwrap_err();
    assert!(*error.code() == code && error.message().contains(words), "{error} is not {code} with {words:?}");
}

#[test]
fn a_class_can_inject_neither_a_path_nor_an_option() {
    let folders = Folders::new();
    let choice = "holds vmlinuz and root.img: a,b, node";
    for (changes, words) in [
        (json!({ "image": "../outside" }), choice),
        (json!({ "image": folders.path("outside") }), choice),
        (json!({ "image": "node/" }), choice),
        (json!({ "image": "node,snapshot=off" }), choice),
        (json!({ "image": "half" }), choice),
        (json!({ "image": "" }), choice),
        (json!({ "image": null }), choice),
        (json!({ "cpus": "2,maxcpus=4" }), "providerSpec.cpus must be a whole number from 1 to 64"),
        (json!({ "cpus": 0 }), "providerSpec.cpus"),
        (json!({ "cpus": 65 }), "providerSpec.cpus"),
        (json!({ "cpus": 1.5 }), "providerSpec.cpus"),
        (json!({ "memoryMiB": 127 }), "providerSpec.memoryMiB"),
        (json!({ "memoryMiB": "1Gi" }), "providerSpec.memoryMiB"),
        (json!({ "args": ["-S"] }), r#"no field "args"; it has image, cpus, memoryMiB"#),
    ] {
        assert_fails(Spec::of(&class(changes), &folders.path("images")), ErrorCode::InvalidArgument, words);
    }
}

#[test]
fn a_class_of_another_provider_is_refused() {
    let class = MachineClass { provider: "AWS".into(), ..class(json!({})) };
    assert_fails(Spec::of(&class, &Folders::new().path("images")), ErrorCode::InvalidArgument, "must be QEMU");
}

#[test]
fn the_command_line_follows_the_class_and_the_flags_and_escapes_their_commas() {
    let folders = Folders::new();
    let spec = Spec::of(&class(json!({ "image": "a,b" })), &folders.path("images")).unwrap();
    let value = |flags: &[&str], option: &str| {
        let all = command::arguments(&folders.settings(flags).unwrap(), &spec, &Vm::new("id", "a"), Path::new("/vm"));
        all.into_iter().skip_while(|argument| argument != option).nth(1).unwrap()
    };
    assert_eq!([value(&[], "-smp"), value(&[], "-m")], ["2", "512M"]);
    assert!(value(&[], "-drive").ends_with("/images/a,,b/root.img"));
    assert_eq!(value(&[], "-netdev"), "user,id=net,ipv6=off,restrict=on");
    assert_eq!(
        value(&["--qemu-open-network", "--qemu-api-server=127.0.0.1:1"], "-netdev"),
        "user,id=net,ipv6=off,restrict=off,\
         guestfwd=tcp:10.0.2.100:6443-cmd:'/opt/my tools/provider,,1' qemu-relay 127.0.0.1:1"
    );
    assert_eq!(value(&["--qemu-accel=kvm"], "-accel"), "kvm");
    assert!(!value(&["--qemu-accel=kvm"], "-append").contains("mitigations"));
}

#[test]
fn a_flag_that_cannot_work_is_named_at_start_up() {
    let folders = Folders::new();
    let (missing, file) = (folders.path("missing"), folders.path("outside/vmlinuz"));
    for (flag, value) in [
        ("--qemu-api-server", "https://127.0.0.1:6443"),
        ("--qemu-api-server", "127.0.0.1"),
        ("--qemu-api-server", "127.0.0.1:0"),
        ("--qemu-api-server", ":6443"),
        ("--qemu-binary", missing.to_str().unwrap()),
        ("--qemu-binary", "false"),
        ("--qemu-image-dir", missing.to_str().unwrap()),
        ("--qemu-image-dir", file.to_str().unwrap()),
        ("--qemu-state-dir", file.to_str().unwrap()),
    ] {
        let message = folders.settings(&[flag, value]).unwrap_err().to_string();
        assert!(message.starts_with(flag), "{flag}={value}: {message}");
    }
}

#[test]
fn a_name_that_no_node_can_have_and_a_missing_script_are_refused() {
    let folders = Folders::new();
    let host = folders.host(&[]);
    for name in ["", "../a", "a,b", "a_b", "-a", &"a".repeat(64)] {
        assert_fails(host.create(&request(name, "")), ErrorCode::InvalidArgument, "the Machine's name");
    }
    assert_fails(Inventory::lock(&folders.path("state"), "..").map(drop), ErrorCode::InvalidArgument, "namespace");
    let mut bare = request("a", "");
    bare.secret = Secret::default();
    assert_fails(host.create(&bare), ErrorCode::InvalidArgument, "userData");
}

#[test]
fn a_failed_start_quotes_qemu_and_leaves_nothing_not_even_of_an_earlier_try() {
    let folders = Folders::new();
    let host = folders.host(&[]);
    folders.ended("a");
    let words = "QEMU did not start (exit status: 1): a warning; no such accelerator";
    assert_fails(host.create(&request("a", "")), ErrorCode::Internal, words);
    assert_eq!(listed(&host), [""; 0]);
}

#[test]
fn a_start_that_hangs_is_ended() {
    let folders = Folders::new();
    let (instance, reservation) = folders.starting("a");
    let mut hanging = Command::new("sh");
    hanging.args(["-c", "sleep 600 & wait"]);
    assert_fails(instance.start(reservation, hanging, b"", SHORT), ErrorCode::DeadlineExceeded, "did not start");
    instance.destroy(LONG).unwrap();
    assert!(!instance.folder.exists());
}

#[test]
fn a_vm_that_is_still_starting_is_found_counted_and_not_taken_for_deleted() {
    let folders = Folders::new();
    let host = folders.host(&["--qemu-max-vms=1"]);
    let (instance, _reservation) = folders.starting("a");
    assert_eq!(host.look_up(&request("a", "")).unwrap(), instance.vm);
    assert_eq!(host.create(&request("a", "")).unwrap(), instance.vm);
    assert_fails(host.create(&request("b", "")), ErrorCode::ResourceExhausted, "--qemu-max-vms");
    assert_fails(instance.destroy(SHORT), ErrorCode::DeadlineExceeded, "did not end");
    assert_eq!(listed(&host), ["a"]);
}

#[test]
fn a_vm_that_ended_is_gone_and_the_process_that_now_has_its_number_is_spared() {
    let folders = Folders::new();
    let (host, instance) = (folders.host(&[]), folders.ended("a"));
    // If the number were believed, the delete would kill this test.
    fs::write(instance.folder.join(PID_FILE), std::process::id().to_string()).unwrap();
    let mut request = request("a", &instance.vm.provider_id);
    request.class = class(json!({ "image": "withdrawn" })).into();

    assert_fails(host.look_up(&request), ErrorCode::NotFound, "no QEMU runs for a");
    assert_eq!(listed(&host), ["a"]);
    host.delete(&request).unwrap();
    assert!(!instance.folder.exists());
}

#[test]
fn a_vm_of_another_state_folder_or_cloud_is_never_called_gone() {
    let (here, there) = (Folders::new(), Folders::new());
    let host = here.host(&[]);
    for id in [&there.ended("a").vm.provider_id, "aws:///eu-west-1/i-1"] {
        assert_fails(host.look_up(&request("a", id)), ErrorCode::FailedPrecondition, "--qemu-state-dir");
        assert_fails(host.delete(&request("a", id)), ErrorCode::FailedPrecondition, "--qemu-state-dir");
    }
}

#[test]
fn other_files_in_the_state_folder_are_no_vms() {
    let folders = Folders::new();
    folders.ended("a");
    fs::create_dir(folders.path("state/ours/my_notes")).unwrap();
    assert_eq!(listed(&folders.host(&[])), ["a"]);
}
