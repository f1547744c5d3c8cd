//! The one stream of [`Event`]s that feeds every format.

use std::io;
use std::time::Duration;

use super::explain::{Account, Paints};
use super::style;
use crate::outcome::Failure;
use crate::{Outcome, text};

/// Something that happened in a suite. `Started` comes first and `Ended` last.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Started {
        runs: u64,
        jobs: usize,
    },
    /// A remark about the whole suite.
    Notice(&'a str),
    Running(&'a Case),
    Finished(&'a Record),
    Ended(&'a Summary),
}

/// A format.
pub trait Reporter: Send {
    fn report(&mut self, event: Event<'_>) -> io::Result<()>;
}

/// One run of one scenario.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Case {
    pub name: String,
    pub file: String,
    /// From 1, if scenarios are repeated.
    pub repeat: Option<u64>,
}

impl Case {
    /// The name as one safe line, which tells repeats apart.
    pub fn title(&self) -> String {
        match self.repeat {
            Some(repeat) => format!("{} (run {repeat})", text::line(&self.name)),
            None => text::line(&self.name),
        }
    }
}

/// How a case went.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub case: Case,
    pub description: Option<String>,
    pub outcome: Outcome,
    /// Why there is no verdict. The outcome is then empty.
    pub error: Option<String>,
    /// A shell command that runs the case again.
    pub replay: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    Skipped,
    Error,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Passed => "passed",
            Status::Failed => "failed",
            Status::Skipped => "skipped",
            Status::Error => "error",
        }
    }

    /// Whether it fails the suite.
    pub fn is_bad(self) -> bool {
        matches!(self, Status::Failed | Status::Error)
    }
}

impl Record {
    pub fn status(&self) -> Status {
        if self.error.is_some() {
            Status::Error
        } else if !self.outcome.failures.is_empty() {
            Status::Failed
        } else if self.outcome.skipped.is_some() {
            Status::Skipped
        } else {
            Status::Passed
        }
    }

    /// Why it failed or has no verdict, and how to run it again.
    pub(super) fn account(&self, styled: bool) -> String {
        let mut account = Account::new(if styled { COLOURS } else { Paints::NONE });
        if let Some(error) = &self.error {
            account.prose("error", error);
        }
        account.failures(&self.outcome);
        account.field("replay", [text::line(&self.replay)]);
        account.text
    }

    /// One of its failures, and how to run it again.
    pub(super) fn account_of(&self, failure: &Failure) -> String {
        let mut account = Account::new(Paints::NONE);
        account.failure(failure, Some(&self.outcome));
        account.field("replay", [text::line(&self.replay)]);
        account.text
    }

    /// Why it did not pass, on one safe line. Empty if it passed.
    pub(super) fn reason(&self) -> String {
        let failure = self.outcome.failures.first().map(headline);
        let reason = self.error.as_ref().or(failure.as_ref()).or(self.outcome.skipped.as_ref());
        text::cut(&text::line(reason.map_or("", String::as_str)), 300)
    }
}

const COLOURS: Paints = Paints {
    label: |text| format!("{0}{text}{0:#}", style::LABEL),
    faulted: |text| format!("{0}{text}{0:#}", style::FAULTED),
};

/// The gist of a failure, not yet escaped.
pub(super) fn headline(failure: &Failure) -> String {
    let actual = failure.actual.lines().next().unwrap_or_default();
    format!("expected {}; actual: {actual}", failure.expected)
}

/// The totals of a suite.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    pub errors: u64,
    /// Planned, but the suite stopped first.
    pub not_run: u64,
    pub duration: Duration,
    /// The signal that stopped the suite.
    pub interrupted: Option<i32>,
}

impl Summary {
    pub fn count(&mut self, status: Status) {
        *match status {
            Status::Passed => &mut self.passed,
            Status::Failed => &mut self.failed,
            Status::Skipped => &mut self.skipped,
            Status::Error => &mut self.errors,
        } += 1;
    }

    pub fn finished(&self) -> u64 {
        self.passed + self.failed + self.skipped + self.errors
    }

    pub fn succeeded(&self) -> bool {
        self.failed + self.errors + self.not_run == 0 && self.interrupted.is_none()
    }
}

/// Such as `3 passed, 1 failed`.
impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} passed", self.passed)?;
        let errors = if self.errors == 1 { "error" } else { "errors" };
        for (count, word) in [
            (self.failed, "failed"),
            (self.errors, errors),
            (self.skipped, "skipped"),
            (self.not_run, "not run"),
        ] {
            if count > 0 {
                write!(f, ", {count} {word}")?;
            }
        }
        match self.interrupted {
            Some(signal) => {
                write!(f, " (interrupted by {})", crate::vocabulary::signal_name(signal))
            }
            None => Ok(()),
        }
    }
}

/// An allowance of bytes, for formats that must hold their text until the suite ends.
pub(super) struct Budget(pub usize);

impl Budget {
    /// Hands `text` back if there is room for it.
    pub fn admit(&mut self, text: String) -> Option<String> {
        self.0 = self.0.checked_sub(text.len())?;
        Some(text)
    }
}
