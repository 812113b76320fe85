//! What asks that a Machine be left alone.

use std::fmt;

use jiff::Timestamp;
use mcm_api::{
    Machine, Metadata,
    keys::annotation::{DO_NOT_DISRUPT, PROTECTED_SINCE},
};

use super::terms::Terms;
use crate::{
    text::{is_true, rfc3339},
    time::after,
    view::{Name, Node},
};

/// The object that has the annotation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Protector {
    Machine,
    Node(String),
    Pod(Name),
}

impl Protector {
    /// The Machine or its Node, if one of them is.
    pub fn of(machine: &Machine, node: Option<&Node>) -> Option<Self> {
        let by_node =
            || node.filter(|node| is_true(node.annotation(DO_NOT_DISRUPT))).map(|it| Self::Node(it.name().into()));
        is_true(machine.annotation(DO_NOT_DISRUPT)).then_some(Self::Machine).or_else(by_node)
    }
}

/// A request to leave a Machine alone that has not timed out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Protection {
    pub machine: String,
    pub by: Protector,
    pub until: Option<Timestamp>,
}

impl Protection {
    /// The timeout counts from when the Machine was first held, so pods that keep arriving do not renew it.
    pub fn of(machine: &Machine, by: Protector, terms: &Terms, now: Timestamp) -> Option<Self> {
        let since = machine.annotation(PROTECTED_SINCE).and_then(|text| text.parse().ok());
        let until = since.zip(terms.protection_timeout()).map(|(since, timeout)| after(since, timeout));
        until.is_none_or(|until| now < until).then(|| Self { machine: machine.name().into(), by, until })
    }
}

/// Completes "It waits for ...".
impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let machine = &self.machine;
        match &self.by {
            Protector::Machine => write!(f, "Machine {machine} to lose its do-not-disrupt annotation")?,
            Protector::Node(node) => {
                write!(f, "Node {node} of Machine {machine} to lose its do-not-disrupt annotation")?
            }
            Protector::Pod(pod) => write!(f, "pod {pod} on Machine {machine}, which has a do-not-disrupt annotation")?,
        }
        match self.until {
            Some(until) => write!(f, ", until {} at the latest", rfc3339(until)),
            None => write!(f, ", with no deadline"),
        }
    }
}
