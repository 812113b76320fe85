//! What a run consists of, and how a seed becomes one.

use std::time::Duration;

use rand::{Rng as _, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    Hazard, Sabotage,
    act::{Act, CLASSES, MachineAct},
    autoscaler::Call,
    check::CONVERGES_WITHIN,
    cluster::Kind,
    policy::{self, Protector},
    time::secs,
    wire::{Fault, FaultProfile, Side},
};

const MOST_ACTS: u32 = 14;
const LONGEST_PAUSE: Duration = secs(120);

/// A crash at the write or provider call with this number, counted from the first act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// It has no effect.
    Before(usize),
    /// It takes effect, and its answer is never read.
    After(usize),
}

/// One run. A pool comes up without faults; then come the acts; then all faults end, and it must come to rest.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) seed: u64,
    /// The deployment's spec, without its selector and template.
    pub(crate) pool: Value,
    pub(crate) second_pool: Option<Value>,
    /// Whether there is also a pool of another class, which must converge whatever happens to the others.
    pub(crate) has_healthy_pool: bool,
    pub(crate) has_name_label: bool,
    pub(crate) web_pods: usize,
    pub(crate) prunes: bool,
    pub(crate) profile: FaultProfile,
    /// Each act, and the pause after it.
    pub(crate) acts: Vec<(Act, Duration)>,
    pub(crate) crash: Option<Crash>,
    /// How long a controller that was killed stays down at least.
    pub(crate) downtime: Duration,
    pub(crate) sabotage: Option<Sabotage>,
    pub(crate) unguarded: Option<Hazard>,
}

pub(crate) fn rolling(surge: usize, unavailable: usize) -> Value {
    json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } })
}

pub(crate) fn in_place(surge: usize) -> Value {
    let update = json!({ "maxSurge": surge, "maxUnavailable": 1, "orchestrationType": "Auto" });
    json!({ "type": "InPlaceUpdate", "inPlaceUpdate": update })
}

impl Plan {
    /// The random mix of acts and faults that follows from the seed.
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng(StdRng::seed_from_u64(seed));
        let strategies =
            [rolling(1, 0), rolling(0, 1), rolling(2, 1), in_place(0), in_place(1), json!({ "type": "Recreate" })];
        let mut pool = json!({
            "replicas": rng.pick(&[1, 2, 3, 3, 4, 5]),
            "strategy": rng.pick(&strategies),
            "minReadySeconds": rng.pick(&[0, 0, 40]),
        });
        let mut profile = FaultProfile {
            crash: rng.pick(&[0.0, 0.01, 0.04]),
            fault: rng.pick(&[0.0, 0.02, 0.1]),
            api_latency: Duration::from_millis(rng.pick(&[5, 50, 700])),
            cloud_latency: secs(rng.pick(&[0, 1, 8])),
            cloud_lag: secs(rng.pick(&[0, 10])),
            cloud_linger: secs(rng.pick(&[0, 5, 60])),
            ..FaultProfile::default()
        };
        let number = rng.0.random_range(3..=MOST_ACTS);
        let mut acts: Vec<_> =
            (0..number).map(|_| (rng.act(), rng.time(&[secs(1), secs(15), LONGEST_PAUSE]))).collect();
        let (web_pods, prunes) = (rng.pick(&[0, 2, 3]), rng.0.random());
        profile.has_no_look_up = rng.0.random_bool(0.2);
        (profile.hides_leases, profile.detach) = (rng.0.random_bool(0.3), secs(rng.pick(&[0, 0, 25])));
        for _ in 0..rng.pick(&[0, 1, 2, 4]) {
            let place = rng.0.random_range(0..=acts.len());
            let hazard = rng.hazard().into_iter().map(|act| (act, rng.time(&[secs(1), secs(15), secs(60)])));
            acts.splice(place..place, hazard.collect::<Vec<_>>());
        }
        let downtime = secs(rng.pick(&[0, 0, 0, 70]));
        let second_pool =
            rng.0.random_bool(0.2).then(|| json!({ "replicas": rng.pick(&[1, 3, 4]), "strategy": rolling(1, 0) }));
        let has_name_label = rng.0.random_bool(0.7);
        if rng.0.random_bool(0.02) {
            pool["replicas"] = json!(20);
        }
        for _ in 0..rng.pick(&[0, 0, 1, 3]) {
            let replace = Act::To(rng.0.random_range(0..6), MachineAct::Replace(rng.0.random_bool(0.85)));
            acts.insert(rng.0.random_range(0..=acts.len()), (replace, rng.time(&[secs(1), secs(60)])));
        }
        profile.slow_create = secs(rng.pick(&[0, 0, 0, 0, 45]));
        profile.call_interval = Duration::from_millis(rng.pick(&[0, 0, 0, 0, 100, 1000]));
        for _ in 0..rng.pick(&[0, 0, 0, 1, 2]) {
            acts.insert(rng.0.random_range(0..=acts.len()), (rng.broken_class(), rng.time(&[secs(1), secs(60)])));
        }
        let plan = Self {
            seed,
            pool,
            second_pool,
            has_healthy_pool: false,
            has_name_label,
            web_pods,
            prunes,
            profile,
            acts,
            crash: None,
            downtime,
            sabotage: None,
            unguarded: None,
        };
        let plan = match rng.0.random_range(0..100) {
            0..4 => return plan.beside_healthy_pool(rng),
            4..36 => plan.under_policy(rng),
            _ => plan,
        };
        let plan = if rng.0.random_bool(0.3) { plan.short_of_capacity(rng) } else { plan };
        if rng.0.random_bool(0.15) { plan.autoscaled(rng) } else { plan }
    }

    /// The same with the standard autoscaler, and a class that runs out.
    fn autoscaled(mut self, rng: &mut Rng) -> Self {
        for _ in 0..rng.0.random_range(3..10) {
            let act = match rng.0.random_range(0..20) {
                0..3 => Act::BreakClass(rng.pick(&CLASSES), Some(Fault::Throttled)),
                3..8 => Act::Autoscaler(Call::Increase(rng.pick(&[1, 2]))),
                8..10 => Act::Autoscaler(Call::Decrease(rng.pick(&[-1, -2]))),
                10..15 => Act::Autoscaler(Call::DeleteUnregistered),
                _ => Act::Autoscaler(Call::DeleteNode(rng.0.random_range(0..6))),
            };
            self.acts.insert(rng.0.random_range(0..=self.acts.len()), (act, rng.time(&[secs(5), secs(60)])));
        }
        self
    }

    pub(crate) fn has_autoscaler(&self) -> bool {
        self.acts.iter().any(|(act, _)| matches!(act, Act::Autoscaler(_)))
    }

    /// The same with classes that run out, VMs that are taken back, and pods that need care.
    fn short_of_capacity(mut self, rng: &mut Rng) -> Self {
        let surges = self.web_pods > 0 && rng.0.random();
        for _ in 0..rng.0.random_range(2..8) {
            let place = rng.0.random_range(0..6);
            let act = match rng.0.random_range(0..20) {
                0..6 => Act::BreakClass(rng.pick(&CLASSES), Some(Fault::Throttled)),
                6..13 => Act::To(place, MachineAct::Interrupt(rng.time(&[secs(30), secs(120)]))),
                13..15 => Act::To(place, MachineAct::Rebalance(true)),
                15..17 => Act::To(place, MachineAct::AddJob),
                // Nothing but managedFields would tell a user's 2 from a surge.
                _ if surges => Act::ScaleSolo(rng.pick(&[1, 3])),
                _ => Act::Scale(place),
            };
            self.acts.insert(rng.0.random_range(0..=self.acts.len()), (act, rng.time(&[secs(1), secs(60)])));
        }
        let lists = [Act::FallBack("v1", "v2,gone,v3"), Act::FallBack("v2", "v1")];
        let surge = [Act::Policy(json!({ "drain": { "surge": true } })), Act::ScaleSolo(1)];
        self.acts.splice(..0, lists.into_iter().chain(surge.into_iter().filter(|_| surges)).map(|act| (act, secs(5))));
        self
    }

    /// The same under a policy, which is mostly there from the start and now and then edited.
    fn under_policy(mut self, rng: &mut Rng) -> Self {
        let first = if rng.0.random_bool(0.85) { 0 } else { rng.0.random_range(0..self.acts.len()) };
        self.acts.insert(first, (Act::Policy(rng.policy()), rng.time(&[secs(1), secs(30)])));
        if self.second_pool.is_none() && rng.0.random() {
            self.second_pool = Some(json!({ "replicas": rng.pick(&[1, 3]), "strategy": rolling(2, 1) }));
        }
        for _ in 0..rng.0.random_range(1..6) {
            let protector = rng.pick(&[Protector::Machine, Protector::Node, Protector::Pod]);
            let act = match rng.0.random_range(0..20) {
                0..6 => Act::Roll(rng.pick(&CLASSES)),
                6..11 => Act::RollSecond(rng.pick(&CLASSES)),
                11..17 => Act::To(rng.0.random_range(0..6), MachineAct::Protect(protector)),
                17..19 => Act::Policy(rng.policy()),
                _ => Act::Policy(Value::Null),
            };
            self.acts.insert(rng.0.random_range(1..=self.acts.len()), (act, rng.time(&[secs(1), secs(60), secs(240)])));
        }
        if rng.0.random_bool(0.2) {
            self.acts.insert(0, (Act::Lag(Kind::Policy, rng.time(&[secs(80)])), secs(0)));
        }
        self
    }

    /// The same without what would harm every pool, with a broken class, and with a healthy pool that is scaled.
    fn beside_healthy_pool(mut self, rng: &mut Rng) -> Self {
        use Act::*;
        self.acts.retain(|(act, _)| {
            matches!(
                act,
                Scale(_) | Roll(_) | RollBack | Pause(_) | DeletePool | DeleteClass(_) | To(..) | BreakClass(..)
            )
        });
        let fault = rng.pick(&[Fault::Refused, Fault::Throttled, Fault::LostReply, Fault::Hung]);
        let size = rng.pick(&[3, 12, 20]);
        self.acts.splice(..0, [(BreakClass("v1", Some(fault)), secs(0)), (Scale(size), rng.time(&[secs(60)]))]);
        for _ in 0..2 {
            let scale = (ScaleHealthy(rng.0.random_range(0..4)), CONVERGES_WITHIN + secs(15));
            self.acts.insert(rng.0.random_range(2..=self.acts.len()), scale);
        }
        (self.profile.crash, self.profile.fault, self.profile.slow_create) = Default::default();
        self.profile.call_interval = self.profile.call_interval.min(Duration::from_millis(100));
        // A budget would tie its drains to the others' Nodes.
        Self { has_healthy_pool: true, web_pods: 0, ..self }
    }

    /// The same run, with one more crash.
    pub fn crashing(self, crash: Crash) -> Self {
        Self { crash: Some(crash), ..self }
    }
}

struct Rng(StdRng);

impl Rng {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap_or(&choices[0]).clone()
    }

    /// Some length of time up to one of these.
    fn time(&mut self, longest: &[Duration]) -> Duration {
        self.pick(longest).mul_f64(self.0.random())
    }

    fn act(&mut self) -> Act {
        let kind =
            self.pick(&[Kind::Machine, Kind::Set, Kind::Deployment, Kind::Node, Kind::Pod, Kind::Budget, Kind::Class]);
        match self.0.random_range(0..100) {
            0..10 => Act::Scale(self.0.random_range(0..=5)),
            10..22 => Act::Roll(self.pick(&CLASSES)),
            22..25 => Act::RollBack,
            25..27 => Act::Pause(self.0.random()),
            27 => Act::DeletePool,
            28 => Act::DeleteClass(self.pick(&CLASSES)),
            29 => Act::DeleteSecret,
            30..34 => Act::Budget(self.pick(&[0, 0, 1])),
            34..36 => Act::Orphan,
            36..39 => Act::Outage(self.time(&[secs(60), secs(600)])),
            39..42 => Act::Crash,
            42..47 => Act::Away(self.pick(&[Side::Control, Side::Target]), self.time(&[secs(20), secs(200)])),
            47..54 => Act::Lag(kind, self.time(&[secs(5), secs(80)])),
            54..59 => Act::SkipEvents(kind, self.0.random_range(1..4)),
            59..61 => Act::ExpireWatches,
            _ => Act::To(self.0.random_range(0..6), self.machine_act()),
        }
    }

    fn policy(&mut self) -> Value {
        let (from, none) = (self.time(&[secs(600)]), Value::Null);
        let windows = policy::windows(self.pick(&[1, 3]), self.pick(&[4, 7]), self.pick(&[0, 2]));
        let freeze = policy::freeze(from, from + secs(1) + self.time(&[secs(400)]));
        let canary = json!({ "machines": self.pick(&[1, 1, 2]), "soak": self.pick(&["0s", "60s", "150s"]) });
        json!({
            "windows": self.pick(&[windows, none.clone()]),
            "freezes": self.pick(&[freeze, none.clone(), none.clone()]),
            "canary": self.pick(&[canary, none.clone()]),
            "maxAge": self.pick(&[json!("400s"), json!("900s"), none.clone(), none.clone()]),
            "maxDisrupted": self.pick(&[json!(0), json!(1), json!(1), json!(2), json!("30%"), none.clone()]),
            "maxRepairs": self.pick(&[json!(2), none.clone(), none.clone()]),
            "doNotDisruptTimeout": self.pick(&[json!("120s"), none]),
        })
    }

    fn broken_class(&mut self) -> Act {
        let faults = [None, Some(Fault::Refused), Some(Fault::Throttled), Some(Fault::Hung)];
        Act::BreakClass(self.pick(&CLASSES), self.pick(&faults))
    }

    /// Something that misleads, and the act that it is dangerous with.
    fn hazard(&mut self) -> Vec<Act> {
        let place = self.0.random_range(0..6);
        let before_deletion = |machine_act| vec![Act::To(place, machine_act), Act::To(place, MachineAct::Delete)];
        let outage = Act::Outage(self.time(&[secs(60), secs(600)]));
        match self.0.random_range(0..12) {
            0 => before_deletion(MachineAct::OtherScheme),
            1 => vec![Act::To(place, MachineAct::DamageNode)],
            2 => before_deletion(MachineAct::DamageNode),
            3 => before_deletion(MachineAct::Deny(self.time(&[secs(300)]))),
            4 => vec![Act::To(place, MachineAct::Copy), Act::DeleteCopies],
            5 => before_deletion(MachineAct::Drain),
            6 => before_deletion(MachineAct::AddPod),
            7 => vec![Act::RestoreEtcd],
            8 => vec![outage, Act::DeleteUnreadyNodes],
            9 => vec![outage, Act::RestoreMachines],
            10 => vec![Act::To(place, MachineAct::StaleTaint)],
            _ => vec![Act::To(place, MachineAct::Delete), Act::AutoscaleDying],
        }
    }

    fn machine_act(&mut self) -> MachineAct {
        use MachineAct::*;
        let silence = Partition(self.time(&[secs(30), secs(150), secs(900)]));
        let (hook, taint) = (Hook(self.0.random_bool(0.7)), NoExecute(self.0.random_bool(0.7)));
        self.pick(&[
            Delete,
            Delete,
            ForceDelete,
            DeleteNode,
            hook,
            Preserve,
            Autoscale,
            Autoscale,
            taint,
            Cordon,
            Decorate,
            Damage,
            Die,
            Die,
            silence,
            silence,
            silence,
            Hang,
            FailUpdate,
        ])
    }
}
