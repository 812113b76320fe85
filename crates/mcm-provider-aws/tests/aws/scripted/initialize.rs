//! The settings that are made after the launch.

use mcm_provider::{Error, Provider};

use super::*;
use crate::script::Script;

const MODIFY: &str = "ModifyNetworkInterfaceAttribute";
const ASSIGN: &str = "AssignIpv6Addresses";

fn wanting_two_prefixes() -> MachineRequest {
    by_id_with(json!({"networkInterfaces": [{"ipv6PrefixCount": 2}], "srcAndDstChecksEnabled": false}))
}

fn with_interface(state: &str, checks: bool, prefixes: usize) -> Step {
    let interface = element("networkInterfaceId", "eni-1")
        + &element("attachment", element("deviceIndex", 0))
        + &element("sourceDestCheck", checks)
        + &list("ipv6PrefixSet", vec![element("ipv6Prefix", "2001:db8::/80"); prefixes]);
    described(&[ours("i-1", state) + &list("networkInterfaceSet", [interface])])
}

#[tokio::test]
async fn an_instance_is_uninitialized_while_it_lives_and_lacks_a_setting() {
    let lacking = |what| Err(Error::uninitialized(vm("i-1"), what));
    for (step, want) in [
        (with_interface("running", true, 2), lacking("eni-1 still checks source and destination")),
        (with_interface("running", false, 1), lacking("eni-1 lacks 1 of its IPv6 prefixes")),
        (with_interface("running", false, 2), Ok(vm("i-1"))),
        (with_interface("shutting-down", true, 0), Ok(vm("i-1"))),
    ] {
        assert_eq!(Script::start([step]).await.provider().get_machine_status(&wanting_two_prefixes()).await, want);
    }
}

#[tokio::test]
async fn initializing_waits_for_the_interface_and_makes_only_the_missing_settings() {
    let script = Script::start([
        described(&[ours("i-1", "pending")]),
        with_interface("pending", true, 1),
        Step::error(MODIFY, 400, "InvalidNetworkInterfaceID.NotFound"),
        Step::ok(MODIFY, ""),
        Step::ok(ASSIGN, ""),
        with_interface("running", false, 2),
    ])
    .await;
    for _ in 0..2 {
        assert_eq!(script.provider().initialize_machine(&wanting_two_prefixes()).await, Ok(vm("i-1")));
    }
    let want = "Action=ModifyNetworkInterfaceAttribute NetworkInterfaceId=eni-1 SourceDestCheck.Value=false";
    assert_eq!(script.request(3).under(""), format!("{want} Version=2016-11-15"));
    let want = "Action=AssignIpv6Addresses Ipv6PrefixCount=1 NetworkInterfaceId=eni-1 Version=2016-11-15";
    assert_eq!(script.request(4).under(""), want);
}

#[tokio::test]
async fn prefixes_are_not_asked_for_twice_when_the_reply_is_lost() {
    let script = Script::start([with_interface("running", false, 0), Step::hang_up(ASSIGN)]).await;
    assert!(!script.provider().initialize_machine(&wanting_two_prefixes()).await.unwrap_err().is_answered());
}
