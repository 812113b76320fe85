//! One plain HTTP exchange.

use std::io;

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

/// Sends a request on a connection of its own, and returns the reply's status code and body.
pub(crate) async fn exchange(method: Method, url: &str, body: Body) -> io::Result<(u16, String)> {
    let request = Request::builder().method(method).uri(url).body(body).map_err(io::Error::other)?;
    let reply = Client::builder(TokioExecutor::new()).build_http().request(request).await.map_err(io::Error::other)?;
    let status = reply.status().as_u16();
    let body = to_bytes(Body::new(reply.into_body()), usize::MAX).await.map_err(io::Error::other)?;
    Ok((status, String::from_utf8_lossy(&body).into_owned()))
}
