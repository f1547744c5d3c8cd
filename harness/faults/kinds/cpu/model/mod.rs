//! False CPU accounting.
//!
//! Counters are integrated: each sample moves them on from the last one, by the real amount or as
//! the faults that fire on it say. So they stay continuous when one fault gives way to another, or
//! to none. `zero`, `pin` and `wide` are overlays, which change one sample and leave no trace.
//!
//! Everywhere, `faults` are those that fire on this sample, in order and of the right scope, and
//! `now` is the time since boot. Text that is not in the kernel's format comes back as it is.

mod counters;
mod fault;
mod loadavg;
mod online;
mod process;
mod system;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

pub use fault::{Cpu, CpuMode, CpuScope};
pub use online::{cpus_online, proc_cpuinfo};
pub use process::{Subject, Times};

/// What one run has been told so far.
#[derive(Debug, Default)]
pub struct Accounting {
    machine: system::Machine,
    load_average: Option<[f64; 3]>,
    tasks: HashMap<Subject, process::Task>,
}

/// The unit of the counters under /proc: USER_HZ is 100.
const TICK: Duration = Duration::from_millis(10);

fn to_ticks(time: Duration) -> u64 {
    u64::try_from(time.as_nanos() / TICK.as_nanos()).unwrap_or(u64::MAX)
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks / 100) + TICK * (ticks % 100) as u32
}

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// The lines of `text`, each with its line break.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
