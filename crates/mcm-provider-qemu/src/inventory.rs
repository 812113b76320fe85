//! The folder of one namespace's VMs, and their IDs.
//!
//! ```text
//! STATE_DIR/NAMESPACE/id            tells this folder from any other
//! STATE_DIR/NAMESPACE/NAME_SERIAL/  the VM qemu://ID/NAME/SERIAL
//! ```

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use mcm_provider::{
    Error, ErrorCode, Result, Vm,
    api::{Machine, Metadata},
};

use crate::{
    error::{IoContext, if_present, invalid},
    instance::Instance,
};

/// While one exists, no other thread or process adds a VM to the namespace or reads its list.
pub(crate) struct Inventory {
    folder: PathBuf,
    id_prefix: String,
    _lock: File,
}

impl Inventory {
    pub fn lock(state_dir: &Path, namespace: &str) -> Result<Self> {
        let folder = state_dir.join(checked("the class's namespace", namespace)?);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).trying_to("create", &folder)?;
        let lock = File::open(&folder).and_then(|lock| lock.lock().map(|()| lock)).trying_to("lock", &folder)?;
        Ok(Self { id_prefix: format!("qemu://{}/", identity(&folder.join("id"))?), folder, _lock: lock })
    }

    /// Every VM that has a folder, whether it runs or not.
    pub fn all(&self) -> Result<Vec<Instance>> {
        let entries = fs::read_dir(&self.folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let names = entries.trying_to("list", &self.folder)?.into_iter().map(|entry| entry.file_name());
        let instance = |folder: &str| {
            let (name, serial) = folder.split_once('_').filter(|(name, serial)| is_name(name) && is_serial(serial))?;
            Some(self.instance(name, serial))
        };
        Ok(names.filter_map(|name| instance(name.to_str()?)).collect())
    }

    /// Those with the Machine's provider ID, or its name if it has none.
    pub fn of(&self, machine: &Machine) -> Result<Vec<Instance>> {
        let id = &machine.spec.provider_id;
        if !id.is_empty() && !id.starts_with(&self.id_prefix) {
            let folder = self.folder.display();
            let why = format!("VM {id} was not made in {folder}, so it may be running: check --qemu-state-dir");
            return Err(Error::new(ErrorCode::FailedPrecondition, why));
        }
        let is_it = |vm: &Vm| if id.is_empty() { vm.node_name == machine.name() } else { vm.provider_id == *id };
        Ok(self.all()?.into_iter().filter(|instance| is_it(&instance.vm)).collect())
    }

    /// A VM with an ID that no other has had. It has no folder yet.
    pub fn fresh(&self, name: &str) -> Result<Instance> {
        Ok(self.instance(checked("the Machine's name", name)?, &serial()))
    }

    fn instance(&self, name: &str, serial: &str) -> Instance {
        let vm = Vm::new(format!("{}{name}/{serial}", self.id_prefix), name);
        Instance { vm, folder: self.folder.join(format!("{name}_{serial}")) }
    }
}

fn identity(file: &Path) -> Result<String> {
    match if_present(fs::read_to_string(file)).trying_to("read", file)? {
        Some(id) if is_serial(id.trim()) => Ok(id.trim().into()),
        _ => {
            let id = serial();
            fs::write(file, &id).and_then(|()| File::open(file)?.sync_all()).trying_to("write", file)?;
            Ok(id)
        }
    }
}

fn serial() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn is_serial(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Fit for a Node, a label's value and a file.
fn is_name(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || "-.".contains(c))
}

fn checked<'a>(what: &str, name: &'a str) -> Result<&'a str> {
    let complaint = || invalid(format!("{what}, {name:?}, must be a DNS name of at most 63 characters"));
    is_name(name).then_some(name).ok_or_else(complaint)
}
