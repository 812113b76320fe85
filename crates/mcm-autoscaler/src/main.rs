//! Serves MachineDeployments as node groups to the standard cluster autoscaler, through its `externalgrpc` provider.
//!
//! This crate has the wire format and TLS. The rules are in `mcm_core::node_group`.

mod listener;
mod service;
mod tls;
mod wire;

use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use mcm_controller::node_groups::{self, NodeGroups};
use tonic::transport::Server;
use tracing::info;

use crate::{service::Service, wire::cloud_provider_server::CloudProviderServer};

#[derive(clap::Args)]
#[command(next_help_heading = "gRPC")]
struct Options {
    /// Where the autoscaler connects. Anywhere but on loopback, the three files below are needed
    #[arg(long, default_value = "127.0.0.1:8086", value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    tls: Option<tls::Files>,
    /// A label that Nodes with GPUs have from the start. The autoscaler then waits for their GPUs, and adds no more Nodes meanwhile
    #[arg(long, default_value = "", hide_default_value = true, value_name = "KEY")]
    gpu_label: String,
}

fn main() -> ExitCode {
    node_groups::run(serve)
}

async fn serve(Options { listen, tls, gpu_label }: Options, groups: Arc<NodeGroups>) -> Result<(), String> {
    if tls.is_none() && !listen.ip().to_canonical().is_loopback() {
        return Err(format!(
            "--listen={listen} is not on loopback, and whoever connects can delete Machines; give --tls-cert-file, \
             --tls-private-key-file and --client-ca-file"
        ));
    }
    let tls = tls.map(tls::Reloader::new).transpose()?;
    let listener = node_groups::listen(listen).await;
    let listener = listener.map_err(|error| format!("cannot listen on {listen}: {error}; choose another --listen"))?;
    info!(address = %listener.local_addr().unwrap_or(listen), tls = tls.is_some(), "serving the autoscaler");

    let service = CloudProviderServer::new(Service { groups, gpu_label });
    // The pings end the connection of an autoscaler whose host has died.
    let server = Server::builder().http2_keepalive_interval(Some(Duration::from_mins(1)));
    let served = match tls {
        Some(tls) => server.serve_with_incoming(service, listener::encrypted(listener, tls)).await,
        None => server.serve_with_incoming(service, listener::plain(listener)).await,
    };
    served.map_err(|error| format!("cannot serve: {error}"))
}
