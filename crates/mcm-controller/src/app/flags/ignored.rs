//! Upstream's flags that are accepted, and have no effect here.

use clap::{Arg, ArgMatches, Command};

use super::go;

const HEADING: &str = "Accepted without effect";
const LOGS: &str = "Logs go to standard error, unbuffered";
const PROFILING: &str = "Go's profiler does not exist here";

/// Each flag's name, whether it is a switch, and why it has no effect.
const FLAGS: [(&str, bool, &str); 28] = [
    ("cloud-provider", false, "The binary decides the provider"),
    ("controller-start-interval", false, "All controllers start at once"),
    ("kube-api-content-type", false, "Requests are always JSON"),
    ("leader-elect-resource-name", false, "The Leases have upstream's names"),
    ("leader-elect-resource-namespace", false, "The Leases are in --namespace"),
    ("machine-replace-cycle-count-threshold", false, "Creation timeouts do not grow by themselves"),
    ("feature-gates", false, "There are no feature gates"),
    ("profiling", true, PROFILING),
    ("contention-profiling", true, PROFILING),
    ("vmodule", false, "Verbosity is set with --v"),
    ("log-flush-frequency", false, LOGS),
    ("log-backtrace-at", false, LOGS),
    ("log-dir", false, LOGS),
    ("log-file", false, LOGS),
    ("log-file-max-size", false, LOGS),
    ("log-json-info-buffer-size", false, LOGS),
    ("log-json-split-stream", true, LOGS),
    ("log-text-info-buffer-size", false, LOGS),
    ("log-text-split-stream", true, LOGS),
    ("logtostderr", true, LOGS),
    ("alsologtostderr", true, LOGS),
    ("alsologtostderrthreshold", false, LOGS),
    ("legacy-stderr-threshold-behavior", true, LOGS),
    ("stderrthreshold", false, LOGS),
    ("add-dir-header", true, LOGS),
    ("one-output", true, LOGS),
    ("skip-headers", true, LOGS),
    ("skip-log-headers", true, LOGS),
];

pub(super) fn add_to(command: Command) -> Command {
    command.args(FLAGS.map(|(name, is_switch, why)| {
        let flag = Arg::new(name).long(name).value_name("VALUE").help(why).help_heading(HEADING).hide_short_help(true);
        if is_switch { go::switch(flag) } else { flag }
    }))
}

/// Those that were given, each with why it has no effect.
pub(super) fn given(matches: &ArgMatches) -> Vec<(&'static str, &'static str)> {
    FLAGS.into_iter().filter(|(name, ..)| matches.contains_id(name)).map(|(name, _, why)| (name, why)).collect()
}
