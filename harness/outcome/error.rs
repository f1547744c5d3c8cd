//! A run with no verdict.

/// Why a scenario has no verdict.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum RunError {
    /// The scenario and the options do not go together.
    Usage(String),
    /// The machine or the tool let the run down.
    Tool(String),
    /// A signal ended the run, which has been cleaned up.
    Interrupted,
}

impl RunError {
    /// For `map_err`: "cannot `what`: the cause".
    pub(crate) fn cannot<E: std::fmt::Display>(
        what: impl std::fmt::Display,
    ) -> impl FnOnce(E) -> RunError {
        move |cause| RunError::Tool(format!("cannot {what}: {cause}"))
    }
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
