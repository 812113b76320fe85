//! The process around the node groups: its flags, its log, its endpoints and its end.

use std::{net::IpAddr, process::ExitCode, sync::Arc, time::Duration};

use clap::{Args, Parser};
use jiff::Timestamp;
use mcm_core::{model::validate::is_object_name, settings::Settings};
use rand::{SeedableRng, rngs::StdRng};
use tracing::{error, info};

use super::{
    clusters,
    flags::Outages,
    server::{self, Endpoints},
    signals,
};
use crate::{
    cluster::Pace,
    controllers::node_group::NodeGroups,
    runtime::{Rng, Runtime},
    telemetry::{
        Metrics,
        logging::{self, LogFormat},
    },
};

const PACE: Pace = Pace { lifetime: Duration::from_mins(1), relist: Duration::from_hours(12) };

#[derive(Debug, Args)]
#[group(skip)]
#[command(next_help_heading = "Clusters and process")]
struct Flags {
    /// The namespace of the MachineDeployments
    #[arg(long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// The kubeconfig of the cluster that the Nodes join. Empty: the cluster that this pod runs in
    #[arg(long, default_value = "", hide_default_value = true, value_name = "FILE")]
    target_kubeconfig: String,
    /// The kubeconfig of the cluster that holds the Machines. Empty: the target cluster. inClusterConfig: the cluster that
    /// this pod runs in
    #[arg(long, default_value = "", hide_default_value = true, value_name = "FILE")]
    control_kubeconfig: String,
    /// The address for /healthz, /readyz, /metrics and /configz
    #[arg(long, default_value = "0.0.0.0", value_name = "IP")]
    address: IpAddr,
    /// Their port
    #[arg(long, default_value_t = 10260)]
    port: u16,
    /// Verbosity
    #[arg(long, short, default_value_t = 0, value_name = "LEVEL")]
    v: u8,
    /// The format of the log. text is that of Kubernetes' components
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    logging_format: LogFormat,
    #[command(flatten, next_help_heading = "Outages, which must be as for the controller")]
    outages: Outages,
}

/// Serves MachineDeployments as node groups to the standard cluster autoscaler.
#[derive(Parser)]
#[command(name = "mcm-autoscaler", version, args_override_self = true)]
struct CommandLine<A: Args> {
    #[command(flatten)]
    own: A,
    #[command(flatten)]
    flags: Flags,
}

/// Parses the command line, and has `serve` answer for the node groups until the process is told to stop. `A` are the
/// flags of `serve`, which runs on the one thread that also keeps the caches.
pub fn run<A: Args>(serve: impl AsyncFnOnce(A, Arc<NodeGroups>) -> Result<(), String>) -> ExitCode {
    let CommandLine { own, flags } = CommandLine::parse();
    logging::start(flags.logging_format, flags.v);
    mcm_client::install_crypto_provider();
    // Not the controllers' runtime, which under load would delay each call to batch its work.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let result = runtime.block_on(work(&flags, async |groups| serve(own, groups).await));
        runtime.shutdown_background();
        result
    });
    result.inspect_err(|message| error!("{message}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn work(flags: &Flags, serve: impl AsyncFnOnce(Arc<NodeGroups>) -> Result<(), String>) -> Result<(), String> {
    let stop = signals::stop()?;
    if !is_object_name(&flags.namespace) {
        return Err("--namespace must be the name of a namespace".into());
    } else if flags.target_kubeconfig == "none" {
        return Err("--target-kubeconfig: an autoscaler needs a cluster that the Nodes join".into());
    }
    let metrics = Arc::new(Metrics::new());
    let [control, target] = clusters::connect(&flags.control_kubeconfig, &flags.target_kubeconfig, &metrics).await?;
    let (runtime, tasks) =
        Runtime::new(Arc::new(Timestamp::now), Rng::new(StdRng::from_os_rng()), Arc::clone(&metrics));
    let (outage, outage_hold) = (flags.outages.threshold(), flags.outages.machine_safety_outage_hold);
    let settings = Settings { outage, outage_hold, ..Settings::default() };
    let groups = Arc::new(NodeGroups::new(&runtime, [&control, &target], &flags.namespace, settings));

    info!(version = env!("CARGO_PKG_VERSION"), namespace = flags.namespace, "starting");
    let endpoints = Endpoints {
        metrics,
        is_checked: true.into(),
        caches: Arc::downgrade(&groups.caches).into(),
        configuration: serde_json::json!({ "flags": format!("{flags:?}") }).to_string(),
    };
    server::serve(flags.address, &[flags.port], Arc::new(endpoints)).await?;
    tokio::select! {
        result = serve(Arc::clone(&groups)) => result,
        _ = futures::future::join(groups.run(PACE), tasks) => Err("the watches have stopped".into()),
        // The next process starts with empty caches.
        why = control.moved() => Err(format!("{why}; stopping")),
        why = target.moved() => Err(format!("{why}; stopping")),
        () = stop => Ok(()),
    }
}
