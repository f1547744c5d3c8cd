//! Other processes, from /proc.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::signals::Signals;
use super::thread::lock;

/// The processes whose children count as this one's own.
static DEPUTIES: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// A process and its parent.
#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    pub pid: i32,
    pub parent: i32,
}

pub fn own_pid() -> i32 {
    std::process::id() as i32
}

/// From now on, what lies below `deputy` counts as lying below this process.
pub fn add_deputy(deputy: i32) {
    lock(&DEPUTIES).push(deputy);
}

pub fn remove_deputy(deputy: i32) {
    lock(&DEPUTIES).retain(|other| *other != deputy);
}

fn own_children() -> impl Iterator<Item = Descendant> {
    let (parent, deputies) = (own_pid(), lock(&DEPUTIES).clone());
    let children = deputies.into_iter().chain([parent]).flat_map(children);
    children.map(move |child| Descendant { parent, ..child })
}

/// Everything below this process, parents before their children.
pub fn descendants() -> Vec<Descendant> {
    let (mut found, mut seen) = (Vec::<Descendant>::new(), HashSet::new());
    // A process whose parent exits meanwhile moves up here, so this level is read until it is quiet.
    loop {
        let mut next = found.len();
        found.extend(own_children().filter(|child| seen.insert(child.pid)));
        if next == found.len() {
            return found;
        }
        while let Some(parent) = found.get(next) {
            found.extend(children(parent.pid).into_iter().filter(|child| seen.insert(child.pid)));
            next += 1;
        }
    }
}

pub fn children(parent: i32) -> Vec<Descendant> {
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

    /// The first number on the line `name`, such as `PPid`.
    pub fn id(&self, name: &str) -> Option<i32> {
        self.numbers(name, 10).next().map(|id| id as i32)
    }

    /// The set on the line `name`, such as `SigBlk`.
    pub fn signals(&self, name: &str) -> Signals {
        Signals(self.numbers(name, 16).next().unwrap_or(0))
    }

    /// Whether the process lies below this one.
    pub fn is_descendant(&self) -> bool {
        std::iter::successors(self.id("PPid"), |pid| Status::of(*pid)?.id("PPid"))
            .any(|pid| pid == own_pid() || lock(&DEPUTIES).contains(&pid))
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

/// Whether a process or thread has ended, though it may not have been reaped yet.
pub fn has_ended(id: i32) -> bool {
    matches!(stat_field(format!("/proc/{id}/stat"), 0).as_deref(), None | Some("Z" | "X"))
}

pub fn threads(pid: i32) -> Vec<i32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The file that a process runs. It is empty if the process is gone or closed to us.
pub fn executable(pid: i32) -> Vec<u8> {
    let path = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.into_os_string().into_encoded_bytes()
}

/// How many pages of a range of addresses a process has touched.
pub fn touched_pages(pid: i32, range: std::ops::Range<u64>) -> usize {
    use std::os::unix::fs::FileExt;
    const PRESENT: u64 = 1 << 63;
    let page = super::page_size();
    let mut entries = vec![0; ((range.end - range.start) / page) as usize * 8];
    let read = fs::File::open(format!("/proc/{pid}/pagemap"))
        .and_then(|map| map.read_exact_at(&mut entries, range.start / page * 8));
    let entries = entries.as_chunks().0.iter().filter(|_| read.is_ok());
    entries.filter(|entry| u64::from_ne_bytes(**entry) & PRESENT != 0).count()
}

/// Its process group, or -1.
pub fn group(pid: i32) -> i32 {
    // SAFETY: it takes a plain number.
    unsafe { libc::getpgid(pid) }
}

/// The short name that `ps` shows. A zombie still has it.
pub fn name(pid: i32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end().to_vec()
}
