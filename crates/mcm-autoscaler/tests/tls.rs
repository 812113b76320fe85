//! Who may connect. The calls themselves are tested on a real control plane, with the controller's tests.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

use std::{fs, time::Duration};

use mcm_sandbox::{Program, wait_for};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

const PATIENCE: Duration = Duration::from_secs(60);
const FILES: &str = "--tls-cert-file=@/tls.crt --tls-private-key-file=@/tls.key --client-ca-file=@/ca.crt";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for loopback, and its key.
    fn issue(&self) -> [String; 2] {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        [params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem()]
    }

    /// For a client that trusts this authority, and has a certificate of that one.
    fn client(&self, issuer: Option<&Self>) -> Option<ClientTlsConfig> {
        let identity = issuer.map(Self::issue).map(|[certificate, key]| Identity::from_pem(certificate, key));
        let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.0.pem()));
        Some(identity.into_iter().fold(config, ClientTlsConfig::identity))
    }
}

/// The server's files. Its API server accepts connections, and never answers.
struct Site {
    folder: TempDir,
    _api_server: std::net::TcpListener,
}

impl Site {
    fn new(authority: &Authority) -> Self {
        mcm_client::install_crypto_provider();
        let api_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let kubeconfig = json!({
            "clusters": [{ "name": "c", "cluster": { "server": format!("http://{}", api_server.local_addr().unwrap()) } }],
            "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
            "current-context": "c",
        });
        let site = Self { folder: TempDir::new().unwrap(), _api_server: api_server };
        site.write("kubeconfig", &kubeconfig.to_string());
        site.rotate(authority);
        site
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn rotate(&self, authority: &Authority) {
        let [certificate, key] = authority.issue();
        // As some editors save it.
        let saved = format!("\u{feff}{}", authority.0.pem().replace('\n', "\r\n"));
        [("tls.crt", certificate), ("tls.key", key), ("ca.crt", saved)]
            .iter()
            .for_each(|(name, it)| self.write(name, it));
    }

    /// `@` in the flags stands for the folder.
    fn start(&self, flags: &str) -> Program {
        let line =
            format!("--target-kubeconfig=@/kubeconfig --address=127.0.0.1 --port=0 --listen=127.0.0.1:0 {flags}");
        let arguments = line.split_whitespace().map(|it| it.replace('@', self.folder.path().to_str().unwrap()));
        Program::start(env!("CARGO_BIN_EXE_mcm-autoscaler"), arguments).unwrap()
    }
}

async fn address_of(server: &Program) -> String {
    let address = async || Some(server.log().split_once("autoscaler\" address=\"")?.1.split_once('"')?.0.to_owned());
    wait_for("it listens", PATIENCE, address).await.unwrap()
}

/// Whether a new connection gets the answer to a call that needs no API server.
async fn is_served(address: &str, tls: Option<ClientTlsConfig>) -> bool {
    let endpoint = match tls {
        Some(tls) => Channel::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap(),
        None => Channel::from_shared(format!("http://{address}")).unwrap(),
    };
    let Ok(channel) = endpoint.connect().await else { return false };
    let (mut grpc, codec) = (tonic::client::Grpc::new(channel), tonic_prost::ProstCodec::<(), ()>::default());
    let path = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/Cleanup".parse().unwrap();
    grpc.ready().await.is_ok() && grpc.unary(tonic::Request::new(()), path, codec).await.is_ok()
}

#[tokio::test]
async fn only_a_client_of_the_authority_is_served() {
    let (own, other) = (Authority::new(), Authority::new());
    let site = Site::new(&own);
    let server = site.start(FILES);
    let address = address_of(&server).await;
    let _silent_peer = std::net::TcpStream::connect(&address).unwrap();
    for (tls, want) in
        [(None, false), (own.client(None), false), (own.client(Some(&other)), false), (own.client(Some(&own)), true)]
    {
        assert_eq!(is_served(&address, tls).await, want);
    }
    assert!(server.log().contains("a TLS handshake failed"));
}

#[tokio::test]
async fn rotated_files_are_used_and_half_rotated_ones_are_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let site = Site::new(&old);
    let server = site.start(FILES);
    let address = address_of(&server).await;

    site.write("tls.crt", &new.issue()[0]);
    assert!(is_served(&address, old.client(Some(&old))).await);
    assert!(server.log().contains("the earlier certificates stay in use"));

    site.rotate(&new);
    assert!(is_served(&address, new.client(Some(&new))).await);
    assert!(!is_served(&address, new.client(Some(&old))).await);
}

#[tokio::test]
async fn it_does_not_start_open_or_with_unusable_files_and_names_the_cause() {
    let site = Site::new(&Authority::new());
    site.write("other.key", &KeyPair::generate().unwrap().serialize_pem());
    for (flags, words) in [
        ("--listen=0.0.0.0:0".into(), "is not on loopback"),
        ("--listen=[::]:0".into(), "is not on loopback"),
        ("--tls-cert-file=@/tls.crt --tls-private-key-file=@/tls.key".into(), "--client-ca-file"),
        ("--client-ca-file=@/ca.crt".into(), "--tls-cert-file"),
        (format!("{FILES} --client-ca-file=@/none"), "none cannot be read"),
        (format!("{FILES} --client-ca-file=@/tls.key"), "tls.key holds no certificate"),
        (format!("{FILES} --tls-private-key-file=@/tls.crt"), "tls.crt holds no unencrypted private key"),
        (format!("{FILES} --tls-private-key-file=@/other.key"), "cannot be used with --tls-private-key-file"),
        ("--target-kubeconfig=none".into(), "needs a cluster"),
    ] {
        let server = site.start(&flags);
        assert!(!server.wait(PATIENCE).await.unwrap().success());
        assert!(server.log().contains(words) && !server.log().contains("serving the autoscaler"), "{flags}");
    }
}
