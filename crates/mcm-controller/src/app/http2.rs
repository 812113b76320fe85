//! A client that speaks HTTP/2 where the server does.
//!
//! kube's own speaks HTTP/1.1, and so needs a connection and a TLS handshake for each node whose pods are watched.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::Request;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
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
/// A request that is given up after so long may have met a dead connection. A quicker one was just no longer needed.
const SUSPICIOUS: Duration = Duration::from_millis(500);

type Connector = TimeoutConnector<HttpsConnector<HttpConnector>>;

/// Each request holds its connection until the answer has been read, so the `Arc` counts the streams.
struct Connection {
    /// It dials when needed, and has several sockets only if the server speaks HTTP/1.1.
    pool: Pool<Connector, Body>,
    is_suspect: AtomicBool,
}

struct Connections {
    connector: Connector,
    open: Mutex<Vec<Arc<Connection>>>,
}

/// Dropped before its answer begins, it keeps further requests off its connection. So the next renewal of a Lease
/// does not hang as the last one did.
struct Unanswered<'a> {
    connection: Option<&'a Connection>,
    since: Instant,
}

pub(super) fn client(config: Config) -> Result<Client, BoxError> {
    // Only kube's own client can go through a proxy, and tell when a plugin's credentials expire.
    if config.proxy_url.is_some() || config.auth_info.exec.is_some() {
        return Ok(Client::try_from(config)?);
    }
    let connections = Arc::new(Connections { connector: connector(&config)?, open: Mutex::default() });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request: Request<Body>| {
            let connection = connections.with_room();
            async move {
                let response = {
                    let mut unanswered = Unanswered { connection: Some(&connection), since: Instant::now() };
                    connection.pool.request(request).await.inspect(|_| unanswered.connection = None)
                };
                let hold_connection = move |frame| {
                    let _held = &connection;
                    frame
                };
                response.map(|response| response.map(|body| body.map_frame(hold_connection)))
            }
        });
    Ok(Client::new(service, config.default_namespace))
}

fn connector(config: &Config) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
    connector.set_connect_timeout(config.connect_timeout);
    Ok(connector)
}

impl Connections {
    fn with_room(&self) -> Arc<Connection> {
        let mut open = self.open.lock();
        open.retain(|connection| !connection.is_suspect.load(Relaxed));
        if let Some(found) = open.iter().find(|connection| Arc::strong_count(connection) <= STREAMS) {
            return Arc::clone(found);
        }
        let pool = Pool::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(self.connector.clone());
        let added = Arc::new(Connection { pool, is_suspect: false.into() });
        open.push(Arc::clone(&added));
        added
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.filter(|_| self.since.elapsed() >= SUSPICIOUS) {
            connection.is_suspect.store(true, Relaxed);
        }
    }
}
