//! Single requests. Each has a deadline, and none that writes is sent without the Leases.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request};
use kube::{
    Client, Resource,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    client::Body,
};
use mcm_client::{Connection, RetryUntil};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tracing::info;

use super::{
    error::{Error, Result},
    scans::Scans,
};
use crate::{runtime::Rate, telemetry::Metrics};

/// For a read, and for the body of any answer.
const DEADLINE: Duration = Duration::from_secs(15);
/// The server ends a write after 34 s. Admission webhooks that are down may take that long, and then let it through.
const WRITE_DEADLINE: Duration = Duration::from_secs(40);
/// How often a request is sent while the server says that it is busy.
const TRIES: u32 = 3;

/// Builds the requests for one collection.
pub(crate) type Url = kube::core::Request;
pub(super) type Built = std::result::Result<Request<Vec<u8>>, kube::core::request::Error>;

/// Until when this process may act. Without leader election, that is for ever.
#[derive(Clone, Debug, Default)]
pub(crate) struct LeaderGuard(Arc<Mutex<Option<Instant>>>);

impl LeaderGuard {
    pub fn set(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    fn until(&self) -> Option<Instant> {
        *self.0.lock()
    }

    pub fn is_held(&self) -> bool {
        self.until().is_none_or(|until| Instant::now() < until)
    }
}

/// One API server.
#[derive(Clone)]
pub(crate) struct Api {
    link: Arc<Link>,
    leader: LeaderGuard,
    rate: Option<Arc<Mutex<Rate>>>,
}

struct Link {
    client: Client,
    /// A simulation has none.
    connection: Option<Connection>,
    host: String,
    /// When its connections were last given up.
    reconnected_at: Mutex<Option<Instant>>,
    /// Unlike a watch channel, it wakes its waiters in a fixed order, which the simulation needs.
    reconnected: Notify,
    /// When it last answered any request.
    answered_at: Mutex<Option<Instant>>,
    scans: Scans,
    metrics: Arc<Metrics>,
}

impl Api {
    pub fn new(client: Client, host: String, metrics: Arc<Metrics>) -> Self {
        Self::over(client, None, host, metrics)
    }

    pub fn connected(connection: Connection, metrics: Arc<Metrics>) -> Self {
        let host = connection.host().into();
        Self::over(connection.client(), Some(connection), host, metrics)
    }

    fn over(client: Client, connection: Option<Connection>, host: String, metrics: Arc<Metrics>) -> Self {
        let (reconnected_at, reconnected, answered_at, scans) = Default::default();
        let link = Link { client, connection, host, reconnected_at, reconnected, answered_at, scans, metrics };
        Self { link: Arc::new(link), leader: LeaderGuard::default(), rate: None }
    }

    /// The same servers, for the controllers: they write only under the Lease, and keep to the rate. If both are one
    /// server, they share it.
    pub fn restrict([control, target]: [&Self; 2], leader: &LeaderGuard, rate: Option<Rate>) -> [Self; 2] {
        let limit = || rate.clone().map(|rate| Arc::new(Mutex::new(rate)));
        let of_control = limit();
        let of_target = if control.host() == target.host() { of_control.clone() } else { limit() };
        let restricted = |api: &Self, rate| Self { link: Arc::clone(&api.link), leader: leader.clone(), rate };
        [restricted(control, of_control), restricted(target, of_target)]
    }

    pub fn host(&self) -> &str {
        &self.link.host
    }

    pub(super) fn scans(&self) -> &Scans {
        &self.link.scans
    }

    /// Ends when the connections that are in use now have been given up.
    pub(super) async fn reconnected(&self) {
        self.link.reconnected.notified().await;
    }

    /// Ends when the kubeconfig names a server that may be another cluster, and says so.
    pub async fn moved(&self) -> String {
        let Some(connection) = &self.link.connection else { return std::future::pending().await };
        format!(
            "the kubeconfig of {} now leads to {}, which may be another cluster",
            self.host(),
            connection.moved().await
        )
    }

    /// When the server was last heard from, by a watch that last heard at this time or by any request.
    pub(super) fn heard_at(&self, by_watch: Instant) -> Instant {
        self.link.answered_at.lock().map_or(by_watch, |answered_at| answered_at.max(by_watch))
    }

    /// Gives up the connections after a silence, unless that began on earlier ones.
    pub fn note_stall(&self, waited: Duration) -> Error {
        if self.link.reconnected_at.lock().is_none_or(|at| at.elapsed() >= waited) {
            info!(server = self.host(), "connecting afresh, because a connection went silent");
            self.link.connection.iter().for_each(Connection::reconnect);
            *self.link.reconnected_at.lock() = Some(Instant::now());
            self.link.reconnected.notify_waiters();
        }
        Error::NoAnswer(format!("nothing came within {} s", waited.as_secs()))
    }

    pub fn url<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Url {
        Url::new(K::url_path(&(), namespace))
    }

    /// Reads an object that may not exist.
    pub async fn get<T: DeserializeOwned>(&self, url: &Url, name: &str) -> Result<Option<T>> {
        match self.send(url.get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => parse(&answer?).map(Some),
        }
    }

    /// Lists objects that are few.
    pub async fn list<T: DeserializeOwned>(&self, url: &Url, labels: &str) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(parse::<List<T>>(&self.send(url.list(&ListParams::default().labels(labels))).await?)?.items)
    }

    pub async fn merge(&self, url: &Url, name: &str, patch: &serde_json::Value) -> Result<()> {
        self.send(url.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
    }

    pub async fn create(&self, url: &Url, object: &impl Serialize) -> Result<Bytes> {
        self.send(url.create(&PostParams::default(), encode(object)?)).await
    }

    /// Sends a request, and again if the server was too busy to look at it.
    pub async fn send(&self, request: Built) -> Result<Bytes> {
        let request = request.map_err(|error| Error::NotSent(error.to_string()))?;
        for _ in 1..TRIES {
            match self.send_once(Ok(request.clone())).await {
                Err(busy) if busy.code() == Some(429) && busy.retry_after() <= DEADLINE => {
                    sleep(busy.retry_after().max(Duration::from_secs(1))).await;
                }
                answer => return answer,
            }
        }
        self.send_once(Ok(request)).await
    }

    pub async fn send_once(&self, request: Built) -> Result<Bytes> {
        let body = self.open(request).await?;
        let whole = timeout(DEADLINE, body.collect_bytes()).await.map_err(|_| self.note_stall(DEADLINE))?;
        whole.map_err(|error| Error::no_answer(&error))
    }

    /// Sends a request, and gives the body of its answer as it comes.
    pub(super) async fn open(&self, request: Built) -> Result<Body> {
        let mut request = request.map_err(|error| Error::NotSent(error.to_string()))?;
        if let Some(wait) = self.rate.as_ref().map(|rate| rate.lock().reserve()) {
            sleep(wait).await;
        }
        let method = request.method().clone();
        if method != Method::GET && !self.leader.is_held() {
            return Err(Error::NotSent("this process no longer holds its Lease".into()));
        }
        if let Some(until) = self.leader.until().filter(|_| method != Method::GET) {
            request.extensions_mut().insert(RetryUntil::from(until));
        }
        let began = Instant::now();
        let exchange = async {
            let (head, body) = self.link.client.send(request.map(Body::from)).await?.into_parts();
            if head.status.is_success() {
                return Ok((head.status, Ok(body)));
            }
            let retry_after = head.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            let error = Error::from_response(head.status.as_u16(), retry_after, &body.collect_bytes().await?);
            Ok::<_, kube::Error>((head.status, Err(error)))
        };
        let deadline = if method == Method::GET { DEADLINE } else { WRITE_DEADLINE };
        let (code, answer) = match timeout(deadline, exchange).await {
            Ok(Ok((code, answer))) => (Some(code), answer),
            Ok(Err(error)) => (None, Err(Error::no_answer(&error))),
            Err(_) => (None, Err(self.note_stall(deadline))),
        };
        if code.is_some() {
            *self.link.answered_at.lock() = Some(Instant::now());
        }
        self.link.metrics.request(&self.link.host, &method, code, began.elapsed());
        answer
    }
}

pub(super) fn encode(object: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(object).map_err(|error| Error::NotSent(error.to_string()))
}

/// The error tells only where the parser stopped: its full text may quote a Secret.
pub(super) fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| Error::NoAnswer(format!("its reply cannot be read at byte {}", error.column())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silence_begins_with_the_last_answer_and_not_with_a_quiet_watchs_last_event() {
        let server = tower::service_fn(async |request: Request<Body>| {
            sleep(Duration::from_secs(if request.uri().path().ends_with("slow") { 600 } else { 0 })).await;
            Ok::<_, kube::Error>(http::Response::new(Body::empty()))
        });
        let api = Api::new(Client::new(server, ""), "host".into(), Arc::new(Metrics::new()));
        let get = async |name| api.send(Url::new("/things").get(name, &GetParams::default())).await;
        let last_event = Instant::now();
        sleep(Duration::from_secs(50)).await;
        assert!(get("quick").await.is_ok() && get("slow").await.is_err());
        assert_eq!(api.heard_at(last_event).elapsed().as_secs(), DEADLINE.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn two_clusters_on_one_server_share_its_rate() {
        for (target, want) in [("one", 10), ("other", 0)] {
            let silent = tower::service_fn(|_| std::future::pending::<kube::Result<http::Response<Body>>>());
            let api = |host: &str| Api::new(Client::new(silent, ""), host.into(), Arc::new(Metrics::new()));
            let rate = Rate::new(Duration::from_secs(10), 1);
            let both = Api::restrict([&api("one"), &api(target)], &LeaderGuard::default(), Some(rate));
            assert_eq!(both.map(|api| api.rate.unwrap().lock().reserve().as_secs()), [0, want]);
        }
    }
}
