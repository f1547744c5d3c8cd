//! Assertions on an outcome.

use std::panic::Location;

use crate::outcome::{Cause, Ending, StepOutcome};
use crate::scenario::CallPattern;
use crate::{Outcome, report, text, vocabulary};

/// A finished [`Run`](crate::Run). Each method panics unless it holds, and can be chained.
///
/// A run that failed proves nothing: its fault may never have fired, or its program may have been
/// out of reach. So unless [`failed`](Assert::failed) comes first, every assertion on such a run
/// panics, and so does dropping it with none made.
///
/// Assertions on a program are about the last one, or the one that [`step`](Assert::step) chose.
#[derive(Debug)]
pub struct Assert {
    outcome: Outcome,
    is_command: bool,
    failure_expected: bool,
    step: usize,
    made_at: &'static Location<'static>,
}

impl Assert {
    #[track_caller]
    pub(super) fn new(outcome: Outcome, is_command: bool) -> Assert {
        if let Some(why) = &outcome.skipped {
            panic!("the scenario was skipped: {why}");
        }
        let step = outcome.steps.len().saturating_sub(1);
        Assert { outcome, is_command, failure_expected: false, step, made_at: Location::caller() }
    }

    /// Every expectation of the scenario held. A command exited with 0, and its faults fired.
    #[track_caller]
    pub fn passed(self) -> Self {
        let passed = self.outcome.passed();
        let checked = self.demand(passed, "the run to pass");
        if checked.is_command { checked.exit(0) } else { checked }
    }

    /// The verdict was a failure. This is not about a command's status: see [`exit`](Assert::exit).
    #[track_caller]
    pub fn failed(mut self) -> Self {
        self.failure_expected = true;
        let failed = !self.outcome.passed();
        self.demand(failed, "a verdict of failure (`exit` and `nonzero` test a program's status)")
    }

    /// The verdict was a failure, with this among its causes.
    #[track_caller]
    pub fn failed_with(self, cause: Cause) -> Self {
        let found = self.outcome.failures.iter().any(|failure| failure.cause == cause);
        self.failed().demand(found, &format!("a failure with the cause {cause:?}"))
    }

    /// Makes the assertions that follow about the step with this id.
    #[track_caller]
    pub fn step(mut self, id: &str) -> Self {
        let found = self.outcome.steps.iter().position(|step| step.id == id);
        self.step = found.unwrap_or(self.step);
        self.demand(found.is_some(), &format!("a step `{id}` that ran a program"))
    }

    /// The program exited with this status.
    #[track_caller]
    pub fn exit(self, status: i32) -> Self {
        self.ended(Ending::Exited(status))
    }

    /// The program exited with a status other than 0. Death by a signal is not an exit.
    #[track_caller]
    pub fn nonzero(self) -> Self {
        self.program("a nonzero exit", |step| matches!(step.ending, Ending::Exited(1..)))
    }

    /// The program died of this signal: `"BUS"`, `"SIGBUS"` or a number.
    #[track_caller]
    pub fn signal(self, signal: impl ToString) -> Self {
        match vocabulary::signal(&signal.to_string()) {
            Ok(signal) => self.ended(Ending::Signalled(signal)),
            Err(why) => panic!("{why}"),
        }
    }

    /// The program was still running at its timeout.
    #[track_caller]
    pub fn hangs(self) -> Self {
        self.ended(Ending::TimedOut)
    }

    /// The program's standard output has these bytes.
    #[track_caller]
    pub fn stdout_contains(self, part: impl AsRef<[u8]>) -> Self {
        self.printed("stdout", part.as_ref(), |step| &step.stdout)
    }

    /// The program's standard error has these bytes.
    #[track_caller]
    pub fn stderr_contains(self, part: impl AsRef<[u8]>) -> Self {
        self.printed("stderr", part.as_ref(), |step| &step.stderr)
    }

    /// The fault fired exactly this often. A fault with no `id` goes by its kind: `error`, `error-2`.
    #[track_caller]
    pub fn fired(self, id: &str, times: u64) -> Self {
        let faults = &self.outcome.faults;
        let Some(fired) = faults.iter().find(|fault| fault.id == id).map(|fault| fault.fired)
        else {
            panic!("{}", vocabulary::unknown("fault", id, faults.iter().map(|fault| &*fault.id)));
        };
        self.demand(fired == times, &format!("the fault `{id}` to fire {times} times, not {fired}"))
    }

    /// One of the outcome's calls matches this pattern, such as `open name=job.* result=EEXIST`.
    #[track_caller]
    pub fn called(self, pattern: &str) -> Self {
        let found = match pattern.parse::<CallPattern>() {
            Ok(pattern) => self.outcome.calls.iter().any(|call| pattern.matches(call)),
            Err(why) => panic!("in the pattern `{pattern}`: {why}"),
        };
        self.demand(found, &format!("a call `{pattern}`"))
    }

    /// Everything that is known about the run.
    #[track_caller]
    pub fn outcome(&self) -> &Outcome {
        self.demand_verdict();
        &self.outcome
    }

    #[track_caller]
    fn ended(self, ending: Ending) -> Self {
        self.program(&ending.to_string(), |step| step.ending == ending)
    }

    #[track_caller]
    fn printed(self, stream: &str, part: &[u8], output: fn(&StepOutcome) -> &[u8]) -> Self {
        let expected = format!("{stream} to contain `{}`", text::line(part));
        self.program(&expected, |step| memchr::memmem::find(output(step), part).is_some())
    }

    #[track_caller]
    fn program(self, expected: &str, test: impl FnOnce(&StepOutcome) -> bool) -> Self {
        let holds = self.outcome.steps.get(self.step).is_some_and(test);
        self.demand(holds, expected)
    }

    #[track_caller]
    fn demand(self, holds: bool, expected: &str) -> Self {
        self.demand_verdict();
        assert!(holds, "expected {expected}\n{}", self.account());
        self
    }

    #[track_caller]
    fn demand_verdict(&self) {
        let sound = self.failure_expected || self.outcome.passed();
        assert!(sound, "the run at {} failed\n{}", self.made_at, report::describe(&self.outcome));
    }

    /// What happened, for the reader of a failed assertion.
    fn account(&self) -> String {
        const SHOWN: usize = 2000;
        let mut account = String::new();
        if let Some(step) = self.outcome.steps.get(self.step) {
            account += &format!("step {}: {}\n", step.id, step.ending);
            for (stream, output) in [("stdout", &step.stdout), ("stderr", &step.stderr)] {
                if !output.is_empty() {
                    let end = text::block(&output[output.len().saturating_sub(SHOWN)..]);
                    account += &format!("{stream}:\n{}\n", end.trim_end());
                }
            }
        }
        account + &report::describe(&self.outcome)
    }
}

impl Drop for Assert {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.demand_verdict();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::outcome::{Failure, FaultOutcome};

    type Assertion = fn(Assert) -> Assert;

    /// A command that ended so, under a fault that fired so often.
    fn command(ending: Ending, fired: u64) -> Assert {
        let (started, duration) = Default::default();
        let (stdout, stderr) = (b"out\0".into(), b"no space".into());
        let never_fired = Failure {
            cause: Cause::Fires,
            place: None,
            step: None,
            expected: "the fault to fire".into(),
            actual: "nothing matched".into(),
            calls: Vec::new(),
        };
        let (id, words) = ("error".into(), "error errno=EIO".into());
        let outcome = Outcome {
            steps: vec![StepOutcome {
                id: "1".into(),
                ending,
                segfaulted: false,
                crashed: false,
                started,
                duration,
                stdout,
                stderr,
            }],
            faults: vec![FaultOutcome {
                id,
                words,
                profile: None,
                enabled: true,
                matched: 2,
                fired,
            }],
            failures: (fired == 0).then_some(never_fired).into_iter().collect(),
            ..Outcome::default()
        };
        Assert::new(outcome, true)
    }

    fn panic_of(run: Assert, assertion: Assertion) -> String {
        let panic = catch_unwind(AssertUnwindSafe(|| drop(assertion(run)))).unwrap_err();
        *panic.downcast().unwrap()
    }

    #[test]
    fn true_assertions_chain() {
        command(Ending::Exited(1), 2).step("1").exit(1).nonzero().fired("error", 2);
        command(Ending::Exited(0), 1).passed().stdout_contains("t\0").stderr_contains("space");
        command(Ending::Signalled(libc::SIGBUS), 1).signal("bus").signal(libc::SIGBUS);
        command(Ending::TimedOut, 1).hangs();
        command(Ending::Exited(0), 0).failed_with(Cause::Fires).exit(0).fired("error", 0);
    }

    #[test]
    fn false_assertions_say_what_was_expected() {
        let cases: [(Assertion, _); 9] = [
            (|run| run.passed(), "expected exit 0\nstep 1: exit 1"),
            (|run| run.failed(), "expected a verdict of failure"),
            (|run| run.signal("BUS"), "expected death by SIGBUS"),
            (|run| run.hangs(), "expected still running"),
            (|run| run.stdout_contains("space"), "expected stdout to contain `space`"),
            (|run| run.fired("error", 1), "1 times, not 2"),
            (|run| run.fired("eror", 2), "did you mean `error`"),
            (|run| run.step("2"), "a step `2`"),
            (|run| run.called("shmget"), "a call `shmget`"),
        ];
        for (assertion, expected) in cases {
            let message = panic_of(command(Ending::Exited(1), 2), assertion);
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_fault_that_never_fired_fails_every_assertion_and_none() {
        for assertion in [|run: Assert| run.exit(0), |run| run] {
            let message = panic_of(command(Ending::Exited(0), 0), assertion);
            assert!(message.contains("nothing matched"), "{message}");
        }
    }
}
