//! Running a scenario: the harness's side. The work is done in a supervisor process, which outlives
//! the harness for as long as it takes to clean up.

pub(crate) mod folder;
pub mod interrupt;
pub(crate) mod job;
pub mod live;
mod recovery;
mod relay;
pub(crate) mod work;

use std::sync::{Once, OnceLock};
use std::time::Instant;

pub use self::folder::{places as shim_places, unfitness as shim_unfitness};
use self::job::Job;
use crate::scenario::Scenario;
use crate::{Isolation, Options, Outcome};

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

/// What a supervisor sends back.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Report {
    /// Why it got no namespaces, if it tried.
    pub refusal: Option<String>,
    /// `None` if the refusal ended the attempt.
    pub result: Option<Result<Outcome, RunError>>,
}

/// Straight from the kernel: setting up a generator would cost each run more than its few draws.
fn random() -> Result<u64, RunError> {
    getrandom::u64().map_err(RunError::cannot("draw a random number"))
}

/// What the first attempt at namespaces came to.
static REFUSAL: OnceLock<Option<String>> = OnceLock::new();

/// Runs `scenario` and judges it. Threads may call this at once: runs without namespaces take turns.
pub fn execute(scenario: &Scenario, options: &Options) -> Result<Outcome, RunError> {
    static RECOVERED: Once = Once::new();
    let started = Instant::now();
    if let Some(reason) = job::missing_requirement(scenario) {
        return Ok(Outcome {
            name: scenario.name.clone(),
            skipped: Some(reason),
            ..Outcome::default()
        });
    }
    let mut job = Job::new(scenario, options)?;
    RECOVERED.call_once(recovery::after_dead_runs);
    loop {
        let is_refused =
            options.isolation == Isolation::Auto && matches!(REFUSAL.get(), Some(Some(_)));
        job.isolation = if is_refused { Isolation::None } else { job.isolation };
        job.namespaces_are_proven = REFUSAL.get() == Some(&None);
        let Report { refusal, result } = relay::supervise(&job)?;
        if job.isolation != Isolation::None {
            REFUSAL.get_or_init(|| refusal.clone());
        }
        match (result, job.isolation, refusal) {
            (Some(result), ..) => {
                return result.map(|outcome| Outcome { duration: started.elapsed(), ..outcome });
            }
            (None, Isolation::Auto, _) => job.isolation = Isolation::None,
            (None, _, refusal) => {
                let refusal = refusal.unwrap_or_default();
                return Err(RunError::Tool(format!(
                    "this machine gives no namespaces: {refusal}. `--isolation none` needs none"
                )));
            }
        }
    }
}

/// Why this machine gives runs no namespaces, if it does not. It is tried once per process.
pub fn namespaces_refusal() -> Option<String> {
    if REFUSAL.get().is_none() {
        let _ = execute(
            &Scenario::default(),
            &Options { isolation: Isolation::Namespaces, ..Options::default() },
        );
    }
    REFUSAL.get().cloned().flatten()
}
