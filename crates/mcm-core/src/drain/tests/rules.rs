//! Drains under a policy's rules.

use super::*;
use crate::fixtures::drain_rules;

fn of_app(app: &str, priority: i32) -> Arc<Pod> {
    pod(app, json!({ "metadata": { "labels": { "app": app } }, "spec": { "priority": priority } }))
}

fn ruled(apps: &[(&str, Value)]) -> Rules {
    let rule = |(app, rule): &(&str, Value)| with(rule, json!({ "pods": { "matchLabels": { "app": app } } }));
    drain_rules(json!({ "rules": apps.iter().map(rule).collect::<Value>() }))
}

#[test]
fn pods_go_in_their_order_and_critical_ones_last() {
    let mut rig = Rig::new([of_app("dns", 2_000_000_000), of_app("early", 0), of_app("storage", 0), of_app("web", 0)]);
    let order = |order| json!({ "order": order });
    rig.rules = ruled(&[("dns", order(-9)), ("early", order(-1)), ("storage", order(100))]);
    for name in ["early", "web", "storage", "dns"] {
        assert_eq!(rig.step(0), format!("Evict {name}"));
        rig.answer(0, |_| Answer::Accepted);
        assert_eq!(rig.step(0), "");
        rig.remove(name);
    }
    assert_eq!(rig.step(0), "Done");
}

#[test]
fn a_later_pod_waits_until_the_volumes_of_earlier_ones_are_detached() {
    storage_waits_for_a_volume(ruled(&[("storage", json!({ "order": 1 }))]));
    storage_waits_for_a_volume(ruled(&[("flawed", json!({ "behavior": "?" })), ("web", json!({ "order": -1 }))]));
}

fn storage_waits_for_a_volume(rules: Rules) {
    let mut rig = Rig::new([pod("web", claiming("data", 0)), of_app("storage", 0)]);
    (rig.rules, rig.workload.attachments) = (rules, vec![attachment("data", "n")]);
    assert_eq!(rig.step(0), "FindVolumes web");
    rig.answer(0, found);
    assert_eq!(rig.step(0), "Evict web");
    rig.remove("web");
    assert_eq!(rig.step(1), "VolumeNotDetached web, DrainOrder storage");
    rig.workload.attachments.clear();
    assert_eq!(rig.step(2), "Evict storage");
}

#[test]
fn a_pod_that_may_finish_holds_later_ones_until_it_has_or_the_deadline_passes() {
    for finishes in [true, false] {
        let mut rig = Rig::new([of_app("job", 0), of_app("logger", 0), of_app("storage", 0)]);
        let (wait, skip) = (json!({ "behavior": "WaitCompleted" }), json!({ "behavior": "Skip" }));
        rig.rules = ruled(&[("job", wait), ("logger", skip), ("storage", json!({ "order": 1 }))]);
        assert_eq!(rig.step(0), "PodNotCompleted job, DrainOrder storage");
        if finishes {
            Arc::make_mut(&mut rig.workload.pods[0]).is_finished = true;
        } else {
            rig.overridden = Some(Override::Deadline);
        }
        assert_eq!(rig.step(1), if finishes { "Evict storage" } else { "Delete job, Delete storage" });
    }
}

#[test]
fn a_pod_that_waits_with_a_volume_does_not_hold_up_others_that_have_one() {
    let waiting = with(&claiming("results", 0), json!({ "metadata": { "labels": { "app": "job" } } }));
    for rule in [json!({ "behavior": "WaitCompleted" }), json!({ "order": 1 })] {
        let mut rig = Rig::new([pod("db", claiming("db", 0)), pod("job", waiting.clone())]);
        rig.rules = ruled(&[("job", rule)]);
        rig.workload.attachments = vec![attachment("db", "n"), attachment("results", "n")];
        assert_eq!(rig.step(0), "FindVolumes db, FindVolumes job");
        rig.answer(0, found);
        assert_eq!(rig.step(0), "Evict db");
    }
}
