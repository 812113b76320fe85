//! Users of a control plane, and their kubeconfigs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Serialize;
use serde_json::json;

use super::audit::{self, AuditEvent};
use super::pki::Authority;
use crate::scratch::Scratch;
use crate::{Link, Result, random_id};

/// Where an API server listens and keeps its files.
#[derive(Clone, Debug)]
pub(super) struct Server {
    pub scratch: Arc<Scratch>,
    pub port: u16,
    pub ca_file: PathBuf,
}

impl Server {
    pub fn new(scratch: Arc<Scratch>, port: u16, authority: &Authority) -> Result<Self> {
        let ca_file = scratch.write("ca.crt", authority.certificate())?;
        Ok(Self { scratch, port, ca_file })
    }
}

/// A user of one control plane, whose requests its audit log tells apart from everyone else's.
#[derive(Clone, Debug)]
pub struct Identity {
    server: Server,
    user: String,
    credentials: Credentials,
}

/// The `user` entry of a kubeconfig.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Credentials {
    #[serde(rename_all = "kebab-case")]
    Certificate { client_certificate: PathBuf, client_key: PathBuf },
    #[serde(rename_all = "camelCase")]
    Token { token_file: PathBuf },
}

impl Identity {
    pub(super) fn with_certificate(
        server: &Server,
        authority: &Authority,
        user: String,
        group: Option<&str>,
    ) -> Result<Self> {
        let issued = authority.issue_for_user(&user, group)?;
        let credentials = Credentials::Certificate {
            client_certificate: write_new(server, "crt", issued.certificate)?,
            client_key: write_new(server, "key", issued.key)?,
        };
        Ok(Self { server: server.clone(), user, credentials })
    }

    pub(super) fn with_token(server: &Server, user: String, token: &str) -> Result<Self> {
        let credentials = Credentials::Token { token_file: write_new(server, "token", token)? };
        Ok(Self { server: server.clone(), user, credentials })
    }

    /// The name to bind roles to.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The file that its kubeconfigs take their token from, if they use one. Rewrite it to rotate the token.
    pub fn token_file(&self) -> Option<&Path> {
        match &self.credentials {
            Credentials::Token { token_file } => Some(token_file),
            Credentials::Certificate { .. } => None,
        }
    }

    /// Writes a kubeconfig, and returns its path.
    pub fn kubeconfig(&self) -> Result<PathBuf> {
        self.kubeconfig_for_port(self.server.port)
    }

    /// Writes a kubeconfig that reaches the API server through `link`, and returns its path.
    pub fn kubeconfig_through(&self, link: &Link) -> Result<PathBuf> {
        self.kubeconfig_for_port(link.port())
    }

    /// A new client, tied to the current async runtime. It never retries.
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::try_from(self.config().await?)?)
    }

    /// Every request that this user has made, oldest first. A request is logged just after it is answered.
    pub fn requests(&self) -> Result<Vec<AuditEvent>> {
        audit::read(&self.server.scratch.path(audit::LOG_FILE), &self.user)
    }

    pub(super) async fn config(&self) -> Result<Config> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()?)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(config)
    }

    fn kubeconfig_for_port(&self, port: u16) -> Result<PathBuf> {
        let url = format!("https://127.0.0.1:{port}");
        let cluster = json!({ "server": url, "certificate-authority": self.server.ca_file });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "sandbox", "cluster": cluster }],
            "users": [{ "name": self.user, "user": self.credentials }],
            "contexts": [{ "name": "sandbox", "context": { "cluster": "sandbox", "user": self.user } }],
            "current-context": "sandbox",
        });
        write_new(&self.server, "kubeconfig", format!("{kubeconfig:#}\n"))
    }
}

/// Always a new file, because a process may be reading an earlier one.
fn write_new(server: &Server, extension: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
    server.scratch.write(&format!("{}.{extension}", random_id(8)), contents)
}
