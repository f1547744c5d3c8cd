//! What to run, how the machine misbehaves meanwhile, and what is expected.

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

pub use pattern::CallPattern;
pub use profile::{PROFILES, Profile, check_profile, is_profile_file};
pub(crate) use read::is_small_enough;
pub use read::schema;
use serde::{Deserialize, Serialize};
pub(crate) use source::text_of;
pub use source::{Invalid, is_toml};
pub use step::*;

pub use crate::faults::{Fault, Glob, KINDS, Key, Kind, Selector, Trigger};
use crate::options::{Backend, Isolation};
pub use crate::outcome::Place;

/// A checked scenario, ready to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scenario {
    pub name: String,
    pub description: Option<String>,
    pub tags: Vec<String>,
    /// The file as the user named it.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Where steps start. Empty for the current folder.
    #[serde(with = "crate::text::any_path")]
    pub folder: PathBuf,
    pub seed: Option<u64>,
    /// These two hold where the options say `auto`.
    pub isolation: Isolation,
    pub backend: Backend,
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
