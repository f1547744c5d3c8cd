//! Running a scenario: the harness's side. The work is done in a supervisor process, which outlives
//! the harness for as long as it takes to clean up.

mod fresh;
pub mod live;
mod relay;
mod witness;

use std::sync::{Once, OnceLock};
use std::time::Instant;

use crate::options::{Isolation, Options};
pub use crate::os::interrupt;
use crate::os::log::debug;
use crate::outcome::Outcome;
pub use crate::outcome::RunError;
use crate::scenario::Scenario;
pub use crate::supervisor::folder::{places as shim_places, unfitness as shim_unfitness};
use crate::supervisor::job::{self, Job};
use crate::supervisor::{Report, recovery};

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
    debug!("runs {} with seed {}", scenario.name, job.seed);
    RECOVERED.call_once(recovery::after_dead_runs);
    loop {
        let is_refused = job.isolation == Isolation::Auto && matches!(REFUSAL.get(), Some(Some(_)));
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
