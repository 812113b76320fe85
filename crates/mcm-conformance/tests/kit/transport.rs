//! How the HTTP provider guards the credentials that it sends, and itself.

use std::{
    io::{Read, Write},
    sync::{Arc, mpsc},
};

use axum::{Router, response::Redirect};
use mcm_provider::{ClassRequest, Provider, Secret, api::MachineClass};
use mcm_provider_http::{HttpProvider, Options};
use mcm_sandbox::Cloud;
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use crate::serve;

async fn list(provider: &HttpProvider) -> mcm_provider::Result<usize> {
    Ok(provider.list_machines(&ClassRequest::new(MachineClass::default(), Secret::default())).await?.len())
}

/// A TLS server that lists no VMs. Gives its URL, its certificate, and each request that it read.
fn serve_tls() -> (String, String, mpsc::Receiver<String>) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "the workspace has one crypto provider, so there is nothing to choose")]
    let builder = ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![issued.cert.der().clone()], key).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (heard, requests)) = (format!("https://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), socket.unwrap());
            let (mut request, mut byte) = (String::new(), [0]);
            while !request.ends_with("\"secret\":{}}") && stream.read_exact(&mut byte).is_ok() {
                request.push(byte[0].into());
            }
            if !request.is_empty() && heard.send(request).is_ok() {
                stream
                    .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 15\r\n\r\n{\"machines\":{}}")
                    .unwrap();
            }
        }
    });
    (url, issued.cert.pem(), requests)
}

#[tokio::test]
async fn only_a_trusted_server_gets_a_request_and_rotated_files_are_picked_up() {
    let ((url, certificate, requests), (_, other_certificate, _)) = (serve_tls(), serve_tls());
    let folder = tempfile::tempdir().unwrap();
    let (ca_file, token_file) = (folder.path().join("ca.pem"), folder.path().join("token"));
    std::fs::write(&ca_file, other_certificate).unwrap();
    std::fs::write(&token_file, "first\n").unwrap();
    let mut options = Options::new(url);
    (options.ca_file, options.token_file) = (Some(ca_file.clone()), Some(token_file.clone()));
    let provider = HttpProvider::new(&options).unwrap();
    assert!(list(&provider).await.unwrap_err().message().contains("certificate") && requests.try_recv().is_err());

    std::fs::write(&ca_file, certificate).unwrap();
    for token in ["first", "second"] {
        std::fs::write(&token_file, format!("{token}\r\n")).unwrap();
        assert_eq!(list(&provider).await, Ok(0));
        let request = requests.try_recv().unwrap();
        assert!(
            request.contains(&format!("authorization: Bearer {token}\r\n")) && request.contains("content-length: "),
            "{request}"
        );
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_a_huge_reply_is_not_read() {
    let cloud = Cloud::without_cluster().await.unwrap();
    let target = format!("{}/v1/ListMachines", cloud.endpoint());
    let huge = || format!(r#"{{"machines":{{}},"padding":"{}"}}"#, "x".repeat(17 << 20));
    for router in [
        Router::new().fallback(async move || Redirect::temporary(&target)),
        Router::new().fallback(async move || huge()),
    ] {
        let provider = HttpProvider::new(&Options::new(serve(router).await)).unwrap();
        assert!(!list(&provider).await.unwrap_err().is_answered());
    }
    assert!(cloud.calls().is_empty());
}
