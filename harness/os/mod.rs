//! Thin wrappers of the real kernel. No fault applies here.

pub mod interrupt;
pub mod log;
pub mod maps;
pub mod memory;
pub mod named_queue;
pub mod process;
pub mod ptrace;
pub mod shm_folder;
pub mod signals;
pub mod system_v;
pub mod thread;
pub mod user;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The result of a libc function that returns -1 and sets `errno`.
pub fn check<T: PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}

pub fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().unwrap_or_default()
}

/// CLOCK_MONOTONIC in nanoseconds, as the region has it. Unlike the shim's, it needs no system call.
pub fn now() -> u64 {
    clock(ClockId::Monotonic).as_nanos() as u64
}

pub fn page_size() -> u64 {
    shmfault_shim::arch::page_size() as u64
}

/// A path that leads to the open file `fd`, whatever has become of its name.
pub fn link_to(fd: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

/// Whether any other descriptor or mapping holds the file open, in any process. The kernel grants a
/// write lease only if none does. `None` if it will not say.
pub fn is_open_elsewhere(file: BorrowedFd) -> Option<bool> {
    // SAFETY: it takes plain numbers.
    let lease = |kind: i32| check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) });
    match lease(libc::F_WRLCK) {
        Ok(_) => lease(libc::F_UNLCK).ok().map(|_| false),
        Err(error) => (error.raw_os_error() == Some(libc::EAGAIN)).then_some(true),
    }
}
