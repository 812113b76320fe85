//! Takes our finalizer off a Node that is being deleted and has no Machine.

use std::time::Duration;

use mcm_api::Metadata;
use mcm_core::{orphans::released_node, time::Wake, view::Node};
use tracing::{info, warn};

use crate::{cluster::Result, context::Context, index};

const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(crate) async fn run(context: &Context) {
    let queue = &context.deleted_nodes;
    let reconcile = async |name: String| {
        release(context, &name).await.unwrap_or_else(|error| {
            warn!(node = name, %error, "cannot take our finalizer off the Node; retrying");
            context.seams.metrics.failure(queue);
            Some(context.seams.dice.jitter(RETRY_AFTER))
        })
    };
    queue.run(1, |name| Box::pin(reconcile(name))).await;
}

fn decide(context: &Context, node: &Node) -> std::result::Result<Node, Wake> {
    let machines = context.machines.with((index::NODE, node.name()));
    released_node(
        node,
        &context.config.namespace,
        &machines,
        &|one, other| context.cloud.same_vm(one, other),
        context.now(),
    )
}

async fn release(context: &Context, name: &str) -> Result<Option<Duration>> {
    let Some(node) = context.nodes.get(name) else { return Ok(None) };
    if let Err(wake) = decide(context, &node) {
        return Ok(context.until(wake));
    }
    // Its Machine may just have been restored. A name that is too long for the label is found only in a whole list.
    let label =
        Some(format!("{}={name}", mcm_api::keys::label::NODE)).filter(|_| mcm_core::validate::is_label_value(name));
    context.machines.reread(&label.unwrap_or_default(), |_| false).await?;
    let Ok(released) = decide(context, &node) else { return Ok(None) };
    match context.nodes.update(&node, &released).await {
        Ok(_) => info!(node = name, "finalizer removed, because no Machine has the Node"),
        Err(error) if error.is_outdated() => {}
        Err(error) => return Err(error),
    }
    Ok(None)
}
