//! What can go wrong in the sandbox.

use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

/// The result of a sandbox operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the sandbox, or of a condition that it waited for.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program is in none of the places that [`find_tool`](crate::find_tool) searches.
    #[error("{0} not found: run `make tools`, or put it on PATH, or set KUBE_BIN to the folder that holds it")]
    MissingTool(String),

    /// A process ended when it should not have, or with a failure.
    #[error("{name} ended ({status}); its last words:\n{log_tail}")]
    Exited {
        /// The program's name.
        name: String,
        /// How it ended.
        status: ExitStatus,
        /// The last lines of its output.
        log_tail: String,
    },

    /// A condition did not come true in time.
    #[error("not within {within:?}: {what}; last seen: {last_seen}")]
    TimedOut {
        /// The condition.
        what: String,
        /// How long it was given.
        within: Duration,
        /// What was seen in its place.
        last_seen: String,
    },

    /// A condition that should have lasted did not.
    #[error("stopped holding after {after:.1?}: {what}; seen: {seen}")]
    DidNotHold {
        /// The condition.
        what: String,
        /// How long it held.
        after: Duration,
        /// What was seen in its place.
        seen: String,
    },

    /// The operating system refused something.
    #[error("could not {action}")]
    Io {
        /// What was tried.
        action: String,
        /// Why it failed.
        source: io::Error,
    },

    /// A VM was asked to talk to a cluster, but its cloud has none.
    #[error("this cloud was started without a cluster")]
    NoCluster,

    /// A request to the API server failed.
    #[error("a Kubernetes request failed")]
    Kube(#[from] kube::Error),

    /// A watch on the API server failed.
    #[error("a Kubernetes watch failed")]
    Watch(#[from] kube::runtime::watcher::Error),

    /// A generated kubeconfig could not be loaded.
    #[error("could not load a kubeconfig")]
    Kubeconfig(#[from] kube::config::KubeconfigError),

    /// A key or certificate could not be made.
    #[error("could not make a certificate")]
    Certificate(#[from] rcgen::Error),

    /// JSON was not of the expected shape.
    #[error("unexpected JSON")]
    Json(#[from] serde_json::Error),
}

/// Tests show errors through `Debug`, where a message and its causes read better than escaped fields.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        std::iter::successors(std::error::Error::source(self), |cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// Says what was being tried when an I/O call failed.
pub(crate) trait IoContext<T> {
    fn trying_to(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn trying_to(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.to_string(), source: source.into() })
    }
}
