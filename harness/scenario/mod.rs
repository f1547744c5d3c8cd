//! What to run, how the machine misbehaves meanwhile, and what is expected.

mod fault;
mod glob;
mod kind;
mod load;
mod pattern;
mod profile;
mod read;
pub(crate) mod shell;
mod source;
mod step;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

pub use fault::*;
pub use kind::{KINDS, Kind};
pub use pattern::CallPattern;
pub use profile::{PROFILES, Profile, check_profile, is_profile_file};
pub(crate) use read::is_small_enough;
pub use read::schema;
use serde::{Deserialize, Serialize};
pub use source::{Invalid, is_toml};
pub(crate) use source::{read_at_most, text_of};
pub use step::*;

/// A checked scenario, ready to run.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub name: String,
    pub description: Option<String>,
    pub tags: Vec<String>,
    /// The file as the user named it.
    pub file: Option<PathBuf>,
    /// Where steps start. Empty for the current folder.
    pub folder: PathBuf,
    pub seed: Option<u64>,
    /// For each step that has none of its own.
    pub timeout: Option<Duration>,
    pub env: Vec<(OsString, OsString)>,
    /// Programs on the PATH, or files if they hold a `/`.
    pub requires: Vec<String>,
    /// The profiles' faults included.
    pub faults: Vec<Fault>,
    pub steps: Vec<Step>,
    /// How many objects must be left at the end.
    pub leaks: Option<Located<RangeInclusive<u64>>>,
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
