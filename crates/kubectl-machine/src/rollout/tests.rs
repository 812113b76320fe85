use mcm_api::{Metadata, Phase, RollbackTo};
use serde_json::json;

use super::*;
use crate::fixtures::{at, machine, merged, narrow, pool, rolled_out, shown, troubled_fleet, wide, with_canary};

#[test]
fn a_rollout_is_complete_only_when_its_machines_are() {
    let stall = |fleet: &mut Fleet| {
        let condition = json!({ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" });
        fleet.deployments[0].status.conditions = vec![merged(condition, json!({}))];
        fleet.machines.pop();
    };
    let preserve = |fleet: &mut Fleet| {
        let kept = json!({ "status": { "currentStatus": { "preserveExpiryTime": at(60) } } });
        fleet.machines[0] = machine("a", Some("pool-new"), "Failed", kept);
    };
    type Change = fn(&mut Fleet);
    let cases: [(Change, State); 10] = [
        (|_| {}, State::Complete),
        (|fleet| fleet.machines[0].status.current_status.phase = Phase::Available, State::Complete),
        (preserve, State::Complete),
        (|fleet| fleet.machines[0].status.current_status.phase = Phase::InPlaceUpdating, State::Rolling),
        (|fleet| fleet.machines.push(machine("old", Some("pool-old"), "Terminating", json!({}))), State::Rolling),
        (|fleet| fleet.deployments[0].spec.template.spec.class.name = "huge".into(), State::Rolling),
        (|fleet| fleet.deployments[0].metadata.generation = Some(2), State::Unobserved),
        (|fleet| fleet.deployments[0].spec.rollback_to = Some(RollbackTo::default()), State::Unobserved),
        (stall, State::Stalled),
        (|fleet| fleet.deployments[0].spec.selector.match_labels.clear(), State::Invalid),
    ];
    for (index, (change, want)) in cases.into_iter().enumerate() {
        let mut fleet = rolled_out();
        change(&mut fleet);
        assert_eq!(Progress::of(&fleet, &pool(), at(0)).unwrap().state, want, "case {index}");
    }
}

#[test]
fn progress_is_a_bar_on_a_terminal_and_a_line_elsewhere() {
    let pages = [troubled_fleet(), rolled_out()].map(|fleet| {
        let progress = Progress::of(&fleet, &pool(), at(0)).unwrap();
        shown(&Bars(std::slice::from_ref(&progress)), narrow()) + &shown(&progress, wide())
    });
    insta::assert_snapshot!(pages.join("\n"));
}

#[test]
fn history_lists_the_revisions_and_shows_one() {
    let mut fleet = troubled_fleet();
    fleet.sets[1].set_annotation("kubernetes.io/change-cause", Some("more memory"));
    let history = History::of(&fleet, &pool()).unwrap();
    insta::assert_snapshot!(shown(&history, narrow()) + &shown(history.revision(2).unwrap(), narrow()));
}

#[test]
fn an_edit_writes_only_what_would_take_effect() {
    let back_to = |revision| Ok(Some(json!({ "spec": { "rollbackTo": { "revision": revision } } })));
    for (edit, is_paused, want) in [
        (Edit::Undo(0), false, back_to(2)),
        (Edit::Undo(1), false, back_to(1)),
        (Edit::Undo(3), false, Ok(None)),
        (Edit::Undo(9), false, Err("MachineDeployment pool has no revision 9; it has 1, 2, 3")),
        (Edit::Undo(0), true, Err("MachineDeployment pool is paused; resume it first")),
        (Edit::Restart(at(0)), true, Err("MachineDeployment pool is paused; resume it first")),
        (Edit::Pause, true, Ok(None)),
        (Edit::Resume, false, Ok(None)),
    ] {
        let mut fleet = troubled_fleet();
        fleet.deployments[0].spec.paused = is_paused;
        let patch = edit.plan(&fleet, &pool()).map(|plan| plan.patch).map_err(|error| error.to_string());
        assert_eq!(patch, want.map_err(String::from), "{edit:?}");
    }
}

#[test]
fn a_canary_is_promoted_until_it_fails_and_retried_after() {
    for (state, edit, want) in [
        (json!({ "state": "Starting" }), Edit::Promote, Ok(Some("Passed"))),
        (json!({ "state": "Soaking", "since": at(0) }), Edit::Promote, Ok(Some("Passed"))),
        (json!({ "state": "Passed" }), Edit::Promote, Ok(None)),
        (json!({ "state": "Failed", "evidence": "" }), Edit::Promote, Err("retry")),
        (json!({ "state": "Failed", "evidence": "" }), Edit::Retry, Ok(Some("Starting"))),
        (json!({ "state": "Soaking", "since": at(0) }), Edit::Retry, Ok(None)),
        (json!({ "state": "Starting", "revision": 1 }), Edit::Promote, Err("has no canary")),
    ] {
        match (edit.plan(&with_canary(state.clone()), &pool()), want) {
            (Ok(plan), Ok(want)) => {
                let got = plan.patch.map(|patch| patch.to_string());
                assert_eq!(got.map(|patch| patch.contains(want.unwrap())), want.map(|_| true), "{state}");
            }
            (got, want) => assert!(got.unwrap_err().to_string().contains(want.unwrap_err()), "{state}"),
        }
    }
}

#[test]
fn a_rollout_that_waits_is_followed_and_one_whose_canary_failed_is_not() {
    let mut waiting = with_canary(json!({ "state": "Starting" }));
    let message = "The rollout waits for a window of MachinePolicy nights.";
    let condition = json!({ "type": "Progressing", "status": "True", "message": message });
    waiting.deployments[0].status.conditions = vec![merged(condition, json!({}))];
    let failed = with_canary(json!({ "state": "Failed", "evidence": "Machine x never joined." }));
    for (fleet, words, goes_on) in [(waiting, message, true), (failed, "Machine x never joined.", false)] {
        let progress = Progress::of(&fleet, &pool(), at(0)).unwrap();
        assert!(shown(&progress, wide()).contains(words));
        assert_eq!(progress.ensure_not_failed().is_ok(), goes_on);
    }
}
