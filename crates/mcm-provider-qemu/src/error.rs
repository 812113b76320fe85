//! Words for failures.

use std::{io, path::Path};

use mcm_provider::{Error, ErrorCode, Result};

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}

pub(crate) trait IoContext<T> {
    /// Never gives `NotFound`: a missing file does not prove that a VM is gone.
    fn trying_to(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for std::result::Result<T, E> {
    fn trying_to(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let code = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorCode::ResourceExhausted,
                io::ErrorKind::PermissionDenied => ErrorCode::PermissionDenied,
                _ => ErrorCode::Internal,
            };
            Error::new(code, format!("cannot {verb} {}: {error}", path.display()))
        })
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
