//! `KIND/NAME` on the command line.

use mcm_core::model::validate::is_object_name;

/// An object that the user named. Its name is safe in a URL and in a field selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    /// A Machine, or else a Node that has one.
    Bare(String),
    Machine(String),
    Set(String),
    Deployment(String),
    Node(String),
}

pub fn any(text: &str) -> Result<Reference, String> {
    let Some((kind, rest)) = text.split_once('/') else { return name(text).map(Reference::Bare) };
    let kind = kind.to_lowercase();
    let of_kind = match kind.strip_suffix(".machine.sapcloud.io").unwrap_or(&kind) {
        "mc" | "machine" | "machines" => Reference::Machine,
        "mcs" | "machineset" | "machinesets" => Reference::Set,
        "mcd" | "machinedeployment" | "machinedeployments" => Reference::Deployment,
        "no" | "node" | "nodes" => Reference::Node,
        _ => return Err("the kind must be machine (mc), machineset (mcs), machinedeployment (mcd) or node (no)".into()),
    };
    name(rest).map(of_kind)
}

pub fn machine(text: &str) -> Result<Reference, String> {
    match any(text)? {
        Reference::Set(_) | Reference::Deployment(_) => Err("this command takes a Machine or a Node".into()),
        reference => Ok(reference),
    }
}

pub fn deployment(text: &str) -> Result<String, String> {
    match any(text)? {
        Reference::Bare(name) | Reference::Deployment(name) => Ok(name),
        _ => Err("this command takes a MachineDeployment".into()),
    }
}

pub fn name(text: &str) -> Result<String, String> {
    let problem = "a name has only lowercase letters, digits, '-' and '.', with a letter or digit at each end";
    is_object_name(text).then(|| text.to_owned()).ok_or_else(|| problem.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_spelt_as_for_kubectl() {
        for (text, want) in [
            ("a", Some(Reference::Bare("a".into()))),
            ("mc/a", Some(Reference::Machine("a".into()))),
            ("MachineSet/a", Some(Reference::Set("a".into()))),
            ("machinedeployment.machine.sapcloud.io/a", Some(Reference::Deployment("a".into()))),
            ("nodes/a.b", Some(Reference::Node("a.b".into()))),
            ("pod/a", None),
            ("node/", None),
            ("node/../a", None),
            ("a,b=c", None),
        ] {
            assert_eq!(any(text).ok(), want, "{text}");
        }
    }
}
