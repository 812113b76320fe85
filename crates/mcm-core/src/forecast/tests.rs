use mcm_api::keys::{annotation::PRE_DRAIN_HOOK_PREFIX, label::FORCE_DRAIN};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{at, budget, condition, machine, node, parse, pod, stopping, with},
    view::Pdb,
};

/// A cluster with the Deployment `web`.
#[derive(Clone, Debug, Default)]
struct World {
    pods: Vec<Arc<Pod>>,
    budgets: Vec<Arc<Pdb>>,
    replicas: i32,
}

impl World {
    /// Each letter is a pod on a node of its own: `m`anaged, `u`nready, `b`are, `f`inished, or managed and `o`utside
    /// the budget.
    fn of(pods: &str, replicas: i32) -> Self {
        let pods = pods.chars().enumerate().map(|(index, letter)| {
            let mut patch = match letter {
                'u' => json!({ "status": { "conditions": [] } }),
                'b' => json!({ "metadata": { "ownerReferences": [] } }),
                'f' => json!({ "status": { "phase": "Failed", "conditions": [] } }),
                'o' => json!({ "metadata": { "labels": { "app": "other" } } }),
                _ => json!({}),
            };
            patch["spec"] = json!({ "nodeName": format!("n{index}") });
            pod(&format!("p{index}"), patch)
        });
        Self { pods: pods.collect(), budgets: Vec::new(), replicas }
    }

    /// Adds a budget, with the status that the disruption controller would give it.
    fn under(mut self, name: &str, spec: Value) -> Self {
        let selected = || self.pods.iter().filter(|pod| pod.label("app") == Some("web"));
        let scale = if selected().all(|pod| is_bare(pod)) { 0 } else { self.replicas };
        let amount =
            |value: &Value| crate::kit::amount::resolve(&parse(value.clone()), scale, crate::kit::amount::Round::Up);
        let (expected, desired) = match (&spec["minAvailable"], &spec["maxUnavailable"]) {
            (Value::Null, most) => (scale, (scale - amount(most).unwrap()).max(0)),
            (least @ Value::String(_), _) => (scale, amount(least).unwrap()),
            (least, _) => (count(selected()), amount(least).unwrap()),
        };
        let healthy = count(selected().filter(|pod| pod.is_ready));
        let allowed = if expected == 0 { 0 } else { (healthy - desired).max(0) };
        self.budgets.push(budget(name, spec, [expected, desired, healthy, allowed], json!({})));
        self
    }

    fn drain(&self, nodes: usize) -> Forecast {
        let subject = |index| Subject { node: format!("n{index}"), ..Subject::default() };
        self.drain_these(&(0..nodes).map(subject).collect::<Vec<_>>())
    }

    fn drain_these(&self, subjects: &[Subject]) -> Forecast {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "d", "controller": true });
        let scalables = [
            parse(json!({ "metadata": { "name": "web-1", "uid": "rs", "ownerReferences": [owner] } })),
            parse(json!({ "metadata": { "name": "web", "uid": "d" }, "spec": { "replicas": self.replicas } })),
        ];
        forecast(&Snapshot { subjects, pods: &self.pods, budgets: &self.budgets, scalables: &scalables, now: at(100) })
    }
}

fn name(name: &str) -> Name {
    Name { namespace: "app".into(), name: name.into() }
}

fn reasons(forecast: &Forecast) -> Vec<&'static str> {
    forecast.findings.iter().map(|finding| finding.obstacle.reason()).collect()
}

fn least(amount: impl Into<Value>) -> Value {
    json!({ "minAvailable": amount.into() })
}

fn most(amount: impl Into<Value>) -> Value {
    json!({ "maxUnavailable": amount.into() })
}

#[test]
fn a_stall_is_told_from_a_delay() {
    use Verdict::{Clear, Delayed, Stalls};
    for (pods, replicas, spec, nodes, verdict, reason) in [
        ("mmm", 3, most(1), 1, Clear, None),
        ("mmm", 3, most(1), 3, Delayed, Some("BudgetShared")),
        ("mmm", 3, most(0), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("mmm", 3, least("67%"), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("mmu", 3, most(1), 1, Delayed, Some("BudgetUsedUp")),
        ("mm", 3, least(2), 1, Delayed, Some("BudgetUsedUp")),
        ("uum", 3, most(1), 1, Delayed, Some("UnreadyPodHeld")),
        ("umm", 3, most(1), 1, Clear, None),
        ("mf", 1, least(1), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("moo", 3, least(1), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("moo", 3, most(1), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("moo", 3, least("50%"), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("uoo", 3, most(1), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("mmo", 3, most(1), 1, Stalls, Some("BudgetAllowsNoEvictions")),
        ("muo", 3, most(2), 1, Delayed, Some("BudgetUsedUp")),
        ("mmo", 3, most(2), 1, Clear, None),
        ("mm", 3, most(1), 1, Delayed, Some("BudgetUsedUp")),
        ("fm", 1, most(0), 1, Clear, None),
        ("bbb", 0, most(1), 1, Stalls, Some("BudgetOverUnmanagedPods")),
        ("bbb", 0, least(2), 1, Clear, None),
        ("bbb", 0, least(2), 2, Stalls, Some("BudgetRunsDry")),
        ("bmm", 2, least(2), 2, Stalls, Some("BudgetRunsDry")),
        ("bmm", 2, least(1), 3, Delayed, Some("BudgetShared")),
    ] {
        let forecast = World::of(pods, replicas).under("b", spec.clone()).drain(nodes);
        assert_eq!(
            (forecast.verdict(), reasons(&forecast)),
            (verdict, Vec::from_iter(reason)),
            "{pods} {spec} {nodes}"
        );
    }
}

#[test]
fn a_stall_comes_with_its_exact_fix() {
    let edit = |limit, releases_unready| Change::EditBudget { budget: name("b"), limit: Some(limit), releases_unready };
    let one_may_go = edit(Limit::MaxUnavailable(1), false);
    for (pods, replicas, spec, fix, scale_to) in [
        ("mm", 2, most(0), one_may_go.clone(), None),
        ("mm", 2, least(2), one_may_go.clone(), Some(3)),
        ("mm", 2, least(500), one_may_go.clone(), Some(501)),
        ("mm", 2, least("90%"), one_may_go.clone(), Some(10)),
        ("mm", 2, least("100%"), one_may_go.clone(), None),
        ("moo", 3, least(1), edit(Limit::MinAvailable(0), false), None),
        ("mmo", 3, most(1), edit(Limit::MinAvailable(1), false), None),
        ("u", 1, least(1), edit(Limit::MaxUnavailable(1), true), None),
        ("bbb", 0, most(1), edit(Limit::MinAvailable(1), false), None),
    ] {
        let finding = World::of(pods, replicas).under("b", spec.clone()).drain(2).findings.remove(0);
        let scale =
            scale_to.map(|replicas| Change::Scale { kind: "Deployment".into(), workload: name("web"), replicas });
        assert_eq!((finding.fix, finding.alternative), (vec![fix], scale), "{pods} {spec}");
    }
}

#[test]
fn of_overlapping_budgets_one_is_kept_and_mended() {
    let forecast = World::of("mm", 2).under("b", most(1)).under("a", most(0)).drain(1);
    let mend = Change::EditBudget { budget: name("a"), limit: Some(Limit::MaxUnavailable(1)), releases_unready: false };
    assert_eq!(reasons(&forecast), ["SeveralBudgets"]);
    assert_eq!(forecast.findings[0].fix, [Change::DeleteBudget(name("b")), mend]);
}

#[test]
fn a_used_up_budget_names_the_pods_that_it_waits_for() {
    assert_eq!(World::of("mmu", 3).under("b", most(1)).drain(1).findings[0].awaited, [name("p2")]);
}

#[test]
fn the_force_label_overrides_budgets_and_hooks_and_a_dead_node_only_budgets() {
    let mut world = World::of("m", 1).under("b", most(0));
    world.pods = vec![pod("p", json!({}))];
    let hooked =
        with(&machine(), json!({ "metadata": { "annotations": { format!("{PRE_DRAIN_HOOK_PREFIX}x"): "" } } }));
    let forced = with(&hooked, json!({ "metadata": { "labels": { "force-deletion": "True" } } }));
    let unready = |since| with(&node(), json!({ "status": { "conditions": [condition("Ready", "Unknown", since)] } }));
    for (machine, node, want) in [
        (&hooked, unready(-199), vec!["BudgetAllowsNoEvictions", "Hook"]),
        (&hooked, unready(-200), vec!["Hook"]),
        (&forced, node(), vec![]),
    ] {
        assert_eq!(reasons(&world.drain_these(&[Subject::of_machine(machine, &node, at(100))])), want);
    }
}

#[test]
fn a_drain_that_keeps_the_vm_has_no_hooks_and_its_own_force_label() {
    for (label, exemption) in [("force-deletion", None), (FORCE_DRAIN, Some(Exemption::Forced))] {
        let metadata =
            json!({ "labels": { label: "True" }, "annotations": { format!("{PRE_DRAIN_HOOK_PREFIX}x"): "" } });
        let subject = Subject::keeping_vm(&with(&machine(), json!({ "metadata": metadata })), &node(), at(100));
        assert_eq!((subject.exemption, subject.hooks), (exemption, Vec::new()), "{label}");
    }
}

#[test]
fn only_pods_that_must_leave_are_counted_and_warned_of() {
    let daemon =
        json!([{ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "ds", "controller": true }]);
    let scratch = json!({ "volumes": [{ "name": "v", "emptyDir": {} }] });
    let pods = vec![
        pod("daemon", json!({ "metadata": { "ownerReferences": daemon }, "spec": scratch })),
        pod("bare", json!({ "metadata": { "ownerReferences": [] } })),
        pod("done", json!({ "metadata": { "ownerReferences": [] }, "status": { "phase": "Succeeded" } })),
        pod("cache", json!({ "spec": scratch })),
        pod("job", json!({ "metadata": { "finalizers": [JOB_TRACKING] } })),
        pod("kept", json!({ "metadata": { "finalizers": ["example.com/keep"] } })),
        pod("stopping", stopping(90)),
        pod("stuck", stopping(0)),
    ];
    let forecast =
        World { pods, ..World::default() }.drain_these(&[Subject { node: "n".into(), ..Subject::default() }]);
    let warned = forecast.risks.iter().flat_map(|(risk, pods)| pods.iter().map(move |pod| (*risk, pod.name())));
    let want = [(Risk::NotRecreated, "bare"), (Risk::LocalData, "cache"), (Risk::Finalizer, "kept")];
    assert_eq!(warned.collect::<Vec<_>>(), want);
    assert_eq!(forecast.nodes["n"], Outlook { verdict: Verdict::Delayed, pods: 7 });
    assert_eq!(forecast.findings[0].message(), "pod app/stuck stuck terminating past the grace period");
}

fn any_spec() -> impl Strategy<Value = Value> {
    let amount = prop_oneof![(0..7).prop_map(Value::from), (0..=100).prop_map(|percent| format!("{percent}%").into())];
    (any::<bool>(), amount).prop_map(|(is_least, amount)| if is_least { least(amount) } else { most(amount) })
}

fn healthy(pods: &str) -> World {
    World::of(pods, count(pods.matches(['m', 'o'])))
}

/// Evicts the first pods one by one, the bare ones first, which is the worst order. Managed ones come back.
fn stalls_when_played_out(pods: &str, spec: &Value, nodes: usize) -> bool {
    let mut leaving: Vec<char> = pods.chars().take(nodes).filter(|letter| *letter != 'o').collect();
    leaving.sort_unstable();
    let mut left = pods.to_owned();
    leaving.into_iter().any(|letter| {
        let is_refused = healthy(&left).under("b", spec.clone()).budgets[0].allowed == 0;
        left = left.replacen('b', "", usize::from(letter == 'b'));
        is_refused
    })
}

proptest! {
    #[test]
    fn the_verdict_is_what_evicting_one_by_one_would_find(pods in "[mb]{1,6}o{0,2}", spec in any_spec(), nodes in 1..7usize) {
        let verdict = healthy(&pods).under("b", spec.clone()).drain(nodes).verdict();
        prop_assert_eq!(verdict == Verdict::Stalls, stalls_when_played_out(&pods, &spec, nodes));
    }

    #[test]
    fn every_change_that_is_offered_ends_the_stall(pods in "[mb]{1,6}o{0,2}", spec in any_spec(), nodes in 1..7usize) {
        let findings = healthy(&pods).under("b", spec.clone()).drain(nodes).findings;
        for finding in findings.into_iter().filter(|finding| finding.verdict() == Verdict::Stalls) {
            prop_assert_eq!(finding.fix.len(), 1);
            for change in finding.fix.into_iter().chain(finding.alternative) {
                let (pods, spec) = match change {
                    Change::EditBudget { limit: Some(Limit::MinAvailable(n)), .. } => (pods.clone(), least(n)),
                    Change::EditBudget { limit: Some(Limit::MaxUnavailable(n)), .. } => (pods.clone(), most(n)),
                    Change::Scale { replicas, .. } => ("m".repeat(replicas.try_into().unwrap()), spec.clone()),
                    other => panic!("{other:?}"),
                };
                prop_assert!(!stalls_when_played_out(&pods, &spec, nodes), "{pods} {spec}");
            }
        }
    }

    #[test]
    fn the_order_of_the_input_does_not_matter(pods in "[mbufo]{1,6}", specs in prop::collection::vec(any_spec(), 1..3)) {
        let add = |world: World, (index, spec)| world.under(&format!("b{index}"), spec);
        let mut world = specs.into_iter().enumerate().fold(World::of(&pods, 3), add);
        let before = world.drain(4);
        world.pods.reverse();
        world.budgets.reverse();
        prop_assert_eq!(world.drain(4), before);
    }
}

#[test]
fn rules_and_surge_give_the_answer_that_the_drain_would() {
    let world = World::of("m", 1).under("b", json!({ "minAvailable": 1 }));
    let subjects = [Subject { node: "n0".into(), ..Subject::default() }];
    let snapshot =
        Snapshot { subjects: &subjects, pods: &world.pods, budgets: &world.budgets, scalables: &[], now: at(0) };
    let surge = json!({ "surge": true });
    for (drain, strategy, verdict, want) in [
        (json!({}), "", Verdict::Stalls, "BudgetAllowsNoEvictions"),
        (json!({ "rules": [{ "behavior": "Skip" }] }), "", Verdict::Clear, ""),
        (json!({ "rules": [{ "behavior": "WaitCompleted" }] }), "", Verdict::Delayed, "PodNotCompleted"),
        (surge.clone(), "RollingUpdate", Verdict::Delayed, "Surging"),
        (surge, "Recreate", Verdict::Stalls, "BudgetAllowsNoEvictions SurgeNotPossible"),
    ] {
        let (mut policies, mut facts) = (Policies::default(), crate::drain::surge::Facts::default());
        facts.deployment = Some(parse(json!({ "spec": { "replicas": 1, "strategy": { "type": strategy } } })));
        policies.rules.insert("n0".into(), crate::fixtures::drain_rules(drain));
        policies.facts.insert(Name::of(&*world.pods[0]), facts);
        let forecast = forecast_under(&snapshot, &policies);
        let reasons: Vec<_> = forecast.findings.iter().map(|finding| finding.obstacle.reason()).collect();
        assert_eq!((forecast.verdict(), &*reasons.join(" ")), (verdict, want));
    }
}
