//! Notes when an API server cannot be reached, from how the watches fare.

use std::{fmt, time::Duration};

use futures::{FutureExt, future::select_all};
use jiff::Timestamp;
use mcm_core::{kit::Connectivity, time::between};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{caches::Caches, store::Health};
use crate::{
    runtime::{Listeners, Runtime, Source},
    telemetry::{Collect, Output},
};

/// How often the process checks that it has itself been running.
const PULSE: Duration = Duration::from_secs(5);

/// Tells its listeners when contact is lost or regained.
pub(crate) struct ConnectivityMonitor {
    pub history: Mutex<Connectivity>,
    listeners: Listeners<()>,
}

impl ConnectivityMonitor {
    pub fn new(now: Timestamp) -> Self {
        Self { history: Mutex::new(Connectivity::new(now)), listeners: Listeners::default() }
    }

    pub fn is_lost(&self) -> bool {
        self.history.lock().lost_at().is_some()
    }

    /// After a gap of more than `freeze_after`, timeouts start afresh.
    pub async fn run(&self, runtime: &Runtime, caches: &Caches, freeze_after: Duration) {
        let (mut healths, mut looked_at) = (caches.healths(), runtime.now());
        let (started_at, mut is_first) = (Instant::now(), true);
        loop {
            let now = runtime.now();
            let unheard_since = |health: &mut watch::Receiver<Health>| match &*health.borrow_and_update() {
                Health { failure: Some((_, since)), .. } => Some(*since),
                Health { is_synced, .. } => (!is_synced).then_some(started_at),
            };
            let unheard = healths.iter_mut().filter_map(unheard_since).min();
            let lost_at = unheard.map(|since| now.checked_sub(since.elapsed()).unwrap_or(Timestamp::MIN));
            let was_lost = self.is_lost();
            {
                let mut history = self.history.lock();
                // A process that was paused has seen nothing either, although no watch has failed.
                if between(looked_at, now) > 2 * PULSE {
                    history.lose(looked_at);
                }
                match lost_at {
                    Some(since) => history.lose(since),
                    None => history.regain(now, freeze_after),
                }
            }
            if is_first || was_lost != lost_at.is_some() {
                match lost_at {
                    Some(_) => warn!("an API server is out of sight; nothing is given up or deleted until it is back"),
                    None if is_first => {}
                    None => info!("both API servers are in sight again"),
                }
                self.listeners.notify(&());
            }
            (looked_at, is_first) = (now, false);
            let _ = timeout(PULSE, select_all(healths.iter_mut().map(|health| health.changed().boxed()))).await;
        }
    }
}

impl Source<()> for ConnectivityMonitor {
    fn listeners(&self) -> &Listeners<()> {
        &self.listeners
    }
}

impl Collect for ConnectivityMonitor {
    fn collect(&self, out: &mut Output) -> fmt::Result {
        out.gauge("mcm_machine_controller_frozen", "Whether an API server is out of sight.", self.is_lost().into())
    }
}
