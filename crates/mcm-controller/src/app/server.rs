//! The HTTP endpoints: probes, metrics and the configuration.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::net::TcpListener;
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
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .map_err(|error| format!("cannot listen on {address}: {error}; choose another --address or --port"))?;
        info!(address = %listener.local_addr().unwrap_or(address), "serving /healthz, /readyz and /metrics");
        tokio::spawn(axum::serve(listener, router.clone()).into_future());
    }
    Ok(())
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
