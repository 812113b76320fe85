//! Scripted runs: the flows whose crash points are walked, and the scenes in which a sabotage shows.

use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::{
    Plan, Sabotage,
    act::{Act, MachineAct},
    autoscaler::Call,
    plan::{in_place, rolling},
    policy::{Protector, windows},
    time::secs,
    wire::{Fault, FaultProfile},
};

/// One thing that the controller does, from start to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Flow {
    /// An empty pool gets a Machine.
    Create,
    /// A Machine with pods and a volume is drained and deleted.
    Delete,
    /// A node is cut off for good, and is replaced.
    Repair,
    /// A pool gets new Machines of another class.
    Rollout,
    /// A pool's Machines are updated in place.
    InPlace,
    /// An annotated Machine gets a successor, and then goes.
    Replace,
    /// An empty pool gets a Machine whose create takes 40 minutes.
    SlowCreate,
    /// An empty pool gets Machines from a cloud that takes one call in five seconds.
    Throttled,
    /// A Machine reaches its `maxAge`, waits for a window, and is replaced.
    Age,
    /// Two pools are rolled under one budget.
    Budget,
    /// A canary's node is cut off, and the rollout is taken back.
    Canary,
    /// An empty pool gets a Machine of its third class, as the first two have no capacity.
    Fallback,
    /// A VM is taken back while a budget holds its drain.
    Interruption,
    /// The only replica of a Deployment moves, although its budget can spare none.
    Surge,
    /// The autoscaler adds a Machine, gives one up that finds no capacity, and removes a Node.
    Autoscale,
}

fn scene(replicas: usize, strategy: Value, acts: impl IntoIterator<Item = (Act, Duration)>) -> Plan {
    Plan {
        seed: 1,
        pool: json!({ "replicas": replicas, "strategy": strategy }),
        second_pool: None,
        has_healthy_pool: false,
        has_name_label: true,
        web_pods: 2,
        prunes: false,
        profile: FaultProfile { cloud_lag: secs(10), cloud_linger: secs(10), ..FaultProfile::default() },
        acts: acts.into_iter().collect(),
        crash: None,
        downtime: Duration::ZERO,
        sabotage: None,
        unguarded: None,
    }
}

/// A pool that is rolled one Machine at a time, and these acts, each with the seconds that follow it.
pub(crate) fn pool(replicas: usize, acts: &[(Act, u64)]) -> Plan {
    scene(replicas, rolling(1, 0), acts.iter().map(|(act, pause)| (act.clone(), secs(*pause))))
}

/// The same under a policy that has been there for a while.
fn under(policy: Value, replicas: usize, acts: &[(Act, u64)]) -> Plan {
    pool(replicas, &[&[(Act::Policy(policy), 30)], acts].concat())
}

fn just(act: Act) -> [(Act, Duration); 1] {
    [(act, Duration::ZERO)]
}

impl Flow {
    /// The flow with no fault but its own.
    pub fn plan(self) -> Plan {
        match self {
            Self::Create => scene(0, rolling(1, 0), just(Act::Scale(1))),
            Self::SlowCreate => {
                let mut plan = Self::Create.plan();
                plan.profile.slow_create = secs(2400);
                plan
            }
            Self::Throttled => {
                let mut plan = scene(0, rolling(1, 0), just(Act::Scale(4)));
                plan.profile.call_interval = secs(5);
                plan
            }
            Self::Delete => scene(1, rolling(1, 0), just(Act::To(0, MachineAct::Delete))),
            Self::Repair => scene(1, rolling(1, 0), just(Act::To(0, MachineAct::Partition(secs(9000))))),
            Self::Rollout => scene(2, rolling(1, 0), just(Act::Roll("v2"))),
            Self::Replace => scene(1, rolling(1, 0), just(Act::To(0, MachineAct::Replace(true)))),
            Self::InPlace => scene(2, in_place(0), just(Act::Roll("v2"))),
            Self::Age => under(json!({ "maxAge": "200s", "windows": windows(1, 200, 5) }), 1, &[(Act::Budget(1), 330)]),
            Self::Budget => Plan {
                second_pool: Some(json!({ "replicas": 1, "strategy": rolling(1, 1) })),
                web_pods: 0,
                ..under(json!({ "maxDisrupted": 1 }), 1, &[(Act::Roll("v2"), 0), (Act::RollSecond("v2"), 0)])
            },
            Self::Fallback => {
                let exhausted = |class| (Act::BreakClass(class, Some(Fault::Throttled)), 0);
                pool(0, &[(Act::FallBack("v1", "v2,v3"), 0), exhausted("v1"), exhausted("v2"), (Act::Scale(1), 120)])
            }
            Self::Interruption => pool(1, &[(Act::Budget(0), 5), (Act::To(0, MachineAct::Interrupt(secs(30))), 120)]),
            Self::Surge => {
                let acts = [(Act::ScaleSolo(1), 30), (Act::To(0, MachineAct::Replace(true)), 0)];
                Plan { web_pods: 0, ..under(json!({ "drain": { "surge": true } }), 1, &acts) }
            }
            Self::Autoscale => {
                let call = |call, pause| (Act::Autoscaler(call), pause);
                let acts = [
                    call(Call::Increase(1), 90),
                    (Act::BreakClass("v1", Some(Fault::Throttled)), 0),
                    call(Call::Increase(1), 30),
                    call(Call::DeleteUnregistered, 30),
                    call(Call::DeleteNode(0), 40),
                ];
                Plan { web_pods: 0, ..pool(1, &acts) }
            }
            Self::Canary => {
                let acts = [(Act::Roll("v2"), 120), (Act::CutOffClass("v2"), 60)];
                Plan { web_pods: 0, ..under(json!({ "canary": { "machines": 1, "soak": "300s" } }), 2, &acts) }
            }
        }
    }
}

impl Sabotage {
    /// A run in which this decision matters, with a sound controller.
    pub fn scene(self) -> Plan {
        match self {
            Self::DoesNotSettle => pool(0, &[(Act::FailNextCreate(Fault::LostReply), 0), (Act::Scale(1), 0)]),
            Self::QuotesSecrets => pool(0, &[(Act::FailNextCreate(Fault::Refused), 0), (Act::Scale(1), 0)]),
            Self::TrustsTheDelete => Plan { web_pods: 0, ..pool(0, &[(Act::Scale(1), 1), (Act::Scale(0), 0)]) },
            Self::ForcesPods | Self::KeepsFinalizers => Flow::Delete.plan(),
            Self::CountsRefusals | Self::SaysNothing => {
                pool(1, &[(Act::Budget(0), 5), (Act::To(0, MachineAct::Delete), 200)])
            }
            Self::IsImpatient => Flow::Repair.plan(),
            Self::IgnoresOutages => pool(3, &[(Act::Outage(secs(300)), 0)]),
            Self::RepairsInParallel => pool(2, &[(Act::Outage(secs(900)), 0)]),
            Self::SweepsReadyOrphans => pool(1, &[(Act::Orphan, 0)]),
            Self::IgnoresMinReady => {
                let mut plan = Flow::Rollout.plan();
                plan.pool["minReadySeconds"] = json!(40);
                plan
            }
            Self::OverwritesTaints => pool(1, &[(Act::To(0, MachineAct::Decorate), 5), (Act::Roll("v2"), 0)]),
            Self::IgnoresWindows | Self::IgnoresMaxAge => Flow::Age.plan(),
            Self::IgnoresMaxDisrupted => {
                Plan { pool: json!({ "replicas": 2, "strategy": rolling(0, 2) }), ..Flow::Budget.plan() }
            }
            Self::IgnoresDoNotDisrupt => {
                under(json!({}), 2, &[(Act::To(0, MachineAct::Protect(Protector::Pod)), 30), (Act::Roll("v2"), 300)])
            }
            Self::FallsBackUnanswered => pool(
                0,
                &[(Act::FallBack("v1", "v2"), 0), (Act::FailNextCreate(Fault::LostReply), 0), (Act::Scale(1), 0)],
            ),
            Self::HeedsAnyNotice => pool(1, &[(Act::To(0, MachineAct::Rebalance(true)), 60)]),
            Self::IgnoresDrainLabels => {
                pool(1, &[(Act::To(0, MachineAct::AddJob), 30), (Act::To(0, MachineAct::Delete), 0)])
            }
            Self::NamesNoMachine => Flow::Autoscale.plan(),
            Self::KeepsTheSurge => Flow::Surge.plan(),
            Self::SkipsTheCanary => Flow::Canary.plan(),
            Self::SkipsUnreadable => {
                pool(1, &[(Act::To(0, MachineAct::Damage), 5), (Act::Budget(2), 5), (Act::ExpireWatches, 60)])
            }
        }
    }

    /// The same run, with the broken one.
    pub fn plan(self) -> Plan {
        Plan { sabotage: Some(self), ..self.scene() }
    }
}
