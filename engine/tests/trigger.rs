//! Ordinals and chance.

use std::collections::HashSet;

use shmfault_engine::trigger::{When, draw};

fn chosen(when: When) -> Vec<u64> {
    (0..=10).filter(|ordinal| when.includes(*ordinal)).collect()
}

#[test]
fn both_ends_count_and_steps_start_at_the_first() {
    assert_eq!(chosen(When { first: 2, last: 2, every: 1 }), [2]);
    assert_eq!(chosen(When { first: 2, last: 4, every: 1 }), [2, 3, 4]);
    assert_eq!(chosen(When { first: 2, last: 8, every: 3 }), [2, 5, 8]);
    assert_eq!(chosen(When { first: 2, last: 7, every: 3 }), [2, 5]);
}

#[test]
fn always_is_every_call_from_the_first() {
    assert_eq!(chosen(When::ALWAYS), Vec::from_iter(1..=10));
    assert!(When::ALWAYS.includes(u64::MAX));
}

#[test]
fn numbers_that_no_scenario_gives_do_not_panic() {
    assert_eq!(chosen(When { first: 2, last: 3, every: 0 }), [2, 3]);
    assert_eq!(chosen(When { first: 5, last: 2, every: 2 }), []);
    assert_eq!(chosen(When { first: 1, last: u64::MAX, every: u64::MAX }), [1]);
}

/// Users keep seeds in their scenarios, so these may never change.
#[test]
fn a_seed_gives_the_same_draws_in_every_version() {
    assert_eq!(draw(0, 0, 1), 0x2f32_a784_96c6_7c60);
    assert_eq!(draw(42, 3, 1000), 0x7d65_dc5f_620c_3da2);
}

#[test]
fn seed_fault_and_ordinal_each_change_the_draw() {
    let inputs = (0..4096).map(|number| (number >> 8, number >> 4 & 15, number & 15));
    let draws: HashSet<_> = inputs.map(|(seed, fault, nth)| draw(seed, fault, nth)).collect();
    assert_eq!(draws.len(), 4096);
}

#[test]
fn draws_are_even_and_independent_between_faults() {
    let fires = |fault, ordinal| draw(7, fault, ordinal) < u64::MAX / 4;
    let one = (1..=16_000).filter(|ordinal| fires(0, *ordinal)).count();
    let both = (1..=16_000).filter(|ordinal| fires(0, *ordinal) && fires(1, *ordinal)).count();
    // Four standard deviations either way.
    assert!((3780..=4220).contains(&one), "{one}");
    assert!((877..=1123).contains(&both), "{both}");
}
