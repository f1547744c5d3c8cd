//! Telling people and programs how a suite went. One stream of [`Event`]s feeds every format.

mod explain;
pub mod github;
mod html;
mod human;
mod json;
mod junit;
mod progress;
pub mod style;
mod tap;
mod timeline;
pub mod words;

use std::io;
use std::time::Duration;

pub use explain::describe;
pub use github::Annotations;
pub use html::Html;
pub use human::Human;
pub use json::Json;
pub(crate) use json::encode as encode_json;
pub use junit::Junit;
pub use progress::{Progress, progress_bar};
pub use tap::Tap;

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

    /// Why it did not pass, on one safe line. Empty if it passed.
    fn reason(&self) -> String {
        let failure = self.outcome.failures.first().map(explain::headline);
        let reason = self.error.as_ref().or(failure.as_ref()).or(self.outcome.skipped.as_ref());
        words::cut(&text::line(reason.map_or("", String::as_str)), 300)
    }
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
struct Budget(usize);

impl Budget {
    /// Hands `text` back if there is room for it.
    fn admit(&mut self, text: String) -> Option<String> {
        self.0 = self.0.checked_sub(text.len())?;
        Some(text)
    }
}
