//! Bugs that random runs and reviews have found, each as a script. A seed stops reaching its bug when any timing changes.

use serde_json::json;

use crate::{
    Crash, Plan, Rule,
    act::{Act, HEALTHY, MachineAct},
    autoscaler::Call,
    cluster::Kind,
    flows::pool,
    in_parallel,
    plan::rolling,
    time::secs,
    wire::Fault,
};

fn assert_sound(plans: impl IntoIterator<Item = Plan>) {
    in_parallel(&Vec::from_iter(plans), |plan| assert_eq!(plan.run().violation, None, "{plan:?}"));
}

#[test]
fn a_rollouts_taint_does_not_outlive_a_crash_and_a_rollback() {
    let plan = Plan { downtime: secs(30), ..pool(2, &[(Act::Roll("v2"), 10), (Act::Roll("v1"), 0)]) };
    assert_sound((0..10).map(|step| plan.clone().crashing(Crash::After(step))));
}

#[test]
fn a_machine_that_becomes_unreadable_does_not_end_the_hold_of_an_outage() {
    assert_sound([pool(
        4,
        &[(Act::Outage(secs(900)), 90), (Act::To(0, MachineAct::Damage), 0), (Act::To(1, MachineAct::Damage), 600)],
    )]);
}

#[test]
fn no_token_is_made_after_its_machines_deletion_has_removed_it() {
    let mut plan = pool(0, &[(Act::Scale(1), 2), (Act::To(0, MachineAct::Delete), 60)]);
    plan.profile.secret_delay = secs(10);
    assert_sound([plan]);
}

#[test]
fn a_hook_that_is_added_during_a_slow_list_of_pods_holds_the_vm() {
    let (lag, hook) = (Act::Lag(Kind::Machine, secs(80)), |is_set| Act::To(0, MachineAct::Hook(is_set)));
    let acts = [(Act::Scale(0), 4), (lag, 0), (hook(true), 120), (hook(false), 0)];
    let mut plan = Plan { web_pods: 0, ..pool(1, &acts) };
    plan.profile.scan_delay = secs(14);
    // The checker would excuse a read of that age.
    let trace = plan.replay().trace;
    let line_of = |text| trace.iter().position(|line| line.to_lowercase().contains(text)).unwrap();
    assert!(line_of("hook(false)") < line_of("delete vm"), "{trace:#?}");
}

#[test]
fn a_healthy_pool_with_the_same_name_label_does_not_end_the_outage_of_another() {
    let cut_off = [0, 1, 2].map(|place| (Act::To(place, MachineAct::Partition(secs(400))), 0));
    let second_pool = Some(json!({ "replicas": 4, "strategy": rolling(1, 0) }));
    assert_sound([true, false].map(|has_name_label| Plan {
        second_pool: second_pool.clone(),
        has_name_label,
        ..pool(3, &cut_off)
    }));
}

#[test]
fn a_batch_of_creates_ends_with_one_that_got_no_answer() {
    let mut plan = pool(5, &[(Act::Roll("v2"), 4), (Act::Scale(1), 60)]);
    plan.pool["strategy"] = rolling(2, 0);
    plan.profile.hangs_a_create = true;
    assert_sound([plan]);
}

#[test]
fn a_healthy_pool_converges_beside_a_broken_class_and_the_checker_would_tell_if_not() {
    let beside = |class, fault| {
        let acts = [(Act::BreakClass(class, Some(fault)), 0), (Act::Scale(20), 60), (Act::ScaleHealthy(3), 270)];
        Plan { has_healthy_pool: true, web_pods: 0, ..pool(0, &acts) }
    };
    assert_sound([Fault::Throttled, Fault::Hung].map(|fault| beside("v1", fault)));
    assert_eq!(beside(HEALTHY, Fault::Refused).run().violation.map(|it| it.rule), Some(Rule::Isolation));
}

#[test]
fn a_rollout_under_a_policy_does_not_take_what_an_outage_keeps_from_the_autoscaler() {
    let acts = [
        (Act::Policy(json!({})), 30),
        (Act::Outage(secs(400)), 60),
        (Act::To(0, MachineAct::Autoscale), 30),
        (Act::Roll("v2"), 60),
    ];
    let mut plan = pool(5, &acts);
    plan.pool["strategy"] = rolling(0, 1);
    assert_sound([plan]);
}

#[test]
fn a_policy_that_the_cache_has_not_seen_holds_the_first_step_of_a_rollout() {
    let frozen = json!({ "freezes": crate::policy::freeze(secs(0), secs(9000)) });
    let acts = [(Act::Lag(Kind::Policy, secs(80)), 0), (Act::Policy(frozen), 30), (Act::Roll("v2"), 60)];
    assert_sound([crate::plan::in_place(0), rolling(0, 1)].map(|strategy| {
        let mut plan = pool(2, &acts);
        plan.pool["strategy"] = strategy;
        plan
    }));
}

#[test]
fn a_machine_that_the_cache_has_not_seen_is_not_given_up_for_the_autoscaler() {
    let acts = [
        (Act::Lag(Kind::Machine, secs(150)), 0),
        (Act::Autoscaler(Call::Increase(1)), 120),
        (Act::Autoscaler(Call::Decrease(-1)), 30),
    ];
    assert_sound([pool(1, &acts)]);
}
