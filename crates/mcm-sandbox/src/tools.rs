//! Finds the programs that the sandbox runs.

use std::env;
use std::path::PathBuf;

use crate::{Error, Result};

/// Looks for a program in `$KUBE_BIN`, then in the workspace's `.tools/bin`, then on `PATH`.
pub fn find_tool(name: &str) -> Result<PathBuf> {
    let kube_bin = env::var_os("KUBE_BIN").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    kube_bin
        .into_iter()
        .chain(workspace_tools())
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .ok_or_else(|| Error::MissingTool(name.to_owned()))
}

/// Cargo runs a test from its own crate's folder, so the workspace may be further up.
fn workspace_tools() -> Option<PathBuf> {
    let here = env::current_dir().ok()?;
    let root = here.ancestors().find(|folder| folder.join("Cargo.lock").is_file())?;
    Some(root.join(".tools/bin"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_tool_names_the_remedy() {
        let message = find_tool("no-such-tool").unwrap_err().to_string();
        assert!(message.starts_with("no-such-tool not found: run `make tools`"), "{message}");
    }
}
