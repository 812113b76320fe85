//! Moves a Machine to another class, once it is sure that its own has made no VM for it.

use mcm_api::{
    ErrorCode, Machine, Metadata,
    keys::annotation::{CREATE_ATTEMPT, FALLBACK_FOR},
};

use crate::{
    class::preferred,
    kit::{ErrorKind, Event},
    lifecycle::{
        action::Next,
        local_state::{Call, RetryKey},
        snapshot::Snapshot,
    },
    model::creation::attempt,
};

/// The next step towards [`Snapshot::fallback`], for a Machine with no provider ID and no call in flight.
pub(crate) fn next(snapshot: &Snapshot) -> Option<Next> {
    let (machine, state, class) = (snapshot.machine, snapshot.state, snapshot.fallback?);
    let is_open = machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN);
    let is_refused = match state.retries.get(&RetryKey::Provider(Call::Create)) {
        Some(failure) => failure.error.kind == ErrorKind::Provider(ErrorCode::ResourceExhausted),
        None => !is_open,
    };
    if !is_refused || state.create_lost_at.is_some() || state.vm().is_some() {
        return None;
    }
    Some(if is_open {
        // A further create in this class must then open again, so a move that arrives late cannot overtake it.
        Next::update(machine, |machine| machine.set_annotation(CREATE_ATTEMPT, Some(attempt::ANSWERED)))
    } else if state.vm.is_none() {
        // A cloud may keep the VM that it found no room for.
        snapshot.call(Call::LookUp, &[])
    } else {
        let first = preferred(machine).unwrap_or(&machine.spec.class.name);
        Next::update(machine, |machine| {
            machine.set_annotation(FALLBACK_FOR, (first != class).then_some(first));
            machine.spec.class.name = class.into();
        })
    })
}

/// The Event for the write that turns the Machine into `new`, if that is a move.
pub(crate) fn event(snapshot: &Snapshot, new: &Machine) -> Option<Event> {
    let (from, to) = (&snapshot.machine.spec.class.name, &new.spec.class.name);
    let skipped = snapshot.fallback_problem.map(|problem| format!(" Skipped {problem}.")).unwrap_or_default();
    let message = format!("MachineClass {from} has no capacity, so the Machine takes {to}.{skipped}");
    (from != to).then(|| Event::warning("ClassExhausted", message))
}
