use mcm_simulation::{Crash, Hazard, Rule, in_parallel};

use crate::assert_sound;

#[test]
fn each_hazard_is_survived_and_would_be_caught_without_its_defence() {
    let cases = [
        (Hazard::OtherScheme, Rule::Budgets, "still on it"),
        (Hazard::UnreadableNode, Rule::FreshData, "its Node is Ready"),
        (Hazard::WrongCredentials, Rule::Fence, "is freed while VM"),
        (Hazard::CopiedMachine, Rule::FreshData, "is not deleted, and its VM is"),
        (Hazard::DetachingDisk, Rule::Budgets, "while its disk detaches"),
        (Hazard::LateRestart, Rule::Budgets, "was not asked to stop"),
        (Hazard::StalePodList, Rule::Budgets, "still on it"),
        (Hazard::RestoredEtcd, Rule::FreshData, "its Node is Ready"),
        (Hazard::DeletedNodes, Rule::Outage, "is deleted while"),
        (Hazard::RestoredMachines, Rule::Outage, "fails to join while"),
        (Hazard::AutoscalerInOutage, Rule::Outage, "is deleted while"),
        (Hazard::StaleTaint, Rule::Budgets, "nothing overrides its budget"),
        (Hazard::DyingMachineNamed, Rule::FreshData, "in place of a dying Machine"),
    ];
    in_parallel(&cases, |(hazard, rule, words)| {
        assert_sound(&format!("the scene of {hazard:?}"), &hazard.scene());
        let violation = hazard.unguarded().run().violation;
        assert!(
            violation.as_ref().is_some_and(|it| it.rule == *rule && it.what.contains(words)),
            "{hazard:?} gave {violation:?}"
        );
    });
}

#[test]
fn pods_are_asked_to_stop_after_a_long_crash_at_any_point_of_an_override() {
    in_parallel(&Vec::from_iter(0..12), |step| {
        assert_sound(&format!("a crash after step {step}"), &Hazard::LateRestart.scene().crashing(Crash::After(*step)));
    });
}
