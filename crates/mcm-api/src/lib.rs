//! The machine.sapcloud.io/v1alpha1 API: its four kinds, well-known keys and durations.
