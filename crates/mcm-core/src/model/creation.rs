//! How far a Machine has come towards its first run.

use mcm_api::{
    ErrorCode, Machine, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, VM_CREATED_FOR},
        finalizer,
    },
};

/// The values of the create-attempt annotation.
pub(crate) mod attempt {
    /// No create was ever sent.
    pub const NEVER: &str = "never";
    /// One may be in flight.
    pub const OPEN: &str = "open";
    /// The last one failed, and said so.
    pub const ANSWERED: &str = "answered";
}

/// The Machine with our finalizer.
pub(crate) fn held(machine: &Machine) -> Machine {
    let mut held = machine.clone();
    held.set_finalizer(finalizer::MANAGER, true);
    let may_have_tried = machine.annotation(CREATE_ATTEMPT) == Some(attempt::OPEN);
    if machine.provider_id().is_none() && *machine.phase() == Phase::Unset && !may_have_tried {
        held.set_annotation(CREATE_ATTEMPT, Some(attempt::NEVER));
    }
    held
}

/// Whether a create may have been sent for it.
pub(crate) fn has_tried(machine: &Machine) -> bool {
    machine.has_finalizer(finalizer::MANAGER) && machine.annotation(CREATE_ATTEMPT) != Some(attempt::NEVER)
}

/// Whether the Machine has yet to run for the first time.
pub(crate) fn is_joining(machine: &Machine) -> bool {
    matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff | Phase::Pending)
}

/// Whether the Machine has yet to run, and came with its VM, as from a backup. That VM may have long served.
pub(crate) fn is_restored(machine: &Machine) -> bool {
    is_joining(machine) && machine.provider_id().is_some() && machine.annotation(VM_CREATED_FOR) != Some(machine.id())
}

/// Whether the Machine has yet to run, and its VM, if it has one, was made for it. So nothing has served on it.
pub(crate) fn is_new(machine: &Machine) -> bool {
    is_joining(machine) && !is_restored(machine)
}

/// Whether the Machine has no VM because the cloud has no capacity or quota for one.
pub(crate) fn is_out_of_capacity(machine: &Machine) -> bool {
    machine.provider_id().is_none() && machine.status.last_operation.error_code == ErrorCode::ResourceExhausted.as_str()
}
