//! A state folder, and its VMs as the operating system sees them.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use clap::{Args, FromArgMatches};
use mcm_provider_qemu::{Options, Qemu};
use mcm_sandbox::find_tool;
use rustix::process::{Pid, Signal, kill_process};

use crate::{BINARY, REPOSITORY, until};

/// VMs outlive whoever made them. This ends those of the folder when its input closes, however the test ends.
const JANITOR: &str = r#"
    read -r _
    for file in "$1"/*/*/qemu.pid; do
        read -r pid <"$file" && grep -qaF "$file" "/proc/$pid/cmdline" && kill -KILL "$pid"
    done
    rm -rf -- "$1"
"#;

pub struct Host {
    state_dir: PathBuf,
    janitor: Child,
}

impl Host {
    pub fn new() -> Self {
        // With characters that QEMU's options treat specially.
        let folder = tempfile::Builder::new().prefix("mcm qemu,").tempdir().unwrap();
        let state_dir = folder.keep().canonicalize().unwrap();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor"]).arg(&state_dir).process_group(0);
        Self { state_dir, janitor: janitor.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap() }
    }

    pub fn flags(&self) -> [String; 3] {
        [
            format!("--qemu-binary={}", find_tool("qemu-system-x86_64").unwrap().display()),
            format!("--qemu-image-dir={REPOSITORY}/.tools/images"),
            format!("--qemu-state-dir={}", self.state_dir.display()),
        ]
    }

    pub fn provider(&self, more_flags: &[&str]) -> Qemu {
        let flags = self.flags().into_iter().chain(more_flags.iter().map(ToString::to_string));
        let parser = Options::augment_args(clap::Command::new("test")).no_binary_name(true);
        let options = Options::from_arg_matches(&parser.try_get_matches_from(flags).unwrap()).unwrap();
        Qemu::new(options, BINARY.as_ref()).unwrap()
    }

    /// The QEMU processes by their VMs' names. It reads `/proc`, so as not to take the provider's word.
    pub fn processes(&self) -> BTreeMap<String, Pid> {
        let qemu = |(pid, words): (Pid, Vec<String>)| {
            let value = |option| words.iter().skip_while(|word| *word != option).nth(1);
            value("-pidfile")?.starts_with(self.state_dir.to_str()?).then_some((value("-name")?.clone(), pid))
        };
        command_lines().filter_map(qemu).collect()
    }

    pub fn kill(&self, vm: &str) {
        kill_process(self.processes()[vm], Signal::KILL).unwrap();
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        inside(self.state_dir.clone()).flat_map(inside).filter(|path| path.is_dir()).collect()
    }

    pub fn consoles(&self) -> Vec<String> {
        let read = |folder: &PathBuf| fs::read(folder.join("console.log")).unwrap_or_default();
        self.folders().iter().map(|folder| String::from_utf8_lossy(&read(folder)).into_owned()).collect()
    }

    pub fn assert_empty(&self) {
        assert_eq!((self.processes(), self.folders()), Default::default());
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (folder, console) in self.folders().iter().zip(self.consoles()) {
                let lines: Vec<_> = console.lines().collect();
                eprintln!("--- {} ---\n{}", folder.display(), lines[lines.len().saturating_sub(60)..].join("\n"));
            }
        }
        self.janitor.wait().unwrap(); // which closes its input
    }
}

pub fn relays_to(address: &str) -> usize {
    command_lines().filter(|(_, words)| words.get(1..).is_some_and(|rest| rest == ["qemu-relay", address])).count()
}

pub async fn no_relay_is_left(address: &str) {
    until("no relay is left", async || relays_to(address) == 0).await;
}

fn command_lines() -> impl Iterator<Item = (Pid, Vec<String>)> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        Some((pid, line.split_terminator('\0').map(String::from).collect()))
    })
}
