mod rules;

use std::sync::Arc;

use mcm_api::Metadata;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{at, attachment, budget, condition, machine, node, pod, secs, stopping, with},
    kit::{Observed, ParseErrors},
    settings::Settings,
    view::{Name, Node, Pdb, Pod},
};

/// A drain that stores its record and notes its requests, as the controller would.
struct Rig {
    node: Node,
    workload: Workload,
    errors: ParseErrors,
    rules: Rules,
    record: Record,
    attempts: Attempts,
    overridden: Option<Override>,
    settings: Settings,
    in_flight: Vec<Request>,
}

impl Rig {
    fn new(pods: impl IntoIterator<Item = Arc<Pod>>) -> Self {
        Self {
            node: node(),
            workload: Workload { pods: pods.into_iter().collect(), ..Workload::default() },
            errors: ParseErrors::default(),
            rules: Rules::default(),
            record: Record::of(&machine()),
            attempts: Attempts::default(),
            overridden: None,
            settings: Settings::default(),
            in_flight: Vec::new(),
        }
    }

    fn progress(&mut self, now: i64) -> Progress {
        self.attempts.successors.observe(&self.workload.pods);
        let Self { node, workload, record, attempts, overridden, settings, .. } = &*self;
        let drain = Drain {
            node_name: "n",
            node: Some(node),
            workload,
            record,
            attempts,
            overridden: *overridden,
            settings,
            now: at(now),
        };
        match drain.next_under(&self.rules, &self.errors) {
            Progress::Record(record) => {
                self.record = Record::of(&record.stored_in(&machine()));
                self.progress(now)
            }
            progress => progress,
        }
    }

    /// The step in a few words: the requests sent, or the blockers with their pods.
    fn step(&mut self, now: i64) -> String {
        let names = |pods: &[Name]| pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>().join("+");
        let words: Vec<_> = match self.progress(now) {
            Progress::Send(requests) => {
                requests.iter().for_each(|request| self.attempts.begin(request));
                self.in_flight.extend(requests.clone());
                requests.iter().map(|request| format!("{:?} {}", request.verb, request.pod.name())).collect()
            }
            Progress::Wait(blockers, _) => {
                blockers.iter().map(|b| format!("{} {}", b.cause.reason(), names(&b.pods))).collect()
            }
            other => vec![format!("{other:?}")],
        };
        words.join(", ")
    }

    fn answer(&mut self, now: i64, answer: impl Fn(&Pod) -> Answer) {
        for request in self.in_flight.drain(..) {
            self.attempts.finish(&request, answer(&request.pod), at(now), |_| secs(2));
        }
    }

    fn remove(&mut self, name: &str) {
        self.workload.pods.retain(|pod| pod.name() != name);
    }

    /// Each pod has a claim and a volume of its own name, attached here.
    fn with_volumes(pods: &[(&str, i32)]) -> Self {
        let mut rig = Self::new(pods.iter().map(|(name, priority)| pod(name, claiming(name, *priority))));
        rig.workload.attachments = pods.iter().map(|(name, _)| attachment(name, "n")).collect();
        assert!(rig.step(0).starts_with("FindVolumes"));
        rig.answer(0, found);
        rig
    }
}

fn claiming(claim: &str, priority: i32) -> Value {
    json!({ "spec": { "priority": priority, "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": claim } }] } })
}

fn found(pod: &Pod) -> Answer {
    let volume = |claim: &String| Volume {
        name: claim.clone(),
        claim: claim.clone(),
        id: Some(claim.clone()),
        had_attachment: false,
    };
    Answer::Volumes(pod.claims.iter().map(volume).collect())
}

fn budget_refusal(_: &Pod) -> Answer {
    Answer::Refused(Refusal::Budget(Cause::RequestFailed("budget".into())), None)
}

fn of_daemon_set(mut patch: Value) -> Value {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true });
    patch["metadata"] = json!({ "ownerReferences": [owner] });
    patch
}

fn web_budget(healthy: i32, version: &str) -> Arc<Pdb> {
    let counts = [3, 2, healthy, (healthy - 2).max(0)];
    budget("web", json!({ "maxUnavailable": 1 }), counts, json!({ "metadata": { "resourceVersion": version } }))
}

#[test]
fn pods_of_the_node_itself_stay() {
    let mirror = json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } });
    let mut rig = Rig::new([pod("agent", of_daemon_set(json!({}))), pod("static", mirror), pod("web", json!({}))]);
    assert_eq!(rig.step(0), "Evict web");
    rig.remove("web");
    assert_eq!(rig.step(1), "Done");
}

#[test]
fn an_accepted_eviction_is_not_repeated_for_the_change_that_it_caused() {
    let mut rig = Rig::new([pod("a", json!({}))]);
    rig.step(0);
    rig.answer(0, |_| Answer::Accepted);
    rig.workload.pods = vec![pod("a", json!({ "metadata": { "resourceVersion": "9" } }))];
    assert_eq!(rig.step(1), "");
}

#[test]
fn a_held_pod_is_retried_when_its_budget_opens_and_else_only_slowly() {
    let mut rig = Rig::new([pod("a", json!({}))]);
    rig.workload.budgets = vec![web_budget(2, "1")];
    assert_eq!(rig.step(0), "Evict a");
    rig.answer(0, budget_refusal);
    rig.workload.budgets = vec![web_budget(1, "2")];
    assert_eq!(rig.step(299), "BudgetUsedUp a");
    assert_eq!(rig.step(300), "Evict a");
    rig.answer(300, budget_refusal);
    rig.workload.budgets = vec![web_budget(3, "3")];
    assert_eq!(rig.step(300), "Evict a");
}

#[test]
fn throttling_is_waited_out_whatever_changes() {
    let mut rig = Rig::new([pod("a", json!({}))]);
    rig.step(0);
    rig.answer(0, |_| Answer::Refused(Refusal::Throttled, None));
    rig.workload.budgets = vec![web_budget(3, "2")];
    assert_eq!([rig.step(1), rig.step(2)], ["RequestFailed a", "Evict a"]);
}

#[test]
fn a_terminating_namespace_allows_a_plain_delete_only_without_a_budget() {
    let mut rig = Rig::new([pod("free", json!({ "metadata": { "labels": null } })), pod("held", json!({}))]);
    rig.workload.budgets = vec![web_budget(2, "1")];
    rig.step(0);
    rig.answer(0, |_| Answer::Refused(Refusal::NamespaceTerminating, None));
    assert_eq!(rig.step(0), "Delete free");
}

#[test]
fn critical_pods_go_last_unless_the_others_are_blocked() {
    let pods = [pod("dns", json!({ "spec": { "priority": 2_000_000_000 } })), pod("web", json!({}))];
    let mut rig = Rig::new(pods.clone());
    assert_eq!([rig.step(0), rig.step(0)], ["Evict web", ""]);
    rig.workload.pods[1] = pod("web", stopping(0));
    assert_eq!([rig.step(4), rig.step(5), rig.step(40)], ["", "PodStopping web", "Evict dns"]);

    let mut rig = Rig::new(pods);
    rig.step(0);
    rig.answer(0, budget_refusal);
    assert_eq!(rig.step(0), "Evict dns");
}

#[test]
fn a_pod_that_does_not_go_is_blamed_on_its_kubelet_or_its_finalizer() {
    let released = json!({ "deletionTimestamp": at(0), "deletionGracePeriodSeconds": 0, "finalizers": ["a/b"] });
    let mut rig = Rig::new([pod("a", stopping(0)), pod("b", json!({ "metadata": released }))]);
    assert_eq!(rig.step(40), "PodFinalizer b, PodStuckTerminating a");
}

#[test]
fn an_override_deletes_gracefully_and_waits_its_time_from_then() {
    for (why, patience) in [(Override::Deadline, 60), (Override::Force, 10)] {
        let mut rig = Rig::new([pod("a", json!({}))]);
        assert_eq!(rig.step(0), "Evict a");
        rig.overridden = Some(why);
        assert_eq!(rig.step(100), "Delete a");
        rig.attempts = Attempts::default();
        rig.workload.pods = vec![pod("a", stopping(100))];
        assert_ne!(rig.step(99 + patience), "Done");
        assert_eq!(rig.step(100 + patience), "Done");
        rig.overridden = None;
        assert_ne!(rig.step(100 + patience), "Done");
    }
}

#[test]
fn pods_with_volumes_leave_by_priority_each_after_the_last_has_moved() {
    let mut rig = Rig::with_volumes(&[("low", 1), ("high", 2)]);
    assert_eq!([rig.step(0), rig.step(0)], ["Evict high", ""]);
    rig.remove("high");
    assert_eq!(rig.step(1), "VolumeNotDetached high");
    rig.workload.attachments.pop();
    assert_eq!(rig.step(2), "VolumeNotReattached high");
    rig.workload.attachments.push(attachment("high", "other"));
    assert_eq!(rig.step(3), "Evict low");
}

#[test]
fn the_concurrency_flag_sets_how_many_leave_at_once_and_a_held_pod_takes_no_slot() {
    let mut rig = Rig::with_volumes(&[("a", 3), ("b", 2), ("c", 1)]);
    rig.settings.volume_eviction_concurrency = 2;
    assert_eq!(rig.step(0), "Evict a, Evict b");
    rig.answer(0, |pod| if pod.name() == "a" { budget_refusal(pod) } else { Answer::Accepted });
    assert_eq!(rig.step(0), "Evict c");
}

#[test]
fn the_detach_timeout_survives_a_restart_and_only_force_cuts_it_short() {
    for (overridden, done_at) in [(None, 130), (Some(Override::Deadline), 130), (Some(Override::Force), 11)] {
        let mut rig = Rig::with_volumes(&[("db", 0)]);
        rig.step(0);
        rig.remove("db");
        rig.workload.attachments.clear();
        rig.node = with(&node(), json!({ "status": { "volumesAttached": [{ "name": "kubernetes.io/csi/disk^db" }] } }));
        assert_eq!(rig.step(10), "VolumeNotDetached db");
        (rig.attempts, rig.overridden) = (Attempts::default(), overridden);
        assert_eq!((11..200).find(|now| rig.step(*now) == "Done"), Some(done_at), "{overridden:?}");
    }
}

#[test]
fn volumes_that_stay_or_never_attached_add_no_wait() {
    let agent = pod("agent", of_daemon_set(claiming("shared", 0)));
    let mut rig = Rig::new([agent, pod("a", claiming("shared", 0)), pod("b", claiming("nfs", 0))]);
    rig.workload.attachments = vec![attachment("shared", "n")];
    rig.node =
        with(&node(), json!({ "status": { "volumesAttached": [{ "name": "kubernetes.io/csi/disk^not-nfs" }] } }));
    rig.step(0);
    rig.answer(0, found);
    assert_eq!(rig.step(0), "Evict a, Evict b");
    assert_eq!(rig.record.departures, []);
    rig.answer(0, |_| Answer::Accepted);
    rig.workload.pods.truncate(1);
    rig.node = node();
    assert_eq!(rig.step(1), "FindVolumes agent");
    rig.answer(1, found);
    assert_eq!(rig.step(1), "Done");
}

#[test]
fn a_disk_whose_pod_left_before_the_drain_is_awaited_until_the_detach_timeout() {
    let listed = json!({ "status": { "volumesAttached": [{ "name": "kubernetes.io/csi/disk^data" }] } });
    for (attachments, node) in [(vec![attachment("data", "n")], node()), (vec![], with(&node(), listed))] {
        for (overridden, done_at) in [(None, 130), (Some(Override::Deadline), 130), (Some(Override::Force), 10)] {
            let mut rig = Rig { node: node.clone(), overridden, ..Rig::new([]) };
            rig.workload.attachments = attachments.clone();
            let is_done = |now: &i64| {
                rig.attempts = Attempts::default();
                rig.step(*now) == "Done"
            };
            assert_eq!((10..200).find(is_done), Some(done_at), "{overridden:?}");
        }
    }
    let mut rig = Rig::new([]);
    rig.workload.attachments = vec![attachment("data", "n")];
    assert_eq!(rig.step(0), "VolumeNotDetached ");
    rig.workload.attachments.clear();
    assert_eq!(rig.step(1), "Done");
}

#[test]
fn a_disk_that_no_successor_will_use_is_awaited_off_the_node_only() {
    let ephemeral = json!({ "spec": { "volumes": [{ "name": "v", "ephemeral": {} }] } });
    let mut finished = claiming("db-v", 0);
    finished["status"] = json!({ "phase": "Succeeded" });
    for (patch, then) in [(ephemeral, "Done"), (finished, "Done"), (claiming("db-v", 0), "VolumeNotReattached db")] {
        let mut rig = Rig::new([pod("db", patch)]);
        rig.workload.attachments = vec![attachment("db-v", "n")];
        rig.step(0);
        rig.answer(0, found);
        assert_eq!(rig.step(0), "Evict db");
        rig.remove("db");
        assert_eq!(rig.step(1), "VolumeNotDetached db");
        rig.workload.attachments.clear();
        assert_eq!(rig.step(2), then);
    }
}

#[test]
fn a_pod_that_has_just_stopped_is_left_to_its_kubelet_for_a_while() {
    let mut stopped = stopping(0);
    stopped["status"] = json!({ "phase": "Succeeded" });
    let mut rig = Rig::new([pod("a", stopped.clone())]);
    assert_eq!([rig.step(1) == "Done", rig.step(100) == "Done"], [false, true]);
    stopped["metadata"]["deletionGracePeriodSeconds"] = json!(0);
    assert_eq!(Rig::new([pod("a", stopped)]).step(1), "Done");
}

#[test]
fn pods_get_their_time_to_stop_however_late_they_are_asked() {
    let mut rig = Rig { overridden: Some(Override::Deadline), ..Rig::new([pod("a", json!({}))]) };
    rig.record.overridden_at = Some(at(0));
    assert_eq!(rig.step(5000), "Delete a");
    rig.answer(5000, |_| Answer::Accepted);
    rig.workload.pods = vec![pod("a", stopping(5000))];
    assert_ne!(rig.step(5059), "Done");
    rig.workload.pods.push(pod("late", json!({})));
    assert_eq!([rig.step(5060), rig.step(5060)], ["Delete late", ""]);
    rig.answer(5060, |_| Answer::Refused(Refusal::Throttled, None));
    assert_eq!(rig.step(5060), "Done");
}

#[test]
fn a_pod_that_has_stopped_or_cannot_stop_is_not_waited_for() {
    // The API server deletes a finished pod with no grace period.
    let metadata = json!({ "deletionTimestamp": at(0), "deletionGracePeriodSeconds": 0, "finalizers": ["job"] });
    let finished = json!({ "metadata": metadata, "status": { "phase": "Failed" } });
    let ill = |kind, status| json!({ "status": { "conditions": [condition(kind, status, 0)] } });
    for (patch, node_patch, done_at) in [
        (finished, json!({}), Some(0)),
        (stopping(0), json!({}), None),
        (stopping(0), ill("MemoryPressure", "True"), None),
        (stopping(0), ill("ReadonlyFilesystem", "True"), Some(40)),
        (stopping(0), ill("Ready", "Unknown"), Some(40)),
    ] {
        let mut rig = Rig { node: with(&node(), node_patch.clone()), ..Rig::new([pod("a", patch)]) };
        assert_eq!((0..200).find(|now| rig.step(*now) == "Done"), done_at, "{node_patch}");
    }
}

#[test]
fn a_pod_that_keeps_landing_here_is_left_unless_a_budget_guards_it() {
    for (budgets, evictions) in [(vec![], 2), (vec![web_budget(3, "1")], 10)] {
        let mut rig = Rig::new([]);
        rig.workload.budgets = budgets;
        let is_evicted = |round: &i64| {
            rig.workload.pods = vec![pod(&format!("web-{round}"), json!({}))];
            let step = rig.step(*round);
            rig.answer(*round, |_| Answer::Accepted);
            step != "Done"
        };
        assert_eq!((0..10).take_while(is_evicted).count(), evictions);
    }
}

#[test]
fn a_pod_that_kept_landing_before_the_cordon_is_evicted_again() {
    let mut rig = Rig::new([]);
    for round in 0..3 {
        rig.workload.pods = vec![pod(&format!("web-{round}"), json!({}))];
        rig.step(round);
        rig.answer(round, |_| Answer::Accepted);
    }
    assert_eq!(rig.step(3), "Done");
    rig.attempts.cordoned();
    assert_eq!(rig.step(4), "Evict web-2");
}

#[test]
fn an_unreadable_pod_holds_the_drain_until_budgets_are_overridden() {
    let mut rig = Rig::new([]);
    rig.workload.pods.push(rig.errors.note(&Observed::unreadable(pod("a", json!({})).metadata.clone(), "bad")));
    assert_eq!(rig.step(0), "PodUnreadable a");
    rig.overridden = Some(Override::Deadline);
    assert_eq!(rig.step(1), "Delete a");
}

#[test]
fn an_eviction_that_never_took_effect_is_named_with_its_end() {
    let lost = json!({ "status": { "disruptedPods": { "web": at(0) } } });
    for (healthy, later) in [(2, "EvictionUnconfirmed web"), (1, "BudgetUsedUp web")] {
        let mut rig = Rig::new([pod("web", json!({}))]);
        rig.workload.budgets = vec![budget("web", json!({ "maxUnavailable": 1 }), [3, 2, healthy, 0], lost.clone())];
        rig.step(0);
        rig.answer(0, budget_refusal);
        assert_eq!([rig.step(4), rig.step(5)], ["BudgetUsedUp web", later]);
        let Progress::Wait(blockers, _) = rig.progress(5) else { unreachable!() };
        assert_eq!(blockers[0].message().ends_with(&format!("until {}", at(120))), healthy == 2);
    }
}

#[test]
fn a_volume_that_two_pods_share_is_awaited_after_the_second() {
    let mut rig = Rig::new([pod("a", claiming("shared", 0)), pod("b", claiming("shared", 0))]);
    rig.workload.attachments = vec![attachment("shared", "n")];
    rig.step(0);
    rig.answer(0, found);
    assert_eq!(rig.step(0), "Evict a");
    rig.remove("a");
    assert_eq!(rig.step(1), "Evict b");
    rig.remove("b");
    assert_eq!(rig.step(2), "VolumeNotDetached b");
}

#[test]
fn a_budget_that_has_made_room_is_not_blamed_while_the_eviction_is_retried() {
    let web = |counts, version: &str| {
        vec![budget("b", json!({ "maxUnavailable": 1 }), counts, json!({ "metadata": { "resourceVersion": version } }))]
    };
    let mut rig = Rig::new([pod("web", json!({}))]);
    rig.workload.budgets = web([2, 1, 1, 0], "1");
    rig.step(0);
    rig.answer(0, |_| Answer::Refused(Refusal::Budget(Cause::RequestFailed("no".into())), None));
    assert_eq!(rig.step(1), "BudgetUsedUp web");
    rig.workload.budgets = web([2, 1, 2, 1], "2");
    assert_eq!([rig.step(2), rig.step(2)], ["Evict web", ""]);
}

proptest! {
    #[test]
    fn no_number_of_refusals_overrides_a_budget(answers in prop::collection::vec(0..4usize, 1..60)) {
        let refusals = [Refusal::Throttled, Refusal::Outdated, Refusal::NamespaceTerminating, Refusal::unanswered("lost")];
        let mut rig = Rig::new([pod("a", json!({}))]);
        rig.workload.budgets = vec![web_budget(2, "1")];
        for (now, answer) in (0..).step_by(10).zip(answers) {
            prop_assert_eq!(rig.step(now), "Evict a");
            rig.answer(now, |_| Answer::Refused(refusals[answer].clone(), None));
        }
    }

    #[test]
    fn blockers_do_not_depend_on_the_order_of_pods(order in Just((0..8).collect::<Vec<i64>>()).prop_shuffle()) {
        let pods = |order: &[i64]| order.iter().map(|n| pod(&format!("p{n}"), stopping(n * 10))).collect::<Vec<_>>();
        prop_assert_eq!(Rig::new(pods(&order)).progress(70), Rig::new(pods(&[0, 1, 2, 3, 4, 5, 6, 7])).progress(70));
    }
}

#[test]
fn a_pod_that_cannot_stop_keeps_no_other_from_its_turn() {
    let mut rig = Rig::with_volumes(&[("low", 1), ("high", 2)]);
    rig.node = with(&node(), json!({ "status": { "conditions": [condition("ReadonlyFilesystem", "True", 0)] } }));
    assert_eq!(rig.step(0), "Evict high");
    let mut stuck = claiming("high", 2);
    stuck["metadata"] = stopping(0)["metadata"].take();
    rig.workload.pods[1] = pod("high", stuck);
    assert_eq!([rig.step(39), rig.step(40)], ["PodStopping high", "Evict low"]);
}

#[test]
fn a_forced_drain_does_not_wait_to_learn_of_volumes() {
    let mut rig = Rig::with_volumes(&[("db", 0)]);
    rig.step(0);
    rig.workload.pods.push(pod("nfs", claiming("nfs", 0)));
    (rig.attempts, rig.overridden) = (Attempts::default(), Some(Override::Force));
    assert_eq!(rig.step(1), "Delete db, Delete nfs");
}

#[test]
fn a_budget_is_asked_for_as_many_pods_as_it_has_room_for_and_one_refusal_speaks_for_the_rest() {
    let mut rig = Rig::new(["a", "b", "c", "d", "e"].map(|name| pod(name, json!({}))));
    let with_room = |room, expected| {
        let patch = json!({ "metadata": { "resourceVersion": format!("{room}{expected}") } });
        vec![budget("web", json!({ "maxUnavailable": 2 }), [expected, 3, 3 + room, room], patch)]
    };
    let refused = |_: &Pod| Answer::Refused(Refusal::Budget(Cause::RequestFailed("no".into())), None);
    rig.workload.budgets = with_room(2, 5);
    assert_eq!(rig.step(0), "Evict a, Evict b");
    rig.workload.budgets = with_room(0, 5);
    assert_eq!(rig.step(0), "");
    rig.answer(0, |_| Answer::Accepted);
    ["a", "b"].into_iter().for_each(|name| rig.remove(name));
    assert_eq!([rig.step(1), rig.step(1)], ["Evict c", ""]);
    rig.answer(1, refused);
    assert_eq!(rig.step(1), "BudgetUsedUp c+d+e");

    rig.workload.budgets = with_room(1, 5);
    assert_eq!(rig.step(2), "Evict c");
    rig.answer(2, |_| Answer::Accepted);
    rig.remove("c");
    rig.workload.budgets = with_room(0, 5);
    assert_eq!([rig.step(2), rig.step(300), rig.step(301)], ["BudgetUsedUp d+e", "BudgetUsedUp d+e", "Evict d"]);
    rig.answer(301, refused);
    rig.workload.budgets = with_room(0, 6);
    assert_eq!([rig.step(330), rig.step(331)], ["BudgetUsedUp d+e", "Evict d"]);
}
