//! A Machine's bootstrap token, which is a Secret of the target cluster.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Preconditions};
use mcm_api::{Machine, Metadata, keys::annotation::BOOTSTRAP_TOKEN_ID};
use mcm_core::{
    machine::{Trouble, TroubleKind},
    text::clock,
    time::between,
    token::description,
};
use serde_json::json;

use crate::{
    cluster::{Api, Result, Url},
    context::Context,
};

fn url() -> Url {
    Api::url::<Secret>(Some("kube-system"))
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn field<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

fn belongs_to(secret: &Secret, machine: &Machine) -> bool {
    field(secret, "description") == Some(&description(machine.name()))
}

/// Creates the token that the Machine's annotation names, or reads the one that an earlier try left.
pub(super) async fn ensure(
    context: &Context,
    machine: &Machine,
    expiry: Timestamp,
) -> std::result::Result<String, Trouble> {
    let (target, id) = (&context.seams.target, machine.annotation(BOOTSTRAP_TOKEN_ID).unwrap_or_default());
    let failed = |error: crate::cluster::Error| {
        let trouble = error.trouble();
        Trouble { message: format!("its bootstrap token cannot be made: {}", trouble.message), ..trouble }
    };
    let password = context.seams.dice.token(16);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": secret_name(id) },
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": password,
            "expiration": clock(expiry),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": context.config.token_groups,
            "description": description(machine.name()),
        },
    });
    match target.create(&url(), &secret).await {
        Ok(_) => return Ok(format!("{id}.{password}")),
        Err(error) if error.code() == Some(409) => {}
        Err(error) => return Err(failed(error)),
    }

    let stored: Option<Secret> = target.get(&url(), &secret_name(id)).await.map_err(failed)?;
    let own = stored.filter(|stored| belongs_to(stored, machine));
    let is_valid = |stored: &&Secret| {
        field(stored, "expiration")
            .and_then(|it| it.parse().ok())
            .is_some_and(|it| !between(context.now(), it).is_zero())
    };
    if let Some(password) = own.as_ref().filter(is_valid).and_then(|stored| field(stored, "token-secret")) {
        return Ok(format!("{id}.{password}"));
    }
    if own.is_some() {
        remove(context, machine, id, false).await.map_err(failed)?;
    }
    Err(Trouble {
        message: format!("bootstrap token {id} is taken or has expired, so another is made"),
        kind: TroubleKind::TokenUnusable,
    })
}

pub(super) async fn remove(context: &Context, machine: &Machine, id: &str, may_be_shared: bool) -> Result<()> {
    let (target, name) = (&context.seams.target, secret_name(id));
    let mut params = DeleteParams::default();
    if may_be_shared {
        let stored: Option<Secret> = target.get(&url(), &name).await?;
        let Some(own) = stored.filter(|stored| belongs_to(stored, machine)) else { return Ok(()) };
        params.preconditions = Some(Preconditions { uid: own.metadata.uid, resource_version: None });
    }
    match target.send(url().delete(&name, &params)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
