//! The controllers of machine-controller-manager, as a library for provider extensions.
