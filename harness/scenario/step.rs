//! The steps of a scenario, and what is expected of them.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{CallPattern, Place};

/// A value with the line that gave it, for failure reports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Located<T> {
    pub value: T,
    pub place: Option<Place>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The user's `id`, or else the step's number from 1.
    pub id: String,
    pub place: Option<Place>,
    pub action: Action,
    pub timeout: Option<Duration>,
    /// On `kill` and `wait`, this is about the step that they name.
    pub expect: Expect,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// End the `pause` with this id.
    Resume {
        fault: String,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ready {
    Stdout(String),
    Stderr(String),
    /// Relative to the step's folder. May begin with `$SHMFAULT_TMP`.
    File(PathBuf),
    /// A glob on names under /dev/shm, or a System V key.
    Object(String),
    /// The id of a fault that has fired.
    Fault(String),
    /// It has ended or sleeps, or else this much time has passed.
    Settled(Duration),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expect {
    /// With neither `exit`, `signal` nor `hangs`, exit 0 is expected.
    pub exit: Option<Located<Exit>>,
    pub signal: Option<Located<Vec<i32>>>,
    pub hangs: Option<Located<bool>>,
    pub segfault: Option<Located<bool>>,
    /// How many of its other processes crash.
    pub crashes: Option<Located<RangeInclusive<u64>>>,
    pub stdout: Vec<Located<Text>>,
    pub stderr: Vec<Located<Text>>,
    pub calls: Vec<Located<CallPattern>>,
    pub never: Vec<Located<CallPattern>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    OneOf(Vec<i32>),
    Nonzero,
    Any,
}

/// A demand on a stream's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Text {
    Contains(Vec<u8>),
    Regex(#[serde(serialize_with = "regex_source", deserialize_with = "regex_from_source")] Regex),
    Equals(Vec<u8>),
    Not(Box<Text>),
}

const MAX_COMPILED_REGEX: usize = 256 << 10;

pub(super) fn compile_regex(pattern: &str) -> Result<Regex, regex::Error> {
    // Output is bytes, and with Unicode on, `.` would stop at invalid UTF-8.
    RegexBuilder::new(pattern)
        .unicode(false)
        .multi_line(true)
        .size_limit(MAX_COMPILED_REGEX)
        .build()
}

fn regex_source<S: Serializer>(regex: &Regex, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(regex.as_str())
}

fn regex_from_source<'de, D: Deserializer<'de>>(from: D) -> Result<Regex, D::Error> {
    compile_regex(&String::deserialize(from)?).map_err(serde::de::Error::custom)
}
