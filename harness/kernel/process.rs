//! Other processes, from /proc.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// A process and its parent.
#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    pub pid: i32,
    pub parent: i32,
}

pub fn own_pid() -> i32 {
    std::process::id() as i32
}

/// Everything below this process, parents before their children.
pub fn descendants() -> Vec<Descendant> {
    let (mut found, mut seen) = (Vec::<Descendant>::new(), HashSet::new());
    // A process whose parent exits meanwhile moves up here, so this level is read until it is quiet.
    loop {
        let mut next = found.len();
        found.extend(children(own_pid()).into_iter().filter(|child| seen.insert(child.pid)));
        if next == found.len() {
            return found;
        }
        while let Some(parent) = found.get(next) {
            found.extend(children(parent.pid).into_iter().filter(|child| seen.insert(child.pid)));
            next += 1;
        }
    }
}

fn children(parent: i32) -> Vec<Descendant> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        found.extend(
            list.split_whitespace()
                .filter_map(|pid| Some(Descendant { pid: pid.parse().ok()?, parent })),
        );
    }
    found
}

/// Sends `signal` to a process or, if `pid` is negative, to a group. Zero only checks.
pub fn signal(pid: i32, signal: i32) -> Result<(), i32> {
    shmfault_shim::sys::kill(pid, signal).map(drop)
}

/// Whether there is such a process or thread. A zombie counts.
pub fn exists(id: i32) -> bool {
    id > 0 && signal(id, 0) != Err(libc::ESRCH)
}

/// The text of /proc/ID/status.
pub struct Status(String);

impl Status {
    pub fn of(id: i32) -> Option<Status> {
        Some(Status(
            String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status")).ok()?).into_owned(),
        ))
    }

    /// The numbers on the line `name`.
    pub fn numbers(&self, name: &str, radix: u32) -> impl Iterator<Item = u64> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap_or_default()
            .split_whitespace()
            .filter_map(move |word| u64::from_str_radix(word, radix).ok())
    }

    /// Whether the process lies below this one.
    pub fn is_descendant(&self) -> bool {
        let parent = |status: &Status| status.numbers("PPid", 10).next().map(|pid| pid as i32);
        std::iter::successors(parent(self), |pid| parent(&Status::of(*pid)?))
            .any(|pid| pid == own_pid())
    }

    /// The effective user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        Some((self.numbers("Uid", 10).nth(1)? as u32, self.numbers("Gid", 10).nth(1)? as u32))
    }
}

/// A field of a `stat` file, counted from the one after the name, which may hold anything.
fn stat_field(path: impl AsRef<Path>, index: usize) -> Option<String> {
    let stat = fs::read(path).ok()?;
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    after_name.split_whitespace().nth(index).map(String::from)
}

/// When a process or thread began, since boot.
pub fn start_time(id: i32) -> Option<Duration> {
    let ticks: u64 = stat_field(format!("/proc/{id}/stat"), 19)?.parse().ok()?;
    Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The value that a process's environment had for `name` at its start, unless it wrote over that.
pub fn variable(pid: i32, name: &str) -> Option<Vec<u8>> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|byte| *byte == 0);
    entries
        .find_map(|entry| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}

/// Whether any thread of a process is running or about to.
pub fn is_busy(pid: i32) -> bool {
    let is_running = |thread: fs::DirEntry| {
        matches!(stat_field(thread.path().join("stat"), 0).as_deref(), Some("R" | "D"))
    };
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().any(is_running)
}
