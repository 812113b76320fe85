//! Kubernetes clients whose requests go to the cluster in memory.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::{Client, client::Body};
use parking_lot::Mutex;

use super::{Fault, Side, Wire, watch};
use crate::{
    check,
    cluster::{Answer, Kind, Request, Verb, failure},
    hazard, sabotage,
    world::World,
};

pub(super) type Chunks = stream::BoxStream<'static, io::Result<Bytes>>;

/// A client of a new, empty cluster in memory, with no faults.
pub fn in_memory_cluster() -> Client {
    let mut world = World::new(0);
    world.history.is_off = true;
    Wire::new(&Arc::new(Mutex::new(world))).client(Side::Control)
}

impl Wire {
    pub fn client(&self, side: Side) -> Client {
        let wire = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let wire = wire.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                let (code, chunks) = wire.exchange(side, Request::parse(&head, &body)).await?;
                let body = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)));
                Response::builder().status(code).body(body).map_err(io::Error::other)
            }
        });
        Client::new(service, "default")
    }

    async fn exchange(&self, side: Side, request: Request) -> io::Result<(u16, Chunks)> {
        self.travel(|profile| profile.api_latency).await;
        let delay = match (request.verb, request.kind) {
            (Verb::Create, Kind::Secret) => self.world.lock().conditions.profile.secret_delay,
            (Verb::List, Kind::Pod) if !request.query.contains_key("resourceVersion") => {
                self.world.lock().conditions.profile.scan_delay
            }
            _ => Duration::ZERO,
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if self.world.lock().is_away(side) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let hangs = (request.verb, request.kind) == (Verb::Create, Kind::Machine)
            && std::mem::take(&mut self.world.lock().conditions.profile.hangs_a_create);
        let fault = if hangs { Some(Fault::Hung) } else { self.world.lock().draw_fault() };
        let (code, body) = match (fault, request.verb) {
            (Some(Fault::Throttled), _) => (429, "Too many requests".into()),
            (Some(Fault::Refused), Verb::Patch) => failure(409, "Conflict", "the object has been modified"),
            (Some(Fault::Refused), _) => failure(500, "InternalError", "etcd is unwell"),
            (None, Verb::Watch) => return Ok((200, watch::events(self.clone(), side, request))),
            _ if request.is_write() => self.step(|world| write(world, &request)).await,
            _ => hazard::answer(&mut self.world.lock(), &request, sabotage::answer),
        };
        if let Some(fault) = fault {
            self.world.lock().note("fault", format_args!("{fault:?}: {:?} {:?}", request.verb, request.kind));
        }
        self.travel(|profile| profile.api_latency).await;
        match fault {
            Some(Fault::LostReply) => Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Hung) => std::future::pending().await,
            _ => Ok((code, stream::iter([Ok(body.into())]).boxed())),
        }
    }
}

impl World {
    /// The cluster's answer. A list that names a version comes from the server's cache, which lags as its watches do.
    pub fn answer(&mut self, request: &Request) -> Answer {
        match (request.verb, request.kind, request.query.get("resourceVersion")) {
            (_, Kind::AccessReview, _) => (201, r#"{"status":{"allowed":true}}"#.into()),
            (Verb::Get, Kind::Lease, _) if self.conditions.profile.hides_leases => {
                failure(403, "Forbidden", "no Leases")
            }
            (Verb::Get, Kind::Lease, _) => {
                self.lease(&request.name).map_or(failure(404, "NotFound", "no Lease"), |lease| (200, lease.to_string()))
            }
            (Verb::List, kind, Some(version)) => {
                let (cluster, lag) = (&self.cluster, self.conditions.lags.get(&kind).copied().unwrap_or_default());
                let cached = cluster.log.partition_point(|change| change.at + lag <= self.now());
                // A restored server starts with a cache that is up to date.
                let oldest = cluster.length_at(version).max(cluster.whole_from);
                cluster.answer_list(request, cached.max(oldest).min(cluster.log.len()))
            }
            _ => self.cluster.answer(request),
        }
    }
}

fn write(world: &mut World, request: &Request) -> Answer {
    let before = world.cluster.log.len();
    let answer = hazard::answer(world, request, sabotage::answer);
    world.note("controller", format_args!("{} {request}", answer.0));
    check::write(world, request, before);
    answer
}
