//! Two controllers that share the Leases, and the blows that they and the control plane take.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcm_sandbox::{Controller, Signal};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use crate::trial::Rig;

/// Short, so that leadership changes hands often.
const ELECTION: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=1s",
];

pub(super) struct Chaos {
    replicas: [Controller; 2],
    rng: StdRng,
    /// Blows are dealt in rounds of ten, so that every kind comes up.
    deck: Vec<u8>,
    blows: BTreeMap<&'static str, usize>,
}

impl Chaos {
    pub fn start(rig: &Rig, seed: u64) -> Result<Self> {
        println!("The seed is {seed}.");
        let replicas = [Self::replica(rig)?, Self::replica(rig)?];
        Ok(Self { replicas, rng: StdRng::seed_from_u64(seed), deck: Vec::new(), blows: BTreeMap::new() })
    }

    pub fn replica(rig: &Rig) -> Result<Controller> {
        Ok(rig.controller.clone().flags(ELECTION).start()?)
    }

    /// Deals one blow after a while, and says which.
    pub async fn strike(&mut self, rig: &mut Rig) -> Result<&'static str> {
        for _ in 0..self.rng.random_range(3..20) {
            self.revive(rig)?;
            sleep(Duration::from_secs(1)).await;
        }
        if self.deck.is_empty() {
            self.deck.extend(0..10);
            self.deck.shuffle(&mut self.rng);
        }
        let card = self.deck.pop().unwrap_or_default();
        let victim = &self.replicas[self.rng.random_range(0..2)];
        // A signal fails only if the process has just ended by itself, which does as well.
        let blow = match card {
            0..4 => {
                let _ = victim.signal(Signal::Kill);
                "a controller was killed"
            }
            4..8 => {
                let _ = victim.signal(Signal::Stop);
                sleep(Duration::from_secs(self.rng.random_range(1..15))).await;
                let _ = victim.signal(Signal::Cont);
                "a controller was paused"
            }
            8 => rig.plane.restart_api_server().await.map(|()| "the API server restarted")?,
            _ => rig.plane.restart_etcd().await.map(|()| "etcd restarted")?,
        };
        *self.blows.entry(blow).or_default() += 1;
        Ok(blow)
    }

    /// Does what a kubelet does for a pod whose process has ended.
    fn revive(&mut self, rig: &Rig) -> Result<()> {
        for replica in self.replicas.iter_mut().filter(|replica| replica.ensure_running().is_err()) {
            ensure!(!replica.log().contains("panicked"), "a controller panicked:\n{}", replica.log_tail());
            *replica = Self::replica(rig)?;
        }
        Ok(())
    }

    /// Kills both, and sums up.
    pub fn end(self) -> String {
        let blows: Vec<_> = self.blows.iter().map(|(blow, times)| format!("{blow} {times} times")).collect();
        format!("The faults end: {}.", blows.join(", "))
    }
}
