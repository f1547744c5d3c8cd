//! The steps of a scenario, and what is expected of them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::{CallPattern, Place};

/// A value with the line that gave it, for failure reports.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Option<Place>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The user's `id`, or else the step's number from 1.
    pub id: String,
    pub place: Option<Place>,
    pub action: Action,
    pub timeout: Option<Duration>,
    /// On `kill` and `wait`, this is about the step that they name.
    pub expect: Expect,
}

#[derive(Clone, Debug)]
pub enum Action {
    Run(Program),
    /// Signal an earlier step, by index, and wait for it to end if the signal is one that ends it.
    Kill {
        step: usize,
        signal: i32,
    },
    Wait {
        step: usize,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Never empty. A string has become `sh -c STRING`.
    pub argv: Vec<OsString>,
    /// Whether it was a string.
    pub is_script: bool,
    pub env: Vec<(OsString, OsString)>,
    /// Relative to the scenario's folder. May begin with `$SHMFAULT_TMP`.
    pub cwd: Option<PathBuf>,
    pub stdin: Option<Vec<u8>>,
    /// A name or a number.
    pub user: Option<String>,
    pub background: bool,
    /// All must hold before the next step starts.
    pub ready: Vec<Located<Ready>>,
}

#[derive(Clone, Debug)]
pub enum Ready {
    Stdout(String),
    Stderr(String),
    /// Relative to the step's folder. May begin with `$SHMFAULT_TMP`.
    File(PathBuf),
    /// A glob on names under /dev/shm, or a System V key.
    Object(String),
}

#[derive(Clone, Debug, Default)]
pub struct Expect {
    /// With neither `exit`, `signal` nor `hangs`, exit 0 is expected.
    pub exit: Option<Located<Exit>>,
    pub signal: Option<Located<Vec<i32>>>,
    pub hangs: Option<Located<bool>>,
    pub segfault: Option<Located<bool>>,
    pub stdout: Vec<Located<Text>>,
    pub stderr: Vec<Located<Text>>,
    pub calls: Vec<Located<CallPattern>>,
    pub never: Vec<Located<CallPattern>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    OneOf(Vec<i32>),
    Nonzero,
    Any,
}

/// A demand on a stream's output.
#[derive(Clone, Debug)]
pub enum Text {
    Contains(Vec<u8>),
    Regex(regex::bytes::Regex),
    Equals(Vec<u8>),
    Not(Box<Text>),
}
