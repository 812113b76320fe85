//! `mcm-conformance` against the sandbox's cloud.

use std::{collections::BTreeSet, process::Command};

use mcm_sandbox::{
    Cloud,
    cloud::{Call, Fault},
};
use serde_json::Value;

use crate::{REPOSITORY, output};

/// The exit code, and all that was printed.
async fn run(cloud: &Cloud, flags: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mcm-conformance"));
    command.current_dir(REPOSITORY).args(["--provider-endpoint", &cloud.endpoint(), "--patience=2s"]).args(flags);
    let done = output(command).await;
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[tokio::test]
async fn the_sandboxs_cloud_conforms_and_one_behind_a_broken_gateway_does_not() {
    let cloud = Cloud::without_cluster().await.unwrap();
    let (code, report) = run(&cloud, &["-f", "examples/machine-class.yaml"]).await;
    assert!(code == 0 && report.lines().filter(|line| line.starts_with("ok")).count() == 10, "{report}");
    assert!(cloud.live_vms().is_empty() && cloud.vms()[0].user_data().contains("join-cluster"));

    cloud.inject(Call::DeleteMachine, Fault::gateway().once());
    let (code, report) = run(&cloud, &["-f", "examples/machine-class.yaml"]).await;
    assert!(code == 1 && report.starts_with("FAIL  an unknown VM"), "{report}");
}

#[tokio::test]
async fn each_class_is_sent_with_its_own_secret() {
    let cloud = Cloud::without_cluster().await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let manifests =
        [("ours", "a", "boot"), ("bad", "a", "broken"), ("foreign", "b", "boot")].map(|(name, namespace, secret)| {
            let metadata = |name| format!("metadata: {{name: {name}, namespace: {namespace}}}");
            let class = format!("kind: MachineClass\n{}\nsecretRef: {{name: {secret}}}", metadata(name));
            let secret = format!("apiVersion: v1\nkind: Secret\n{}\nstringData: {{{name}: key}}", metadata(secret));
            format!("---\n{secret}\n---\n{class}\n")
        });
    std::fs::write(&file, manifests.concat()).unwrap();
    let (_, report) =
        run(&cloud, &["-f", file.path().to_str().unwrap(), "--bad-class=bad", "--foreign-class=foreign"]).await;

    let class_and_keys = |request: &Value| {
        let keys = Vec::from_iter(request["secret"].as_object().unwrap().keys().cloned());
        format!("{}: {}", request["machineClass"]["metadata"]["name"].as_str().unwrap(), keys.join(" "))
    };
    let sent: BTreeSet<_> = cloud.calls().iter().map(|call| class_and_keys(&call.request)).collect();
    assert_eq!(Vec::from_iter(sent), ["bad: bad", "foreign: foreign", "ours: ours"], "{report}");
}

#[tokio::test]
async fn bad_input_is_named_without_quoting_secrets_and_before_any_call() {
    let cloud = Cloud::without_cluster().await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, cause) in [
        ("", "no MachineClass"),
        ("\u{feff}kind: MachineClass\r\nsecretRef: {name: boot}\r\n", "no Secret boot"),
        ("apiVersion: v1\nkind: Secret\nmetadata: {name: boot}\ndata: {key: hunter2!}", "Secret \"boot\" must"),
        ("stringData: {key: hunter2", "line 1"),
    ] {
        std::fs::write(&file, text).unwrap();
        let (code, error) = run(&cloud, &["-f", file.path().to_str().unwrap()]).await;
        assert!(code == 2 && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    assert!(cloud.calls().is_empty());
}
