//! Kubernetes clients whose requests go to the cluster in memory.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::{Client, client::Body};
use parking_lot::Mutex;

use super::{Mishap, Side, Wire, watch};
use crate::{
    check,
    cluster::{Answer, Request, Verb, failure},
    sabotage,
    world::World,
};

pub(super) type Chunks = stream::BoxStream<'static, io::Result<Bytes>>;

/// A client of a new, empty cluster in memory, with no faults.
pub fn in_memory_cluster() -> Client {
    let mut world = World::new(0);
    world.ledger.is_off = true;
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
        self.travel(|weather| weather.api_latency).await;
        if self.world.lock().is_away(side) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let mishap = self.world.lock().draw_mishap();
        let (code, body) = match (mishap, request.verb) {
            (Some(Mishap::Throttled), _) => (429, "Too many requests".into()),
            (Some(Mishap::Refused), Verb::Patch) => failure(409, "Conflict", "the object has been modified"),
            (Some(Mishap::Refused), _) => failure(500, "InternalError", "etcd is unwell"),
            (None, Verb::Watch) => return Ok((200, watch::events(self.clone(), side, request))),
            _ if request.is_write() => self.step(|world| write(world, &request)).await,
            _ => sabotage::answer(&mut self.world.lock(), &request),
        };
        if let Some(mishap) = mishap {
            self.world.lock().note("fault", format_args!("{mishap:?}: {:?} {:?}", request.verb, request.kind));
        }
        self.travel(|weather| weather.api_latency).await;
        match mishap {
            Some(Mishap::LostReply) => Err(io::ErrorKind::ConnectionReset.into()),
            Some(Mishap::Hung) => std::future::pending().await,
            _ => Ok((code, stream::iter([Ok(body.into())]).boxed())),
        }
    }
}

fn write(world: &mut World, request: &Request) -> Answer {
    let before = world.cluster.log.len();
    let answer = sabotage::answer(world, request);
    world.note("controller", format_args!("{} {request}", answer.0));
    check::write(world, request, before);
    answer
}
