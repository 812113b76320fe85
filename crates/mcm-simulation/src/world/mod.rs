//! Everything around the controller, as it truly is.

mod nodes;
mod vm;
mod workload;

use std::{
    collections::{BTreeSet, VecDeque},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::time::{sleep, timeout};
pub(crate) use vm::Vm;
pub(crate) use workload::schedule;

use crate::{
    Hazard, Sabotage,
    autoscaler::Call,
    check::History,
    cluster::Cluster,
    time::{Time, secs},
    wire::Conditions,
};

pub(crate) type Shared = Arc<Mutex<World>>;

pub(crate) struct World {
    pub cluster: Cluster,
    /// Every VM that there ever was.
    pub vms: Vec<Vm>,
    pub conditions: Conditions,
    pub history: History,
    pub sabotage: Option<Sabotage>,
    pub unguarded: Option<Hazard>,
    pub rng: StdRng,
    /// How many stateless pods should run.
    pub web_pods: usize,
    /// Since when the volume is attached to a node on which no pod uses it.
    pub detaching_since: Option<Time>,
    /// What the standard autoscaler has yet to ask.
    pub autoscaler_calls: VecDeque<Call>,
    /// What happened, if that is wanted.
    pub trace: Option<Vec<String>>,
    /// When something happens by itself.
    alarms: BTreeSet<Time>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            cluster: Cluster::new(),
            vms: Vec::new(),
            conditions: Conditions::default(),
            history: History::default(),
            sabotage: None,
            unguarded: None,
            detaching_since: None,
            rng: StdRng::seed_from_u64(seed),
            web_pods: 0,
            autoscaler_calls: VecDeque::new(),
            trace: None,
            alarms: BTreeSet::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.cluster.now()
    }

    pub fn note(&mut self, who: &str, what: impl Display) {
        let now = self.now().as_secs_f64();
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{now:9.3}  {who:10} {what}"));
        }
    }

    /// Some length of time up to this one.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.rng.random_range(0..=longest.as_millis() as u64))
    }

    /// Whether the time has come. If not, the world is looked at again when it does.
    pub fn has_come(&mut self, time: Time) -> bool {
        let is_ahead = time > self.now();
        if is_ahead {
            self.alarms.insert(time);
        }
        !is_ahead
    }

    pub fn stir(&self) {
        self.cluster.stirred.notify_one();
    }
}

/// Plays the kubelets and Kubernetes' own controllers, which react a moment after each change.
pub(crate) async fn run(world: &Shared) {
    let stirred = Arc::clone(&world.lock().cluster.stirred);
    loop {
        let quiet = {
            let world = &mut *world.lock();
            world.alarms.clear();
            nodes::step(world);
            workload::step(world);
            crate::surge::step(world);
            world.alarms.first().map_or(secs(3600), |alarm| *alarm - world.now())
        };
        let _ = timeout(quiet, stirred.notified()).await;
        let moment = world.lock().up_to(secs(1));
        sleep(moment).await;
    }
}
