//! From the kubeconfig flags to the two API servers.

use std::sync::Arc;

use mcm_client::{Connection, Source};

use crate::{cluster::Api, telemetry::Metrics};

/// The control cluster and the target cluster, which may be one. Sends no request.
pub(super) async fn connect(control: &str, target: &str, metrics: &Arc<Metrics>) -> Result<[Api; 2], String> {
    let open = async |flag, value| open(flag, value).await.map(|it| Api::connected(it, Arc::clone(metrics)));
    if control.is_empty() {
        return open("--target-kubeconfig", target).await.map(|api| [api.clone(), api]);
    }
    let api = open("--control-kubeconfig", control).await?;
    if control == target || target == "none" {
        return Ok([api.clone(), api]);
    }
    Ok([api, open("--target-kubeconfig", target).await?])
}

/// The error names the flag and the cause.
async fn open(flag: &str, value: &str) -> Result<Connection, String> {
    if ["", "inClusterConfig"].contains(&value) {
        return Connection::for_controller(Source::in_cluster()).await.map_err(|cause| {
            format!("{flag}: no kubeconfig is given, and this is no pod with a ServiceAccount ({cause}); give a file")
        });
    }
    Connection::for_controller(Source::file(value))
        .await
        .map_err(|cause| format!("{flag}: cannot use {value}: {cause}"))
}
