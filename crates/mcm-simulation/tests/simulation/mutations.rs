use mcm_simulation::{Rule, Sabotage, in_parallel};

use crate::assert_sound;

#[test]
fn a_broken_decision_is_caught_by_its_rule_in_a_run_that_the_sound_one_passes() {
    let cases = [
        (Sabotage::DoesNotSettle, Rule::OneVm),
        (Sabotage::TrustsTheDelete, Rule::NoLeak),
        (Sabotage::ForcesPods, Rule::Fence),
        (Sabotage::CountsRefusals, Rule::Budgets),
        (Sabotage::IsImpatient, Rule::FreshData),
        (Sabotage::IgnoresOutages, Rule::Outage),
        (Sabotage::RepairsInParallel, Rule::Outage),
        (Sabotage::SweepsReadyOrphans, Rule::Orphans),
        (Sabotage::IgnoresMinReady, Rule::Bounds),
        (Sabotage::OverwritesTaints, Rule::Ownership),
        (Sabotage::SkipsUnreadable, Rule::Isolation),
        (Sabotage::SaysNothing, Rule::Candour),
        (Sabotage::QuotesSecrets, Rule::Candour),
        (Sabotage::KeepsFinalizers, Rule::Convergence),
        (Sabotage::IgnoresWindows, Rule::Window),
        (Sabotage::IgnoresMaxDisrupted, Rule::MaxDisrupted),
        (Sabotage::IgnoresDoNotDisrupt, Rule::DoNotDisrupt),
        (Sabotage::SkipsTheCanary, Rule::Canary),
        (Sabotage::IgnoresMaxAge, Rule::Replacement),
        (Sabotage::FallsBackUnanswered, Rule::OneVm),
        (Sabotage::HeedsAnyNotice, Rule::FreshData),
        (Sabotage::IgnoresDrainLabels, Rule::Budgets),
        (Sabotage::KeepsTheSurge, Rule::Ownership),
        (Sabotage::NamesNoMachine, Rule::Bounds),
    ];
    in_parallel(&cases, |(sabotage, rule)| {
        assert_sound(&format!("the scene of {sabotage:?}"), &sabotage.scene());
        let violation = sabotage.plan().run().violation;
        assert_eq!(violation.as_ref().map(|it| it.rule), Some(*rule), "{sabotage:?} gave {violation:?}");
    });
}
