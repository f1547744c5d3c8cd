//! A call that is about to create an object, and how to recognise that object afterwards.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use super::Owned;
use crate::kernel::{self, process, shm_folder, system_v};
use crate::machine::private_sets::UNCLAIMED_MODE;

/// How long after an intent its call may still create something.
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub wanted: Wanted,
    /// The caller, and the supervisor, which under seccomp makes the call.
    pub pids: [i32; 2],
    /// When the object may have been born.
    pub window: Range<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wanted {
    /// `inode` is that of the run's file that is to get the name, or 0 for a new one.
    Name {
        name: Vec<u8>,
        inode: u64,
    },
    Segment {
        key: i32,
        size: u64,
    },
    Semaphores {
        key: i32,
        count: u64,
    },
}

/// The time that the kernel would give a new object. On a busy machine it lags well behind.
pub fn stamp_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + kernel::clock(ClockId::RealtimeCoarse)
}

impl Intent {
    /// For a call that the process `pid` is about to make.
    pub fn new(wanted: Wanted, pid: i32) -> Intent {
        let now = stamp_time();
        Intent { wanted, pids: [pid, process::own_pid()], window: now..now + WINDOW }
    }

    /// Also takes an object that was born earlier, but not before `time`.
    pub fn born_since(mut self, time: SystemTime) -> Intent {
        self.window.start = time;
        self
    }

    fn covers(&self, time: SystemTime, precision: Duration) -> bool {
        (self.window.start - precision..self.window.end).contains(&time)
    }

    fn covers_second(&self, time: i64) -> bool {
        self.covers(
            SystemTime::UNIX_EPOCH + Duration::from_secs(time.max(0) as u64),
            Duration::from_secs(1),
        )
    }

    /// Whether `candidate` is what the call was to create.
    pub fn made(&self, candidate: &Owned) -> bool {
        match (&self.wanted, candidate) {
            (Wanted::Name { name, inode }, Owned::Name(other)) => {
                name == other
                    && shm_folder::status(name).is_some_and(|status| match status.created() {
                        _ if *inode != 0 => status.ino() == *inode,
                        Ok(born) => self.covers(born, Duration::ZERO),
                        Err(_) => self.covers_second(status.ctime()),
                    })
            }
            (Wanted::Segment { key, size }, Owned::Segment(id)) => system_v::segment(*id)
                .is_some_and(|status| {
                    (status.shm_perm.__key, status.shm_segsz as u64) == (*key, *size)
                        && self.pids.contains(&status.shm_cpid)
                        && self.covers_second(status.shm_ctime)
                }),
            (Wanted::Semaphores { key, count }, Owned::Semaphores(id)) => system_v::semaphores(*id)
                .is_some_and(|status| {
                    (status.sem_perm.__key, status.sem_nsems) == (*key, *count)
                        && self.covers_second(status.sem_ctime)
                }),
            _ => false,
        }
    }

    /// What the call made, when its result is not known.
    pub fn search(&self, is_claimed: impl Fn(&Owned) -> bool) -> Option<Owned> {
        let candidates: Vec<Owned> = match &self.wanted {
            Wanted::Name { name, .. } => vec![Owned::Name(name.clone())],
            Wanted::Segment { key, .. } if *key != libc::IPC_PRIVATE => {
                system_v::segment_by_key(*key).map(Owned::Segment).into_iter().collect()
            }
            Wanted::Semaphores { key, .. } if *key != libc::IPC_PRIVATE => {
                system_v::semaphores_by_key(*key).map(Owned::Semaphores).into_iter().collect()
            }
            Wanted::Segment { .. } => {
                system_v::all_segments().map(|(id, _)| Owned::Segment(id)).collect()
            }
            Wanted::Semaphores { .. } => system_v::all_semaphores()
                .filter(|(_, status)| status.sem_perm.mode == UNCLAIMED_MODE)
                .map(|(id, _)| Owned::Semaphores(id))
                .collect(),
        };
        candidates.into_iter().rfind(|candidate| self.made(candidate) && !is_claimed(candidate))
    }
}
