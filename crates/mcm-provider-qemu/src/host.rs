//! The provider's calls, in blocking form.

use std::{collections::BTreeMap, process::Command, time::Duration};

use mcm_provider::{
    ClassRequest, Error, ErrorCode, MachineRequest, Result, Secret, Vm,
    api::{MachineClass, Metadata},
};

use crate::{command, error::invalid, instance::Instance, inventory::Inventory, options::Settings, spec::Spec};

/// For QEMU to start, and to end. Both together fit in the controller's default deadline for a call.
const PATIENCE: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub(crate) struct Host(Settings);

impl Host {
    pub fn new(settings: Settings) -> Self {
        Self(settings)
    }

    /// A Machine whose VM is alive gets that VM again.
    pub fn create(&self, request: &MachineRequest) -> Result<Vm> {
        let options = &self.0.options;
        let spec = Spec::of(&request.class, &options.image_dir)?;
        let user_data = request.secret.get(Secret::USER_DATA).filter(|script| !script.is_empty());
        let user_data = user_data.ok_or_else(|| invalid("the secret's userData is missing or empty"))?;

        let inventory = self.inventory(&request.class)?;
        let instance = inventory.fresh(request.machine.name())?;
        let earlier = inventory.of(&request.machine)?;
        if let Some(existing) = alive(&earlier)?.first() {
            return Ok(existing.vm.clone());
        }
        earlier.iter().try_for_each(Instance::forget)?;
        if alive(&inventory.all()?)?.len() >= options.max_vms {
            let why = format!("the namespace has the {} VMs that --qemu-max-vms allows", options.max_vms);
            return Err(Error::new(ErrorCode::ResourceExhausted, why));
        }
        let reservation = instance.reserve()?;
        drop(inventory);

        let mut qemu = Command::new(&options.binary);
        qemu.args(command::arguments(&self.0, &spec, &instance.vm, &instance.folder));
        let Err(error) = instance.start(reservation, qemu, user_data, PATIENCE) else { return Ok(instance.vm) };
        Err(match instance.destroy(PATIENCE) {
            Ok(()) => error,
            Err(also) => Error::no_answer(format!("{}; then {}", error.message(), also.message())),
        })
    }

    pub fn look_up(&self, request: &MachineRequest) -> Result<Vm> {
        let candidates = self.inventory(&request.class)?.of(&request.machine)?;
        let vm = alive(&candidates)?.first().map(|instance| instance.vm.clone());
        vm.ok_or_else(|| Error::not_found(format!("no QEMU runs for {}", request.machine.name())))
    }

    pub fn delete(&self, request: &MachineRequest) -> Result<()> {
        let doomed = self.inventory(&request.class)?.of(&request.machine)?;
        doomed.iter().try_for_each(|instance| instance.destroy(PATIENCE))
    }

    /// A VM that has ended is listed until it is deleted, so that the sweep for orphans finds its folder.
    pub fn list(&self, request: &ClassRequest) -> Result<BTreeMap<String, String>> {
        let all = self.inventory(&request.class)?.all()?;
        Ok(all.into_iter().map(|Instance { vm, .. }| (vm.provider_id, vm.node_name)).collect())
    }

    fn inventory(&self, class: &MachineClass) -> Result<Inventory> {
        Inventory::lock(&self.0.options.state_dir, class.namespace_name())
    }
}

fn alive(instances: &[Instance]) -> Result<Vec<&Instance>> {
    instances.iter().filter_map(|it| it.is_alive().map(|is_alive| is_alive.then_some(it)).transpose()).collect()
}
