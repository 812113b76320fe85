//! Provider calls about a Machine. They run in the background, so a slow cloud holds no worker.

use std::sync::Arc;

use mcm_api::{Machine, Metadata};
use mcm_core::{
    kit::{ErrorKind, OperationError},
    lifecycle::{Call, LocalState, RetryKey, Turn, VmStatus},
    time::after,
    token::fill_user_data,
};
use mcm_provider::{ErrorCode, MachineRequest, Secret};
use tracing::{Instrument, info};

use super::{Basis, MachineController, Tracked, milestones::Milestone, token};
use crate::{
    provider::{Kind, Request, to_operation_error},
    runtime::Policy,
};

fn kind_of(call: Call, machine: &Machine, state: &LocalState) -> Kind {
    match call {
        Call::LookUp if machine.is_deleting() && state.vm().is_none() => Kind::ConfirmDelete,
        Call::LookUp => Kind::LookUp,
        Call::Create => Kind::Create,
        Call::Initialize => Kind::Initialize,
        Call::Delete => Kind::Delete,
    }
}

/// Asks for the call's turn, or looks how an earlier request stands. The scheduler wakes a Machine that waits.
pub(super) fn schedule(controller: &MachineController, call: Call, basis: &Basis) -> Turn {
    let (machine, now) = (&*basis.machine, controller.runtime.now());
    let turn = controller.with_tracked(machine, |tracked| {
        let (class, kind) = (&machine.spec.class.name, kind_of(call, machine, &tracked.state));
        tracked.ticket.take_if(|ticket| !ticket.is_for(class, kind));
        let ticket = tracked.ticket.get_or_insert_with(|| {
            let (queue, name) = (Arc::clone(&controller.queue), machine.name().to_owned());
            let is_retry = tracked.state.has_failed(call) || call == Call::Delete && tracked.state.has_sent_delete();
            let secret_size = basis.class.secret_size;
            let request = Request { class: class.clone(), kind, machine: name.clone(), secret_size, is_retry };
            let wake = move |is_granted| if is_granted { queue.enqueue_urgent(&name) } else { queue.enqueue(&name) };
            controller.cloud.scheduler.request(request, wake)
        });
        if ticket.is_granted() {
            tracked.state.dequeue(now);
            return Turn::Granted(call);
        }
        let failure = ticket.class_failure().map(|(error, age)| (error, now.checked_sub(age).unwrap_or(now)));
        tracked.state.queue(machine, call, failure, now);
        Turn::Waiting(call)
    });
    turn.unwrap_or(Turn::Unasked)
}

pub(super) fn start(controller: &Arc<MachineController>, call: Call, mut basis: Basis) {
    let began = controller.runtime.now();
    let note = controller.with_state(&basis.machine, |state| {
        state.begin(call, began);
        state.last_known_state.clone()
    });
    if let Some(note) = note.flatten() {
        Arc::make_mut(&mut basis.machine).status.last_known_state = note;
    }
    // A look-up in the turn of a create leaves the ticket for that.
    let take_ticket = |tracked: &mut Tracked| {
        let kind = kind_of(call, &basis.machine, &tracked.state);
        tracked.ticket.take_if(|ticket| ticket.is_for(&basis.machine.spec.class.name, kind))
    };
    let ticket = controller.with_tracked(&basis.machine, take_ticket).flatten();
    let owner = Arc::clone(controller);
    let task = async move {
        let (controller, machine) = (&*owner, &*basis.machine);
        let result = perform(controller, call, &basis).await;
        let error = result.as_ref().err();
        let (class, exhaustion) = (&machine.spec.class.name, &controller.classes.exhaustion);
        match error.map(OperationError::code).filter(|_| call == Call::Create) {
            Some(Some(ErrorCode::ResourceExhausted)) => exhaustion.lock().note(class, controller.runtime.now()),
            None if call == Call::Create => exhaustion.lock().forget(class),
            _ => {}
        }
        // An error without a code is an API server's, and says nothing about the cloud.
        match (error.is_none_or(|error| error.code().is_some()), ticket) {
            (true, Some(ticket)) => ticket.finish(error),
            (true, None) => {
                controller.with_tracked(machine, |tracked| tracked.ticket.iter().for_each(|it| it.note_look_up(error)));
            }
            (false, _) => {}
        }
        match result {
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
    // Only what leads to a create needs them.
    let lack = match controller.cloud.capabilities().await {
        Ok(capabilities) => controller.with_state(machine, |state| state.capabilities = capabilities).and(None),
        Err(error) if call == Call::Create => return Err(to_operation_error(&error)),
        Err(error) => Some(error).filter(|_| call == Call::LookUp),
    };
    let mut hidden = secret.clone();
    if call == Call::Create || call == Call::Initialize && secret.get(Secret::USER_DATA).is_some() {
        fill(&mut secret, &mut hidden, machine, token_for(controller, call, basis).await?.as_deref());
    }

    let waited_until = controller.with_state(machine, |state| state.waited_until).flatten();
    let counts_until =
        after(waited_until.unwrap_or(machine.created_at()), controller.config.provider_timeouts.operation);
    let goes_on = |message: &str| {
        let exists = controller.with_state(machine, |state| state.progress(message.into(), counts_until)).is_some();
        controller.queue.enqueue_urgent(machine.name());
        exists
    };
    let request = MachineRequest::new(Arc::clone(machine), class, secret);
    let (vm_status, note) = controller.cloud.call(call, &request, &hidden, goes_on).await;
    controller.with_state(machine, |state| {
        if note.is_some() {
            state.last_known_state = note;
        }
        if vm_status.as_ref().is_err_and(|error| !error.is_answered()) {
            state.doubt(call, controller.runtime.now());
        }
    });
    if let Some(error) = lack.filter(|_| vm_status.is_ok()) {
        controller.cloud.note_refused_capabilities();
        return Err(to_operation_error(&error));
    }
    vm_status.map_err(|error| to_operation_error(&error))
}

/// An initialization gets the token of the create, which spares a read unless it is repeated.
async fn token_for(
    controller: &MachineController,
    call: Call,
    basis: &Basis,
) -> Result<Option<String>, OperationError> {
    let machine = &*basis.machine;
    if !controller.config.settings.has_target {
        return Ok(None);
    }
    if call == Call::Create {
        let is_retry = controller.with_tracked(machine, |tracked| tracked.token.take()).flatten().is_some();
        let token = token::ensure(controller, machine, basis.token_expiry, is_retry).await?;
        controller.with_tracked(machine, |tracked| tracked.token = Some(token.clone()));
        return Ok(Some(token));
    }
    match controller.with_tracked(machine, |tracked| tracked.token.take()).flatten() {
        None => token::read(controller, machine).await.map_err(|error| error.to_operation_error()),
        kept => Ok(kept),
    }
}

fn fill(secret: &mut Secret, hidden: &mut Secret, machine: &Machine, token: Option<&str>) {
    let script: Arc<[u8]> =
        fill_user_data(secret.get(Secret::USER_DATA).unwrap_or_default(), machine.name(), token).into();
    hidden.insert("filled userData", Arc::clone(&script));
    hidden.insert("bootstrap token", token.and_then(|token| token.split('.').nth(1)).unwrap_or("").as_bytes());
    secret.insert(Secret::USER_DATA, script);
}
