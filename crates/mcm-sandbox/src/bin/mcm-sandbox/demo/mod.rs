//! The demo: a script that acts as a user would, beside a narrator that reports what the cluster and the cloud show.

mod canary;
mod machine;
mod narrator;
mod pool;
mod scene;
mod stage;

use std::time::Instant;

use anyhow::Result;

use self::scene::Scene;
use self::stage::Stage;
use crate::sandbox::Sandbox;

pub async fn perform(sandbox: &Sandbox) -> Result<()> {
    let start = Instant::now();
    let (scene, changes) = Scene::watch(&sandbox.plane.client()?);
    let stage = Stage { sandbox, scene: &scene };
    let script = async {
        let vm = machine::join(&stage).await?;
        machine::go_silent_and_come_back(&stage, &vm).await?;
        machine::delete_under_a_budget(&stage, &vm).await?;
        pool::roll(&stage).await?;
        canary::fail(&stage).await
    };
    tokio::select! {
        outcome = script => outcome?,
        never = narrator::narrate(&scene, changes, &sandbox.cloud) => match never? {},
    }
    println!("\nAll of that happened, in {} s. `make sandbox` lets you try it yourself.", start.elapsed().as_secs());
    Ok(())
}
