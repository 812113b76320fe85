//! Provider calls about a Machine. They run in the background, so a slow cloud holds no worker.

use std::sync::Arc;

use mcm_api::{Machine, Metadata};
use mcm_core::{
    kit::{ErrorKind, OperationError},
    lifecycle::{Call, RetryKey, VmStatus},
    token::fill_user_data,
};
use mcm_provider::{ErrorCode, MachineRequest, Secret};
use tracing::{Instrument, info};

use super::{Basis, MachineController, milestones::Milestone, token};
use crate::{provider::to_operation_error, runtime::Policy};

pub(super) fn start(controller: &Arc<MachineController>, call: Call, mut basis: Basis) {
    let began = controller.runtime.now();
    let note = controller.with_state(&basis.machine, |state| {
        state.begin(call, began);
        state.last_known_state.clone()
    });
    if let Some(note) = note.flatten() {
        Arc::make_mut(&mut basis.machine).status.last_known_state = note;
    }
    let owner = Arc::clone(controller);
    let task = async move {
        let (controller, machine) = (&*owner, &*basis.machine);
        match perform(controller, call, &basis).await {
            Ok(vm_status) => {
                let is_first_delete = controller
                    .with_state(machine, |state| state.learn(call, vm_status, controller.runtime.now()))
                    == Some(true);
                let reach = |milestone, since, until| controller.reach(milestone, &basis, since, until);
                match (call, machine.deleted_at()) {
                    (Call::Create, _) => reach(Milestone::Create, began, controller.runtime.now()),
                    (Call::Initialize, _) => reach(Milestone::Initialize, began, controller.runtime.now()),
                    (Call::Delete, Some(deleted_at)) if is_first_delete => reach(Milestone::Drain, deleted_at, began),
                    _ => {}
                }
                if is_first_delete {
                    info!(
                        machine = machine.name(),
                        provider_id = machine.provider_id(),
                        "the provider accepted the VM's deletion"
                    );
                }
            }
            Err(error) => {
                let policy = match error.kind {
                    ErrorKind::Provider(ErrorCode::ResourceExhausted) if call == Call::Create => {
                        Policy::exhausted(controller.config.longest_exhausted_retry)
                    }
                    _ => Policy::PROVIDER,
                };
                controller.fail(machine, RetryKey::Provider(call), error, |failures| {
                    controller.runtime.delay(policy, failures)
                });
            }
        }
        controller.queue.enqueue_urgent(machine.name());
    };
    controller.runtime.spawn(task.in_current_span());
}

async fn perform(controller: &MachineController, call: Call, basis: &Basis) -> Result<VmStatus, OperationError> {
    let machine = &basis.machine;
    let missing = || OperationError::passing("its class is gone");
    let class = basis.class.class.clone().ok_or_else(missing)?;
    let mut secret = controller.classes.secret(&class).await.map_err(|error| error.to_operation_error())?;
    let mut hidden = secret.clone();
    if call == Call::Create {
        let token = match controller.config.settings.has_target {
            true => Some(token::ensure(controller, machine, basis.token_expiry).await?),
            false => None,
        };
        fill(&mut secret, &mut hidden, machine, token.as_deref());
    }
    let (vm_status, note) =
        controller.cloud.call(call, &MachineRequest::new(Arc::clone(machine), class, secret), &hidden).await;
    if note.is_some() {
        controller.with_state(machine, |state| state.last_known_state = note);
    }
    vm_status.map_err(|error| to_operation_error(&error))
}

fn fill(secret: &mut Secret, hidden: &mut Secret, machine: &Machine, token: Option<&str>) {
    let script = fill_user_data(secret.get(Secret::USER_DATA).unwrap_or_default(), machine.name(), token);
    hidden.insert("filled userData", script.clone());
    hidden.insert("bootstrap token", token.and_then(|token| token.split('.').nth(1)).unwrap_or("").as_bytes());
    secret.insert(Secret::USER_DATA, script);
}
