//! `run --machine NAME`: one run with several members, which are started separately.
//!
//! ```text
//! shmfault run - deputy - command        shmfault run - deputy - command
//!                   \                                    /
//!                    `------------- host ---------------'
//! ```
//!
//! A command has to inherit all that its own wrapper has: descriptors, terminal, CPU affinity and
//! cgroup. So the supervisor's work is split. Each member's *deputy* starts, signals and reaps that
//! member's processes. The *host* has the region, the desk, the tracer and the ledger. It is no
//! member's child, so it outlives any of them, and it ends when the last has left.

mod address;
mod deputy;
mod host;
mod joining;
mod members;
mod terms;
mod wire;

pub use self::deputy::take_part;
use crate::options::{Isolation, Options};
use crate::outcome::RunError;

/// Refuses options with which no machine can be shared.
pub fn check(options: &Options) -> Result<(), RunError> {
    let Some(name) = &options.machine else { return Ok(()) };
    address::check_name(name)?;
    let refusal = if options.isolation == Isolation::Namespaces {
        "`--machine` shares your own machine's objects, so it does not go with `--isolation namespaces`"
    } else if !options.transparent || options.trace.is_some() {
        "only a wrapped command without a trace can share a machine"
    } else {
        return Ok(());
    };
    Err(RunError::Usage(refusal.into()))
}
