//! What the test binaries share: skipping visibly, building target programs, and a throw-away machine.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod machine;
mod parallel;
mod programs;
mod ran;
mod turn;
mod waiting;

use std::io::Write;

pub use machine::{Machine, forbid, interruptible};
pub use parallel::{AT_ONCE, in_parallel};
pub use programs::{build, c_program, source};
pub use ran::Ran;
pub use waiting::{wait_until, with_enough_time};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn in_ci() -> bool {
    std::env::var_os("CI").is_some()
}

/// Says that something was not tested. In CI, where everything is installed, that is a failure.
pub fn skip(why: &str) {
    assert!(!in_ci(), "CI may not skip: {why}");
    tell("skipped", why);
}

pub fn tell(what: &str, why: &str) {
    // Goes round the test harness, which shows nothing that a passing test prints.
    let test = std::thread::current();
    let line = format!("{what} in {}: {why}\n", test.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Returns `holds`, and skips if it is false.
pub fn require(holds: bool, what: &str) -> bool {
    if !holds {
        skip(&format!("needs {what}"));
    }
    holds
}

/// Whether `program` is on the PATH. Skips if it is not.
pub fn installed(program: &str) -> bool {
    let search = std::env::var_os("PATH").unwrap_or_default();
    require(std::env::split_paths(&search).any(|folder| folder.join(program).is_file()), program)
}
