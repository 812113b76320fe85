//! Checks that a module imports only from the layers below its own, and that no files import each other in a circle.
//!
//! `make lint` runs it from the root of the repository. `docs/architecture.md` describes the layers.

mod imports;

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result, ensure};
use imports::{Graph, Module};

/// From the top down. Those of one row do not import each other, unless it is the last.
type Layers = &'static [&'static [&'static str]];

const CORE: Layers = &[
    &["compat"],
    &["lifecycle", "pool", "node_group", "forecast", "orphans", "taints"],
    &["disruption", "drain", "class"],
    &["policy"],
    &["model"],
    &["kit", "view", "settings", "text", "time", "token"],
];

const CONTROLLER: Layers = &[
    &["app"],
    &["controllers"],
    &[
        "controllers::machine",
        "controllers::pool",
        "controllers::policy",
        "controllers::class",
        "controllers::node_group",
        "controllers::orphans",
        "controllers::surge",
        "controllers::taint_eviction",
    ],
    &["controllers::config"],
    &["provider"],
    &["cluster"],
    &["runtime"],
    &["telemetry"],
];

fn main() -> Result<()> {
    let mut problems = Vec::new();
    for (source, layers) in [("crates/mcm-core/src", CORE), ("crates/mcm-controller/src", CONTROLLER)] {
        let graph = imports::graph(&read(Path::new(source), &[])?)?;
        problems.extend(check(&graph, layers).into_iter().map(|problem| format!("{source}: {problem}")));
    }
    ensure!(problems.is_empty(), "the layers are broken:\n{}", problems.join("\n"));
    Ok(())
}

/// The text of each module in the folder, except for the crate's root and its tests.
fn read(folder: &Path, parent: &[String]) -> Result<Vec<(Module, String)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let module = if name == "mod" { parent.to_vec() } else { [parent, std::slice::from_ref(&name)].concat() };
        match name.as_str() {
            "lib" | "tests" | "fixtures" => {}
            _ if path.is_dir() => files.extend(read(&path, &module)?),
            _ => files.push((module, fs::read_to_string(&path)?)),
        }
    }
    Ok(files)
}

fn check(graph: &Graph, layers: Layers) -> Vec<String> {
    let place = |module: &Module| {
        let mut prefixes = (1..=module.len()).rev().map(|length| module[..length].join("::"));
        prefixes.find_map(|name| Some((layers.iter().position(|row| row.contains(&name.as_str()))?, name)))
    };
    let mut problems = Vec::new();
    for (module, imported) in graph {
        let name = module.join("::");
        let Some((row, owner)) = place(module) else {
            problems.push(format!("{name} is in no layer"));
            continue;
        };
        for other in imported {
            let is_allowed = place(other).is_none_or(|(its_row, its_owner)| {
                its_owner == owner || its_row > row || its_row == row && row == layers.len() - 1
            });
            if !is_allowed {
                problems.push(format!("{name} imports {}, which is not in a lower layer", other.join("::")));
            }
            if leads_to(graph, other, module, &mut BTreeSet::new()) {
                problems.push(format!("{name} imports {}, which leads back to it", other.join("::")));
            }
        }
    }
    problems
}

fn leads_to<'a>(graph: &'a Graph, from: &'a Module, to: &Module, visited: &mut BTreeSet<&'a Module>) -> bool {
    from == to || visited.insert(from) && graph[from].iter().any(|next| leads_to(graph, next, to, visited))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_that_goes_up_sideways_or_round_is_named() {
        let cases: [(&[(&str, &str)], &str); 8] = [
            (
                &[
                    ("pool", "use crate::model::X;"),
                    ("model", "use crate::kit::Y;"),
                    ("kit", "use crate::view;"),
                    ("view", ""),
                ],
                "",
            ),
            (&[("pool", ""), ("model", "use crate::{pool::X};")], "model imports pool, which is not in a lower layer"),
            (
                &[("pool", "fn f() { crate::taints::g() }"), ("taints", "")],
                "pool imports taints, which is not in a lower",
            ),
            (
                &[("pool::a", "use super::b::X;"), ("pool::b", "use super::a::*;")],
                "pool::a imports pool::b, which leads back",
            ),
            (&[("pool", "fn f() { a::g() }"), ("pool::a", "use super::X;")], "pool imports pool::a, which leads back"),
            (
                &[("pool", "pub use b::X;"), ("pool::a", "use super::X;"), ("pool::b", "use super::a;")],
                "pool::a imports pool::b",
            ),
            (&[("pool", ""), ("model", "#[cfg(test)] mod tests { use crate::pool; }")], ""),
            (&[("canary", "")], "canary is in no layer"),
        ];
        for (files, want) in cases {
            let files =
                files.iter().map(|(name, text)| (name.split("::").map(String::from).collect(), text.to_string()));
            let problems = check(&imports::graph(&files.collect::<Vec<_>>()).unwrap(), CORE).join("\n");
            assert!(problems.starts_with(want) && problems.is_empty() == want.is_empty(), "{want:?}: {problems}");
        }
    }
}
