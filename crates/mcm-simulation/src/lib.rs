//! Runs the real controllers on virtual time, against a cluster and a cloud in memory that fail in every way, and
//! checks the safety rules after each step. A run follows from its [`Plan`] alone.
//!
//! ```text
//!                   plan ──► acts
//!                             │
//! controller ◄──► wire ◄──► world ──► checker
//!                 faults    cluster, VMs, kubelets, pods
//! ```

mod act;
mod autoscaler;
mod check;
mod cluster;
mod flags;
mod flows;
mod hazard;
mod plan;
mod policy;
#[cfg(test)]
mod regressions;
mod run;
mod sabotage;
mod surge;
mod time;
mod wire;
mod world;

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

pub use check::{Rule, Violation};
pub use flows::Flow;
pub use hazard::Hazard;
pub use plan::{Crash, Plan};
pub use run::Outcome;
pub use sabotage::Sabotage;
pub use time::time_of_day;
pub use wire::in_memory_cluster;

impl Flow {
    /// A crash before and after each write and provider call that the flow makes.
    pub fn crash_points(self) -> Vec<Crash> {
        (0..self.plan().run().steps).flat_map(|step| [Crash::Before(step), Crash::After(step)]).collect()
    }
}

/// Calls `work` for each of the items, on all cores.
pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    let taken = AtomicUsize::new(0);
    let next = || items.get(taken.fetch_add(1, Ordering::Relaxed));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}
