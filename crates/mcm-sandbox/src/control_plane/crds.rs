//! The CRDs of a control plane.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::{Result, wait_for};

/// This project's CRDs without the named fields of `status`, which the API server then prunes from every write, as it
/// does where someone else installs the CRDs.
pub fn crds_without_status_fields(fields: &[&str]) -> Vec<Value> {
    const STATUS_FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";

    let mut crds = mcm_api::crds();
    for properties in crds.iter_mut().filter_map(|crd| crd.pointer_mut(STATUS_FIELDS)?.as_object_mut()) {
        properties.retain(|name, _| !fields.contains(&name.as_str()));
    }
    crds
}

/// Creates the CRDs, and waits until each is discoverable and served.
pub(super) async fn install(client: &Client, crds: Vec<Value>, within: Duration) -> Result<()> {
    let crds: Vec<CustomResourceDefinition> = serde_json::from_value(crds.into())?;
    for crd in &crds {
        Api::all(client.clone()).create(&PostParams::default(), crd).await?;
    }
    for crd in &crds {
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let kind = GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind);
            wait_for(format!("{} is served", crd.name_any()), within, async || probe(client, &kind).await).await?;
        }
    }
    Ok(())
}

async fn probe(client: &Client, kind: &GroupVersionKind) -> kube::Result<()> {
    let (resource, _) = kube::discovery::pinned_kind(client, kind).await?;
    // Unlike a paged list, one of any version is refused until the server's cache has started, as watches are.
    Api::<DynamicObject>::all_with(client.clone(), &resource).list(&ListParams::default().match_any()).await.map(drop)
}
