//! System V segments and semaphore sets.

use std::io;

use libc::{IPC_INFO, IPC_RMID, IPC_SET, SYS_semctl, SYS_shmctl, semid_ds, seminfo, shmid_ds};
use shmfault_engine::call::SegmentLimits;
use shmfault_shim::locate::{segment_at, semaphores_at};
use shmfault_shim::sys;

use super::check;

/// The mode bit of a segment that has been removed but is still attached.
pub const SHM_DEST: u16 = 0o1000;

pub fn segment(id: i32) -> Option<shmid_ds> {
    segment_at(id).filter(|(found, _)| *found == id).map(|(_, status)| status)
}

pub fn semaphores(id: i32) -> Option<semid_ds> {
    semaphores_at(id).filter(|(found, _)| *found == id).map(|(_, status)| status)
}

/// The values of a set's first `count` semaphores, or -1 for those that cannot be read.
pub fn semaphore_values(id: i32, count: u64) -> Vec<i32> {
    // SAFETY: GETVAL takes no pointer.
    (0..count as i32).map(|number| unsafe { libc::semctl(id, number, libc::GETVAL) }).collect()
}

/// The highest index in use, and the limits.
pub fn segment_table() -> (i32, SegmentLimits) {
    // SAFETY: IPC_INFO fills in a `shminfo`.
    let table = unsafe { sys::fetch(SYS_shmctl, [0, IPC_INFO as usize, 0], 2) };
    table.map(|(highest, limits)| (highest as i32, limits)).unwrap_or_default()
}

pub fn semaphore_table() -> Option<(i32, seminfo)> {
    // SAFETY: IPC_INFO fills in a `seminfo`.
    let table = unsafe { sys::fetch(SYS_semctl, [0, 0, IPC_INFO as usize, 0], 3) };
    table.map(|(highest, limits)| (highest as i32, limits)).ok()
}

pub fn all_segments() -> impl Iterator<Item = (i32, shmid_ds)> {
    (0..=segment_table().0).filter_map(segment_at)
}

pub fn all_semaphores() -> impl Iterator<Item = (i32, semid_ds)> {
    (0..=semaphore_table().map_or(0, |(highest, _)| highest)).filter_map(semaphores_at)
}

pub fn get_segment(key: i32, size: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: it takes plain numbers.
    check(unsafe { libc::shmget(key, size as usize, flags) })
}

pub fn get_semaphores(key: i32, count: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: it takes plain numbers.
    check(unsafe { libc::semget(key, count.try_into().unwrap_or(i32::MAX), flags) })
}

pub fn segment_by_key(key: i32) -> Option<i32> {
    (key != libc::IPC_PRIVATE).then(|| get_segment(key, 0, 0).ok())?
}

pub fn semaphores_by_key(key: i32) -> Option<i32> {
    (key != libc::IPC_PRIVATE).then(|| get_semaphores(key, 0, 0).ok())?
}

pub fn remove_segment(id: i32) -> io::Result<()> {
    // SAFETY: IPC_RMID takes no buffer.
    check(unsafe { libc::shmctl(id, IPC_RMID, std::ptr::null_mut()) }).map(drop)
}

pub fn remove_semaphores(id: i32) -> io::Result<()> {
    // SAFETY: IPC_RMID takes no argument.
    check(unsafe { libc::semctl(id, 0, IPC_RMID) }).map(drop)
}

/// Sets the owner and mode.
pub fn set_segment(id: i32, mut status: shmid_ds) -> io::Result<()> {
    // SAFETY: the buffer is valid.
    check(unsafe { libc::shmctl(id, IPC_SET, &mut status) }).map(drop)
}

pub fn set_semaphores(id: i32, mut status: semid_ds) -> io::Result<()> {
    // SAFETY: the buffer is valid.
    check(unsafe { libc::semctl(id, 0, IPC_SET, &raw mut status) }).map(drop)
}

/// A segment attached to this process.
pub struct Attached {
    address: usize,
    len: usize,
}

impl Attached {
    pub fn new(id: i32, flags: i32) -> io::Result<Attached> {
        let len = segment(id).ok_or(io::ErrorKind::NotFound)?.shm_segsz;
        // SAFETY: the kernel picks a free address.
        let address = check(unsafe { libc::shmat(id, std::ptr::null(), flags) } as isize)? as usize;
        Ok(Attached { address, len })
    }

    /// Other processes may change the bytes meanwhile, which is no worse than a stale read.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the attach lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }

    /// Writes what fits of `bytes` at `offset`. The attach must not be read-only.
    pub fn write_at(&self, bytes: &[u8], offset: u64) {
        let offset = (offset as usize).min(self.len);
        let len = bytes.len().min(self.len - offset);
        // SAFETY: the range is within the attach.
        unsafe {
            ((self.address + offset) as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), len)
        };
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the attach any more.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}
