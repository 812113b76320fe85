//! A whole extension. Its cloud is a folder, and each VM is a file in it.
//!
//! Such small files are quick enough to write on the controller's one thread. A real cloud must be awaited.

use std::{collections::BTreeMap, fs, io, path::PathBuf, process::ExitCode};

use mcm_provider::{
    ClassRequest, Deletion, Error, ErrorCode, MachineRequest, Provider, Result, Secret, Vm,
    api::{MachineClass, Metadata},
    async_trait,
};

#[derive(clap::Args)]
struct Files {
    /// The folder that holds the VMs
    #[arg(long, value_name = "FOLDER")]
    vm_folder: PathBuf,
}

impl Files {
    /// Each namespace is a cluster, and must never see another's VMs.
    fn cluster(&self, class: &MachineClass) -> PathBuf {
        self.vm_folder.join(class.namespace_name())
    }

    /// The ID follows from the name, so both lead to the same file.
    fn file(&self, request: &MachineRequest) -> PathBuf {
        self.cluster(&request.class).join(request.machine.name())
    }
}

fn vm(name: &str) -> Vm {
    Vm::new(format!("file:///{name}"), name)
}

/// Only a VM that is certainly not there is NotFound.
fn failure(error: io::Error) -> Error {
    let code = if error.kind() == io::ErrorKind::NotFound { ErrorCode::NotFound } else { ErrorCode::Internal };
    Error::new(code, error.to_string())
}

#[async_trait]
impl Provider for Files {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm> {
        let size = request.class.provider_spec.get("size").and_then(|size| size.as_str());
        let size = size.ok_or_else(|| Error::new(ErrorCode::InvalidArgument, "providerSpec.size must be a string"))?;
        let content =
            [format!("size: {size}\n").as_bytes(), request.secret.get(Secret::USER_DATA).unwrap_or_default()].concat();
        fs::create_dir_all(self.cluster(&request.class))
            .and_then(|()| fs::write(self.file(request), content))
            .map_err(failure)?;
        Ok(vm(request.machine.name()))
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm> {
        fs::metadata(self.file(request)).map(|_| vm(request.machine.name())).map_err(failure)
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<Deletion> {
        fs::remove_file(self.file(request)).map(|()| Deletion::default()).map_err(failure)
    }

    async fn list_machines(&self, request: &ClassRequest) -> Result<BTreeMap<String, String>> {
        let cluster = self.cluster(&request.class);
        let files = fs::create_dir_all(&cluster).and_then(|()| fs::read_dir(cluster)).map_err(failure)?;
        let names = files.map(|file| Ok(file.map_err(failure)?.file_name().to_string_lossy().into_owned()));
        names.map(|name| name.map(|name| (vm(&name).provider_id, name))).collect()
    }

    fn name(&self) -> &str {
        "files"
    }
}

fn main() -> ExitCode {
    mcm_controller::run_with(async |files: Files| fs::create_dir_all(&files.vm_folder).map(|()| files))
}

#[cfg(test)]
mod tests {
    use mcm_provider::conformance::Suite;

    use super::*;

    fn class(namespace: &str, field: &str) -> MachineClass {
        let mut class = MachineClass::default();
        class.metadata.namespace = Some(namespace.into());
        class.provider_spec.insert(field.into(), "small".into());
        class
    }

    #[tokio::test]
    async fn it_conforms() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let suite = Suite::new(class("ours", "size"), Secret::default());
        let suite = suite.bad_class(class("ours", "sise")).foreign_class(class("theirs", "size"));
        suite.run(&Files { vm_folder: folder.path().into() }).await.assert_passed();
        Ok(())
    }
}
