//! A client that speaks HTTP/2 where the server does.
//!
//! kube's own speaks HTTP/1.1, and so needs a connection and a TLS handshake for each node whose pods are watched.

use std::sync::Arc;

use futures::TryFutureExt;
use http::Request;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client as Pool, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

/// How many requests and watches share a connection. An API server may allow no more than 100, and hyper would make
/// the next wait until one ends, which a watch does not do for minutes.
const STREAMS: usize = 64;

/// Connections, each with a token that every request on it holds until its answer has been read.
struct Connections {
    connector: HttpsConnector<HttpConnector>,
    open: Vec<(Pool<HttpsConnector<HttpConnector>, Body>, Arc<()>)>,
}

pub(super) fn client(config: Config) -> Result<Client, BoxError> {
    // Only kube's own client can go through a proxy, and tell when a plugin's credentials expire.
    if config.proxy_url.is_some() || config.auth_info.exec.is_some() {
        return Ok(Client::try_from(config)?);
    }
    let connections = Arc::new(Mutex::new(Connections { connector: connector(&config)?, open: Vec::new() }));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request: Request<Body>| {
            let (pool, token) = connections.lock().with_room();
            let keep_token = move |frame| {
                let _held = &token;
                frame
            };
            pool.request(request).map_ok(|response| response.map(|body| body.map_frame(keep_token)))
        });
    Ok(Client::new(service, config.default_namespace))
}

fn connector(config: &Config) -> Result<HttpsConnector<HttpConnector>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    Ok(tls.enable_all_versions().wrap_connector(tcp))
}

impl Connections {
    fn with_room(&mut self) -> (Pool<HttpsConnector<HttpConnector>, Body>, Arc<()>) {
        if let Some(found) = self.open.iter().find(|(_, token)| Arc::strong_count(token) <= STREAMS) {
            return found.clone();
        }
        // No pings: a request or watch that is overdue has the whole client replaced, whichever protocol it speaks.
        let pool = Pool::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(self.connector.clone());
        let added = (pool, Arc::default());
        self.open.push(added.clone());
        added
    }
}
