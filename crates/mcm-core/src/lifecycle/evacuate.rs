//! Runs the drain for a Machine. Deletion, in-place updates and preservation all go through here.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    Metadata,
    keys::{annotation::DRAIN_RECORD, label::FORCE_DRAIN},
};

use super::{Action, Next, Reason, Snapshot, Source, Trouble, Watch, reason::Stage};
use crate::{
    drain::{self, Blocker, Cause, Drain, Override, Progress, Record},
    settings::Settings,
    text::is_true,
    time::{Wake, after},
    view::Node,
};

pub(super) enum Evacuation {
    Next(Next),
    Unwatchable(Trouble),
    Held(Vec<Blocker>, Wake),
    /// There is nothing more to do or wait for. After an override, pods may be left.
    Done {
        is_empty: bool,
    },
}

pub(super) fn step(seen: &Snapshot, node_name: &str, overridden: Option<Override>) -> Evacuation {
    let workload = match seen.watch {
        Watch::On(workload) => workload,
        Watch::Off => return Evacuation::Next(Next::Do(Action::Watch)),
        Watch::Starting => return Evacuation::Next(Next::Stay(Wake::NEVER)),
        Watch::Failed(trouble) => return Evacuation::Unwatchable(trouble.clone()),
    };
    let record = &Record::of(seen.machine);
    let own_conditions = seen.machine.spec.node_conditions.clone();
    let own_settings = own_conditions.map(|node_conditions| Settings { node_conditions, ..seen.settings.clone() });
    let (attempts, settings, now) = (&seen.memory.attempts, own_settings.as_ref().unwrap_or(seen.settings), seen.now);
    let drain = Drain { node_name, node: seen.node(), workload, record, attempts, overridden, settings, now };
    Evacuation::Next(match drain.next() {
        Progress::Done => {
            return Evacuation::Done { is_empty: workload.pods.iter().all(|pod| pod.stays() || pod.is_finished) };
        }
        Progress::Wait(blockers, wake) => match settles_at(seen, &blockers) {
            Some(time) => Next::Stay(wake.or(Wake::at(time))),
            None => return Evacuation::Held(blockers, wake),
        },
        Progress::Record(record) => Next::Do(Action::Update(Box::new(record.stored_in(seen.machine)))),
        // The force label or a short timeout may have been taken back since the cache saw it.
        Progress::Send(requests) => overridden
            .and_then(|_| seen.reread(&[Source::Machine, Source::Node]))
            .unwrap_or(Next::Do(Action::Drain(requests))),
    })
}

/// While pods stop one after another, the status is not rewritten for each. It catches up when they pause.
fn settles_at(seen: &Snapshot, blockers: &[Blocker]) -> Option<Timestamp> {
    let are_stopping =
        blockers.iter().all(|blocker| matches!(blocker.cause, Cause::Stopping | Cause::StuckTerminating));
    let time = after(seen.memory.attempts.pod_left_at?, Duration::from_secs(2));
    (are_stopping && seen.now < time).then_some(time)
}

/// Drains a Node whose VM stays. Nothing fences its pods, so none is ever force-deleted.
///
/// `Ok` tells whether the Node is empty now. `Err` is what to do or say until the drain has ended.
pub(super) fn keeping_vm(seen: &Snapshot, node: &Node, start: Timestamp) -> Result<bool, Next> {
    let deadline = drain::deadline(seen.machine, start, &Record::of(seen.machine), seen.settings);
    let dead_at = drain::dead_at(node);
    let is_forced = is_true(seen.machine.label(FORCE_DRAIN)) || dead_at.is_some_and(|dead_at| seen.now >= dead_at);
    let overridden = is_forced.then_some(Override::Force).or((seen.now >= deadline).then_some(Override::Deadline));
    let next = match step(seen, node.name(), overridden) {
        Evacuation::Done { is_empty: false } => return Ok(false),
        Evacuation::Done { is_empty: true } => return seen.reread(&[Source::Pods]).map_or(Ok(true), Err),
        Evacuation::Next(next) => next,
        Evacuation::Unwatchable(trouble) => Next::Wait(Reason::Unwatchable(Stage::Drain, trouble), Wake::NEVER),
        Evacuation::Held(blockers, wake) => {
            Next::Wait(Reason::Draining { blockers, start, deadline, overridden }, wake)
        }
    };
    Err(next.wake_by(Wake::earliest(dead_at.into_iter().chain([deadline]), seen.now)))
}

/// Removes the record of a drain that has ended, so that the next starts afresh.
pub(super) fn forget(seen: &Snapshot) -> Option<Next> {
    seen.machine.annotation(DRAIN_RECORD)?;
    Some(Next::update(seen.machine, |machine| machine.set_annotation(DRAIN_RECORD, None)))
}
