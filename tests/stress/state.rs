//! Sets a throw-away machine up, and looks at what is on it.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Machine, Ran, c_program};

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

/// The scenarios' records in the output of `--format json`.
pub fn records(ran: &Ran) -> Vec<Value> {
    let events = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["event"] == "scenario").collect()
}

/// The machine's files in /dev/shm and in TMPDIR, and its segments and semaphore sets.
pub fn objects(machine: &Machine) -> String {
    let list = "ls -A /dev/shm tmp; cd /proc/sysvipc && cut -c -21 shm sem";
    machine.shell(list).exits(0).stdout.clone()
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
    assert_eq!(objects(machine), before, "after {after_what}");
}

/// For what nothing announces, such as the end of a process that is not a child.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
