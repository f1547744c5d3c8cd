//! How to run a scenario, as opposed to what it says.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The settings of a run.
#[derive(Clone, Debug, Default)]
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
    pub trace: Option<Arc<File>>,
    /// How many calls `Outcome::calls` may hold.
    pub keep_calls: usize,
    /// Find out where in the programs the calls are made, which slows each call.
    pub find_places: bool,
    /// The one step keeps this process's terminal, streams and signals, and has no timeout by
    /// default. Nothing is expected of how it ends.
    pub transparent: bool,
    /// A folder to add at the end of the steps' PATH, so that they find `shmfault ctl`.
    pub tool_folder: Option<PathBuf>,
}

/// Whether a run gets its own System V space and /dev/shm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Isolation {
    /// Namespaces where the machine allows them.
    #[default]
    Auto,
    Namespaces,
    /// Use the machine's own space, and remove exactly what the run created.
    None,
}

/// How calls are intercepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Backend {
    /// The preloaded shim for each program that loads it, seccomp for the others.
    #[default]
    Auto,
    Preload,
    Seccomp,
}
