//! The limit on Events.

use std::time::Instant;

use serde_json::json;

use crate::world::{World, until};

#[tokio::test]
async fn a_noisy_reason_is_cut_off_and_silences_no_other_object() {
    const BURST: u64 = 10;
    const CHANGES: u64 = 20;
    let world = World::new().await;
    let (controller, began) = (world.start(&[]), Instant::now());
    let of_class = |name: &str| json!({ "spec": { "class": { "name": name } } });
    world.machine("noisy", of_class("absent-0")).await;
    for class in (0..CHANGES).map(|number| format!("absent-{number}")) {
        world.kube.patch("Machine", "noisy", of_class(&class)).await;
        world.says("noisy", &class).await;
    }
    // Events go out in order, so this one comes after all of the others.
    world.machine("quiet", of_class("absent")).await;
    world.event("quiet", "UnusableClass").await;

    let events = world.kube.list("Event").await;
    let sent = events.iter().filter(|event| event["involvedObject"]["name"] == "noisy").count() as u64;
    assert!((BURST..=BURST + began.elapsed().as_secs() / 60).contains(&sent), "{sent} Events were sent");
    let dropped = format!("mcm_events_total{{outcome=\"dropped\"}} {}\n", CHANGES - sent);
    until(&dropped, async || controller.get("/metrics").await.unwrap().1.contains(&dropped)).await;
}
