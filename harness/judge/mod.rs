//! Judges a run: each step's expectations, then the faults, the reach, the crashes and the leftovers.
//!
//! It is a pure function of what was observed. Nothing here looks at the machine.

mod capture;
mod crashes;
mod firing;
mod journal;
mod pauses;
mod reach;
mod step;

use std::ops::RangeInclusive;

pub use self::capture::Capture;
pub use self::journal::Journal;
pub use self::reach::{Escape, Why};
pub use self::step::{
    StepSoFar, describe_readiness, judge_step, steps_about, subject_of, texts_about,
};
use crate::options::Backend;
use crate::outcome::{Cause, Failure, Leftover, Object, Outcome, Place};
use crate::scenario::Scenario;
use crate::text;

/// What a run has shown, beyond what its [`Outcome`] holds already.
pub struct Observed<'a> {
    /// Whether all steps ran.
    pub completed: bool,
    pub is_wrapped_command: bool,
    pub backend: Backend,
    pub seed: u64,
    pub drew_from_seed: bool,
    pub journal: &'a Journal<'a>,
    /// In the order of the scenario's faults.
    pub faults: Vec<Counted>,
    pub escapes: Vec<Escape>,
    /// A program that only the tracer served.
    pub traced_program: Option<Vec<u8>>,
    /// Objects that faults passed over because they are not the run's.
    pub spared: Vec<Object>,
    /// What programs looked for in vain, though the machine has it.
    pub hidden: Vec<Object>,
    /// The run's objects that stay, because a process outside uses them.
    pub in_use: Vec<Leftover>,
}

/// What came of one fault.
pub struct Counted {
    pub matched: u64,
    pub fired: u64,
    pub is_enabled: bool,
    pub was_never_enabled: bool,
    /// Of a `pause` that was never resumed: the steps in which it has held a thread.
    pub holds: Vec<usize>,
    /// An object that it selects and had to pass over.
    pub spared: Option<Object>,
}

/// A failure of the step `index`, at `place` or else at the step.
pub fn failure(
    scenario: &Scenario,
    index: usize,
    cause: Cause,
    place: Option<&Place>,
    expected: String,
    actual: String,
) -> Failure {
    let step = &scenario.steps[index];
    let subject = &scenario.steps[subject_of(scenario, index)];
    Failure {
        cause,
        place: place.or(step.place.as_ref()).cloned(),
        step: Some(subject.id.clone()),
        expected,
        actual,
        calls: Vec::new(),
    }
}

/// Such as `2 objects` or `at least 1 object`.
fn amount(range: &RangeInclusive<u64>, noun: &str) -> String {
    match (*range.start(), *range.end()) {
        (least, most) if least == most => text::count(least, noun),
        (least, u64::MAX) => format!("at least {}", text::count(least, noun)),
        (least, most) => format!("{least} to {}", text::count(most, noun)),
    }
}

/// Completes `outcome` once the run's processes are gone.
pub fn conclude(scenario: &Scenario, observed: &Observed, outcome: &mut Outcome) {
    let escapes = reach::judge(scenario, observed, outcome);
    firing::judge(scenario, observed, &escapes, outcome);
    pauses::judge(scenario, observed, outcome);
    crashes::judge(scenario, observed, outcome);
    add_notes(observed, outcome);
    for clobber in &outcome.clobbered {
        outcome.failures.push(Failure {
            cause: Cause::Clobber,
            place: scenario.faults[clobber.fault].place.clone(),
            step: None,
            expected: format!("{}, which is a live stranger's, to be left alone", clobber.object),
            actual: format!("it {}", clobber.harm()),
            calls: observed.journal.last_on(&clobber.object),
        });
    }
    outcome.failures.extend(judge_leaks(scenario, observed, &outcome.leftovers));
}

fn add_notes(observed: &Observed, outcome: &mut Outcome) {
    let is_explained = outcome.failures.iter().any(|failure| failure.cause == Cause::Fires);
    if !observed.spared.is_empty() && !is_explained {
        let names = text::some_of(observed.spared.iter().map(ToString::to_string), 3);
        outcome.notes.push(format!("no fault was applied to what is not the run's: {names}"));
    }
    if !observed.hidden.is_empty() {
        let name = |object: &Object| match object.borrowed().system_v() {
            Some((_, _, 0..)) => object.to_string(),
            _ => object.without_id(),
        };
        outcome.notes.push(format!(
            "the machine has what a program did not find in the run's own space: {}. \
             With `--isolation none` it sees the machine's objects",
            text::some_of(observed.hidden.iter().map(name), 3)
        ));
    }
    if !observed.in_use.is_empty() {
        let names = text::some_of(observed.in_use.iter().map(ToString::to_string), 10);
        outcome.notes.push(format!("kept what other processes still use: {names}"));
    }
}

fn judge_leaks(
    scenario: &Scenario,
    observed: &Observed,
    leftovers: &[Leftover],
) -> Option<Failure> {
    let count = leftovers.len() as u64;
    let leaks =
        scenario.leaks.as_ref().filter(|it| observed.completed && !it.value.contains(&count))?;
    let names = text::some_of(leftovers.iter().map(ToString::to_string), 10);
    Some(Failure {
        cause: Cause::Leaks,
        place: leaks.place.clone(),
        step: None,
        expected: format!("{} to be left at the end", amount(&leaks.value, "object")),
        actual: if count == 0 { "none".into() } else { format!("{count}: {names}") },
        calls: leftovers.first().map(|it| observed.journal.last_on(&it.object)).unwrap_or_default(),
    })
}
