//! Carries out a plan.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use mcm_api::keys::annotation::{MAX_SIZE, MIN_SIZE};
use mcm_controller::Environment;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Hazard, Plan, Rule, Sabotage, Violation,
    act::{HEALTHY, POOLS},
    autoscaler, check,
    cluster::Kind,
    flags,
    plan::rolling,
    policy::POLICY,
    time::{self, secs},
    wire::{Side, Wire},
    world::{self, Shared, World},
};

/// How often the checker looks at the statuses, and at whether all is done.
const TICK: Duration = secs(15);
/// How long a fleet at rest must go without a write.
const SILENCE: Duration = secs(150);
const PATIENCE: Duration = secs(2 * 3600);

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The first rule that was broken.
    pub violation: Option<Violation>,
    /// How many writes and provider calls were made from the first act on, up to the last write.
    pub steps: usize,
    /// How often the controller was killed.
    pub crashes: u64,
    /// What happened, a line each. Empty unless it was asked for.
    pub trace: Vec<String>,
}

impl Plan {
    /// Runs it. The same plan always gives the same outcome.
    pub fn run(&self) -> Outcome {
        self.execute(false)
    }

    /// Runs it, and keeps a trace.
    pub fn replay(&self) -> Outcome {
        self.execute(true)
    }

    fn execute(&self, is_traced: bool) -> Outcome {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing of the system");
        let _entered = runtime.enter();
        let world = Arc::new(Mutex::new(self.world(is_traced)));
        let run = async {
            tokio::select! {
                biased;
                () = self.direct(&world) => {}
                () = world::run(&world) => {}
                () = supervise(&world, self) => {}
            }
        };
        let has_panicked = catch_unwind(AssertUnwindSafe(|| runtime.block_on(run))).is_err();
        let world = &mut *world.lock();
        if has_panicked {
            world.judge(Err(Violation { rule: Rule::Isolation, what: "something panicked".into() }));
        }
        Outcome {
            violation: world.history.violation.take(),
            steps: world.history.steps_at_last_write,
            crashes: world.conditions.process,
            trace: world.trace.take().unwrap_or_default(),
        }
    }

    fn world(&self, is_traced: bool) -> World {
        let mut world = World::new(self.seed);
        world.trace = is_traced.then(Vec::new);
        world.note("plan", format_args!("{} with {} pods; {:?}", self.pool, self.web_pods, self.profile));
        (world.web_pods, world.sabotage, world.cluster.prunes) = (self.web_pods, self.sabotage, self.prunes);
        world.unguarded = self.unguarded;
        world.provide_classes();

        let cluster = &mut world.cluster;
        let budget = json!({ "selector": { "matchLabels": { "app": "web" } }, "maxUnavailable": 1 });
        cluster.create(Kind::Budget, "web", json!({ "spec": budget }));
        cluster.create(Kind::Claim, "data", json!({ "spec": { "volumeName": "data" } }));
        cluster.create(Kind::Volume, "data", json!({ "spec": { "csi": { "driver": "sim", "volumeHandle": "data" } } }));

        let healthy = self.has_healthy_pool.then(|| json!({ "replicas": 1, "strategy": rolling(1, 0) }));
        for (name, own) in POOLS.into_iter().zip([Some(&self.pool), self.second_pool.as_ref(), healthy.as_ref()]) {
            let Some(own) = own else { continue };
            let class = json!({ "kind": "MachineClass", "name": if name == HEALTHY { HEALTHY } else { "v1" } });
            let mut template = json!({ "metadata": { "labels": { "app": name } }, "spec": { "class": class } });
            if self.has_name_label {
                // All have the same, which must not make them one pool.
                template["metadata"]["labels"]["name"] = json!("pool");
            }
            let mut spec = json!({ "selector": { "matchLabels": { "app": name } }, "template": template });
            json_patch::merge(&mut spec, own);
            let mut deployment = json!({ "spec": spec });
            if self.has_autoscaler() {
                deployment["metadata"]["annotations"] = json!({ MIN_SIZE: "0", MAX_SIZE: "8" });
            }
            cluster.create(Kind::Deployment, name, deployment);
        }
        world
    }

    /// Ends at the first violation, or when all is at rest.
    async fn direct(&self, world: &Shared) {
        let script = async {
            come_to_rest(world, Duration::ZERO).await?;
            {
                let conditions = &mut world.lock().conditions;
                (conditions.profile, conditions.crash, conditions.steps) = (self.profile.clone(), self.crash, 0);
            }
            for (act, pause) in &self.acts {
                world.lock().perform(act);
                pass(world, *pause).await?;
            }
            world.lock().relent();
            replace_what_is_due(world).await?;
            come_to_rest(world, SILENCE).await
        };
        script.await;
    }
}

/// Lets time pass, unless a rule is broken.
async fn pass(world: &Shared, time: Duration) -> Option<()> {
    let end = Instant::now() + time;
    while Instant::now() < end {
        sleep(TICK.min(end - Instant::now())).await;
        let world = &mut *world.lock();
        check::audit(world);
        check::healthy_pool(world);
        if world.history.violation.is_some() {
            return None;
        }
    }
    Some(())
}

/// A pool with a `maxAge` never comes to rest. So that is taken off, once all that were too old have gone.
async fn replace_what_is_due(world: &Shared) -> Option<()> {
    let began = world.lock().now();
    while let Some(name) = { check::too_old_at(&world.lock(), began) } {
        world.lock().provide_classes();
        pass(world, TICK).await?;
        let world = &mut *world.lock();
        if world.now() > began + PATIENCE {
            world.judge(Err(Violation { rule: Rule::Replacement, what: format!("{name} is too old, and stays") }));
        }
    }
    let world = &mut *world.lock();
    if world.cluster.get(Kind::Policy, POLICY).is_some() {
        world.edit_policy(&json!({ "maxAge": null }));
    }
    Some(())
}

async fn come_to_rest(world: &Shared, silence: Duration) -> Option<()> {
    let began = world.lock().now();
    loop {
        world.lock().provide_classes();
        pass(world, TICK).await?;
        let world = &mut *world.lock();
        let is_writing = world.now() < world.history.last_write_at.max(began) + silence;
        let what = if is_writing { Some("writes do not cease".into()) } else { check::unrest(world) };
        match what {
            None => return Some(()),
            Some(what) if world.now() > began + PATIENCE => {
                world.judge(Err(Violation { rule: Rule::Convergence, what }))
            }
            Some(_) => {}
        }
    }
}

/// Starts the controller, and again whenever it is killed.
async fn supervise(world: &Shared, plan: &Plan) {
    let (started, seed) = (Instant::now(), plan.seed);
    let crashed = Arc::clone(&world.lock().conditions.crashed);
    let (flags, wrong_flag) =
        (flags::flags(), plan.sabotage.and_then(Sabotage::flag).or(plan.unguarded.and_then(Hazard::flag)));
    let flags: Vec<_> = flags.iter().map(String::as_str).chain(wrong_flag).collect();
    for process in 0.. {
        let environment = |seed| {
            let wire = Wire::new(world);
            let (control, target) = (wire.client(Side::Control), wire.client(Side::Target));
            let clock = Arc::new(move || time::time_of_day(started.elapsed()));
            Environment::new(control, target, Arc::new(wire), clock, seed)
        };
        let seed = seed.rotate_left(16) ^ process;
        // It has caches of its own, and dies with the controller.
        let node_groups = async {
            let (groups, caches) = environment(!seed).node_groups(&flags).unwrap_or_else(|error| panic!("{error}"));
            futures::join!(caches, autoscaler::run(world, groups));
        };
        tokio::select! {
            biased;
            () = crashed.notified() => {}
            Err(error) = environment(seed).run(&flags) => panic!("{error}"),
            () = node_groups, if plan.has_autoscaler() => {}
        }
        let pause = plan.downtime + world.lock().up_to(secs(15));
        world.lock().excuse_for(plan.downtime);
        sleep(pause).await;
    }
}
