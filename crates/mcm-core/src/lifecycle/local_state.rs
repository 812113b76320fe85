//! What the controller has learnt about one Machine since it started. A restart may lose all of it.

use std::time::Duration;

use jiff::Timestamp;
use mcm_api::{
    BlockerStatus, ErrorCode, Machine, Metadata, Phase,
    keys::{
        annotation::{CREATE_ATTEMPT, VM_CREATED_FOR},
        finalizer,
    },
};

use super::lease::{Heartbeat, NodeLease};
use crate::{
    drain::Attempts,
    kit::{Backoff, ErrorKind, OperationError, Phrase, Retries},
    model::deadlines,
    model::{creation::attempt, ownership::Vm},
    time::{after, between},
};

/// How many addresses of earlier answers are kept.
const MOST_ADDRESSES: usize = 64;

/// A provider call about one VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    /// Find it.
    LookUp,
    /// Create its bootstrap token, then the VM.
    Create,
    /// Finish its set-up.
    Initialize,
    /// Delete it.
    Delete,
}

/// A kind of work that can fail, and is retried on its own schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum RetryKey {
    /// A provider call.
    Provider(Call),
    /// A fresh read.
    Read,
    /// A write to the Machine's metadata or spec, or its deletion.
    Machine,
    /// A write to its status.
    Status,
    /// A write to the Node's metadata or spec, or its deletion.
    Node,
    /// A write to the Node's status.
    NodeStatus,
    /// Removing the bootstrap token.
    Token,
    /// Removing the pods and VolumeAttachments of a VM that is gone.
    CleanUp,
    /// Reading the Node's Lease.
    Lease,
    /// Extending the bootstrap token.
    TokenExpiry,
    /// Reading the labels of namespaces, for drain rules.
    Namespaces,
}

/// What a provider call found out.
#[derive(Clone, Debug, PartialEq)]
pub enum VmStatus {
    /// The VM exists.
    Present(Vm),
    /// It exists, and needs to be initialized.
    Uninitialized(Vm),
    /// It does not exist. A delete may answer so too, and was then not accepted.
    Absent,
    /// The provider can neither look it up nor list it.
    Unknowable,
    /// The call was accepted, and tells nothing more.
    Done,
}

/// What the provider has said of its cloud.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether a repeated create finishes the VM that an earlier one began.
    pub create_resumes: bool,
    /// How long a new VM may take to show, if that is longer than the flag says.
    pub settling_time: Duration,
    /// The shortest time between two look-ups.
    pub look_up_interval: Duration,
}

/// The provider's word that the call in flight is in progress.
#[derive(Clone, Debug)]
pub(super) struct Progress {
    pub message: String,
    /// Until when that puts off the creation timeout.
    pub counts_until: Timestamp,
}

/// A wait for the scheduler.
#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub call: Call,
    pub since: Timestamp,
    /// Why the other Machines of its class fail, if that is what it waits for.
    pub class_failure: Option<Backoff>,
    /// While the creation timeout stands still: how much of it had run.
    paused_after: Option<Duration>,
}

/// What only this process knows of one Machine.
#[derive(Clone, Debug, Default)]
pub struct LocalState {
    /// The provider's last answer about the VM, and its time. A call that may change the VM clears it.
    pub(super) vm: Option<(VmStatus, Timestamp)>,
    pub(super) in_flight: Option<(Call, Timestamp)>,
    pub(super) progress: Option<Box<Progress>>,
    pub(super) queued: Option<Box<Queued>>,
    /// When its creation timeout starts, after the waits for its turn that have ended.
    pub(super) timeout_start: Option<Timestamp>,
    /// When its last wait for a turn ended, before any try to make the VM had failed.
    pub waited_until: Option<Timestamp>,
    /// When the last look-up was sent.
    pub(super) looked_up_at: Option<Timestamp>,
    /// Whether a create was sent again while it was in progress.
    has_repeated_create: bool,
    /// Whether a create has succeeded.
    pub(super) is_created: bool,
    /// The provider's, as of its last call.
    pub capabilities: Capabilities,
    /// When it was noticed that a create may have been sent and got no answer.
    pub(super) create_lost_at: Option<Timestamp>,
    pub(super) needs_initializing: bool,
    /// When the provider first accepted the VM's deletion, and when it last did.
    pub(super) deleted: Option<(Timestamp, Timestamp)>,
    /// When a delete last answered that there is no such VM.
    pub(super) delete_missed_at: Option<Timestamp>,
    /// Since when the provider has said that there is no such VM, and when it last did.
    pub(super) not_found: Option<(Timestamp, Timestamp)>,
    pub(super) heartbeat: Option<Heartbeat>,
    pub(super) token_is_gone: bool,
    /// Until when the bootstrap token is known to need no extension.
    pub(super) token_lasts_until: Option<Timestamp>,
    /// The class that its answers and failures are from, until it has a VM.
    class: Option<Box<str>>,
    /// The phase that was last written.
    phase: Phase,
    pub(super) retries: Retries<RetryKey>,
    /// The status fields that were last written and that a foreign CRD would prune.
    pub(super) extras: (String, Vec<BlockerStatus>),
    /// The provider's note for its next call, until the status holds it.
    pub last_known_state: Option<String>,
    /// The requests of its drain.
    pub attempts: Attempts,
}

impl LocalState {
    /// The state of a Machine that this process sees for the first time.
    pub fn new(machine: &Machine, now: Timestamp) -> Self {
        let may_be_creating = machine.provider_id().is_none()
            && match machine.annotation(CREATE_ATTEMPT) {
                Some(state) => state != attempt::NEVER && state != attempt::ANSWERED,
                // Upstream keeps no record, and may send a create as soon as its finalizer is there.
                None => true,
            }
            && machine.has_finalizer(finalizer::MANAGER);
        // A look-up need not tell whether a set-up has ended. Only the move to Pending does.
        let may_be_initializing = matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff)
            && (machine.annotation(VM_CREATED_FOR) == Some(machine.id())
                || machine.annotation(CREATE_ATTEMPT) == Some(attempt::ANSWERED)
                    && machine.has_finalizer(finalizer::MANAGER)
                || Phrase::INITIALIZE.is_in(&machine.status.last_operation.description));
        Self {
            create_lost_at: may_be_creating.then_some(now),
            needs_initializing: may_be_creating || may_be_initializing,
            phase: machine.phase().clone(),
            token_is_gone: matches!(machine.phase(), Phase::Running | Phase::Unknown),
            ..Self::default()
        }
    }

    /// Forgets what another class has answered. A create that got no answer is still waited for.
    pub fn follow_class(&mut self, machine: &Machine) {
        let class = Some(machine.spec.class.name.as_str()).filter(|_| machine.provider_id().is_none());
        if self.class.as_deref() == class {
            return;
        }
        if self.class.is_some() && class.is_some() && self.vm().is_none() {
            (self.vm, self.not_found) = (None, None);
            self.needs_initializing &= self.create_lost_at.is_some() || self.is_calling();
            self.retries.retain(|key, _| !matches!(key, RetryKey::Provider(_)));
        }
        self.class = class.map(Into::into);
    }

    /// Ends the wait of a create that was refused for capacity, because some has been freed. Tells whether there was one.
    pub fn retry_exhausted(&mut self, now: Timestamp) -> bool {
        let failure = self.retries.pending(&RetryKey::Provider(Call::Create), now);
        let waits = failure.is_some_and(|it| it.error.kind == ErrorKind::Provider(ErrorCode::ResourceExhausted));
        if waits {
            self.retry_now(now);
        }
        waits
    }

    /// The VM, if it was last seen to exist.
    pub fn vm(&self) -> Option<&Vm> {
        match &self.vm {
            Some((VmStatus::Present(vm) | VmStatus::Uninitialized(vm), _)) => Some(vm),
            _ => None,
        }
    }

    /// Records that a call must wait. If that is because its class keeps failing, it is told how and since when.
    pub fn queue(
        &mut self,
        machine: &Machine,
        call: Call,
        class_failure: Option<(OperationError, Timestamp)>,
        now: Timestamp,
    ) {
        let since = self.queued.as_ref().filter(|it| it.call == call).map_or(now, |it| it.since);
        // The caller works the time out anew on each occasion, and a status must not change with its rounding.
        let failing_since = self.queued.as_ref().and_then(|it| Some(it.class_failure.as_ref()?.since));
        self.dequeue(now);
        // One that has failed like the rest of its class waits for a cure, which is what the timeout is for.
        let has_failed_alike = class_failure.is_some() && self.has_failed(call);
        let is_paused = matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff) && !has_failed_alike;
        let start = after(deadlines::creation_start(machine), self.time_queued(machine, now));
        let class_failure = class_failure.map(|(error, since)| {
            let message = format!("other Machines of its class get: {}", error.message);
            Backoff::since(failing_since.unwrap_or(since), OperationError { message, ..error })
        });
        let paused_after = is_paused.then(|| between(start, now));
        self.queued = Some(Box::new(Queued { call, since, class_failure, paused_after }));
    }

    /// Records that no call waits any longer.
    pub fn dequeue(&mut self, now: Timestamp) {
        self.timeout_start = self.timeout_start_at(now);
        if self.is_timeout_paused() && !self.has_failed(Call::Create) && !self.has_failed(Call::Initialize) {
            self.waited_until = Some(now);
        }
        self.queued = None;
    }

    fn timeout_start_at(&self, now: Timestamp) -> Option<Timestamp> {
        let moved = self.queued.as_ref().and_then(|it| now.checked_sub(it.paused_after?).ok());
        moved.or(self.timeout_start)
    }

    /// By how much waits have put off the creation timeout, beyond what the Machine's annotation says.
    pub(super) fn time_queued(&self, machine: &Machine, now: Timestamp) -> Duration {
        self.timeout_start_at(now).map_or(Duration::ZERO, |start| between(deadlines::creation_start(machine), start))
    }

    pub(super) fn is_timeout_paused(&self) -> bool {
        self.queued.as_ref().is_some_and(|it| it.paused_after.is_some())
    }

    /// Whether a provider call is in flight.
    pub fn is_calling(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether the last call of this kind has failed.
    pub fn has_failed(&self, call: Call) -> bool {
        self.retries.get(&RetryKey::Provider(call)).is_some()
    }

    /// Records that a provider call is in flight.
    pub fn begin(&mut self, call: Call, now: Timestamp) {
        self.in_flight = Some((call, now));
        self.looked_up_at = (call == Call::LookUp).then_some(now).or(self.looked_up_at);
        // A failed create waits for its look-up, however long that takes.
        if call != Call::Create {
            self.retries.begin(&RetryKey::Provider(call), now);
        }
        if matches!(call, Call::Create | Call::Delete) {
            self.vm = None;
        }
        if call == Call::Create {
            (self.needs_initializing, self.create_lost_at, self.token_is_gone) = (true, None, false);
            self.not_found = None;
        }
    }

    /// Records that the call in flight is in progress. Until `counts_until`, that puts off the creation timeout.
    pub fn progress(&mut self, message: String, counts_until: Timestamp) {
        self.progress = Some(Box::new(Progress { message, counts_until }));
        self.has_repeated_create |= matches!(self.in_flight, Some((Call::Create, _)));
    }

    /// Records that a call which failed may have taken effect all the same.
    pub fn doubt(&mut self, call: Call, now: Timestamp) {
        if call == Call::Create {
            self.create_lost_at = Some(now);
        }
    }

    /// Records the answer to a provider call. Tells whether it is the first acceptance of the VM's deletion.
    pub fn learn(&mut self, call: Call, mut vm_status: VmStatus, now: Timestamp) -> bool {
        let is_accepted = call == Call::Delete && vm_status != VmStatus::Absent;
        let is_first_deletion = is_accepted && self.deleted.is_none();
        (self.in_flight, self.progress) = (None, None);
        self.is_created |= call == Call::Create;
        self.succeed(RetryKey::Provider(call));
        match call {
            Call::Initialize => self.needs_initializing = false,
            Call::Delete if is_accepted || self.deleted.is_some() => self.deleted = until_now(self.deleted, now),
            Call::Delete => self.delete_missed_at = Some(now),
            Call::LookUp | Call::Create => self.needs_initializing |= matches!(vm_status, VmStatus::Uninitialized(_)),
        }
        if vm_status == VmStatus::Absent {
            self.not_found = until_now(self.not_found, now);
        }
        if let VmStatus::Present(vm) | VmStatus::Uninitialized(vm) = &mut vm_status {
            // An earlier create may have made it. Then the lost one may still be at work, or have yet to arrive.
            let may_be_older = self.capabilities.create_resumes || self.has_repeated_create;
            self.create_lost_at.take_if(|_| self.is_created || !may_be_older);
            self.not_found = None;
            // Each call may know other addresses, or none.
            let known = self.vm().filter(|known| known.provider_id == vm.provider_id).into_iter();
            let earlier = known.flat_map(|known| &known.addresses).filter(|address| !vm.addresses.contains(address));
            vm.addresses.extend(earlier.take(MOST_ADDRESSES).cloned().collect::<Vec<_>>());
        }
        if call == Call::Delete {
            // Whatever kept look-ups from working before, the one that confirms the delete gets a fresh start.
            self.succeed(RetryKey::Provider(Call::LookUp));
        } else if vm_status != VmStatus::Done {
            self.vm = Some((vm_status, now));
        }
        is_first_deletion
    }

    /// Records what a read of the Node's Lease gave.
    pub fn saw_lease(&mut self, lease: NodeLease, now: Timestamp) {
        self.heartbeat = Some(Heartbeat::following(self.heartbeat.take(), lease, now));
    }

    /// Records until when the bootstrap token needs no extension.
    pub fn token_lasts(&mut self, until: Timestamp) {
        self.token_lasts_until = Some(until);
    }

    /// Whether a delete has had an answer, even if only that there is no such VM.
    pub fn has_sent_delete(&self) -> bool {
        self.deleted.is_some() || self.delete_missed_at.is_some()
    }

    /// Records that some work succeeded.
    pub fn succeed(&mut self, key: impl Into<RetryKey>) {
        let key = key.into();
        self.retries.succeed(&key);
        self.token_is_gone |= key == RetryKey::Token;
    }

    /// Records that some work failed. `delay` gives the wait after so many failures.
    pub fn fail(
        &mut self,
        key: impl Into<RetryKey>,
        error: OperationError,
        now: Timestamp,
        delay: impl FnOnce(u32) -> Duration,
    ) {
        let key = key.into();
        if let RetryKey::Provider(call) = key {
            (self.in_flight, self.progress) = (None, None);
            if error.kind == ErrorKind::NoAnswer {
                self.doubt(call, now);
            }
        } else {
            self.retries.begin(&key, now);
        }
        self.retries.fail(key, error, now, delay);
    }

    /// Ends every backoff, because a user has changed something that may be the cure.
    pub fn retry_now(&mut self, now: Timestamp) {
        self.retries.reset(now);
    }

    /// The blockers that were last reported.
    pub fn blockers(&self) -> &[BlockerStatus] {
        &self.extras.1
    }

    /// Records the status that was written, whatever the server kept of it.
    pub fn wrote(&mut self, status: &mcm_api::MachineStatus) {
        self.extras = (status.waiting_for.clone(), status.blockers.clone());
        self.last_known_state.take_if(|note| *note == status.last_known_state);
        let phase = &status.current_status.phase;
        // The failures of one operation are not those of the next. Gardener aborts a deletion that shows one.
        if self.phase != *phase && matches!(phase, Phase::Running | Phase::Terminating) {
            self.retries.retain(|key, _| !matches!(key, RetryKey::Provider(_)));
        }
        self.phase = phase.clone();
    }
}

/// Extends a span of time to now, or begins one.
fn until_now(period: Option<(Timestamp, Timestamp)>, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
    Some((period.map_or(now, |(first, _)| first), now))
}
