//! EC2 clients, one for each identity and region.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_ec2::{
    Client,
    config::{self, Credentials, IdentityCache, Region, retry::RetryConfig},
};
use aws_smithy_http_client::{
    pool::{self, ConnectionPool},
    proxy::ProxyConfig,
    tls::{self, rustls_provider::CryptoMode},
};
use mcm_provider::{Error, ErrorCode, Result, Secret};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    credentials::Identity,
    error::{Failure, causes, invalid},
};

/// Half the hour that a role's credentials last. It also clears away the clients of keys that were rotated.
const LIFETIME: Duration = Duration::from_mins(30);
const NAME: &str = "machine-controller-manager";

#[derive(Default)]
pub struct Sessions {
    pub endpoint: Option<String>,
    open: Mutex<HashMap<(Arc<Identity>, String), Session>>,
}

struct Session {
    began: Instant,
    client: Arc<OnceCell<Client>>,
}

impl Sessions {
    pub async fn client(&self, secret: &Secret, region: &str) -> Result<Client> {
        let identity = Arc::new(Identity::of(secret)?);
        let client = self.slot(Arc::clone(&identity), region);
        client.get_or_try_init(|| self.connect(&identity, region)).await.cloned()
    }

    fn slot(&self, identity: Arc<Identity>, region: &str) -> Arc<OnceCell<Client>> {
        let mut open = self.open.lock();
        open.retain(|_, session| session.began.elapsed() < LIFETIME);
        let begin = || Session { began: Instant::now(), client: Arc::default() };
        Arc::clone(&open.entry((identity, region.into())).or_insert_with(begin).client)
    }

    async fn connect(&self, identity: &Identity, region: &str) -> Result<Client> {
        // With the region given and no credentials asked for, the SDK has no cause to call the host's metadata service.
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(region.to_owned()))
            .no_credentials()
            .identity_cache(IdentityCache::no_cache())
            .http_client(transport()?);
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        let shared = loader.load().await;
        let credentials = match identity {
            Identity::Keys { id, secret } => Credentials::new(id, secret, None, None, NAME),
            Identity::Federated { token_file, role } => assume_role(&shared, token_file, role).await?,
        };
        Ok(Client::from_conf(config::Builder::from(&shared).credentials_provider(credentials).build()))
    }
}

/// For a request that makes something. After the SDK's own retries, a refusal could hide an earlier try that worked.
pub fn without_retries(ec2: &Client) -> Client {
    Client::from_conf(ec2.config().to_builder().retry_config(RetryConfig::disabled()).build())
}

fn transport() -> Result<pool::Client> {
    let failed = |error: &dyn std::error::Error| {
        Error::new(ErrorCode::Internal, format!("cannot set up an HTTPS client: {}", causes(error)))
    };
    let builder = ConnectionPool::builder().proxy_config(ProxyConfig::from_env());
    let pool = builder.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build_https().map_err(|it| failed(&it))?;
    pool::Client::new(&pool).map_err(|it| failed(&it))
}

async fn assume_role(shared: &SdkConfig, token_file: &Path, role: &str) -> Result<Credentials> {
    const ACTION: &str = "AssumeRoleWithWebIdentity";
    let token = tokio::fs::read_to_string(token_file).await;
    let token = token.map_err(|error| invalid(format!("cannot read the workloadIdentityTokenFile: {error}")))?;
    let request = aws_sdk_sts::Client::new(shared).assume_role_with_web_identity();
    let request = request.role_arn(role).role_session_name(NAME).web_identity_token(token.trim());
    let reply = request.send().await.map_err(Failure::of(ACTION))?;
    let given = reply.credentials().ok_or_else(|| Failure::incomplete(ACTION, "credentials"))?;
    Ok(Credentials::new(
        given.access_key_id(),
        given.secret_access_key(),
        Some(given.session_token().into()),
        None,
        NAME,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_session_serves_one_identity_in_one_region_until_it_is_old() {
        let sessions = Sessions::default();
        let slot =
            |key: &str, region| sessions.slot(Identity::Keys { id: "a".into(), secret: key.into() }.into(), region);
        let first = slot("old", "eu-west-1");
        assert!(Arc::ptr_eq(&first, &slot("old", "eu-west-1")));
        assert!(!Arc::ptr_eq(&first, &slot("new", "eu-west-1")));
        assert!(!Arc::ptr_eq(&first, &slot("old", "us-east-1")));

        tokio::time::advance(LIFETIME).await;
        assert!(!Arc::ptr_eq(&first, &slot("old", "eu-west-1")));
        assert_eq!(sessions.open.lock().len(), 1);
    }
}
