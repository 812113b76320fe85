//! Mutual TLS from three files, which may be rotated at any time.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

#[derive(clap::Args)]
#[group(requires_all = ["tls_cert_file", "tls_private_key_file", "client_ca_file"])]
pub struct Files {
    /// The server's certificate, followed by any intermediate ones. It must name the host that the autoscaler dials
    #[arg(long, required = false, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// Its private key
    #[arg(long, required = false, value_name = "FILE")]
    tls_private_key_file: PathBuf,
    /// The CAs of the autoscaler's certificate. Whoever has a certificate of theirs can delete Machines
    #[arg(long, required = false, value_name = "FILE")]
    client_ca_file: PathBuf,
}

impl Files {
    fn read(&self) -> Result<[Pem; 3], String> {
        Ok([
            Pem::read("--tls-cert-file", &self.tls_cert_file)?,
            Pem::read("--tls-private-key-file", &self.tls_private_key_file)?,
            Pem::read("--client-ca-file", &self.client_ca_file)?,
        ])
    }
}

#[derive(PartialEq)]
struct Pem {
    /// The flag and the path.
    source: String,
    text: String,
}

impl Pem {
    fn read(flag: &str, path: &Path) -> Result<Self, String> {
        let source = format!("{flag}={}", path.display());
        match std::fs::read_to_string(path) {
            Ok(text) => Ok(Self { source, text: text.trim_start_matches('\u{feff}').into() }),
            Err(error) => Err(format!("{source} cannot be read as PEM: {error}")),
        }
    }

    fn problem(&self, what: impl Display) -> String {
        format!("{} {what}", self.source)
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(all) if all.is_empty() => Err(self.problem("holds no certificate in PEM")),
            all => all.map_err(|error| self.problem(format_args!("is damaged: {error}"))),
        }
    }
}

fn acceptor([chain, key, authorities]: &[Pem; 3]) -> Result<TlsAcceptor, String> {
    let unusable = |error: &dyn Display| authorities.problem(format_args!("cannot be used: {error}"));
    let mut roots = RootCertStore::empty();
    authorities.certificates()?.into_iter().try_for_each(|root| roots.add(root)).map_err(|error| unusable(&error))?;
    let crypto = CryptoProvider::get_default().ok_or("no TLS backend is installed")?;
    let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(crypto)).build();
    let clients = clients.map_err(|error| unusable(&error))?;
    // The parser's own error may quote the key.
    let private = PrivateKeyDer::from_pem_slice(key.text.as_bytes());
    let private = private.map_err(|_| key.problem("holds no unencrypted private key in PEM"))?;
    let certificates = chain.certificates()?;
    let config = ServerConfig::builder_with_provider(Arc::clone(crypto)).with_safe_default_protocol_versions();
    let config = config.and_then(|it| it.with_client_cert_verifier(clients).with_single_cert(certificates, private));
    let mut config =
        config.map_err(|error| chain.problem(format_args!("cannot be used with {}: {error}", key.source)))?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

/// Reads the files for each connection. The autoscaler makes one, and keeps it.
pub struct Reloader {
    files: Files,
    contents: [Pem; 3],
    acceptor: TlsAcceptor,
}

impl Reloader {
    pub fn new(files: Files) -> Result<Self, String> {
        let contents = files.read()?;
        Ok(Self { acceptor: acceptor(&contents)?, files, contents })
    }

    /// For the files as they are now. While they are unusable, as in the middle of a rotation, the last good ones stay.
    pub fn acceptor(&mut self) -> &TlsAcceptor {
        if let Err(problem) = self.reload() {
            warn!("{problem}; the earlier certificates stay in use");
        }
        &self.acceptor
    }

    fn reload(&mut self) -> Result<(), String> {
        let contents = self.files.read()?;
        if contents != self.contents {
            (self.acceptor, self.contents) = (acceptor(&contents)?, contents);
            info!("the certificates have changed, and are in use");
        }
        Ok(())
    }
}
