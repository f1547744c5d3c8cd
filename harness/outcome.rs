//! What happened in a run, and the verdict on it. Every report is made from this.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmfault_engine::op::Op;

use crate::scenario::Place;
pub use crate::verdict::places::{Frame, Site};

/// The result of running one scenario.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// The objects that were left at the end, and then removed.
    pub leftovers: Vec<Leftover>,
    /// The first calls, up to `Options::keep_calls`.
    pub calls: Vec<Call>,
    /// How many calls were recorded, kept or not.
    pub call_count: u64,
    /// Where the calls were made, with `Options::find_places`.
    pub sites: Vec<Site>,
}

/// One expectation that did not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    Leaks,
    /// A stranger's object was removed or changed.
    Clobber,
}

/// How one step's program ended, and what it printed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepOutcome {
    pub id: String,
    pub ending: Ending,
    /// Whether it died of SIGSEGV, or gave up from inside its own handler of that.
    pub segfaulted: bool,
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
pub struct Leftover {
    pub object: Object,
    pub size: u64,
    /// Put there by a fault, not by a program.
    pub planted: bool,
}

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Object {
    /// Anonymous memory, or no object at all.
    None,
    /// Under /dev/shm. The folder itself is `.`.
    Name(Vec<u8>),
    /// Any other file.
    Path(Vec<u8>),
    /// `id` is -1 where the call named or found none.
    Segment {
        key: i32,
        id: i32,
    },
    Semaphores {
        key: i32,
        id: i32,
    },
}

/// One call that a target made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Since the run began.
    pub time: Duration,
    pub pid: i32,
    /// The file name of the executable.
    pub exe: String,
    /// An index into the scenario's steps.
    pub step: usize,
    #[serde(with = "op_by_name")]
    pub op: Op,
    pub object: Object,
    /// Of `shmctl` and `semctl`.
    pub cmd: i32,
    /// See `shmfault_engine::op::PROT_SHIFT`.
    pub flags: u64,
    /// Bytes, or for `semget` semaphores.
    pub size: u64,
    /// Zero on success.
    pub errno: i32,
    /// The attach count that the caller was told, or, when calls are kept for a timeline, the one
    /// that it would have been told just after the call.
    pub nattch: Option<u64>,
    /// The id of a fault that fired on this call.
    pub fault: Option<String>,
}

mod op_by_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use shmfault_engine::op::Op;

    pub fn serialize<S: Serializer>(op: &Op, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(op.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Op, D::Error> {
        Op::from_name(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("unknown call"))
    }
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
                write!(f, "death by {}", crate::vocabulary::signal_name(signal))
            }
            Ending::TimedOut => f.write_str("still running at its timeout"),
            Ending::Stopped => f.write_str("still running when the scenario ended"),
            Ending::NotStarted(errno) => {
                write!(f, "not started: {}", std::io::Error::from_raw_os_error(errno))
            }
        }
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Object::None => f.write_str("no object"),
            Object::Name(name) => write!(f, "/dev/shm/{}", crate::text::line(name)),
            Object::Path(path) => f.write_str(&crate::text::line(path)),
            Object::Segment { key, id } => write!(f, "segment {id} (key {key:#x})"),
            Object::Semaphores { key, id } => write!(f, "semaphore set {id} (key {key:#x})"),
        }
    }
}

impl From<shmfault_engine::call::Object<'_>> for Object {
    fn from(object: shmfault_engine::call::Object) -> Object {
        use shmfault_engine::call::Object as Seen;
        match object {
            Seen::None | Seen::Anonymous => Object::None,
            Seen::Name(name) => Object::Name(name.to_vec()),
            Seen::Path(path) => Object::Path(path.to_vec()),
            Seen::Segment { key, id } => Object::Segment { key, id },
            Seen::Semaphores { key, id } => Object::Semaphores { key, id },
        }
    }
}

impl Object {
    pub(crate) fn as_engine(&self) -> shmfault_engine::call::Object<'_> {
        use shmfault_engine::call::Object as Seen;
        match *self {
            Object::None => Seen::None,
            Object::Name(ref name) => Seen::Name(name),
            Object::Path(ref path) => Seen::Path(path),
            Object::Segment { key, id } => Seen::Segment { key, id },
            Object::Semaphores { key, id } => Seen::Semaphores { key, id },
        }
    }

    /// As it displays, but with no id, for an object that may not exist.
    pub(crate) fn by_name(&self) -> String {
        match self {
            Object::Segment { key, .. } => format!("the segment with key {key:#x}"),
            Object::Semaphores { key, .. } => format!("the semaphore set with key {key:#x}"),
            other => other.to_string(),
        }
    }
}
