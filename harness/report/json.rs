//! JSON Lines. docs/ci.md lists the fields, which are a promise to users' scripts.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Event, Record, Reporter};
use crate::outcome::{Call, Ending, Failure, Object, StepOutcome};
use crate::{text, vocabulary};

/// One object a line, for each event.
pub struct Json<W>(pub W);

impl<W: Write + Send> Reporter for Json<W> {
    fn report(&mut self, event: Event<'_>) -> io::Result<()> {
        let value = match event {
            Event::Started { runs, jobs } => json!({
                "event": "start",
                "version": env!("CARGO_PKG_VERSION"),
                "total": runs,
                "jobs": jobs,
            }),
            Event::Notice(message) => json!({ "event": "notice", "message": message }),
            Event::Running(_) => return Ok(()),
            Event::Finished(record) => scenario(record),
            Event::Ended(summary) => json!({
                "event": "summary",
                "success": summary.succeeded(),
                "passed": summary.passed,
                "failed": summary.failed,
                "skipped": summary.skipped,
                "errors": summary.errors,
                "not_run": summary.not_run,
                "duration": summary.duration.as_secs_f64(),
                "interrupted": summary.interrupted.map(vocabulary::signal_name),
            }),
        };
        self.0.write_all((encode(&value) + "\n").as_bytes())?;
        self.0.flush()
    }
}

/// JSON that is also safe to print: it has no control character, nothing that some readers take for
/// a line break, and no `##[`, which GitHub's runner obeys. All of these occur only in strings.
pub(crate) fn encode(value: &Value) -> String {
    let mut safe = String::new();
    for c in value.to_string().chars() {
        let is_break = matches!(c, '\u{2028}' | '\u{2029}');
        if c.is_control() || is_break || c == '[' && safe.ends_with("##") {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

fn scenario(record: &Record) -> Value {
    let outcome = &record.outcome;
    let leftovers = outcome.leftovers.iter().map(|leftover| {
        json!({
            "object": leftover.object.to_string(),
            "size": leftover.size,
            "planted": leftover.planted,
        })
    });
    json!({
        "event": "scenario",
        "name": record.case.name,
        "file": record.case.file,
        "repeat": record.case.repeat,
        "status": record.status().name(),
        "reason": record.error.as_ref().or(outcome.skipped.as_ref()),
        "duration": outcome.duration.as_secs_f64(),
        "seed": outcome.seed,
        "isolated": outcome.isolated,
        "replay": record.replay,
        "notes": outcome.notes,
        "failures": outcome.failures.iter().map(failure).collect::<Value>(),
        "steps": outcome.steps.iter().map(step).collect::<Value>(),
        "faults": outcome.faults,
        "leftovers": leftovers.collect::<Value>(),
        "call_count": outcome.call_count,
    })
}

fn failure(failure: &Failure) -> Value {
    json!({
        "cause": failure.cause,
        "place": failure.place,
        "step": failure.step,
        "expected": failure.expected,
        "actual": failure.actual,
        "calls": failure.calls.iter().map(call).collect::<Value>(),
    })
}

fn step(step: &StepOutcome) -> Value {
    let (ending, exit, signal) = match step.ending {
        Ending::Exited(status) => ("exited", Some(status), None),
        Ending::Signalled(signal) => ("signalled", None, Some(vocabulary::signal_name(signal))),
        Ending::TimedOut => ("timed-out", None, None),
        Ending::Stopped => ("stopped", None, None),
        Ending::NotStarted(_) => ("not-started", None, None),
    };
    json!({
        "id": step.id,
        "ending": ending,
        "exit": exit,
        "signal": signal,
        "started": step.started.as_secs_f64(),
        "duration": step.duration.as_secs_f64(),
        "stdout": text::block(&step.stdout),
        "stderr": text::block(&step.stderr),
    })
}

fn call(call: &Call) -> Value {
    json!({
        "time": call.time.as_secs_f64(),
        "pid": call.pid,
        "exe": call.exe,
        "call": call.op.name(),
        "object": (call.object != Object::None).then(|| call.object.to_string()),
        "result": if call.errno == 0 { "ok".into() } else { vocabulary::errno_name(call.errno) },
        "nattch": call.nattch,
        "fault": call.fault,
        "text": call.to_string(),
    })
}
