//! The decisions of machine-controller-manager, as pure functions.
