//! What a policy costs while nothing may happen.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mcm_api::Phase;
use serde_json::json;
use tokio::time::sleep;

use super::{Bench, TRAIL, report};
use crate::trial::rest::POLICIES;
use crate::trial::{machine_spec, usage};

const REST: Duration = Duration::from_mins(1);

pub(super) async fn at_rest(mut bench: Bench, machines: usize) -> Result<()> {
    bench.rig.create_named_pool("pool", machines, "10%", machine_spec("a")).await?;
    bench.await_phase(Phase::Running, machines).await?;
    measure(&mut bench, "no policy").await?;

    let in_hours = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    let windows = [json!({ "from": in_hours(6), "until": in_hours(7), "timeZone": "Europe/London" })];
    let spec = json!({ "selector": {}, "maxAge": "720h", "maxDisrupted": "10%", "windows": windows, "canary": {} });
    bench.rig.rest.create(POLICIES, "policy", json!({ "spec": spec })).await?;
    measure(&mut bench, "under a policy").await?;

    bench.rig.rest.patch(POLICIES, "policy", json!({ "spec": { "maxAge": "1s" } })).await?;
    measure(&mut bench, "all wait for a window").await
}

/// Each starts with a new process, so that none has the memory of the one before.
async fn measure(bench: &mut Bench, what: &str) -> Result<()> {
    bench.restart(async |_| Ok(())).await?;
    sleep(TRAIL).await;
    let before = bench.used()?;
    sleep(REST).await;
    bench.report_since(&before, &format!("{what}, in a minute"), 1)?;
    report(&format!("{what}: memory, MiB"), usage::memory(&bench.controller)?);
    Ok(())
}
