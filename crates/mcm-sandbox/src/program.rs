//! A program that runs beside the controller.

use std::{ffi::OsStr, path::Path, process::ExitStatus, time::Duration};

use crate::{Result, process::Process, scratch::Scratch};

/// A running program. Dropping it kills the process; if a test is failing, the end of its log is printed first.
#[derive(Debug)]
pub struct Program(Process);

impl Program {
    /// Starts it with just these arguments, so the caller must keep it on loopback.
    pub fn start(binary: impl AsRef<Path>, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Self> {
        Process::spawn(&Scratch::new()?, binary.as_ref(), arguments, &[]).map(Self)
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Waits for the process to end.
    pub async fn wait(&self, within: Duration) -> Result<ExitStatus> {
        self.0.wait(within).await
    }

    /// All that it has written so far: standard output, then standard error.
    pub fn log(&self) -> String {
        self.0.log()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.id(), self.0.log_tail());
        }
    }
}
