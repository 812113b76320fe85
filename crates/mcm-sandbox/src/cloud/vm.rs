//! One simulated VM.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::kubelet::node;
use super::protocol::VmNames;
use crate::{Error, Result};

/// The description of a VM to [launch](super::Cloud::launch).
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    machine: String,
    class: String,
    user_data: String,
    provider_id: Option<String>,
    node_name: Option<String>,
}

impl Launch {
    /// A VM tagged with the names of a Machine and a MachineClass, which need not exist.
    pub fn new(machine: impl Into<String>, class: impl Into<String>) -> Self {
        let (machine, class) = (machine.into(), class.into());
        Self { machine, class, user_data: String::new(), provider_id: None, node_name: None }
    }

    /// Sets its boot script.
    pub fn user_data(self, user_data: impl Into<String>) -> Self {
        Self { user_data: user_data.into(), ..self }
    }

    /// Sets its provider ID, in place of a generated one.
    pub fn provider_id(self, id: impl Into<String>) -> Self {
        Self { provider_id: Some(id.into()), ..self }
    }

    /// Sets the name of its Node, in place of a generated one.
    pub fn node_name(self, name: impl Into<String>) -> Self {
        Self { node_name: Some(name.into()), ..self }
    }

    pub(super) fn machine(&self) -> &str {
        &self.machine
    }
}

/// A live handle on a VM: it shows what happens after it was obtained, too.
#[derive(Clone)]
pub struct Vm(Arc<Inner>);

struct Inner {
    names: VmNames,
    machine: String,
    class: String,
    user_data: String,
    created_at: Timestamp,
    created: Instant,
    cluster: Option<Client>,
    state: watch::Sender<State>,
    notes: Mutex<Notes>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    Booting,
    KubeletRunning,
    KubeletStopped,
    Terminated(Timestamp),
}

/// What is recorded about a VM but has no bearing on its kubelet.
#[derive(Debug, Default)]
struct Notes {
    initialized: bool,
    last_kubelet_error: Option<String>,
}

impl Vm {
    pub(super) fn new(launch: Launch, defaults: VmNames, cluster: Option<Client>) -> Self {
        Self(Arc::new(Inner {
            names: VmNames {
                provider_id: launch.provider_id.unwrap_or(defaults.provider_id),
                node_name: launch.node_name.unwrap_or(defaults.node_name),
            },
            machine: launch.machine,
            class: launch.class,
            user_data: launch.user_data,
            created_at: Timestamp::now(),
            created: Instant::now(),
            cluster,
            state: watch::Sender::new(State::Booting),
            notes: Mutex::default(),
        }))
    }

    /// Its ID at the cloud.
    pub fn provider_id(&self) -> &str {
        &self.0.names.provider_id
    }

    /// The name under which it registers its Node.
    pub fn node_name(&self) -> &str {
        &self.0.names.node_name
    }

    /// The name of the Machine that it was made for.
    pub fn machine(&self) -> &str {
        &self.0.machine
    }

    /// The name of the MachineClass that it was made from.
    pub fn class(&self) -> &str {
        &self.0.class
    }

    /// Its boot script.
    pub fn user_data(&self) -> &str {
        &self.0.user_data
    }

    /// When it was created.
    pub fn created_at(&self) -> Timestamp {
        self.0.created_at
    }

    /// When it terminated, if it has.
    pub fn terminated_at(&self) -> Option<Timestamp> {
        match *self.0.state.borrow() {
            State::Terminated(at) => Some(at),
            State::Booting | State::KubeletRunning | State::KubeletStopped => None,
        }
    }

    /// Whether it has yet to terminate.
    pub fn is_alive(&self) -> bool {
        self.terminated_at().is_none()
    }

    /// Whether it has had an `InitializeMachine`.
    pub fn is_initialized(&self) -> bool {
        self.0.notes.lock().initialized
    }

    /// Makes it join, or come back: the kubelet registers its Node, if that is missing, and reports it healthy.
    pub fn start_kubelet(&self) {
        self.enter(State::KubeletRunning);
    }

    /// Makes it go silent: no heartbeats, and no pod starts or stops. The Node is left as it is.
    pub fn stop_kubelet(&self) {
        self.enter(State::KubeletStopped);
    }

    /// Ends it for good, as a finished delete or a reclaimed spot instance does. The Node is left as it is.
    pub fn terminate(&self) {
        self.enter(State::Terminated(Timestamp::now()));
    }

    /// Sets a condition of its Node as having had `status` for the time `since`. This stands in for a problem detector
    /// or, with `Ready` and `Unknown`, for the node lifecycle controller.
    pub async fn set_condition(&self, kind: &str, status: &str, since: Duration) -> Result<()> {
        let client = self.0.cluster.as_ref().ok_or(Error::NoCluster)?;
        node::set_condition(client, self, kind, status, Timestamp::now() - since).await
    }

    pub(super) fn names(&self) -> &VmNames {
        &self.0.names
    }

    pub(super) fn age(&self) -> Duration {
        self.0.created.elapsed()
    }

    pub(super) fn states(&self) -> watch::Receiver<State> {
        self.0.state.subscribe()
    }

    pub(super) fn initialize(&self) {
        self.0.notes.lock().initialized = true;
    }

    pub(super) fn note_kubelet_error(&self, error: &Error) {
        self.0.notes.lock().last_kubelet_error = Some(format!("{error:?}"));
    }

    /// Starts the kubelet, unless it has been told otherwise meanwhile.
    pub(super) fn finish_booting(&self) {
        self.enter_if(State::KubeletRunning, |now| now == State::Booting);
    }

    fn enter(&self, next: State) {
        self.enter_if(next, |now| now != next && !matches!(now, State::Terminated(_)));
    }

    fn enter_if(&self, next: State, allowed: impl FnOnce(State) -> bool) {
        self.0.state.send_if_modified(|state| {
            let allowed = allowed(*state);
            if allowed {
                *state = next;
            }
            allowed
        });
    }
}

impl fmt::Debug for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm")
            .field("provider_id", &self.provider_id())
            .field("node_name", &self.node_name())
            .field("machine", &self.machine())
            .field("state", &*self.0.state.borrow())
            .field("notes", &*self.0.notes.lock())
            .finish_non_exhaustive()
    }
}
