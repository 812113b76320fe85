//! Creates that are refused, lost or repeated.

use std::{num::NonZeroU32, time::Duration};

use mcm_provider::{Error, ErrorCode, Provider};

use super::*;
use crate::script::Script;

async fn failure(steps: impl IntoIterator<Item = Step>) -> Error {
    Script::start(steps).await.impatient_provider().create_machine(&by_name()).await.unwrap_err()
}

#[tokio::test]
async fn a_refusal_gets_its_code_keeps_awss_name_and_is_not_retried() {
    for (status, name, code) in [
        (503, "RequestLimitExceeded", ErrorCode::Unavailable),
        (500, "InsufficientInstanceCapacity", ErrorCode::ResourceExhausted),
        (400, "VcpuLimitExceeded", ErrorCode::ResourceExhausted),
        (401, "AuthFailure", ErrorCode::Unauthenticated),
        (403, "UnauthorizedOperation", ErrorCode::PermissionDenied),
        (400, "InvalidSubnetID.NotFound", ErrorCode::InvalidArgument),
        (400, "SomethingNovel", ErrorCode::Internal),
    ] {
        let want = Error::new(code, format!("RunInstances: {name}: as scripted"));
        assert_eq!(failure([image(), Step::error(RUN, status, name)]).await, want);
    }
}

#[tokio::test]
async fn a_launch_that_may_have_happened_is_no_answer() {
    for step in [
        Step::hang_up(RUN),
        Step::error(RUN, 500, "InternalError"),
        Step::raw(RUN, 502, "<html>Bad Gateway</html>"),
        Step::raw(RUN, 200, "not XML"),
        Step::ok(RUN, ""),
    ] {
        let error = failure([image(), step]).await;
        assert!(!error.is_answered() && error.message().starts_with("RunInstances: "), "{error}");
    }
}

#[tokio::test]
async fn a_failure_before_the_launch_is_an_answer() {
    let error = failure([Step::hang_up("DescribeImages").forever()]).await;
    assert!(error.is_answered() && *error.code() == ErrorCode::Unavailable, "{error}");
    let error = failure([Step::ok("DescribeImages", "<imagesSet/>")]).await;
    assert!(*error.code() == ErrorCode::InvalidArgument && error.message().contains("ami-EXAMPLE"), "{error}");
}

#[tokio::test]
async fn another_process_repeats_the_very_same_launch_and_another_machine_does_not() {
    let launches = [Step::hang_up(RUN), launched(ours("i-1", "running")), launched(ours("i-2", "pending"))];
    let script = Script::start(launches.into_iter().flat_map(|launch| [image(), launch])).await;
    script.provider().create_machine(&by_name()).await.unwrap_err();
    assert_eq!(script.provider().create_machine(&by_name()).await, Ok(vm("i-1")));
    assert_eq!(script.request(1).form, script.request(3).form);

    let mut namesake = by_name();
    Arc::make_mut(&mut namesake.machine).metadata.uid = Some("another".into());
    script.provider().create_machine(&namesake).await.unwrap();
    assert_ne!(script.request(5).form["ClientToken"], script.request(3).form["ClientToken"]);
}

#[tokio::test]
async fn a_token_that_was_used_with_other_parameters_leads_to_its_instance() {
    let mismatch = Step::error(RUN, 400, "IdempotentParameterMismatch");
    let earlier = ours("i-1", "running") + &element("clientToken", format!("{UID}-1"));
    let steps = [image(), mismatch.clone(), described(&[]), image(), mismatch, described(&[earlier])];
    let script = Script::start(steps).await;
    let provider = script.provider();
    assert!(provider.create_machine(&by_name()).await.unwrap_err().is_in_progress());
    assert_eq!(provider.create_machine(&by_name()).await, Ok(vm("i-1")));
    assert_eq!(script.request(2).under("Filter.1."), format!("Name=client-token Value.1={UID}-1"));
}

#[tokio::test]
async fn a_token_that_was_refused_for_capacity_gives_way_at_once_after_an_edit_and_for_good() {
    let refused = [image(), Step::error(RUN, 500, "InsufficientInstanceCapacity")];
    let edited = [image(), Step::error(RUN, 400, "IdempotentParameterMismatch"), Step::hang_up(RUN)];
    let script = Script::start([&refused[..], &edited, &[image(), launched(ours("i-1", "pending"))]].concat()).await;
    let provider = script.provider();
    provider.create_machine(&by_name()).await.unwrap_err();
    provider.create_machine(&by_name_with(json!({"machineType": "m6i.large"}))).await.unwrap_err();
    provider.create_machine(&by_name()).await.unwrap();
    let tokens = [1, 3, 4, 6].map(|index| script.request(index).form["ClientToken"].replace(UID, ""));
    assert_eq!(tokens, ["-1", "-1", "-2", "-2"]);
}

#[tokio::test]
async fn the_spot_example_is_exhausted_and_its_fallback_launches_on_demand() {
    let (spot, _) = crate::example::parse(include_str!("../../../../../examples/aws/spot-first.yaml"));
    let (mut first, second) = (by_name(), by_name());
    let fallbacks = spot.metadata.annotations.as_ref().unwrap().values();
    assert!(fallbacks.eq(&second.class.metadata.name));
    first.class = Arc::new(spot);
    let refused = [image(), Step::error(RUN, 500, "InsufficientInstanceCapacity")];
    let taken = [image(), Step::error(RUN, 400, "IdempotentParameterMismatch"), launched(ours("i-1", "pending"))];
    let script = Script::start([&refused[..], &taken].concat()).await;
    let provider = script.provider();
    let refusal = provider.create_machine(&first).await.unwrap_err();
    assert!(refusal.is_answered() && *refusal.code() == ErrorCode::ResourceExhausted, "{refusal}");
    assert_eq!(provider.create_machine(&second).await, Ok(vm("i-1")));
    let is_spot = |index: usize| script.request(index).form.contains_key("InstanceMarketOptions.MarketType");
    assert_eq!([1, 4].map(is_spot), [true, false]);
}

#[tokio::test]
async fn any_other_token_gives_way_after_five_minutes_without_its_instance() {
    // The lost reply may have launched what the refusal did not.
    let tried = [image(), Step::error(RUN, 500, "InsufficientInstanceCapacity"), image(), Step::hang_up(RUN)];
    let doubted = [image(), Step::error(RUN, 400, "IdempotentParameterMismatch"), described(&[])];
    let steps = [&tried[..], &doubted, &doubted, &doubted, &[launched(ours("i-1", "pending"))]].concat();
    let script = Script::start(steps).await;
    let provider = script.provider();
    for (is_in_progress, seconds) in [(false, 0), (false, 0), (true, 280), (true, 20)] {
        assert_eq!(provider.create_machine(&by_name()).await.unwrap_err().is_in_progress(), is_in_progress);
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
    }
    assert_eq!(provider.create_machine(&by_name()).await, Ok(vm("i-1")));
    assert_eq!(script.request(13).form["ClientToken"], format!("{UID}-2"));
}

#[tokio::test]
async fn a_launch_whose_turn_is_far_off_sends_nothing_and_is_in_progress() {
    let script = Script::start([Step::ok("DescribeImages", "<imagesSet/>").forever()]).await;
    let (provider, request) = (script.provider().with_launch_rate(NonZeroU32::MIN, NonZeroU32::MIN), by_name());
    // A session exists from here on, so the five calls below take their turns at one instant.
    provider.create_machine(&request).await.unwrap_err();
    let create = async || provider.create_machine(&request).await.unwrap_err().is_in_progress();
    let (first, .., last) = tokio::join!(biased; create(), create(), create(), create(), create());
    assert_eq!((first, last), (false, true));
}

#[tokio::test]
async fn a_token_whose_instance_is_terminated_gives_way_to_the_next_but_not_for_ever() {
    let spent = Step::error(RUN, 400, "IdempotentInstanceTerminated");
    let steps = [image(), launched(bare("i-1", "terminated")), spent.clone(), launched(ours("i-3", "pending"))];
    let script = Script::start(steps).await;
    assert_eq!(script.provider().create_machine(&by_name()).await, Ok(vm("i-3")));
    for launch in 1..=3 {
        assert_eq!(script.request(launch).form["ClientToken"], format!("{UID}-{launch}"));
    }
    assert_eq!(*failure([image(), spent.forever()]).await.code(), ErrorCode::FailedPrecondition);
}

#[tokio::test]
async fn a_create_waits_for_the_private_dns_name() {
    let nameless = [image(), launched(bare("i-1", "pending")), unknown(DESCRIBE)];
    let later = [described(&[bare("i-1", "pending")]), described(&[ours("i-1", "pending")])];
    let script = Script::start(nameless.clone().into_iter().chain(later)).await;
    assert_eq!(script.provider().create_machine(&by_name()).await, Ok(vm("i-1")));

    assert_eq!(failure(nameless).await, Error::no_answer("EC2 does not show the private DNS name of instance i-1 yet"));
}
