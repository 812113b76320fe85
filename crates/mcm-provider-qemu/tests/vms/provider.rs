//! The provider alone, with no cluster.

use std::{io::Write, net::TcpListener, thread};

use mcm_provider::{
    ErrorCode, MachineRequest, Provider, Secret,
    api::{Machine, MachineClass},
    conformance::{Outcome, Suite},
};
use serde_json::json;

use crate::{PATIENCE, host::Host, until};

fn class(namespace: &str, image: &str, cpus: u32) -> MachineClass {
    let spec = json!({ "image": image, "cpus": cpus, "memoryMiB": 384 });
    serde_json::from_value(json!({ "metadata": { "namespace": namespace }, "providerSpec": spec })).unwrap()
}

fn script(lines: &str) -> Secret {
    Secret::from_iter([(Secret::USER_DATA, format!("#!/bin/sh\n{lines}\n"))])
}

/// A port of loopback that says `word` to whoever connects.
fn server(word: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().try_for_each(|client| client?.write_all(word.as_bytes())));
    port
}

#[tokio::test]
#[ignore = "boots VMs: run `make test-vms`"]
async fn it_conforms_and_leaves_nothing() {
    let host = Host::new();
    let suite = Suite::new(class("ours", "node", 1), script("true")).patience(PATIENCE);
    let suite = suite.bad_class(class("ours", "../images/node", 1)).foreign_class(class("theirs", "node", 1));
    let report = suite.run(&host.provider(&[])).await;
    let unproven: Vec<_> = report.checks().iter().map(|it| &it.outcome).filter(|it| **it != Outcome::Passed).collect();
    assert_eq!(unproven, [&Outcome::Skipped("InitializeMachine is not implemented".into())], "{report}");
    host.assert_empty();
}

#[tokio::test]
#[ignore = "boots VMs: run `make test-vms`"]
async fn a_guest_has_its_class_and_reaches_only_what_the_flags_allow_and_is_gone_when_it_powers_off() {
    let api_server = format!("--qemu-api-server=127.0.0.1:{}", server("api"));
    let user_data = script(&format!(
        r#"ask() {{ sleep 3 | nc -w 20 "$@" 2>/dev/null; }}
        memory=$(awk '/MemTotal/ {{ print ($2 > 300 * 1024 && $2 < 384 * 1024) ? "fits" : $2 }}' /proc/meminfo)
        echo "$(hostname) cpus=$(nproc) memory=$memory forward=$(ask kubernetes 6443) host=$(ask 10.0.2.2 {}) end"
        sleep 1; poweroff -f"#,
        server("open")
    ));
    let guest = async |name: &str, cpus, flags: &[&str], report: &str| {
        let host = Host::new();
        let provider = host.provider(&[&[api_server.as_str()], flags].concat());
        let mut machine = Machine::default();
        machine.metadata.name = Some(name.into());
        let request = MachineRequest::new(machine, class("ours", "node", cpus), user_data.clone());

        provider.create_machine(&request).await.unwrap();
        assert!(!host.folders()[0].join("user-data").exists(), "the token stays on the disk");
        let is_gone =
            async || provider.get_machine_status(&request).await.is_err_and(|it| *it.code() == ErrorCode::NotFound);
        until(&format!("the {name} guest has powered off"), is_gone).await;
        assert!(host.consoles()[0].contains(report), "the console lacks {report:?}");
        provider.delete_machine(&request).await.unwrap();
        assert_eq!(host.folders().len(), 0);
    };
    tokio::join!(
        guest("closed", 2, &[], "closed cpus=2 memory=fits forward=api host= end"),
        guest("open", 1, &["--qemu-open-network"], "open cpus=1 memory=fits forward=api host=open end"),
    );
}
