//! Notes when the clusters are out of sight, from how the watches fare.

use std::time::Duration;

use futures::{FutureExt, future::select_all};
use jiff::Timestamp;
use mcm_api::Metadata;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use crate::{cluster::Health, context::Context};

/// How often the process checks that it has itself been running.
const PULSE: Duration = Duration::from_secs(5);

pub(crate) async fn keep(context: &Context, mut healths: Vec<watch::Receiver<Health>>) {
    let mut looked_at = context.now();
    let (started_at, mut is_first) = (Instant::now(), true);
    loop {
        let now = context.now();
        let unheard_since = |health: &mut watch::Receiver<Health>| match &*health.borrow_and_update() {
            Health { failure: Some((_, since)), .. } => Some(*since),
            Health { is_synced, .. } => (!is_synced).then_some(started_at),
        };
        let unheard = healths.iter_mut().filter_map(unheard_since).min();
        let lost_at = unheard.map(|since| now.checked_sub(since.elapsed()).unwrap_or(Timestamp::MIN));
        let was_lost = context.sight.lock().lost_at().is_some();
        {
            let mut sight = context.sight.lock();
            // A process that was paused has seen nothing either, although no watch has failed.
            if mcm_core::time::between(looked_at, now) > 2 * PULSE {
                sight.lose(looked_at);
            }
            match lost_at {
                Some(since) => sight.lose(since),
                None => sight.regain(now, context.config.freeze_after),
            }
        }
        if is_first || was_lost != lost_at.is_some() {
            match lost_at {
                Some(_) => warn!("an API server is out of sight; nothing is given up or deleted until it is back"),
                None if is_first => {}
                None => info!("both API servers are in sight again"),
            }
            wake_all(context);
        }
        (looked_at, is_first) = (now, false);
        let _ = timeout(PULSE, select_all(healths.iter_mut().map(|health| health.changed().boxed()))).await;
    }
}

fn wake_all(context: &Context) {
    if context.config.controllers.machine {
        context.machines.all().iter().for_each(|machine| context.machine_state.queue.wake(machine.name()));
    }
    context
        .deployments
        .all()
        .iter()
        .for_each(|deployment| crate::fleet::wake_for_deployment(context, deployment, true));
}
