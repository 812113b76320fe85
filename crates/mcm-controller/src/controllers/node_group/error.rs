//! How a call about a node group fails.

use mcm_core::node_group::Refusal;

/// Why a call has no answer, or had no effect.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such node group.
    #[error("{0}")]
    NotFound(String),
    /// The request is refused.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// An API server is out of sight, or failed a request. A write may have taken effect even so.
    #[error("{0}")]
    Unavailable(String),
}

impl From<crate::cluster::Error> for Error {
    fn from(error: crate::cluster::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
