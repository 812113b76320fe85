//! A provider whose VMs are QEMU processes on this host.
//!
//! It remembers nothing. Each VM is a folder and a process that has left its parent, and the kernel's file locks tell
//! whether that process runs. So VMs outlive the controller, and a reused process ID is never taken for one.

mod command;
mod error;
mod host;
mod instance;
mod inventory;
mod options;
pub mod relay;
mod spec;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use mcm_provider::{ClassRequest, Deletion, Error, MachineRequest, Provider, Result, Vm, async_trait};
pub use options::{Accelerator, Options, OptionsError};

use crate::host::Host;

/// The provider.
#[derive(Debug)]
pub struct Qemu(Arc<Host>);

impl Qemu {
    /// Checks the options, and makes the state folder. `program` is a binary that calls [`relay::run_if_asked`].
    pub fn new(options: Options, program: &Path) -> std::result::Result<Self, OptionsError> {
        Ok(Self(Arc::new(Host::new(options.check(program)?))))
    }

    /// Files, locks and processes block. The work also runs to its end if the call is dropped.
    async fn on_a_thread<R, T>(&self, request: &R, work: fn(&Host, &R) -> Result<T>) -> Result<T>
    where
        R: Clone + Send + 'static,
        T: Send + 'static,
    {
        let (host, request) = (Arc::clone(&self.0), request.clone());
        let done = tokio::task::spawn_blocking(move || work(&host, &request)).await;
        done.unwrap_or_else(|error| Err(Error::no_answer(error.to_string())))
    }
}

#[async_trait]
impl Provider for Qemu {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm> {
        self.on_a_thread(request, Host::create).await
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm> {
        self.on_a_thread(request, Host::look_up).await
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<Deletion> {
        self.on_a_thread(request, Host::delete).await.map(|()| Deletion::default())
    }

    async fn list_machines(&self, request: &ClassRequest) -> Result<BTreeMap<String, String>> {
        self.on_a_thread(request, Host::list).await
    }

    fn name(&self) -> &str {
        "qemu"
    }
}
