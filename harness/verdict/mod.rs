//! Judges a run: each step's expectations, then the faults, the reach and the leftovers.

mod firing;
pub mod journal;
pub mod places;
pub mod reach;
mod step;

pub use step::{Observed, describe_readiness, judge_step, steps_about, subject_of, texts_about};

use crate::outcome::{Cause, Failure, Outcome};
use crate::report::words;
use crate::run::RunError;
use crate::run::job::Job;
use crate::scenario::{Place, Scenario};
use crate::supervisor::desk::Desk;

/// What follows the object in the expectation of a [`Cause::Clobber`].
pub const LEFT_ALONE: &str = ", which is a live stranger's, to be left alone";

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

/// Completes `outcome` once the run's processes are gone. `completed` is whether all steps ran.
pub fn conclude(
    job: &Job,
    desk: &mut Desk,
    completed: bool,
    outcome: &mut Outcome,
) -> Result<(), RunError> {
    desk.machine.check_file_count(true);
    if let Some(trouble) = desk.machine.trouble.take() {
        return Err(RunError::Tool(trouble));
    }
    if let Some(error) = desk.machine.ledger.write_error.take() {
        return Err(RunError::cannot("write the ledger of the run's objects")(error));
    }
    let escapes = desk.reach.judge(outcome);
    firing::judge(job, desk, completed, &escapes, outcome);

    let spared = &desk.machine.ledger.spared;
    if !spared.is_empty() && outcome.failures.iter().all(|failure| failure.cause != Cause::Fires) {
        let names = words::some_of(spared.iter().map(ToString::to_string), 3);
        outcome.notes.push(format!("no fault was applied to what is not the run's: {names}"));
    }

    for (fault, object, harm) in desk.machine.clobbered() {
        outcome.failures.push(Failure {
            cause: Cause::Clobber,
            place: job.scenario.faults[fault].place.clone(),
            step: None,
            expected: format!("{object}{LEFT_ALONE}"),
            actual: format!("it was {harm}"),
            calls: desk.journal.last_on(&object),
        });
    }

    outcome.leftovers = desk.machine.leftovers();
    let count = outcome.leftovers.len() as u64;
    if let Some(leaks) =
        job.scenario.leaks.as_ref().filter(|leaks| completed && !leaks.value.contains(&count))
    {
        let wanted = match (*leaks.value.start(), *leaks.value.end()) {
            (least, most) if least == most => words::count(least, "object"),
            (least, u64::MAX) => format!("at least {}", words::count(least, "object")),
            (least, most) => format!("{least} to {most} objects"),
        };
        let names = words::some_of(outcome.leftovers.iter().map(words::leftover), 10);
        outcome.failures.push(Failure {
            cause: Cause::Leaks,
            place: leaks.place.clone(),
            step: None,
            expected: format!("{} to be left at the end", wanted),
            actual: if count == 0 { "none".into() } else { format!("{count}: {names}") },
            calls: outcome
                .leftovers
                .first()
                .map(|leftover| desk.journal.last_on(&leftover.object))
                .unwrap_or_default(),
        });
    }
    outcome.sites = desk.journal.places.take();
    (outcome.calls, outcome.call_count) = desk.journal.take_kept();
    Ok(())
}
