//! From a kubeconfig flag to a client, and to a new one when credentials rotate or connections die.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use http::Uri;
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::{cluster::Api, telemetry::Metrics};

/// How often the files are looked at. It is also the shortest time between two new clients.
const PERIOD: Duration = Duration::from_secs(5);
const IN_CLUSTER_FILES: [&str; 2] =
    ["/var/run/secrets/kubernetes.io/serviceaccount/token", "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"];

/// With two crypto backends in a binary, rustls panics unless one was chosen. An extension may have chosen already.
pub(super) fn choose_cryptography() {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds small and without CMake")]
    let mut ring = rustls::crypto::ring::default_provider();
    // ring's first choice, P-384, makes a handshake many times dearer.
    ring.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let _ = ring.install_default();
}

pub(super) struct Connection {
    pub api: Api,
    source: LiveRead,
    /// Of the files that the client was built from.
    fingerprint: u64,
    /// When its credentials expire, if a plugin gave them.
    valid_until: Option<Timestamp>,
}

struct LiveRead {
    flag: &'static str,
    /// `None` is the cluster that this pod runs in.
    file: Option<PathBuf>,
}

impl Connection {
    /// Sends no request. The error names the flag and the cause.
    pub async fn open(flag: &'static str, value: &str, metrics: &Arc<Metrics>) -> Result<Self, String> {
        let source = LiveRead { flag, file: (!["", "inClusterConfig"].contains(&value)).then(|| value.into()) };
        let fingerprint = source.fingerprint();
        let (client, host) = source.client().await?;
        Ok(Self {
            valid_until: *client.valid_until(),
            api: Api::new(client, host, Arc::clone(metrics)),
            source,
            fingerprint,
        })
    }

    pub async fn keep_fresh(mut self) {
        loop {
            let has_stalled = timeout(PERIOD, self.api.stalled()).await.is_ok();
            let fingerprint = self.source.fingerprint();
            let is_expiring = self.valid_until.is_some_and(|until| Timestamp::now() + 4 * PERIOD >= until);
            let why = match (has_stalled, fingerprint != self.fingerprint, is_expiring) {
                (_, true, _) => "its credentials or CA changed",
                (_, _, true) => "its credentials expire",
                (true, ..) => "a connection went silent",
                _ => continue,
            };
            match self.source.client().await {
                Ok((client, _)) => {
                    (self.fingerprint, self.valid_until) = (fingerprint, *client.valid_until());
                    self.api.replace(client);
                    info!(server = self.api.host(), "connecting afresh, because {why}");
                }
                Err(error) => warn!(error, "cannot connect afresh; the last credentials stay in use"),
            }
            sleep(PERIOD).await;
        }
    }
}

impl LiveRead {
    async fn client(&self) -> Result<(Client, String), String> {
        let failed = |error: &dyn std::error::Error| {
            let causes: Vec<_> =
                std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
            // A YAML error goes on to quote the file, credentials included.
            let cause = causes.last().and_then(|cause| cause.lines().next()).unwrap_or_default();
            match &self.file {
                Some(file) => format!("{}: cannot use {}: {cause}", self.flag, file.display()),
                None => format!(
                    "{}: no kubeconfig is given, and this is no pod with a ServiceAccount ({cause}); give a file",
                    self.flag
                ),
            }
        };
        let mut config = match &self.file {
            None => Config::incluster().map_err(|error| failed(&error))?,
            Some(file) => {
                let kubeconfig = Kubeconfig::read_from(file).map_err(|error| failed(&error))?;
                let names_proxy =
                    kubeconfig.clusters.iter().any(|named| named.cluster.iter().any(|it| it.proxy_url.is_some()));
                let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| failed(&error))?;
                // As in Go, a proxy from the environment is not for this host itself.
                let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
                let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
                config.proxy_url.take_if(|_| is_local && !names_proxy);
                // kube would send a final newline too. A change to the file brings a new client anyway.
                if let Some(Ok(token)) = config.auth_info.token_file.as_ref().map(std::fs::read_to_string) {
                    (config.auth_info.token, config.auth_info.token_file) = (Some(token.trim().into()), None);
                }
                config
            }
        };
        // kube would repeat a refused eviction for minutes, and a create whose answer was lost.
        config.default_retry = false;
        let agent = concat!("machine-controller-manager/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let host = drop_user_info(&mut config.cluster_url).map_err(|error| failed(&error))?;
        Ok((super::http2::client(config).map_err(|error| failed(&*error))?, host))
    }

    fn fingerprint(&self) -> u64 {
        let mut files: Vec<PathBuf> = self.file.iter().cloned().collect();
        match self.file.as_ref().map(Kubeconfig::read_from) {
            None => files.extend(IN_CLUSTER_FILES.map(Into::into)),
            Some(Err(_)) => {}
            Some(Ok(Kubeconfig { clusters, auth_infos, .. })) => {
                let authorities = clusters.into_iter().filter_map(|named| named.cluster?.certificate_authority);
                let users = auth_infos.into_iter().filter_map(|named| named.auth_info);
                let credentials =
                    users.flat_map(|user| [user.token_file, user.client_certificate, user.client_key]).flatten();
                files.extend(authorities.chain(credentials).map(Into::into));
            }
        }
        let mut hasher = DefaultHasher::new();
        files.iter().for_each(|file| std::fs::read(file).ok().hash(&mut hasher));
        hasher.finish()
    }
}

/// Gives the host and port. A name and password before them authenticate nobody, and HTTP/2 forbids sending them.
fn drop_user_info(url: &mut Uri) -> Result<String, http::Error> {
    let host = url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default().to_owned();
    if url.authority().is_some_and(|authority| *authority != *host) {
        *url = http::uri::Builder::from(url.clone()).authority(&*host).build()?;
    }
    Ok(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_url_loses_only_its_user_info() {
        for (given, kept, host) in [
            ("https://me:secret@api.example:6443/k8s", "https://api.example:6443/k8s", "api.example:6443"),
            ("https://[::1]:6443/", "https://[::1]:6443/", "[::1]:6443"),
        ] {
            let mut url = Uri::from_static(given);
            assert_eq!((&*drop_user_info(&mut url).unwrap(), &*url.to_string()), (host, kept));
        }
    }
}
