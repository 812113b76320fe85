//! A machine-controller-manager provider that forwards each call over HTTP.
