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
fn a_seed_decides_everything() {
    for seed in 0..3 {
        let first = Plan::random(seed).replay();
        assert!(first.trace.len() > 50);
        assert_eq!(first, Plan::random(seed).replay());
    }
}
