//! Whether the faults could reach the run's programs.

use shmfault_engine::op::Traits;
use shmfault_shim::program::Program;

use super::{Observed, failure, steps_about};
use crate::outcome::{Cause, Outcome};
use crate::scenario::Scenario;
use crate::text;

/// How many faults are named that a traced program could not get.
const NAMED: usize = 16;

/// A program whose calls were not all seen.
pub struct Escape {
    pub pid: i32,
    pub path: Vec<u8>,
    pub why: Why,
    pub step: usize,
    /// Whether it is the step's own program.
    pub is_root: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    NoCheckIn,
    Static,
    Go,
    Privileged,
    Foreign,
    /// With the obstacle.
    NotTraced(String),
    WritesUnseen(String),
    StoresUnseen(String),
    Closed,
    TooManyMappings,
}

impl Why {
    /// Why such a program has escaped, if it is not traced and does not check in.
    pub fn of(program: Program) -> Why {
        match program {
            Program::Dynamic => Why::NoCheckIn,
            Program::Static => Why::Static,
            Program::Go => Why::Go,
            Program::Privileged => Why::Privileged,
            Program::Foreign => Why::Foreign,
        }
    }
}

impl Escape {
    fn describe(&self) -> String {
        let needs_seccomp =
            "so the shim cannot reach it. Leave out `--backend preload`, and seccomp will";
        let why = match &self.why {
            Why::NoCheckIn => "did not load the shim. Its loader may have said why on standard error; `--backend seccomp` needs no shim in it".into(),
            Why::Static => format!("is statically linked, {needs_seccomp}"),
            Why::Go => format!("is a Go program, which bypasses libc, {needs_seccomp}"),
            Why::Privileged => "is setuid, setgid or has file capabilities, so the loader ignores the shim. Run a copy without them, or run shmfault as its owner".into(),
            Why::Foreign => "is a 32-bit program or one for another processor, which no back end reads. Use a native 64-bit build".into(),
            Why::NotTraced(obstacle) => format!("needs the seccomp back end, but {obstacle}. A dynamically linked build needs only the shim"),
            Why::WritesUnseen(obstacle) => format!("writes to /dev/shm through stdio, which only the seccomp back end can stop at a limit, but {obstacle}"),
            Why::StoresUnseen(obstacle) => format!("has to be watched for `store`, but {obstacle}"),
            Why::Closed => "has made itself non-dumpable, so the seccomp back end cannot read its calls. Run shmfault as root".into(),
            Why::TooManyMappings => "has more shared mappings than the shim follows, so calls on the later ones were not seen by address".into(),
        };
        format!("{} (pid {}) {why}", text::line(&self.path), self.pid)
    }
}

/// Fails the steps whose verdict an escape makes worthless, and notes the other escapes. Returns all
/// that may explain why a fault never fired.
pub fn judge(scenario: &Scenario, observed: &Observed, outcome: &mut Outcome) -> Vec<String> {
    let mut explanations = Vec::new();
    for escape in &observed.escapes {
        let step = escape.step;
        let is_faulted = scenario
            .faults
            .iter()
            .any(|fault| fault.selector.steps.is_empty() || fault.selector.steps.contains(&step));
        let forbids_calls = steps_about(scenario, step).any(|(_, it)| !it.expect.never.is_empty());
        // Without namespaces, what an unseen call creates is not known to be the run's.
        let counts_leaks = scenario.leaks.is_some() && !outcome.isolated;
        let goes_unlimited = matches!(escape.why, Why::WritesUnseen(_) | Why::StoresUnseen(_));
        if escape.is_root && is_faulted || forbids_calls || counts_leaks || goes_unlimited {
            let expected = "the step's program to be within reach of the faults".into();
            let actual = escape.describe();
            outcome.failures.push(failure(
                scenario,
                step,
                Cause::Unreached,
                None,
                expected,
                actual,
            ));
            explanations.push("a step's program was out of reach".into());
        } else {
            outcome.notes.push(escape.describe());
            explanations.push(escape.describe());
        }
    }
    let Some(path) = observed.traced_program.as_ref().map(text::line) else { return explanations };
    for (index, step) in scenario.steps.iter().enumerate() {
        for pattern in step.expect.never.iter().filter(|it| it.value.op().is(Traits::IN_LIBC)) {
            let call = pattern.value.op().name();
            let expected = format!("each {call} to be seen");
            let actual = format!("{path} ran under seccomp, and that back end cannot see `{call}`");
            let place = pattern.place.as_ref();
            outcome.failures.push(failure(
                scenario,
                index,
                Cause::Unreached,
                place,
                expected,
                actual,
            ));
        }
    }
    let undelivered = scenario.faults.iter().filter_map(|fault| Some((fault, fault.needs_shim()?)));
    for (fault, what) in undelivered.take(NAMED) {
        let note = format!(
            "fault `{}` did not apply to {path}, which ran under seccomp: that back end cannot \
             deliver `{what}`. A dynamically linked program that uses libc gets it",
            text::line(&fault.id),
        );
        outcome.notes.push(note.clone());
        explanations.push(note);
    }
    explanations
}
