//! The trait that connects machine-controller-manager to a cloud.
