//! The checker. It judges each step of the controller by the world as it truly is.

mod drains;
mod fleet;
mod machines;
mod node_groups;
mod ownership_and_status;
mod policy;
mod rest;
mod vms;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

pub(crate) use ownership_and_status::audit;
pub(crate) use policy::too_old_at;
pub(crate) use rest::{CONVERGES_WITHIN, healthy_pool, unrest};

use crate::{
    cluster::{Change, Kind, Object, Request},
    time::{Time, secs},
    world::World,
};

/// A read, however fresh, is older than the write that follows it. What was true this recently may be acted on.
const MOMENT: Duration = secs(20);

/// The rules of `docs/safety.md`, by their numbers there, and then those of a MachinePolicy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A Machine gets one VM.
    OneVm = 1,
    /// Nothing is left behind.
    NoLeak,
    /// The VM stops before its pods and disks are given away.
    Fence,
    /// Budgets hold.
    Budgets,
    /// Old or missing data destroys nothing.
    FreshData,
    /// An outage is waited out.
    Outage,
    /// Orphans go slowly.
    Orphans,
    /// A rollout keeps its bounds.
    Bounds,
    /// What others wrote stays.
    Ownership,
    /// Trouble stays with its object.
    Isolation,
    /// Every wait shows, and no secret does.
    Candour,
    /// Once faults stop, the fleet converges and writes cease.
    Convergence,
    /// Nothing voluntary begins outside a window, or in a freeze.
    Window,
    /// Nor beyond the budget of all pools.
    MaxDisrupted,
    /// Nor on a Machine that is protected.
    DoNotDisrupt,
    /// A rollout waits for its canary, and a failed one is not used.
    Canary,
    /// Every Machine that is due is replaced in the end.
    Replacement,
}

/// A rule that was broken, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// What happened.
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} ({:?}): {}", self.rule as u8, self.rule, self.what)
    }
}

type Verdict = Result<(), Violation>;

fn require(holds: bool, rule: Rule, what: fmt::Arguments) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { rule, what: what.to_string() }) }
}

/// What the checker remembers.
#[derive(Default)]
pub(crate) struct History {
    pub is_off: bool,
    /// The first one.
    pub violation: Option<Violation>,
    pub last_write_at: Time,
    pub steps_at_last_write: usize,
    /// The Nodes that a user has cordoned.
    pub cordons: BTreeSet<String>,
    /// The Machines, by UID, that were restored from a backup.
    pub restored: BTreeSet<String>,
    /// If the last act named a Machine that had been replaced: its pool, and when it was deleted.
    pub replaced_since: Option<(String, Time)>,
    /// When the healthy pool was last scaled, until it has converged.
    pub healthy_scaled_at: Option<Time>,
    /// The Nodes that were given an interruption notice.
    pub notices: BTreeSet<String>,
    /// The replicas that the user of the Deployment `solo` has last set.
    pub solo_replicas: usize,
    /// By Machine: when it was first protected.
    pub protected_since: BTreeMap<String, Time>,
    /// The Machines, by UID, that the controller has deleted or selected for an update.
    chosen: BTreeSet<String>,
    /// By pool: since when it has had an outage, and not fully recovered.
    outage_since: BTreeMap<String, Time>,
    /// The secret half of every bootstrap token.
    tokens: Vec<String>,
    /// The Machines that the controller deleted.
    deleted: BTreeSet<String>,
    /// By pod UID: since when its budget has refused each eviction.
    refusals: BTreeMap<String, Time>,
}

impl World {
    pub fn judge(&mut self, verdict: Verdict) {
        if let (Err(violation), None, false) = (verdict, &self.history.violation, self.history.is_off) {
            self.note("checker", &violation);
            self.history.violation = Some(violation);
        }
    }

    /// Whether the object was so at any time within a moment.
    fn was(&self, kind: Kind, name: &str, holds: impl Fn(&Object) -> bool) -> bool {
        self.cluster.lately(kind, MOMENT).any(|object| object.name() == name && holds(object))
    }
}

/// Judges a write. Its changes are those in the log from `from` on.
pub(crate) fn write(world: &mut World, request: &Request, from: usize) {
    let changes: Vec<Change> = world.cluster.log[from..].iter().filter(|it| it.kind == request.kind).cloned().collect();
    ownership_and_status::remember(world, request, &changes);
    for change in &changes {
        machines::remember(world, request, change);
        let checks = [
            drains::change,
            machines::change,
            fleet::change,
            node_groups::change,
            policy::change,
            ownership_and_status::change,
        ];
        world.judge(checks.into_iter().try_for_each(|check| check(world, request, change)));
        policy::remember(world, request, change);
    }
}

/// Judges the creation of a VM, just before it.
pub(crate) fn vm_creation(world: &mut World, name: &str) {
    world.judge(vms::creation(world, name));
}

/// Judges the deletion of a VM, just before it.
pub(crate) fn vm_deletion(world: &mut World, index: usize) {
    world.judge(vms::deletion(world, &world.vms[index]));
}
