//! Checks before anything starts, so that a wrong installation gives one clear message.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use mcm_api::{GROUP, VERSION};
use tokio::time::sleep;
use tracing::{info, warn};

use super::permissions::{self, Need, Place};
use crate::{
    cluster::{Api, Result, Url},
    config::Config,
    env::Dice,
    retry::Policy,
};

/// Waits for as long as a server cannot be reached. An error is one that only a person can mend.
pub(super) async fn check_control(
    config: &Config,
    leases: &[&'static str],
    control: &Api,
    dice: &Dice,
) -> std::result::Result<(), String> {
    let absent = patiently(control, dice, || absent_crds(control)).await?;
    if !absent.is_empty() {
        let (absent, host) = (absent.join(", "), control.host());
        return Err(format!(
            "the control cluster at {host} lacks the CRDs for {absent} ({GROUP}); install them with `kubectl apply -f crds/`, or with the Helm chart"
        ));
    }
    check_permissions(config, leases, control, &[(Place::Control, Some(&config.namespace))], dice).await
}

/// As [`check_control`].
pub(super) async fn check_target(config: &Config, target: &Api, dice: &Dice) -> std::result::Result<(), String> {
    let places =
        [(Place::Target, None), (Place::Tokens, Some("kube-system")), (Place::NodeLeases, Some("kube-node-lease"))];
    check_permissions(config, &[], target, &places, dice).await
}

async fn check_permissions(
    config: &Config,
    leases: &[&'static str],
    api: &Api,
    places: &[(Place, Option<&str>)],
    dice: &Dice,
) -> std::result::Result<(), String> {
    let needs = permissions::needs(config, leases);
    let mut missing: Vec<Need> = Vec::new();
    for &(place, namespace) in places {
        let here = || needs.iter().filter(|need| need.place == place).copied().collect();
        missing.extend(patiently(api, dice, || permissions::missing(api, namespace, here())).await?);
    }
    // Gardener's roles do not have this one.
    if let Some(need) = missing.pop_if(|need| need.place == Place::NodeLeases) {
        let need = need.describe(&config.namespace);
        info!("without the permission to {need}, a kubelet counts as alive while its Node is Ready");
    }
    let list = missing.iter().map(|need| need.describe(&config.namespace)).collect::<Vec<_>>().join("; ");
    if missing.iter().any(|need| need.is_essential) {
        return Err(format!("permissions are missing: {list}. Grant them, as the Helm chart's roles do"));
    }
    if !missing.is_empty() {
        warn!("permissions are missing: {list}. Work that needs one fails, and says so, until it is granted");
    }
    Ok(())
}

async fn absent_crds(control: &Api) -> Result<Vec<&'static str>> {
    let served = match control.get::<APIResourceList>(&Url::new(format!("/apis/{GROUP}")), VERSION).await {
        // For a group that it does not know, the server has only a page of plain text.
        Err(error) if error.to_string().contains("404 page not found") => None,
        served => served?,
    };
    let is_served = |name: &str| served.iter().flat_map(|list| &list.resources).any(|resource| resource.name == name);
    Ok(["machines", "machineclasses", "machinesets", "machinedeployments"]
        .into_iter()
        .filter(|name| !is_served(name))
        .collect())
}

async fn patiently<T: Default, F: Future<Output = Result<T>>>(
    api: &Api,
    dice: &Dice,
    ask: impl Fn() -> F,
) -> std::result::Result<T, String> {
    let mut failures = 0;
    loop {
        match ask().await {
            Ok(answer) => return Ok(answer),
            Err(error) if error.code() == Some(401) => {
                return Err(format!(
                    "the API server at {} does not accept the credentials: {error}; check the kubeconfig",
                    api.host()
                ));
            }
            Err(error) if error.is_lasting() => {
                warn!(server = api.host(), %error, "a check of the installation is refused, and so left out");
                return Ok(T::default());
            }
            Err(error) => warn!(server = api.host(), %error, "cannot reach the API server; retrying"),
        }
        failures += 1;
        sleep(Policy::WATCH.delay(failures, dice)).await;
    }
}
