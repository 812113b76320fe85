//! Follows the volumes of evicted pods: off this node, then onto another. Any other that is detaching is awaited too.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::Metadata;

use super::{
    Behavior,
    attempts::{Request, Verb},
    blocker::{Blocker, Cause},
    input::Progress,
    pods::Drainer,
    record::{Departure, Record, Volume},
    terms::Override,
};
use crate::{
    kit::Requeue,
    text::clipped,
    time::after,
    view::{Attachment, Name, Pod},
};

impl Drainer<'_> {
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
        let stays =
            |volume: &Volume| self.users(pod.namespace_name(), volume).any(|it| self.behavior(it) == Behavior::Skip);
        let attached = self.attempts.volumes(pod)?.iter().filter(|volume| self.is_attached(volume) && !stays(volume));
        let will_move =
            |volume: &Volume| self.attachment(volume).is_some() && !pod.is_finished && !pod.is_ephemeral(&volume.claim);
        let volumes: Vec<_> =
            attached.map(|volume| Volume { had_attachment: will_move(volume), ..volume.clone() }).collect();
        let departure =
            Departure { pod: Name::of(pod), uid: pod.id().into(), volumes, gone_at: None, detached_at: None };
        Some(departure).filter(|departure| !departure.volumes.is_empty())
    }

    /// Notes the times of a departure's stages, and drops it once nothing is left to wait for.
    fn advance(&self, mut departure: Departure) -> Option<Departure> {
        match self.workload.pods.iter().find(|pod| pod.id() == departure.uid) {
            // A kubelet unmounts the volumes of a finished pod, whatever still holds the object.
            Some(pod) if pod.is_finished && self.is_given_up(pod) => {}
            Some(_) => return Some(departure),
            None => {}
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

    /// The end of a drain. A volume that no pod here uses is detaching, whoever removed its pod, and is awaited.
    pub(super) fn await_detaching(&self) -> Progress {
        if self.overridden == Some(Override::Force) || self.unused_volumes().is_empty() {
            return Progress::Done;
        }
        // The volumes of the pods that stay are looked up only now, as few nodes have any.
        let is_unknown =
            |pod: &&Arc<Pod>| self.has_unknown_volumes(pod) && !self.attempts.is_answered(pod, Verb::FindVolumes);
        let unknown = self.workload.pods.iter().filter(|pod| !pod.is_finished).filter(is_unknown);
        let mut requests: Vec<_> = unknown.map(|pod| Request::new(Verb::FindVolumes, pod, &[])).collect();
        if !requests.is_empty() {
            requests.retain(|request| self.attempts.due_at(request, &[]).is_some());
            return if requests.is_empty() {
                Progress::Wait(Vec::new(), Requeue::NEVER)
            } else {
                Progress::Send(requests)
            };
        }
        let Some(emptied_at) = self.record.emptied_at else {
            return Progress::Record(Record { emptied_at: Some(self.now), ..self.record.clone() });
        };
        let until = after(emptied_at, self.settings.detach_timeout);
        let blocker = |(volume, error): (&str, Option<&str>)| Blocker {
            cause: Cause::VolumeAttached {
                volume: volume.into(),
                error: error.map(|error| clipped(error, 200)),
                until,
            },
            pods: Vec::new(),
        };
        match self.now < until {
            true => Progress::Wait(self.unused_volumes().into_iter().map(blocker).collect(), Requeue::at(until)),
            false => Progress::Done,
        }
    }

    /// Since when the drain has waited for volumes alone. A pod's own wait for its volumes is part of that time.
    pub(super) fn emptied_at(&self, departures: &[Departure]) -> Option<Timestamp> {
        if self.leaving().next().is_some() {
            return self.record.emptied_at.filter(|_| self.overridden.is_some());
        }
        departures.iter().filter_map(|departure| departure.gone_at).chain(self.record.emptied_at).max()
    }

    /// The attached volumes that no running pod is known to use, each with the error of its last detach.
    fn unused_volumes(&self) -> Vec<(&str, Option<&str>)> {
        let of_pod = |pod: &Arc<Pod>| {
            let recorded = self.departure(pod).map(|departure| &departure.volumes[..]);
            self.attempts.volumes(pod).or(recorded).unwrap_or_default()
        };
        let used: Vec<_> = self.workload.pods.iter().filter(|pod| !pod.is_finished).flat_map(of_pod).collect();
        let is_used = |attachment: &Attachment| used.iter().any(|volume| attachment.volume() == Some(&volume.name));
        let attachments = self.attachments_here().filter(|attachment| !is_used(attachment));
        let unused: Vec<_> = attachments.map(|it| (it.volume().unwrap_or(it.name()), it.detach_error())).collect();
        if !unused.is_empty() {
            return unused;
        }
        // A volume in use whose ID is not known may be any one of the Node's entries.
        let unidentified =
            used.iter().filter(|volume| volume.id.is_none() && self.attachment(volume).is_some()).count();
        let entries = self.entries().filter(|entry| !used.iter().any(|volume| is_entry_of(entry, volume)));
        entries.skip(unidentified).map(|entry| (entry, None)).collect()
    }

    /// The Node's `volumesAttached`.
    fn entries(&self) -> impl Iterator<Item = &str> {
        self.node.iter().flat_map(|node| &node.status.volumes_attached).map(|entry| entry.name.as_str())
    }

    fn users<'a>(&'a self, namespace: &'a str, volume: &'a Volume) -> impl Iterator<Item = &'a Pod> {
        let pods = self.workload.pods.iter().map(AsRef::as_ref);
        pods.filter(move |pod: &&Pod| {
            !pod.is_finished && pod.namespace_name() == namespace && pod.claims.contains(&volume.claim)
        })
    }

    fn attachments_here(&self) -> impl Iterator<Item = &Attachment> {
        self.workload.attachments.iter().map(AsRef::as_ref).filter(|attachment| attachment.node() == self.node_name)
    }

    fn attachment(&self, volume: &Volume) -> Option<&Attachment> {
        self.attachments_here().find(|attachment| attachment.volume() == Some(&volume.name))
    }

    /// The Node's entry goes before a detach starts, and the VolumeAttachment only after it ends. So both count.
    fn is_attached(&self, volume: &Volume) -> bool {
        self.entries().any(|entry| is_entry_of(entry, volume)) || self.attachment(volume).is_some()
    }

    fn has_moved(&self, volume: &Volume) -> bool {
        let mut elsewhere = self.workload.attachments.iter().filter(|attachment| attachment.node() != self.node_name);
        elsewhere.any(|attachment| attachment.volume() == Some(&volume.name) && attachment.is_attached())
    }
}

fn is_entry_of(entry: &str, volume: &Volume) -> bool {
    let plugin = volume.id.as_ref().and_then(|id| entry.strip_suffix(id));
    plugin.is_some_and(|plugin| plugin.is_empty() || plugin.ends_with(['/', '^']))
}
