//! The `kubectl machine` plugin, which is built beside this program.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use mcm_sandbox::find_tool;

use crate::commands::arguments;

/// With the demo's margin, its pages fit 80 columns.
const COLUMNS: &str = "76";

/// The folder that kubectl needs on its `PATH`.
pub fn folder() -> Result<PathBuf> {
    let program = env::current_exe().context("could not locate this program")?;
    let folder = program.parent().unwrap_or(Path::new("/"));
    ensure!(folder.join("kubectl-machine").is_file(), "no kubectl-machine in {}: run `make build`", folder.display());
    Ok(folder.to_owned())
}

/// Runs a kubectl command that starts with `machine`.
pub async fn run(kubeconfig: &Path, command: &str) -> Result<Output> {
    let mut kubectl = Command::new(find_tool("kubectl")?);
    kubectl.args(arguments(command)).env("PATH", folder()?).env("KUBECONFIG", kubeconfig).env("COLUMNS", COLUMNS);
    // The cloud and the narrator go on meanwhile, on this thread.
    tokio::task::spawn_blocking(move || kubectl.output()).await?.context("could not run kubectl")
}
