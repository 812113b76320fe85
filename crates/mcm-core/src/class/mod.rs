//! Whether a class can be used, and the finalizers that keep it and its secrets.

mod fallback;

use std::fmt;

use mcm_api::{
    Machine, MachineClass, Metadata, SecretReference,
    keys::{
        annotation::{CLASS_HASH, HAS_ORPHANS},
        finalizer,
    },
};

use crate::{
    model::validate::{Invalid, require},
    text::{hash, is_true},
    view::Secret,
};

pub use fallback::{Exhaustion, Fallbacks, preferred};

/// Why no provider call can be made with a class.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassProblem {
    /// There is no such class.
    Missing,
    /// It does not parse.
    Unreadable(String),
    /// A field is wrong.
    Invalid(Invalid),
    /// It is being deleted, and no finalizer of ours keeps it.
    Leaving,
    /// A Secret that it names does not exist.
    SecretMissing(String),
    /// A Secret that it names is being deleted, and no finalizer of ours keeps it.
    SecretLeaving(String),
    /// None of its Secrets has the boot script.
    NoUserData,
    /// It or a Secret has yet to get our finalizer.
    Unprotected,
}

impl ClassProblem {
    /// An object that is missing may be on its way. One that is wrong stays wrong.
    pub fn waiting_helps(&self) -> bool {
        matches!(self, Self::Missing | Self::SecretMissing(_) | Self::Unprotected)
    }
}

/// Completes the sentence "MachineClass NAME ...".
impl fmt::Display for ClassProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Unreadable(error) => write!(f, "cannot be read: {error}"),
            Self::Invalid(invalid) => write!(f, "cannot be used: {invalid}"),
            Self::Leaving => write!(f, "is being deleted"),
            Self::SecretMissing(name) => write!(f, "names Secret {name}, which does not exist"),
            Self::SecretLeaving(name) => write!(f, "names Secret {name}, which is being deleted"),
            Self::NoUserData => write!(f, "names no Secret with the key userData"),
            Self::Unprotected => write!(f, "or its Secret has no finalizer yet; the controller's log says why"),
        }
    }
}

/// What a class is good for.
#[derive(Clone, Debug, PartialEq)]
pub enum Usability {
    /// Every provider call.
    Full,
    /// Finding and deleting VMs, but not creating one.
    NoCreate(ClassProblem),
    /// No provider call.
    None(ClassProblem),
}

/// Judges a class. `secrets` are those of its Secrets that exist in its namespace.
pub fn usability(class: &MachineClass, secrets: &[&Secret]) -> Usability {
    // A call with half its credentials might look in the wrong account, and find no VM there.
    if let Some(foreign) = class.secrets().find(|named| !is_local(class, named)) {
        let field = if class.secret_ref.as_ref() == Some(foreign) { "secretRef" } else { "credentialsSecretRef" };
        let problem = format!("must be {}, the only namespace that is read", class.namespace_name());
        return Usability::None(ClassProblem::Invalid(Invalid::new(format!("{field}.namespace"), problem)));
    }
    if let Some(missing) = class.secrets().find(|named| secrets.iter().all(|secret| secret.name() != named.name)) {
        return Usability::None(ClassProblem::SecretMissing(missing.name.clone()));
    }
    creation_problem(class, secrets).map_or(Usability::Full, Usability::NoCreate)
}

fn creation_problem(class: &MachineClass, secrets: &[&Secret]) -> Option<ClassProblem> {
    if let Err(invalid) = node_shape(class) {
        return Some(ClassProblem::Invalid(invalid));
    }
    if !secrets.iter().any(|secret| secret.has_user_data()) {
        return Some(ClassProblem::NoUserData);
    }
    if !class.has_finalizer(finalizer::MANAGER) {
        return Some(if class.is_deleting() { ClassProblem::Leaving } else { ClassProblem::Unprotected });
    }
    let loose = secrets.iter().find(|secret| !secret.has_finalizer(finalizer::SECRET))?;
    Some(if loose.is_deleting() { ClassProblem::SecretLeaving(loose.name().into()) } else { ClassProblem::Unprotected })
}

pub(crate) fn node_shape(class: &MachineClass) -> Result<(), Invalid> {
    let Some(shape) = &class.node_template else { return Ok(()) };
    for key in ["cpu", "gpu", "memory"] {
        require(shape.capacity.contains_key(key), "nodeTemplate.capacity", format_args!("needs the key {key}"))?;
    }
    require(!shape.instance_type.is_empty(), "nodeTemplate.instanceType", "must be set")?;
    require(!shape.region.is_empty(), "nodeTemplate.region", "must be set")?;
    require(!shape.zone.is_empty(), "nodeTemplate.zone", "must be set")
}

fn is_local(class: &MachineClass, secret: &SecretReference) -> bool {
    secret.namespace.is_empty() || secret.namespace == class.namespace_name()
}

/// Whether `object` should gain (`true`) or lose (`false`) the finalizer that keeps it while it is `needed`.
pub fn guard(object: &impl Metadata, finalizer: &str, needed: bool) -> Option<bool> {
    match (needed, object.has_finalizer(finalizer)) {
        // The API server refuses a new finalizer on an object that is being deleted.
        (true, false) if !object.is_deleting() => Some(true),
        (false, true) => Some(false),
        _ => None,
    }
}

/// Whether a sweep has found orphans of the class. Without it, nothing could find or delete them.
pub fn has_orphans(class: &MachineClass) -> bool {
    is_true(class.annotation(HAS_ORPHANS))
}

/// Notes on the Machine what its VM is about to be made from.
pub fn note_on(machine: &mut Machine, class: &MachineClass) {
    machine.set_annotation(CLASS_HASH, Some(&spec_hash(class)));
}

/// Whether the class would now make another VM than the Machine's. Of one with no such note, that is not known.
pub fn was_edited_since(class: &MachineClass, machine: &Machine) -> bool {
    machine.provider_id().and(machine.annotation(CLASS_HASH)).is_some_and(|noted| noted != spec_hash(class))
}

fn spec_hash(class: &MachineClass) -> String {
    format!("{:08x}", hash(&class.provider_spec))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, parse, with};

    #[test]
    fn only_a_change_to_the_provider_spec_is_an_edit() {
        let class: MachineClass = parse(json!({ "providerSpec": { "image": "1" } }));
        let mut machine: Machine = parse(json!({ "spec": { "providerID": "vm" } }));
        let edits = [json!({ "providerSpec": { "image": "2" } }), json!({ "metadata": { "generation": 2 } })];
        let edited = edits.map(|edit| with(&class, edit));
        assert!(!was_edited_since(&edited[0], &machine));
        note_on(&mut machine, &class);
        assert_eq!(edited.map(|class| was_edited_since(&class, &machine)), [true, false]);
    }

    #[test]
    fn a_flaw_that_only_matters_to_creation_does_not_block_deletion() {
        let class: MachineClass = parse(json!({
            "metadata": { "name": "small", "namespace": "ns", "finalizers": [finalizer::MANAGER] },
            "secretRef": { "name": "boot" },
        }));
        let secret = |data, finalizers: &[&str]| -> Secret {
            parse(json!({ "metadata": { "name": "boot", "finalizers": finalizers }, "data": data }))
        };
        let good = secret(json!({ "userData": "eA==" }), &[finalizer::SECRET]);
        let shape = json!({ "capacity": { "cpu": 2 }, "instanceType": "t", "region": "r", "zone": "z" });
        let no_gpu = super::Invalid::new("nodeTemplate.capacity", "needs the key gpu");
        let foreign = super::Invalid::new("secretRef.namespace", "must be ns, the only namespace that is read");

        use {ClassProblem::*, Usability as U};
        for (edit, secret, want) in [
            (json!({}), &good, U::Full),
            (json!({ "metadata": { "deletionTimestamp": at(0) } }), &good, U::Full),
            (json!({ "metadata": { "deletionTimestamp": at(0), "finalizers": [] } }), &good, U::NoCreate(Leaving)),
            (json!({ "nodeTemplate": shape }), &good, U::NoCreate(Invalid(no_gpu))),
            (json!({}), &secret(json!({ "key": "eA==" }), &[finalizer::SECRET]), U::NoCreate(NoUserData)),
            (json!({}), &secret(json!({ "userData": "eA==" }), &[]), U::NoCreate(Unprotected)),
            (json!({ "credentialsSecretRef": { "name": "keys" } }), &good, U::None(SecretMissing("keys".into()))),
            (json!({ "secretRef": { "namespace": "other" } }), &good, U::None(Invalid(foreign))),
        ] {
            assert_eq!(usability(&with(&class, edit.clone()), &[secret]), want, "{edit}");
        }
    }
}
