//! How to run a scenario, as opposed to what it says.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The settings of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// Overrides the scenario's seed.
    pub seed: Option<u64>,
    /// Overrides the scenario's timeout, but not a step's own.
    pub timeout: Option<Duration>,
    pub isolation: Isolation,
    pub backend: Backend,
    /// Without namespaces, let false answers and errors reach objects that are not the run's.
    pub fault_existing: bool,
    /// Where to write each call, one a line, as it is made.
    #[serde(skip)]
    pub trace: Option<Arc<File>>,
    /// How many calls `Outcome::calls` may hold.
    pub keep_calls: usize,
    /// Find out where in the programs the calls are made, which slows each call.
    pub find_places: bool,
    /// With `find_places`, also record the first 10,000 stores of each step, where they can be watched.
    pub find_stores: bool,
    /// The one step keeps this process's terminal, streams and signals, and has no timeout by
    /// default. Nothing is expected of how it ends.
    pub transparent: bool,
    /// The name under which separately started transparent runs share their faults, counts and objects.
    pub machine: Option<String>,
    /// A folder to add at the end of the steps' PATH, so that they find `shmfault ctl`.
    pub tool_folder: Option<PathBuf>,
    /// Whether the supervisor may be a fork of this process, which is faster than a fresh program.
    /// That is safe only with libc's allocator.
    pub may_fork: bool,
}

/// Whether a run gets its own System V space and /dev/shm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Isolation {
    /// For `run`, the user's own machine. Otherwise namespaces, where the machine allows them.
    #[default]
    Auto,
    /// A throw-away System V space and /dev/shm.
    Namespaces,
    /// The machine's own.
    None,
}

/// How calls are intercepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Backend {
    /// The preloaded shim for each program that loads it, seccomp for the others.
    #[default]
    Auto,
    Preload,
    Seccomp,
}
