//! The account of a failure that every format gives.

use crate::outcome::{Call, Failure};
use crate::{Outcome, text};

const FAILURES_SHOWN: usize = 20;
const ACTUAL_LINES: usize = 40;
const OUTPUT_LINES: usize = 12;
const CALLS_SHOWN: usize = 12;
const LINE_WIDTH: usize = 1000;
const LABEL_WIDTH: usize = "expected".len();

/// The outcome's failures as plain text: for each, the scenario line, what was expected, what
/// happened, the step's last output and the last calls. Empty if nothing failed.
pub fn describe(outcome: &Outcome) -> String {
    let mut account = Account::new(Paints::NONE);
    account.failures(outcome);
    if let Some(seed) = outcome.seed.filter(|_| !outcome.failures.is_empty()) {
        account.field("seed", [seed.to_string()]);
    }
    account.text
}

/// A call with its time and caller, and the fault that fired on it.
pub(super) fn call_line(call: &Call) -> String {
    text::line(format!("{:.4}s {}", call.time.as_secs_f64(), call.in_full()))
}

/// The end of a program's output, as safe lines.
pub(super) fn last_lines(output: &[u8]) -> Vec<String> {
    let output = output.trim_ascii_end();
    if output.is_empty() {
        return Vec::new();
    }
    let mut from_end = output.rsplit(|&byte| byte == b'\n');
    let show = |line: &[u8]| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match line.len().saturating_sub(LINE_WIDTH) {
            0 => text::block(line),
            start => format!("...{}", text::block(&line[start..])),
        }
    };
    let mut lines: Vec<_> = from_end.by_ref().take(OUTPUT_LINES).map(show).collect();
    if from_end.next().is_some() {
        lines.push("...".into());
    }
    lines.reverse();
    lines
}

/// How the parts of an account are made to stand out.
pub(super) struct Paints {
    pub label: fn(String) -> String,
    pub faulted: fn(String) -> String,
}

impl Paints {
    pub const NONE: Paints = Paints { label: |text| text, faulted: |text| text };
}

/// Labelled lines. Each has a gutter, so that no user's text begins a line.
pub(super) struct Account {
    pub text: String,
    paints: Paints,
}

impl Account {
    pub fn new(paints: Paints) -> Self {
        Account { text: String::new(), paints }
    }

    pub fn field(&mut self, mut label: &str, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            let gap = if line.is_empty() { "" } else { " " };
            let gutter = (self.paints.label)(format!("{label:>LABEL_WIDTH$} |"));
            self.text += &format!("{gutter}{gap}{line}\n");
            label = "";
        }
    }

    pub fn prose(&mut self, label: &str, prose: &str) {
        let show = |line| text::cut(&text::block(line), LINE_WIDTH);
        let mut lines = prose.trim_end().split('\n');
        let mut shown: Vec<_> = lines.by_ref().take(ACTUAL_LINES).map(show).collect();
        shown.extend(lines.next().map(|_| "...".into()));
        self.field(label, shown);
    }

    pub fn failures(&mut self, outcome: &Outcome) {
        for (index, failure) in outcome.failures.iter().take(FAILURES_SHOWN).enumerate() {
            if index > 0 {
                self.field("", [String::new()]);
            }
            let step_is_new = outcome.failures[..index].iter().all(|f| f.step != failure.step);
            self.failure(failure, step_is_new.then_some(outcome));
        }
        if let more @ 1.. = outcome.failures.len().saturating_sub(FAILURES_SHOWN) {
            self.field("and", [text::count(more as u64, "more failure")]);
        }
    }

    /// With `outcome`, the step's output is shown too.
    pub fn failure(&mut self, failure: &Failure, outcome: Option<&Outcome>) {
        if let Some(place) = &failure.place {
            let at = format!("{}:{}", text::line(&place.file), place.line);
            self.field("at", [at, text::line(place.text.trim())]);
        }
        self.field("step", failure.step.as_ref().map(text::line));
        self.prose("expected", &failure.expected);
        self.prose("actual", &failure.actual);
        let steps = outcome.map_or(&[][..], |outcome| &outcome.steps);
        if let Some(step) = steps.iter().find(|step| Some(&step.id) == failure.step.as_ref()) {
            self.field("stdout", last_lines(&step.stdout));
            self.field("stderr", last_lines(&step.stderr));
        }
        let faulted = self.paints.faulted;
        let show = |call: &Call| match call.fault {
            Some(_) => faulted(call_line(call)),
            None => call_line(call),
        };
        let first = failure.calls.len().saturating_sub(CALLS_SHOWN);
        self.field("calls", failure.calls[first..].iter().map(show));
    }
}
