//! A call that is about to create an object, and how to recognise that object afterwards.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use shmfault_engine::call::Class;

use super::Origin;
use crate::os::{self, process, shm_folder, system_v};
use crate::outcome::Object;
use crate::space::object;

/// How long after an intent its call may still create something.
const WINDOW: Duration = Duration::from_secs(10);
/// The right to execute means nothing for a set or a queue, so no program asks for only that.
pub const UNCLAIMED_MODE: u32 = 0o101;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// Its name or key.
    pub wanted: Object,
    size: u64,
    /// `None` if the call only gives a file another name.
    pub(super) origin: Option<Origin>,
    creator: i32,
    /// When the object may have been born.
    window: Range<SystemTime>,
}

/// The time that the kernel would give a new object. On a busy machine it lags well behind.
pub fn stamp_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + os::clock(ClockId::RealtimeCoarse)
}

impl Intent {
    /// For a call that the process `pid` is about to make, or if that is 0 the supervisor.
    pub(super) fn new(wanted: Object, size: u64, origin: Option<Origin>, pid: i32) -> Intent {
        let now = stamp_time();
        let creator = if pid == 0 { process::own_pid() } else { pid };
        Intent { wanted, size, origin, creator, window: now..now + WINDOW }
    }

    /// A caller in a pid namespace of its own has given the number that it has there.
    fn is_by(&self, creator: i32) -> bool {
        let has_that_number = |status: process::Status| {
            status.is_descendant()
                && status.numbers("NSpid", 10).last() == Some(self.creator as u64)
        };
        creator == self.creator || process::Status::of(creator).is_some_and(has_that_number)
    }

    fn covers_second(&self, second: i64) -> bool {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second.max(0) as u64);
        (self.window.start - Duration::from_secs(1)..self.window.end).contains(&time)
    }

    /// Whether `candidate` is what the call was to create.
    pub fn made(&self, candidate: &Object) -> bool {
        if let Some((class, _, id)) = candidate.borrowed().system_v() {
            return system_v::status(class, id).is_some_and(|status| {
                self.wanted.borrowed() == class.object(status.key, -1)
                    && status.size == self.size
                    && status.creator.is_none_or(|creator| self.is_by(creator))
                    && self.covers_second(status.changed)
            });
        }
        if self.origin.is_none() || self.wanted != *candidate {
            return false;
        }
        // A queue's times change with its use. None had this name when the intent was written.
        let Object::Name(name) = candidate else { return true };
        shm_folder::status(name).is_some_and(|status| match status.created() {
            Ok(born) => self.window.contains(&born),
            Err(_) => self.covers_second(status.ctime()),
        })
    }

    /// What the call may have made.
    pub fn candidates(&self) -> Vec<Object> {
        let wanted = self.wanted.borrowed();
        let Some((class, libc::IPC_PRIVATE, _)) = wanted.system_v() else {
            return object::find(wanted).into_iter().collect();
        };
        let all = system_v::all(class);
        let marked = all.filter(|status| class == Class::Segment || status.mode == UNCLAIMED_MODE);
        marked.map(|status| class.object(0, status.id).into()).collect()
    }
}
