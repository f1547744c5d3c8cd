//! Sets a throw-away machine up, and looks at what is on it.

use std::fs;

use crate::support::{Machine, c_program};

pub fn scaled(short: u64, full: u64) -> u64 {
    if std::env::var_os("SHMFAULT_STRESS").is_some_and(|size| size == "full") {
        full
    } else {
        short
    }
}

/// `machine` with the program `name`, from `name.c`, on its PATH.
pub fn with_program(machine: Machine, name: &str) -> Option<Machine> {
    machine.install(name, &c_program("cc", &[&format!("{name}.c")])?);
    Some(machine)
}

/// The id and name of each living process that works in the machine's folder.
pub fn processes(machine: &Machine) -> Vec<(i32, String)> {
    let describe = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        (fs::read_link(entry.path().join("cwd")).ok()? == machine.path("")).then_some(())?;
        Some((pid, fs::read_to_string(entry.path().join("comm")).ok()?.trim().to_owned()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

/// Nothing but `before` is on the machine.
#[track_caller]
pub fn assert_clean(machine: &Machine, before: &str, after_what: &str) {
    assert_eq!(processes(machine), [], "after {after_what}");
    assert_eq!(machine.objects(), before, "after {after_what}");
}
