//! The HTTP endpoints: probes, metrics and the configuration.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tracing::info;

use crate::{cluster::Caches, telemetry::Metrics};

pub(super) struct Endpoints {
    pub metrics: Arc<Metrics>,
    /// Whether the checks at start-up have passed.
    pub is_checked: AtomicBool,
    /// The caches, while this process leads.
    pub caches: Mutex<Weak<Caches>>,
    pub configuration: String,
}

pub(super) async fn serve(address: IpAddr, ports: &[u16], endpoints: Arc<Endpoints>) -> Result<(), String> {
    let router = Router::new()
        .route("/healthz", get(async || "OK"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route(
            "/configz",
            get(async |State(it): State<Arc<Endpoints>>| {
                ([(CONTENT_TYPE, "application/json")], it.configuration.clone())
            }),
        )
        .with_state(endpoints);
    for address in ports.iter().map(|port| SocketAddr::new(address, *port)) {
        let listener = listen(address)
            .await
            .map_err(|error| format!("cannot listen on {address}: {error}; choose another --address or --port"))?;
        info!(address = %listener.local_addr().unwrap_or(address), "serving /healthz, /readyz and /metrics");
        tokio::spawn(axum::serve(listener, router.clone()).into_future());
    }
    Ok(())
}

/// Listens on an address. As in Go, a wildcard address means both IP families, or IPv4 alone on a host without IPv6.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    match listen_on_both_families(address.port()) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        listener => listener,
    }
}

fn listen_on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(1024)
}

/// A standby has no caches, and is ready to take over. If it were not ready, no rolling update of the pod could end.
async fn readiness(State(endpoints): State<Arc<Endpoints>>) -> (StatusCode, &'static str) {
    match endpoints.caches.lock().upgrade() {
        _ if !endpoints.is_checked.load(Ordering::Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the API servers have not been reached")
        }
        Some(caches) if !caches.is_ready() => (StatusCode::SERVICE_UNAVAILABLE, "the caches are not in sync"),
        _ => (StatusCode::OK, "OK"),
    }
}

async fn metrics(State(endpoints): State<Arc<Endpoints>>) -> impl axum::response::IntoResponse {
    let text = endpoints.metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_wildcard_serves_every_family_that_the_host_has() {
        let has_ipv6 = TcpListener::bind("[::1]:0").await.is_ok();
        for (address, want) in
            [("0.0.0.0:0", [true, has_ipv6]), ("[::]:0", [true, has_ipv6]), ("127.0.0.1:0", [true, false])]
        {
            let listener = listen(address.parse().unwrap()).await.unwrap();
            let bound = listener.local_addr().unwrap();
            let answers = async |host| TcpStream::connect((host, bound.port())).await.is_ok();
            assert_eq!([answers("127.0.0.1").await, answers("::1").await], want, "{address}");
            assert_eq!(listen(bound).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        }
    }
}
