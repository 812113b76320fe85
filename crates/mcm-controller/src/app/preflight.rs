//! Checks before anything starts, so that a wrong installation gives one clear message.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use mcm_api::{GROUP, VERSION};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::permissions::{self, Need, Place};
use crate::{
    cluster::{Api, Result, Url},
    controllers::config::Config,
    runtime::{Policy, Rng},
};

/// How long the target cluster may hold up the start. One that is gone must not keep Machines from being deleted.
const TARGET_PATIENCE: Duration = Duration::from_secs(3);

/// An error is one that only a person can mend.
type Checked<T = ()> = std::result::Result<T, String>;

/// Waits for as long as the control cluster cannot be reached. Gives what is left of the check of the target cluster.
pub(super) async fn check<'a>(
    config: &'a Config,
    leases: &[&'static str],
    control: &Api,
    target: &'a Api,
    rng: &'a Rng,
) -> Checked<impl Future<Output = Checked> + use<'a>> {
    let absent = patiently(control, rng, || absent_crds(control)).await?;
    if !absent.is_empty() {
        let (absent, host) = (absent.join(", "), control.host());
        return Err(format!(
            "the control cluster at {host} lacks the CRDs for {absent} ({GROUP}); install them with `kubectl apply -f crds/`, or with the Helm chart"
        ));
    }

    let needs = permissions::needs(config, leases);
    let mut missing = missing_in(control, &needs, &[(Place::Control, Some(&config.namespace))], rng).await?;
    let places =
        [(Place::Target, None), (Place::Tokens, Some("kube-system")), (Place::NodeLeases, Some("kube-node-lease"))];
    let mut in_target = Box::pin(async move { missing_in(target, &needs, &places, rng).await });
    let in_time = timeout(TARGET_PATIENCE, &mut in_target).await.ok().transpose()?;
    let is_late = in_time.is_none();
    missing.extend(in_time.into_iter().flatten());
    report(config, missing)?;
    Ok(async move { if is_late { report(config, in_target.await?) } else { Ok(()) } })
}

/// Those of `needs` that are not granted in these places, each of which is given with its namespace.
async fn missing_in(api: &Api, needs: &[Need], places: &[(Place, Option<&str>)], rng: &Rng) -> Checked<Vec<Need>> {
    let mut missing = Vec::new();
    for &(place, namespace) in places {
        let here = || needs.iter().filter(|need| need.place == place).copied().collect();
        missing.extend(patiently(api, rng, || permissions::missing(api, namespace, here())).await?);
    }
    Ok(missing)
}

fn report(config: &Config, missing: Vec<Need>) -> Checked {
    let list =
        |needs: &[Need]| needs.iter().map(|need| need.describe(&config.namespace)).collect::<Vec<_>>().join("; ");
    if missing.iter().any(|need| need.is_essential) {
        return Err(format!("permissions are missing: {}. Grant them, as the Helm chart's roles do", list(&missing)));
    }
    let (optional, needed): (Vec<_>, Vec<_>) = missing.into_iter().partition(Need::is_optional);
    if !needed.is_empty() {
        warn!(
            "permissions are missing: {}. Work that needs one fails, and says so, until it is granted",
            list(&needed)
        );
    }
    if !optional.is_empty() {
        info!("doing without these optional permissions: {}", list(&optional));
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

async fn patiently<T: Default, F: Future<Output = Result<T>>>(api: &Api, rng: &Rng, ask: impl Fn() -> F) -> Checked<T> {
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
        sleep(Policy::WATCH.delay(failures, rng)).await;
    }
}
