//! The look ahead.

use mcm_api::keys::annotation::{DO_NOT_DISRUPT, REPLACE};

use super::*;

/// Each Machine with the minute at which it begins, if a replacement takes ten.
fn planned(worlds: &[&World]) -> Vec<String> {
    let (now, horizon, each) = (at(worlds[0].now), at(7 * 86_400), secs(600));
    let outlook = |world: &&World| {
        let objects =
            PoolObjects { deployment: world.deployment.clone(), members: world.members().0, ..Default::default() };
        let (pool, done) = (PoolState::new(&objects, &world.settings, now), BTreeSet::new());
        let terms = Terms::of(world.deployment(), &worlds[0].policies);
        let nodes = world.nodes.iter().map(|node| (node.name(), Arc::clone(node))).collect();
        let alone =
            Snapshot::new(&pool, &world.state, &done, Enabled { deployments: true, sets: true, overshoot: true });
        Outlook::of(&Snapshot { terms: terms.as_ref(), nodes: Some(&nodes), ..alone }, horizon, each).unwrap()
    };
    let all = plan(worlds.iter().map(outlook).collect(), &worlds[0].policies, &|_| each, now, horizon);
    let line = |it: &Planned| match it.begins_at {
        Some(time) => format!("{}/{}@{}", it.pool, it.machine.name(), time.duration_since(at(0)).as_mins()),
        None => format!("{} {} {}", it.machine.name(), it.is_stalled(), it.waits_for().unwrap().0),
    };
    all.iter().map(line).collect()
}

fn rolled(policy: Value) -> World {
    let mut world = World::with_deployment(3, rolling(2, 0));
    world.set_policy(json!({ "maxDisrupted": 0 }));
    world.roll("v2");
    world.run();
    world.set_policy(policy);
    world
}

#[test]
fn a_rollout_is_spread_over_windows_budgets_and_a_canary() {
    let short_window = json!([{ "from": "02:00", "until": "02:15" }]);
    for (policy, want) in [
        (json!({}), [0, 0, 10]),
        (json!({ "maxDisrupted": 1 }), [0, 10, 20]),
        (json!({ "maxDisrupted": 1, "windows": short_window }), [120, 130, 24 * 60 + 120]),
        (json!({ "canary": { "soak": "1h" } }), [0, 70, 70]),
    ] {
        let want: Vec<_> = want.iter().enumerate().map(|(index, minute)| format!("pool/m{index}@{minute}")).collect();
        assert_eq!(planned(&[&rolled(policy)]), want);
    }
}

#[test]
fn pools_take_turns_in_one_budget() {
    let (one, mut other) = (rolled(json!({ "maxDisrupted": 1 })), rolled(json!({})));
    other.edit(json!({ "metadata": { "name": "other" } }));
    assert_eq!(planned(&[&one, &other])[..4], ["pool/m0@0", "other/m0@10", "pool/m1@20", "other/m1@30"]);
}

#[test]
fn what_time_will_not_cure_is_a_stall() {
    let nightly = json!([{ "from": "02:00", "until": "03:00" }]);
    for (policy, want) in [
        (json!({ "windows": nightly }), "m0 true DoNotDisrupt"),
        (json!({ "windows": nightly, "doNotDisruptTimeout": "30m" }), "pool/m0@150"),
        (json!({ "doNotDisruptTimeout": "0s", "maxDisrupted": 0 }), "m0 true Budget"),
        (json!({ "doNotDisruptTimeout": "0s", "maxAge": "30d" }), "m0 true DoNotDisrupt"),
        (
            json!({ "doNotDisruptTimeout": "0s", "freezes": [{ "from": at(0), "until": at(9_999_999) }] }),
            "m0 false Freeze",
        ),
    ] {
        let mut world = rolled(policy);
        world.edit_node(0, json!({ "metadata": { "annotations": { DO_NOT_DISRUPT: "true" } } }));
        world.edit_machine(2, json!({ "metadata": { "annotations": { REPLACE: "" } } }));
        let plan = planned(&[&world]);
        assert!(plan[0] == "pool/m2@0" && plan.contains(&want.into()), "{want}: {plan:?}");
    }
}

#[test]
fn a_machine_is_replaced_for_its_age_when_the_plan_said() {
    let mut world = World::with_deployment(1, rolling(1, 0));
    world.set_policy(json!({ "maxAge": "48h", "windows": [{ "days": ["Sun"], "from": "02:00", "until": "03:00" }] }));
    let minute: i64 = planned(&[&world])[0].strip_prefix("pool/m0@").unwrap().parse().unwrap();
    while world.made == 1 {
        world.run();
        world.now = if world.made == 1 { world.requeue.0.unwrap().duration_since(at(0)).as_secs() } else { world.now };
    }
    assert_eq!((world.now, minute), (minute * 60, (3 * 24 + 2) * 60));
}
