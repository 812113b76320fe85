//! How the `mcm-sandbox` program ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use mcm_sandbox::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{PATIENCE, REPOSITORY};

/// A demo whose controller fails at once. Its temporary folders go only after the last process that uses them, so an
/// empty `scratch` means that nothing is left running.
struct Demo {
    process: Child,
    scratch: TempDir,
}

impl Demo {
    fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_mcm-sandbox"))
            .args(["demo", "--controller", "/bin/false"])
            .current_dir(REPOSITORY)
            .env("TMPDIR", scratch.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { process, scratch }
    }

    async fn signal_once_the_api_server_runs(&self, signal: Signal) {
        let runs = async || entries(self.scratch.path()).iter().any(|folder| folder.join("audit.log").exists());
        wait_for("kube-apiserver runs", PATIENCE, runs).await.unwrap();
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Asserts that it fails for this reason, and has cleaned up by then.
    fn fails_cleanly(self, reason: &str) {
        let Output { status, stderr, .. } = self.process.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(status.code() == Some(1) && stderr.contains(reason), "{status}: {stderr}");
        assert_eq!(entries(self.scratch.path()), Vec::<PathBuf>::new());
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_controller_that_ends_fails_the_demo() {
    Demo::start().fails_cleanly("false ended (exit status: 1)");
}

#[tokio::test]
async fn ctrl_c_fails_the_demo_and_leaves_nothing() {
    let demo = Demo::start();
    demo.signal_once_the_api_server_runs(Signal::INT).await;
    demo.fails_cleanly("interrupted");
}

#[tokio::test]
async fn nothing_outlives_a_kill() {
    let mut demo = Demo::start();
    demo.signal_once_the_api_server_runs(Signal::KILL).await;
    demo.process.wait().unwrap();
    wait_for("nothing is left", PATIENCE, async || entries(demo.scratch.path()).is_empty()).await.unwrap();
}
