//! A temporary folder that goes when its last user does, however that user ends.

use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{fs, path};

use crate::Result;
use crate::error::IoContext;

/// Destructors do not run for a `static` or after SIGKILL, so the removal is left to a process that waits for the end
/// of a pipe.
const JANITOR: &str = r#"read -r _; rm -rf -- "$1""#;

/// A private folder, removed once this value and every process that was given a [`claim`](Self::claim) are gone.
#[derive(Debug)]
pub(crate) struct Scratch {
    root: PathBuf,
    // Fields drop in order: the janitor finishes only after the pipe has closed.
    claim: PipeWriter,
    _janitor: Janitor,
}

impl Scratch {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Self::create().map(Arc::new).trying_to("create a temporary folder")
    }

    fn create() -> io::Result<Self> {
        let owner_only = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("mcm-sandbox-").permissions(owner_only).tempdir()?;
        let (claims, claim) = io::pipe()?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(folder.path())
            .stdin(claims)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // out of reach of Ctrl-C
            .spawn()?;
        Ok(Self { root: path::absolute(folder.keep())?, claim, _janitor: Janitor(janitor) })
    }

    /// Keeps the folder for as long as some process holds this pipe open.
    pub(crate) fn claim(&self) -> io::Result<PipeWriter> {
        self.claim.try_clone()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a file, and returns its path.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, contents).trying_to(format_args!("write {}", path.display()))?;
        Ok(path)
    }
}

#[derive(Debug)]
struct Janitor(Child);

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
