use mcm_api::keys::annotation::DO_NOT_DISRUPT;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{at, merged, narrow, node, policy, rolled_out, shown, wide};

/// That of the Machines `a`, `b` and `c`, which are ten minutes old at noon on a Thursday.
fn plan(spec: Value, change: impl FnOnce(&mut Inputs)) -> Plan {
    let (mut fleet, policies) = (rolled_out(), Policies(vec![policy("weekends", spec)]));
    (fleet.sets[1].spec.replicas, fleet.sets[2].spec.replicas) = (3, 0);
    let nodes = ["node-a", "node-b", "node-c"].map(|name| (name.into(), Arc::new(node(name, json!({}))))).into();
    let (pods, stalling, each) = (Vec::new(), BTreeSet::new(), Duration::from_mins(10));
    let mut inputs = Inputs {
        fleet: &fleet,
        policies: &policies,
        nodes,
        pods,
        stalling,
        each,
        now: at(0),
        horizon: at(35 * 86_400),
    };
    change(&mut inputs);
    Plan::new(&inputs, Vec::new(), &[])
}

fn weekends() -> Value {
    let window = json!({ "days": ["Sat"], "from": "22:00", "until": "04:00", "timeZone": "Europe/Berlin" });
    json!({ "maxAge": "168h", "windows": [window] })
}

#[test]
fn each_machine_has_its_time_and_what_it_waits_for() {
    let plan = plan(weekends(), |_| {});
    assert_eq!(plan.stalls(), 0);
    insta::assert_snapshot!(shown(&plan, narrow()));
}

#[test]
fn a_protected_machine_and_a_drain_that_stalls_stand_out() {
    let plan = plan(weekends(), |inputs| {
        let metadata = json!({ "namespace": "ml", "name": "training", "annotations": { DO_NOT_DISRUPT: "true" } });
        inputs
            .pods
            .push(Arc::new(merged(json!({ "metadata": metadata }), json!({ "spec": { "nodeName": "node-b" } }))));
        inputs.stalling = ["a", "c"].map(|name| Name { namespace: "default".into(), name: name.into() }).into();
    });
    assert_eq!(plan.stalls(), 3);
    insta::assert_snapshot!(shown(&plan, narrow()) + &shown(&plan, wide()));
}

#[test]
fn a_policy_that_selects_nothing_is_pointed_out() {
    let plan = plan(json!({ "maxAge": "1h", "selector": { "matchLabels": { "tier": "prod" } } }), |_| {});
    let want = "MachinePolicy weekends selects no MachineDeployment.\nNo Machine falls due by 2026-02-05T12:00:00Z.\n";
    assert_eq!(shown(&plan, narrow()), want);
}
