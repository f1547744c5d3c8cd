//! What happened in a run, and the verdict on it. Every report is made from this.

mod call;
mod error;
mod object;
mod site;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::call::Call;
pub use self::error::RunError;
pub use self::object::Object;
pub use self::site::{Frame, Site};
use crate::{text, vocabulary};

/// The result of running one scenario.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    pub name: String,
    /// Why the scenario did not run.
    pub skipped: Option<String>,
    /// Empty if the scenario passed or was skipped.
    pub failures: Vec<Failure>,
    /// Things to tell the user that fail nothing, such as a profile that had no effect.
    pub notes: Vec<String>,
    /// The seed, if chance played a part.
    pub seed: Option<u64>,
    /// Whether the run had its own System V space and /dev/shm.
    pub isolated: bool,
    pub duration: Duration,
    /// The steps that started a program, in order.
    pub steps: Vec<StepOutcome>,
    /// In the order of the scenario's faults.
    pub faults: Vec<FaultOutcome>,
    /// The processes that crashed, other than the steps' own programs.
    pub crashes: Vec<Crash>,
    /// The objects that were left at the end, and then removed.
    pub leftovers: Vec<Leftover>,
    /// The strangers' objects that the run removed or changed.
    pub clobbered: Vec<Clobber>,
    /// The signals that were sent to a wrapped command from outside.
    pub signals_from_outside: Vec<i32>,
    /// The first calls, up to `Options::keep_calls`.
    pub calls: Vec<Call>,
    /// How many calls were recorded, kept or not.
    pub call_count: u64,
    /// Where the calls were made, with `Options::find_places`.
    pub sites: Vec<Site>,
}

/// One expectation that did not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    pub cause: Cause,
    pub place: Option<Place>,
    /// The id of the step concerned.
    pub step: Option<String>,
    /// Completes "expected ...".
    pub expected: String,
    /// What happened instead. May have several lines.
    pub actual: String,
    /// The last calls that bear on it.
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// A step's exit status, signal or hang.
    Ending,
    Output,
    Calls,
    /// A step could not start, or never became ready.
    Start,
    /// A fault fired too seldom or too often.
    Fires,
    /// A step's program was out of the faults' reach.
    Unreached,
    /// Other processes than a step's own crashed, or did not.
    Crashes,
    /// A step was still held by a `pause` at its timeout.
    Paused,
    Leaks,
    /// A stranger's object was removed or changed.
    Clobber,
}

/// How one step's program ended, and what it printed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepOutcome {
    pub id: String,
    pub ending: Ending,
    /// Whether it died of SIGSEGV, or gave up from inside its own handler of that.
    pub segfaulted: bool,
    /// Whether it died as a [`Crash`] does.
    pub crashed: bool,
    /// Since the run began.
    pub started: Duration,
    pub duration: Duration,
    /// Long output keeps its start and its end, with a line between that says so.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// Still running at its timeout.
    TimedOut,
    /// Still running when the scenario ended.
    Stopped,
    /// It could not be executed, with this errno.
    NotStarted(i32),
}

/// How often a fault matched and fired.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultOutcome {
    pub id: String,
    pub words: String,
    pub profile: Option<String>,
    pub enabled: bool,
    pub matched: u64,
    pub fired: u64,
}

/// An object that outlived the run's programs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Leftover {
    pub object: Object,
    pub size: u64,
    /// Put there by a fault, not by a program.
    pub planted: bool,
}

/// A process that died of SEGV, BUS, ABRT, ILL or FPE, which nothing in the scenario sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Crash {
    /// The id of its step.
    pub step: String,
    /// The file name of its executable.
    pub exe: String,
    /// Zero if it is not known.
    pub pid: i32,
    pub signal: i32,
}

/// What the run did to a live stranger's object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Clobber {
    /// The index of the fault that planted it.
    pub fault: usize,
    pub object: Object,
    /// If not, it was changed.
    pub was_removed: bool,
}

/// A line of a scenario or profile file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    /// From 1.
    pub line: u32,
    /// The line itself, cut to a readable length.
    pub text: String,
}

impl Outcome {
    /// Whether the scenario ran and every expectation held.
    pub fn passed(&self) -> bool {
        self.skipped.is_none() && self.failures.is_empty()
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Ending::Exited(status) => write!(f, "exit {status}"),
            Ending::Signalled(signal) => {
                write!(f, "death by {}", vocabulary::signal_name(signal))
            }
            Ending::TimedOut => f.write_str("still running at its timeout"),
            Ending::Stopped => f.write_str("still running when the scenario ended"),
            Ending::NotStarted(errno) => {
                write!(f, "not started: {}", std::io::Error::from_raw_os_error(errno))
            }
        }
    }
}

/// Such as `python3 (pid 12) died of SIGBUS`.
impl std::fmt::Display for Crash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let signal = vocabulary::signal_name(self.signal);
        match self.pid {
            0 => write!(f, "a child of {} died of {signal}", text::line(&self.exe)),
            pid => write!(f, "{} (pid {pid}) died of {signal}", text::line(&self.exe)),
        }
    }
}

impl Clobber {
    /// `was removed` or `was changed`.
    pub fn harm(&self) -> &'static str {
        if self.was_removed { "was removed" } else { "was changed" }
    }
}

/// Such as `/dev/shm/job (4.0 KiB)`.
impl std::fmt::Display for Leftover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.size, &self.object) {
            (0, _) | (_, Object::Semaphores { .. }) => self.object.fmt(f),
            (size, object) => write!(f, "{object} ({})", bytesize::ByteSize(size)),
        }
    }
}
