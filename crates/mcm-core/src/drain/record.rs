//! What a drain must remember across a restart. It is kept as JSON in an annotation of the Machine.

use jiff::Timestamp;
use mcm_api::{Machine, Metadata, keys::annotation::DRAIN_RECORD};
use serde::{Deserialize, Serialize};

use crate::view::Name;

/// The durable part of a drain. Most drains need none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The UID of the Machine. A record that was copied from another one does not count.
    machine: String,
    /// How the pre-drain hooks stand, if there ever was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,
    /// When pods were first deleted in spite of their budgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overridden_at: Option<Timestamp>,
    /// The pods whose volumes must leave the node with them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub departures: Vec<Departure>,
}

/// How the pre-drain hooks stand.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hooks {
    /// One holds the drain.
    Holding,
    /// The last one was removed at this time.
    ReleasedAt(Timestamp),
}

/// A pod with attached volumes, from before its eviction until they are attached elsewhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Departure {
    /// The pod.
    pub pod: Name,
    /// Its UID.
    pub uid: String,
    /// Its volumes that were attached.
    pub volumes: Vec<Volume>,
    /// When the pod was seen gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_at: Option<Timestamp>,
    /// When the last volume was seen detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detached_at: Option<Timestamp>,
}

/// A PersistentVolume that a pod uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// Its name.
    pub name: String,
    /// The claim that binds it.
    pub claim: String,
    /// How its entry in a Node's `volumesAttached` ends, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Whether it had a VolumeAttachment, so that another will show its arrival elsewhere.
    pub had_attachment: bool,
}

impl Record {
    /// The Machine's record. A damaged one reads as empty, which at worst makes a wait start again.
    pub fn of(machine: &Machine) -> Self {
        let stored = machine.annotation(DRAIN_RECORD).and_then(|text| serde_json::from_str::<Self>(text).ok());
        let empty = || Self { machine: machine.id().to_owned(), ..Self::default() };
        stored.filter(|record| record.machine == machine.id()).unwrap_or_else(empty)
    }

    /// The Machine with this record.
    pub fn stored_in(&self, machine: &Machine) -> Machine {
        let mut machine = machine.clone();
        machine.set_annotation(DRAIN_RECORD, serde_json::to_string(self).ok().as_deref());
        machine
    }
}
