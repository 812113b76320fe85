use mcm_simulation::{Plan, in_parallel};

use crate::assert_sound;

fn check(seed: u64) {
    assert_sound(&format!("`make replay RUN='seed {seed}'`"), &Plan::random(seed));
}

#[test]
fn the_first_seeds_break_no_rule() {
    in_parallel(&Vec::from_iter(0..20), |seed| check(*seed));
}

#[test]
fn seeds_that_found_a_bug_break_no_rule() {
    let found = [
        (998, "a rollout's taint outlived a crash and a rollback"),
        (7389, "a Machine that became unreadable ended the hold of an outage"),
        (2864, "a token was made after its Machine's deletion had removed it"),
    ];
    in_parallel(&found, |(seed, bug)| {
        drop(assert_sound(&format!("seed {seed}, in which {bug},"), &Plan::random(*seed)))
    });
}

#[test]
fn a_seed_decides_everything() {
    for seed in 0..3 {
        let first = Plan::random(seed).replay();
        assert!(first.trace.len() > 50);
        assert_eq!(first, Plan::random(seed).replay());
    }
}
