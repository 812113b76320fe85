//! `docs/configuration.md`, which is the binary's `--help` as tables.

use std::{env, fs, process::Command};

use super::{in_repository, read};
use crate::world::BINARY;

const PAGE: &str = "docs/configuration.md";
const INTRODUCTION: &str = "\
<!-- Generated from the flags by `make docs`. -->

# Configuration

The flags of `machine-controller-manager`. They include those of both upstream binaries, in Go's spellings:
`--flag=value` or `--flag value`, `--switch` or `--switch=false`, and durations such as `90s` or `1h30m`. One that has
no effect here says so once in the log. An extension's binary has its own flags in place of those under Provider.

With the Helm chart, put flags in `extraArgs`. Its own values are explained in
[values.yaml](../charts/machine-controller-manager/values.yaml).
";

/// One flag's lines of the help: its usage, its text, and notes in brackets.
fn row(lines: &[&str]) -> String {
    let usage = lines[0][lines[0].find("--").unwrap()..].replace(" <", "=<").replace(['<', '>'], "");
    let note = |label: &str| lines.iter().find_map(|line| line.trim().strip_prefix(label)?.strip_suffix(']'));
    let default = note("[default: ").map(|value| format!("`{value}`")).unwrap_or_default();
    let choices = note("[possible values: ").map(|list| format!(" Values: {list}.")).unwrap_or_default();
    let text: Vec<_> = lines[1..].iter().map(|line| line.trim()).filter(|line| !line.starts_with('[')).collect();
    let text = text.join(" ").replace('*', "\\*").replace('|', "\\|");
    format!("| `{usage}` | {default} | {}.{choices} |\n", text.trim_end_matches('.'))
}

fn page(help: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines: Vec<_> = help.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut page = INTRODUCTION.to_owned();
    for section in lines.chunk_by(|_, next| indent(next) > 0) {
        let Some(heading) = section[0].strip_suffix(':').filter(|heading| *heading != "Options") else { continue };
        page += &format!("\n## {heading}\n\n| Flag | Default | Meaning |\n|---|---|---|\n");
        page.extend(section[1..].chunk_by(|_, next| indent(next) >= 10).map(row));
    }
    page
}

#[test]
fn the_page_of_flags_is_up_to_date() {
    let help = Command::new(BINARY).arg("--help").env_remove("COLUMNS").output().unwrap().stdout;
    let page = page(&String::from_utf8(help).unwrap());
    let command = mcm_controller::command::<mcm_provider_http::Options>();
    for flag in command.get_arguments().filter(|it| !it.is_hide_set()).filter_map(|it| it.get_long()) {
        let has_row = ['=', '[', '`'].iter().any(|next| page.contains(&format!("| `--{flag}{next}")));
        assert!(has_row, "--{flag} has no row: it needs a help heading");
    }
    if env::var_os("REWRITE_DOCS").is_some() {
        fs::write(in_repository(PAGE), &page).unwrap();
    }
    assert!(read(PAGE) == page, "{PAGE} is out of date: run `make docs`");
}
