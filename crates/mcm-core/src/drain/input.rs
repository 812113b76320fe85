//! What a drain is decided on, and what it answers.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    attempts::{Attempts, Request},
    blocker::Blocker,
    record::Record,
    terms::Override,
};
use crate::{
    kit::Requeue,
    settings::Settings,
    view::{Attachment, Node, Pdb, Pod},
};

/// What runs on a node, and what guards it.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// The node's pods.
    pub pods: Vec<Arc<Pod>>,
    /// The budgets of their namespaces.
    pub budgets: Vec<Arc<Pdb>>,
    /// The VolumeAttachments of the node, and those of the volumes that are leaving it.
    pub attachments: Vec<Arc<Attachment>>,
}

/// A drain, as it stands.
#[derive(Clone, Copy, Debug)]
pub struct Drain<'a> {
    /// The node's name.
    pub node_name: &'a str,
    /// The Node, if it exists.
    pub node: Option<&'a Node>,
    /// What is on it.
    pub workload: &'a Workload,
    /// What was stored.
    pub record: &'a Record,
    /// What was asked.
    pub attempts: &'a Attempts,
    /// Whether budgets no longer count.
    pub overridden: Option<Override>,
    /// The flags.
    pub settings: &'a Settings,
    /// The time.
    pub now: Timestamp,
}

/// The next step of a drain.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// Store this before anything else happens.
    Record(Record),
    /// Send these.
    Send(Vec<Request>),
    /// Nothing can be done for now.
    Wait(Vec<Blocker>, Requeue),
    /// The node is as empty as it will get.
    Done,
}
