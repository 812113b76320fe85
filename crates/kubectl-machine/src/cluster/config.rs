//! From a kubeconfig to a client.

use std::{env, error::Error, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{Cluster, failure::root_cause};
use crate::cli::or_for_ever;

/// How the user named a cluster. What is absent is found as kubectl finds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub context: Option<String>,
}

impl Source {
    /// The words that start a kubectl command for this cluster.
    pub fn kubectl(&self) -> Vec<String> {
        let file = self.file.iter().flat_map(|file| ["--kubeconfig".into(), file.display().to_string()]);
        let context = self.context.iter().flat_map(|context| ["--context".into(), context.clone()]);
        std::iter::once("kubectl".into()).chain(file).chain(context).collect()
    }

    /// Sends no request.
    pub(super) async fn open(self, timeout: Duration) -> Result<Cluster> {
        let unusable = |error: &dyn Error| match &self.file {
            Some(file) => anyhow!("cannot use the kubeconfig {}: {}", file.display(), root_cause(error)),
            None => anyhow!("cannot use the kubeconfig ($KUBECONFIG, or else ~/.kube/config): {}", root_cause(error)),
        };
        let is_in_pod = self == Self::default() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let config = match self.file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(kubeconfig) => self.choose(kubeconfig).await.map_err(|error| unusable(&*error))?,
            Err(_) if is_in_pod && env::var_os("KUBECONFIG").is_none() => {
                Config::incluster().map_err(|error| unusable(&error))?
            }
            Err(error) => return Err(unusable(&error)),
        };
        // What stands before an @ is a password.
        let host = config.cluster_url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        let host = host.to_owned();
        Ok(Cluster::new(Client::try_from(config).map_err(|error| unusable(&error))?, host, or_for_ever(timeout)))
    }

    async fn choose(&self, kubeconfig: Kubeconfig) -> Result<Config> {
        let wanted = self.context.as_ref().or(kubeconfig.current_context.as_ref());
        let wanted = wanted.ok_or_else(|| anyhow!("it has no current context"))?;
        anyhow::ensure!(kubeconfig.contexts.iter().any(|it| it.name == *wanted), "it has no context {wanted:?}");

        let names_proxy = kubeconfig.clusters.iter().flat_map(|named| &named.cluster).any(|it| it.proxy_url.is_some());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        // As in kubectl, a proxy from the environment is not for this host itself.
        let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        config.proxy_url.take_if(|_| is_local && !names_proxy);
        Ok(config)
    }
}
