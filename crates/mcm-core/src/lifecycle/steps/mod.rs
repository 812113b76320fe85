//! The steps that several phases share. A phase calls these, and never another phase.

pub(super) mod evacuate;
pub(super) mod fallback;
pub(super) mod fence;
pub(super) mod interruption;
pub(super) mod join;
pub(super) mod kubelet;
pub(super) mod link;
pub(super) mod node;
pub(super) mod node_sync;
pub(super) mod outage_marks;
pub(super) mod repair;
pub(super) mod token;
