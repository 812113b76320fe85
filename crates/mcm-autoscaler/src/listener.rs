//! The connections that the server is given.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use futures::{Stream, stream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tracing::warn;

use crate::tls::Reloader;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub fn plain(listener: TcpListener) -> impl Stream<Item = Result<TcpStream, Infallible>> {
    stream::unfold(listener, async |listener| Some((Ok(accept(&listener).await.0), listener)))
}

/// Those whose client has shown its certificate. Each handshake has its own task, so a silent peer holds up no other.
pub fn encrypted(
    listener: TcpListener,
    mut tls: Reloader,
) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let (connection, peer) = accept(&listener).await;
            let (handshake, sender) = (tls.acceptor().accept(connection), sender.clone());
            tokio::spawn(async move {
                match timeout(HANDSHAKE_DEADLINE, handshake).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(connection) => drop(sender.send(Ok(connection))),
                    Err(error) => warn!(%peer, %error, "a TLS handshake failed"),
                }
            });
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        // With Nagle's delay, the call that the autoscaler makes for each Node would take 40 ms.
        match listener.accept().await.and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer))) {
            Ok(accepted) => return accepted,
            Err(error) => warn!(%error, "cannot accept a connection"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}
