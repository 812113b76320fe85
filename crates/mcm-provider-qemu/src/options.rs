//! What the host's owner decides, and a class cannot.

use std::{
    fmt::Display,
    fs::{self, DirBuilder},
    num::NonZeroU16,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    process::Command,
};

use clap::{Args, ValueEnum};

use crate::relay;

/// The flags of the QEMU provider.
#[derive(Clone, Debug, Args)]
#[non_exhaustive]
pub struct Options {
    /// The images that a class may name: a folder for each, with the files vmlinuz and root.img
    #[arg(long = "qemu-image-dir", value_name = "FOLDER")]
    pub image_dir: PathBuf,
    /// Where the VMs are recorded, and what they write is stored. It must be the same after a restart
    #[arg(long = "qemu-state-dir", value_name = "FOLDER")]
    pub state_dir: PathBuf,
    /// The target cluster's API server, which a guest reaches as 10.0.2.100:6443
    #[arg(long = "qemu-api-server", value_name = "HOST:PORT")]
    pub api_server: Option<String>,
    /// Let guests reach all that this host can, including its loopback ports
    #[arg(long = "qemu-open-network")]
    pub open_network: bool,
    /// How many VMs of the namespace may run at a time
    #[arg(long = "qemu-max-vms", default_value_t = 10, value_name = "NUMBER")]
    pub max_vms: usize,
    /// How guests' code is run
    #[arg(long = "qemu-accel", default_value = "tcg", value_name = "KIND")]
    pub accelerator: Accelerator,
    /// QEMU's program
    #[arg(long = "qemu-binary", default_value = "qemu-system-x86_64", value_name = "PROGRAM")]
    pub binary: PathBuf,
}

/// How guests' code is run. It is not guessed, because `/dev/kvm` can open on a host where no guest boots with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Accelerator {
    /// By emulation, which is slow and works anywhere
    Tcg,
    /// By the host's CPU, through /dev/kvm
    Kvm,
}

/// Options that cannot be used. The text names the flag and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{flag}: {problem}")]
pub struct OptionsError {
    flag: &'static str,
    problem: String,
}

/// Options that were checked, with absolute paths.
#[derive(Debug)]
pub(crate) struct Settings {
    pub options: Options,
    /// The command line that QEMU runs for each connection to the API server.
    pub relay: Option<String>,
}

impl Options {
    pub(crate) fn check(mut self, program: &Path) -> Result<Settings, OptionsError> {
        let blame = |flag| move |problem| OptionsError { flag, problem };
        let relay = self.api_server.as_deref().map(|address| relay_to(address, program));
        let relay = relay.transpose().map_err(blame("--qemu-api-server"))?;
        self.binary = working_binary(&self.binary).map_err(blame("--qemu-binary"))?;
        self.image_dir = existing_folder(&self.image_dir).map_err(blame("--qemu-image-dir"))?;
        self.state_dir = private_folder(&self.state_dir).map_err(blame("--qemu-state-dir"))?;
        Ok(Settings { options: self, relay })
    }
}

fn about(path: &Path, problem: impl Display) -> String {
    format!("{}: {problem}", path.display())
}

fn relay_to(address: &str, program: &Path) -> Result<String, String> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<NonZeroU16>().is_ok() => {
            relay::command_line(program, address).ok_or_else(|| about(program, "QEMU cannot be given this path"))
        }
        _ => Err("it must be HOST:PORT, such as 127.0.0.1:6443, with no https://".into()),
    }
}

fn working_binary(binary: &Path) -> Result<PathBuf, String> {
    let status = Command::new(binary).arg("--version").output().map_err(|error| about(binary, error))?.status;
    match binary.components().count() {
        _ if !status.success() => Err(about(binary, format!("--version ended with {status}"))),
        1 => Ok(binary.into()), // on PATH
        _ => path::absolute(binary).map_err(|error| about(binary, error)),
    }
}

fn existing_folder(folder: &Path) -> Result<PathBuf, String> {
    let real = fs::read_dir(folder).and_then(|_| folder.canonicalize()).map_err(|error| about(folder, error))?;
    real.to_str().is_some().then_some(real).ok_or_else(|| about(folder, "the path is not UTF-8"))
}

fn private_folder(folder: &Path) -> Result<PathBuf, String> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| about(folder, error))?;
    existing_folder(folder)
}
