//! Follows the volumes of evicted pods: off this node, then onto another.

use jiff::Timestamp;
use mcm_api::Metadata;

use super::{Cause, Departure, Drain, Override, Volume};
use crate::{
    text::clipped,
    view::{Attachment, Name, Pod},
};

impl Drain<'_> {
    /// Whether the pod's claims must be followed before it may go.
    pub(super) fn has_unknown_volumes(&self, pod: &Pod) -> bool {
        let node_has_volumes = || {
            self.node.is_some_and(|node| !node.status.volumes_attached.is_empty())
                || self.attachments_here().count() > 0
        };
        !pod.claims.is_empty()
            && self.departure(pod).is_none()
            && self.attempts.volumes(pod).is_none()
            && node_has_volumes()
    }

    pub(super) fn departure(&self, pod: &Pod) -> Option<&Departure> {
        self.record.departures.iter().find(|departure| departure.uid == pod.id())
    }

    /// The record's departures, brought up to date.
    pub(super) fn departures(&self) -> Vec<Departure> {
        let known = self.record.departures.iter().filter_map(|departure| self.advance(departure.clone()));
        let new = self.leaving().filter(|pod| self.departure(pod).is_none()).filter_map(|pod| self.begin(pod));
        known.chain(new).collect()
    }

    fn begin(&self, pod: &Pod) -> Option<Departure> {
        let stays = |volume: &Volume| self.users(pod.namespace_name(), volume).any(Pod::stays);
        let attached = self.attempts.volumes(pod)?.iter().filter(|volume| self.is_attached(volume) && !stays(volume));
        let volumes: Vec<_> = attached
            .map(|volume| Volume { had_attachment: self.attachment(volume).is_some(), ..volume.clone() })
            .collect();
        let departure =
            Departure { pod: Name::of(pod), uid: pod.id().into(), volumes, gone_at: None, detached_at: None };
        Some(departure).filter(|departure| !departure.volumes.is_empty())
    }

    /// Notes the times of a departure's stages, and drops it once nothing is left to wait for.
    fn advance(&self, mut departure: Departure) -> Option<Departure> {
        if self.workload.pods.iter().any(|pod| pod.id() == departure.uid) {
            return Some(departure);
        }
        departure.gone_at.get_or_insert(self.now);
        // A volume that another pod here still uses leaves with that pod.
        departure.volumes.retain(|volume| self.users(&departure.pod.namespace, volume).next().is_none());
        if !departure.volumes.iter().any(|volume| self.is_attached(volume)) {
            departure.detached_at.get_or_insert(self.now);
        }
        self.awaited(&departure).is_some().then_some(departure)
    }

    /// What a departure whose pod is gone still waits for, and until when.
    pub(super) fn awaited(&self, departure: &Departure) -> Option<(Cause, Timestamp)> {
        let until = departure.deadline(self.settings)?;
        let cause = match departure.detached_at {
            None => {
                let volume = departure.volumes.iter().find(|volume| self.is_attached(volume))?;
                let error = self.attachment(volume).and_then(Attachment::detach_error).map(|error| clipped(error, 200));
                Cause::VolumeAttached { volume: volume.name.clone(), error, until }
            }
            Some(_) if self.overridden.is_none() => {
                let volume =
                    departure.volumes.iter().find(|volume| volume.had_attachment && !self.has_moved(volume))?;
                Cause::VolumeMoving { volume: volume.name.clone(), until }
            }
            Some(_) => return None,
        };
        (until > self.now && self.overridden != Some(Override::Force)).then_some((cause, until))
    }

    fn users<'a>(&'a self, namespace: &'a str, volume: &'a Volume) -> impl Iterator<Item = &'a Pod> {
        let pods = self.workload.pods.iter().map(AsRef::as_ref);
        pods.filter(move |pod: &&Pod| pod.namespace_name() == namespace && pod.claims.contains(&volume.claim))
    }

    fn attachments_here(&self) -> impl Iterator<Item = &Attachment> {
        self.workload.attachments.iter().map(AsRef::as_ref).filter(|attachment| attachment.node() == self.node_name)
    }

    fn attachment(&self, volume: &Volume) -> Option<&Attachment> {
        self.attachments_here().find(|attachment| attachment.volume() == Some(&volume.name))
    }

    /// The Node's entry goes before a detach starts, and the VolumeAttachment only after it ends. So both count.
    fn is_attached(&self, volume: &Volume) -> bool {
        let mut listed = self.node.iter().flat_map(|node| &node.status.volumes_attached);
        let is_entry_of = |entry: &str, id: &str| {
            entry.strip_suffix(id).is_some_and(|plugin| plugin.is_empty() || plugin.ends_with(['/', '^']))
        };
        volume.id.as_ref().is_some_and(|id| listed.any(|entry| is_entry_of(&entry.name, id)))
            || self.attachment(volume).is_some()
    }

    fn has_moved(&self, volume: &Volume) -> bool {
        let mut elsewhere = self.workload.attachments.iter().filter(|attachment| attachment.node() != self.node_name);
        elsewhere.any(|attachment| attachment.volume() == Some(&volume.name) && attachment.is_attached())
    }
}
