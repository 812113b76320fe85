//! What it has in common with kubectl: flags, formats, errors, colours, pipes and completion.

use std::fs;

use mcm_sandbox::Link;
use serde_json::{Value, json};

use crate::{
    manifests::{budget, machine, node, pod, pool},
    site::{PLUGIN, Ran, Site, ours, plain, pruning},
    terminal::Running,
};

/// A namespace with the Machine `solo`, which no controller manages.
async fn with_machine() -> Site {
    let site = Site::on(ours().await).await;
    site.create([machine("solo", json!({}))]).await;
    site
}

#[tokio::test]
async fn what_cannot_be_found_reached_or_read_takes_one_line() {
    let site = with_machine().await;
    let stranger = site.plane.unprivileged_user("stranger").unwrap();
    let (cut, silent) = (Link::to(site.plane.port()).await.unwrap(), Link::to(site.plane.port()).await.unwrap());
    cut.cut();
    silent.black_hole();
    fs::write(site.home.path().join("garbled"), "users: [{ token: secret").unwrap();
    let path = |file: mcm_sandbox::Result<std::path::PathBuf>| format!("--kubeconfig {}", file.unwrap().display());

    for (flags, words) in [
        (path(stranger.kubeconfig()), "not allowed to"),
        (path(stranger.kubeconfig_through(&cut)), "cannot reach the cluster at 127.0.0.1:"),
        (path(stranger.kubeconfig_through(&silent)) + " --request-timeout 200ms", "gave no answer"),
        (path(Ok(plain().await.admin_kubeconfig().into())), "without the CRDs"),
        ("--kubeconfig missing".into(), "cannot use the kubeconfig missing"),
        ("--kubeconfig garbled".into(), "cannot use the kubeconfig garbled"),
        ("--context other".into(), "no context \"other\""),
    ] {
        for command in ["forecast", "explain solo", "status --watch", "rollout status pool", "remove solo --yes"] {
            let ran = site.plugin(&format!("{command} {flags}")).await;
            ran.fails_in_one_line(words);
            assert!(ran.out.is_empty() && !ran.err.contains("secret"), "{ran:?}");
        }
    }
    for command in [
        "forecast mc/typo",
        "forecast mcd/typo",
        "forecast node/typo",
        "explain typo",
        "status typo",
        "rollout undo typo",
        "replace typo",
    ] {
        site.plugin(command).await.fails_in_one_line("there is no ");
    }
    site.sh("kubectl machine forecast -n typo").await.fails_in_one_line("no Machines in namespace typo");
    assert_eq!(site.plugin("forecast pod/a").await.code, Some(1));
}

#[tokio::test]
async fn the_namespace_comes_from_a_flag_or_else_from_the_context() {
    let site = with_machine().await;
    site.sh("cp $KUBECONFIG config && kubectl --kubeconfig config config set-context mine --namespace $NS --cluster sandbox --user \"$(kubectl config view -o 'jsonpath={.users[0].name}')\"").await.succeeds();
    for (flags, is_found) in [("", false), ("-n $NS", true), ("-A", true), ("--kubeconfig config --context mine", true)]
    {
        let tree = site.sh(&format!("kubectl machine status -o json {flags}")).await.json();
        assert_eq!(
            tree["items"].as_array().unwrap().iter().any(|it| it["namespace"] == *site.namespace),
            is_found,
            "{flags}"
        );
    }
}

#[tokio::test]
async fn yaml_and_json_say_the_same() {
    let site = with_machine().await;
    for command in ["forecast", "explain solo", "status", "remove solo --dry-run"] {
        let yaml = site.plugin(&format!("{command} -o yaml")).await.succeeds();
        assert_eq!(
            serde_saphyr::from_str::<Value>(&yaml).unwrap(),
            site.plugin(&format!("{command} -o json")).await.json()
        );
    }
}

#[tokio::test]
async fn only_a_terminal_without_no_color_gets_colours() {
    let site = with_machine().await;
    for (no_color, is_coloured) in [("", true), ("1", false)] {
        let mut command = site.plugin_command("explain solo");
        command.env("NO_COLOR", no_color);
        assert_eq!(Running::on_terminal(command).ends_with(0).await.contains('\x1b'), is_coloured);
    }
    assert!(!site.plugin("explain solo").await.succeeds().contains('\x1b'));
}

#[tokio::test]
async fn the_help_fits_80_columns() {
    let site = Site::on(plain().await).await;
    for command in ["", "forecast", "explain", "status", "rollout", "rollout status", "rollout undo", "remove"] {
        for flag in ["-h", "--help"] {
            let help = site.plugin(&format!("{command} {flag}")).await.succeeds();
            assert!(help.contains("Usage: kubectl machine") && help.lines().all(|line| line.len() <= 80), "{help}");
        }
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_and_changes_no_verdict() {
    let site = Site::on(ours().await).await;
    site.create([node(&site.namespace), machine("solo", json!({}))]).await;
    site.block(&site.namespace).await;
    for (arguments, code) in
        [("forecast node/$NS", 3), ("explain solo", 0), ("status -w", 0), ("completion bash", 0), ("-h", 0)]
    {
        let mut command = site.plugin_command(arguments);
        command.stdout(std::io::pipe().unwrap().1);
        let ran = Ran::of(command).await;
        assert_eq!((ran.code, &*ran.err), (Some(code), ""), "{arguments}");
    }
}

#[tokio::test]
async fn with_a_closed_pipe_only_a_complete_rollout_succeeds() {
    let stall = json!([{ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" }]);
    for (replicas, conditions, code) in [(1, json!([]), 1), (1, stall, 1), (0, json!([]), 0)] {
        let site = Site::on(ours().await).await;
        site.create([pool("MachineDeployment", replicas, json!({}))]).await;
        let status = json!({ "status": { "observedGeneration": 1, "conditions": conditions } });
        site.kubectl(&format!("patch mcd pool --subresource status --type merge -p '{status}'")).await;
        for flag in ["--timeout 1m", "--watch=false"] {
            let mut command = site.plugin_command(&format!("rollout status pool {flag}"));
            command.stdout(std::io::pipe().unwrap().1);
            let ran = Ran::of(command).await;
            assert_eq!((ran.code, &*ran.err), (Some(code), ""), "{replicas} {status} {flag}");
        }
    }
}

#[tokio::test]
async fn a_running_sibling_tells_a_lost_node_from_the_wrong_cluster() {
    let site = Site::on(ours().await).await;
    let node_of = |name: &str| format!("{}-{name}", site.namespace);
    let enter = async |name: &str, phase: &str| {
        let status = json!({ "status": { "currentStatus": { "phase": phase } } });
        site.kubectl(&format!("patch machine {name} --subresource status --type merge -p '{status}'")).await;
    };
    let names_host_and_flag = async || {
        let page = site.plugin("forecast sick").await.succeeds();
        assert!(page.contains("no Node to drain at 127.0.0.1:") && page.contains("--target-kubeconfig"), "{page}");
    };
    let named = |name| machine(name, json!({ "metadata": { "labels": { "node": node_of(name) } } }));
    site.create(["sick", "well"].map(named)).await;
    names_host_and_flag().await;

    enter("well", "Running").await;
    for phase in ["Unknown", "InPlaceUpdateFailed", "Terminating"] {
        enter("sick", phase).await;
        for command in ["forecast sick", "remove sick --yes"] {
            site.plugin(command).await.fails_in_one_line("/well is Running, but its Node");
        }
    }
    site.create([node(&node_of("well"))]).await;
    names_host_and_flag().await;
}

#[tokio::test]
async fn text_from_the_cluster_has_no_control_characters_in_any_format() {
    let site = with_machine().await;
    let text = "before\x1b[2J\r\u{9b}\u{202e}\x07after";
    let status = json!({ "status": { "lastOperation": { "state": "Failed", "description": text } } });
    fs::write(site.home.path().join("status.json"), status.to_string()).unwrap();
    site.kubectl("patch machine solo --subresource status --type merge --patch-file status.json").await;
    for command in ["explain solo", "status"] {
        for format in ["", "-o wide", "-o json", "-o yaml"] {
            let out = site.plugin(&format!("{command} {format}")).await.succeeds();
            assert!(
                out.contains("after") && !out.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'),
                "{out:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_printed_command_works_whatever_a_budget_is_called() {
    let site = Site::on(pruning().await).await;
    let names = ["a", "b $(touch surprise); 'c'"];
    let budgets = names.map(|name| budget(name, json!({ "minAvailable": 0 })));
    site.create([node(&site.namespace), pod("web", &site.namespace, json!({}))].into_iter().chain(budgets)).await;
    site.run_pods(|_| true).await;
    let forecast = site.plugin("forecast node/$NS -o json").await.json();
    site.sh(forecast["findings"][0]["fix"][0].as_str().unwrap()).await.succeeds();
    assert_eq!(site.kubectl("get pdb -o 'jsonpath={.items[*].metadata.name}'").await, "a");
    assert!(!site.home.path().join("surprise").exists());
}

#[tokio::test]
async fn kubectl_completes_commands_and_names_and_bash_takes_the_script() {
    let site = with_machine().await;
    std::os::unix::fs::symlink(PLUGIN, site.home.path().join("kubectl_complete-machine")).unwrap();
    for (typed, want) in
        [("fore", "forecast\n:4\n"), ("explain -n $NS s", "solo\n:4\n"), ("forecast -n $NS mc/", "mc/solo\n:4\n")]
    {
        assert_eq!(site.sh(&format!("PATH=$HOME:$PATH kubectl __complete machine {typed}")).await.out, want);
    }
    let tab = "COMP_WORDS=(kubectl-machine rollout un) COMP_CWORD=2; _kubectl__machine kubectl-machine un rollout";
    let script = format!("source <(kubectl-machine completion bash); {tab}; echo $COMPREPLY");
    assert_eq!(site.sh(&script).await.succeeds(), "undo\n");
}
