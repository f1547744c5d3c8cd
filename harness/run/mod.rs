//! Running a scenario: the harness's side. The work is done in a supervisor process.

use crate::scenario::Scenario;
use crate::{Options, Outcome};

/// Why a scenario has no verdict.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum RunError {
    /// The scenario and the options do not go together.
    Usage(String),
    /// The machine or the tool let the run down.
    Tool(String),
    /// [`interrupt`] ended the run, which has been cleaned up.
    Interrupted,
}

impl std::fmt::Display for RunError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            RunError::Usage(message) | RunError::Tool(message) => f.write_str(message),
            RunError::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl std::error::Error for RunError {}

/// Runs `scenario` and judges it. Threads may call this at once: runs without namespaces take turns.
pub fn execute(_scenario: &Scenario, _options: &Options) -> Result<Outcome, RunError> {
    Err(RunError::Tool("the supervisor is not built yet".into()))
}

/// Why this machine gives runs no namespaces, if it does not. It is tried once per process.
pub fn namespaces_refusal() -> Option<String> {
    None
}

pub mod interrupt {
    //! Ctrl-C.

    /// From now on SIGINT, SIGTERM and SIGHUP end this process's runs cleanly instead of killing it.
    /// A transparent run needs none of this: it passes signals on to its command.
    pub fn catch() {}

    /// The signal that was caught, if one was.
    pub fn caught() -> Option<i32> {
        None
    }
}
