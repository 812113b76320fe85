//! The keys by which deployments are known in the queue.

const DEPLOYMENT: &str = "MachineDeployment/";

pub(super) fn deployment_key(name: &str) -> String {
    format!("{DEPLOYMENT}{name}")
}

/// The name of the pool's deployment, if it has one.
pub(super) fn deployment_name(key: &str) -> Option<&str> {
    key.strip_prefix(DEPLOYMENT)
}
