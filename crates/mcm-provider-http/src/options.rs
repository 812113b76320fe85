//! Where the provider is, and how to trust it.

use std::{net::IpAddr, path::PathBuf};

use http::Uri;

/// The flags of the HTTP provider.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct Options {
    /// The base URL of the HTTP provider. Plain http is for loopback only
    #[arg(long = "provider-endpoint", value_name = "URL")]
    pub endpoint: Option<String>,
    /// The CA certificates that vouch for it, in PEM. Without it, those of the system
    #[arg(long = "provider-ca-file", value_name = "FILE", requires = "endpoint")]
    pub ca_file: Option<PathBuf>,
    /// A bearer token to send to it. The file is read for each call
    #[arg(long = "provider-token-file", value_name = "FILE", requires = "endpoint")]
    pub token_file: Option<PathBuf>,
}

/// Options that cannot be used. The text names the flag and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OptionsError(pub(crate) String);

impl Options {
    /// The options for this endpoint alone.
    pub fn new(endpoint: impl Into<String>) -> Self {
        Self { endpoint: Some(endpoint.into()), ..Self::default() }
    }

    /// The endpoint without a final slash. Errors do not quote it, in case it holds a password.
    pub(crate) fn base_url(&self) -> Result<String, OptionsError> {
        let refuse = |why: &str| OptionsError(format!("--provider-endpoint {why}"));
        let text = self.endpoint.as_deref().ok_or_else(|| refuse("must be given"))?;
        let url: Uri = text.parse().map_err(|error| refuse(&format!("is no URL: {error}")))?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        match url.scheme_str() {
            _ if text.contains(['@', '?', '#']) => {
                Err(refuse("must have no credentials, query or fragment; see --provider-token-file"))
            }
            Some("http") if !is_loopback => {
                Err(refuse("must use https unless its host is loopback, because requests carry credentials"))
            }
            Some("http" | "https") if !host.is_empty() => Ok(text.trim_end_matches('/').to_owned()),
            _ => Err(refuse("must start with https:// or http://, and name a host")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone() {
        for (endpoint, is_accepted) in [
            ("http://127.0.0.1:8080/", true),
            ("http://localhost/base", true),
            ("http://[::1]:80", true),
            ("https://provider.example", true),
            ("http://provider.example", false),
            ("http://127.0.0.1.example", false),
            ("http://localhost@provider.example", false),
            ("https://provider.example?key=1", false),
            ("127.0.0.1:8080", false),
            ("", false),
        ] {
            assert_eq!(Options::new(endpoint).base_url().is_ok(), is_accepted, "{endpoint}");
        }
    }
}
