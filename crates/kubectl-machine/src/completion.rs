//! Shell completion: a script for `kubectl-machine`, and answers to kubectl for `kubectl machine`.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use clap_complete::Shell;
use k8s_openapi::api::core::v1::Namespace;
use mcm_api::Metadata;

use crate::{
    Outcome,
    cli::{Cli, Options},
    cluster::{Clusters, Filter},
    output::{emit, text::harmless},
    reference::{self, Resource},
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
    Objects(Resource),
}

fn wanted(before: &[String], typed: &str) -> Wanted {
    let mut root = Cli::command();
    root.build();
    let command = before.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let values = |arg: &Arg| Wanted::Words(arg.get_possible_values().iter().map(|it| it.get_name().into()).collect());

    if let Some(flag) = before.last().and_then(|word| flag_with_value(command, word)) {
        return match flag.get_id().as_str() {
            "kubeconfig" | "target_kubeconfig" | "filename" => Wanted::Files,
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
    let after_command = before.iter().skip_while(|word| *word != command.get_name());
    let leading = after_command.filter_map(|word| Resource::parse(word)).next();
    let resource = typed.split_once('/').map_or(leading, |(kind, _)| Resource::parse(kind));
    Wanted::Names(Listed::Objects(match (command.get_name(), resource) {
        ("completion", _) => return values(positional),
        (_, Some(resource)) => resource,
        ("forecast", None) => return Wanted::Kinds,
        ("explain" | "replace" | "remove", None) => Resource::Machine,
        (_, None) => Resource::Deployment,
    }))
}

fn flag_with_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_named = |arg: &&Arg| {
        arg.get_long().is_some_and(|long| word == format!("--{long}"))
            || arg.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    command.get_arguments().find(is_named).filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
}

async fn names(before: &[String], kind: Listed) -> Result<Vec<String>> {
    let words = std::iter::once(HELPER).chain(before.iter().map(String::as_str));
    let options = Options::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(words)?)?;
    let clusters = Clusters::new(&options);
    Ok(match kind {
        Listed::Objects(resource) => {
            reference::list(&clusters, resource, "").await?.into_iter().map(|it| it.name).collect()
        }
        Listed::Namespaces => {
            let namespaces = clusters.control().await?.list::<Namespace>(Filter::default()).await?;
            namespaces.iter().map(|namespace| namespace.name().into()).collect()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_on_the_line_wants_its_own_words() {
        let words = |all: &[&str]| Wanted::Words(all.iter().map(ToString::to_string).collect());
        for (line, want) in [
            (
                "rollout ",
                words(&["status", "history", "undo", "pause", "resume", "restart", "promote", "retry", "help"]),
            ),
            ("status -o ", words(&["json", "yaml", "wide", "name"])),
            ("status --kubeconfig ", Wanted::Files),
            ("status -n ", Wanted::Names(Listed::Namespaces)),
            ("-n prod explain w", Wanted::Names(Listed::Objects(Resource::Machine))),
            ("rollout status --watch ", Wanted::Names(Listed::Objects(Resource::Deployment))),
            ("forecast ", Wanted::Kinds),
            ("forecast no/", Wanted::Names(Listed::Objects(Resource::Node))),
            ("explain mcs ", Wanted::Names(Listed::Objects(Resource::Set))),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let (typed, before) = words.split_last().unwrap();
            assert_eq!(wanted(before, typed), want, "{line}");
        }
    }
}
