//! What a step expects: of how a program ends, of its output and of its calls.

use std::os::unix::ffi::OsStrExt;

use super::capture::{self, Capture};
use super::failure;
use super::journal::Journal;
use crate::outcome::{Cause, Ending, Failure, RunError};
use crate::scenario::{Action, Exit, Expect, Ready, Scenario, Step, Text, shell};
use crate::{text, vocabulary};

const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// What a step's program has done.
pub struct StepSoFar<'a> {
    pub step: usize,
    /// `None` while it runs.
    pub ending: Option<Ending>,
    pub segfaulted: bool,
    /// The signals that `kill` steps have sent it.
    pub sent: &'a [i32],
    pub streams: &'a mut [Capture; 2],
    pub journal: &'a Journal<'a>,
}

/// The step whose program the step `index` is about: its own, or the one that it kills or waits for.
pub fn subject_of(scenario: &Scenario, index: usize) -> usize {
    match scenario.steps[index].action {
        Action::Run(_) | Action::Resume { .. } => index,
        Action::Kill { step, .. } | Action::Wait { step } => step,
    }
}

/// The steps that are about the program of `subject`, with their indexes.
pub fn steps_about(scenario: &Scenario, subject: usize) -> impl Iterator<Item = (usize, &Step)> {
    let from_there = scenario.steps.iter().enumerate().skip(subject);
    from_there.filter(move |(index, _)| subject_of(scenario, *index) == subject)
}

/// Everything that any step demands of the output of `subject`, by stream.
pub fn texts_about(scenario: &Scenario, subject: usize) -> impl Iterator<Item = (usize, &Text)> {
    let streams = steps_about(scenario, subject)
        .flat_map(|(_, step)| [&step.expect.stdout, &step.expect.stderr].into_iter().enumerate());
    streams.flat_map(|(stream, texts)| texts.iter().map(move |text| (stream, &text.value)))
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", text::cut(&text::line(bytes), 200))
}

pub fn describe_readiness(ready: &Ready) -> String {
    match ready {
        Ready::Stdout(text) => format!("{} on stdout", quoted(text.as_bytes())),
        Ready::Stderr(text) => format!("{} on stderr", quoted(text.as_bytes())),
        Ready::File(path) => format!("the file {}", quoted(path.as_os_str().as_bytes())),
        Ready::Settled(_) => "its end, or a wait".into(),
        Ready::Fault(id) => format!("the firing of fault `{}`", text::line(id)),
        Ready::Object(object) => format!("the object {}", quoted(object.as_bytes())),
    }
}

fn says_how_it_ends(expect: &Expect) -> bool {
    expect.exit.is_some()
        || expect.signal.is_some()
        || expect.hangs.as_ref().is_some_and(|hangs| hangs.value)
}

/// Judges the expectations of `naming`, a `kill` or a `wait`, and if `is_due` the program's own.
pub fn judge_step(
    scenario: &Scenario,
    naming: Option<usize>,
    is_due: bool,
    observed: &mut StepSoFar,
) -> Result<Vec<Failure>, RunError> {
    let judged: Vec<usize> = is_due.then_some(observed.step).into_iter().chain(naming).collect();
    let mut failures = Vec::new();
    if is_due && !judged.iter().any(|index| says_how_it_ends(&scenario.steps[*index].expect)) {
        failures.extend(judge_usual_ending(scenario, observed));
    }
    for index in judged {
        let ending = judge_ending(scenario, index, observed);
        failures.extend(ending.or_else(|| judge_segfault(scenario, index, observed)));
        judge_output(scenario, index, observed, &mut failures)?;
        failures.extend(observed.journal.judge_calls(scenario, index));
    }
    if let Some(first) = failures.first_mut().filter(|first| first.cause != Cause::Calls) {
        first.calls = observed.journal.last_of(observed.step);
    }
    Ok(failures)
}

fn judge_usual_ending(scenario: &Scenario, observed: &StepSoFar) -> Option<Failure> {
    let is_usual = match observed.ending? {
        Ending::Exited(0) | Ending::Stopped => true,
        // A shell turns its command's death into a status.
        Ending::Exited(status) => observed.sent.contains(&(status - 128)),
        Ending::Signalled(signal) => observed.sent.contains(&signal),
        Ending::TimedOut | Ending::NotStarted(_) => false,
    };
    (!is_usual).then_some(failure(
        scenario,
        observed.step,
        Cause::Ending,
        None,
        "exit 0".into(),
        observed.ending?.to_string(),
    ))
}

/// What a shell means by a status, if that is not a program's own exit.
fn shell_report(ending: Ending) -> Option<String> {
    match ending {
        Ending::Exited(126 | 127) => Some("a command that it cannot run".into()),
        Ending::Exited(status) if shell::CRASH_SIGNALS.contains(&(status - 128)) => {
            Some(Ending::Signalled(status - 128).to_string())
        }
        _ => None,
    }
}

fn judge_ending(scenario: &Scenario, index: usize, observed: &StepSoFar) -> Option<Failure> {
    let expect = Some(&scenario.steps[index].expect).filter(|expect| says_how_it_ends(expect))?;
    let (exit, signals) = (
        expect.exit.as_ref().map(|exit| &exit.value),
        expect.signal.as_ref().map_or(&[][..], |signals| &signals.value),
    );
    let hangs = expect.hangs.as_ref().is_some_and(|hangs| hangs.value);
    let is_script =
        matches!(&scenario.steps[observed.step].action, Action::Run(program) if program.is_script);
    let report = observed.ending.filter(|_| is_script).and_then(shell_report);
    let holds = match (observed.ending, exit) {
        (Some(Ending::Exited(status)), _) if is_script && signals.contains(&(status - 128)) => true,
        (Some(Ending::Exited(status)), Some(Exit::OneOf(statuses))) => statuses.contains(&status),
        _ if report.is_some() => false,
        (Some(Ending::Exited(status)), Some(Exit::Nonzero)) => status != 0,
        (Some(Ending::Exited(_) | Ending::Stopped), Some(Exit::Any)) => true,
        (Some(Ending::Signalled(signal)), _) => {
            signals.contains(&signal) || exit == Some(&Exit::Any) && observed.sent.contains(&signal)
        }
        (None | Some(Ending::TimedOut | Ending::Stopped), _) => hangs,
        _ => false,
    };
    let mut wanted: Vec<String> = match exit {
        Some(Exit::OneOf(statuses)) => {
            let name = |run: &[i32]| match run {
                [low, _, .., high] => vec![format!("exit {low} to {high}")],
                few => few.iter().map(|status| format!("exit {status}")).collect(),
            };
            statuses.chunk_by(|status, next| status + 1 == *next).flat_map(name).collect()
        }
        Some(Exit::Nonzero) => vec!["a non-zero exit".into()],
        Some(Exit::Any) => vec!["any exit".into()],
        None => Vec::new(),
    };
    wanted.extend(
        signals.iter().map(|signal| format!("death by {}", vocabulary::signal_name(*signal))),
    );
    wanted.extend(hangs.then(|| "a hang".into()));
    let places = [
        expect.exit.as_ref().map(|at| &at.place),
        expect.signal.as_ref().map(|at| &at.place),
        expect.hangs.as_ref().map(|at| &at.place),
    ];
    let place = places.into_iter().flatten().flatten().next();
    let actual = observed.ending.map_or("still running".into(), |ending| ending.to_string());
    let actual = report
        .map_or(actual.clone(), |report| format!("{actual}, by which the shell reports {report}"));
    (!holds).then(|| failure(scenario, index, Cause::Ending, place, wanted.join(" or "), actual))
}

fn judge_segfault(scenario: &Scenario, index: usize, observed: &StepSoFar) -> Option<Failure> {
    let wanted = scenario.steps[index]
        .expect
        .segfault
        .as_ref()
        .filter(|wanted| wanted.value != observed.segfaulted)?;
    let (expected, actual) = match (wanted.value, observed.ending) {
        (true, _) => ("a segmentation fault", "there was none".into()),
        (false, Some(ending @ Ending::Exited(_))) => {
            ("no segmentation fault", format!("{ending} from a handler of SIGSEGV"))
        }
        (false, ending) => ("no segmentation fault", ending?.to_string()),
    };
    Some(failure(scenario, index, Cause::Ending, wanted.place.as_ref(), expected.into(), actual))
}

fn demand(text: &Text, is_wanted: bool) -> String {
    let not = if is_wanted { "" } else { "not " };
    match text {
        Text::Contains(needle) => format!("{not}to contain {}", quoted(needle)),
        Text::Regex(regex) => {
            format!("{not}to match /{}/", text::cut(&text::line(regex.as_str()), 200))
        }
        Text::Equals(whole) => format!("{not}to equal {}", quoted(whole)),
        Text::Not(inner) => demand(inner, !is_wanted),
    }
}

fn judge_output(
    scenario: &Scenario,
    index: usize,
    observed: &mut StepSoFar,
    failures: &mut Vec<Failure>,
) -> Result<(), RunError> {
    let expect = &scenario.steps[index].expect;
    for ((name, texts), stream) in
        STREAMS.iter().zip([&expect.stdout, &expect.stderr]).zip(observed.streams.iter_mut())
    {
        for text in texts {
            let expected = format!("{name} {}", demand(&text.value, true));
            let Some(holds) = stream.satisfies(&text.value) else {
                let (total, kept) =
                    (bytesize::ByteSize(stream.total), bytesize::ByteSize(capture::HEAD as u64));
                return Err(RunError::Tool(format!(
                    "cannot judge \"{expected}\": the step wrote {total}, of which at most {kept} is kept. `contains` has no such limit"
                )));
            };
            let actual = match (&text.value, stream.total) {
                (Text::Not(_), _) => "it does".into(),
                (_, 0) => "it is empty".into(),
                (_, total) => format!("its {} do not", text::count(total, "byte")),
            };
            failures.extend((!holds).then(|| {
                failure(scenario, index, Cause::Output, text.place.as_ref(), expected, actual)
            }));
        }
    }
    Ok(())
}
