//! A provider of the least helpful kind that the protocol allows: each create makes a VM unless the cloud is a slow
//! one, and errors quote secrets.

use std::collections::BTreeMap;

use mcm_api::Metadata;
use mcm_provider::{
    Capabilities, ClassRequest, Deletion, Error, ErrorCode, MachineRequest, Provider, Result, Vm, async_trait,
};
use tokio::time::sleep;

use super::{Fault, Wire};
use crate::{
    Sabotage, check,
    flags::API_KEY,
    time::secs,
    world::{self, World},
};

impl Wire {
    /// Sends a call about the VM of this class and name. `effect` is told whether its answer will be lost.
    async fn call<T>(
        &self,
        verb: &str,
        (class, name): (&str, &str),
        effect: impl FnOnce(&mut World, bool) -> Result<T>,
    ) -> Result<T> {
        self.travel(|profile| profile.api_latency).await;
        let fault = {
            let world = &mut *self.world.lock();
            let next_create_fault = world.conditions.next_create_fault.take_if(|_| verb == "Create");
            world
                .draw_fault()
                .or(next_create_fault)
                .or(world.conditions.create_faults.get(class).copied().flatten().filter(|_| verb == "Create"))
                .or(world.running_vm(name).filter(|vm| vm.hangs).map(|_| Fault::Hung))
        };
        let step = self.step(|world| {
            let answer = match fault {
                Some(Fault::Refused) => Err(Error::new(ErrorCode::Internal, format!("{API_KEY} is not welcome"))),
                Some(Fault::Throttled) => Err(Error::new(ErrorCode::ResourceExhausted, "out of capacity")),
                _ if !world.admits_call() => Err(Error::new(ErrorCode::Unavailable, "rate exceeded")),
                _ => effect(world, fault.is_some()),
            };
            let outcome = answer.as_ref().map_or_else(|error| error.code().as_str(), |_| "OK");
            world.note("controller", format_args!("{outcome} {verb} VM {name}"));
            fault.into_iter().for_each(|fault| world.note("fault", format_args!("{fault:?}: {verb} VM")));
            answer
        });
        let answer = step.await;
        self.travel(|profile| profile.cloud_latency).await;
        match fault {
            Some(Fault::LostReply) if self.world.lock().sabotage == Some(Sabotage::FallsBackUnanswered) => {
                Err(Error::new(ErrorCode::ResourceExhausted, "the connection broke"))
            }
            Some(Fault::LostReply) if is_slow(&self.world.lock()) => {
                Err(Error::new(ErrorCode::Internal, "a poll failed").uncertain())
            }
            Some(Fault::LostReply) => Err(Error::no_answer("the connection broke")),
            Some(Fault::Hung) => std::future::pending().await,
            _ => answer,
        }
    }
}

fn names(request: &MachineRequest) -> (&str, &str) {
    (request.class.name(), request.machine.name())
}

/// An ID may be spelt with a final `#`, which the controller cannot know.
fn is_meant(vm: &world::Vm, request: &MachineRequest) -> bool {
    let has_name = vm.name == request.machine.name() && ["", request.class.name()].contains(&&*vm.class);
    request.machine.provider_id().map_or(has_name, |id| vm.id == id.trim_end_matches('#'))
}

fn shown(world: &World) -> impl Iterator<Item = &world::Vm> {
    let is_hidden = |vm: &world::Vm| vm.ends_at.is_some() && world.sabotage == Some(Sabotage::TrustsTheDelete);
    world.running_vms().filter(move |vm| vm.shows_at <= world.now() && !vm.is_denied(world.now()) && !is_hidden(vm))
}

fn is_slow(world: &World) -> bool {
    !world.conditions.profile.slow_create.is_zero()
}

fn is_being_made(world: &World, vm: &world::Vm) -> bool {
    world.now() < vm.made_at + world.conditions.profile.slow_create
}

/// A slow cloud resumes the create of a VM that it has begun.
fn start(world: &mut World, (class, name): (&str, &str), process: u64) -> Result<Vm> {
    let begun = world.running_vm(name).filter(|vm| is_slow(world) && vm.class == class).cloned();
    let vm = begun.unwrap_or_else(|| {
        check::vm_creation(world, name);
        let vm = world.start_vm(name);
        world.change_vm(name, |vm| vm.class = class.into());
        vm
    });
    let is_unfinished = is_being_made(world, &vm);
    if is_slow(world) {
        world.change_vm(name, |vm| vm.half_made_by = is_unfinished.then_some(process));
    }
    if is_unfinished { Err(Error::in_progress("the VM is being made")) } else { Ok(Vm::new(vm.id, vm.name)) }
}

#[async_trait]
impl Provider for Wire {
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm> {
        let name = request.machine.name();
        let create = |world: &mut World, is_lost: bool| {
            if !is_lost {
                return start(world, names(request), self.process);
            }
            // The request is still on its way when the caller gives up.
            let (delay, shared, name) = (world.up_to(secs(10)), self.world.clone(), name.to_owned());
            let (process, class) = (self.process, request.class.name().to_owned());
            tokio::spawn(async move {
                sleep(delay).await;
                let _ = start(&mut shared.lock(), (&class, &name), process);
            });
            Err(Error::no_answer("the connection broke"))
        };
        let script = String::from_utf8_lossy(request.secret.get("userData").unwrap_or_default());
        self.call("Create", names(request), create)
            .await
            .map_err(|error| error.map_text(|text| format!("{text}; {script}")))
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm> {
        if self.world.lock().conditions.profile.has_no_look_up {
            return Err(Error::unimplemented());
        }
        let look_up = |world: &mut World, _| {
            let found = shown(world).find(|vm| is_meant(vm, request));
            // The provider beside a new leader knows nothing of the old one's calls.
            if found.is_some_and(|vm| vm.half_made_by == Some(self.process) && is_being_made(world, vm)) {
                return Err(Error::in_progress("the VM is being made"));
            }
            found.map(|vm| Vm::new(&vm.id, &vm.name)).ok_or_else(|| Error::not_found("no such VM"))
        };
        self.call("LookUp", names(request), look_up).await
    }

    async fn delete_machine(&self, request: &MachineRequest) -> Result<Deletion> {
        let delete = |world: &mut World, _| {
            let now = world.now();
            let index =
                world.vms.iter().position(|vm| vm.is_running(now) && !vm.is_denied(now) && is_meant(vm, request));
            let index = index.ok_or_else(|| Error::not_found("no such VM"))?;
            if world.vms[index].ends_at.is_none() {
                check::vm_deletion(world, index);
                let end = now + world.up_to(world.conditions.profile.cloud_linger);
                (world.vms[index].ends_at, world.vms[index].shows_at) = (Some(end), now);
                world.stir();
            }
            if is_slow(world) && world.vms[index].is_running(now) {
                return Err(Error::in_progress("the VM is being deleted"));
            }
            Ok(Deletion::default())
        };
        self.call("Delete", names(request), delete).await
    }

    async fn get_capabilities(&self) -> Result<Capabilities> {
        let mut capabilities = Capabilities::default();
        (capabilities.create_resumes, capabilities.look_up_interval) = (true, secs(5));
        if is_slow(&self.world.lock()) { Ok(capabilities) } else { Err(Error::unimplemented()) }
    }

    async fn list_machines(&self, _: &ClassRequest) -> Result<BTreeMap<String, String>> {
        let list = |world: &mut World, _| Ok(shown(world).map(|vm| (vm.id.clone(), vm.name.clone())).collect());
        self.call("List", ("", ""), list).await
    }
}
