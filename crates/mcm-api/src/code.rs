//! The codes of provider errors.

use crate::wire::open_enum;

open_enum! {
    /// Why a provider call failed. The name is what `status.lastOperation.errorCode` holds.
    ErrorCode {
        /// The call was cancelled.
        Canceled,
        /// The cause is not known.
        Unknown,
        /// The class or its secret is wrong.
        InvalidArgument,
        /// The cloud took too long.
        DeadlineExceeded,
        /// There is no such VM, and it cannot run again.
        NotFound,
        /// Something of that name exists and is not the Machine's.
        AlreadyExists,
        /// The credentials lack a permission.
        PermissionDenied,
        /// The cloud is out of capacity, or a quota is used up. The autoscaler tries another pool.
        ResourceExhausted,
        /// Something else must be done first.
        FailedPrecondition,
        /// The call collided with another.
        Aborted,
        /// Several VMs match one Machine.
        OutOfRange,
        /// The provider does not offer this call.
        Unimplemented,
        /// The provider or the cloud is at fault.
        Internal,
        /// The cloud cannot be reached, or is throttling.
        Unavailable,
        /// Data was lost.
        DataLoss,
        /// The credentials were rejected.
        Unauthenticated,
        /// The VM exists, and still needs to be initialized.
        Uninitialized,
    }
}
