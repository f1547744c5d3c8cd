//! System V segments, semaphore sets and message queues.

use std::io;

use libc::{IPC_INFO, IPC_RMID, IPC_SET, ipc_perm, msqid_ds, semid_ds, seminfo, shmid_ds};
use shmfault_engine::call::{Class, SegmentLimits};
use shmfault_shim::locate::{queue_at, segment_at, semaphores_at};
use shmfault_shim::sys;

use super::check;

/// The mode bit of a segment that has been removed but is still attached.
pub const SHM_DEST: u32 = 0o1000;

/// What the three classes have in common.
pub struct Status {
    pub id: i32,
    pub key: i32,
    pub mode: u32,
    /// Bytes in a segment, or semaphores in a set. A queue has none.
    pub size: u64,
    /// When it was created or last changed, in seconds since 1970.
    pub changed: i64,
    /// Only a segment knows its creator.
    pub creator: Option<i32>,
}

/// The object at a place in the kernel's table. An id serves as its own place.
fn status_at(class: Class, index: i32) -> Option<Status> {
    let status = |id, permissions: ipc_perm, size, changed, creator| Status {
        id,
        key: permissions.__key,
        mode: permissions.mode as _,
        size,
        changed,
        creator,
    };
    match class {
        Class::Segment => segment_at(index).map(|(id, it)| {
            status(id, it.shm_perm, it.shm_segsz as u64, it.shm_ctime, Some(it.shm_cpid))
        }),
        Class::Semaphores => semaphores_at(index)
            .map(|(id, it)| status(id, it.sem_perm, it.sem_nsems, it.sem_ctime, None)),
        Class::Queue => {
            queue_at(index).map(|(id, it)| status(id, it.msg_perm, 0, it.msg_ctime, None))
        }
    }
}

pub fn status(class: Class, id: i32) -> Option<Status> {
    status_at(class, id).filter(|status| status.id == id)
}

pub fn all(class: Class) -> impl Iterator<Item = Status> {
    let highest = match class {
        Class::Segment => segment_table().0,
        Class::Semaphores => semaphore_table().map_or(0, |(highest, _)| highest),
        Class::Queue => {
            let arguments = [0, IPC_INFO as usize, 0];
            // SAFETY: IPC_INFO fills in a `msginfo`.
            let table = unsafe { sys::fetch::<libc::msginfo, 3>(libc::SYS_msgctl, arguments, 2) };
            table.map_or(0, |(highest, _)| highest as i32)
        }
    };
    (0..=highest).filter_map(move |index| status_at(class, index))
}

pub fn segment(id: i32) -> Option<shmid_ds> {
    segment_at(id).filter(|(found, _)| *found == id).map(|(_, status)| status)
}

pub fn semaphores(id: i32) -> Option<semid_ds> {
    semaphores_at(id).filter(|(found, _)| *found == id).map(|(_, status)| status)
}

pub fn queue(id: i32) -> Option<msqid_ds> {
    queue_at(id).filter(|(found, _)| *found == id).map(|(_, status)| status)
}

/// What a command of `semctl` that takes no argument, such as GETVAL, says of each of a set's
/// semaphores. It is -1 for those that cannot be read.
pub fn ask_semaphores(id: i32, command: i32) -> Vec<i32> {
    assert!(matches!(command, libc::GETVAL | libc::GETPID | libc::GETNCNT | libc::GETZCNT));
    let count = semaphores(id).map_or(0, |status| status.sem_nsems as i32);
    // SAFETY: these commands take no pointer.
    (0..count).map(|number| unsafe { libc::semctl(id, number, command) }).collect()
}

/// The highest index in use, and the limits.
pub fn segment_table() -> (i32, SegmentLimits) {
    // SAFETY: IPC_INFO fills in a `shminfo`.
    let table = unsafe { sys::fetch(libc::SYS_shmctl, [0, IPC_INFO as usize, 0], 2) };
    table.map(|(highest, limits)| (highest as i32, limits)).unwrap_or_default()
}

pub fn semaphore_table() -> Option<(i32, seminfo)> {
    // SAFETY: IPC_INFO fills in a `seminfo`.
    let table = unsafe { sys::fetch(libc::SYS_semctl, [0, 0, IPC_INFO as usize, 0], 3) };
    table.map(|(highest, limits)| (highest as i32, limits)).ok()
}

/// `shmget`, `semget` or `msgget`.
pub fn get(class: Class, key: i32, size: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: they take plain numbers.
    check(unsafe {
        match class {
            Class::Segment => libc::shmget(key, size as usize, flags),
            Class::Semaphores => libc::semget(key, size.try_into().unwrap_or(i32::MAX), flags),
            Class::Queue => libc::msgget(key, flags),
        }
    })
}

pub fn by_key(class: Class, key: i32) -> Option<i32> {
    if key == libc::IPC_PRIVATE { None } else { get(class, key, 0, 0).ok() }
}

pub fn remove(class: Class, id: i32) -> io::Result<()> {
    // SAFETY: IPC_RMID takes no buffer.
    let removed = unsafe {
        match class {
            Class::Segment => libc::shmctl(id, IPC_RMID, std::ptr::null_mut()),
            Class::Semaphores => libc::semctl(id, 0, IPC_RMID),
            Class::Queue => libc::msgctl(id, IPC_RMID, std::ptr::null_mut()),
        }
    };
    check(removed).map(drop)
}

/// Changes the owner or the mode.
pub fn set_permissions(class: Class, id: i32, edit: impl FnOnce(&mut ipc_perm)) -> io::Result<()> {
    let gone = io::ErrorKind::NotFound;
    // SAFETY: each call is given the structure that its IPC_SET reads.
    let set = unsafe {
        match class {
            Class::Segment => {
                let mut status = segment(id).ok_or(gone)?;
                edit(&mut status.shm_perm);
                libc::shmctl(id, IPC_SET, &mut status)
            }
            Class::Semaphores => {
                let mut status = semaphores(id).ok_or(gone)?;
                edit(&mut status.sem_perm);
                libc::semctl(id, 0, IPC_SET, &raw mut status)
            }
            Class::Queue => {
                let mut status = queue(id).ok_or(gone)?;
                edit(&mut status.msg_perm);
                libc::msgctl(id, IPC_SET, &mut status)
            }
        }
    };
    check(set).map(drop)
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

    /// Copies what there is from `offset` on, and says how much that was. No slice of the segment
    /// is handed out, as other processes may write to it at any time.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> usize {
        let offset = (offset as usize).min(self.len);
        let len = buffer.len().min(self.len - offset);
        // SAFETY: the range is within the attach.
        unsafe { ((self.address + offset) as *const u8).copy_to(buffer.as_mut_ptr(), len) };
        len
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
