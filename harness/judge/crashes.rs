//! Crashes of other processes than a step's own program, which that program may never mention.

use std::collections::HashMap;

use super::{Observed, amount, failure, subject_of};
use crate::outcome::{Cause, Crash, Outcome};
use crate::scenario::{Exit, Expect, Scenario};
use crate::text;

/// How many crashes one message names.
const NAMED: usize = 32;

/// Such a step says how its program fails, which may well be by a worker's crash.
fn names_its_failure(expect: &Expect) -> bool {
    let exit = expect.exit.as_ref().map(|exit| &exit.value);
    expect.signal.is_some() || matches!(exit, Some(Exit::OneOf(statuses)) if !statuses.contains(&0))
}

pub fn judge(scenario: &Scenario, observed: &Observed, outcome: &mut Outcome) {
    let mut expectations: HashMap<usize, Vec<&Expect>> = HashMap::new();
    for (index, step) in scenario.steps.iter().enumerate() {
        expectations.entry(subject_of(scenario, index)).or_default().push(&step.expect);
    }
    for (index, step) in scenario.steps.iter().enumerate() {
        let Some(expects) = expectations.get(&index) else { continue };
        let crashes: Vec<&Crash> = outcome.crashes.iter().filter(|it| it.step == step.id).collect();
        let count = crashes.len() as u64;
        let given = expects.iter().rev().find_map(|expect| expect.crashes.as_ref());
        let allowed = match given {
            Some(given) => given.value.clone(),
            None if observed.is_wrapped_command
                || expects.iter().any(|it| names_its_failure(it)) =>
            {
                0..=u64::MAX
            }
            None => 0..=0,
        };
        let named = text::some_of(crashes.iter().map(ToString::to_string), NAMED);
        if count > *allowed.end() || count < *allowed.start() && observed.completed {
            let expected = format!("{} to crash", amount(&allowed, "other process"));
            let actual = if count == 0 { "none did".into() } else { named };
            let place = given.and_then(|given| given.place.as_ref());
            let mut failure = failure(scenario, index, Cause::Crashes, place, expected, actual);
            failure.calls = observed.journal.last_of(index);
            outcome.failures.push(failure);
        } else if count > 0 {
            outcome.notes.push(named);
        }
    }
}
