//! What is known of a trapped thread, and access to its memory.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use shmfault_engine::mail::{MAX_TEXT, copy};
use shmfault_shim::arch::SMALLEST_PAGE;
use shmfault_shim::text::file_name;

use crate::kernel::identity::Identity;
use crate::kernel::process::Status;
use crate::kernel::{check, maps, thread};
use crate::run::job::Job;

/// A thread's exit is not trapped and its id may be reused, so what is known of one that has been
/// silent for this long is learnt again.
const SHELF_LIFE: Duration = Duration::from_millis(500);

pub struct Target {
    pub tid: i32,
    pub pid: i32,
    pub identity: Identity,
    pub path: Vec<u8>,
    /// As a message holds them.
    pub exe: [[u8; 64]; 2],
    /// Whether the shim serves it, so that its calls have been counted already.
    pub has_shim: AtomicBool,
    /// Whether it sees the same files and System V objects as the supervisor.
    pub shares_our_view: bool,
    had_mappings: bool,
}

#[derive(Default)]
pub struct Targets {
    /// With the time of the thread's last call.
    by_thread: Mutex<HashMap<i32, (Arc<Target>, Instant)>>,
    /// Whether any target has been seen to map shared memory.
    any_mapped: AtomicBool,
}

impl Targets {
    fn lock(&self) -> MutexGuard<'_, HashMap<i32, (Arc<Target>, Instant)>> {
        thread::lock(&self.by_thread)
    }

    pub fn get(&self, tid: i32, job: &Job) -> Option<Arc<Target>> {
        let now = Instant::now();
        if let Some((known, seen)) =
            self.lock().get_mut(&tid).filter(|(_, seen)| now - *seen < SHELF_LIFE)
        {
            *seen = now;
            return Some(known.clone());
        }
        let target = Arc::new(Target::learn(tid, job)?);
        let mut by_thread = self.lock();
        if by_thread.len().is_power_of_two() {
            by_thread.retain(|_, (_, seen)| now - *seen < SHELF_LIFE);
        }
        by_thread.insert(tid, (target.clone(), now));
        Some(target)
    }

    pub fn forget(&self, target: &Target) {
        // A thread that executes a program takes over its process's id.
        self.lock().retain(|tid, _| ![target.tid, target.pid].contains(tid));
    }

    pub fn note_mapping(&self) {
        self.any_mapped.store(true, Relaxed);
    }

    /// False spares a look at the maps on each `munmap` and `madvise` of a program with no shared memory.
    pub fn may_have_mappings(&self, target: &Target) -> bool {
        target.had_mappings || self.any_mapped.load(Relaxed)
    }
}

impl Target {
    fn learn(tid: i32, job: &Job) -> Option<Target> {
        let (status, maps) = (Status::of(tid)?, maps::text(tid));
        let pid = status.numbers("Tgid", 10).next()? as i32;
        let link =
            |id: &dyn std::fmt::Display, name| fs::read_link(format!("/proc/{id}/{name}")).ok();
        let path = link(&tid, "exe").unwrap_or_default().into_os_string().into_vec();
        let mut exe = [[0; 64]; 2];
        copy(&mut exe[0][..63], file_name(&started_as(tid).unwrap_or(path.clone())));
        copy(&mut exe[1][..63], file_name(&path));
        Some(Target {
            tid,
            pid,
            identity: Identity::of(&status)?,
            path,
            exe,
            has_shim: memchr::memmem::find(&maps, job.folder.region().as_os_str().as_bytes())
                .is_some()
                .into(),
            shares_our_view: ["ns/ipc", "ns/mnt", "root"].iter().all(|name| {
                link(&tid, name).is_none_or(|theirs| Some(theirs) == link(&"self", name))
            }),
            had_mappings: maps::shared(&maps).next().is_some(),
        })
    }

    pub fn umask(&self) -> Option<u32> {
        Some(Status::of(self.tid)?.numbers("Umask", 8).next()? as u32)
    }

    /// Copies `bytes` into the target, all or with an error.
    pub fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let [ours, theirs] = [bytes.as_ptr() as usize, address]
            .map(|base| libc::iovec { iov_base: base as _, iov_len: bytes.len() });
        // SAFETY: our side is `bytes`, which is only read. The kernel checks theirs.
        whole(unsafe { libc::process_vm_writev(self.tid, &ours, 1, &theirs, 1, 0) }, bytes.len())
    }
}

/// Fills `buffer` from a thread's memory.
pub fn read(tid: i32, address: usize, buffer: &mut [u8]) -> io::Result<()> {
    let [ours, theirs] = [buffer.as_mut_ptr() as usize, address]
        .map(|base| libc::iovec { iov_base: base as _, iov_len: buffer.len() });
    // SAFETY: our side is `buffer`. The kernel checks theirs.
    whole(unsafe { libc::process_vm_readv(tid, &ours, 1, &theirs, 1, 0) }, buffer.len())
}

/// A copy that stops short has met an unmapped page.
fn whole(copied: isize, len: usize) -> io::Result<()> {
    (check(copied)? as usize == len).then_some(()).ok_or(io::Error::from_raw_os_error(libc::EFAULT))
}

/// A C string from a thread's memory, without its NUL.
pub fn read_string(tid: i32, address: usize) -> io::Result<Vec<u8>> {
    let mut string = Vec::new();
    while string.len() < MAX_TEXT {
        let (start, at) = (string.len(), address.wrapping_add(string.len()));
        // Never past the end of a page, as the next may be unmapped.
        string.resize(start + (SMALLEST_PAGE - at % SMALLEST_PAGE).min(256), 0);
        read(tid, at, &mut string[start..])?;
        if let Some(end) = memchr::memchr(0, &string) {
            string.truncate(end);
            return Ok(string);
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
}

/// The path that was given to `execve`, as the shim would read it.
fn started_as(tid: i32) -> Option<Vec<u8>> {
    let vector = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let words: Vec<u64> =
        vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    let [_, address] = words.as_chunks().0.iter().find(|[name, _]| *name == libc::AT_EXECFN)?;
    read_string(tid, *address as usize).ok()
}
