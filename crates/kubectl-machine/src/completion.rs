//! Shell completion: a script for `kubectl-machine`, and answers to kubectl for `kubectl machine`.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use clap_complete::Shell;
use k8s_openapi::api::core::v1::Namespace;
use mcm_api::{Machine, MachineDeployment, MachineSet, Metadata};
use mcm_core::view::Node;

use crate::{
    Outcome,
    cli::{Cli, Options},
    cluster::{Cluster, Clusters, Filter, Kind},
    output::{emit, text::harmless},
};

/// kubectl runs the program of this name for the completions of `kubectl machine`.
pub const HELPER: &str = "kubectl_complete-machine";
/// A shell must not hang on a cluster that is away.
const PATIENCE: Duration = Duration::from_secs(3);
const KINDS: [&str; 4] = ["machine/", "machinedeployment/", "machineset/", "node/"];

/// The last line of an answer, which tells the shell what else to do.
mod directive {
    pub const OFFER_FILES: u8 = 0;
    pub const NO_FILES: u8 = 4;
    pub const NO_FILES_NO_SPACE: u8 = 6;
}

pub fn script(shell: Shell) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubectl-machine", &mut script);
    // For bash, clap_complete spells a name with a dash in two ways, and then matches no subcommand.
    emit(&String::from_utf8_lossy(&script).replace("kubectl__subcmd__machine", "kubectl__machine"))?;
    Ok(Outcome::Done)
}

/// Completes the last of `words`.
pub async fn answer(words: &[String]) -> Result<Outcome> {
    let (typed, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last.as_str(), before));
    let (candidates, directive) = match wanted(before, typed) {
        Wanted::Files => (Vec::new(), directive::OFFER_FILES),
        Wanted::Kinds => (KINDS.map(Into::into).into(), directive::NO_FILES_NO_SPACE),
        Wanted::Words(words) => (words, directive::NO_FILES),
        Wanted::Names(kind) => {
            let prefix = typed.split_once('/').map(|(kind, _)| format!("{kind}/")).unwrap_or_default();
            let names = tokio::time::timeout(PATIENCE, names(before, kind)).await.ok().and_then(Result::ok);
            (names.into_iter().flatten().map(|name| format!("{prefix}{name}")).collect(), directive::NO_FILES)
        }
    };
    let lines: String = candidates.iter().filter(|it| it.starts_with(typed)).map(|it| harmless(it) + "\n").collect();
    emit(&format!("{lines}:{directive}\n"))?;
    Ok(Outcome::Done)
}

#[derive(Debug, PartialEq)]
enum Wanted {
    Files,
    Kinds,
    Words(Vec<String>),
    Names(Listed),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Listed {
    Namespaces,
    Nodes,
    Machines,
    Sets,
    Deployments,
}

fn wanted(before: &[String], typed: &str) -> Wanted {
    let mut root = Cli::command();
    root.build();
    let command = before.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let values = |arg: &Arg| Wanted::Words(arg.get_possible_values().iter().map(|it| it.get_name().into()).collect());

    if let Some(flag) = before.last().and_then(|word| flag_with_value(command, word)) {
        return match flag.get_id().as_str() {
            "kubeconfig" | "target_kubeconfig" => Wanted::Files,
            "namespace" => Wanted::Names(Listed::Namespaces),
            _ => values(flag),
        };
    }
    if typed.starts_with('-') {
        return Wanted::Words(command.get_arguments().filter_map(Arg::get_long).map(|it| format!("--{it}")).collect());
    }
    let Some(positional) = command.get_positionals().next() else {
        return Wanted::Words(command.get_subcommands().map(|it| it.get_name().into()).collect());
    };
    let kind = typed.split_once('/').map(|(kind, _)| crate::reference::any(&format!("{kind}/name")));
    use crate::reference::Reference::{Deployment, Node, Set};
    Wanted::Names(match (positional.get_id().as_str(), kind) {
        ("shell", _) => return values(positional),
        ("subjects", None) => return Wanted::Kinds,
        (_, Some(Ok(Node(_)))) => Listed::Nodes,
        (_, Some(Ok(Set(_)))) => Listed::Sets,
        (_, Some(Ok(Deployment(_)))) | ("name" | "deployment", None) => Listed::Deployments,
        _ => Listed::Machines,
    })
}

fn flag_with_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_named = |arg: &&Arg| {
        arg.get_long().is_some_and(|long| word == format!("--{long}"))
            || arg.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    command.get_arguments().find(is_named).filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
}

async fn names(before: &[String], kind: Listed) -> Result<Vec<String>> {
    async fn of<K: Kind>(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<String>> {
        Ok(cluster.list_leniently::<K>(Filter::within(namespace)).await?.iter().map(|it| it.name().into()).collect())
    }
    let words = std::iter::once(HELPER).chain(before.iter().map(String::as_str));
    let options = Options::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(words)?)?;
    let clusters = Clusters::new(&options);
    match kind {
        Listed::Nodes => of::<Node>(clusters.target().await?, None).await,
        Listed::Namespaces => of::<Namespace>(clusters.control().await?, None).await,
        Listed::Machines => of::<Machine>(clusters.control().await?, clusters.namespace().await?).await,
        Listed::Sets => of::<MachineSet>(clusters.control().await?, clusters.namespace().await?).await,
        Listed::Deployments => of::<MachineDeployment>(clusters.control().await?, clusters.namespace().await?).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_on_the_line_wants_its_own_words() {
        let words = |all: &[&str]| Wanted::Words(all.iter().map(ToString::to_string).collect());
        for (line, want) in [
            ("rollout ", words(&["status", "history", "undo", "pause", "resume", "restart", "help"])),
            ("status -o ", words(&["json", "yaml", "wide"])),
            ("status --kubeconfig ", Wanted::Files),
            ("status -n ", Wanted::Names(Listed::Namespaces)),
            ("-n prod explain w", Wanted::Names(Listed::Machines)),
            ("rollout status --watch ", Wanted::Names(Listed::Deployments)),
            ("forecast ", Wanted::Kinds),
            ("forecast no/", Wanted::Names(Listed::Nodes)),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let (typed, before) = words.split_last().unwrap();
            assert_eq!(wanted(before, typed), want, "{line}");
        }
    }
}
