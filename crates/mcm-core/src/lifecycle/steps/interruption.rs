//! Deletes a Machine whose VM is about to be taken. That starts its drain, and its set makes a successor.

use mcm_api::{
    Machine, Metadata,
    keys::{annotation::INTERRUPTED, finalizer},
};

use crate::{
    kit::Event,
    lifecycle::{
        action::{Action, LiveRead, Next},
        snapshot::Snapshot,
    },
    model::{creation::is_joining, interruption::notice, preserve},
};

/// A Node's notice is first noted on the Machine, where it outlasts the Node and tells the history why.
pub(crate) fn next(snapshot: &Snapshot) -> Option<Next> {
    let machine = snapshot.machine;
    // Without the finalizer nothing would drain it. One that is kept for a diagnosis has been drained.
    if !machine.has_finalizer(finalizer::MANAGER) || preserve::is_failed_and_kept(machine) {
        return None;
    }
    if notice(machine).is_some() {
        return Some(Next::Do(Action::DeleteMachine));
    }
    // One that has a notice from the start never joins, so a notice that every Node has meets the set's backoff.
    let node = snapshot.node().filter(|_| !is_joining(machine) && snapshot.connectivity.lost_at().is_none())?;
    let found = format!("Its Node has the {}.", snapshot.notices.on(node, machine)?);
    let note = || Next::update(machine, |machine| machine.set_annotation(INTERRUPTED, Some(&found)));
    Some(snapshot.live_read(&[LiveRead::Node]).unwrap_or_else(note))
}

/// The Event for the write that turns the Machine into `new`, if that notes a notice.
pub(crate) fn event(snapshot: &Snapshot, new: &Machine) -> Option<Event> {
    let found = notice(new).filter(|_| notice(snapshot.machine).is_none())?;
    Some(Event::warning("Interrupted", format!("The VM is about to be taken, so the Machine is deleted. {found}")))
}
